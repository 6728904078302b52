"""The `/conversations` routes of `shirube.serve`, with the same handlers, on aiohttp.

The chat reaches them under `/api/as-user`, as the user whom it names, and the inbox under
`/api/as-staff`.
"""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

from aiohttp import web

from shirube._observers import log
from shirube.conversations import Update
from shirube.errors import ShirubeError
from shirube.messages import Document, Image
from shirube.serve import limiter
from shirube.serve.conversation_operations import CONVERSATION_OPERATIONS, Operation
from shirube.serve.conversations import FILE_HEADERS
from shirube.serve.identity import OPERATOR, Caller
from shirube.serve.scope import CallerScope
from shirube.serve.settings import Settings
from shirube.studio.http import header_text, reply
from shirube.studio.tenants import context_of

_MOST_RUNS = 256
_MOST_BYTES = 16 * 1024**2  # A message may have photos.
_STAFF = dataclasses.replace(OPERATOR, name="Studio")
_CALLERS: dict[str, Callable[[web.Request], Caller]] = {
    "/api/as-user": lambda request: Caller(header_text(request, "X-Studio-User"), approver=False),
    "/api/as-staff": lambda _: _STAFF,
}


class _Request:
    """What those handlers read of a Starlette request."""

    def __init__(self, request: web.Request) -> None:
        self.headers, self.query_params = request.headers, request.query
        self.path_params = request.match_info
        self.body = request.clone(client_max_size=_MOST_BYTES).read


def add_routes(app: web.Application) -> None:
    traffic = limiter.RunLimiter(_MOST_RUNS, _MOST_RUNS)

    async def end_feeds(_: web.Application) -> None:
        traffic.draining = True
        traffic.end_feeds()

    app.on_shutdown.append(end_feeds)
    for prefix, identify in _CALLERS.items():
        for operation in CONVERSATION_OPERATIONS:
            path = prefix + operation.path.replace(":path}", "}")
            handler = partial(_operate, operation, identify, traffic)
            app.router.add_route(operation.method, path, handler)


async def _operate(
    operation: Operation,
    identify: Callable[[web.Request], Caller],
    traffic: limiter.RunLimiter,
    request: web.Request,
) -> web.StreamResponse:
    studio = context_of(request)
    agent = studio.chat_agent()
    settings = Settings(
        agent=agent,
        auth=None,
        deps=None if studio.deps is None else lambda *_: studio.deps,
        allowed_origins=(),
        tool_details=True,
        max_body_bytes=_MOST_BYTES,
        max_runs=_MOST_RUNS,
        max_runs_per_user=_MOST_RUNS,
        drain_timeout=0,
    )
    adapted: Any = _Request(request)
    scope = CallerScope(settings, traffic, adapted, caller=identify(request), agent=agent)
    result = await operation.handle(scope)
    if isinstance(result, Image | Document):
        return web.Response(
            body=result.data, headers={**FILE_HEADERS, "Content-Type": result.media_type}
        )
    if isinstance(result, AsyncGenerator):
        return await _send_feed(request, result, traffic)
    return reply(result, operation.status)


async def _send_feed(
    request: web.Request, updates: AsyncGenerator[Update, None], traffic: limiter.RunLimiter
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

    async def forward() -> None:
        try:
            async with contextlib.aclosing(updates):
                async for update in updates:
                    data = json.dumps({"type": update.type, **update.data})
                    frame = f"id: {update.cursor}\nevent: {update.type}\ndata: {data}\n\n"
                    await response.write(frame.encode())
        except ConnectionError:
            pass
        except ShirubeError as error:  # The page connects again, from its cursor.
            log.warning("A conversation's feed broke off. %s", error)

    with contextlib.suppress(ConnectionError):
        await response.prepare(request)
        forwarding = asyncio.create_task(forward())
        traffic.followers.add(forwarding)
        try:
            while not forwarding.done():
                await response.write(b": keep-alive\n\n")
                await asyncio.wait([forwarding], timeout=limiter.KEEP_ALIVE_SECONDS)
        finally:
            traffic.followers.discard(forwarding)
            forwarding.cancel()
    return response
