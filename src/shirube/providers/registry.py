"""Which provider the prefix of a model's name picks, as in `anthropic:claude-haiku-5-5`."""

import importlib
import inspect
import re
from collections.abc import Callable
from typing import Any

from shirube.errors import ConfigError
from shirube.providers.protocol import Provider

_VENDORS = {"anthropic": "AnthropicProvider", "gemini": "GeminiProvider", "local": "LocalProvider"}
# Gateways use these prefixes too, so a name that is bound for a gateway keeps them.
_CLOUDS = {"azure": "AzureProvider", "bedrock": "BedrockProvider", "vertex": "VertexProvider"}
_BUILT_IN = _VENDORS | _CLOUDS
_registered: dict[str, Callable[..., Provider]] = {}


def register(prefix: str, factory: Callable[..., Provider]) -> None:
    """Let `model="PREFIX:NAME"`, and a fallback written so, use a provider of your own.

    Args:
        prefix: Letters, digits, `-` and `_`. Registering one again replaces its factory.
        factory: A provider's class, or a function that returns a provider. It is given `model`
            if it takes one, and `api_key=` and `base_url=` if the agent has them.

    Raises:
        ConfigError: If the prefix is malformed or built in, or the factory cannot be called.
    """
    if not isinstance(prefix, str) or not re.fullmatch(r"[\w-]+", prefix, re.ASCII):
        raise ConfigError(f"A prefix is letters, digits, - and _, with no colon, not {prefix!r}.")
    if prefix in _BUILT_IN:
        raise ConfigError(f"The prefix {prefix!r} is built in. Choose another.")
    if not callable(factory):
        raise ConfigError(f"factory must be a provider's class or a function, not {factory!r}.")
    _registered[prefix] = factory


def split(model: str | None, *, gateway: bool) -> tuple[str | None, str | None]:
    """The prefix, if it picks a provider, and the name to send."""
    prefix, colon, name = (model or "").partition(":")
    known = prefix in _VENDORS or prefix in _registered or (prefix in _CLOUDS and not gateway)
    return (prefix, name or None) if colon and known else (None, model)


def serves(prefix: str, provider: object) -> bool:
    """Whether this provider is of the kind that the prefix picks."""
    factory = _factory(prefix)
    return isinstance(factory, type) and isinstance(provider, factory)


def make(prefix: str, model: str | None, **options: Any) -> Provider:
    """A new provider. Options that are `None` are left out."""
    factory = _factory(prefix)
    given = {name: value for name, value in options.items() if value is not None}
    if prefix in _BUILT_IN:
        return factory(**given)
    signature = inspect.signature(factory)
    for args, keywords in (((), {"model": model, **given}), ((model,), given), ((), given)):
        try:
            signature.bind(*args, **keywords)
        except TypeError:
            continue
        return factory(*args, **keywords)
    raise ConfigError(
        f"The factory for {prefix!r} cannot be called with {', '.join(['model', *given])}. "
        "Make it take those, and give its other parameters defaults."
    )


def _factory(prefix: str) -> Callable[..., Provider]:
    if prefix in _registered:
        return _registered[prefix]
    kind: type[Provider] = getattr(importlib.import_module("shirube.providers"), _BUILT_IN[prefix])
    return kind
