"""`Limit`: runs and dollars over time, across replicas."""

import asyncio
import time

import pytest

from shirube import Agent, BudgetError, ConfigError, Usage
from shirube.middleware import Limit
from shirube.testing import Reply, ScriptedProvider, call
from tests.conversations.support import SlowModel, SlowTool, desk, said
from tests.support.agents import until

MODEL = "gpt-4o"
A_QUARTER = Usage(input_tokens=100_000)  # At $2.50 a million.


def priced(store, replies, limit, name="desk", **options):
    provider = ScriptedProvider(replies, model=MODEL)
    return Agent(name, provider=provider, store=store, middleware=[limit], **options)


def answer(request):
    return Reply("Yes.", usage=A_QUARTER)


async def spent(agent, user="ada"):
    return [(it["runs"], round(it["usd"], 6)) for it in (await agent.export(user))["spending"]]


async def test_runs_are_counted_exactly_across_replicas_and_for_each_user(replicas):
    agents = [priced(it, answer, Limit(runs=5)) for it in replicas]
    runs = (agents[n % 2].run("Hi", user_id="ada") for n in range(12))
    outcomes = await asyncio.gather(*runs, return_exceptions=True)
    assert sum(isinstance(it, BudgetError) for it in outcomes) == 7
    assert (await agents[0].run("Hi", user_id="bob")).output == "Yes."


async def test_dollars_stop_a_run_between_its_calls_and_the_whole_store_can_be_limited(store):
    refund = SlowTool(held=False)
    again = Reply(calls=[call("refund", order=1)], usage=A_QUARTER)
    agent = priced(store, lambda _: again, Limit(usd=0.5, per="store"), tools=[refund.tool])
    with pytest.raises(BudgetError, match=r"\$0.5 for each store.*UTC"):
        await agent.run("Go on", user_id="ada")
    assert refund.finished == [1, 1]
    with pytest.raises(BudgetError):
        await agent.run("Hi", user_id="bob")


async def test_a_window_is_fixed_and_starts_again(local, monkeypatch):
    agent, now = priced(local, answer, Limit(runs=1, usd=9, every=3600)), time.time()
    hour = now - now % 3600 + 3600
    for at, allowed in [(hour + 3599, True), (hour + 3599.5, False), (hour + 3600, True)]:
        monkeypatch.setattr(
            "shirube.store.spending.time", type("Clock", (), {"time": lambda at=at: at})
        )
        [outcome] = await asyncio.gather(agent.run("Hi", user_id="ada"), return_exceptions=True)
        assert isinstance(outcome, BudgetError) is not allowed
    assert await spent(agent) == [(1, 0.25)]


async def test_a_send_is_refused_whatever_was_deleted_but_staff_can_still_be_reached(store):
    agent = priced(store, answer, Limit(usd=0.25))
    chat = agent.conversation("chat", user_id="ada")
    await chat.send("Hi", id="m1")
    await chat.wait()
    await chat.send("Hi", id="m1")
    await chat.rewind("m1")
    await chat.delete()
    with pytest.raises(BudgetError):
        await chat.send("Again")
    await chat.escalate()
    await chat.send("A person, then")
    await chat.cancel_escalation()
    await chat.wait()
    assert (await said(chat))[-1] == ("notice", "limit")
    await agent.forget("ada")
    assert await store.users() == []


async def test_a_consulted_agent_is_paid_for_once_and_is_no_run_of_its_own(local):
    expert = Agent("expert", provider=ScriptedProvider(answer, model=MODEL))
    replies = [Reply(calls=[call("ask_expert", input="?")], usage=A_QUARTER), answer]
    agent = priced(local, replies, Limit(usd=9, runs=1), tools=[expert.as_tool()])
    await agent.run("Hi", user_id="ada")
    await agent.close()
    assert await spent(agent) == [(1, 0.75)]


async def test_an_answer_that_is_stopped_is_not_free(local):
    model = SlowModel(["word " * 4000 + "...end."])
    model.model = MODEL
    agent = Agent("desk", provider=model, store=local, middleware=[Limit(usd=9)])
    chat = agent.conversation("chat", user_id="ada")
    await chat.send("Write")
    await model.paused()
    await chat.stop()
    await chat.wait()
    [(_, usd)] = await spent(agent)
    assert usd == pytest.approx(5000 * 10 / 1e6, rel=0.05)


async def test_a_user_who_is_forgotten_in_mid_call_is_not_written_back(local):
    model = SlowModel(["One ...two."])
    model.model = MODEL
    agent = Agent("desk", provider=model, store=local, middleware=[Limit(usd=9)])
    chat = agent.conversation("chat", user_id="ada")
    await chat.send("Hi")
    await until(lambda: model.pauses)
    await agent.forget("ada")
    await chat.wait()
    assert await local.users() == []


def test_mistakes_and_unpriced_models_are_refused(local):
    for options in ({}, {"usd": 0}, {"runs": 1.5}, {"runs": 1, "per": "team"}):
        with pytest.raises(ConfigError):
            Limit(**options)
    with pytest.raises(ConfigError, match="price of 'scripted' is unknown"):
        desk(local, [], middleware=[Limit(usd=1)])


async def test_what_other_middleware_spends_after_the_answer_is_counted(local):
    class Notes:
        async def after_run(self, ctx, result):
            await ctx.run.ask("Take a note.", result.output)

    agent = priced(local, answer, Limit(usd=9))
    agent = agent.replace(middleware=[Notes(), Limit(usd=9)])
    await agent.run("Hi", user_id="ada")
    await agent.close()
    assert await spent(agent) == [(1, 0.5)]


@pytest.mark.parametrize("has_store", [True, False])
async def test_a_consulted_agents_limit_counts_in_its_callers_tenant(local, has_store):
    def ask(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else call("ask_expert", input="Well?")

    expert = priced(local if has_store else None, answer, Limit(runs=1), name="expert")
    agent = Agent("desk", provider=ScriptedProvider(ask), store=local, tools=[expert.as_tool()])
    one, other = (agent.replace(store=local.tenant(name)) for name in ("one", "other"))
    outputs = [(await each.run("Hi", user_id="ada")).output for each in (one, other, one)]
    assert outputs[:2] == ["Yes.", "Yes."] and "has been reached" in outputs[2]
    assert [await spent(each) for each in (one, other, agent)] == [[(1, 0)], [(1, 0)], []]


@pytest.mark.parametrize("consulted", [True, False])
async def test_two_limits_on_one_count_charge_a_run_once_and_the_lower_holds(local, consulted):
    def ask(request):
        last, tool = request.messages[-1], "ask_expert" if consulted else "transfer_to_expert"
        reply = last.text if last.role == "tool" else ""
        return Reply(reply, calls=[] if reply else [call(tool, input="Well?")], usage=Usage())

    expert = priced(local, answer, Limit(runs=2, usd=1), name="expert")
    options = {"tools": [expert.as_tool()]} if consulted else {"handoffs": [expert]}
    agent = priced(local, ask, Limit(runs=9, usd=9), **options)
    assert [(await agent.run("Hi", user_id="ada")).output for _ in range(2)] == ["Yes."] * 2
    assert await spent(agent) == [(2, 0.5)]
    try:
        refusal = (await agent.run("Hi", user_id="ada")).output
    except BudgetError as error:
        refusal = str(error)
    assert "The limit of 2 runs" in refusal
