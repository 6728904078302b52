"""Decides who a request is from, or refuses it."""

import inspect
import ipaddress
from typing import Any
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from shirube._concurrency import settle
from shirube.serve.identity import OPERATOR, Caller, Identity
from shirube.serve.problems import Problem
from shirube.serve.settings import Auth

_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip", "true-client-ip", "cf-")
_LOCAL_ONLY = (
    "This app has no auth, so it answers only direct calls from its own machine. "
    "To serve others, pass auth= to create_app()."
)


async def identify(request: Request, auth: Auth | None) -> Caller:
    if auth is None:
        if not _is_local(request):
            raise Problem("forbidden", _LOCAL_ONLY)
        return OPERATOR
    # Not in the threads of sync tools: when those are all busy, no request would be answered.
    is_async = inspect.iscoroutinefunction(auth)
    answer = auth(request) if is_async else await run_in_threadpool(auth, request)
    found: Any = await settle(answer)
    if found is None or found is False or found == "":
        raise Problem("unauthorized")
    # Anything that is not an id raises here, so a mistake in `auth` lets nobody in.
    identity = found if isinstance(found, Identity) else Identity(found)
    return Caller(identity.user_id, identity.approver)


def _is_local(request: Request) -> bool:
    """A loopback address is not enough: a proxy has one, and so does a web page in a browser."""
    headers = request.headers
    return (
        request.client is not None
        and _is_loopback(request.client.host)
        and not any(name.startswith(_PROXY_HEADERS) for name in headers)
        # An nginx with no settings adds no header, but it is what still speaks HTTP/1.0.
        and request.scope.get("http_version") != "1.0"
        and _names_loopback("//" + headers.get("host", ""))
        and all(map(_names_loopback, headers.getlist("origin")))
    )


def _names_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return False
    return host == "localhost" or _is_loopback(host)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False
