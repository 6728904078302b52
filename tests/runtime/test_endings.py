"""A run says how it ended, and accounts for all that it did."""

import asyncio
import copy
import pickle

import pytest

from shirube import AbortError, ModelError, OutputValidationError, guardrail, tool
from shirube.guardrails import allow, block
from shirube.testing import Reply, call
from tests.support.agents import kinds, results, scripted, visible

look = tool(lambda: "nothing", name="look", read_only=True)


async def test_an_answer_that_the_token_limit_cut_off_says_so_even_when_replayed(go, store):
    agent, _ = scripted([Reply("The refund is 1", finish="length"), "Whole."], store=store)
    for _ in range(2):
        assert (await go(agent, "How much?", run_id="r")).to_dict()["finish_reason"] == "length"
    assert (await go(agent, "Again?")).finish_reason == "stop"


async def test_a_result_can_be_pickled_and_copied_without_its_agent():
    agent, _ = scripted([call("look"), "Nothing."], tools=[look], model="gpt-6-luna")
    result = await agent.run("Look")
    assert result.cost_usd
    for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert (twin.to_dict(), twin.messages) == (result.to_dict(), result.messages)


async def test_a_caller_is_told_that_a_consulted_agents_answer_was_cut_off():
    clerk, _ = scripted([Reply("The refund is 1", finish="length")], "clerk")
    agent, _ = scripted([call("ask_clerk", input="How much?"), "Ok."], tools=[clerk.as_tool()])
    [answer] = results(await agent.run("How much?"))
    assert answer == "The refund is 1\n[This reply was cut short here.]"


async def test_at_max_turns_one_more_call_with_tools_off_tells_the_user(go, store):
    def reply(request):
        if request.messages[-1].text == "Thanks":
            return "Welcome."
        return call("look") if request.allow_tools else "I looked twice, and found nothing."

    agent, model = scripted(reply, tools=[look], max_turns=2, on_max_turns="answer", store=store)
    for _ in range(2):
        result = await go(agent, "Find it", session_id="s", run_id="r")
        assert (result.finish_reason, result.turns) == ("max_turns", 3)
        assert result.output == "I looked twice, and found nothing."
    assert "what has not" in model.requests[-1].messages[-1].text
    assert (await go(agent, "Thanks", session_id="s")).finish_reason == "stop"
    assert model.requests[-1].allow_tools


async def test_a_model_that_calls_on_past_the_limit_runs_nothing_and_the_user_is_told(go):
    ran = []
    pay = tool(lambda: ran.append(1), name="pay")
    options = {"tools": [pay], "max_turns": 1, "on_max_turns": "answer", "output": int}
    result = await go(scripted(lambda request: call("pay"), **options)[0], "Pay")
    assert ran == [1] and "could not finish" in result.output == visible(result.events)
    with pytest.raises(OutputValidationError):
        _ = result.output_parsed


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_blocked_answer_is_counted_and_reported(streamed):
    @guardrail(stage="output", incremental=True)
    def polite(check):
        return block("No.", tripwire=False) if "darn" in check.text else allow()

    class Meter:
        calls = 0

        def on_after_model(self, ctx, reply):
            self.calls += 1
            assert "darn" not in reply.text

    meter, text = Meter(), "Oh darn it all. " + "And so on. " * 30
    agent, _ = scripted([text], model="gpt-6-luna", output_guardrails=[polite], plugins=[meter])
    result = await agent.run("Hi", on_event=(lambda event: None) if streamed else None)
    assert (result.turns, result.model, result.finish_reason) == (1, "gpt-6-luna", "blocked")
    assert meter.calls == kinds(result.events).count("model.called") == 1
    assert result.cost_usd is None if streamed else result.cost_usd > 0


@pytest.mark.parametrize("how", ["leave", "abort", "callback"])
async def test_the_model_has_the_text_that_the_user_read_before_they_stopped_it(store, how):
    text = "Step one: mail ada@example.com now. Step two: wait. Step three: is never read at all."
    agent, model = scripted([text, "Ok."], store=store)
    stop, read, ids = asyncio.Event(), [], {"user_id": "ada", "session_id": "s"}

    def hear(event):
        read.append(getattr(event, "delta", ""))
        if "two" in read[-1]:
            stop.set()

    prompt = "I am ada@example.com"
    if how == "leave":
        async with agent.run_stream(prompt, **ids) as events:
            while not stop.is_set():
                hear(await anext(events))
    else:
        with pytest.raises(AbortError):
            if how == "callback":
                await agent.run(prompt, on_event=hear, abort_signal=stop, **ids)
            async for event in agent.run_stream(prompt, abort_signal=stop, **ids):
                hear(event)
    await agent.run("Explain step two", **ids)
    asked, cut, _ = (message.text for message in model.requests[-1].messages)
    shown = "".join(read)
    assert "three" not in shown and cut.endswith("[This reply was cut short here.]")
    assert cut.startswith(shown.replace("ada@example.com", asked.removeprefix("I am ")) + "\n")


async def test_a_retry_of_a_stopped_reply_asks_again(store):
    agent, model = scripted(["One two three four five six.", "Whole."], store=store)
    async with agent.run_stream("Count", run_id="r") as events:
        while (await anext(events)).type != "text.streamed":
            pass
    assert (await agent.run("Count", run_id="r")).output == "Whole."
    assert [m.role for m in model.requests[-1].messages] == ["user", "assistant", "user"]


async def test_a_retry_keeps_the_cost_of_an_agent_that_the_first_attempt_consulted(go, store):
    clerk, _ = scripted(["Fourteen days."], "clerk")
    script = [call("ask_clerk", input="How long?"), ModelError("down", kind="auth"), "14 days."]
    agent, _ = scripted(script, tools=[clerk.as_tool()], store=store)
    with pytest.raises(ModelError):
        await go(agent, "How long?", run_id="r")
    for _ in range(2):
        result = await go(agent, "How long?", run_id="r")
        assert (result.turns, result.usage.total_tokens) == (2, 45)
