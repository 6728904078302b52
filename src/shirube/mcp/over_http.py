"""The streamable HTTP transport, with headers, auth and the statuses that the client drops."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractContextManager, aclosing, asynccontextmanager
from contextvars import ContextVar
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from shirube.mcp.servers import McpServer

LARGEST_MESSAGE = 64 * 2**20

# The transport sends each request in its caller's context, so each caller hears of its own.
STATUSES: ContextVar[list[int] | None] = ContextVar("shirube_mcp_statuses", default=None)


@asynccontextmanager
async def http_transport(
    server: McpServer, logging_in: Callable[[], AbstractContextManager[None]]
) -> AsyncIterator[Any]:
    """`logging_in` is entered whenever the server's `auth` is at work, and may await a person."""
    assert server.url
    headers, auth = httpx2.Headers(server.headers), server.auth
    if isinstance(auth, str):
        headers["Authorization"], auth = f"Bearer {auth}", None
    client = httpx2.AsyncClient(
        headers=headers,
        auth=_WatchedAuth(auth, logging_in) if auth else None,
        timeout=httpx2.Timeout(None, connect=server.connect_timeout),  # Calls have their own limit.
        event_hooks={"response": [_note_status]},
    )
    async with (
        client,
        streamable_http_client(
            server.url,
            http_client=client,
            max_sse_event_size=LARGEST_MESSAGE,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


class _WatchedAuth(httpx2.Auth):
    def __init__(self, auth: Any, watch: Callable[[], AbstractContextManager[None]]) -> None:
        self._auth, self._watch = auth, watch

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        response = None
        async with aclosing(self._auth.async_auth_flow(request)) as flow:
            while True:
                try:
                    with self._watch():
                        request = await flow.asend(response)
                except StopAsyncIteration:
                    return
                response = yield request


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (statuses := STATUSES.get()) is not None:
        statuses.append(response.status_code)
