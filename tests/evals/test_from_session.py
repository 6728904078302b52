"""Cases and replays from stored conversations."""

import asyncio
import copy
import datetime
import json
import re

import phonenumbers
import pytest

from shirube import Agent, ConfigError, Document, ModelError, OutcomeUnknownError, Pii, Store, tool
from shirube.evals import Case, Decide, escalated, evaluate, find_sessions, load, replay
from shirube.evals.made_up import MadeUp
from shirube.guardrails import find_pii
from shirube.sessions import InMemorySession
from shirube.testing import ScriptedProvider
from tests.evals import dialogues
from tests.evals.shop import Shop, model, obey, order
from tests.support import needs

ANN = {"user_id": "ann", "session_id": "chat"}
REFUND = order("refund", order_id="9")


async def stored_case(agent, tmp_path, user_id="ann"):
    """The case as it is read back from its file."""
    case = await Case.from_session(agent, "chat", user_id=user_id)
    case.save(tmp_path / "case.yaml")
    assert load(tmp_path / "case.yaml") == [case]
    return case


async def passes(agent, case):
    report = await evaluate(agent, [case])
    report.assert_passed()
    return report.trials[0]


def changed(value):
    if isinstance(value, dict):
        key = next(iter(value))
        return value | {key: changed(value[key])}
    return value + "x"


def with_one_argument_changed(messages, number):
    wrong = copy.deepcopy(messages)
    calls = [c["function"] for m in wrong for c in m.get("tool_calls") or ()]
    if calls := [call for call in calls if json.loads(call["arguments"])]:
        call = calls[number % len(calls)]
        call["arguments"] = json.dumps(changed(json.loads(call["arguments"])))
        return wrong
    return None


async def test_each_recorded_conversation_becomes_a_case_that_notices_a_changed_argument(tmp_path):
    folder, now = needs.shared("data/dialogues"), {}
    conversations = [each["messages"] for each in dialogues.rows(folder / "conversations.jsonl")]

    def agent(run_tool):
        return dialogues.airline(folder, lambda r: now["script"].reply(r), run_tool, store=Store())

    async def play(pairs):
        scripts = (dialogues.Script(messages) for _, messages in pairs)

        def move_on(_=None):
            now["script"] = next(scripts, None)

        move_on()
        fresh = agent(lambda _: pytest.fail("A tool ran."))
        return await evaluate(fresh, [case for case, _ in pairs], concurrency=1, on_trial=move_on)

    real = agent(lambda _: next(now["script"].results))
    for number, messages in enumerate(conversations):
        now["script"] = dialogues.Script(messages)
        for prompt in now["script"].prompts:
            await real.run(prompt, user_id=f"user {number}", session_id=f"{number:02}")
        case = await Case.from_session(real, f"{number:02}", user_id=f"user {number}")
        case.save(tmp_path / f"{case}.yaml")
    pairs = [*zip(load(tmp_path), conversations, strict=True)]
    (await play(pairs)).assert_passed()
    wrong = [(case, with_one_argument_changed(each, int(case.name))) for case, each in pairs]
    report = await play([pair for pair in wrong if pair[1]])
    assert (len(pairs), [*report.outcomes.values()]) == (100, [[False]] * 91)


@pytest.mark.parametrize("security", [True, False])
async def test_personal_data_becomes_consistent_made_up_values(tmp_path, caplog, security):
    shop, user = Shop(), "ann@gmail.com"
    agent = shop.agent(store=tmp_path / "shop.db", security=security)
    turns = [
        "I am ann@gmail.com, with card 4111 1111 1111 1111.",
        order("find", order_id="9"),
        order("refund", order_id="9", email="ann@gmail.com"),
    ]
    async with agent:
        for turn in turns:
            await agent.run(turn, user_id=user, session_id="chat", metadata={"cc": user, "n": 1})
        case = await stored_case(agent, tmp_path, user)
    text = (tmp_path / "case.yaml").read_text()
    assert not re.search(r"gmail|4111|7700|\[[A-Z]+_", text)
    assert "Names" in text and "Names" in caplog.text
    assert case.metadata == {"cc": "person1@example.com", "n": 1}
    shop.ran.clear()
    trial = await passes(shop.agent(), case)
    assert trial.calls[1].arguments["email"] == "person1@example.com" and not shop.ran
    assert trial.calls[0].result["email"] == "person2@example.com"


@pytest.mark.parametrize("kind", ["email", "phone", "card", "iban", "ssn", "ip"])
def test_made_up_values_are_distinct_and_are_detected_as_their_kind(kind):
    made_up = MadeUp(lambda value: False)
    values = {made_up.value_for(kind, str(number)) for number in range(300)}
    assert len(values) == 300
    for value in values:
        assert find_pii(f"It is {value}") == [(6, 6 + len(value), kind)]
        assert kind != "phone" or phonenumbers.is_valid_number(phonenumbers.parse(value))


