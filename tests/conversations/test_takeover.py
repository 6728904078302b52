"""A person joins a conversation, and leaves it."""

import asyncio
import json

import pytest

from shirube import Agent, ConfigError, RunConflictError, Tracing, tool
from shirube.testing import Reply, ScriptedProvider, call
from tests.conversations.support import SlowTool, desk, following, said
from tests.support.agents import until

TRANSFER = Reply("I will get someone.", [call("transfer_to_human", reason="A large refund")])


async def test_the_whole_way_from_the_models_request_to_the_hand_back(replicas):
    events = []
    chat, _, model = desk(
        replicas[0],
        [TRANSFER, "You are welcome."],
        escalation=True,
        tracing=Tracing(on_event=events.append),
    )
    staff, office, _ = desk(replicas[1], [])
    async with following(chat) as client:
        await chat.send("Refund everything")
        await chat.wait()
        await chat.send("Anyone?")
        [waiting] = await office.conversations(status="waiting_for_staff")
        assert (waiting.id, waiting.user_id, waiting.reason) == ("chat", "ada", "A large refund")
        assert waiting.waited >= 0
        await staff.take_over(by="u17", name="Maria")
        await staff.reply("Write to maria@shop.example.", by="u17")
        assert (await chat.read()).staff == "Maria" and (await chat.info()).staff == "u17"
        await staff.hand_back(by="u17", note="Refunded by hand.")
        await chat.send("Thanks")
        await chat.wait()
        await client.agrees_with(chat)
    assert await said(chat) == [
        ("user", "Refund everything"),
        ("assistant", "I will get someone."),
        ("notice", "escalated"),
        ("user", "Anyone?"),
        ("notice", "staff_joined"),
        ("staff", "Write to maria@shop.example."),
        ("notice", "staff_left"),
        ("user", "Thanks"),
        ("assistant", "You are welcome."),
    ]
    assert [it["status"] for it in client.of("status.changed")] == [
        *("working", "waiting_for_staff", "with_staff", "idle", "working", "idle")
    ]
    heard = model.heard()
    assert all(part in heard for part in ("Anyone?", "Maria", "Write to [EMAIL_", "by hand"))
    assert "u17" not in str(client.updates) and "by hand" not in str(client.updates)
    assert "maria@" not in json.dumps({**await office.export("ada"), "vault": None})
    [paged] = [it for it in events if it.type == "escalation.requested"]
    assert (paged.user_id, paged.session_id, paged.reason) == ("ada", "chat", "A large refund")


async def test_a_plain_run_can_escalate_and_is_then_refused(store):
    chat, agent, model = desk(store, [TRANSFER, "Back."], escalation=True)
    result = await agent.run("A person, please", user_id="ada", session_id="chat")
    assert result.finish_reason == "escalated" and result.output
    assert "escalation.requested" in [event.type for event in result.events]
    with pytest.raises(RunConflictError, match="staff"):
        await agent.run("Hello?", user_id="ada", session_id="chat")
    await chat.take_over(by="maria")
    await chat.reply("Sorted.", by="maria")
    await chat.hand_back(by="maria")
    await agent.run("Thanks", user_id="ada", session_id="chat")
    assert "Sorted." in model.heard() and "Hello?" not in model.heard()
    assert model.heard().endswith("Thanks") and ("notice", "failed") not in await said(chat)


async def test_the_tool_is_offered_only_where_a_person_could_join(local):
    def offered(request):
        return ",".join(tool.name for tool in request.tools) or "none"

    billing = Agent("billing", provider=ScriptedProvider([offered]))
    _, agent, _ = desk(
        local, [offered, call("transfer_to_billing")], escalation=True, handoffs=[billing]
    )
    assert (await agent.run("Hi", user_id="ada")).output == "transfer_to_billing"
    assert (await agent.run("Hi", session_id="chat")).output == "transfer_to_human"
    with pytest.raises(ConfigError, match="transfer_to_human"):
        agent.replace(tools=[tool(lambda: "", name="transfer_to_human")])


async def test_of_two_staff_one_gets_it_and_can_be_replaced(replicas):
    chats = [desk(it, [])[0] for it in replicas]
    await chats[0].escalate("Help")
    names = ["maria", "noor"]
    tries = (chat.take_over(by=name) for chat, name in zip(chats, names, strict=True))
    outcomes = await asyncio.gather(*tries, return_exceptions=True)
    [loser] = [n for n, it in zip(names, outcomes, strict=True) if isinstance(it, RunConflictError)]
    for refused in (chats[0].reply("Hi", by=loser), chats[0].hand_back(by=loser)):
        with pytest.raises(RunConflictError, match="has this conversation"):
            await refused
    await chats[0].take_over(by=loser, force=True)
    await chats[1].reply("Hi", by=loser, id="r1")
    await chats[0].reply("Hi", by=loser, id="r1")
    assert (await said(chats[0]))[-2:] == [("notice", "staff_joined"), ("staff", "Hi")]


@pytest.mark.parametrize("live", [True, False], ids=["send", "run"])
async def test_after_take_over_the_agent_says_nothing_and_starts_no_tool(replicas, live):
    refund = SlowTool(held=False)
    replies = [Reply("I will refund ...it now.", [call("refund", order=9)])]
    (chat, agent, model), (staff, _, _) = (
        desk(it, replies, tools=[refund.tool]) for it in replicas
    )
    async with following(chat) as client:
        running = asyncio.create_task(
            chat.send("Refund") if live else agent.run("Refund", user_id="ada", session_id="chat")
        )
        await model.paused()
        await staff.take_over(by="maria")
        model.go.release()
        result = await running
        await chat.wait()
        await client.agrees_with(chat)
    assert {*await said(chat)} == {("user", "Refund"), ("notice", "staff_joined")}
    assert not refund.started and (live or result.finish_reason == "escalated")


