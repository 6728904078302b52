"""Ways to reach a model. A wire format, and aiohttp, are loaded by the first call."""

from shirube.providers.protocol import ModelReply, ModelRequest, Provider, Schema
from shirube.providers.vendors import AnthropicProvider, GeminiProvider, OpenAIProvider

__all__ = [
    "AnthropicProvider",
    "GeminiProvider",
    "ModelReply",
    "ModelRequest",
    "OpenAIProvider",
    "Provider",
    "Schema",
]
