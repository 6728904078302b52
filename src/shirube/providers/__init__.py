"""Ways to reach a model. A wire format, and aiohttp, are loaded by the first call."""

import importlib
from typing import TYPE_CHECKING, Any

from shirube.providers.local import LocalProvider
from shirube.providers.protocol import ModelReply, ModelRequest, Provider, Schema
from shirube.providers.registry import register
from shirube.providers.vendors import AnthropicProvider, GeminiProvider, OpenAIProvider

if TYPE_CHECKING:
    from shirube.providers.azure import AzureProvider
    from shirube.providers.bedrock import BedrockProvider
    from shirube.providers.vertex import VertexProvider

_LAZY = {"AzureProvider": "azure", "BedrockProvider": "bedrock", "VertexProvider": "vertex"}

__all__ = [
    "AnthropicProvider",
    "AzureProvider",
    "BedrockProvider",
    "GeminiProvider",
    "LocalProvider",
    "ModelReply",
    "ModelRequest",
    "OpenAIProvider",
    "Provider",
    "Schema",
    "VertexProvider",
    "register",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
