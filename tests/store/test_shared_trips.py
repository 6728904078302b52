"""Work that runs side by side shares round trips, and is none the worse for it."""

import asyncio

from shirube import Agent, GraphRuntime, StoreError
from shirube.store.database import Statement
from shirube.store.shared_trips import shared, together
from shirube.testing import ScriptedProvider

ADD = "INSERT INTO shirube (name, value) VALUES (?, '')"
ADDED = Statement("SELECT name FROM shirube WHERE name LIKE 'test%' ORDER BY name")


async def test_each_gets_its_own_rows_from_one_trip(store):
    async def read(*numbers):
        return await shared(store._db).read(*(Statement(f"SELECT {n}") for n in numbers))

    await read(0)
    before = store._db.round_trips
    assert await together([read(1, 2), read(3)]) == [[[(1,)], [(2,)]], [[(3,)]]]
    assert store._db.round_trips == before + 1


async def test_a_batch_that_fails_takes_no_other_with_it(store):
    async def write(*statements):
        try:
            await shared(store._db).write(*statements)
        except StoreError:
            return "failed"

    broken = Statement(ADD, ["test b"]), Statement("DELETE FROM nowhere")
    outcomes = await together([write(Statement(ADD, ["test a"])), write(*broken)])
    assert outcomes == [None, "failed"]
    assert await store._db.read(ADDED) == [[("test a",)]]


async def test_a_write_that_is_still_waiting_when_its_work_is_cancelled_is_never_sent(store):
    async def cancelled():
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        await shared(store._db).write(Statement(ADD, ["test a"]))

    async def other():
        await shared(store._db).read(ADDED)
        await shared(store._db).write(Statement(ADD, ["test b"]))

    await asyncio.gather(together([cancelled(), other()]), return_exceptions=True)
    assert await store._db.read(ADDED) == [[("test b",)]]


async def test_memory_and_the_graph_add_three_trips_to_a_turn(store):
    graph = GraphRuntime(extractor="rules", extract_interval=600)
    model = ScriptedProvider(lambda _: "It is on its way.")
    plain = Agent("shop", provider=model, store=store)
    remembering = plain.replace(memory=True, graph=graph)

    async def trips(agent):
        before = store._db.round_trips
        await agent.run("Where is my parcel?", user_id="ada", session_id="chat")
        return store._db.round_trips - before

    await trips(remembering)
    await graph.flush()  # Its workers then leave the store alone.
    assert await trips(remembering) == await trips(plain) + 3
    await remembering.close()
