"""The server of `shirube serve`: uvicorn, with the app's runs ended before its requests are."""

import asyncio
import socket

import uvicorn

from shirube.serve.app import AgentApp

_SECONDS_TO_REPLY = 5
_POLL_SECONDS = 0.1


class Server(uvicorn.Server):
    """Left alone, uvicorn cancels a request that takes too long, with a 500 and a traceback."""

    def __init__(self, app: AgentApp) -> None:
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=_SECONDS_TO_REPLY)
        super().__init__(config)
        self._app = app

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in self.servers:
            listener.close()
        draining = asyncio.create_task(self._app.drain())
        while not (draining.done() or self.force_exit):  # A second Ctrl-C sets that.
            await asyncio.wait([draining], timeout=_POLL_SECONDS)
        self.force_exit = False
        draining.cancel()
        await self._app._traffic.drain(0)
        await super().shutdown(sockets)
