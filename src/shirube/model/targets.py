"""From an agent's `model`, `provider` and `fallback` options to the models that it will call."""

import contextlib
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shirube import providers
from shirube.errors import ConfigError
from shirube.model.retry import Breaker
from shirube.providers import Provider

_PREFIXES = {"anthropic": "AnthropicProvider", "gemini": "GeminiProvider", "local": "LocalProvider"}
_FAMILIES = {"claude": "anthropic", "gemini": "gemini"}
# Agents that share a provider share what it has learnt of outages.
_breakers: weakref.WeakKeyDictionary[Provider, dict[str, Breaker]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Target:
    """A provider, with either one model or a catalog of them by complexity."""

    provider: Provider
    model: str | None
    catalog: Mapping[str, str] | None = None
    breakers: dict[str, Breaker] = field(default_factory=dict)

    @property
    def vendor(self) -> str | None:
        return getattr(self.provider, "vendor", None)

    def model_for(self, tier: str) -> str:
        return self.model or (self.catalog or {})[tier]

    def breaker_for(self, model: str) -> Breaker:
        return self.breakers.get(model) or self.breakers.setdefault(model, Breaker())


def primary_target(
    model: str | None = None,
    provider: Provider | None = None,
    api_key: str | None = None,
    base_url: str | None = None,
) -> Target:
    if model is not None and not (isinstance(model, str) and model.strip()):
        advice = " Pass a provider as provider=." if hasattr(model, "complete") else ""
        raise ConfigError(f"model must be a model's name, not {model!r}.{advice}")
    kind, name = _split(model)
    if provider is None:
        return _target(_make_provider(kind, name, api_key, base_url), name)
    if api_key or base_url:
        raise ConfigError("With provider=, give api_key= and base_url= to the provider itself.")
    if kind and not isinstance(provider, getattr(providers, kind)):
        raise ConfigError(f"model={model!r} picks a provider, and so does provider=. Keep one.")
    return _target(provider, name)


def fallback_target(value: Any, primary: Target) -> Target:
    """A provider, a prefixed name such as `anthropic:…`, or another model of the primary's."""
    if not isinstance(value, str):
        target = _target(value, None)
    else:
        kind, name = _split(value)
        same = kind is None or isinstance(primary.provider, getattr(providers, kind))
        reuse = same and kind != "LocalProvider"
        target = _target(primary.provider if reuse else _make_provider(kind, name), name)
    if target.model is None and not target.catalog:
        raise ConfigError(f"The fallback {type(value).__name__} needs a model. Give it model=.")
    return target


def _split(model: str | None) -> tuple[str | None, str | None]:
    prefix, colon, name = (model or "").partition(":")
    return (_PREFIXES[prefix], name or None) if colon and prefix in _PREFIXES else (None, model)


def _make_provider(
    kind: str | None, model: str | None, api_key: str | None = None, base_url: str | None = None
) -> Provider:
    if kind == "LocalProvider":
        if api_key or base_url or not model:
            raise ConfigError('Write model="local:HUB_ID_OR_FOLDER", with no api_key or base_url.')
        return providers.LocalProvider(model)
    make: Callable[..., Provider] = getattr(providers, kind or "OpenAIProvider")
    try:
        return make(api_key=api_key, base_url=base_url)
    except ConfigError as error:
        if kind or not (prefix := _FAMILIES.get((model or "").partition("-")[0])):
            raise
        raise ConfigError(f'{error} Or did you mean "{prefix}:{model}"?') from None


def _target(provider: Any, model: str | None) -> Target:
    if isinstance(provider, type) or not callable(getattr(provider, "complete", None)):
        raise ConfigError(
            f"{provider!r} is not a provider. Give an instance, such as OpenAIProvider(), "
            "or your own object with complete() and stream()."
        )
    breakers: dict[str, Breaker] = {}
    with contextlib.suppress(TypeError):  # An unhashable provider cannot share.
        breakers = _breakers.setdefault(provider, breakers)
    name = model or getattr(provider, "model", None)
    return Target(provider, name, getattr(provider, "catalog", None), breakers)
