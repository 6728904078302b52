"""From an agent's `model`, `provider` and `fallback` options to the models that it will call."""

import contextlib
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shirube import providers
from shirube.errors import ConfigError
from shirube.model.cost import Charge
from shirube.model.retry import Breaker
from shirube.providers import ModelReply, Provider, registry
from shirube.providers.base import address_of
from shirube.providers.credentials import ApiKey
from shirube.providers.endpoint import from_environment
from shirube.providers.options import like_for, price_for
from shirube.providers.vendors import is_gateway
from shirube.usage import Usage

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
    _pricing: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def vendor(self) -> str | None:
        return getattr(self.provider, "vendor", None)

    def model_for(self, tier: str) -> str:
        return self.model or (self.catalog or {})[tier]

    def breaker_for(self, model: str) -> Breaker:
        return self.breakers.get(model) or self.breakers.setdefault(model, Breaker())

    def describe(self, model: str) -> dict[str, Any]:
        """What the trace of a call says of where it went, which is enough to price it."""
        return {"model": model, "provider": self.vendor, **self._pricing_of(model)}

    def charge(self, model: str, reply: ModelReply | None = None) -> Charge:
        """What a reply is billed as. With none, it shows whether the model has a price."""
        pricing = self._pricing_of(model)
        if reply and reply.cost_usd is not None:
            pricing = pricing | {"usd": reply.cost_usd}
        if reply and reply.cache_write_1h_tokens:
            pricing = pricing | {"cache_write_1h_tokens": reply.cache_write_1h_tokens}
        return Charge(self.vendor, model, reply.usage if reply else Usage(), pricing or None)

    def _pricing_of(self, model: str) -> dict[str, Any]:
        if (pricing := self._pricing.get(model)) is None:
            found = {
                "server": address_of(self.provider, model),
                "like": like_for(self.provider, model),
                "price": price_for(self.provider, model),
            }
            pricing = self._pricing[model] = {key: value for key, value in found.items() if value}
        return pricing


def primary_target(
    model: str | None = None,
    provider: Provider | None = None,
    api_key: ApiKey | None = None,
    base_url: str | None = None,
) -> Target:
    if model is not None and not (isinstance(model, str) and model.strip()):
        advice = " Pass a provider as provider=." if hasattr(model, "complete") else ""
        raise ConfigError(f"model must be a model's name, not {model!r}.{advice}")
    if provider is None:
        gateway = bool(base_url or from_environment("OPENAI_BASE_URL"))
        prefix, name = registry.split(model, gateway=gateway)
        return _target(_make_provider(prefix, name, api_key, base_url), name)
    if api_key or base_url:
        raise ConfigError("With provider=, give api_key= and base_url= to the provider itself.")
    prefix, name = registry.split(model, gateway=is_gateway(provider))
    if prefix and not registry.serves(prefix, provider):
        raise ConfigError(f"model={model!r} picks a provider, and so does provider=. Keep one.")
    return _target(provider, name)


def fallback_target(value: Any, primary: Target) -> Target:
    """A provider, a prefixed name such as `anthropic:…`, or another model of the primary's."""
    target = named_target(value, primary) if isinstance(value, str) else _target(value, None)
    if target.model is None and not target.catalog:
        raise ConfigError(f"The fallback {type(value).__name__} needs a model. Give it model=.")
    return target


def named_target(model: str, primary: Target) -> Target:
    """Another model by name, on the primary's provider unless its prefix picks another."""
    prefix, name = registry.split(model, gateway=is_gateway(primary.provider))
    reuse = prefix is None or (prefix != "local" and registry.serves(prefix, primary.provider))
    return _target(primary.provider if reuse else _make_provider(prefix, name), name)


def _make_provider(
    prefix: str | None,
    model: str | None,
    api_key: ApiKey | None = None,
    base_url: str | None = None,
) -> Provider:
    if prefix == "local":
        if api_key or base_url or not model:
            raise ConfigError('Write model="local:HUB_ID_OR_FOLDER", with no api_key or base_url.')
        return providers.LocalProvider(model)
    if prefix:
        return registry.make(prefix, model, api_key=api_key, base_url=base_url)
    try:
        return providers.OpenAIProvider(api_key=api_key, base_url=base_url)
    except ConfigError as error:
        if not (family := _FAMILIES.get((model or "").partition("-")[0])):
            raise
        raise ConfigError(f'{error} Or did you mean "{family}:{model}"?') from None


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
