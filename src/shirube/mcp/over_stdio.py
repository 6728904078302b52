"""A server as a child process.

The `mcp` package's own transport does not tell when its child has died or what it last said, and
leaves the child's descendants running if the child itself exits politely.
"""

import asyncio
import json
import logging
import math
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, Self, cast

import anyio
from mcp import types
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client
from mcp.shared.message import SessionMessage

from shirube.mcp.over_http import LARGEST_MESSAGE
from shirube.mcp.servers import McpServer, failure
from shirube.providers.encoding import dumps
from shirube.tools.results import cut

GRACE = 2.0  # Seconds after the end of its input, and again after SIGTERM.
_LAST_OUTPUT = 0.2  # After its exit. A descendant may hold the pipe open for ever.
_KEPT_OF_STDERR = 4000
_log = logging.getLogger("shirube.mcp")


class NotStarted(Exception):
    pass


class NotWritten(anyio.BrokenResourceError):
    """The child had stopped reading, so it cannot have seen the message."""


class Child(asyncio.SubprocessProtocol):
    """`on_exit` is called when it can no longer answer.

    Once it has been `called`, what it writes may be about any user, so no error quotes it.
    """

    def __init__(self, server: McpServer, on_exit: Callable[[], None]) -> None:
        self._server, self._on_exit = server, on_exit
        self._process: asyncio.SubprocessTransport | None = None
        self._inbox, self._messages = anyio.create_memory_object_stream[SessionMessage](math.inf)
        self._line = bytearray()
        self._stderr = b""
        self.called = False
        self._ending = "closed its connection"

    @property
    def fate(self) -> str:
        return f"{self._ending} before it had answered.{self.last_words}"

    @property
    def last_words(self) -> str:
        if self.called:
            return " Its output is logged by shirube.mcp, at level INFO."
        lines = self._stderr.decode(errors="replace").strip().splitlines()
        whole = lines[1:] if len(self._stderr) == _KEPT_OF_STDERR else lines  # Not half a secret.
        return " It wrote:\n" + "\n".join(whole[-12:]) if whole else ""

    def transport(self) -> AbstractAsyncContextManager[Any]:
        if sys.platform == "win32":  # There the package's job object does end all descendants.
            fields = {
                name: getattr(self._server, name) for name in ("command", "args", "env", "cwd")
            }
            return stdio_client(StdioServerParameters(**fields))
        return self._running()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._stderr = (self._stderr + data)[-_KEPT_OF_STDERR:]
            if _log.isEnabledFor(logging.INFO):
                _log.info("%s", failure(self._server, f"wrote: {data.decode(errors='replace')}"))
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._line = self._line + end, bytearray()
            self._deliver(line.decode(errors="replace"))
        self._line += rest
        if len(self._line) > LARGEST_MESSAGE:
            self._line.clear()
            self._ending = f"sent more than {LARGEST_MESSAGE // 2**20} MiB in one message"
            self._hang_up()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._on_exit()
            # Its exit code and last words are usually a moment behind.
            asyncio.get_running_loop().call_later(_LAST_OUTPUT, self._hang_up)

    def process_exited(self) -> None:
        if self._process:
            self._ending = f"exited with code {self._process.get_returncode()}"
        self.pipe_connection_lost(1, None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)

    def _hang_up(self) -> None:
        self._on_exit()
        self._inbox.close()

    def _deliver(self, line: str) -> None:
        try:
            message = _read(line)
        except (ValueError, RecursionError):
            _log.info("%s", failure(self._server, f"printed what is not MCP: {cut(line, 200)}"))
            return
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._inbox.send_nowait(SessionMessage(message))

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[Any]:
        with self._inbox, self._messages:
            with anyio.CancelScope(shield=True):
                process = await self._start()
            stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
            try:
                yield self._messages, _Input(stdin)
            finally:
                with anyio.CancelScope(shield=True):
                    stdin.close()
                    await _end(process)

    async def _start(self) -> asyncio.SubprocessTransport:
        server = self._server
        assert server.command
        try:
            process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                os.fspath(server.command),
                *(os.fspath(arg) for arg in server.args),
                env=get_default_environment() | dict(server.env),
                cwd=server.cwd,
                start_new_session=True,  # So that its descendants can be signalled with it.
            )
        except (OSError, ValueError) as error:
            advice = (
                "Check its cwd=."
                if server.cwd and getattr(error, "filename", None) == server.cwd
                else "command= is one program, with its arguments in args=. Check that it is "
                "installed and on PATH."
            )
            raise NotStarted(f"could not be started ({error}). {advice}") from None
        return process


def _read(line: str) -> types.JSONRPCMessage:
    """An answer that cannot be read becomes an error, or its request would wait for ever."""
    validate = partial(types.jsonrpc_message_adapter.validate_json, by_name=False)
    with suppress(ValueError):
        return validate(line)
    value = json.loads(line)
    with suppress(ValueError):  # JavaScript leaves half a surrogate pair where it cuts an emoji.
        return validate(dumps(value))
    match value:
        case {"jsonrpc": _, "id": int() | str() as id} if "method" not in value:
            error = types.ErrorData(code=types.PARSE_ERROR, message="its answer could not be read.")
            return types.JSONRPCError(jsonrpc="2.0", id=id, error=error)
    raise ValueError


class _Input:
    """The child's standard input, as the stream to which the client writes."""

    def __init__(self, pipe: asyncio.WriteTransport) -> None:
        self._pipe = pipe

    async def send(self, item: SessionMessage) -> None:
        if not self._pipe.is_closing():
            text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            self._pipe.write(text.encode() + b"\n")
        if self._pipe.is_closing():  # A write to a broken pipe closes it at once.
            await asyncio.sleep(_LAST_OUTPUT)
            raise NotWritten

    async def aclose(self) -> None:
        self._pipe.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


async def _end(process: asyncio.SubprocessTransport) -> None:
    """Wait for the child to leave by itself, and then end whatever remains of its group."""

    def exited() -> bool:
        return process.get_returncode() is not None

    group = process.get_pid()
    await _until(exited, GRACE)
    for number, patience in ((signal.SIGTERM, GRACE), (signal.SIGKILL, GRACE / 4)):
        if _signal(group, number):
            await _until(lambda: not _signal(group, 0), patience)
    await _until(exited, GRACE)
    process.close()


def _signal(group: int, number: int) -> bool:
    """Whether the group still had a member."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    with anyio.move_on_after(seconds):
        while not condition():  # noqa: ASYNC110 (a process group has no event to wait on)
            await anyio.sleep(0.01)
