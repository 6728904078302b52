"""Tools and options that differ from one request to the next."""

import asyncio

import pytest

from shirube import (
    ConfigError,
    ModelSettings,
    OutcomeUnknownError,
    RunContext,
    Store,
    ToolCall,
    mcp,
    tool,
)
from shirube.testing import ScriptedProvider, call
from tests.support.agents import results, scripted


def names(request):
    return [each.name for each in request.tools]


class ByPlan:
    async def tools(self, ctx):
        return [tool(lambda: "upgraded", name="upgrade")] if ctx.deps == "gold" else []


async def test_a_toolset_offers_what_suits_the_run(go):
    agent, model = scripted(
        lambda r: results(r)[0] if results(r) else call("upgrade"), tools=[ByPlan()]
    )
    assert (await go(agent, "Go", deps="gold")).output == "upgraded"
    assert "Unknown tool" in (await go(agent, "Go", deps="free")).output
    assert [names(request) for request in model.requests[::2]] == [["upgrade"], []]


async def test_a_toolset_cannot_shadow_a_tool():
    agent, _ = scripted([], tools=[ByPlan(), tool(lambda: "", name="upgrade")])
    with pytest.raises(ConfigError, match="ByPlan offers a tool named 'upgrade'"):
        await agent.run("Go", deps="gold")


async def test_enabled_is_asked_before_each_model_call_and_fails_closed(go, caplog):
    def sign_in(ctx: RunContext):
        ctx.state["signed_in"] = True

    orders = tool(lambda: "9", name="orders", enabled=lambda ctx: ctx.state["signed_in"])
    agent, model = scripted([call("sign_in"), "Hello."], tools=[sign_in, orders])
    await go(agent, "Hi")
    assert [names(request) for request in model.requests] == [["sign_in"], ["sign_in", "orders"]]
    assert "enabled= of 'orders' raised" in caplog.text


async def test_a_sequential_tool_runs_alone_in_its_place(go):
    log = []

    async def step(name: str):
        log.append(f"{name}(")
        await asyncio.sleep(0.005)
        log.append(")")

    tools = [step, tool(step, name="alone", sequential=True)]
    calls = [call("alone" if name == "c" else "step", name=name) for name in "abcde"]
    await go(scripted([calls, "Done."], tools=tools)[0], "Go")
    assert "".join(log) == "a(b())c()d(e())"


async def test_a_call_that_is_in_a_reply_twice_with_one_id_runs_once(go):
    paid, twice = [], [ToolCall("1", "pay")] * 2
    await go(scripted([twice, "Paid."], tools=[tool(lambda: paid.append(1), name="pay")])[0], "Pay")
    assert paid == [1]


async def test_a_call_is_the_same_whatever_the_order_and_spacing_of_its_arguments():
    def pay(order: int, amount: int):
        return order

    texts = ['{"order":1,"amount":5}', '{"amount": 5, "order": 1}', '{"order":2,"amount":5}']
    agent, _ = scripted([[ToolCall("1", "pay", text) for text in texts], "Paid."], tools=[pay])
    assert results(await agent.run("Pay")) == ["1", "2"]


async def test_a_forced_tool_choice_applies_to_the_first_call_only(go):
    settings = ModelSettings(tool_choice="required", top_p=0.5)
    look = tool(lambda: "", name="look")
    agent, model = scripted([call("look"), "Ok."], tools=[look], settings=settings, temperature=1)
    await go(agent, "Go")
    sent = [(r.settings.tool_choice, r.settings.top_p, r.temperature) for r in model.requests]
    assert sent == [("required", 0.5, 1), (None, 0.5, 1)]


async def test_a_consulted_agent_that_later_inherits_a_writing_tool_is_held_when_in_doubt():
    paid = []

    def pay():
        paid.append(1)
        raise OutcomeUnknownError("The line dropped.")

    clerk, _ = scripted(lambda r: "Unsure." if results(r) else call("pay"), "clerk")
    ask = call("ask_clerk", input="Pay")
    agent, _ = scripted([ask, ask, "Please check."], tools=[clerk.as_tool()], mcp=False)
    mcp.configure(internal=[pay])
    try:
        await agent.run("Pay")
    finally:
        mcp.configure()
    assert paid == [1]


async def test_replace_changes_only_what_it_is_given_and_leaves_the_original_alone():
    tools = [tool(lambda: "", name="look")]
    agent, model = scripted(lambda r: "ok", tools=tools, store=Store(), memory="in-memory")
    tools.clear()
    other = agent.replace(instructions="Be rude.", max_tokens=5, name="other")
    for each in other, agent:
        await each.run("Hi")
    assert [(r.instructions, r.max_tokens, names(r)) for r in model.requests] == [
        ("Be rude.", 5, ["look"]),
        ("Be concise.", None, ["look"]),
    ]
    assert other.store is agent.store and other.memory is agent.memory and other.name == "other"
    typed = agent.replace(provider=ScriptedProvider(['{"value": 4}']), output=int)
    assert (await typed.run("Count")).output_parsed == 4
    with pytest.raises(ConfigError, match="Did you mean 'max_turns'"):
        agent.replace(max_turn=1)
