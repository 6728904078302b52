"""One session with a server, from its start to its end.

The `mcp` client must be left by the task that entered it, so each link has a task of its own.
"""

import asyncio
import contextvars
import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, TypeVar

import anyio
from mcp import Client, MCPError, types
from mcp.client.subscriptions import ListenNotSupportedError

from shirube._concurrency import off_loop
from shirube.mcp.faults import Fault, diagnose
from shirube.mcp.listing_repair import repair_listing
from shirube.mcp.over_http import STATUSES, http_transport
from shirube.mcp.over_stdio import Child
from shirube.mcp.servers import McpServer

T = TypeVar("T")

_MOST_PAGES = 100
_LONGEST_LOGIN = 600
_SUBSCRIBING = 1  # How long the first request waits for the server to accept the subscription.
_LONGEST_REST = 60  # Between attempts to subscribe.
_log = logging.getLogger("shirube.mcp")


class ServerLink:
    """Starts connecting when it is made. Its requests raise `Fault`.

    Attributes:
        usable: Whether new requests should be given to it.
        requests: How many are in flight.
        changes: How often the server has said that its tools have changed.
    """

    def __init__(self, server: McpServer) -> None:
        self._server = server
        self.usable, self.requests, self.changes = True, 0, 0
        self._stopped = False
        self._client: Client | None = None
        self._child = Child(server, self.retire) if server.command else None
        self._problem = "was closed while it was starting."
        self._settled = asyncio.Event()
        self._lifetime = anyio.CancelScope(deadline=anyio.current_time() + server.connect_timeout)
        self._time_limits = {self._lifetime}
        # The caller's context would keep its run alive for as long as the server.
        self.task = asyncio.create_task(self._live(), context=contextvars.Context())

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        if self._child:
            self._child.called = True
        return await self._request(lambda client: client.call_tool(tool, arguments))

    async def list_tools(self) -> list[types.Tool]:
        return await self._request(self._all_pages)

    def retire(self) -> None:
        """Take no more requests, and stop when those in flight have ended."""
        self.usable = False
        self._stop_if_retired()

    def stop(self) -> None:
        self.usable, self._stopped = False, True
        self._lifetime.cancel()

    def _stop_if_retired(self) -> None:
        if not (self.usable or self.requests):
            self.stop()

    async def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        self.requests += 1
        statuses: list[int] = []
        STATUSES.set(statuses)
        try:
            await self._settled.wait()
            if not self._client:
                raise Fault(self._problem)
            return await send(self._client)
        except Fault:
            raise
        except Exception as error:
            fault = diagnose(error, statuses, self._child)
            self.usable = self.usable and not fault.ends_session
            raise fault from None
        finally:
            self.requests -= 1
            self._stop_if_retired()

    async def _all_pages(self, client: Client) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        with self._time_limit() as limit:
            for _ in range(_MOST_PAGES):
                try:
                    page = await client.list_tools(cursor=cursor)
                except MCPError as error:
                    if (
                        error.code == types.METHOD_NOT_FOUND
                        and not client.server_capabilities.tools
                    ):
                        return []  # It has only prompts or resources.
                    raise
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
        if limit.cancelled_caught:
            raise Fault(f"did not list its tools in {self._server.connect_timeout:g} s.")
        raise Fault(f"lists more than {_MOST_PAGES} pages of tools.")

    @contextmanager
    def _time_limit(self) -> Iterator[anyio.CancelScope]:
        with anyio.move_on_after(self._server.connect_timeout) as limit:
            self._time_limits.add(limit)
            try:
                yield limit
            finally:
                self._time_limits.remove(limit)

    @contextmanager
    def _logging_in(self) -> Iterator[None]:
        """The time that a person spends in the browser is no part of `connect_timeout`."""
        limits, began = list(self._time_limits), anyio.current_time()
        for limit in limits:
            limit.deadline += _LONGEST_LOGIN
        try:
            yield
        finally:
            for limit in limits:
                limit.deadline -= max(0, _LONGEST_LOGIN - (anyio.current_time() - began))

    async def _live(self) -> None:
        statuses: list[int] = []
        STATUSES.set(statuses)
        try:
            with self._lifetime:
                async with self._new_client() as self._client:
                    self._lifetime.deadline = math.inf
                    STATUSES.set(None)
                    asyncio.get_running_loop().call_later(_SUBSCRIBING, self._settled.set)
                    await self._follow_changes(self._client)
                    self._settled.set()
                    await anyio.sleep_forever()
            if anyio.current_time() >= self._lifetime.deadline and not self._stopped:
                self._problem = (
                    f"did not answer in {self._server.connect_timeout:g} s. If it is only slow to "
                    f"start, raise connect_timeout.{self._child.last_words if self._child else ''}"
                )
        except Exception as error:
            self._problem = str(diagnose(error, statuses, self._child))
            _log.debug("MCP server %r ended with %s.", self._server.name, type(error).__name__)
        finally:
            self.usable = False
            self._settled.set()

    async def _follow_changes(self, client: Client) -> None:
        """From protocol 2026-07-28, a server tells only subscribers that its tools have changed.

        Returns if this server has no such subscription.
        """
        offered, rest = client.server_capabilities.tools, 1
        while offered and offered.list_changed:
            try:
                async with client.listen(tools_list_changed=True) as subscription:
                    if not subscription.honored.tools_list_changed:
                        return
                    if self._settled.is_set():  # A change may have been missed meanwhile.
                        self.changes += 1
                    self._settled.set()
                    async for _ in subscription:
                        self.changes += 1
            except ListenNotSupportedError:
                return
            except Exception as error:
                name, problem = self._server.name, type(error).__name__
                _log.debug("The subscription to MCP server %r ended with %s.", name, problem)
            self._settled.set()
            await anyio.sleep(rest)
            rest = min(rest * 2, _LONGEST_REST)

    def _new_client(self) -> Client:
        child = self._child
        return Client(
            child.transport() if child else http_transport(self._server, self._logging_in),
            client_info=types.Implementation(name="shirube", version=version("shirube-ai")),
            message_handler=self._hear,
            elicitation_callback=self._elicit if self._server.on_elicit else None,
            elicitation_capabilities=types.ElicitationCapability(),  # Forms, and no URLs.
            validate_tool_results=False,  # The tool has run, so its result is worth having anyway.
            cache=None,
            middleware=[repair_listing],
        )

    async def _elicit(self, context: object, params: Any) -> types.ElicitResult:
        assert self._server.on_elicit
        try:
            reply = await off_loop(self._server.on_elicit, params.message, params.requested_schema)
            if reply is True or isinstance(reply, dict):
                fields = params.requested_schema.get("properties", {}).items()
                defaults = {name: field["default"] for name, field in fields if "default" in field}
                given = {} if reply is True else reply
                return types.ElicitResult(action="accept", content=defaults | given)
        except Exception as error:
            problem = type(error).__name__
            _log.error("on_elicit of %r raised %s, so it declines.", self._server.name, problem)
        return types.ElicitResult(action="decline")

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.changes += 1
