"""A conversation's updates as server-sent events. A hang-up ends only the stream, never a run."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from shirube.conversations import Update
from shirube.serve import limiter
from shirube.serve.problems import problem_for

# The reader then connects again, so `auth` is asked again, and one who has stopped reading is gone.
LONGEST_SECONDS = 900.0
_SECONDS_TO_CLOSE = 1


class FeedStream(Response):
    """An update is taken only once the last has been sent, so a slow reader has no backlog."""

    media_type = "text/event-stream"

    def __init__(self, updates: AsyncGenerator[Update, None], traffic: limiter.RunLimiter) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no"})
        self._updates, self._followers = updates, traffic.followers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # An OSError is how some servers say that the reader has left.
        async with aclosing(self._updates):
            with suppress(OSError):
                await send(
                    {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
                )
                # Some proxies hold the headers back until there is a body.
                await _write(send, ": connected\n\n")
                await self._stream(receive, send)
                async with asyncio.timeout(_SECONDS_TO_CLOSE):
                    await send({"type": "http.response.body", "body": b""})

    async def _stream(self, receive: Receive, send: Send) -> None:
        forwarding = asyncio.create_task(self._forward(send))
        helpers = [
            asyncio.create_task(limiter.cancel_on_disconnect(forwarding, receive)),
            asyncio.create_task(_keep_alive(send)),
        ]
        self._followers.add(forwarding)
        try:
            await asyncio.wait([forwarding], timeout=LONGEST_SECONDS)
        finally:
            self._followers.discard(forwarding)
            for task in (forwarding, *helpers):
                task.cancel()
            await asyncio.gather(forwarding, *helpers, return_exceptions=True)

    async def _forward(self, send: Send) -> None:
        try:
            async for update in self._updates:
                data = json.dumps({"type": update.type, **update.data}, separators=(",", ":"))
                await _write(send, f"id: {update.cursor}\nevent: {update.type}\ndata: {data}\n\n")
        except OSError:
            pass
        except Exception as error:
            # A comment, as it is no part of the conversation. The reader resumes from its cursor.
            await _write(send, f": failed with {problem_for(error).code}\n\n")


async def _keep_alive(send: Send) -> None:
    every = limiter.KEEP_ALIVE_SECONDS
    while True:
        # On the same beat as every other feed, so that the loop wakes once for all of them.
        await asyncio.sleep(every - time.monotonic() % every)
        await _write(send, ": keep-alive\n\n")


async def _write(send: Send, text: str) -> None:
    await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
