"""Azure OpenAI and Microsoft Foundry. A model is a deployment, with a name of the user's own."""

import functools
import inspect
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import SplitResult

from shirube._concurrency import off_loop
from shirube._options import import_extra
from shirube.errors import ConfigError, ModelErrorKind
from shirube.providers import base, models
from shirube.providers.credentials import ApiKey, CredentialCache, Expiring, KeyFunction
from shirube.providers.endpoint import (
    Deployment,
    Endpoint,
    Signer,
    check_key,
    check_label,
    from_environment,
    parse_url,
    without_suffix,
)
from shirube.providers.options import Like, Price

_SCOPE = "https://ai.azure.com/.default"
_OPENAI_HOST, _FOUNDRY_HOST = ".openai.azure.com", ".services.ai.azure.com"
# Other makers' models, which are served on Chat Completions.
_OPEN_MODEL = r"gpt-oss|deepseek|(meta-)?llama|m[a-z]+stral|codestral|phi-|grok|kimi|qwen|cohere"
_SIGN_IN = "Run `az login`, set AZURE_OPENAI_API_KEY, or pass credentials= or api_key=."
_ADVICE: Mapping[ModelErrorKind, str] = {
    "auth": "Check that the key is this resource's, or that the identity has the Cognitive "
    "Services User role on it.",
    "not_found": "Check the deployment's name and the resource. If it is a deployment of Claude, "
    "say so with like=.",
}


class _Resource(NamedTuple):
    url: SplitResult
    key: str | None


class AzureProvider(base.HttpProvider):
    """OpenAI's models, Claude and others on Azure. Microsoft Entra ID needs the `azure` extra.

    With no `api_key` or `credentials`, it uses `AZURE_OPENAI_API_KEY` or
    `ANTHROPIC_FOUNDRY_API_KEY`, or else `DefaultAzureCredential` at the first call.

    Args:
        model: The deployment's name, for when the agent names none.
        resource: The resource's name. By default the address is `AZURE_OPENAI_ENDPOINT`, or comes
            from `ANTHROPIC_FOUNDRY_BASE_URL` or `ANTHROPIC_FOUNDRY_RESOURCE`.
        api_key: The resource's key, or a function that returns a bearer token at each attempt.
        credentials: One of azure-identity's credentials, sync or async.
        base_url: The resource's endpoint or a gateway, in place of `resource`.
        headers: More headers for every request.
        api: By default `responses` for OpenAI's models, and `chat` for other makers' but Claude.
        like: The model that is deployed, if the deployment is not named after it.
        price: `{"input": …, "output": …}` in dollars a million tokens, in place of the list price.

    Raises:
        ConfigError: If there is no resource, the extra is missing, or an option is malformed.
    """

    vendor = "azure"

    def __init__(
        self,
        *,
        model: str | None = None,
        resource: str | None = None,
        api_key: ApiKey | None = None,
        credentials: Any = None,
        base_url: str | None = None,
        headers: Mapping[str, str] | None = None,
        api: Literal["responses", "chat"] | None = None,
        like: Like | None = None,
        price: Price | None = None,
    ) -> None:
        super().__init__(model, like, price)
        base.check_choice("api", api, "responses", "chat")
        base.check_one_credential(api_key=api_key, credentials=credentials)
        if api_key is None and credentials is None and base.is_authenticated(headers):
            api_key = ""
        entra = functools.cache(lambda: _EntraToken(credentials))
        account = credentials, api_key

        def reach(found: _Resource, sent: dict[str, str], *key_headers: str) -> Endpoint:
            key = found.key if api_key is None and credentials is None else api_key
            signer: Signer | None = None
            if key is None:
                signer = entra()
            elif callable(key):
                signer = KeyFunction(key, "authorization", "Bearer ")
            elif key := check_key(key, "The API key"):
                sent |= dict.fromkeys(key_headers, key)
            return base.make_endpoint(found.url, sent, headers, signer, account=account)

        openai, claude = _resources(resource, base_url)
        version = {"anthropic-version": base.ANTHROPIC_VERSION}
        self._endpoint = reach(openai, {}, "api-key")
        self._claude = reach(claude, version, "api-key", "x-api-key")
        self._api = api
        self.secrets = tuple(dict.fromkeys(self._endpoint.secrets + self._claude.secrets))
        self.catalog = dict(models.CATALOGS["openai"])

    def _deployment(self, model: str) -> Deployment:
        name = self._known_as(model).lower()
        if name.startswith("claude"):
            paths = ("/anthropic/v1/messages",) * 2
            return Deployment(self._claude, "anthropic", "anthropic", name, paths, advice=_ADVICE)
        is_open = re.match(_OPEN_MODEL, name)
        wire = self._api or ("chat" if is_open else "responses")
        path = "/openai/v1/chat/completions" if wire == "chat" else "/openai/v1/responses"
        return Deployment(
            self._endpoint,
            wire,
            "openai",
            name,
            paths=(path, path),
            # The model decides the quirks, whatever gateway is in between.
            quirks_of="unknown:443" if is_open else f"resource{_OPENAI_HOST}:443",
            advice=_ADVICE,
        )


