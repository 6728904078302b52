"""Recording a suite's model calls, and playing them again."""

import itertools
import os
import re

import pytest

from shirube import Agent, ConfigError, ModelError, tool
from shirube.evals import Case, SimulatedUser, called, evaluate, judged, says
from shirube.middleware import Summarize
from tests.evals.shop import Shop, model, obey, order

REFUND = order("refund", order_id="9", email="ann@gmail.com")
CASE = Case("Refund / 9", REFUND, tools={"refund": "Done."}, expect=called("refund"))


def silent(**options):
    return model(lambda _: pytest.fail("A model was called."), **options)


def without_times(report):
    trials = [trial.to_dict() | {"duration_ms": 0} for trial in report.trials]
    return re.sub(r"untrusted_data_\w+", "", str(trials))


async def test_a_suite_replays_with_no_model_and_another_vault_key(tmp_path):
    @tool(read_only=True, untrusted=True)
    async def read_mail() -> str:
        return "From stranger@gmail.com"

    def suite(agent, user, judge):
        shop = Shop()
        clerk = shop.agent("clerk", provider=agent)
        case = Case(
            "a",
            [REFUND, "read_mail", order("ask_clerk", input="Hello")],
            tools={"refund": "Done."},
            user=SimulatedUser("Say bye to bob@gmail.com", model=user),
            expect=[called("refund", email="ann@gmail.com"), judged("It is fine.", model=judge)],
        )
        return shop.agent(provider=agent, tools=[shop.refund, read_mail, clerk.as_tool()]), [case]

    user, judge = model(lambda _: "Bye [DONE]", True), model(["PASS", "FAIL"], True)
    options = {"trials": 2, "concurrency": 1}
    recorded = await evaluate(*suite(model(priced=True), user, judge), record=tmp_path, **options)
    replayed = await evaluate(*suite(*[silent(priced=True)] * 3), replay=tmp_path, trials=2)
    assert replayed.outcomes == {"a": [True, False]}
    assert without_times(replayed) == without_times(recorded)
    assert not re.search(r"\w@gmail", (tmp_path / "a.json").read_text())


async def test_a_miss_shows_how_the_request_differs(tmp_path):
    rules = "Be concise.\n" + "Be kind. " * 40
    await evaluate(Shop().agent(instructions=f"{rules}Never refund."), CASE, record=tmp_path)
    changed = Shop().agent(instructions=f"{rules}Always refund.", provider=silent())
    report = await evaluate(changed, CASE, replay=tmp_path)
    [trial] = report.errors
    assert "Be kind. Never refund.\n+…" in trial.error and "Always refund." in trial.error
    assert not report.passed and not trial.failures


async def test_a_miss_inside_a_consulted_agent_is_not_swallowed(tmp_path):
    def agent(instructions):
        return Shop().agent(tools=[Shop().agent("clerk", instructions).as_tool()])

    case = Case("a", order("ask_clerk", input="Hello"))
    await evaluate(agent("Old."), case, record=tmp_path)
    assert (
        "+instructions: New."
        in (await evaluate(agent("New."), case, replay=tmp_path)).errors[0].error
    )


async def test_what_changes_by_itself_can_be_ignored(tmp_path):
    days = itertools.count(1)
    agent = Shop().agent(instructions=lambda ctx: f"It is day {next(days)}.")
    await evaluate(agent, CASE, record=tmp_path, ignore=[r"day \d+"])
    assert (await evaluate(agent, CASE, replay=tmp_path, ignore=[r"day \d+"])).passed


async def test_retries_and_fallbacks_replay_as_they_went(tmp_path):
    primary = model([ModelError("Busy.", kind="overloaded"), obey, ModelError("No.", kind="auth")])
    await evaluate(Shop().agent(provider=primary, fallback=model()), CASE, record=tmp_path)
    agent = Shop().agent(provider=silent(), fallback=silent())
    assert (await evaluate(agent, CASE, replay=tmp_path)).trials[0].output == "Result: Done."


async def test_a_missing_or_damaged_recording_is_named(tmp_path):
    agent = Shop().agent()
    await evaluate(agent, CASE, record=tmp_path)
    report = await evaluate(agent, [CASE, Case("new", "Hi")], replay=tmp_path, trials=2)
    assert ["no recording" in trial.error for trial in report.errors] == [False, True, True]
    [file] = tmp_path.iterdir()
    file.write_text(file.read_text().replace('"finish"', '"end"'))
    with pytest.raises(ConfigError, match=file.name):
        await evaluate(agent, CASE, replay=tmp_path)


async def test_a_recording_that_cannot_be_written_is_refused_before_any_call(tmp_path):
    (tmp_path / "hello.json").mkdir()
    with pytest.raises(ConfigError, match="is a folder"):
        await evaluate(Shop().agent(provider=silent()), Case("hello", "Hi"), record=tmp_path)


def test_saving_to_a_pipe_or_a_link_does_not_replace_it(tmp_path):
    pipe, link = tmp_path / "pipe", tmp_path / "link"
    os.mkfifo(pipe)
    link.symlink_to(tmp_path / "case.yaml")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        CASE.save(pipe)
        CASE.save(link)
        assert reader.read() == (tmp_path / "case.yaml").read_text() == CASE.to_yaml()


@pytest.mark.model
async def test_the_local_model_runs_a_suite_that_then_replays(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"

    def get_weather(city: str) -> dict:
        """Current weather for a city."""
        pytest.fail("The tool ran.")

    case = Case(
        "weather",
        "What is the weather in Paris?",
        tools={"get_weather": {"celsius": 21}},
        expect=[called("get_weather", city="Paris"), says("21")],
    )
    agent = Agent("a", "Be concise.", model=f"local:{name}", tools=[get_weather], temperature=0)
    recorded = await evaluate(agent, case, record=tmp_path)
    recorded.assert_passed()
    replayed = await evaluate(agent.replace(model=name, provider=silent()), case, replay=tmp_path)
    assert without_times(replayed) == without_times(recorded)


async def test_the_side_jobs_of_middleware_are_paid_for_and_replayed(tmp_path):
    def agent(provider, summarizer):
        middleware = [Summarize(model=summarizer)]
        return Shop().agent(provider=provider, middleware=middleware, max_history_tokens=300)

    case = Case("a", [f"Message {number}. {'More words. ' * 30}" for number in range(8)])
    summarizer = model(lambda _: "They chatted.", priced=True)
    recorded = await evaluate(agent(model(priced=True), summarizer), case, record=tmp_path)
    assert summarizer.requests
    assert recorded.cost_usd == pytest.approx(0.01 * (8 + len(summarizer.requests)))
    (await evaluate(agent(silent(), silent()), case, replay=tmp_path)).assert_passed()
