"""One HTTP session for each event loop, shared by all providers and closed when its loop ends."""

import asyncio
import atexit
import os
from collections.abc import AsyncGenerator

import aiohttp

CONNECT_TIMEOUT = 10

_Entry = tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]
_sessions: dict[asyncio.AbstractEventLoop, _Entry] = {}
# A forked child must neither use its parent's connections nor close them.
_inherited: list[_Entry] = []


class _Connector(aiohttp.TCPConnector):
    def __del__(self, _warnings: object = None) -> None:
        """Stay quiet: a loop that ended abruptly gave no chance to close its connections."""


async def session() -> aiohttp.ClientSession:
    """The running loop's session. This never suspends."""
    loop = asyncio.get_running_loop()
    if entry := _sessions.get(loop):
        return entry[0]
    for other in list(_sessions):
        if other.is_closed() and (entry := _sessions.pop(other, None)):
            entry[0].detach()
    _keep_read_buffers_on_the_heap()
    made = aiohttp.ClientSession(
        connector=_Connector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
    )
    keeper = _keep(loop, made)
    _sessions[loop] = made, keeper
    await anext(keeper)
    return made


def _keep_read_buffers_on_the_heap() -> None:
    """asyncio allocates 256 kB for each read of a socket, for which glibc makes three system calls.

    It stops doing so once a larger block has been freed: see M_MMAP_THRESHOLD in `man mallopt`.
    """
    bytes(512 * 1024)


async def _keep(
    loop: asyncio.AbstractEventLoop, kept: aiohttp.ClientSession
) -> AsyncGenerator[None, None]:
    # The one notice that a loop gives of its end is to close its async generators.
    try:
        yield
    finally:
        _sessions.pop(loop, None)
        await kept.close()


def _after_fork() -> None:
    _inherited.extend(_sessions.values())
    _sessions.clear()


@atexit.register
def _at_exit() -> None:
    for loop, entry in list(_sessions.items()):
        if loop.is_running() or loop.is_closed() or asyncio._get_running_loop():
            entry[0].detach()
        else:
            loop.run_until_complete(entry[1].aclose())
    for inherited, _ in _inherited:
        inherited.detach()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
