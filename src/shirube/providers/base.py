"""What the providers that speak HTTP share. A subclass says how each model is reached."""

from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import SplitResult

from shirube.errors import ConfigError
from shirube.providers.endpoint import Deployment, Endpoint, Signer, check_headers, credentials_in
from shirube.providers.options import Like, Price, check_like, check_price, like_for
from shirube.providers.protocol import ModelReply, ModelRequest

if TYPE_CHECKING:
    from shirube.providers.downgrade import Downgrading

ANTHROPIC_VERSION = "2026-10-21"
_MOST_TRANSPORTS = 256
# A longer reply of Claude's can outlast a connection that carries nothing.
_LONGEST_UNSTREAMED = 21_000


class HttpProvider:
    vendor: ClassVar[str]
    catalog: dict[str, str] | None
    secrets: tuple[str, ...]
    _endpoint: Endpoint

    def __init__(self, model: str | None, like: Like | None, price: Price | None) -> None:
        if model is not None and not (isinstance(model, str) and model.strip()):
            raise ConfigError(f"model must be a model's name, not {model!r}.")
        self.model = model
        self.like = check_like(like)
        self.price = check_price(price)
        self._transports: dict[str, Downgrading] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(host={self._endpoint.url.netloc!r}, model={self.model!r})"

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the whole reply, or raise `ModelError`."""
        is_long = (request.max_tokens or 0) > _LONGEST_UNSTREAMED
        if is_long and self._deployment(request.model).wire == "anthropic":
            return [item async for item in self.stream(request) if not isinstance(item, str)][-1]
        return await self._transport(request.model).complete(request)

    def stream(self, request: ModelRequest) -> AsyncIterator[str | ModelReply]:
        """Yield each piece of text as it comes, and last the whole reply."""
        return self._transport(request.model).stream(request)

    def _deployment(self, model: str) -> Deployment:
        raise NotImplementedError

    def _known_as(self, model: str) -> str:
        return like_for(self, model) or model

    def _transport(self, model: str) -> "Downgrading":
        transport = self._transports.get(model)
        if transport is None:
            from shirube.providers.downgrade import Downgrading
            from shirube.providers.transport import Transport

            if len(self._transports) >= _MOST_TRANSPORTS:
                self._transports.clear()
            transport = Downgrading(Transport(self._deployment(model), model))
            self._transports[model] = transport
        return transport


def address_of(provider: object, model: str) -> str | None:
    """The `host:port` that calls to this model go to, if the provider speaks HTTP."""
    if isinstance(provider, HttpProvider):
        return provider._deployment(model).endpoint.address
    return None


def make_endpoint(
    url: SplitResult,
    ours: Mapping[str, str],
    theirs: Mapping[str, str] | None,
    signer: Signer | None = None,
    *,
    account: tuple[object, ...] = (),
) -> Endpoint:
    """An endpoint with our headers and then the user's, which win."""
    fixed = {"content-type": "application/json", "user-agent": "shirube"}
    headers = {**fixed, **ours, **check_headers(theirs or {})}
    return Endpoint(url, headers, credentials_in(headers), signer, account)


def is_authenticated(headers: Mapping[str, str] | None) -> bool:
    """Whether the user's own headers sign in, so that no credential need be found."""
    names = {"authorization", "api-key", "x-api-key", "x-goog-api-key"}
    return not names.isdisjoint(check_headers(headers or {}))


def check_choice(name: str, value: object, *choices: str) -> None:
    if value is not None and value not in choices:
        raise ConfigError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def check_one_credential(**given: object) -> None:
    if len(names := [f"{name}=" for name, value in given.items() if value is not None]) > 1:
        raise ConfigError(f"{' and '.join(names)} each say how to sign in. Keep one.")
