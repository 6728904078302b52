"""One server as all agents share it: started on need, started again if lost, stopped when unused.

A request is sent a second time only when it is certain that the first did not arrive.
"""

import asyncio
import contextvars
import time
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from shirube.errors import McpError, OutcomeUnknownError
from shirube.mcp.credentials import credentials_of
from shirube.mcp.faults import Fault
from shirube.mcp.link import ServerLink
from shirube.mcp.pool import Listed, Listing
from shirube.mcp.remote_results import read_result
from shirube.mcp.remote_tools import tools_of
from shirube.mcp.servers import McpServer, failure

T = TypeVar("T")

LINGER = 60.0  # How long a server outlives the last agent that used it and was never closed.
LISTING_LIFE = 60.0  # Not every server says when its tools change.
OPTIONAL_REST = 30.0  # A missing optional server must not slow every run.
_CANCELLING = 0.5  # How long a cancelled call may take to leave.


class Connection:
    """Its `holders` are the toolsets that have used it, and are neither closed nor collected."""

    def __init__(self, server: McpServer, forget: Callable[["Connection"], None]) -> None:
        self.server, self._forget = server, forget
        self.holders: weakref.WeakSet[object] = weakref.WeakSet()
        self.last_used = time.monotonic()
        self._credentials = credentials_of(server)
        self._link: ServerLink | None = None
        self._links: set[ServerLink] = set()  # With those that are on their way out.
        self._users = 0
        self._unwanted = False
        self._listing_free = asyncio.Lock()
        self._known: dict[str, Listed] = {}
        self._listed: tuple[Listing, ServerLink | None, int, float] = ((), None, 0, 0)
        self._failed: tuple[str, float] = ("", 0)
        self._watch()

    @property
    def spare(self) -> bool:
        return not (self.holders or self._users)

    def hold(self, holder: object) -> None:
        self.holders.add(holder)
        self._unwanted = False

    def fresh_listing(self) -> Listing | None:
        """Safe to call from any thread."""
        listing, link, changes, until = self._listed
        fresh = link and link.usable and link.changes == changes and time.monotonic() < until
        return listing if fresh else None

    async def listing(self) -> Listing:
        self._users += 1
        asked = time.monotonic()
        try:
            async with self._listing_free:
                message, until = self._failed
                if asked < until:  # All who waited for an attempt share its failure.
                    raise McpError(message, server=self.server.name)
                fresh = self.fresh_listing()
                return await self._list() if fresh is None else fresh
        finally:
            self._leave()

    async def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        self._users += 1
        try:
            result = await self._send(lambda link: link.call(tool, arguments))
            return read_result(result, self._credentials)
        except Fault as fault:
            error = failure(self.server, str(fault))
            raise (OutcomeUnknownError(str(error)) if fault.may_have_run else error) from None
        finally:
            self._leave()

    async def release(self, holder: object) -> None:
        """Stop, unless someone else needs it. A call in flight puts that off until it has ended."""
        self.holders.discard(holder)
        if self.holders:
            return
        self.abandon()
        links = list(self._links)
        await _stopped(links, _CANCELLING)
        await _stopped([link for link in links if not link.requests])

    def abandon(self) -> None:
        self.holders.clear()
        self._unwanted, self._failed = True, ("", 0)
        for link in self._links:
            link.retire()
        self._forget_if_done()

    async def close(self) -> None:
        self.abandon()
        for link in self._links:
            link.stop()
        await _stopped(list(self._links))

    async def _list(self) -> Listing:
        async def fetch(link: ServerLink) -> Listing:
            changes = link.changes
            self._known = tools_of(self.server, await link.list_tools(), self._known)
            listing = tuple(self._known.values())
            self._listed = listing, link, changes, time.monotonic() + LISTING_LIFE
            return listing

        try:
            return await self._send(fetch)
        except Fault as fault:
            error = failure(self.server, str(fault))
            rest = OPTIONAL_REST if self.server.optional and not self._unwanted else 0
            self._failed = str(error), time.monotonic() + rest
            raise error from None

    async def _send(self, request: Callable[[ServerLink], Awaitable[T]]) -> T:
        try:
            return await request(self._usable_link())
        except Fault as fault:
            if not fault.worth_resending:
                raise
        return await request(self._usable_link())

    def _usable_link(self) -> ServerLink:
        if not (self._link and self._link.usable):
            link = self._link = ServerLink(self.server)
            self._links.add(link)
            self._unwanted = False
            link.task.add_done_callback(lambda _: self._drop(link), context=contextvars.Context())
        return self._link

    def _drop(self, link: ServerLink) -> None:
        self._links.discard(link)
        self._forget_if_done()

    def _leave(self) -> None:
        self._users -= 1
        self.last_used = time.monotonic()
        self._forget_if_done()

    def _forget_if_done(self) -> None:
        if self._unwanted and self.spare and not self._links:
            self._timer.cancel()
            self._forget(self)

    def _watch(self) -> None:
        """Holders are collected without notice, so look from time to time."""
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(LINGER / 2, self._watch, context=contextvars.Context())
        if self.spare and time.monotonic() - self.last_used > LINGER:
            self.abandon()


async def _stopped(links: list[ServerLink], timeout: float | None = None) -> None:
    if links:
        await asyncio.wait([link.task for link in links], timeout=timeout)
