"""The agent file that the tests name. Its model obeys the prompt's first word."""

import asyncio
import subprocess
import sys
import threading
from pathlib import Path

from shirube import Agent, GraphRuntime, ModelError, Retry, RunContext, tool
from shirube.testing import Reply, ScriptedProvider, call

# Sets the title and the clipboard, clears the screen, overwrites the line, and is broken markup.
NASTY = "\x1b]0;title\x07\x1b]52;c;aGk=\x07\x9b2J\x1b[2J\rover\x08 [bold red]x[/oops] :smile:"


@tool(require_approval=True)
def refund(ctx: RunContext, order: str) -> str:
    """Refund an order."""
    if order == "lost":
        raise LookupError("No such order.")
    with Path("refunds.txt").open("a", encoding="utf-8") as file:
        print(order, *filter(None, [ctx.deps]), file=file)
    return f"refunded {order}"


@tool(read_only=True)
def look_up(text: str) -> str:
    """Look something up."""
    return f"found {text}"


def noisy() -> str:
    """Print, as a tool that is being debugged does."""
    print("noise from the tool")
    subprocess.run([sys.executable, "-S", "-c", "print('noise from its child')"], check=True)
    return "made noise"


async def wait() -> str:
    """Take for ever."""
    print("the tool is waiting", flush=True)
    await asyncio.Event().wait()


async def block() -> str:
    """Take for ever, and hold the event loop."""
    print("the tool is waiting", flush=True)
    threading.Event().wait()


def obey(request):
    last = request.messages[-1]
    if last.role == "tool" and "transferred_to" not in last.text:
        return f"The tool said: {last.text}"
    said = [message.text for message in request.messages if message.role == "user"]
    word, _, rest = said[-1].partition(" ")
    match word:
        case "refund":
            return [call("refund", order=order) for order in rest.split(" and ")]
        case "billing" if last.role == "user":
            return call("transfer_to_billing")
        case "billing":
            return Reply("Let me look.", [call("look_up", text=rest)])
        case "noisy" | "wait" | "block":
            return call(word)
        case "nasty":
            return Reply(deltas=list(NASTY), calls=[call("look_up", text=NASTY), call(NASTY)])
        case "escapes":
            return Reply(deltas=list(NASTY))
        case "flaky" if len(model.requests) == 1:
            return Reply("A false start. " * 30, error=ModelError("Cut off.", kind="connection"))
        case "fail":
            return ModelError(f"No credit.\n{rest and NASTY}", kind="quota")
        case "history":
            return f"You said: {' | '.join(said[:-1])}."
        case "long":
            return "A line of text.\n" * 10
    return f"Echo: {said[-1]}"


class Model(ScriptedProvider):
    vendor = "openai"

    async def stream(self, request):
        if request.messages[-1].text == "slow":
            yield "The first words. " * 30
            await asyncio.Event().wait()
        async for item in super().stream(request):
            yield item


model = Model(obey, model="gpt-6-luna")
billing = Agent("billing", provider=model, tools=[look_up])
TOOLS = [refund, look_up, noisy, wait, block]
DEPS = "with-deps"


def build(store="shop.db", **options):
    retry = Retry(base_delay=0)
    return Agent(
        "shop",
        "Sell.",
        provider=model,
        tools=TOOLS,
        handoffs=[billing],
        store=store,
        retry=retry,
        **options,
    )


def careful():
    return build().replace(tools=[tool(refund, require_approval=False, confirm=True)])


def forgetful():
    return build(None)


def impatient():
    return build(timeout=3)


def learning():
    return build(memory=True, graph=GraphRuntime(extractor="rules", extract_interval=600))


def typed():
    from pydantic import BaseModel  # Slow to import, and most tests start this file anew.

    class Order(BaseModel):
        id: int

    return Agent("typed", provider=ScriptedProvider(['{"id": 9}']), output=Order)


def auth(request):
    return {"Bearer key": "ada"}.get(request.headers.get("authorization"))


agent = build()
