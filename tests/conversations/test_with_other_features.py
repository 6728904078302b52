"""Conversations where they meet handoffs, consulted agents, knowledge, summaries and tenants."""

import asyncio
import json

import pytest

from shirube import AbortError, Agent, Knowledge, Pii, Security, Store, StoreError, guardrail
from shirube.conversations import answering
from shirube.conversations.stored import Stored
from shirube.guardrails import allow, block
from shirube.middleware import Summarize
from shirube.testing import ScriptedProvider, call
from tests.conversations.support import SlowModel, SlowTool, desk, following, said
from tests.support.agents import until


async def test_a_message_that_joins_after_a_handoff_meets_the_specialists_guardrails(local):
    @guardrail("input")
    def no_crypto(check):
        return block("Not here.", tripwire=False) if "crypto" in check.text else allow()

    model = SlowModel(["Your bill ...is paid."])
    billing = Agent("billing", provider=model, input_guardrails=[no_crypto])
    chat, _, _ = desk(local, [call("transfer_to_billing")], handoffs=[billing])
    await chat.send("My bill?")
    await model.paused()
    await chat.send("Can I pay in crypto?")
    await chat.wait()
    assert (await said(chat))[-1] == ("notice", "blocked") and len(model.requests) == 1


async def test_a_consulted_agent_starts_no_tool_after_a_takeover(local):
    refund = SlowTool(held=False)
    thinking, go = asyncio.Event(), asyncio.Event()

    async def decide(request):
        thinking.set()
        await go.wait()
        return call("refund", order=9)

    expert = Agent("expert", provider=ScriptedProvider([decide, "No."]), tools=[refund.tool])
    chat, _, model = desk(local, [call("ask_expert", input="Refund?")], tools=[expert.as_tool()])
    await chat.send("Refund 9")
    await thinking.wait()
    await chat.take_over(by="maria")
    go.set()
    await chat.wait()
    assert not refund.started and len(model.requests) == 1


async def test_a_slow_approver_cannot_start_a_tool_after_a_takeover_elsewhere(replicas):
    refund = SlowTool(held=False, require_approval=True)
    (_, agent, _), (staff, _, _) = (
        desk(it, [call("refund", order=9)], tools=[refund.tool]) for it in replicas
    )

    async def approve(request):
        await staff.take_over(by="maria")
        return True

    result = await agent.run("Refund", user_id="ada", session_id="chat", approval=approve)
    assert result.finish_reason == "escalated" and not refund.started


async def test_stop_ends_a_plain_run_once_its_tool_has_finished(local):
    refund = SlowTool()
    chat, agent, _ = desk(local, [call("refund", order=9)], tools=[refund.tool])
    running = asyncio.create_task(agent.run("Refund", user_id="ada", session_id="chat"))
    await until(lambda: refund.started)
    await chat.stop()
    refund.go.set()
    with pytest.raises(AbortError):
        await running
    assert refund.finished == [9]
    assert await said(chat) == [("user", "Refund"), ("notice", "stopped")]


async def test_a_retry_of_the_run_that_escalated_gives_the_same_result(local):
    _, agent, _ = desk(local, [call("transfer_to_human", reason="Help")], escalation=True)
    first, again = [
        await agent.run("A person", user_id="ada", session_id="chat", run_id="r1") for _ in range(2)
    ]
    assert (again.output, again.finish_reason) == (first.output, "escalated")


async def test_a_second_message_is_searched_for_too_and_citations_are_kept(local, tmp_path):
    (folder := tmp_path / "help").mkdir()
    (folder / "returns.md").write_text("# Returns\n\nShoes can be returned within 30 days.")
    (folder / "delivery.md").write_text("# Delivery\n\nCouriers deliver parcels on Saturdays.")
    chat, _, model = desk(local, ["It ...depends.", "Within 30 days [1]."], knowledge=folder)
    async with following(chat) as client:
        await chat.send("Can shoes be returned?")
        await model.paused()
        await chat.send("Do couriers deliver parcels?")
        await chat.wait()
        await client.agrees_with(chat)
    assert "Saturdays" in model.heard() and "30 days" in model.heard()
    [citation] = (await chat.read()).messages[-1].citations
    assert citation.passage.source == "returns.md"
    assert client.of("run.completed")[0]["result"]["citations"] == [citation.to_public()]


