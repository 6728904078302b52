"""Two servers on one database, each with its own store and agent."""

import contextlib
import random

import pytest

from shirube import Store
from tests.serve.desk import ENDING, OPENING, Chat, Desk, said
from tests.serve.shop import serving
from tests.support.stores import any_location  # noqa: F401


@pytest.fixture
async def replicas(any_location):  # noqa: F811
    async with contextlib.AsyncExitStack() as stack:
        desks = [Desk(await stack.enter_async_context(Store(any_location))) for _ in range(2)]
        clients = [await stack.enter_async_context(serving(desk.app())) for desk in desks]
        yield desks, [Chat(client, "ada") for client in clients]
        for desk in desks:
            desk.go.set()


def transcript_from(updates):
    """What a client would show, and that what it showed on the way led up to each answer."""
    messages, draft = {}, ""
    for update in updates:
        draft += update.get("delta", "")
        if message := update.get("message"):
            messages[message["id"]] = message
            if message["role"] == "assistant":
                assert message["text"].startswith(draft)
                draft = ""
    return list(messages.values())


async def test_a_client_that_keeps_changing_replica_gets_the_same_transcript(replicas):
    desks, chats = replicas
    chance, updates, cursor = random.Random(1), [], None
    for turn in range(4):
        writer = chance.randrange(2)
        desks[writer].go.clear()
        await chats[writer].do("messages", prompt="slowly")
        for type, fields in [("text.streamed", {}), ("status.changed", {"status": "idle"})]:
            async with chats[(turn + len(updates)) % 2].following(cursor) as feed:
                await feed.until(type, **fields)
            updates, cursor = updates + feed.updates, feed.cursor
            desks[writer].go.set()
    transcript = await chats[0].read()
    assert transcript_from(updates) == transcript["messages"]
    assert said(transcript) == ["slowly", OPENING + ENDING] * 4
    assert sum(len(desk.model.requests) for desk in desks) == 4


async def test_stop_on_one_replica_ends_the_text_on_the_other(replicas):
    _, (first, second) = replicas
    await first.do("messages", prompt="slowly")
    async with second.following() as feed:
        await feed.until("text.streamed")
        await second.do("stop")
        await feed.until("status.changed", status="idle")
    _, partial, notice = said(await first.read())
    assert (OPENING + "Here").startswith(partial) and notice == "stopped"
