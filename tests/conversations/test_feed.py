"""`follow` and `read`: what a client is told, from any cursor and in any process."""

import asyncio
import contextlib
import random

import pytest

from shirube import Agent, ModelError, tool
from shirube.conversations import ConversationLimitError
from shirube.store.database import Statement
from shirube.testing import Reply, ScriptedProvider, call
from tests.conversations.support import Client, SlowTool, desk, following, said
from tests.support.agents import until


@tool(read_only=True)
def find(order: int) -> str:
    return "shipped"


async def test_a_turn_is_told_in_order_with_the_events_of_a_stream(store):
    chat, _, _ = desk(store, [Reply("Looking.", [call("find", order=9)]), "Shipped."], tools=[find])
    async with following(chat) as client:
        await chat.read()
        await chat.send("Where is 9?")
        await until(lambda: len(client.of("status.changed")) == 2)
    assert [it.type for it in client.updates if it.type != "text.streamed"] == [
        *("message.added", "status.changed", "run.started"),
        *("message.added", "model.called", "tool.started", "tool.completed"),
        *("message.added", "model.called", "run.completed", "status.changed"),
    ]
    assert "".join(it["delta"] for it in client.of("text.streamed")) == "Looking.Shipped."
    assert [it["turn"] for it in client.of("model.called")] == [1, 2]
    assert client.of("tool.completed")[0]["result"] == "shipped"
    [completed] = client.of("run.completed")
    assert (completed["result"]["output"], completed["result"]["usage"]["input_tokens"]) == (
        "Shipped.",
        20,
    )
    cursors = [update.cursor for update in client.updates]
    assert cursors == sorted(set(cursors))


async def test_every_cursor_of_a_finished_conversation_resumes_to_the_same_end(replicas):
    replies = [Reply("I will ...look it up.", [call("find", order=9)]), "It has been ...shipped."]
    (chat, _, model), (other, _, _) = (desk(it, replies, tools=[find]) for it in replicas)
    async with following(chat) as stayed:
        await chat.send("Where is 9?")
        for pause in (1, 2):
            await model.paused(pause)
            await until(lambda: stayed.draft)
            model.go.release()
        await chat.wait()
        await stayed.agrees_with(chat)
    assert await other._stored.db.read(Statement("SELECT * FROM drafts")) == [[]]
    for dropped_at in range(1, len(stayed.updates)):
        client = Client()
        for update in stayed.updates[:dropped_at]:
            client.take(update)
        async with contextlib.aclosing(other.follow(after=client.cursor)) as updates:
            while client.cursor != stayed.cursor:
                client.take(await anext(updates))
        assert (client.messages, client.draft) == (stayed.messages, "")
        assert [(it.type, it.data) for it in client.updates if it.type != "text.streamed"] == [
            (it.type, it.data) for it in stayed.updates if it.type != "text.streamed"
        ]


async def test_a_client_that_keeps_dropping_between_replicas_misses_nothing(replicas):
    answer = "...".join(f"word{number} " for number in range(30)) + "end."
    (chat, _, model), (other, _, unused) = (desk(it, [answer]) for it in replicas)
    rng, client = random.Random(0), Client()

    async def speak():
        for _ in range(29):
            await asyncio.sleep(0.02)
            model.go.release()

    await chat.send("Count")
    speaking = asyncio.create_task(speak())
    while not client.of("run.completed"):
        replica = rng.choice([chat, other])
        async with contextlib.aclosing(replica.follow(after=client.cursor)) as updates:
            for _ in range(rng.randint(1, 2)):
                if not client.of("run.completed"):
                    client.take(await anext(updates))
    await speaking
    assert "".join(it["delta"] for it in client.of("text.streamed")) == answer.replace("...", "")
    assert [it["role"] for it in client.messages] == ["user", "assistant"]
    assert len(model.requests + unused.requests) == 1


async def test_a_reload_in_mid_reply_gets_the_text_from_its_start(replicas):
    (chat, _, model), (other, _, _) = (desk(it, ["It is on ...its way."]) for it in replicas)
    await chat.send("Where?")
    await model.paused()
    async with following(other, after=(await other.read()).cursor) as client:
        await until(lambda: client.draft.startswith("It is"))
        model.go.release()
        await until(lambda: client.messages)
    assert [it["text"] for it in client.messages] == ["It is on its way."]


async def test_a_replay_has_whole_messages_and_no_deltas(local):
    chat, _, _ = desk(local, ["One two three."])
    await chat.send("Count")
    await chat.wait()
    async with following(chat) as client:
        await client.agrees_with(chat)
    assert not client.of("text.streamed")


async def test_a_model_that_is_retried_takes_its_text_back(replicas):
    broken = Reply("Half of an ...answer", error=ModelError("Gone", kind="connection"))
    (chat, _, model), (other, _, _) = (desk(it, [broken, "A whole ...one."]) for it in replicas)
    async with following(chat) as near, following(other) as far:
        await chat.send("Hi")
        for start in ("Half", "A"):
            await until(lambda start=start: all(it.draft.startswith(start) for it in (near, far)))
            model.go.release()
        await chat.wait()
        for client in (near, far):
            await client.agrees_with(chat)
    assert await said(chat) == [("user", "Hi"), ("assistant", "A whole one.")]