async def test_what_cannot_be_carried_over_is_noted(tmp_path):
    agent = Shop().agent(store=Store(), security={"pii": Pii(kinds={"badge": r"B-\d{6}"})})
    await agent.run(["I am B-123456", Document(b"x", "text/plain")], **ANN)
    case = await stored_case(agent, tmp_path)
    assert case.turns == ["I am Badge 1"]
    assert ["files" in case.notes[1], "badge" in case.notes[2]] == [True, True]


async def test_a_side_effect_is_expected_as_often_as_it_happened(tmp_path):
    agent = Shop().agent(store=Store())
    await agent.run(REFUND, **ANN)
    case = await stored_case(agent, tmp_path)

    def twice(request):
        return obey(request) if len(request.messages) != 3 else request.messages[1].tool_calls[0]

    [trial] = (await evaluate(agent.replace(provider=model(twice)), case)).trials
    assert trial.failures[0].expected == 'exactly one call of refund(order_id="9")'


async def test_errors_doubts_untrusted_results_and_handoffs_are_played_as_they_went(tmp_path):
    @tool(untrusted=True, read_only=True)
    async def read_mail() -> dict:
        return {"from": "stranger@gmail.com", "text": "Hello"}

    async def pay(amount: int):
        raise OutcomeUnknownError("the bank hung up.")

    shop = Shop()
    tools = [shop.refund, read_mail, pay]
    agent = shop.agent(store=Store(), tools=tools, handoffs=[Agent("billing", provider=model())])
    turns = [order("refund", order_id="lost"), order("pay", amount="5"), order("pay", amount=5)]
    for turn in [*turns, "refund {", "read_mail", "transfer_to_billing"]:
        await agent.run(turn, **ANN)
    trial = await passes(agent, await stored_case(agent, tmp_path))
    assert [call.status for call in trial.calls] == ["error", "error", "denied", "ok"]
    assert trial.calls[3].result == {"from": "person1@example.com", "text": "Hello"}
    assert trial.handoffs == ["shop->billing"]
    assert [each.status for each in await replay(agent, [("chat", "ann")])] == ["same"]


@pytest.mark.parametrize("option", ["require_approval", "confirm", "external"])
async def test_decisions_are_made_again_where_they_were_made(tmp_path, option):
    agent = Shop(**{option: True}).agent(store=Store())
    answer = {
        "require_approval": agent.approve,
        "confirm": lambda id: agent.confirm(id, user_id="ann"),
        "external": lambda id: agent.resolve(id, "Refunded."),
    }[option]
    first = await agent.run(REFUND, approval="defer", **ANN)
    await agent.run("Any news?", **ANN)
    await answer(first.approvals[0].id)
    second = await agent.run(order("refund", order_id="10"), approval="defer", **ANN)
    await agent.deny(second.approvals[0].id)
    case = await stored_case(agent, tmp_path)
    assert case.turns[2::2] == [Decide("refund"), Decide("refund", approved=False)]
    trial = await passes(agent, case)
    assert [call.status for call in trial.calls] == ["ok", "denied"]
    assert [each.status for each in await replay(agent, [("chat", "ann")])] == ["same"]


async def test_a_callbacks_decisions_are_kept_by_arguments(tmp_path):
    agent = Shop(require_approval=True).agent(store=Store())
    for id in "12":
        await agent.run(
            order("refund", order_id=id), approval=lambda r: r.arguments["order_id"] == "2", **ANN
        )
    trial = await passes(agent, await stored_case(agent, tmp_path))
    assert [call.status for call in trial.calls] == ["denied", "ok"]


async def test_a_bound_session_is_read_but_not_another_users(tmp_path):
    agent = Shop().agent(session=InMemorySession("chat"))
    await agent.run(REFUND, user_id="ann")
    await passes(agent, await stored_case(agent, tmp_path))
    with pytest.raises(ConfigError, match="'bob' has no session 'chat'"):
        await Case.from_session(agent, "chat", user_id="bob")


async def test_a_replay_stops_where_it_first_diverges_and_runs_nothing():
    shop = Shop()
    agent = shop.agent(store=Store())
    for name, id in [("kept", "1"), ("changed", "9"), ("dropped", "5")]:
        for turn in ["Hello", order("refund", order_id=id), "Thanks"]:
            await agent.run(turn, user_id="ann", session_id=name)

    def differently(request):
        text = request.messages[-1].text
        if '"9"' in text:
            return obey(request).__class__("", "refund", '{"order_id": "8"}')
        return "No." if '"5"' in text or text == "Hello" else obey(request)

    shop.ran.clear()
    provider = model(differently)
    new = agent.replace(provider=provider)
    sessions = [*await find_sessions(agent), "missing"]
    dropped, other, kept, missing = await replay(new, sessions)
    assert (kept.status, missing.status, shop.ran) == ("same", "not played", [])
    assert (other.turn, other.recorded) == (2, 'called refund(order_id="9")')
    assert other.now.startswith('called refund(order_id="8"')
    assert (dropped.turn, dropped.now) == (2, 'answered "No."')
    assert sum(request.messages[-1].text == "Thanks" for request in provider.requests) == 1
    assert [each.turn for each in await replay(new, sessions[2], answers=True)] == [1]


