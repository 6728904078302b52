"""Google Cloud's Vertex AI: Gemini, Claude, OpenAI's and open models, each in its own format."""

import contextlib
import datetime
import functools
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any, cast
from urllib.parse import SplitResult, quote

from shirube._options import import_extra
from shirube.errors import ConfigError, ModelError, ModelErrorKind
from shirube.providers import base, models
from shirube.providers.credentials import ApiKey, CredentialCache, Expiring, KeyFunction
from shirube.providers.encoding import Json
from shirube.providers.endpoint import (
    Deployment,
    Signer,
    check_key,
    check_label,
    from_environment,
    parse_url,
    without_suffix,
)
from shirube.providers.options import Like, Price
from shirube.providers.protocol import ModelReply, ModelRequest

_URL_VARIABLES = ("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL")
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_API_KEY_PREFIXES = ("AIza", "AQ.")
_PROJECT = r"[\w-][\w.:-]*"  # An older one starts with its domain, as in `example.com:shop`.
_NO_PROJECT = "VertexProvider has no project. Set GOOGLE_CLOUD_PROJECT, or pass project=."
_SIGN_IN = "Run `gcloud auth application-default login`, or pass credentials= or api_key=."
_ADVICE: Mapping[ModelErrorKind, str] = {
    "auth": "Check the Google credentials, that they have the Vertex AI User role, and that the "
    "project has the API enabled.",
    "not_found": "Check the model's name, that this location offers it, and that it is enabled "
    "in the project's Model Garden.",
}


