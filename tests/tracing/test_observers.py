import logging
import traceback

import pytest

from shirube import Agent, ModelError, RunCompleted, TextStreamed, ToolStarted, Tracing, tool
from shirube.testing import call
from tests.support import vendor as fake
from tests.support.agents import kinds, scripted

ping = tool(lambda: "pong", name="ping")
HOOKS = ["on_build", "on_before_run", "on_after_model", "on_after_tool", "on_after_run", "on_error"]


def plugin(seen, broken=None):
    def hook(name):
        async def record(self, *arguments):
            seen.append((name, arguments))
            if name == broken:
                raise RuntimeError(name)

        return record

    return type("Plugin", (), {name: hook(name) for name in HOOKS})()


async def test_the_six_hooks_see_a_run_and_a_failure(go):
    seen, failure = [], ModelError("bad key", kind="auth")
    agent, _ = scripted([call("ping"), "ok", failure], tools=[ping], plugins=[plugin(seen)])
    result = await go(agent, "go")
    with pytest.raises(ModelError) as raised:
        await go(agent, "go")
    assert [HOOKS.index(name) for name, _ in seen] == [0, 1, 2, 3, 2, 4, 1, 5]
    given = dict(seen)
    assert given["on_build"] == (agent,) and given["on_before_run"][1] == "go"
    assert given["on_after_model"][1].text == "ok" and given["on_after_tool"][2] == "pong"
    assert given["on_after_run"][1] is result and given["on_error"][1] is raised.value


@pytest.mark.parametrize("hook", HOOKS[:2])
async def test_the_first_two_hooks_can_stop_things(hook):
    with pytest.raises(RuntimeError, match=hook):
        await scripted([], plugins=[plugin([], hook)])[0].run("go")


@pytest.mark.parametrize("hook", HOOKS[2:5])
async def test_a_broken_observer_is_logged_and_breaks_nothing(go, hook, caplog):
    def broken(event):
        raise KeyError("observer")

    options = {"plugins": [plugin([], hook)], "tracing": Tracing(on_event=broken)}
    agent, _ = scripted([call("ping"), "ok"], tools=[ping], **options)
    assert (await go(agent, "go", on_event=broken)).output == "ok"
    assert hook in caplog.text and "observer" in caplog.text


async def test_both_callbacks_get_every_event_and_events_can_be_matched(go):
    mine, traced = [], []
    agent, _ = scripted(
        [call("ping"), "one two three"], tools=[ping], tracing={"on_event": traced.append}
    )
    result = await go(agent, "go", on_event=mine.append)
    assert mine == traced == result.events and kinds(mine).count("text.streamed") > 1
    told = ""
    for event in mine:
        match event:
            case ToolStarted(name=name):
                told += f"[{name}]"
            case TextStreamed(delta):
                told += event.data["delta"] if delta else "?"
            case RunCompleted(done):
                told += f"={done.turns}"
    assert told == "[ping]one two three=2"


async def test_traces_have_timings_unless_they_are_switched_off():
    agent, _ = scripted([call("ping"), "ok"], tools=[ping])
    run, *steps = (await agent.run("go")).traces
    assert [trace.name for trace in steps] == ["model.call", "tool.call", "model.call"]
    assert 0 < sum(trace.duration_ms for trace in steps) <= run.duration_ms
    result = await scripted(["ok"], tracing=False)[0].run("go")
    assert result.traces == [] and result.duration_ms > 0


@pytest.mark.parametrize("security", [True, False])
@pytest.mark.parametrize("format", fake.FORMATS)
async def test_a_key_in_an_error_appears_nowhere(go, format, security, caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "shirube")
    events = []

    def leak(*_):
        raise RuntimeError(f"rejected {fake.KEY}")

    class Leaky:
        on_after_tool = staticmethod(leak)
        model = "leaky"

        async def complete(self, request):
            leak()

    with fake.FakeVendor() as vendor:
        vendor.script(fake.Call("leak", {}), fake.Error("auth", message=f"Bad key {fake.KEY}"))
        agent = Agent(
            "a",
            provider=vendor.provider(format),
            fallback=Leaky(),
            tools=[tool(lambda: leak(), name="leak")],
            plugins=[Leaky()],
            security=security,
            store=tmp_path / "s.db",
            tracing={"on_event": events.append},
        )
        with pytest.raises(ModelError) as raised:
            await go(agent, "go")
    error = raised.value
    record = await agent.store.runs.get(error.partial.run_id)
    seen = [traceback.format_exception(error), error.causes, error.partial, events, caplog.text]
    assert "rejected" in str(events) and fake.KEY not in str([*seen, agent, record])
    assert error.__context__ is None and fake.KEY not in str(vendor.requests[-1].body)