async def test_a_live_conversation_becomes_a_case_up_to_its_escalation(tmp_path):
    agent = Shop().agent(store=Store(), escalation=True)
    chat = agent.conversation("chat", user_id="ann")

    async def say(text):
        id = await chat.send(text)
        await chat.wait()
        return id

    await say(REFUND)
    await chat.rewind(await say("Never mind"))
    await say(order("transfer_to_human", reason="Upset"))
    await chat.take_over(by="sam")
    await chat.reply("Sam here.", by="sam")
    await chat.hand_back(by="sam")
    await say("Thanks")
    case = await stored_case(agent, tmp_path)
    assert (len(case.turns), [*case.tools], case.expect[-1]) == (2, ["refund"], escalated())
    assert (await passes(agent, case)).escalated
    assert [each.status for each in await replay(agent, [("chat", "ann")])] == ["same"]
    assert len(await agent.conversations(user_id="ann")) == 1


async def test_messages_that_were_answered_together_are_one_turn(tmp_path):
    begun = asyncio.Event()

    async def reply(request):
        if not begun.is_set():
            begun.set()
            await asyncio.Event().wait()
        return "Hello."

    agent = Shop().agent(store=Store(), provider=model(reply))
    chat = agent.conversation("chat", user_id="ann")
    await chat.send("Hi")
    await begun.wait()
    await chat.send("Anyone?")
    await chat.wait()
    await chat.notify("The parcel is late.")
    await chat.wait()
    case = await stored_case(agent, tmp_path)
    assert case.turns == ["Hi\nAnyone?"] and "event" in case.notes[1]


async def test_sessions_are_picked_by_rating_and_escalation(store):
    agent = Shop().agent(store=store)
    for name, score in [("liked", 1), ("disliked", -1)]:
        chat = agent.conversation(name, user_id="ann")
        await chat.send("Hello")
        await chat.wait()
        await chat.rate((await chat.read()).messages[-1].id, score)
    await chat.escalate("Upset")
    assert await find_sessions(agent, status="waiting_for_staff") == [("disliked", "ann")]
    await chat.take_over(by="sam")
    await chat.hand_back(by="sam")
    assert await find_sessions(agent, status="escalated") == [("disliked", "ann")]
    assert await find_sessions(agent, rating=1) == [("liked", "ann")]


async def test_sessions_are_picked_by_user_status_and_date(store):
    def reply(request):
        return ModelError("Down.", kind="auth") if request.messages[-1].text == "Break" else "Hi."

    agent = Shop().agent(store=store, provider=model(reply))
    await agent.run("Hello", **ANN)
    with pytest.raises(ModelError):
        await agent.run("Break", user_id="bob", session_id="broken")
    today, day = datetime.datetime.now(datetime.UTC).date(), datetime.timedelta(1)
    assert await find_sessions(agent, since=today - day, until=today + day) == [
        ("broken", "bob"),
        ("chat", "ann"),
    ]
    assert await find_sessions(agent, user_id="ann", status="idle") == [("chat", "ann")]
    assert await find_sessions(agent, limit=1) == [("broken", "bob")]
    assert await find_sessions(agent, since=today + 2 * day) == []
    assert await find_sessions(agent, until=today - 2 * day) == []
    if store.persistent:  # A store in memory keeps no record of runs.
        assert await find_sessions(agent, status="failed") == [("broken", "bob")]
        assert await find_sessions(agent.replace(name="other")) == []
    with pytest.raises(ConfigError, match="escalated"):
        await find_sessions(agent, status="bad")


async def test_a_case_reaches_the_answer_that_was_rated_down_and_names_it(store):
    agent = Agent("desk", provider=ScriptedProvider(lambda request: "No idea."), store=store)
    chat = agent.conversation("chat", user_id="ann")

    async def say(text):
        await chat.send(text)
        await chat.wait()

    await say("Hello")
    await chat.escalate("Upset")
    await chat.take_over(by="sam")
    await chat.reply("Sorted.", by="sam")
    await chat.hand_back(by="sam")
    await say("Thanks")
    await say("Why no mail to ann@gmail.com?")
    assert (await Case.from_session(agent, "chat", user_id="ann")).turns == ["Hello"]

    await chat.rate((await chat.read()).messages[-1].id, -1, comment="Tell bob@gmail.com")
    case = await Case.from_session(agent, "chat", user_id="ann")
    assert case.turns == ["Thanks", "Why no mail to person1@example.com?"]
    assert f'to "{case.turns[1]}", saying "Tell person2@example.com"' in case.notes[-1]