async def test_a_rewind_takes_what_it_removes_out_of_the_summary(local):
    def notes(request):
        return "They own a parrot." if "parrot" in request.messages[0].text else "Nothing much."

    summarize = Summarize(model=ScriptedProvider(notes))
    options = {"middleware": [summarize], "max_history_tokens": 600}
    chat, _, model = desk(local, lambda request: "I see. " * 40, **options)
    for id, prompt in enumerate(["Hello", "I own a parrot", *["Go on"] * 10]):
        await chat.send(prompt, id=f"m{id}")
        await chat.wait()
    assert "They own a parrot." in model.heard()
    await chat.rewind("m1")
    await chat.send("Again")
    await chat.wait()
    assert "parrot" not in model.heard() and "Hello" in model.heard()


async def test_detectors_mask_what_staff_and_events_say(local):
    class Name:
        def __init__(self, start):
            self.start, self.end, self.kind = start, start + len("Grace Hopper"), "person"

    def names(text):
        return [Name(text.index("Grace Hopper"))] if "Grace Hopper" in text else []

    chat, agent, _ = desk(local, ["Yes."], security=Security(pii=Pii(detectors=[names])))
    await chat.escalate("About Grace Hopper")
    await chat.notify("Grace Hopper called.")
    await chat.take_over(by="maria")
    await chat.reply("Ask for Grace Hopper.", by="maria")
    assert (await said(chat))[-1] == ("staff", "Ask for Grace Hopper.")
    assert "Hopper" not in json.dumps({**await agent.export("ada"), "vault": None})


async def test_a_store_that_cannot_be_written_is_not_tried_for_ever(local, monkeypatch):
    tries = []

    async def full(*_):
        tries.append(1)
        raise StoreError("The disk is full.")

    monkeypatch.setattr(Stored, "hold", full)
    monkeypatch.setattr(answering, "_MOST_FAILURES", 2)
    chat, _, _ = desk(local, ["Hi."])
    await chat.send("Hello")
    await answering.drain()
    assert len(tries) == 2


async def test_a_follower_does_not_bring_a_dropped_tenant_back(location):
    async with Store(location) as root:
        chat, _, _ = desk(root.tenant("acme"), ["Hi."])
        await chat.send("Hello")
        await chat.wait()
        with pytest.raises(StoreError, match="has been dropped"):
            async with following(chat) as client:
                await client.agrees_with(chat)
                await root.drop_tenant("acme")
                await client.task
        assert await root.tenants() == []


async def test_a_search_of_the_conversation_does_not_show_the_user_a_staff_note(local):
    def model(request):
        asked = request.messages[-1].text == "Look"
        return call("search_conversation", query="fraud") if asked else "I see."

    options = {"middleware": [Summarize(ScriptedProvider(model))], "max_history_tokens": 600}
    chat, _, provider = desk(local, model, **options)
    async with following(chat) as client:
        await chat.take_over(by="maria")
        await chat.hand_back(by="maria", note="We suspect fraud by a ring.")
        for prompt in [*["word " * 100] * 5, "Look"]:
            await chat.send(prompt)
            await chat.wait()
        await client.agrees_with(chat)
    assert "by a ring" in provider.requests[-1].messages[-1].text
    assert [it["result"] for it in client.of("tool.completed")] == ['{"status": "ok"}']


async def test_a_citation_hides_personal_data_as_an_answer_does(local):
    reviews = Knowledge(store=local, untrusted=True)
    await reviews.add("review", "A fine kettle, says bob@gmail.com to ada@gmail.com")
    chat, agent, _ = desk(local, ["It is fine [1]."], knowledge=reviews)
    asked = {"user_id": "ada", "session_id": "chat", "run_id": "first"}
    shown = "A fine kettle, says b••••@gmail.com to ada@gmail.com"
    async with following(chat) as client:
        for _ in ("run", "replay"):
            result = await agent.run("Which kettle? I am ada@gmail.com", **asked)
            assert result.citations[0].passage.text == shown
        await until(lambda: client.of("run.completed"))
    assert client.of("run.completed")[0]["result"]["citations"][0]["passage"]["text"] == shown
    assert (await chat.read()).messages[-1].citations == result.citations
    assert "gmail" not in json.dumps({**await agent.export("ada"), "vault": None})
