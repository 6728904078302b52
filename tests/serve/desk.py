"""A help desk whose model and tools wait for the test, and a client of its conversations."""

import asyncio
import contextlib
import json

from shirube import Agent, RunContext, Store, tool
from shirube.serve import Identity, create_app
from shirube.testing import ScriptedProvider, call

PEOPLE = {
    "maria": Identity("maria", staff=True, approver=True, name="Maria"),
    "noor": Identity("noor", staff=True),
    "omar": Identity("omar", approver=True),
}
OPENING, ENDING = "Let me think about that for a moment. ", "Here is the rest."


def auth(request):
    """A name, in a bearer token or a cookie."""
    name = request.headers.get("authorization", "").removeprefix("Bearer ")
    name = name or request.cookies.get("name")
    return PEOPLE.get(name, name or None)


class Model(ScriptedProvider):
    """To `call NAME`, it calls that tool. To `say TEXT`, it says that. Otherwise it echoes.

    To `slowly`, it streams `OPENING`, and waits for `go` before `ENDING`.
    If `error` is set, it fails.
    """

    def __init__(self, go):
        super().__init__(self._reply)
        self._go, self.error = go, None

    def _reply(self, request):
        if self.error:
            return self.error
        last = request.messages[-1]
        verb, _, rest = last.text.partition(" ")
        if last.role == "user" and verb == "call":
            argument = "reason" if rest == "transfer_to_human" else "order"
            return call(rest, **{argument: "A-9"})
        if last.role == "user" and verb in ("say", "slowly"):
            return rest if verb == "say" else OPENING + ENDING
        return f"Heard: {last.text}"

    async def stream(self, request):
        said = ""
        async for piece in super().stream(request):
            if isinstance(piece, str):
                if said.startswith(OPENING + "Here"):
                    await self._go.wait()
                said += piece
            yield piece


class Desk:
    """`effects` has each tool's side effects. `ship` makes its own, and then waits for `go`."""

    def __init__(self, store=None, **options):
        self.effects, self.go = [], asyncio.Event()
        self.model = Model(self.go)

        @tool(require_approval=True)
        async def refund(ctx: RunContext, order: str) -> str:
            """Refund an order."""
            self.effects.append(("refund", ctx.user_id, ctx.deps))
            return f"Refunded {order}."

        @tool(confirm=True)
        async def cancel_order(ctx: RunContext, order: str) -> str:
            """Cancel an order."""
            self.effects.append(("cancel_order", ctx.user_id, ctx.deps))
            return f"Cancelled {order}."

        @tool(external=True)
        def read_cart(order: str) -> str:
            """Read the cart on the page."""

        @tool
        async def ship(ctx: RunContext, order: str) -> str:
            """Ship an order."""
            self.effects.append(("ship", ctx.user_id, ctx.deps))
            await self.go.wait()
            return f"Shipped {order}."

        self.agent = Agent(
            "desk",
            "Help.",
            provider=self.model,
            tools=[refund, cancel_order, read_cart, ship],
            store=store or Store(),
            escalation=True,
            **options,
        )

    def app(self, **options):
        return create_app(self.agent, **{"auth": auth} | options)


class Chat:
    """One conversation over HTTP, as `name` reaches it. Staff say whose it is."""

    def __init__(self, client, name, id="chat", of=None):
        self.client, self.path = client, f"/conversations/{id}"
        self.headers, self.query = (
            {"Authorization": f"Bearer {name}"},
            {"user_id": of} if of else {},
        )

    async def request(self, method, action="", body=None, **query):
        path = f"{self.path}/{action}".removesuffix("/")
        options = {"json": body, "headers": self.headers, "params": self.query | query}
        return await self.client.request(method, path, **options)

    async def post(self, action, **body):
        return await self.request("POST", action, body)

    async def do(self, action, **body):
        response = await self.post(action, **body)
        assert response.is_success, response.text
        return response.json()

    async def read(self, **query):
        response = await self.request("GET", **query)
        assert response.status_code == 200, response.text
        return response.json()

    async def settled(self):
        async with asyncio.timeout(60):
            while (transcript := await self.read())["status"] == "working":
                await asyncio.sleep(0.02)
        return transcript

    async def ask(self, prompt, **body):
        """Send a message, and give the transcript once it has been answered."""
        await self.do("messages", prompt=prompt, **body)
        return await self.settled()

    @contextlib.asynccontextmanager
    async def following(self, after=None):
        headers = self.headers | ({"Last-Event-ID": after} if after else {})
        options = {"headers": headers, "params": self.query}
        async with self.client.stream("GET", f"{self.path}/events", **options) as response:
            assert response.status_code == 200, await response.aread()
            async with contextlib.aclosing(response.aiter_lines()) as lines:
                yield Follower(lines)


class Follower:
    def __init__(self, lines):
        self._lines, self.updates, self.cursor = lines, [], None

    async def until(self, type=None, **fields):
        """Read up to an update with these fields or, with no type, to the end of the stream."""
        async with asyncio.timeout(60):
            async for line in self._lines:
                name, _, value = line.partition(": ")
                if name == "id":
                    self.cursor = value
                elif name == "data":
                    self.updates.append(update := json.loads(value))
                    if update["type"] == type and fields.items() <= update.items():
                        return update
        assert type is None, self.updates
        return None


def said(transcript):
    """Each message's text or, for a notice, its code."""
    return [m["code"] if m["role"] == "notice" else m["text"] for m in transcript["messages"]]
