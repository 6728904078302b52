"""The ASGI app: takes each request through limits and auth to its route, and starts and stops."""

import asyncio
import functools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from shirube.serve import inputs, openapi, replies
from shirube.serve.access import identify
from shirube.serve.limiter import RunLimiter
from shirube.serve.problems import KINDS, Problem, problem_for
from shirube.serve.scope import CallerScope
from shirube.serve.settings import Settings
from shirube.store.database import Statement

_HEALTH_SECONDS = 3


class AgentApp(Starlette):
    """What `create_app` returns. It is a Starlette app, so `add_middleware` works as usual."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._traffic = RunLimiter(settings.max_runs, settings.max_runs_per_user)
        self._probe: asyncio.Task[Problem | None] | None = None
        routes = [
            _route(each.method, each.path, functools.partial(self._operate, each))
            for each in openapi.OPERATIONS
        ]
        routes += _route("GET", "/health", self._health), _route("GET", "/openapi.json", self._api)
        super().__init__(
            routes=routes, lifespan=self.lifespan, exception_handlers={HTTPException: _http_refusal}
        )

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Connect the agent on entry. On exit, drain and then close it.

        A server calls this itself. A host that mounts the app does not, so pass it on, as in
        `FastAPI(lifespan=app.lifespan)`. Without that, the agent connects on first use.
        """
        async with self._settings.agent:
            self._traffic.draining = False
            with self._traffic.ending_after_sigterm(self._settings.drain_timeout):
                try:
                    yield
                finally:
                    await self.drain()

    async def drain(self) -> None:
        """Refuse new runs and fail the health check, and return once no run is under way.

        A run that outlasts `drain_timeout` is cancelled. A retry with its key resumes it.
        """
        await self._traffic.drain(self._settings.drain_timeout)

    async def _operate(self, operation: openapi.Operation, request: Request) -> object:
        settings = self._settings
        request = inputs.within_limit(request, settings.max_body_bytes)
        scope = CallerScope(
            settings, self._traffic, request, await identify(request, settings.auth)
        )
        if operation.method == "GET":
            return await operation.handler(scope, inputs.query_of(request, operation.takes))
        return await operation.handler(scope, await inputs.body_of(request, operation.takes))

    async def _health(self, request: Request) -> replies.Health:
        await self._admit_anonymous(request)
        if self._traffic.draining:
            raise Problem("shutting_down")
        # Anyone may ask, so all who ask at once share one query.
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._probe_store())
        probe = self._probe
        await asyncio.wait([probe], timeout=_HEALTH_SECONDS)
        if not probe.done() or probe.result():
            raise Problem("store_error")
        return {"status": "ok"}

    async def _probe_store(self) -> Problem | None:
        store = self._settings.agent.store
        try:
            await store._vault.key()
            await store._db.read(Statement("SELECT 1"))
        except Exception as error:
            return problem_for(error)
        return None

    async def _api(self, request: Request) -> dict[str, Any]:
        await self._admit_anonymous(request)
        return {**self._document, "servers": [{"url": request.scope.get("root_path") or "/"}]}

    @functools.cached_property
    def _document(self) -> dict[str, Any]:
        return openapi.document(self._settings.agent.name)

    async def _admit_anonymous(self, request: Request) -> None:
        if self._settings.auth is None:
            await identify(request, None)


def _route(method: str, path: str, handle: Callable[[Request], Awaitable[object]]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            reply = await handle(request)
            return reply if isinstance(reply, Response) else _json(reply)
        except HTTPException as error:  # The app's own `auth` or `deps` has refused.
            return _http_refusal(request, error)
        except ClientDisconnect:
            return _refusal(Problem("body_timeout"))
        except Exception as error:
            return _refusal(problem_for(error))

    return Route(path, endpoint, methods=[method])


def _http_refusal(request: Request, error: Exception) -> Response:
    """Starlette's own kind of error, with its status and headers, in our shape."""
    assert isinstance(error, HTTPException)
    codes = (code for code, kind in KINDS.items() if kind[0] == error.status_code)
    problem = Problem(
        next(codes, "invalid_request" if error.status_code < 500 else "internal_error")
    )
    problem.status = error.status_code
    problem.headers.update(error.headers or {})
    return _refusal(problem)


def _refusal(problem: Problem) -> Response:
    return _json({"error": problem.to_json()}, problem.status, problem.headers)


def _json(body: object, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    # In ASCII, which can carry any text that a model or a tool produces.
    text = json.dumps(body, separators=(",", ":"))
    return Response(text, status, {"Cache-Control": "no-store", **headers}, "application/json")
