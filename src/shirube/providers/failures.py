"""Reads any vendor's error as a `ModelError` of a kind that says what to do about it."""

import email.utils
import math
import re
import time
from collections.abc import Mapping
from typing import Any, Literal

from shirube.errors import ModelError, ModelErrorKind
from shirube.providers.encoding import Json, dumps, loads
from shirube.providers.protocol import ModelReply
from shirube.providers.wire import read_calls

# The first match in the error's JSON, in any case, wins over the status, which vendors use loosely.
_BY_WORDS: tuple[tuple[ModelErrorKind, str], ...] = (
    (
        "quota",
        r"insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached|billing_error"
        r"|spend_limit_(exceeded|reached)|organization_usage_limit_exceeded"
        r"|usage_limit_reached|exceeded_current_quota_error|reached your specified .*usage limits"
        r'|credit balance is too low|"quotaId":"[^"]*PerDay',
    ),
    ("auth", r"API_KEY_INVALID|invalid_api_key|authentication_error|permission_error"),
    (
        "not_found",
        r'model_not_found|not_found_error|"invalid_model"|DeploymentNotFound'
        r"|model identifier is invalid",
    ),
    ("rate_limit", r"rate_limit_(exceeded|error)|RESOURCE_EXHAUSTED"),
    (
        "context_overflow",
        r"context[ _]?(length|window|size)[ _]?(has been |is )?(exceeded|only)"
        r"|exceed(s|ed)?[ _][\w' ]{0,30}context[ _](length|window|size|limit)|exceed_context_size"
        r"|maximum (context|model|prompt) length|(prompt|input)[ _](is )?too[ _]long"
        r"|input token count|number of tokens allowed|reduce the length of the messages",
    ),
    ("overloaded", r'overloaded_error|server_is_overloaded|"UNAVAILABLE"'),
    ("bad_response", r"tool_use_failed"),
)
# One request above the limit for a whole minute comes as a rate limit, but waiting cannot help.
_NEVER_FITS = r"request too large for .{0,200}tokens per min"
# What a refused request's error names, if leaving out an option may mend it.
_OPTIONS: tuple[tuple[Literal["strict", "cache_ttl"], str], ...] = (
    ("cache_ttl", r"prompt_cache_|cache_control"),
    (
        "strict",
        r"schema|grammar|strict\b|too complex|response.?format|output_config\.format|text\.format"
        r"|structured output|\btools(\.\d|\[\d)|function.(parameters|declaration)|\benum\b",
    ),
)
_BY_STATUS: Mapping[int, ModelErrorKind] = {
    401: "auth",
    402: "quota",
    403: "auth",
    404: "not_found",
    408: "timeout",
    409: "server",
    413: "context_overflow",
    429: "rate_limit",
    503: "overloaded",
    529: "overloaded",
}
_ADVICE: Mapping[ModelErrorKind, str] = {
    "auth": "Check the API key.",
    "quota": "Check the account's billing and limits.",
    "not_found": "Check the model's name and the base URL.",
    "context_overflow": "Send less history, or use a model with a longer context.",
}


class OptionRefused(ModelError):
    """A bad request that may succeed with one of its `ModelSettings`, `option`, switched off."""

    option: Literal["strict", "cache_ttl"] = "strict"


def error_in(body: Any) -> Json:
    """The error object in a body of any shape."""
    if isinstance(body, list) and body:
        body = body[0]
    error = body.get("error") or body if isinstance(body, dict) else body
    return error if isinstance(error, dict) else {"message": error}


def as_reply(error: Json) -> ModelReply | None:
    """The reply that some servers report as an error: a refusal, or a call that needs mending."""
    flagged = error.get("code") == 403 and "flagged" in dumps(error).decode()  # By OpenRouter.
    if flagged or error.get("code") == "content_filter":
        return ModelReply(str(error.get("message") or ""), finish="refusal")
    if error.get("code") == "tool_use_failed":
        try:
            call = loads(error["failed_generation"].encode())
            return ModelReply(tool_calls=read_calls([(None, call["name"], call["arguments"])]))
        except (ValueError, LookupError, TypeError, AttributeError):
            return None
    return None


def as_error(
    error: Json,
    status: int,
    headers: Mapping[str, str],
    said: str,
    advice: Mapping[ModelErrorKind, str] = {},
) -> ModelError:
    """The `ModelError` for an error object. `said` opens its message, and `advice` ends it."""
    text, code = dumps(error).decode(), error.get("code")
    if status < 300 and isinstance(code, int) and 400 <= code < 600:
        status = code
    kind = _kind(text, status)
    remedy = advice.get(kind) or _ADVICE.get(kind, "")
    if 300 <= status < 400:
        remedy = "Redirects are not followed, since the key would go too. Correct the base URL."
    named = (option for option, words in _OPTIONS if re.search(words, text, re.IGNORECASE))
    option = next(named, None) if kind == "bad_request" else None
    failure = (OptionRefused if option else ModelError)(
        f"{said} {remedy}".strip(),
        kind=kind,
        status=status,
        retry_after=_retry_after(headers, text),
        retryable=kind != "quota"
        and {"true": True, "false": False}.get(headers.get("x-should-retry", "")),
    )
    if option and isinstance(failure, OptionRefused):
        failure.option = option
    return failure


def _kind(text: str, status: int) -> ModelErrorKind:
    if re.search(_NEVER_FITS, text, re.IGNORECASE):
        return "context_overflow"
    for kind, words in _BY_WORDS:
        if re.search(words, text, re.IGNORECASE) and (status, kind) != (429, "context_overflow"):
            return kind
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if 300 <= status < 500 or (status < 300 and re.search(r"invalid_(request|prompt)", text)):
        return "bad_request"
    return "server"


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    in_body = re.search(r'"retryDelay":"([\d.]+)s"', text)
    hints = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
        lambda: float(in_body[1] if in_body else ""),
    )
    for hint in hints:
        try:
            seconds: float = hint()  # type: ignore[no-untyped-call]
        except (KeyError, ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None
