"""Amazon Bedrock. A model's id says which of its two endpoints and four APIs serves it."""

import dataclasses
import functools
import re
import time
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import SplitResult, quote

from shirube._options import import_extra
from shirube.errors import ConfigError, ModelErrorKind
from shirube.providers import base, models
from shirube.providers.bedrock_stream import FrameSplitter
from shirube.providers.credentials import ApiKey, CredentialCache, Expiring, KeyFunction
from shirube.providers.encoding import Json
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

_URL_VARIABLES = (
    "AWS_BEDROCK_BASE_URL",
    "ANTHROPIC_BEDROCK_BASE_URL",
    "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
)
_KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
_SERVICES = {"mantle": "bedrock-mantle", "runtime": "bedrock"}  # As a signature names them.
_HOST = r"bedrock-(mantle|runtime)(?:-fips)?\.([a-z0-9-]+)\."
_DOMAINS = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}
_PROFILE = r"(?:us|us-gov|eu|apac|jp|au|ca|in|global)\."
# An ARN, a cross-region inference profile or a versioned id. Mantle has none of these.
_RUNTIME_ID = rf"^arn:|^{_PROFILE}|:\d+$|-v\d+$"
# InvokeModel refuses the current version for some models, and takes this one for all.
_INVOKE_VERSION = "bedrock-2023-05-31"
# On InvokeModel: the models that refuse `cache_control` at the top of the body, those that refuse
# a `ttl`, and those that cannot be held to a schema.
_NO_AUTOMATIC_CACHE = r"claude-(3|\w+-4(?!-[78]\b))"
_NO_CACHE_TTL = r"claude-(3|\w+-4(?!-[5-8]\b))"
_NO_SCHEMAS = r"claude-(opus-4-1|fable-5)"
_SIGN_IN = f"Run `aws sso login`, set {_KEY_VARIABLE}, or pass profile=, credentials= or api_key=."
_ADVICE: Mapping[ModelErrorKind, str] = {
    "auth": "Check the AWS credentials, that their IAM policy allows this model, and that the "
    "account has access to it in this region.",
    "not_found": "Check the model's id, such as anthropic.claude-haiku-5-5 or, across regions, "
    "us.anthropic.claude-haiku-5-5, and that this region offers it.",
}


class BedrockProvider(base.HttpProvider):
    """Claude, OpenAI's and open models on Amazon Bedrock. Signing needs the `bedrock` extra.

    With no `api_key`, `credentials` or `profile`, it uses `AWS_BEARER_TOKEN_BEDROCK`, or else
    whatever credentials botocore finds at the first call.

    Args:
        model: A Bedrock model id, inference profile or ARN, for when the agent names none.
        region: By default `AWS_REGION`, `AWS_DEFAULT_REGION`, or the profile's.
        api_key: A Bedrock API key, or a function that returns one at each attempt.
        credentials: botocore's `Credentials`, or a boto3 or botocore `Session`.
        profile: The name of a profile in the AWS config files.
        endpoint: By default `runtime` for an ARN, an inference profile or a versioned id, and
            `mantle` for any other.
        base_url: A VPC endpoint or a proxy, in place of the region's address.
        headers: More headers for every request.
        like: The known model that an ARN stands for.
        price: `{"input": …, "output": …}` in dollars a million tokens, in place of the list price.

    Raises:
        ConfigError: If there is no region, the extra is missing, or an option is malformed.
    """

    vendor = "bedrock"

    def __init__(
        self,
        *,
        model: str | None = None,
        region: str | None = None,
        api_key: ApiKey | None = None,
        credentials: Any = None,
        profile: str | None = None,
        endpoint: Literal["mantle", "runtime"] | None = None,
        base_url: str | None = None,
        headers: Mapping[str, str] | None = None,
        like: Like | None = None,
        price: Price | None = None,
    ) -> None:
        super().__init__(model, like, price)
        base.check_choice("endpoint", endpoint, *_SERVICES)
        base.check_one_credential(api_key=api_key, credentials=credentials, profile=profile)
        if api_key is None and credentials is None and profile is None:
            api_key = "" if base.is_authenticated(headers) else from_environment(_KEY_VARIABLE)
        url = _custom_url(base_url)
        host = re.search(_HOST, url.netloc) if url else None
        self._chosen = endpoint or (host[1] if host else None)
        if api_key is None or url is None:  # A signature names the region, and so does AWS's host.
            region = _find_region(region or (host[2] if host else None), profile, credentials)

        sent: dict[str, str] = {}
        signers: Mapping[str, Signer] = {}
        if api_key is None:
            cache = _credential_cache(credentials, profile)
            signers = {kind: _SigV4(cache, name, str(region)) for kind, name in _SERVICES.items()}
        elif callable(api_key):
            signers = dict.fromkeys(_SERVICES, KeyFunction(api_key, "authorization", "Bearer "))
        elif key := check_key(api_key, f"api_key or {_KEY_VARIABLE}"):
            sent["authorization"] = f"Bearer {key}"
        account = region, profile, credentials, api_key
        self._endpoints = {
            kind: base.make_endpoint(
                url or _own_url(kind, str(region)),
                sent,
                headers,
                signers.get(kind),
                account=account,
            )
            for kind in _SERVICES
        }
        self._endpoint = self._endpoints[self._chosen or "mantle"]
        self.secrets = self._endpoint.secrets
        # These ids stay in the region. Runtime wants an inference profile, which need not.
        in_region = {tier: f"anthropic.{n}" for tier, n in models.CATALOGS["anthropic"].items()}
        self.catalog = None if self._chosen == "runtime" else in_region

    def _deployment(self, model: str) -> Deployment:
        kind = self._chosen or ("runtime" if re.search(_RUNTIME_ID, model) else "mantle")
        endpoint, name = self._endpoints[kind], _bare_name(self._known_as(model))
        if name.startswith("claude") and kind == "runtime":
            return _invoke_model(endpoint, model, name)
        if name.startswith("claude"):
            headers = {"anthropic-version": base.ANTHROPIC_VERSION, **endpoint.headers}
            endpoint = dataclasses.replace(endpoint, headers=headers)
            wire, family, path = "anthropic", "anthropic", "/anthropic/v1/messages"
        elif re.match(r"gpt-\d", name):
            wire, family, path = "responses", "openai", "/openai/v1/responses"
        else:
            root = "/openai/v1" if kind == "runtime" else "/v1"
            wire, family, path = "chat", "openai", f"{root}/chat/completions"
        advice = _ADVICE
        if ":application-inference-profile/" in model and self._known_as(model) == model:
            unnamed = "This ARN does not say which model it is. Give the provider like=."
            advice = {**advice, "bad_request": unnamed, "not_found": unnamed}
        return Deployment(endpoint, wire, family, name, paths=(path, path), advice=advice)