def _resources(resource: str | None, base_url: str | None) -> tuple[_Resource, _Resource]:
    """Where OpenAI's models are, and where Claude is. Only the environment can name two places."""
    openai_key = from_environment("AZURE_OPENAI_API_KEY")
    claude_key = from_environment("ANTHROPIC_FOUNDRY_API_KEY")
    if resource is not None and base_url is not None:
        raise ConfigError("resource= and base_url= each give the address. Keep one.")
    given = _url(base_url, "base_url", resource)
    openai = given or _url(from_environment("AZURE_OPENAI_ENDPOINT"), "AZURE_OPENAI_ENDPOINT")
    claude = given or _url(
        from_environment("ANTHROPIC_FOUNDRY_BASE_URL"),
        "ANTHROPIC_FOUNDRY_BASE_URL",
        from_environment("ANTHROPIC_FOUNDRY_RESOURCE"),
    )
    if openai and claude and openai != claude:
        return _Resource(openai, openai_key), _Resource(_in_foundry(claude), claude_key)
    if not (url := openai or claude):
        raise ConfigError(
            "AzureProvider has no resource. Set AZURE_OPENAI_ENDPOINT, or pass resource=."
        )
    return (
        _Resource(url, openai_key or claude_key),
        _Resource(_in_foundry(url), claude_key or openai_key),
    )


def _url(address: str | None, source: str, resource: str | None = None) -> SplitResult | None:
    if address is None and resource is not None:
        address = f"https://{check_label(resource, 'resource', 'my-shop')}{_OPENAI_HOST}"
    if address is None:
        return None
    url = parse_url(address, source)
    # The portal shows a deployment's whole address, whose `api-version` the v1 API refuses.
    query = re.sub(r"(^|&)api-version=\d[^&]*", "", url.query).lstrip("&")
    api = r"/openai(/(v1|deployments|responses)(/.*)?)?|/anthropic(/v1.*)?|/api/projects/.*"
    return without_suffix(url._replace(query=query), api)


def _in_foundry(url: SplitResult) -> SplitResult:
    """A resource has several hosts, and Claude is on only one."""
    other_hosts = r"\.(openai|cognitiveservices)\.azure\.com$"
    return url._replace(netloc=re.sub(other_hosts, _FOUNDRY_HOST, url.netloc))


class _EntraToken:
    """Signs with a token from one of azure-identity's credentials, or from its default."""

    def __init__(self, credentials: Any) -> None:
        if credentials is None:
            self._identity = import_extra("azure.identity", "azure")
        elif inspect.isclass(credentials) or not hasattr(credentials, "get_token"):
            raise ConfigError(
                "credentials must be one of azure-identity's, such as DefaultAzureCredential(), "
                f"not {type(credentials).__name__}."
            )
        self._credentials = credentials
        self._cache: CredentialCache[str]
        self._cache = CredentialCache("Signing in to Azure", self._fetch, _SIGN_IN)

    async def headers(self, url: str, body: bytes) -> dict[str, str]:
        return {"authorization": f"Bearer {await self._cache.get()}"}

    def forget(self) -> None:
        self._cache.forget()

    async def _fetch(self) -> Expiring[str]:
        if self._credentials is None:
            self._credentials = await off_loop(self._identity.DefaultAzureCredential)
        found = await off_loop(self._credentials.get_token, _SCOPE)
        return Expiring.until(found.token, found.expires_on)
