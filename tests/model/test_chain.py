import asyncio
import itertools

import pytest

from shirube import Agent, ModelError, tool
from shirube.model import chain, retry
from shirube.testing import Reply, ScriptedProvider, call
from tests.support import vendor as fake
from tests.support.agents import kinds, scripted, visible


@pytest.fixture
def waits(monkeypatch):
    """The backoffs, which are recorded instead of being waited."""
    seen = []

    class Instant:
        async def sleep(seconds):
            seen.append(seconds)

    monkeypatch.setattr(chain, "asyncio", Instant)
    return seen


def down():
    return ModelError("down", kind="server", status=500)


async def test_only_the_model_call_is_retried(go, waits):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay")
    agent, _ = scripted(
        [call("pay"), down(), down(), "Paid."], tools=[pay], retry={"base_delay": 1}
    )
    result = await go(agent, "go")
    assert paid == [1] and (result.output, result.turns) == ("Paid.", 2)
    assert 0.5 <= waits[0] <= 1.5 and 1 <= waits[1] <= 3 and waits != [1, 2]
    attempts = [(t.data["attempt"], bool(t.error)) for t in result.traces if t.name == "model.call"]
    assert attempts == [(1, False), (1, True), (2, True), (3, False)]


@pytest.mark.parametrize("fall_back", [False, True])
async def test_replaced_text_is_reset_first(fall_back):
    broken = Reply("One two three four", error=ModelError("busy", kind="overloaded"))
    options = {"fallback": ScriptedProvider(["Fresh start."]), "retry": {"max_attempts": 1}}
    agent, _ = scripted([broken, "Fresh start."], **(options if fall_back else {}))
    events = [event async for event in agent.run_stream("go")]
    assert kinds(events)[1] == "text.streamed" and kinds(events).count("text.reset") == 1
    assert visible(events) == events[-1].result.output == "Fresh start."


async def test_no_reset_is_sent_when_nothing_was_shown():
    agent, _ = scripted([down(), "ok"])
    assert "text.reset" not in kinds([event async for event in agent.run_stream("go")])


@pytest.mark.parametrize("format", fake.FORMATS)
async def test_retry_after_is_obeyed_and_a_spent_quota_is_not_retried(go, waits, format):
    with fake.FakeVendor() as vendor:
        vendor.script(fake.Error("rate_limit", retry_after=2), "First.", fake.Error("quota"))
        spare = ScriptedProvider(["Spare."])
        agent = Agent("a", provider=vendor.provider(format), fallback=spare)
        assert [(await go(agent, "go")).output for _ in range(2)] == ["First.", "Spare."]
    assert len(vendor.requests) == 3 and len(waits) == 1 and 2 <= waits[0] <= 2.2


async def test_a_long_retry_after_goes_to_the_fallback(waits):
    busy = ModelError("busy", kind="rate_limit", retry_after=60)
    agent, _ = scripted([busy], fallback=ScriptedProvider(["Spare."]))
    assert (await agent.run("go")).output == "Spare." and waits == []


async def test_when_all_fail_one_error_lists_each_cause(go):
    spare = ScriptedProvider([ModelError("bad key", kind="auth")], model="spare")
    agent, model = scripted(lambda request: down(), fallback=[spare])
    with pytest.raises(ModelError, match=r"(?s)scripted: down.*spare: bad key") as raised:
        await go(agent, "go")
    assert [cause.kind for cause in raised.value.causes] == ["server", "auth"]
    assert (len(model.requests), len(spare.requests)) == (3, 1)


@pytest.mark.parametrize(("first", "second"), [*itertools.permutations(fake.FORMATS, 2)])
async def test_any_vendor_takes_over_from_any_other_in_mid_run(go, first, second):
    paid = []
    pay = tool(lambda n: paid.append(n), name="pay")
    with fake.FakeVendor() as vendor:
        calls = [fake.Call("pay", {"n": 1}), fake.Call("pay", {"n": 2})]
        vendor.script(
            fake.Reply(calls=calls),
            fake.Error("auth"),
            fake.Reply(calls=[fake.Call("pay", {"n": 3})]),
            "Done.",
        )
        agent = Agent(
            "a", provider=vendor.provider(first), fallback=vendor.provider(second), tools=[pay]
        )
        result = await go(agent, "go")
    assert sorted(paid) == [1, 2, 3] and not vendor.rejected
    assert [request.format for request in vendor.requests] == [first, first, second, second]
    assert result.model == fake.MODELS[second]


async def test_the_breaker_spares_later_runs_and_probes_again(monkeypatch):
    class Clock:
        now = 0

        @classmethod
        def monotonic(cls):
            return cls.now

    monkeypatch.setattr(retry, "time", Clock)
    healthy = False
    spare = ScriptedProvider(lambda request: "spare")
    agent, model = scripted(lambda request: "main" if healthy else down(), fallback=spare)

    async def five_runs():
        done = await asyncio.gather(*(agent.run("go") for _ in range(5)))
        return sorted(result.output for result in done)

    await agent.run("go")
    assert await five_runs() == ["spare"] * 5 and len(model.requests) == 3
    Clock.now = 31
    assert await five_runs() == ["spare"] * 5 and len(model.requests) == 4
    Clock.now, healthy = 62, True
    assert (await agent.run("go")).output == "main" and await five_runs() == ["main"] * 5


async def test_a_model_with_no_fallback_is_tried_however_often_it_has_failed():
    agent, _ = scripted([down(), down(), down(), down(), "back"])
    with pytest.raises(ModelError):
        await agent.run("go")
    assert (await agent.run("go")).output == "back"


async def test_a_fallback_name_uses_the_same_provider_and_a_prefix_picks_another(monkeypatch):
    with fake.FakeVendor() as vendor:
        for name, value in vendor.environ.items():
            monkeypatch.setenv(name, value)
        vendor.script(*[fake.Error("auth")] * 3, "ok")
        spares = ["llama3:8b", "anthropic:claude-haiku-5-5", "gemini:gemini-3.8-flash"]
        result = await Agent("a", model="gpt-6-luna", fallback=spares).run("go")
    assert [r.format for r in vendor.requests] == ["chat", "chat", "anthropic", "gemini"]
    assert vendor.requests[1].body["model"] == "llama3:8b" and result.model == "gemini-3.8-flash"


async def test_a_silent_stream_is_retried_after_the_idle_timeout():
    with fake.FakeVendor() as vendor:
        vendor.script(fake.Reply("one two three", stall=True), "ok")
        agent = Agent(
            "a", provider=vendor.provider("chat"), retry={"idle_timeout": 1, "base_delay": 0}
        )
        assert visible([event async for event in agent.run_stream("go")]) == "ok"
