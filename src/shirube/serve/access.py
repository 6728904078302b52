"""Decides who a request is from and which agent serves it, or refuses it."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from shirube._concurrency import settle
from shirube._network import is_loopback, is_loopback_address
from shirube.agent import Agent
from shirube.errors import ConfigError
from shirube.serve.identity import OPERATOR, Auth, Caller, Identity
from shirube.serve.problems import Problem, log
from shirube.serve.settings import Settings

T = TypeVar("T")

_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip", "true-client-ip", "cf-")
_LOCAL_ONLY = (
    "This app has no auth, so it answers only direct calls from its own machine. "
    "To serve others, pass auth= to create_app()."
)
_TENANT_WITH_ONE_AGENT = (
    "auth returned an Identity with a tenant, but this app has one agent, whose data every tenant "
    "would share. Give create_app() a function from an Identity to that tenant's agent."
)


async def admit(request: Request, settings: Settings) -> tuple[Caller, Agent[Any]]:
    """Who is calling, and the agent that serves them."""
    if settings.auth is None:
        check_local(request)
        assert isinstance(settings.agent, Agent)
        return OPERATOR, settings.agent
    identity = await ask_auth(settings.auth, request)
    if identity is None:
        raise Problem("unauthorized")
    return Caller.of(identity), await _agent_for(identity, settings)


async def ask_auth(auth: Auth, request: Request) -> Identity | None:
    found = await call_hook(auth, request)
    if found is None or found is False or found == "":
        return None
    # Anything that is not an id raises here, so a mistake in `auth` lets nobody in.
    return found if isinstance(found, Identity) else Identity(found)


async def call_hook(function: Callable[[T], Any], argument: T) -> Any:
    """Call a function of the app's own, sync or async."""
    if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
        return await function(argument)
    # Not in the threads of sync tools: when those are all busy, no request would be answered.
    return await settle(await run_in_threadpool(function, argument))


async def _agent_for(identity: Identity, settings: Settings) -> Agent[Any]:
    if isinstance(settings.agent, Agent):
        if identity.tenant is not None:
            log.error(_TENANT_WITH_ONE_AGENT)
            raise Problem("forbidden", "This app does not serve tenants.")
        return settings.agent
    agent = await call_hook(settings.agent, identity)
    if agent is None:
        raise Problem("forbidden")
    if not isinstance(agent, Agent):
        kind = type(agent).__name__
        raise ConfigError(f"The function given to create_app() returned a {kind}, not an Agent.")
    return agent


def check_local(request: Request) -> None:
    if not _is_local(request):
        raise Problem("forbidden", _LOCAL_ONLY)


def _is_local(request: Request) -> bool:
    """A loopback address is not enough: a proxy has one, and so does a web page in a browser."""
    headers = request.headers
    return (
        request.client is not None
        and is_loopback_address(request.client.host)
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
    return is_loopback(host)