def _bare_name(model: str) -> str:
    """`claude-haiku-4-5-20251001-v1:0` for `us.anthropic.` and that, or an ARN that ends so."""
    return re.sub(rf"^({_PROFILE})?[a-z]+\.", "", model.rpartition("/")[2].lower())


def _invoke_model(endpoint: Endpoint, model: str, name: str) -> Deployment:
    headers = dict(endpoint.headers)
    betas = re.findall(r"[^,\s]+", headers.pop("anthropic-beta", ""))
    path = f"/model/{quote(model, safe=':')}/invoke"
    return Deployment(
        dataclasses.replace(endpoint, headers=headers),
        "anthropic",
        "anthropic",
        name,
        paths=(path, f"{path}-with-response-stream"),
        schemas=not re.match(_NO_SCHEMAS, name),
        adapt=functools.partial(_adapt, name, betas),
        splitter=FrameSplitter,
        advice=_ADVICE,
    )


def _adapt(name: str, betas: list[str], body: Json) -> None:
    """The model and the streaming are in the path, and the version and the betas in the body."""
    body.pop("model", None)
    body.pop("stream", None)
    body.setdefault("anthropic_version", _INVOKE_VERSION)
    if betas:
        body.setdefault("anthropic_beta", betas)
    if re.match(_NO_AUTOMATIC_CACHE, name) and (marker := body.pop("cache_control", None)):
        body["messages"][-1]["content"][-1].setdefault("cache_control", marker)
    if re.match(_NO_CACHE_TTL, name):
        said = [block for message in body["messages"] for block in message["content"]]
        for block in (*body.get("system", ()), *body.get("tools", ()), *said):
            block.get("cache_control", {}).pop("ttl", None)


def _custom_url(base_url: str | None) -> SplitResult | None:
    found = from_environment(*_URL_VARIABLES) if base_url is None else base_url
    if found is None:
        return None
    url = parse_url(found, " or ".join(_URL_VARIABLES) if base_url is None else "base_url")
    return without_suffix(url, r"/anthropic(/v1)?|(/openai)?/v1")


def _own_url(kind: str, region: str) -> SplitResult:
    domain = _DOMAINS.get(region.partition("-")[0], "amazonaws.com")
    host = f"bedrock-{kind}.{region}.{'api.aws' if kind == 'mantle' else domain}"
    return parse_url(f"https://{host}", "region")


def _find_region(region: str | None, profile: str | None, session: Any) -> str:
    region = region or getattr(session, "region_name", None)
    region = region or from_environment("AWS_REGION", "AWS_DEFAULT_REGION")
    missing = "BedrockProvider has no region. Set AWS_REGION, or pass region=."
    if not region:
        try:
            botocore = import_extra("botocore.session", "bedrock")
            region = botocore.Session(profile=profile).get_config_variable("region")
        except Exception as error:
            raise ConfigError(f"{missing} The AWS config could not be read: {error}") from None
    if not region:
        raise ConfigError(missing)
    return check_label(region, "region", "us-east-1", r"[a-z]+(-[a-z0-9]+)+")


def _credential_cache(given: Any, profile: str | None) -> CredentialCache[Any]:
    botocore = import_extra("botocore.session", "bedrock")
    is_session = given is None or hasattr(given, "get_credentials")
    if not is_session and not hasattr(given, "get_frozen_credentials"):
        raise ConfigError(
            "credentials must be botocore's Credentials, or a boto3 or botocore Session, "
            f"not {type(given).__name__}."
        )
    session = functools.cache(lambda: given or botocore.Session(profile=profile))

    def fetch() -> Expiring[Any]:
        found = session().get_credentials() if is_session else given
        if found is None:
            raise LookupError("there are none in the environment, the AWS config or a role")
        # botocore renews credentials at least ten minutes early, and may block to do so.
        now = time.time()
        return Expiring(found.get_frozen_credentials(), renew_at=now + 60, expires_at=now + 300)

    return CredentialCache("Finding AWS credentials", fetch, _SIGN_IN)


class _SigV4:
    def __init__(self, cache: CredentialCache[Any], service: str, region: str) -> None:
        self._cache, self._scope = cache, (service, region)
        self._auth = import_extra("botocore.auth", "bedrock").SigV4Auth
        self._request = import_extra("botocore.awsrequest", "bedrock").AWSRequest

    async def headers(self, url: str, body: bytes) -> dict[str, str]:
        request = self._request("POST", url, {"content-type": "application/json"}, body)
        self._auth(await self._cache.get(), *self._scope).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}

    def forget(self) -> None:
        self._cache.forget()
