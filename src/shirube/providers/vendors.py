"""The providers that speak HTTP. Building one checks its options and loads nothing."""

import importlib
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, ClassVar, Literal

from shirube.errors import ConfigError
from shirube.providers import endpoint, models
from shirube.providers.protocol import ModelReply, ModelRequest

if TYPE_CHECKING:
    from shirube.providers.transport import Transport

_MOST_TRANSPORTS = 256


class _HttpProvider:
    vendor: ClassVar[str]
    _own_url: ClassVar[str]
    _url_variable: ClassVar[str]
    _key_variables: ClassVar[tuple[str, ...]]
    _key_header: ClassVar[tuple[str, str]] = ("authorization", "Bearer ")
    _fixed_headers: ClassVar[Mapping[str, str]] = {}
    _wire: str

    def __init__(
        self,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        model: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if model is not None and not (isinstance(model, str) and model.strip()):
            raise ConfigError(f"model must be a model's name, not {model!r}.")
        if base_url is None:
            found = endpoint.from_environment(self._url_variable) or self._own_url
            url = endpoint.parse_url(found, self._url_variable)
        else:
            url = endpoint.parse_url(base_url, "base_url")
        self._at_vendor = f"//{url.hostname}/" in f"{self._own_url}/"

        given = self._authorisation(api_key) | endpoint.check_headers(headers or {})
        self.secrets = endpoint.credentials_in(given)
        if self._at_vendor and not self.secrets:
            raise ConfigError(
                f"{type(self).__name__} has no API key. "
                f"Set {' or '.join(self._key_variables)}, or pass api_key=."
            )
        self.model = model
        self.catalog = dict(models.CATALOGS[self.vendor]) if base_url is None else None
        fixed = {"content-type": "application/json", "user-agent": "shirube", **self._fixed_headers}
        self._endpoint = endpoint.Endpoint(url, fixed | given, self.secrets)
        self._transports: dict[str, Transport] = {}

    def _authorisation(self, api_key: str | None) -> dict[str, str]:
        if api_key is None:
            found = endpoint.from_environment(*self._key_variables) or ""
            key = endpoint.check_key(found, " or ".join(self._key_variables))
        else:
            key = endpoint.check_key(api_key, "api_key")
        name, scheme = self._key_header
        return {name: scheme + key} if key else {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(host={self._endpoint.url.netloc!r}, model={self.model!r})"

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the whole reply, or raise `ModelError`."""
        return await self._transport(request.model).complete(request)

    def stream(self, request: ModelRequest) -> AsyncIterator[str | ModelReply]:
        """Yield each piece of text as it comes, and last the whole reply."""
        return self._transport(request.model).stream(request)

    def _transport(self, model: str) -> "Transport":
        transport = self._transports.get(model)
        if transport is None:
            from shirube.providers.transport import Transport

            if len(self._transports) >= _MOST_TRANSPORTS:
                self._transports.clear()
            wire = importlib.import_module(f"shirube.providers.{self._wire_for(model)}")
            transport = Transport(self._endpoint, wire, self.vendor, model)
            self._transports[model] = transport
        return transport

    def _wire_for(self, model: str) -> str:
        return self._wire


class OpenAIProvider(_HttpProvider):
    """OpenAI's models, or those of any server that is compatible with it.

    Args:
        api_key: By default `OPENAI_API_KEY`. Only OpenAI's own endpoint requires one.
        base_url: The address up to and including `/v1`. By default `OPENAI_BASE_URL`, or OpenAI's.
        model: The model to use when the agent names none.
        headers: More headers for every request.
        api: By default `responses` for OpenAI, and `chat` (Chat Completions) for other servers.

    Raises:
        ConfigError: If a key is needed and missing, or an option is malformed.
    """

    vendor = "openai"
    _own_url = "https://api.openai.com/v1"
    _url_variable = "OPENAI_BASE_URL"
    _key_variables = ("OPENAI_API_KEY",)

    def __init__(
        self,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        model: str | None = None,
        headers: Mapping[str, str] | None = None,
        api: Literal["responses", "chat"] | None = None,
    ) -> None:
        if api not in (None, "responses", "chat"):
            raise ConfigError(f"api must be 'responses' or 'chat', not {api!r}.")
        super().__init__(api_key=api_key, base_url=base_url, model=model, headers=headers)
        self._api = api

    def _wire_for(self, model: str) -> str:
        if self._api:
            return self._api
        server = models.server_at(self._endpoint.address)
        if self._at_vendor or (server.openai and server.names_models):
            return "responses"
        # `OPENAI_BASE_URL` keeps the catalog, some of whose models cannot use tools on Chat at all.
        traits = models.traits_of(self.vendor, model, server)
        stuck = not traits.chat_tools_reason and "none" not in traits.efforts
        return "responses" if stuck and self.catalog and server == models.Server() else "chat"


class AnthropicProvider(_HttpProvider):
    """Anthropic's Claude models, through the Messages API, with prompt caching on.

    Args:
        api_key: By default `ANTHROPIC_API_KEY`. Only Anthropic's own endpoint requires one.
        base_url: The address without `/v1`. By default `ANTHROPIC_BASE_URL`, or Anthropic's.
        model: The model to use when the agent names none.
        headers: More headers for every request.

    Raises:
        ConfigError: If a key is needed and missing, or an option is malformed.
    """

    vendor = "anthropic"
    _own_url = "https://api.anthropic.com"
    _url_variable = "ANTHROPIC_BASE_URL"
    _key_variables = ("ANTHROPIC_API_KEY",)
    _fixed_headers: ClassVar[Mapping[str, str]] = {"anthropic-version": "2026-10-21"}
    _wire = "anthropic"

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the whole reply, or raise `ModelError`."""
        # A reply this long can outlast a connection that carries nothing.
        if (request.max_tokens or 0) > 21_000:
            return [item async for item in self.stream(request) if not isinstance(item, str)][-1]
        return await super().complete(request)


class GeminiProvider(_HttpProvider):
    """Google's Gemini models, through generateContent.

    Args:
        api_key: By default `GOOGLE_API_KEY`, or else `GEMINI_API_KEY`. Only Google's own endpoint
            requires one.
        base_url: The address without `/v1beta`. By default `GOOGLE_GEMINI_BASE_URL`, or Google's.
        model: The model to use when the agent names none.
        headers: More headers for every request.

    Raises:
        ConfigError: If a key is needed and missing, or an option is malformed.
    """

    vendor = "google"
    _own_url = "https://generativelanguage.googleapis.com"
    _url_variable = "GOOGLE_GEMINI_BASE_URL"
    _key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    _key_header = ("x-goog-api-key", "")
    _wire = "gemini"
