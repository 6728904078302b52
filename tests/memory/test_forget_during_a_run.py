"""A run leaves nothing of a user who is forgotten while its embedder is at work."""

import asyncio

import pytest

from shirube import Agent
from shirube.errors import StoreError
from shirube.memory import LocalMemory
from shirube.testing import ScriptedProvider
from tests.store.samples import dump


async def test_forget_during_a_slow_embedding_leaves_no_row(store):
    embedding, forgotten = asyncio.Event(), asyncio.Event()

    async def embed(texts):
        if any("Turin" in text for text in texts):
            embedding.set()
            await forgotten.wait()
        return [[1.0, 0.0] for _ in texts]

    agent = Agent(
        "desk",
        provider=ScriptedProvider(["Noted."]),
        store=store,
        memory=LocalMemory(embedder=embed),
        graph={"extractor": "rules"},
    )
    run = asyncio.create_task(agent.run("I live in Turin.", user_id="ada", session_id="chat"))
    await embedding.wait()
    await agent.forget("ada")
    forgotten.set()
    with pytest.raises(StoreError):
        await run
    await agent.graph.flush()
    await agent.graph.stop()
    assert not any((await dump(store)).values())
