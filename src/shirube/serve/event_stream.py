"""A run's events as server-sent events."""

import asyncio
import json
from collections.abc import Callable, Mapping
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from shirube.serve import limiter
from shirube.serve.limiter import outcome_of, stop
from shirube.serve.problems import Problem, problem_for


class EventStream(Response):
    """Server-sent events: all that a run emits and then, if it fails, one event that says so."""

    media_type = "text/event-stream"

    def __init__(
        self,
        failure: Callable[[Problem], Mapping[str, Any]],
        *,
        named: bool,
        headers: Mapping[str, str] = {},
        last: str | None = None,
    ) -> None:
        """If `named`, an event's `type` is also its name. `last` is data that ends the stream."""
        self.status_code, self.background = 200, None
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no", **headers})
        self._failure, self._named, self._last = failure, named, last
        self._frames: list[str] = []
        self._news = asyncio.Event()

    def emit(self, event: Mapping[str, Any]) -> None:
        name = f"event: {event['type']}\n" if self._named else ""
        self._frames.append(f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n")
        self._news.set()

    def following(self, task: asyncio.Task[None], *, outlives_caller: bool = False) -> Response:
        """This response, which ends when `task` does."""
        self._task, self._outlives_caller = task, outlives_caller
        return self

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        ending = asyncio.create_task(self._end(None if self._outlives_caller else receive))
        ending.add_done_callback(lambda _: self._news.set())
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while self._frames or not ending.done():
                body = await self._next_frames()
                await send({"type": "http.response.body", "body": body, "more_body": True})
            await send({"type": "http.response.body", "body": b""})
        except OSError:  # How some servers say that the caller has left.
            pass
        finally:
            if not self._outlives_caller:
                await stop(self._task)

    async def _end(self, receive: Receive | None) -> None:
        try:
            await outcome_of(self._task, receive)
        except Exception as error:
            self.emit(self._failure(problem_for(error)))
        if self._last:
            self._frames.append(f"data: {self._last}\n\n")

    async def _next_frames(self) -> bytes:
        if not self._frames:
            self._news.clear()
            try:
                async with asyncio.timeout(limiter.KEEP_ALIVE_SECONDS):
                    await self._news.wait()
            except TimeoutError:
                return b": keep-alive\n\n"  # Or a proxy would hang up during a slow tool.
        frames, self._frames = self._frames, []
        return "".join(frames).encode()
