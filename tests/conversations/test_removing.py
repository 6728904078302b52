"""Rewind, titles, ratings and delete, and what the store's upkeep does to a conversation."""

import json

import pytest

from shirube import (
    ConfigError,
    GraphRuntime,
    OutcomeUnknownError,
    RunConflictError,
    Store,
    tool,
)
from shirube.conversations import UnknownMessageError
from shirube.store import copy_store, migrations
from shirube.store.database import Statement
from shirube.testing import call
from tests.conversations.support import SlowTool, desk, following, said
from tests.support.agents import until
from tests.support.stores import VAULT_KEY


async def talk(chat, *prompts):
    for prompt in prompts:
        await chat.send(prompt, id=prompt)
        await chat.wait()


async def test_a_rewind_and_a_send_edit_a_message_on_every_replica(replicas):
    (chat, _, model), (other, _, _) = (desk(it, ["A.", "B.", "C.", "D."]) for it in replicas)
    async with following(other) as client:
        await talk(chat, "One", "Two", "Three")
        await other.rewind("Two")
        await chat.send("Deux", id="Two")
        await chat.wait()
        await client.agrees_with(chat)
    assert model.heard() == "One\nA.\nDeux"
    assert [text for _, text in await said(chat)] == ["One", "A.", "Deux", "D."]
    async with following(other) as replay:
        await replay.agrees_with(chat)


async def test_a_plain_runs_prompt_can_be_taken_back_from_before_the_window(local):
    chat, agent, model = desk(local, lambda request: "Yes. " * 30, max_history_tokens=150)
    for number in range(8):
        await agent.run(f"Question {number}", user_id="ada", session_id="chat")
    await chat.rewind((await chat.read()).messages[2].id)
    result = await agent.run("Again", user_id="ada", session_id="chat")
    assert [it.text for it in model.requests[-1].messages if it.role == "user"] == [
        "Question 0",
        "Again",
    ]
    assert len(result.messages) == 4


async def test_the_model_is_still_told_of_side_effects_however_often_it_is_rewound(local):
    refund = SlowTool(held=False)
    look = tool(lambda: "a secret shelf", name="look", read_only=True)
    replies = ["A.", [call("refund", order=9), call("look")], "Refunded.", "B.", "C."]
    chat, _, model = desk(local, replies, tools=[refund.tool, look])
    await talk(chat, "Hello", "Please pay me back")
    for taken_back in ("Please pay me back", "Hello"):
        await chat.rewind(taken_back)
        await talk(chat, f"After {taken_back[0]}")
        assert model.heard().count("refunded 9") == 1
        assert "pay me" not in model.heard() and "shelf" not in model.heard()
    assert await said(chat) == [("user", "After H"), ("assistant", "C.")]


async def test_a_doubt_outlasts_a_rewind(local):
    attempts = []

    def refund(order: int) -> str:
        attempts.append(order)
        raise OutcomeUnknownError("The bank timed out.")

    again = call("refund", order=9)
    chat, _, _ = desk(local, [again, again, "Unsure.", again, "Unsure."], tools=[refund])
    await talk(chat, "Refund 9")
    await chat.rewind("Refund 9")
    await talk(chat, "Refund 9")
    assert attempts == [9]


async def test_requests_notes_facts_and_ratings_go_with_the_part_taken_back(local):
    refund, graph = SlowTool(require_approval=True), GraphRuntime(extractor="rules")
    replies = ["Noted.", call("refund", order=9), "Asked."]
    chat, agent, _ = desk(local, replies, tools=[refund.tool], memory=True, graph=graph)
    await talk(chat, "I work at Acme.", "I live in Lisbon.")
    await graph.flush()
    await chat.rate((await chat.read()).messages[-1].id, -1)
    async with following(chat) as client:
        await client.agrees_with(chat)
        await chat.rewind("I live in Lisbon.")
        await client.agrees_with(chat)
    assert [it["outcome"] for it in client.of("request.closed")] == ["withdrawn"]
    assert await agent.pending_approvals() == [] and await chat.ratings() == []
    assert await said(chat) == [("user", "I work at Acme."), ("assistant", "Noted.")]
    notes = json.dumps(await agent.memory.export(user_id="ada"))
    assert "Acme" in notes and "Lisbon" not in notes
    assert [fact.object for fact in await graph.facts("ada")] == ["Acme"]
    await graph.stop()