@pytest.mark.parametrize("live", [True, False], ids=["send", "run"])
async def test_take_over_lets_a_tool_finish_but_not_the_next_begin(replicas, live):
    refund = SlowTool(sequential=True)
    replies = [[call("refund", order=1), call("refund", order=2)]]
    (chat, agent, model), (staff, _, _) = (
        desk(it, replies, tools=[refund.tool]) for it in replicas
    )
    running = asyncio.create_task(
        chat.send("Refund") if live else agent.run("Refund", user_id="ada", session_id="chat")
    )
    await until(lambda: refund.started)
    await staff.take_over(by="maria")
    await staff.reply("Hello.", by="maria")
    refund.go.set()
    await running
    await chat.wait()
    assert refund.started == refund.finished == [1] and len(model.requests) == 1


async def test_an_approved_call_runs_with_no_model_call_while_with_staff(local):
    refund = SlowTool(held=False, require_approval=True)
    chat, agent, model = desk(
        local, [call("refund", order=9), "Asked.", "Yes."], tools=[refund.tool]
    )
    await chat.send("Refund 9")
    await chat.wait()
    await chat.take_over(by="maria")
    [request] = await agent.pending_approvals()
    result = await agent.approve(request.id, by="maria")
    assert refund.finished == [9] and len(model.requests) == 2
    assert result.finish_reason == "escalated" and (await chat.read()).status == "with_staff"
    await chat.hand_back(by="maria")
    await chat.send("Done?")
    await chat.wait()
    assert "refunded 9" in model.heard()


async def test_with_no_taker_the_user_is_told_and_the_agent_is_back(replicas):
    chat, _, _ = desk(replicas[0], ["I can help."], escalation_timeout=0.2)
    async with following(chat) as client:
        await chat.escalate("Help")
        await chat.send("Where is order 9?")
        await until(lambda: client.of("run.completed"))
    assert (await said(chat))[-2:] == [("notice", "nobody_available"), ("assistant", "I can help.")]


@pytest.mark.parametrize("way", ["read", "list", "run", "take"])
async def test_an_overdue_request_ends_for_whoever_comes_next(local, way):
    chat, agent, _ = desk(local, ["Hi."], escalation_timeout=0.01)
    await chat.escalate("Help")
    await asyncio.sleep(0.03)
    if way == "list":
        assert await agent.conversations(status="waiting_for_staff") == []
    elif way == "run":
        assert (await agent.run("Hi", user_id="ada", session_id="chat")).output == "Hi."
    elif way == "take":
        with pytest.raises(RunConflictError, match="not waiting"):
            await chat.take_over(by="maria", escalated_only=True)
    assert (await said(chat))[:2] == [("notice", "escalated"), ("notice", "nobody_available")]


async def test_staff_who_have_gone_do_not_keep_the_user_waiting(local):
    chat, _, _ = desk(local, ["I can help."], escalation_timeout=0.1)
    await chat.take_over(by="maria")
    await asyncio.sleep(0.15)
    assert (await chat.read()).status == "with_staff"
    await chat.take_over(by="noor")
    await chat.send("Hello?")
    async with following(chat) as client:
        await until(lambda: client.of("run.completed"))
    assert (await said(chat))[-2:] == [("notice", "nobody_available"), ("assistant", "I can help.")]


@pytest.mark.parametrize("who", ["user", "staff"])
async def test_either_side_can_call_the_request_off(local, who):
    chat, _, _ = desk(local, ["Here."])
    await chat.escalate()
    await chat.send("Never mind")
    await (chat.cancel_escalation() if who == "user" else chat.hand_back(by="maria"))
    await chat.wait()
    assert (await said(chat))[-2:] == [("notice", "escalation_cancelled"), ("assistant", "Here.")]


async def test_the_queue_has_the_longest_wait_first(store):
    _, agent, _ = desk(store, ["Hi."])
    for user in ("carl", "ada", "bob"):
        await agent.conversation("chat", user_id=user).escalate(f"{user}@example.com is cross")
    await agent.conversation("chat", user_id="carl").send("Hello?")
    await agent.conversation("chat", user_id="ada").take_over(by="maria")
    await agent.run("No session", user_id="ada")
    queue = await agent.conversations(status=("waiting_for_staff", "with_staff"))
    assert [(it.user_id, it.staff) for it in queue] == [
        ("carl", None),
        ("ada", "maria"),
        ("bob", None),
    ]
    assert queue[0].reason == "c••••@example.com is cross"
    assert [it.id for it in await agent.conversations(user_id="ada")] == ["chat"]
    assert len(await agent.conversations(limit=2)) == 2


async def test_staff_reads_are_recorded_and_end_with_the_escalation(local):
    chat, agent, _ = desk(local, ["Hi."])
    await chat.escalate("Help")
    await chat.read()
    await chat.read(by="maria")
    async with following(chat, by="noor") as staff:
        await until(lambda: staff.messages)
        await chat.cancel_escalation()
        await chat.send("Private")
        await staff.task
    assert "Private" not in str(staff.updates) and staff.status == "idle"
    assert [update async for update in chat.follow(by="maria")] == []
    assert [it.by for it in await chat.staff_reads()] == ["maria", "noor", "maria"]
    assert len((await agent.export("ada"))["staff_reads"]) == 3
