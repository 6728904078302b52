"""The streamable HTTP transport, with headers, auth and the statuses that the client drops."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from shirube.mcp.servers import McpServer

LARGEST_MESSAGE = 64 * 2**20

# The transport sends each request in its caller's context, so each caller hears of its own.
STATUSES: ContextVar[list[int] | None] = ContextVar("shirube_mcp_statuses", default=None)


@asynccontextmanager
async def http_transport(server: McpServer) -> AsyncIterator[Any]:
    assert server.url
    headers, auth = httpx2.Headers(server.headers), server.auth
    if isinstance(auth, str):
        headers["Authorization"], auth = f"Bearer {auth}", None
    client = httpx2.AsyncClient(
        headers=headers,
        auth=auth,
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


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (statuses := STATUSES.get()) is not None:
        statuses.append(response.status_code)
