import asyncio
import contextlib
import gc
import sqlite3
import threading

import pytest

from shirube import AbortError, Agent, MaxTurnsError, ModelError, RunTimeoutError, tool
from shirube.testing import Reply, call
from tests.support import vendor as fake
from tests.support.agents import kinds, results, scripted, until


async def hang():
    await asyncio.sleep(60)


async def quick():
    return "done"


async def test_a_cancelled_run_keeps_finished_results_and_leaves_no_task(store):
    agent, _ = scripted([[call("hang"), call("quick")]], tools=[hang, quick], store=store)
    before, events = asyncio.all_tasks(), []
    task = asyncio.create_task(agent.run("go", session_id="s", on_event=events.append))
    await until(lambda: "tool.completed" in kinds(events))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert asyncio.all_tasks() == before and kinds(events)[-1] == "run.failed"
    saved = {m.name: m.text for m in await store.sessions.read(None, "s") if m.role == "tool"}
    assert saved["quick"] == "done" and "Outcome unknown" in saved["hang"]


async def test_a_run_cancelled_twice_still_frees_its_session(store):
    agent, _ = scripted([call("hang"), "next"], tools=[hang], store=store, timeout=5)
    events = []
    task = asyncio.create_task(agent.run("go", session_id="s", on_event=events.append))
    await until(lambda: "tool.started" in kinds(events))
    while not task.done():
        task.cancel()
        await asyncio.sleep(0)
    assert (await agent.run("again", session_id="s")).output == "next"


@pytest.mark.parametrize("block", [True, False], ids=["async-with", "async-for"])
@pytest.mark.parametrize("format", fake.FORMATS)
async def test_leaving_a_stream_closes_the_connection_and_starts_no_tool(format, block, caplog):
    ran = []
    reply = fake.Reply("word " * 500, calls=[fake.Call("act", {})], gap=0.02)
    with fake.FakeVendor() as vendor:
        vendor.script(reply)
        act = tool(lambda: ran.append(1), name="act")
        stream = Agent("a", provider=vendor.provider(format), tools=[act]).run_stream("go")
        if block:
            await stream.__aenter__()
        async for event in stream:
            if event.type == "text.streamed":
                break
        if block:
            await stream.__aexit__(None, None, None)
        await until(lambda: vendor.open_streams == 0)
    gc.collect()
    assert ran == [] and len(vendor.requests) == 1 and caplog.records == []


async def test_a_stream_left_before_a_tool_starts_leaves_no_doubt(store):
    agent, _ = scripted([call("quick"), call("quick"), "ok"], tools=[quick], store=store)
    async with agent.run_stream("go", session_id="s") as stream:
        async for event in stream:
            if event.type == "tool.started":
                break
    first, second = results(await agent.run("again", session_id="s"))
    assert "Not run" in first and second == "done"


async def test_a_stream_is_pulled_and_its_deadline_never_interrupts_the_consumer(store):
    agent, model = scripted(["one two three", "next"], timeout=0.5, store=store)
    stream = agent.run_stream("go", session_id="s")
    assert (await anext(stream)).type == "run.started" and model.requests == []
    await anext(stream)
    other, _ = scripted(["free"], store=store)
    assert (await other.run("go", session_id="s")).output == "free"  # Once the deadline frees it.
    assert (await anext(stream)).type == "run.failed"
    with pytest.raises(RunTimeoutError):
        await anext(stream)


SLOW = {
    "model": [Reply("late", delay=60)],
    "tool": [call("hang")],
    "tools": [[call("hang"), call("hang")]],
    "backoff": [ModelError("busy", kind="rate_limit", retry_after=60)],
}


@pytest.mark.parametrize("where", SLOW)
async def test_one_deadline_covers_models_tools_and_backoff(go, where):
    agent, _ = scripted(SLOW[where], tools=[hang], timeout=0.1)
    with pytest.raises(TimeoutError) as raised:
        await go(agent, "go")
    assert isinstance(raised.value, RunTimeoutError) and raised.value.partial.messages
    assert asyncio.current_task().cancelling() == 0


