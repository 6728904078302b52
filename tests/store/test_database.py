"""What every database does with a batch."""

import asyncio

import pytest

from shirube.errors import StoreError
from shirube.store.database import Conflict, Statement

INSERT = "INSERT INTO shirube (name, value) VALUES (?, ?)"
SELECT = "SELECT value FROM shirube WHERE name = ?"
AWKWARD = ["a\0b", "\ud83d", "\uffff0000", "\uffff", "'; DROP TABLE runs; --", "\\", "%s ? 😀", ""]


async def test_a_batch_returns_the_rows_of_each_statement(store):
    results = await store._db.write(
        Statement(INSERT, [("a", "1"), ("b", "2")], many=True),
        Statement(INSERT, [], many=True),
        Statement("UPDATE shirube SET value = ? WHERE name = ?", [("3", "a")] * 2, many=True),
        Statement(SELECT, ("a",), required=True),
        Statement("SELECT '?%', ?, ?, ?, sum(CAST(? AS BIGINT))", (None, b"\0\xff", 0.1, -2)),
    )
    assert results == [[], [], [], [("3",)], [("?%", None, b"\0\xff", 0.1, -2)]]
    assert await store._db.read(Statement(SELECT, ("b",)), Statement(SELECT, ("c",))) == [
        [("2",)],
        [],
    ]


async def test_a_required_statement_with_no_row_undoes_its_batch(store):
    missing = Statement("DELETE FROM shirube WHERE name = 'x' RETURNING name", required=True)
    with pytest.raises(Conflict) as raised:
        await store._db.write(Statement(INSERT, ("a", "1")), missing, Statement(INSERT, ("b", "1")))
    assert raised.value.statement is missing
    assert await store._db.read(Statement(SELECT, ("a",)), Statement(SELECT, ("b",))) == [[], []]


async def test_a_required_write_need_return_nothing_but_must_change_a_row(store):
    await store._db.write(Statement(INSERT, ("a", "1")))
    change = "UPDATE shirube SET value = (SELECT '2') WHERE name = ?"
    assert await store._db.write(Statement(change, ("a",), required=True)) == [[]]
    for idle in (
        Statement(change, ("b",), required=True),
        Statement(f"{INSERT} ON CONFLICT DO NOTHING", ("a", "3"), required=True),
        Statement(SELECT, ("b",), required=True),
    ):
        with pytest.raises(Conflict):
            await store._db.write(Statement(INSERT, ("c", "1")), idle)


async def test_a_failing_statement_undoes_its_batch(store):
    with pytest.raises(StoreError):
        await store._db.write(Statement(INSERT, ("a", "1")), Statement(INSERT, ("a", "2")))
    assert await store._db.read(Statement(SELECT, ("a",))) == [[]]


async def test_any_text_comes_back_as_it_went_in(store):
    await store._db.write(Statement(INSERT, [(text, text) for text in AWKWARD], many=True))
    found = await store._db.read(*(Statement(SELECT, (text,)) for text in AWKWARD))
    assert found == [[(text,)] for text in AWKWARD]


async def test_a_closed_store_opens_again_with_its_data(store):
    await store._db.write(Statement(INSERT, ("a", "1")))
    await store.close()
    assert await store._db.read(Statement(SELECT, ("a",))) == [[("1",)]]


async def test_many_threads_and_loops_share_a_store(store):
    async def add(thread):
        await asyncio.gather(
            *(store._db.write(Statement(INSERT, (f"{thread}.{n}", "x"))) for n in range(20))
        )

    await asyncio.gather(*(asyncio.to_thread(asyncio.run, add(thread)) for thread in range(4)))
    count = Statement("SELECT count(*) FROM shirube WHERE value = 'x'")
    assert await store._db.read(count) == [[(80,)]]
