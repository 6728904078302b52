"""Calls in doubt, where they meet takeovers, releases and consulted agents."""

import asyncio

import pytest

from shirube import AbortError, OutcomeUnknownError, Store, tool
from shirube.testing import call
from tests.conversations.support import desk
from tests.support.agents import scripted, until

ADA = {"user_id": "ada", "session_id": "chat", "approval": "defer"}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool
    async def pay() -> str:
        """Pay. The first call has an unknown outcome."""
        paid.append("pay")
        if len(paid) == 1:
            raise OutcomeUnknownError("The line dropped.")
        return "Paid."

    return pay


async def test_a_warning_that_a_takeover_cut_off_settles_nothing(pay, paid):
    replies = [call("pay"), call("pay"), "Please ...check first.", call("pay"), "Please check."]
    chat, _, model = desk(Store(), replies, tools=[pay])
    await chat.send("Pay it.")
    await model.paused()
    await chat.take_over(by="maria")
    await chat.hand_back(by="maria")
    await chat.send("Is anyone there?")
    await chat.wait()
    assert paid == ["pay"]
    assert [request.kind for request in (await chat.read()).pending] == ["doubt"]


async def test_an_interrupted_reader_that_has_gone_holds_no_other_tool():
    store, started, shipped, abort = Store(), [], [], asyncio.Event()

    @tool(read_only=True)
    async def search():
        started.append(True)
        await asyncio.Event().wait()

    ship = tool(lambda: shipped.append(True), name="ship")
    before, _ = scripted([call("search")], tools=[search, ship], store=store)
    run = asyncio.create_task(before.run("Find it.", abort_signal=abort, **ADA))
    await until(lambda: started)
    abort.set()
    with pytest.raises(AbortError):
        await run
    after, _ = scripted([call("ship"), "Shipped."], tools=[ship], store=store)
    assert (await after.run("Ship it.", **ADA)).approvals == [] and shipped


@pytest.mark.parametrize(
    "first, second", [("pay", "ask_clerk"), ("ask_clerk", "pay"), ("ask_clerk", "ask_cashier")]
)
async def test_a_doubt_holds_whichever_agent_would_make_the_call(pay, paid, first, second):
    def consult(name, tools):
        def reply(request):
            return "Done." if request.messages[-1].role == "tool" else call(tools[0].name)

        return scripted(reply, name, tools=tools)[0].as_tool()

    def asking(name):
        return call(name) if name == "pay" else call(name, input="Go on.")

    noted = []
    note = tool(lambda: noted.append(True), name="note")
    tools = [pay, consult("clerk", [pay]), consult("cashier", [pay]), consult("scribe", [note])]
    replies = [asking(first), asking(second), asking("ask_scribe"), "Please check."]
    agent, _ = scripted([*replies, asking(second), "Paid."], tools=tools, store=Store())
    [request] = (await agent.run("Pay it.", **ADA)).approvals
    assert (request.tool, request.kind, paid, noted) == (second, "doubt", ["pay"], [True])
    await agent.run("It did not go through.", **ADA)
    assert paid == ["pay", "pay"]


@pytest.mark.parametrize("order", [("pay", "ask_clerk"), ("ask_clerk", "pay")])
async def test_a_toolsets_tool_in_doubt_is_not_repeated_by_way_of_a_consulted_agent(go, order):
    paid = []

    def pay(input: str = ""):
        paid.append(1)
        raise OutcomeUnknownError("The line dropped.")

    class Bank:
        def tools(self, ctx):
            return [pay]

    clerk, _ = scripted([call("pay"), "Unsure."], "clerk", tools=[Bank()])
    script = [*(call(name, input="Pay") for name in order), "Please check."]
    await go(scripted(script, tools=[Bank(), clerk.as_tool()])[0], "Pay")
    assert paid == [1]