async def test_the_deadline_covers_a_fallback_that_only_pings(go):
    with fake.FakeVendor() as vendor:
        vendor.script(fake.Reply(pings=True))
        down = ModelError("down", kind="auth")
        agent, _ = scripted([down], fallback=vendor.provider("anthropic"), timeout=0.5)
        with pytest.raises(RunTimeoutError):
            await go(agent, "go", on_event=lambda event: None)


async def test_a_tool_that_swallows_the_cancellation_does_not_extend_the_run():
    async def stubborn():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return "ignored it"

    agent, model = scripted([call("stubborn"), "ok"], tools=[stubborn], timeout=0.1)
    with pytest.raises(RunTimeoutError):
        await agent.run("go")
    assert len(model.requests) == 1


async def test_the_turn_limit_keeps_the_work_so_far(go):
    agent, model = scripted(lambda request: call("quick"), tools=[quick], max_turns=3)
    with pytest.raises(MaxTurnsError) as raised:
        await go(agent, "go")
    partial = raised.value.partial
    assert raised.value.code == "max_turns" and len(model.requests) == partial.turns == 3
    assert results(partial) == ["done"] * 3 and partial.usage.total_tokens == 45
    assert [t.name for t in partial.traces].count("tool.call") == 3 and partial.traces[0].error


@pytest.mark.parametrize("signal_type", [asyncio.Event, threading.Event])
async def test_an_abort_signal_stops_a_run_inside_a_tool(go, signal_type):
    signal = signal_type()

    async def work():
        signal.set()
        await hang()

    agent, _ = scripted([call("work")], tools=[work])
    with pytest.raises(AbortError) as raised:
        await go(agent, "go", abort_signal=signal)
    assert "Outcome unknown" in results(raised.value.partial)[0]


async def test_a_signal_that_is_already_set_sends_nothing(go):
    signal = threading.Event()
    signal.set()
    agent, model = scripted(["never"])
    with pytest.raises(AbortError):
        await go(agent, "go", abort_signal=signal)
    assert model.requests == []


@pytest.mark.parametrize("format", fake.FORMATS)
async def test_a_cut_stream_fails_once_and_saves_no_fragment(format, store):
    with fake.FakeVendor() as vendor:
        vendor.default = fake.Reply("half an answer and more", cut=True)
        retry = {"max_attempts": 1}
        agent = Agent("a", provider=vendor.provider(format), store=store, retry=retry)
        events = []
        with pytest.raises(ModelError):
            async for event in agent.run_stream("go", session_id="s"):
                events.append(event)
    assert kinds(events).count("run.failed") == 1 and "run.completed" not in kinds(events)
    assert [m.role for m in await store.sessions.read(None, "s")] == ["user"]


async def test_a_reply_with_no_text_left_after_reasoning_names_the_limit(go):
    agent, _ = scripted([Reply(finish="length")])
    with pytest.raises(ModelError, match="max_tokens"):
        await go(agent, "go")


async def test_a_paused_reply_is_sent_back_for_the_model_to_go_on(go):
    agent, model = scripted([Reply("Thinking.", finish="pause"), "Done."])
    assert (await go(agent, "go")).output == "Done."
    assert model.requests[1].messages[-1].text == "Thinking."


async def test_a_run_that_never_got_its_session_does_not_wait_long_to_be_recorded(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("shirube.runtime.driver._SECONDS_TO_CLOSE", 60)
    agent, _ = scripted(["Hello."], store=tmp_path / "s.db", timeout=0.1)
    async with agent:
        with contextlib.closing(sqlite3.connect(tmp_path / "s.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(RunTimeoutError):
                async with asyncio.timeout(10):
                    await agent.run("Hi", session_id="chat")