async def test_a_rewind_stops_the_run_and_an_earlier_message_is_still_answered(local):
    chat, _, model = desk(local, ["First ...try.", "Second ...try.", "Third."])
    await chat.send("One")
    await model.paused()
    await chat.send("Two", id="two")
    await model.paused(2)
    await chat.rewind("two")
    await chat.wait()
    assert await said(chat) == [("user", "One"), ("assistant", "Third.")]
    assert model.heard() == "One"


async def test_only_the_users_own_message_can_be_taken_back_and_not_with_staff(local):
    chat, _, _ = desk(local, ["A."])
    await talk(chat, "One")
    for id in ("nothing", "~0", "~99", "~n1", "~", (await chat.read()).messages[1].id):
        with pytest.raises(UnknownMessageError):
            await chat.rewind(id)
    await chat.escalate()
    with pytest.raises(RunConflictError, match="staff"):
        await chat.rewind("One")


async def test_titles_and_ratings_are_masked_and_reach_other_tabs(store):
    chat, agent, _ = desk(store, ["A."])
    await talk(chat, "word " * 40)
    assert (await chat.read()).title == "word " * 15 + "word…"
    answer = (await chat.read()).messages[1]
    async with following(chat) as client:
        await chat.rename("For  ada@example.com")
        await chat.rate(answer.id, 1)
        await chat.rate(answer.id, -1, comment="Call +1 415 555 2671")
        await client.agrees_with(chat)
    assert client.of("title.changed") == [{"title": "For ada@example.com"}]
    assert [it.title for it in await agent.conversations()] == ["For ada@example.com"]
    [rating] = await chat.ratings()
    assert (rating.score, rating.comment) == (-1, "Call +1 415 555 2671")
    assert rating.run_id == answer.run_id
    stored = json.dumps({**await agent.export("ada"), "vault": None})
    assert "For [EMAIL_" in stored and "Call [PHONE_" in stored
    with pytest.raises(ConfigError, match="1 or -1"):
        await chat.rate(answer.id, True)


async def test_delete_takes_what_came_only_from_here_and_ends_followers(local):
    chat, agent, _ = desk(local, lambda request: "Noted.", memory=True)
    await talk(chat, "I live in Lisbon.")
    await talk(agent.conversation("other", user_id="ada"), "I work at Acme.")
    old = (await chat.read()).cursor
    async with following(chat) as client:
        await client.agrees_with(chat)
        await chat.delete()
        await client.task
    assert client.messages == []
    exported = json.dumps(
        {**await agent.export("ada"), "runs": None}
    )  # Others' say what they recalled.
    assert "Acme" in exported and "Lisbon" not in exported

    await talk(chat, "New", "Newer")
    async with following(chat, after=old) as client:
        await client.agrees_with(chat)
    assert client.updates[0].data["all"]


@pytest.mark.parametrize("way", ["delete", "forget"])
async def test_erasing_in_mid_run_leaves_nothing_behind(replicas, way):
    refund = SlowTool()
    (chat, _, _), (other, agent, _) = (
        desk(it, [call("refund", order=9), "Done."], tools=[refund.tool]) for it in replicas
    )
    await chat.send("Refund 9")
    await until(lambda: refund.started)
    await (other.delete() if way == "delete" else agent.forget("ada"))
    refund.go.set()
    await chat.wait()
    assert await rows_left(replicas[0]) == {}


async def rows_left(store):
    tables = migrations.tables()
    counts = await store._db.read(*(Statement(f"SELECT count(*) FROM {it}") for it in tables))
    return {table: rows[0][0] for table, rows in zip(tables, counts, strict=True) if rows[0][0]}


async def full(store):
    chat, agent, _ = desk(store, ["A."])
    await talk(chat, "I am ada@example.com")
    await chat.rate((await chat.read()).messages[1].id, 1)
    await chat.take_over(by="maria")
    await chat.read(by="maria")
    await chat.reply("Hello.", by="maria")
    return chat, agent


@pytest.mark.parametrize("way", ["forget", "prune"])
async def test_forget_and_prune_cover_all_of_it(store, way):
    _, agent = await full(store)
    assert {"updates", "ratings", "staff_reads"} <= {*await rows_left(store)}
    await (agent.forget("ada") if way == "forget" else store.prune(0))
    assert await rows_left(store) == {}


async def test_a_copy_has_the_same_conversation(location, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", VAULT_KEY)
    async with Store(tmp_path / "source.db") as source, Store(location) as target:
        chat, _ = await full(source)
        await copy_store(source, target)
        assert await desk(target, [])[0].read() == await chat.read()
