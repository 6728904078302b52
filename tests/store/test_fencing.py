"""Memory and the graph write nothing for a run whose user has been forgotten."""

import asyncio
import time

import pytest

from shirube.errors import MemoryStoreError, StoreError
from shirube.graph import GraphRuntime
from shirube.memory import LocalMemory
from shirube.store import Store
from shirube.store.graph_queue import GraphQueue, QueuedMessage
from tests.store.samples import dump, said, take, until

TURN = said("I live in Turin.")


async def is_empty(store):
    return not any((await dump(store)).values())


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_nothing_is_written_after_forget(store, elsewhere):
    kept_in = Store() if elsewhere else store
    memory, graph = LocalMemory(kept_in), GraphRuntime(kept_in, extractor="rules")
    lease = await take(store)
    with lease.fencing():
        await memory.add(messages=TURN, user_id="ada")
        assert len(await memory.notes(user_id="ada")) == 1
        await store.forget("ada")
        await kept_in.forget("ada")
        with pytest.raises(MemoryStoreError, match="lost its turn"):
            await memory.add(messages=TURN, user_id="ada")
        with pytest.raises(StoreError, match="lost its turn"):
            await graph.add(TURN, "ada")
    await graph.stop()
    await lease.release()
    assert await is_empty(store) and await is_empty(kept_in)


async def test_a_write_that_races_forget_leaves_nothing(store):
    async def race(user):
        lease = await take(store, user)
        with lease.fencing():
            adding = LocalMemory(store).add(messages=TURN, user_id=user)
            await asyncio.gather(store.forget(user), adding, return_exceptions=True)
        await lease.release()

    for number in range(12):
        await race(f"user-{number}")
    assert await is_empty(store)


async def test_work_that_outlives_a_run_is_not_tied_to_its_lease(store):
    graph = GraphRuntime(store, extractor="rules", extract_interval=0.01, relate_interval=0.01)
    memory, ended = LocalMemory(store), asyncio.Event()

    async def later():
        await ended.wait()
        await memory.add(messages=TURN, user_id="bob")

    lease = await take(store)
    with lease.fencing():
        task = asyncio.create_task(later())
        await graph.add(TURN, "bob")
        await store.forget("ada")
        await until(lambda: graph.stats.processed)
    await lease.release()
    ended.set()
    await task
    await graph.stop()
    assert await graph.facts("bob") and await memory.notes(user_id="bob")


async def test_a_fast_clock_does_not_take_over_a_graph_workers_claim(store, monkeypatch):
    queue = GraphQueue(store._db)
    await queue.add([QueuedMessage("ada", "1", None, None, "Hi", 1, 1)], "worker")
    waiting = await queue.due(0, [])
    assert await queue.claim(waiting, "first", 60, 0)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda real=time.time: real() + 3600)
        assert await queue.due(0, []) == await queue.claim(waiting, "second", 60, 0) == []
    await queue.renew("ada", "first", -1)
    assert await queue.claim(waiting, "second", 60, 0)
