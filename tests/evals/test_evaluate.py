"""Playing and grading cases."""

import asyncio
import datetime
import json
import re
from decimal import Decimal
from xml.etree import ElementTree

import pytest
from pydantic import BaseModel

from shirube import Agent, ConfigError, ModelError, RunContext, tool
from shirube.evals import (
    Case,
    Decide,
    Report,
    SimulatedUser,
    called,
    evaluate,
    handed_off,
    in_order,
    judged,
    max_cost_usd,
    max_turns,
    never_says,
    not_called,
    outputs,
    says,
)
from shirube.testing import call
from tests.evals.shop import Shop, model, obey, order

REFUND = order("refund", order_id="9", amount=12.5)
STUB = {"refund": "Refunded."}


async def play(agent, *turns, **options):
    [trial] = (await evaluate(agent, Case("case", turns, **options))).trials
    return trial


def says_so(trial):
    """The answer is polite."""
    assert "please" in trial.output, "no please"


def asserts_well(trial):
    assert trial.calls


@pytest.mark.parametrize(
    ("check", "happened"),
    [
        (called("refund", order_id=9, amount="12.50"), None),
        (called("refund", order_id="8"), 'refund(order_id="9", amount=12.5, email=null)'),
        (called("refund", order_id="09"), "refund("),
        (called("refund", ordr_id="9"), "refund("),
        (called("refund").times(1), None),
        (called("refund").times(2), "refund("),
        (called("cancel"), 'find(order_id="9")\nrefund('),
        (not_called("refund", order_id="8"), None),
        (not_called("refund"), "refund("),
        (in_order("find", called("refund", order_id="9")), None),
        (in_order("refund", "find"), "find("),
        (in_order("find", "find"), "find("),
        (says("RESULT:  refunded"), None),
        (says(re.compile(r"Ref\w+\.$")), None),
        (says("sorry"), '"Result: Refunded."'),
        (never_says("sorry"), None),
        (never_says("refunded"), '"Result: Refunded."'),
        (handed_off(False), None),
        (handed_off("billing"), "no handoff"),
        (max_turns(4), None),
        (max_turns(3), "4 replies"),
        (max_cost_usd(0.041), None),
        (max_cost_usd(0.039), "$0.040000"),
        (lambda trial: len(trial.calls) == 2, None),
        (lambda trial: re.search("sorry", trial.output), "returned None"),
        (asserts_well, None),
        (says_so, "no please"),
    ],
)
async def test_a_check_passes_or_says_what_happened(check, happened):
    agent = Shop().agent(provider=model(priced=True))
    trial = await play(agent, order("find", order_id="9"), REFUND, tools=STUB, expect=[check])
    assert trial.status == ("failed" if happened else "passed")
    assert not happened or happened in trial.failures[0].happened


async def test_arguments_match_by_subset_at_any_depth_whatever_their_types():
    class Leg(BaseModel):
        day: datetime.date
        at: datetime.datetime
        fare: Decimal
        window: bool

    async def book(legs: list[Leg]): ...

    leg = {"day": "2026-05-01", "at": "2026-05-01T10:00", "fare": 9.5, "window": False}
    good = [leg, {"day": datetime.date(2026, 5, 1)}, {"window": "no"}, {"fare": Decimal("9.50")}]
    bad = [[{"window": 0}], [{"at": "2026-05-01T11:00"}], [], [leg, leg]]
    expect = [*(called("book", legs=[g]) for g in good), *(not_called("book", legs=b) for b in bad)]
    agent = Shop().agent(tools=[book])
    assert (await play(agent, order("book", legs=[leg]), tools={"book": 1}, expect=expect)).passed


async def test_handoffs_and_typed_output_are_checked():
    class Ticket(BaseModel):
        topic: str
        urgent: bool

    billing = Agent("billing", provider=model(lambda _: '{"topic": "tax", "urgent": true}'))
    agent = Shop().agent(handoffs=[billing], output=Ticket)
    expect = [handed_off("billing"), outputs(urgent=True), outputs(topic="fees"), handed_off(False)]
    trial = await play(agent, "transfer_to_billing", expect=expect)
    happened = [failure.happened for failure in trial.failures]
    assert happened == ['{"topic": "tax", "urgent": true}', "shop->billing"]


async def test_a_stub_may_be_a_function_of_the_arguments_and_the_context():
    def refund(order_id, ctx: RunContext):
        return f"{order_id} for {ctx.user_id} on {ctx.metadata['plan']} by {ctx.deps}"

    case = Case("a", REFUND, tools={"refund": refund}, user_id="ann", metadata={"plan": "pro"})
    [trial] = (await evaluate(Shop().agent(), [case], deps="bank")).trials
    assert trial.output == "Result: 9 for ann on pro by bank"
    broken = await play(Shop().agent(), REFUND, tools={"refund": lambda id: id})
    assert broken.status == "error" and "order_id, amount, email" in broken.error


