"""The vendors' own APIs, and servers that copy them. Building a provider loads nothing."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from shirube.errors import ConfigError
from shirube.providers import endpoint, models
from shirube.providers.base import ANTHROPIC_VERSION, HttpProvider, check_choice, make_endpoint
from shirube.providers.credentials import ApiKey, KeyFunction
from shirube.providers.endpoint import Deployment
from shirube.providers.options import Like, Price


class _VendorProvider(HttpProvider):
    _own_url: ClassVar[str]
    _url_variable: ClassVar[str]
    _key_variables: ClassVar[tuple[str, ...]]
    _key_header: ClassVar[tuple[str, str]] = ("authorization", "Bearer ")
    _fixed_headers: ClassVar[Mapping[str, str]] = {}
    _header_variables: ClassVar[Mapping[str, str]] = {}
    _wire: str

    def __init__(
        self,
        *,
        api_key: ApiKey | None = None,
        base_url: str | None = None,
        model: str | None = None,
        headers: Mapping[str, str] | None = None,
        like: Like | None = None,
        price: Price | None = None,
    ) -> None:
        super().__init__(model, like, price)
        if base_url is None:
            found = endpoint.from_environment(self._url_variable) or self._own_url
            url = endpoint.parse_url(found, self._url_variable)
        else:
            url = endpoint.parse_url(base_url, "base_url")
        self._at_vendor = f"//{url.hostname}/" in f"{self._own_url}/"

        sent = dict(self._fixed_headers)
        for name, variable in self._header_variables.items():
            if value := endpoint.from_environment(variable):
                sent[name] = endpoint.check_key(value, variable)
        if callable(api_key):
            signer = KeyFunction(api_key, *self._key_header)
            self._endpoint = make_endpoint(url, sent, headers, signer, account=(api_key,))
        else:
            self._endpoint = make_endpoint(url, sent | self._authorisation(api_key), headers)
        self.secrets = self._endpoint.secrets
        if self._at_vendor and not (self.secrets or self._endpoint.signer):
            raise ConfigError(
                f"{type(self).__name__} has no API key. "
                f"Set {' or '.join(self._key_variables)}, or pass api_key=."
            )
        self.catalog = dict(models.CATALOGS[self.vendor]) if base_url is None else None

    def _authorisation(self, api_key: str | None) -> dict[str, str]:
        if api_key is None:
            found = endpoint.from_environment(*self._key_variables) or ""
            key = endpoint.check_key(found, " or ".join(self._key_variables))
        else:
            key = endpoint.check_key(api_key, "api_key")
        name, scheme = self._key_header
        return {name: scheme + key} if key else {}

    def _deployment(self, model: str) -> Deployment:
        return Deployment(self._endpoint, self._wire_for(model), self.vendor, self._known_as(model))

    def _wire_for(self, model: str) -> str:
        return self._wire


def is_gateway(provider: object) -> bool:
    """Whether it leads to a server that may have its own meaning for a name like `bedrock:…`."""
    if isinstance(provider, _VendorProvider):
        return not provider._at_vendor
    return not isinstance(provider, HttpProvider) and getattr(provider, "vendor", None) != "local"


class OpenAIProvider(_VendorProvider):
    """OpenAI's models, or those of any server that is compatible with it.

    Args:
        api_key: A key, or a function that returns one at each attempt. By default
            `OPENAI_API_KEY`. Only OpenAI's own endpoint requires one.
        base_url: The address up to and including `/v1`. By default `OPENAI_BASE_URL`, or OpenAI's.
        model: The model to use when the agent names none.
        headers: More headers for every request.
        api: By default `responses` for OpenAI, and `chat` (Chat Completions) for other servers.
        like: The known model that yours is, when it has a name of your own.
        price: `{"input": …, "output": …}` in dollars a million tokens, in place of the list price.

    Raises:
        ConfigError: If a key is needed and missing, or an option is malformed.
    """

    vendor = "openai"
    _own_url = "https://api.openai.com/v1"
    _url_variable = "OPENAI_BASE_URL"
    _key_variables = ("OPENAI_API_KEY",)
    _header_variables: ClassVar[Mapping[str, str]] = {
        "openai-organization": "OPENAI_ORG_ID",
        "openai-project": "OPENAI_PROJECT_ID",
    }

    def __init__(
        self,
        *,
        api_key: ApiKey | None = None,
        base_url: str | None = None,
        model: str | None = None,
        headers: Mapping[str, str] | None = None,
        api: Literal["responses", "chat"] | None = None,
        like: Like | None = None,
        price: Price | None = None,
    ) -> None:
        check_choice("api", api, "responses", "chat")
        super().__init__(
            api_key=api_key, base_url=base_url, model=model, headers=headers, like=like, price=price
        )
        self._api = api

    def _wire_for(self, model: str) -> str:
        if self._api:
            return self._api
        server = models.server_at(self._endpoint.address)
        # Azure's older paths, under `/openai/deployments`, have only Chat.
        if self._at_vendor or (server.openai and self._endpoint.url.path.endswith("/v1")):
            return "responses"
        # `OPENAI_BASE_URL` keeps the catalog, some of whose models cannot use tools on Chat at all.
        traits = models.traits_of(self.vendor, self._known_as(model), server)
        stuck = not traits.chat_tools_reason and "none" not in traits.efforts
        return "responses" if stuck and self.catalog and server == models.Server() else "chat"


class AnthropicProvider(_VendorProvider):
    """Anthropic's Claude models, through the Messages API, with prompt caching on.

    Args:
        api_key: A key, or a function that returns one at each attempt. By default
            `ANTHROPIC_API_KEY`, or else `ANTHROPIC_AUTH_TOKEN`. Only Anthropic's own endpoint
            requires one.
        base_url: The address without `/v1`. By default `ANTHROPIC_BASE_URL`, or Anthropic's.
        model: The model to use when the agent names none.
        headers: More headers for every request.
        like: The known model that yours is, when it has a name of your own.
        price: `{"input": …, "output": …}` in dollars a million tokens, in place of the list price.

    Raises:
        ConfigError: If a key is needed and missing, or an option is malformed.
    """

    vendor = "anthropic"
    _own_url = "https://api.anthropic.com"
    _url_variable = "ANTHROPIC_BASE_URL"
    _key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    _fixed_headers: ClassVar[Mapping[str, str]] = {"anthropic-version": ANTHROPIC_VERSION}
    _wire = "anthropic"


class GeminiProvider(_VendorProvider):
    """Google's Gemini models, through generateContent.

    Args:
        api_key: A key, or a function that returns one at each attempt. By default
            `GOOGLE_API_KEY`, or else `GEMINI_API_KEY`. Only Google's own endpoint requires one.
        base_url: The address without `/v1beta`. By default `GOOGLE_GEMINI_BASE_URL`, or Google's.
        model: The model to use when the agent names none.
        headers: More headers for every request.
        like: The known model that yours is, when it has a name of your own.
        price: `{"input": …, "output": …}` in dollars a million tokens, in place of the list price.

    Raises:
        ConfigError: If a key is needed and missing, or an option is malformed.
    """

    vendor = "google"
    _own_url = "https://generativelanguage.googleapis.com"
    _url_variable = "GOOGLE_GEMINI_BASE_URL"
    _key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    _key_header = ("x-goog-api-key", "")
    _wire = "gemini"
