"""A model and a tool that wait for the test's word, and a client that draws a conversation."""

import asyncio
import contextlib

from shirube import Agent, tool
from shirube.providers import ModelReply
from shirube.testing import ScriptedProvider
from shirube.usage import Usage
from tests.support.agents import until


class SlowModel(ScriptedProvider):
    """Gives its scripted replies, but stops at each `...` in one until `go` is released."""

    def __init__(self, replies):
        super().__init__(replies)
        self.go, self.pauses = asyncio.Semaphore(0), 0

    async def stream(self, request):
        reply = await self._next(request)
        first, *others = reply.text.split("...")
        yield first
        for piece in others:
            self.pauses += 1
            await self.go.acquire()
            yield piece
        done = self._finish(reply, request)
        yield ModelReply(done.text.replace("...", ""), done.tool_calls, "stop", Usage(10, 5), "m")

    async def complete(self, request):
        return [item async for item in self.stream(request)][-1]

    async def paused(self, times=1):
        await until(lambda: self.pauses >= times)

    def heard(self, index=-1):
        """All the text of one request."""
        return "\n".join(message.text for message in self.requests[index].messages)


class SlowTool:
    """`refund`, which does not return until `go` is set."""

    def __init__(self, *, held=True, **options):
        self.started, self.finished, self.go = [], [], asyncio.Event()
        if not held:
            self.go.set()

        async def refund(order: int) -> str:
            """Refund an order."""
            self.started.append(order)
            await self.go.wait()
            self.finished.append(order)
            return f"refunded {order}"

        self.tool = tool(refund, **options)


def desk(store, replies, **options):
    """Ada's conversation with an agent that gives `replies`, the agent, and its model."""
    model = SlowModel(replies)
    options.setdefault("retry", {"base_delay": 0})
    agent = Agent("desk", "Be concise.", provider=model, store=store, **options)
    return agent.conversation("chat", user_id="ada"), agent, model


async def said(chat):
    """Each message's role, and its text or, for a notice, its code."""
    messages = (await chat.read(limit=1000)).messages
    return [(it.role, it.code if it.role == "notice" else it.text) for it in messages]


class Client:
    """What a page that obeys the feed would show."""

    def __init__(self):
        self.updates, self.messages, self.draft, self.status, self.cursor = [], [], "", "idle", None

    def take(self, update):
        self.updates.append(update)
        self.cursor, data = update.cursor, update.data
        match update.type:
            case "text.streamed":
                self.draft += data["delta"]
            case "text.reset":
                self.draft = ""
            case "message.added":
                self.messages.append(dict(data["message"]))
                if data["message"]["role"] == "assistant":
                    assert self.draft in ("", data["message"]["text"])
                    self.draft = ""
            case "messages.removed":
                kept = (it for it in self.messages if it["id"] not in data["ids"])
                self.messages = [] if data.get("all") else list(kept)
            case "message.rated":
                for message in self.messages:
                    if message["id"] == data["id"]:
                        message["rating"] = data["rating"]
            case "status.changed":
                self.status = data["status"]

    def of(self, type):
        return [update.data for update in self.updates if update.type == type]

    async def agrees_with(self, chat):
        """Wait until it has caught up, and check that it shows what a fresh read does."""
        transcript = await chat.read(limit=1000)
        await until(lambda: self.cursor == transcript.cursor or self._shows(transcript))
        assert self.messages == transcript.to_dict()["messages"]
        assert (self.status, self.draft) == (transcript.status, "")

    def _shows(self, transcript):
        same = self.messages == transcript.to_dict()["messages"]
        return same and self.status == transcript.status and not self.draft


@contextlib.asynccontextmanager
async def following(chat, **options):
    """A `Client` that follows `chat` for the length of a block."""
    client = Client()

    async def follow():
        async with contextlib.aclosing(chat.follow(**options)) as updates:
            async for update in updates:
                client.take(update)

    client.task = asyncio.create_task(follow())
    await asyncio.sleep(0)
    try:
        yield client
    finally:
        client.task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await client.task