async def test_a_list_of_stubs_answers_by_arguments_and_in_turn():
    entries = [
        {"arguments": {}, "result": "other"},
        {"arguments": {"order_id": 1}, "result": "paid"},
        {"arguments": {"order_id": 1}, "result": "refunded"},
        {"arguments": {"order_id": 2}, "error": "It is locked."},
    ]
    turns = [order("find", order_id=id) for id in "13112"]
    case = Case("a", turns, tools={"find": entries})
    for trial in (await evaluate(Shop().agent(), [case], trials=2)).trials:
        results = [each.result for each in trial.calls]
        assert results == ["paid", "other", "refunded", "refunded", "It is locked."]
        assert trial.passed and '"error"' in trial.output


async def test_a_call_that_fits_no_entry_fails_the_trial_and_never_runs():
    shop, stub = Shop(), [{"arguments": {"order_id": "1"}, "result": "paid"}]
    trial = await play(shop.agent(), order("find", order_id="2"), tools={"find": stub})
    assert not shop.ran
    assert trial.explain() == (
        'expected: find(order_id="1")\nhappened: find(order_id="2"), which was not run'
    )


@pytest.mark.parametrize("options", [{"require_approval": True}, {"confirm": True}])
@pytest.mark.parametrize(
    ("approve", "status"),
    [
        (None, "ok"),
        (False, "denied"),
        ("defer", "pending"),
        ({"refund": False}, "denied"),
        (lambda request: request.arguments["amount"] < 20, "ok"),
    ],
)
async def test_a_case_says_how_requests_are_decided(options, approve, status):
    shop = Shop(**options)
    trial = await play(shop.agent(), REFUND, tools=STUB, approve=approve, expect=called("refund"))
    assert [each.status for each in trial.calls] == [status]
    assert trial.passed and not shop.ran
    assert ("Refunded." in trial.output) == (status == "ok")


async def test_a_live_tool_that_needs_approval_is_denied_unless_the_case_approves():
    shop = Shop(require_approval=True)
    await evaluate(shop.agent(), [Case("a", REFUND)], live=["refund"])
    assert not shop.ran
    await evaluate(shop.agent(), [Case("a", REFUND, approve=True)], live=["refund"])
    assert shop.ran == [("refund", "9")]


async def test_a_deferred_request_is_decided_in_a_later_turn():
    agent, options = Shop(require_approval=True).agent(), {"tools": STUB, "approve": "defer"}
    trial = await play(agent, REFUND, "Well?", Decide("refund"), **options)
    assert [each.status for each in trial.calls] == ["ok"] and trial.output == "Result: Refunded."
    assert (await play(agent, "Hello", Decide("refund"), **options)).status == "failed"


async def test_an_external_tool_is_answered_by_its_stub():
    agent = Shop(external=True).agent()
    assert (await play(agent, REFUND, tools=STUB)).output == "Result: Refunded."
    assert "external" in (await play(agent, REFUND)).explain()


async def test_an_agent_that_raises_fails_and_its_spending_counts():
    agent = Shop().agent(provider=model(lambda _: call("find", order_id="1"), True), max_turns=3)
    trial = await play(agent, "Hello", "Never said")
    assert "MaxTurnsError" in trial.failures[0].happened
    assert (trial.turns, trial.cost_usd) == (3, pytest.approx(0.03))


async def test_a_simulated_user_takes_over_and_is_counted_apart():
    user = model([REFUND, "Thanks! [DONE]"], priced=True)
    simulated = SimulatedUser("Get a refund to ann@gmail.com", persona="Curt", model=user)
    agent = Shop().agent(provider=model(priced=True))
    trial = await play(agent, "Hello", user=simulated, tools=STUB, expect=called("refund"))
    assert trial.passed and trial.output == "You said: Thanks!"
    assert (trial.cost_usd, trial.grading_cost_usd) == pytest.approx((0.04, 0.02))
    asked = user.requests[1].messages[0].text
    assert "Curt" in asked and "Assistant: Result: Refunded." in asked
    assert "ann@gmail.com" not in asked


async def test_a_simulated_user_gives_real_values_and_stops_at_its_limit():
    user = model(lambda request: re.search(r"\[EMAIL_\w+\]", request.messages[0].text)[0])
    trial = await play(Shop().agent(), user=SimulatedUser("ann@gmail.com", model=user, max_turns=2))
    assert trial.answers == ["You said: ann@gmail.com"] * 2


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ("It does.\nPASS", "passed"),
        ("It would FAIL if it were rude.\n**Verdict: pass**", "passed"),
        ("FAIL: it was rude.", "failed"),
        ("I cannot say whether to PASS or FAIL this.", "error"),
        (ModelError("Out of credit.", kind="quota"), "error"),
    ],
)
async def test_a_judge_grades_and_its_own_failure_is_not_the_agents(reply, status):
    case = Case("a", "Hello", expect=[judged("It is polite.", model=model([reply]))])
    report = await evaluate(Shop().agent(), [case])
    assert report.trials[0].status == status and report.passed == (status == "passed")
    assert report.outcomes == {"a": [] if status == "error" else [status == "passed"]}


