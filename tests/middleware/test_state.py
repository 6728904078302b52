"""`ctx.state`, `after_run`, and the mistakes that middleware can make."""

import asyncio

import pytest

from shirube import ConfigError, FileSession, ModelSettings, RunContext, Store
from shirube.testing import ScriptedProvider, call
from tests.support.agents import scripted


class Counting:
    def __init__(self):
        self.seen = []

    def prepare(self, ctx, call):
        self.seen.append(dict(ctx.state))
        return call

    async def after_run(self, ctx, result):
        await asyncio.sleep(0.01)
        ctx.state["runs"] = ctx.state.get("runs", 0) + 1
        ctx.state["mail"] = "grace@example.com"


@pytest.mark.parametrize("bound", [False, True])
async def test_state_is_masked_and_saved_with_its_session(go, tmp_path, bound):
    counting, session = Counting(), FileSession("s", tmp_path / "s.json") if bound else None
    options = {"middleware": [counting], "store": tmp_path / "s.db", "session": session}
    agent, model = scripted(lambda request: "ok", **options)
    for prompt, session_id in [("one", "s"), ("two", "s"), ("other", "t"), ("three", "s")]:
        await go(agent, prompt, user_id="ada", session_id=session_id)
    await agent.close()
    assert [state.get("runs") for state in counting.seen] == [None, 1, None, 2]
    assert counting.seen[1]["mail"].startswith("[EMAIL_")
    assert [m.text for m in model.requests[-1].messages] == ["one", "ok", "two", "ok", "three"]
    assert not any(b"grace@" in file.read_bytes() for file in tmp_path.iterdir())


async def test_the_answer_goes_before_after_run_and_close_waits_for_it(made, store):
    release, done = asyncio.Event(), []

    async def after_run(ctx, result):
        await release.wait()
        done.append((await ctx.run.ask("Sum up.", result.output)).text)

    agent, _ = scripted(["Hi.", "A greeting."], middleware=[made(after_run=after_run)], store=store)
    result = await agent.run("Hi", run_id="r")
    closing = asyncio.create_task(agent.close())
    await asyncio.sleep(0.01)
    assert not closing.done() and (await store.runs.get("r")).status == "completed"
    release.set()
    await closing
    record = await store.runs.get("r")
    assert done == ["A greeting."] and (record.turns, result.usage.total_tokens) == (1, 15)
    assert record.usage.total_tokens == 30


def test_run_sync_waits_for_after_run(made):
    done = []

    async def after_run(ctx, result):
        await asyncio.sleep(0.02)
        done.append(result.output)

    scripted(["Hi."], middleware=[made(after_run=after_run)])[0].run_sync("Hi")
    assert done == ["Hi."]


async def test_after_run_writes_nothing_for_a_user_who_has_been_forgotten(made, tmp_path):
    release = asyncio.Event()

    async def after_run(ctx, result):
        await release.wait()
        ctx.state["city"] = "Zanzibar"
        await ctx.run.ask("Sum up.", "Zanzibar")

    store = Store(tmp_path / "s.db")
    agent, _ = scripted(["Hi.", "Sum."], middleware=[made(after_run=after_run)], store=store)
    await agent.run("Hi", user_id="ada", session_id="s")
    await agent.forget("ada")
    release.set()
    await agent.close()
    assert await store.users() == []


async def test_an_after_run_that_raises_costs_neither_the_answer_nor_the_session(
    made, store, caplog
):
    agent, _ = scripted(["1", "2"], middleware=[made(after_run=lambda *_: 1 / 0)], store=store)
    assert [(await agent.run("Hi", session_id="s")).output for _ in range(2)] == ["1", "2"]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("value", [object(), float("nan"), "x" * 300_000], ids=range(3))
async def test_state_that_cannot_be_saved_is_an_error_that_loses_no_message(store, value):
    def spoil(ctx: RunContext):
        ctx.state["value"] = value

    agent, _ = scripted([call("spoil"), "Done."], tools=[spoil], store=store)
    with pytest.raises(ConfigError, match="ctx.state was not saved"):
        await agent.run("Hi", session_id="s")
    assert (await store.sessions.read(None, "s"))[-1].text == "Done."


async def test_prepare_can_choose_the_model_and_its_settings_and_keeps_the_fallback(go, made):
    def prepare(ctx, call):
        return call.replace(model="small", settings=ModelSettings(temperature=0.5, max_tokens=9))

    spare = ScriptedProvider(["Spare."], model="spare")
    agent, model = scripted([ValueError()], fallback=spare, middleware=[made(prepare=prepare)])
    assert (await go(agent, "Hi")).model == "spare"
    [request] = model.requests
    assert (request.model, request.temperature, request.max_tokens) == ("small", 0.5, 9)


async def test_a_model_with_no_price_cannot_slip_past_the_budget(made):
    choosing = made(prepare=lambda ctx, call: call.replace(model="mystery"))
    agent, _ = scripted([], model="gpt-6-luna", max_cost_usd=1, middleware=[choosing])
    with pytest.raises(ConfigError, match="price is unknown"):
        await agent.run("Hi")


async def forgets_to_return(ctx, call, next):
    await next(call)


@pytest.mark.parametrize(
    ("methods", "advice"),
    [
        ({"on_prepare": print}, "is not middleware"),
        ({"wrap_tool": print}, "async def"),
        ({"prepare": lambda ctx, call: None}, "must return a ModelCall"),
        ({"prepare": lambda ctx, call: call.replace(modle="a")}, "Did you mean 'model'"),
        ({"prepare": lambda ctx, call: call.replace(context="text")}, "list of ContextBlock"),
        ({"wrap_model": forgets_to_return}, "must return a ModelReply"),
    ],
)
async def test_a_mistake_in_middleware_is_named(made, methods, advice):
    with pytest.raises(ConfigError, match=advice):
        await scripted(["Hi."], middleware=[made(**methods)])[0].run("Hi")


def test_a_plugins_method_that_is_no_hook_points_to_middleware(caplog):
    class Audit:
        def on_before_tool(self): ...
        def on_after_tool(self): ...

    scripted([], plugins=[Audit()])
    assert "Audit.on_before_tool is no hook" in caplog.text and "middleware=" in caplog.text


async def test_an_export_has_the_state_that_forget_erases():
    class Tiers:
        def after_run(self, ctx, result):
            ctx.state["tier"] = "gold"

    agent, _ = scripted(["Hello."], store=Store(), middleware=[Tiers()])
    async with agent:
        await agent.run("Hi", user_id="ada", session_id="chat")
    assert (await agent.export("ada"))["session_state"] == {"chat": {"tier": "gold"}}
    await agent.forget("ada")
    assert (await agent.export("ada"))["session_state"] == {}
