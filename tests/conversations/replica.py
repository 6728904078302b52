"""A process that leaves one conversation at each point of its work, says so, and waits to die."""

import asyncio
import sys
from pathlib import Path

from shirube import Agent, RunContext
from shirube.conversations import answering
from shirube.providers import ModelReply
from shirube.store import waiting
from shirube.testing import ScriptedProvider, call


class EndlessModel(ScriptedProvider):
    async def stream(self, request):
        if request.messages[0].text == "Refund":
            yield ModelReply("", (call("refund", order=9),))
            return
        while True:
            yield "word "
            await asyncio.sleep(0.02)


async def main(location, ledger):
    waiting.LEASE_SECONDS, waiting._RENEW_AFTER_SECONDS, waiting._BEAT_SECONDS = 2, 0.1, 0.1
    refunding = asyncio.Event()

    async def refund(ctx: RunContext, order: int) -> str:
        Path(ledger).write_text("refunded")
        refunding.set()
        await asyncio.Event().wait()

    agent = Agent("desk", provider=EndlessModel([]), tools=[refund], store=location)
    for session, prompt in [("stopped", "Talk"), ("text", "Talk"), ("tool", "Refund")]:
        chat = agent.conversation(session, user_id="ada")
        await chat.send(prompt, metadata={"contact": "ada@example.com"})
    await refunding.wait()
    answering.answer = lambda *_: None  # As if it were killed between storing and starting.
    await agent.conversation("accepted", user_id="ada").send("Hello")
    print("ready", flush=True)
    await asyncio.Event().wait()


asyncio.run(main(*sys.argv[1:]))
