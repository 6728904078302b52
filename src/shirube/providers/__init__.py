"""Ways to reach a model. A wire format, and aiohttp, are loaded by the first call."""

from shirube.providers.local import LocalProvider
from shirube.providers.protocol import ModelReply, ModelRequest, Provider, Schema
from shirube.providers.vendors import AnthropicProvider, GeminiProvider, OpenAIProvider

__all__ = [
    "AnthropicProvider",
    "GeminiProvider",
    "LocalProvider",
    "ModelReply",
    "ModelRequest",
    "OpenAIProvider",
    "Provider",
    "Schema",
]
