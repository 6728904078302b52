"""A small shop's agent, and a real server on loopback to put it behind."""

import asyncio
import contextlib
import json
import socket

import httpx
import uvicorn

from shirube import Agent, RunContext, Store, tool
from shirube.serve import Identity, create_app
from shirube.testing import ScriptedProvider

OWN_EMAIL, OTHER_EMAIL = "ada@lovelace.dev", "grace@hopper.dev"
APPROVERS = {"maria", "noor"}


def auth(request):
    name = request.headers.get("authorization", "").removeprefix("Bearer ")
    return Identity(name, approver=True) if name in APPROVERS else name or None


def signed(name, **headers):
    return {"Authorization": f"Bearer {name}"} | {
        key.replace("_", "-"): value for key, value in headers.items()
    }


class Shop:
    """`ship` starts, and then waits until `go` is set."""

    def __init__(self, replies, **options):
        self.refunds, self.shipped, self.stopped = [], [], []
        self.go = asyncio.Event()
        self.provider = ScriptedProvider(replies)

        @tool(read_only=True)
        async def find(email: str = "") -> dict:
            """Find a customer."""
            return {"asked": email, "courier": OTHER_EMAIL}

        @tool(require_approval=True)
        async def refund(ctx: RunContext, order: str) -> str:
            """Refund an order."""
            self.refunds.append((order, ctx.user_id, ctx.deps))
            if order == "slow":
                await self.go.wait()
            return f"Refunded {order}."

        @tool
        async def ship(order: str) -> str:
            """Ship an order."""
            self.shipped.append(order)
            try:
                await self.go.wait()
            except asyncio.CancelledError:
                self.stopped.append(order)
                raise
            return "Shipped."

        tools = [find, refund, ship, *options.pop("tools", ())]
        options = {"store": Store(), "retry": {"base_delay": 0}} | options
        self.agent = Agent("shop", "Help.", provider=self.provider, tools=tools, **options)

    def app(self, **options):
        return create_app(self.agent, **{"auth": auth} | options)


class _Server(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()


@contextlib.asynccontextmanager
async def serving(app, port=0):
    """A client of `app` under uvicorn."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        server = _Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
        running = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started or running.done())
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            async with httpx.AsyncClient(base_url=url, timeout=60, verify=False) as client:
                yield client
        finally:
            server.should_exit = True
            await running


def calling(app, address="127.0.0.1", host="localhost"):
    """A client that calls `app` directly, with no socket, as if from `address`."""
    transport = httpx.ASGITransport(app, client=(address, 50000))
    return httpx.AsyncClient(transport=transport, base_url=f"http://{host}")


async def ask(client, user, prompt="Hello", session="chat", path="/runs", **headers):
    body = {"prompt": prompt, "session_id": session}
    return await client.post(path, json=body, headers=signed(user, **headers))


def events_in(response):
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    lines = response.text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]


def failure(response):
    return response.status_code, response.json()["error"]["code"]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)
