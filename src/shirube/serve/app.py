"""The ASGI app: takes each request through limits and auth to its route, and starts and stops."""

import asyncio
import functools
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from shirube.agent import Agent
from shirube.messages import Document, Image
from shirube.serve import inputs, openapi, pages, replies
from shirube.serve.access import admit, check_local
from shirube.serve.chat_completions import CONVERSATION_HEADER
from shirube.serve.conversation_operations import Operation
from shirube.serve.conversations import FILE_HEADERS
from shirube.serve.feed_stream import FeedStream
from shirube.serve.limiter import RunLimiter
from shirube.serve.operations import OPERATIONS
from shirube.serve.problems import KINDS, Problem, problem_for
from shirube.serve.scope import CallerScope
from shirube.serve.settings import Settings
from shirube.serve.visitor_auth import Visitors
from shirube.store.database import ping

_HEALTH_SECONDS = 3


class AgentApp(Starlette):
    """What `create_app` returns. It is a Starlette app, so `add_middleware` works as usual."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._agent = settings.agent if isinstance(settings.agent, Agent) else None
        self._traffic = RunLimiter(settings.max_runs, settings.max_runs_per_user)
        self._probe: asyncio.Task[Problem | None] | None = None
        routes = [
            _route(each.method, each.path, functools.partial(self._operate, each), each.status)
            for each in OPERATIONS
        ]
        routes += [
            _route("GET", "/health", self._health),
            _route("GET", "/openapi.json", self._api),
            *(
                _route("GET", path, functools.partial(self._page, page))
                for path, page in pages.PAGES.items()
            ),
        ]
        if isinstance(settings.auth, Visitors):
            routes.append(
                _route("POST", "/visitors", functools.partial(self._visit, settings.auth))
            )
        # Without credentials, so that no other site can use the cookies of staff or of users.
        cors = Middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "X-Should-Retry", CONVERSATION_HEADER],
        )
        super().__init__(
            routes=routes,
            middleware=[cors] if settings.allowed_origins else [],
            lifespan=self.lifespan,
            exception_handlers={HTTPException: _http_refusal},
        )

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Connect the agent on entry. On exit, drain and then close it.

        A server calls this itself. A host that mounts the app does not, so pass it on, as in
        `FastAPI(lifespan=app.lifespan)`. Without that, the agent connects on first use.
        """
        async with self._agent or nullcontext():
            self._traffic.draining = False
            with self._traffic.ending_after_signal(self._settings.drain_timeout):
                try:
                    yield
                finally:
                    await self.drain()

    async def drain(self) -> None:
        """Refuse new runs and fail the health check, and return once no run is under way.

        A run that outlasts `drain_timeout` is cancelled. A retry with its key resumes it. A
        conversation's run is resumed by the replica that its user reaches next.
        """
        await self._traffic.drain(self._settings.drain_timeout)

    async def _operate(self, operation: Operation, request: Request) -> object:
        settings = self._settings
        room = settings.max_file_bytes if operation.takes_files else 0
        request = inputs.within_limit(request, settings.max_body_bytes + room)
        caller, agent = await admit(request, settings)
        scope = CallerScope(settings, self._traffic, request, caller=caller, agent=agent)
        reply = await operation.handle(scope, besides_files=settings.max_body_bytes)
        if isinstance(reply, Image | Document):
            return Response(reply.data, headers=FILE_HEADERS, media_type=reply.media_type)
        return FeedStream(reply, self._traffic) if isinstance(reply, AsyncGenerator) else reply

    async def _page(self, page: pages.Page, request: Request) -> Response:
        self._admit_anonymous(request)
        return await page(request, self._settings)

    async def _visit(self, visitors: Visitors, request: Request) -> replies.Visitor:
        request = inputs.within_limit(request, self._settings.max_body_bytes)
        await inputs.body_of(request, inputs.EmptyBody)
        return await visitors.issue(request)

    async def _health(self, request: Request) -> replies.Health:
        self._admit_anonymous(request)
        if self._traffic.draining:
            raise Problem("shutting_down")
        if self._agent is None:  # Each caller has an agent, and so a store, of their own.
            return {"status": "ok"}
        # Anyone may ask, so all who ask at once share one query.
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._probe_store(self._agent))
        probe = self._probe
        await asyncio.wait([probe], timeout=_HEALTH_SECONDS)
        if not probe.done() or probe.result():
            raise Problem("store_error")
        return {"status": "ok"}

    async def _probe_store(self, agent: Agent[Any]) -> Problem | None:
        store = agent.store
        try:
            await store._vault.key()
            await ping(store._db)
        except Exception as error:
            return problem_for(error)
        return None

    async def _api(self, request: Request) -> dict[str, Any]:
        self._admit_anonymous(request)
        return {**self._document, "servers": [{"url": request.scope.get("root_path") or "/"}]}

    @functools.cached_property
    def _document(self) -> dict[str, Any]:
        return openapi.document(
            self._agent.name if self._agent else "Shirube",
            with_visitors=isinstance(self._settings.auth, Visitors),
        )

    def _admit_anonymous(self, request: Request) -> None:
        if self._settings.auth is None:
            check_local(request)


def _route(
    method: str, path: str, handle: Callable[[Request], Awaitable[object]], status: int = 200
) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            reply = await handle(request)
            return reply if isinstance(reply, Response) else _json(reply, status)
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
