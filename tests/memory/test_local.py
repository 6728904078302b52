import asyncio
import sys
from datetime import UTC, datetime

import pytest

from benchmarks import memory as benchmark
from shirube.errors import MemoryStoreError
from shirube.memory import LocalMemory
from shirube.messages import Message
from shirube.store import Store
from shirube.store.database import Statement
from shirube.store.migrations import memory as tables
from tests.memory.turns import found, say
from tests.support import needs


async def rows(store, sql):
    return (await store._db.read(Statement(sql)))[0]


async def test_a_hit_has_the_speaker_the_text_and_the_time(memory):
    when = datetime(2023, 5, 8, 13, 56)
    await memory.add(messages=[Message("user", "I paint  lakes.", "Mel", when)], user_id="ada")
    (hit,) = await memory.search(query="painting", user_id="ada")
    assert (hit.text, hit.created_at) == ("Mel: I paint  lakes.", when.replace(tzinfo=UTC))


async def test_the_messages_of_one_call_or_one_session_are_neighbours(memory):
    await say(memory, "Which instrument?", "The cello.")
    await say(memory, "Which colour?", session_id="chat")
    await say(memory, "Unrelated.", session_id="other")
    await say(memory, "Green.", session_id="chat")
    assert await found(memory, "instrument") == ["User: Which instrument?", "User: The cello."]
    assert await found(memory, "colour") == ["User: Which colour?", "User: Green."]


async def test_a_named_speaker_or_date_comes_first(memory):
    for name, day in (("Ann", "2023-01-05"), ("Bob", "2023-06-05"), ("Cy", "2023-09-05")):
        message = Message("user", "I adopted a dog.", name, datetime.fromisoformat(day))
        await memory.add(messages=[message], user_id="ada")
    assert (await found(memory, "Who adopted a dog?"))[0].startswith("Cy")
    assert (await found(memory, "What did Ann adopt?"))[0].startswith("Ann")
    assert (await found(memory, "Who adopted a dog in June 2023?"))[0].startswith("Bob")
    assert await found(memory, "What happened on 5 January?") == ["Ann: I adopted a dog."]


async def test_chinese_japanese_and_korean_are_found(memory):
    notes = {
        "猫": "我养了一只猫",
        "ラーメン": "東京でラーメンを食べた",
        "커피": "저는 커피를 좋아해요",
    }
    for note in notes.values():
        await say(memory, note)
    for query, note in notes.items():
        assert await found(memory, query) == [f"User: {note}"]


async def test_a_repeat_is_stored_once_and_counts_as_recent(memory):
    await say(memory, "I prefer tea.", "I prefer coffee.", "i prefer  TEA", on="2024-01-01")
    notes = await memory.notes(user_id="ada")
    assert [note.text for note in notes] == ["User: I prefer tea.", "User: I prefer coffee."]
    assert await rows(memory.store, "SELECT notes, length FROM memory_users") == [(2, 4)]


async def test_importing_an_old_repeat_does_not_make_a_note_older(memory):
    await say(memory, "I prefer tea.", on="2024-01-01")
    await say(memory, "I prefer tea.", on="2020-01-01")
    (note,) = await memory.export(user_id="ada")
    assert note["said_at"] == "2024-01-01T00:00:00+00:00"


async def test_other_users_notes_do_not_change_the_ranking(memory):
    await say(memory, "green tea", "black coffee", "green apples")
    before = await memory.search(query="green coffee", user_id="ada")
    await say(memory, *(f"coffee {number}" for number in range(50)), user="bob")
    assert await memory.search(query="green coffee", user_id="ada") == before


async def test_among_very_many_matches_the_best_and_the_newest_are_found():
    memory = LocalMemory(Store())
    await say(memory, "parcel invoice")
    for number in range(500):  # Each word alone is in more notes than a search scores in full.
        await say(memory, f"parcel {number}")
        await say(memory, f"invoice {number}")
    await say(memory, "parcel late")
    assert (await found(memory, "parcel invoice"))[0] == "User: parcel invoice"
    assert (await found(memory, "parcel"))[0] == "User: parcel late"


async def test_odd_and_long_text_is_kept_and_found(memory):
    await say(memory, "nul \0 half \ud83d 100% ? ' walrus")
    await say(memory, " ".join(f"word{number}" for number in range(3000)))
    assert "100% ? ' walrus" in (await found(memory, "\0\ud83d walrus? %s"))[0]
    assert "word2999" in (await found(memory, "filler " * 5000 + "word2999"))[0]


async def test_forgetting_and_pruning_leave_nothing_behind(store):
    memory = LocalMemory(store, lambda texts: [[1, len(text)] for text in texts])
    await say(memory, "old walrus", on="2020-01-01")
    await say(memory, "old walrus", user="bob", on="2020-01-01")
    await say(memory, "new heron")
    await store._db.write(*tables.prune(datetime(2021, 1, 1).timestamp()))
    assert await rows(store, "SELECT user_id, notes, length FROM memory_users") == [("ada", 1, 2)]
    assert await rows(store, "SELECT 1 FROM memory_terms WHERE term = 'walru'") == []
    assert len(await rows(store, "SELECT 1 FROM memory_vectors")) == 1
    await memory.forget(user_id="ada")
    assert [await rows(store, f"SELECT * FROM {table}") for table in tables.TABLES] == [[]] * 4


async def test_forgetting_leaves_none_of_the_bytes_in_a_file_of_its_own(tmp_path):
    memory = LocalMemory(tmp_path / "notes.db")
    await say(memory, "I keep a walrus.")
    await say(memory, "I keep a heron.", user="bob")
    await memory.forget(user_id="ada")
    on_disk = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    await memory.store.close()
    assert b"heron" in on_disk
    assert b"walru" not in on_disk


ADDER = """
import asyncio, sys
from shirube.memory import LocalMemory

async def main(location, name):
    memory = LocalMemory(location)
    def add(number):
        messages = [{"role": "user", "content": f"{who} {number}"} for who in (name, "shared")]
        return memory.add(messages=messages, user_id="ada", session_id="one")
    await asyncio.gather(*map(add, range(25)))

asyncio.run(main(*sys.argv[1:]))
"""


async def test_processes_adding_for_one_user_at_once_lose_and_repeat_nothing(location):
    adders = [
        await asyncio.create_subprocess_exec(sys.executable, "-c", ADDER, location, name)
        for name in ("ant", "bee", "cat")
    ]
    assert [await adder.wait() for adder in adders] == [0, 0, 0]
    memory = LocalMemory(location)
    assert len(await memory.export(user_id="ada")) == 100
    assert await rows(memory.store, "SELECT notes, seq FROM memory_users") == [(100, 150)]
    assert "User: bee 17" in await found(memory, "bee 17", limit=3)
    await memory.store.close()


async def test_a_broken_store_is_an_error_and_not_an_empty_result(tmp_path):
    (path := tmp_path / "store.db").write_text("not a database" * 100)
    with pytest.raises(MemoryStoreError, match="store.db"):
        await found(LocalMemory(path), "tea")


async def test_recall_on_locomo_without_a_model(location):
    memory = LocalMemory(location)
    figures = await benchmark.recall(memory, benchmark.conversations(needs.shared("data/locomo")))
    await memory.store.close()
    assert figures["questions"] == 760
    assert figures["recall@4000"] >= 85