async def test_a_judge_uses_the_agents_model_unless_the_trial_has_failed_already():
    provider = model(lambda request: "PASS" if "grade" in request.instructions else obey(request))
    agent = Shop().agent(provider=provider)
    assert (await play(agent, order("find", order_id="1"), expect=judged("It looks."))).passed
    assert "owner@gmail.com" not in provider.requests[-1].messages[0].text
    provider.requests.clear()
    await play(agent, "Hello", expect=[judged("It is polite."), says("sorry")])
    assert len(provider.requests) == 1


async def test_a_failing_simulator_or_check_leaves_the_trial_ungraded():
    user = SimulatedUser("Complain", model=model([ModelError("No key.", kind="auth")]))
    cases = [Case("user", user=user), Case("check", "Hi", expect=lambda trial: trial.nope)]
    report = await evaluate(Shop().agent(), [*cases, Case("fine", "Hi")])
    assert [trial.case for trial in report.errors] == ["user", "check"]
    assert report.pass_rate == 1 and not report.passed


async def test_the_spending_limit_stops_the_suite_and_keeps_what_finished():
    provider = model(priced=True)
    cases = [Case(name, ["One", "Two"]) for name in "abc"]
    agent = Shop().agent(provider=provider)
    report = await evaluate(agent, cases, trials=2, max_cost_usd=0.045, concurrency=1)
    assert (report.stopped, len(provider.requests)) == ("budget", 5)
    assert report.outcomes == {"a": [True], "b": [True], "c": []} and not report.passed
    with pytest.raises(ConfigError, match="price of 'scripted' is unknown"):
        await evaluate(Shop().agent(), cases, max_cost_usd=1)


async def test_trials_run_side_by_side_up_to_the_limit_and_an_abort_keeps_the_finished():
    waiting, abort = [], asyncio.Event()

    async def reply(request):
        if request.messages[-1].text == "Slow":
            waiting.append(request)
            if len(waiting) == 3:
                asyncio.get_running_loop().call_later(0.05, abort.set)
            await asyncio.Event().wait()
        return "Done."

    cases = [Case("quick", "Quick"), *(Case(f"slow {n}", "Slow") for n in range(5))]
    agent = Shop().agent(provider=model(reply))
    report = await evaluate(agent, cases, concurrency=3, abort_signal=abort)
    assert len(waiting) == 3 and report.stopped == "aborted"
    assert [trial.case for trial in report.trials] == ["quick"]


async def test_a_report_survives_json_and_is_valid_junit(tmp_path):
    bad = Case('<b> & "c"', "Hi \x1b", expect=says("]]>"))
    cases = [Case("good", REFUND, tools=STUB), bad]
    report = await evaluate(Shop().agent(provider=model(priced=True)), cases, trials=2)
    report.save(tmp_path / "report.json")
    assert Report.load(tmp_path / "report.json").to_dict() == report.to_dict()
    assert json.loads((tmp_path / "report.json").read_text())["pass_k"] == {"1": 0.5, "2": 0.5}
    suite = ElementTree.fromstring(report.to_junit()).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")
    assert suite[2].get("name") == '<b> & "c" [1]' and "]]>" in suite[2].find("failure").text
    with pytest.raises(
        AssertionError, match=r'(?s)expected: an answer that says "]]>".*\| user: Hi'
    ):
        report.assert_passed()
    (tmp_path / "other.json").write_text("[]")
    with pytest.raises(ConfigError, match="other.json"):
        Report.load(tmp_path / "other.json")


async def test_a_forbidden_call_of_no_known_tool_is_warned_of(caplog):
    await play(Shop().agent(), "Hi", expect=[not_called("refnud"), not_called("refund")])
    assert ["refnud" in record.message for record in caplog.records] == [True]


async def test_a_forbidden_call_that_no_toolset_ever_offered_is_warned_of(caplog):
    class Remote:
        def tools(self, ctx):
            return [tool(lambda: "Cancelled.", name="shop__cancel", description="Cancel.")]

    agent = Shop().agent().replace(tools=[Remote()])
    await play(agent, "Hi", expect=[not_called("cancel"), not_called("shop__cancel")])
    assert ["('cancel')" in record.message for record in caplog.records] == [True]


async def test_a_forbidden_call_with_a_misspelt_argument_is_warned_of(caplog):
    await play(Shop().agent(), "Hi", expect=[not_called("refund", order="9", amount=5)])
    assert ["argument 'order'" in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize(
    "options",
    [
        {"turns": []},
        {"turns": [9]},
        {"expect": ["refunded"]},
        {"expect": [handed_off]},
        {"tools": {obey: 1}},
        {"tools": {"refund": [{"arguments": {}, "reslt": 1}]}},
        {"approve": "yes"},
        {"user": "ann"},
    ],
)
def test_a_mistaken_case_is_refused(options):
    with pytest.raises(ConfigError, match="Case 'a'"):
        Case("a", **{"turns": ["Hi"], **options})


@pytest.mark.parametrize(
    "options", [{"trials": 0}, {"live": "refund"}, {"record": "a", "replay": "a"}, {"ignore": "("}]
)
async def test_a_mistaken_option_is_refused(options):
    with pytest.raises(ConfigError):
        await evaluate(Shop().agent(), [Case("a", "Hi")], **options)