class VertexProvider(base.HttpProvider):
    """Gemini, Claude, OpenAI's and open models on Vertex AI. Signing in needs the `vertex` extra.

    With no `api_key` or `credentials`, it finds Application Default Credentials at the first call.

    Args:
        model: Such as `gemini-3.8-flash`, `claude-haiku-5-5`, or `PUBLISHER/NAME` for an open
            model, for when the agent names none.
        project: By default `GOOGLE_CLOUD_PROJECT`, `ANTHROPIC_VERTEX_PROJECT_ID`, or the
            credentials' own.
        location: By default `GOOGLE_CLOUD_LOCATION`, `CLOUD_ML_REGION`, or `global`.
        api_key: An access token, a function that returns one at each attempt, or a Google API key.
        credentials: google-auth's `Credentials`.
        base_url: A private endpoint or a proxy, in place of the location's address.
        headers: More headers for every request.
        like: The known model that yours is, when it has a name of your own.
        price: `{"input": …, "output": …}` in dollars a million tokens, in place of the list price.

    Raises:
        ConfigError: If there is no project, the extra is missing, or an option is malformed.
    """

    vendor = "vertex"

    def __init__(
        self,
        *,
        model: str | None = None,
        project: str | None = None,
        location: str | None = None,
        api_key: ApiKey | None = None,
        credentials: Any = None,
        base_url: str | None = None,
        headers: Mapping[str, str] | None = None,
        like: Like | None = None,
        price: Price | None = None,
    ) -> None:
        super().__init__(model, like, price)
        base.check_one_credential(api_key=api_key, credentials=credentials)
        if api_key is None and credentials is None and base.is_authenticated(headers):
            api_key = ""
        location = location or from_environment("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION")
        self._location = check_label(location or "global", "location", "us-east5")
        project = project or from_environment("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
        project = project or getattr(credentials, "project_id", None)
        self._project = check_label(project, "project", "my-shop", _PROJECT) if project else None

        sent: dict[str, str] = {}
        signer: Signer | None = None
        self._default: _AccessToken | None = None
        if api_key is None:
            signer = token = _AccessToken(credentials)
            self._default = token if credentials is None else None
        elif callable(api_key):
            signer = KeyFunction(api_key, "authorization", "Bearer ")
        elif (key := check_key(api_key, "api_key")).startswith(_API_KEY_PREFIXES):
            sent["x-goog-api-key"] = key
        elif key:
            sent["authorization"] = f"Bearer {key}"
        if not (self._project or self._default or "x-goog-api-key" in sent):
            raise ConfigError(_NO_PROJECT)
        account = self._project, self._location, credentials, api_key
        url = _url(base_url, self._location)
        self._endpoint = base.make_endpoint(url, sent, headers, signer, account=account)
        self.secrets = self._endpoint.secrets
        self.catalog = dict(models.CATALOGS["google"])

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Return the whole reply, or raise `ModelError`."""
        await self._find_project()
        return await super().complete(request)

    def stream(self, request: ModelRequest) -> AsyncIterator[str | ModelReply]:
        """Yield each piece of text as it comes, and last the whole reply."""
        return super().stream(request) if self._project else self._stream_later(request)

    async def _stream_later(self, request: ModelRequest) -> AsyncIterator[str | ModelReply]:
        await self._find_project()
        items = cast("AsyncGenerator[str | ModelReply, None]", super().stream(request))
        async with contextlib.aclosing(items):
            async for item in items:
                yield item

    async def _find_project(self) -> None:
        """The project is in every path, and default credentials are not looked for until now."""
        if not self._project and self._default:
            self._project = await self._default.project()
            if not self._project:
                raise ModelError(_NO_PROJECT, kind="auth")

    def _deployment(self, model: str) -> Deployment:
        name = self._known_as(model).lower().rpartition("/")[2].partition("@")[0]
        # An API key belongs to a project, so with one the path need name none.
        place = f"/projects/{self._project}/locations/{self._location}" if self._project else ""
        step = quote(model.rpartition("/")[2], safe="@")
        reach = functools.partial(Deployment, self._endpoint, known_as=name, advice=_ADVICE)
        if name.startswith("claude"):
            path = f"/v1{place}/publishers/anthropic/models/{step}"
            paths = f"{path}:rawPredict", f"{path}:streamRawPredict"
            return reach("anthropic", "anthropic", paths=paths, adapt=_adapt)
        if re.match(r"gpt-\d", name):
            path = f"/v1{place}/publishers/openai/v1/responses"
            return reach("responses", "openai", paths=(path, path))
        if "/" in model and not name.startswith("gemini"):
            path = f"/v1{place}/endpoints/openapi/chat/completions"
            return reach("chat", "openai", paths=(path, path))
        path = f"/v1beta1{place}/publishers/google/models/{step}"
        if tuned := re.search(r"(?:^|/)endpoints/([\w-]+)$", model):
            path = f"/v1beta1{place}/endpoints/{tuned[1]}"
        paths = f"{path}:generateContent", f"{path}:streamGenerateContent?alt=sse"
        return reach("gemini", "google", paths=paths)


def _adapt(body: Json) -> None:
    """Claude's name is in the path, and the version in the body."""
    body.pop("model", None)
    body.setdefault("anthropic_version", base.ANTHROPIC_VERSION)


def _url(base_url: str | None, location: str) -> SplitResult:
    if base_url is not None:
        url = parse_url(base_url, "base_url")
    else:
        own = f"https://{location}-aiplatform.googleapis.com"
        if location == "global":
            own = "https://aiplatform.googleapis.com"
        elif location in ("us", "eu"):
            own = f"https://aiplatform.{location}.rep.googleapis.com"
        url = parse_url(from_environment(*_URL_VARIABLES) or own, " or ".join(_URL_VARIABLES))
    return without_suffix(url, "/v1(beta1)?")


class _AccessToken:
    """Signs with the access token of some Google credentials, or of the default ones."""

    def __init__(self, credentials: Any) -> None:
        self._auth = import_extra("google.auth", "vertex")
        self._http = import_extra("google.auth.transport.requests", "vertex")
        if credentials is not None:
            if not hasattr(credentials, "refresh"):
                kind = type(credentials).__name__
                raise ConfigError(f"credentials must be google-auth's Credentials, not {kind}.")
            scoping = import_extra("google.auth.credentials", "vertex")
            credentials = scoping.with_scopes_if_required(credentials, _SCOPES)
        self._credentials = credentials
        self._project: str | None = None
        self._taken = False
        self._cache: CredentialCache[dict[str, str]]
        self._cache = CredentialCache("Signing in to Google Cloud", self._fetch, _SIGN_IN)

    async def headers(self, url: str, body: bytes) -> dict[str, str]:
        return await self._cache.get()

    def forget(self) -> None:
        self._cache.forget()

    async def project(self) -> str | None:
        """The project that came with the default credentials."""
        await self._cache.get()
        return self._project

    def _fetch(self) -> Expiring[dict[str, str]]:
        if self._credentials is None:
            self._credentials, self._project = self._auth.default(scopes=_SCOPES)
        credentials = self._credentials
        # A second fetch means that the token is due or was refused, whatever `valid` says.
        if not credentials.valid or (self._taken and _can_refresh(credentials)):
            credentials.refresh(self._http.Request())
        self._taken = True
        headers = {"authorization": f"Bearer {credentials.token}"}
        if billed := getattr(credentials, "quota_project_id", None):
            headers["x-goog-user-project"] = billed
        expiry = getattr(credentials, "expiry", None)  # In UTC, with no time zone.
        until = expiry.replace(tzinfo=datetime.UTC).timestamp() if expiry else time.time() + 3600
        return Expiring.until(headers, until)


def _can_refresh(credentials: Any) -> bool:
    """All can, but a user's `Credentials(token)` with nothing else."""
    return bool(
        getattr(credentials, "refresh_token", True) or getattr(credentials, "refresh_handler", None)
    )