async def test_plain_runs_reach_followers_even_when_they_fail(replicas):
    (_, agent, _), (other, _, _) = (
        desk(it, ["Hi.", ModelError("No", kind="auth")]) for it in replicas
    )
    async with following(other) as client:
        await agent.run("Hello", user_id="ada", session_id="chat")
        with pytest.raises(ModelError):
            await agent.run("Again", user_id="ada", session_id="chat")
        await client.agrees_with(other)
    assert [it for _, it in await said(other)] == ["Hello", "Hi.", "Again", "failed"]


@pytest.mark.parametrize("outcome", ["approved", "denied", "withdrawn"])
async def test_a_decision_arrives_on_the_feed_wherever_it_was_made(replicas, outcome):
    refund = SlowTool(held=False, require_approval=True)
    chat, _, _ = desk(replicas[0], [call("refund", order=9), "I have asked."], tools=[refund.tool])
    _, office, _ = desk(replicas[1], ["It is settled."], tools=[refund.tool])
    async with following(chat) as client:
        await chat.send("Refund 9")
        await chat.wait()
        [request] = (await chat.read()).pending
        assert request.arguments == {"order": 9}
        decide = {"approved": office.approve, "denied": office.deny, "withdrawn": office.withdraw}
        await decide[outcome](request.id)
        await client.agrees_with(chat)
    assert [it["request"]["id"] for it in client.of("approval.requested")] == [request.id]
    assert client.of("request.closed") == [{"id": request.id, "outcome": outcome}]
    answer = [] if outcome == "withdrawn" else [("assistant", "It is settled.")]
    assert (await said(chat))[2:] == [("notice", outcome), *answer]
    assert len(client.of("run.started")) == len(client.of("run.completed"))
    assert not (await chat.read()).pending


async def test_a_confirmation_returns_at_once_and_its_answer_is_streamed(local):
    refund = SlowTool(confirm=True)
    replies = [call("refund", order=9), "Are you sure?", "It is ...refunded."]
    chat, agent, model = desk(local, replies, tools=[refund.tool])
    await chat.send("Refund 9")
    await chat.wait()
    [request] = (await chat.read()).pending
    with pytest.raises(Exception, match="no pending request"):
        await agent.conversation("other", user_id="ada").confirm(request.id)
    async with following(chat) as client:
        await chat.confirm(request.id)
        assert not (await chat.read()).pending
        refund.go.set()
        await until(lambda: client.draft.startswith("It"))
        model.go.release()
        await chat.wait()
        await client.agrees_with(chat)
    assert refund.finished == [9] and (await said(chat))[-1] == ("assistant", "It is refunded.")


async def test_a_handoff_shows_who_answers_and_hides_the_transfer(local):
    billing = Agent("billing", provider=ScriptedProvider(["Paid."]))
    chat, _, _ = desk(local, [call("transfer_to_billing")], handoffs=[billing])
    async with following(chat) as client:
        await chat.send("My bill?")
        await chat.wait()
        await client.agrees_with(chat)
    assert client.of("handoff.started") == [{"from_agent": "desk", "to_agent": "billing"}]
    assert client.messages[-1]["author"] == "billing" and not client.of("tool.started")


async def test_tool_details_can_be_left_out(local):
    chat, agent, _ = desk(local, [call("find", order=9), "Done."], tools=[find])
    await chat.send("Where?")
    await chat.wait()
    async with following(agent.conversation("chat", user_id="ada", tool_details=False)) as client:
        await client.agrees_with(chat)
    assert client.of("tool.started")[0]["arguments"] == "{}"
    assert "shipped" not in str(client.updates)


async def test_a_long_conversation_is_read_in_pages_and_replayed_whole(local):
    chat, agent, _ = desk(local, lambda request: "Yes.")
    for number in range(70):
        await chat.send(f"Sent {number}")
        await chat.wait()
        if number % 7 == 0:
            await agent.run(f"Run {number}", user_id="ada", session_id="chat")
    whole = (await chat.read(limit=1000)).messages
    pages = [await chat.read(limit=33)]
    while pages[0].earlier:
        pages.insert(0, await chat.read(before=pages[0].earlier, limit=33))
    assert [it for page in pages for it in page.messages] == whole and len(whole) == 160
    async with following(chat) as client:
        await client.agrees_with(chat)


async def test_followers_are_limited_for_each_user(local):
    chat, agent, _ = desk(local, [])
    async with contextlib.AsyncExitStack() as stack:
        for number in range(32):
            await stack.enter_async_context(
                following(agent.conversation(f"c{number}", user_id="ada"))
            )
        with pytest.raises(ConversationLimitError, match="32"):
            chat.follow()
        await agent.conversation("chat", user_id="bob").follow().aclose()
    await chat.follow().aclose()


async def test_one_query_serves_all_idle_followers(local):
    _, agent, _ = desk(local, [])
    async with contextlib.AsyncExitStack() as stack:
        for number in range(200):
            await stack.enter_async_context(
                following(agent.conversation("c", user_id=f"u{number}"))
            )
        await agent.conversation("c").read()
        await asyncio.sleep(0.2)
        before = local._db.round_trips
        await asyncio.sleep(0.2)
        assert local._db.round_trips - before <= 11


async def test_nobody_reads_another_users_conversation_of_the_same_name(store):
    chat, agent, _ = desk(store, ["Hi."])
    id = await chat.send("Secret")
    await chat.wait()
    for stranger in (agent.conversation("chat", user_id="bob"), agent.conversation("chat")):
        assert await said(stranger) == [] and await stranger.info() is None
        with pytest.raises(Exception, match="no message"):
            await stranger.rewind(id)
        await stranger.delete()
    assert await agent.conversations(user_id="bob") == [] and len(await said(chat)) == 2
