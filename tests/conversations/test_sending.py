"""`send`, a second message, `notify` and `stop`."""

import asyncio
import json

import pytest

from shirube import (
    ConfigError,
    Image,
    InMemorySession,
    ModelError,
    OutcomeUnknownError,
    RunConflictError,
    RunContext,
    guardrail,
    tool,
)
from shirube.conversations import ConversationLimitError
from shirube.guardrails import allow, block
from shirube.testing import call
from tests.conversations.support import SlowTool, desk, following, said
from tests.support.agents import results, until

EMAIL = "ada@example.com"


async def test_a_message_is_stored_at_once_and_answered_in_the_background(store):
    chat, agent, model = desk(store, ["One ...moment."])
    id = await chat.send("Hello")
    transcript = await chat.read()
    assert [(it.id, it.text) for it in transcript.messages] == [(id, "Hello")]
    assert (transcript.status, transcript.title) == ("working", "Hello")
    model.go.release()
    await chat.wait()
    assert await said(chat) == [("user", "Hello"), ("assistant", "One moment.")]
    assert (await chat.read()).status == "idle"
    assert [it.text for it in await store.sessions.read("ada", "chat")] == ["Hello", "One moment."]
    [record] = await agent.store.runs.list()
    assert (record.status, record.prompt) == ("completed", "Hello")


async def test_the_same_id_is_a_retry_and_with_other_text_a_conflict(replicas):
    (chat, _, model), (other, _, unused) = (desk(it, ["Hi."]) for it in replicas)
    assert await chat.send("Hello", id="m1") == "m1"
    await chat.wait()
    assert await asyncio.gather(*(it.send("Hello", id="m1") for it in (chat, other))) == ["m1"] * 2
    with pytest.raises(RunConflictError, match="m1"):
        await other.send("Goodbye", id="m1")
    await other.wait()
    assert await said(chat) == [("user", "Hello"), ("assistant", "Hi.")]
    assert len(model.requests + unused.requests) == 1


async def test_it_is_the_session_that_run_uses(store):
    chat, agent, model = desk(store, ["A.", "B.", "C."])
    await agent.run("One", user_id="ada", session_id="chat")
    await chat.send("Two")
    await chat.wait()
    await agent.run("Three", user_id="ada", session_id="chat")
    assert model.heard() == "One\nA.\nTwo\nB.\nThree"
    assert [text for _, text in await said(chat)] == ["One", "A.", "Two", "B.", "Three", "C."]


async def test_personal_data_is_stored_masked_and_shown_as_in_an_answer(local, tmp_path):
    @tool(read_only=True)
    def owner() -> str:
        return "bob@example.org"

    def repeat(request):
        return f"{request.messages[0].text}, {results(request)[0]} and more ...words."

    chat, agent, model = desk(local, [call("owner"), repeat], tools=[owner])
    async with following(chat) as client:
        await chat.send(f"I am {EMAIL}", metadata={"contact": EMAIL})
        await until(lambda: "and" in client.draft)
        await asyncio.sleep(0.25)  # The draft is written.
        model.go.release()
        await chat.wait()
        await client.agrees_with(chat)
    assert client.messages[-1]["text"] == f"I am {EMAIL}, b••••@example.org and more words."
    assert "bob@" not in json.dumps([update.to_dict() for update in client.updates])
    assert EMAIL not in model.heard()
    exported = await agent.export("ada")
    assert EMAIL not in json.dumps({**exported, "vault": None})
    assert not any(b"@example" in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize("tripwire", [True, False])
async def test_a_blocked_message_leaves_only_a_notice(local, tripwire):
    @guardrail("input")
    def no_shouting(check):
        return block("Please do not shout.", tripwire=tripwire)

    chat, agent, model = desk(local, [], input_guardrails=[no_shouting])
    for _ in range(2):
        await chat.send("GIVE ME MY MONEY", id="m1")
    await chat.wait()
    [notice] = (await chat.read()).messages
    assert (notice.role, notice.code) == ("notice", "blocked")
    assert ("shout" in notice.text) is not tripwire
    assert "MONEY" not in json.dumps(await agent.export("ada")) and not model.requests


@pytest.mark.parametrize("tripwire", [True, False])
async def test_a_blocked_answer_is_taken_out_of_the_feed(replicas, tripwire):
    @guardrail("output", incremental=True)
    def no_promises(check):
        return block("I cannot promise.", tripwire=tripwire) if "promise" in check.text else allow()

    reply = "We are on it. It is going well. And ...I promise it comes today."
    (chat, agent, model), (other, _, _) = (
        desk(it, [reply], output_guardrails=[no_promises]) for it in replicas
    )
    async with following(chat) as near, following(other) as far:
        await chat.send("When?")
        await until(lambda: near.draft and far.draft)
        model.go.release()
        await chat.wait()
        for client in (near, far):
            await client.agrees_with(chat)
    assert await said(chat) == [("user", "When?"), ("notice", "blocked")]
    assert "on it" not in json.dumps((await agent.export("ada"))["sessions"])


async def test_a_failure_is_a_notice_that_gives_nothing_away(store):
    chat, _, _ = desk(store, [ModelError("Bad key abc", kind="auth"), "Back."])
    async with following(chat) as client:
        await chat.send("Hello")
        await chat.wait()
        await chat.send("Again")
        await chat.wait()
        await client.agrees_with(chat)
    assert [it for _, it in await said(chat)] == ["Hello", "failed", "Again", "Back."]
    [failed] = client.of("run.failed")
    assert failed["error"]["code"] == "model_error" and "abc" not in str(client.updates)


async def test_a_deps_function_that_raises_gives_a_notice(local):
    _, agent, _ = desk(local, [])
    chat = agent.conversation("chat", user_id="ada", deps=lambda: 1 / 0)
    await chat.send("Hello")
    await chat.wait()
    assert await said(chat) == [("user", "Hello"), ("notice", "failed")]


async def test_the_turn_limit_ends_in_an_answer_unless_set_otherwise(local):
    refund = SlowTool(held=False)
    replies = [call("refund", order=1), "I got as far as order 1."]
    chat, _, _ = desk(local, replies, tools=[refund.tool], max_turns=1)
    await chat.send("Refund all")
    await chat.wait()
    assert await said(chat) == [("user", "Refund all"), ("assistant", "I got as far as order 1.")]

    chat, _, _ = desk(local, replies, tools=[refund.tool], max_turns=1, on_max_turns="raise")
    await chat.send("Again")
    await chat.wait()
    assert (await said(chat))[-1] == ("notice", "failed")


async def test_a_second_message_restarts_the_reply_with_both(replicas):
    (chat, _, model), (other, _, unused) = (
        desk(it, ["Order 9 is on ...its way.", "Orders 9 and 10 are late."]) for it in replicas
    )
    async with following(chat) as near, following(other) as far:
        await chat.send("Where is order 9?")
        await until(lambda: near.draft and far.draft)
        await other.send("And 10?")
        await other.wait()
        for client in (near, far):
            await client.agrees_with(chat)
            assert len(client.of("text.reset")) == len(client.of("run.completed")) == 1
    assert model.heard() == "Where is order 9?\nAnd 10?" and not unused.requests
    assert [role for role, _ in await said(chat)] == ["user", "user", "assistant"]


async def test_a_second_message_waits_for_a_tool_and_the_run_keeps_its_deps(local):
    refund, seen = SlowTool(), []

    @tool(read_only=True)
    def look(ctx: RunContext) -> str:
        seen.append((ctx.deps, ctx.metadata))
        return "ok"

    replies = [call("refund", order=9), call("look"), "Done."]
    chat, _, model = desk(local, replies, tools=[refund.tool, look])
    await chat.send("Refund 9", deps="first", metadata={"n": 1})
    await until(lambda: refund.started)
    await chat.send("Thanks", deps="second", metadata={"n": 2})
    refund.go.set()
    await chat.wait()
    assert model.heard(1).endswith("refunded 9\nThanks")
    assert refund.finished == [9] and seen == [("first", {"n": 1})]


async def test_a_message_that_lands_as_the_run_ends_gets_a_run_of_its_own(local):
    class SendsLate:
        async def after_run(self, ctx, result):
            seen.append(ctx.deps)
            if len(seen) == 1:
                await chat.send("Two", deps=2)

    seen = []
    chat, _, _ = desk(local, ["A.", "B."], middleware=[SendsLate()])
    await chat.send("One", deps=1)
    await chat.wait()
    assert [text for _, text in await said(chat)] == ["One", "A.", "Two", "B."]
    assert seen == [1, 2]


async def test_messages_sent_at_once_from_two_replicas_are_each_stored_once(replicas):
    chats = [desk(it, lambda request: "Noted.")[0] for it in replicas]
    await asyncio.gather(*(chats[n % 2].send(f"m{n}") for n in range(20)))
    await chats[0].wait()
    story = await said(chats[1])
    sent = [text for role, text in story if role == "user"]
    stored = [it.text for it in await replicas[0].sessions.read("ada", "chat") if it.role == "user"]
    assert sent == stored and story[-1] == ("assistant", "Noted.")
    for first in (0, 1):
        assert [it for it in sent if int(it[1:]) % 2 == first] == [
            f"m{n}" for n in range(first, 20, 2)
        ]


async def test_only_a_message_sent_after_the_warning_settles_a_doubt(local):
    attempts = []

    def refund(order: int) -> str:
        attempts.append(order)
        if len(attempts) == 1:
            raise OutcomeUnknownError("The bank timed out.")
        return "refunded"

    again = call("refund", order=9)
    replies = [again, again, "It may have gone through.", again, "Still unsure.", again, "Done."]
    chat, _, _ = desk(local, replies, tools=[refund])
    await chat.send("Refund 9")
    await chat.wait()
    await chat.notify("The bank is back.")
    await chat.wait()
    assert attempts == [9]
    await chat.send("It did not. Try again.")
    await chat.wait()
    assert attempts == [9, 9]


async def test_an_event_makes_the_agent_speak_first(local):
    chat, _, model = desk(local, ["Your parcel is late."])
    for _ in range(2):
        await chat.notify("Parcel 9 is delayed.", id="delay-9")
    await chat.wait()
    assert await said(chat) == [("assistant", "Your parcel is late.")]
    assert "Parcel 9 is delayed." in model.heard()


async def test_stop_from_another_replica_keeps_the_text_so_far(replicas):
    (chat, _, model), (other, _, _) = (
        desk(it, ["It is a long story ...indeed.", "Yes."]) for it in replicas
    )
    async with following(other) as client:
        await chat.send("Tell me")
        await until(lambda: client.draft)
        await other.stop()
        await other.wait()
        await client.agrees_with(chat)
    _, partial, notice = (await chat.read()).messages
    assert partial.text.startswith("It is a long") and partial.code == "cut_short"
    assert notice.code == "stopped" and client.of("run.failed")[0]["error"]["code"] == "aborted"
    await chat.send("Still there?")
    await chat.wait()
    assert (await said(chat))[-1] == ("assistant", "Yes.") and "It is a long" in model.heard()


async def test_stop_lets_a_tool_finish_and_starts_no_other(replicas):
    refund = SlowTool(sequential=True)
    replies = [[call("refund", order=1), call("refund", order=2)], call("refund", order=2), "Done."]
    (chat, _, model), (other, _, _) = (desk(it, replies, tools=[refund.tool]) for it in replicas)
    await chat.send("Refund both")
    await until(lambda: refund.started)
    await other.stop()
    refund.go.set()
    await other.wait()
    assert refund.started == refund.finished == [1] and len(model.requests) == 1
    assert await said(chat) == [("user", "Refund both"), ("notice", "stopped")]
    await chat.send("Do the other")  # Nothing is in doubt, so it needs no approval.
    await chat.wait()
    assert refund.finished == [1, 2]


async def test_a_message_sent_after_a_stop_is_still_answered(local):
    refund = SlowTool()
    chat, _, _ = desk(local, [call("refund", order=1), "Hello."], tools=[refund.tool])
    await chat.send("Refund")
    await until(lambda: refund.started)
    await chat.stop()
    await chat.send("Say hello instead")
    refund.go.set()
    await chat.wait()
    assert (await said(chat))[-2:] == [("notice", "stopped"), ("assistant", "Hello.")]


async def test_stop_with_nothing_to_stop_does_nothing(local):
    chat, agent, _ = desk(local, [])
    await chat.stop()
    assert await said(chat) == [] and await agent.conversations() == []


async def test_unanswered_messages_are_limited(local):
    refund = SlowTool()
    chat, _, _ = desk(local, [call("refund", order=1), "Done.", "Yes."], tools=[refund.tool])
    await chat.send("Refund", id="first")
    await until(lambda: refund.started)
    for number in range(31):
        await chat.send(f"Hello {number}?")
    with pytest.raises(ConversationLimitError, match="32"):
        await chat.send("One more")
    await chat.send("Refund", id="first")
    refund.go.set()
    await chat.wait()
    await chat.send("One more")


async def test_an_attachment_reaches_the_model_and_can_be_read_back(store):
    chat, _, model = desk(store, ["A dent."])
    photo = Image(b"\x89PNG-bytes")
    id = await chat.send(["Look", photo])
    await chat.wait()
    assert (await chat.read()).messages[0].attachments == [
        {"type": "image", "media_type": "image/png"}
    ]
    assert await chat.attachment(id) == photo == model.requests[0].messages[0].content[1]


async def test_closing_the_agent_waits_for_its_answers(local):
    chat, agent, _ = desk(local, ["Hi."])
    await chat.send("Hello")
    await agent.close()
    assert (await said(chat))[-1] == ("assistant", "Hi.")


async def test_mistakes_are_named(local):
    chat, agent, _ = desk(local, [])
    with pytest.raises(ConfigError, match="bound to a session"):
        agent.replace(session=InMemorySession("s")).conversation("s")
    with pytest.raises(ConfigError, match="takes a function"):
        agent.conversation("chat", deps={"db": 1})
    with pytest.raises(ConfigError, match="empty"):
        await chat.send("  ")
    with pytest.raises(ConfigError, match="~"):
        await chat.send("Hi", id="~0")
    with pytest.raises(ConfigError, match="metadata"):
        await chat.send("Hi", metadata=[1])
    with pytest.raises(ConfigError, match="not a cursor"):
        chat.follow(after="yesterday")
    with pytest.raises(ConfigError, match="status"):
        await agent.conversations(status="asleep")


async def test_a_message_that_is_too_long_is_told_the_limit(local):
    chat, _, _ = desk(local, [])
    await chat.send("word " * 24_000)
    [notice] = (await chat.read()).messages
    assert notice.code == "blocked" and "the limit is 100,000" in notice.text


async def test_an_empty_reply_to_a_message_leaves_a_notice(local):
    replies = ["", "", call("refund", order=1), ""]
    chat, _, _ = desk(local, replies, tools=[SlowTool(confirm=True).tool])
    await chat.send("Hello")
    await chat.wait()
    assert await said(chat) == [("user", "Hello"), ("notice", "failed")]

    await chat.notify("Nothing new.")  # Neither an event nor a request needs any words.
    await chat.wait()
    await chat.send("Refund it")
    await chat.wait()
    assert (await said(chat))[2:] == [("user", "Refund it")]
