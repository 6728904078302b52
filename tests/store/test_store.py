"""Opening a store, refusing one, and letting it go."""

import asyncio
import contextlib
import pickle
import sqlite3
import threading

import pytest

from shirube.errors import ConfigError, StoreError
from shirube.store import Store, migrations
from shirube.store.database import Statement
from shirube.store.records import Changes
from shirube.store.store import default_store, resolve_store
from tests.store.samples import said, say, take, texts, until


def test_making_a_store_touches_nothing(tmp_path):
    threads = set(threading.enumerate())
    assert Store(tmp_path / "new" / "a.db").persistent
    assert not Store().persistent
    assert not list(tmp_path.iterdir())
    assert set(threading.enumerate()) <= threads


def test_the_same_place_gives_the_same_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = resolve_store("a.db")
    assert resolve_store(tmp_path / "a.db") is resolve_store(store) is store
    assert resolve_store("b.db") is not store
    assert resolve_store(None) is default_store()


@pytest.mark.parametrize("value", [True, 3, "", " ", b"a.db", "mysql://me:hunter2@host/db"])
def test_what_is_no_store_is_refused(value):
    with pytest.raises(ConfigError) as raised:
        resolve_store(value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@host/db",
        "postgres://me:a@b/hunter2@host/db",
        "postgresql://host/db?sslmode=require&password=hunter2",
    ],
)
def test_a_password_is_never_shown(url):
    assert "hunter2" not in repr(Store(url))
    assert "host/db" in repr(Store(url))


async def test_a_dropped_store_releases_its_threads_and_files(tmp_path):
    before = set(threading.enumerate())
    store = resolve_store(tmp_path / "deep" / "a.db")
    await say(store, "hi")
    await store.sessions.read("ada", "chat")
    assert set(threading.enumerate()) - before
    del store
    await until(lambda: set(threading.enumerate()) <= before)
    assert [file.name for file in (tmp_path / "deep").iterdir()] == ["a.db"]


async def test_a_locked_file_blocks_neither_the_loop_nor_readers(tmp_path):
    async with Store(tmp_path / "a.db") as store:
        await say(store, "a")
        with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            writing = asyncio.create_task(say(store, "b"))
            assert texts(await store.sessions.read("ada", "chat")) == ["a"]
            assert not writing.done()
        await writing
        assert texts(await store.sessions.read("ada", "chat")) == ["a", "b"]


async def test_an_older_store_is_brought_up_to_date(location, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(migrations, "STEPS", migrations.STEPS[:1])
        async with Store(location) as store:
            row = """'ada', 'chat', 0, 'turn', '{"role": "user", "content": "from before"}'"""
            await store._db.write(Statement(f"INSERT INTO messages VALUES ({row})"))
    async with Store(location) as store:
        data = await store.export("ada")
    assert data["sessions"]["chat"][0]["content"] == "from before"
    assert data["memory_notes"] == []


async def test_a_store_from_a_newer_release_is_refused(location):
    async with Store(location) as store:
        await store._db.write(Statement("UPDATE shirube SET value = '999' WHERE name = 'format'"))
    async with Store(location) as store:
        with pytest.raises(StoreError, match="newer release"):
            await say(store, "hi")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:10_000])


def scrambled(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xaa" * (len(data) - 4096))


def a_spreadsheet(path):
    path.write_text("name,total\nAda,9\n")


def one_byte(path):
    path.write_text("7")


def someone_elses(path):
    path.unlink()
    with contextlib.closing(sqlite3.connect(path)) as other:
        other.execute("CREATE TABLE invoices (id)")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (cut_short, "is damaged"),
        (scrambled, "is damaged"),
        (a_spreadsheet, "not a SQLite file"),
        (one_byte, "not a SQLite file"),
        (someone_elses, "another program's tables, such as 'invoices'"),
    ],
)
async def test_a_bad_file_is_reported_and_left_as_it_was(tmp_path, spoil, cause):
    path = tmp_path / "a.db"
    async with Store(path) as store:
        await say(store, "hi")
    spoil(path)
    before = path.read_bytes()
    async with Store(path) as store:
        with pytest.raises(StoreError, match=cause):
            await say(store, "more")
    assert path.read_bytes() == before


async def test_a_path_that_cannot_be_a_file_is_reported(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "a.db"):
        async with Store(path) as store:
            with pytest.raises(StoreError, match="could not be opened"):
                await say(store, "hi")


async def test_a_full_disk_is_reported_and_loses_nothing(tmp_path):
    async with Store(tmp_path / "a.db") as store:
        await say(store, "kept")
        lease = await take(store)
        # SQLite's own limit gives the very error that a full disk does.
        await store._db.write(Statement("PRAGMA max_page_count = 1"))
        with pytest.raises(StoreError, match="disk is full"):
            await lease.finish(Changes(said("small", "x" * 100_000)), None)
        await store.close()
        await say(store, "later")
        assert texts(await store.sessions.read("ada", "chat")) == ["kept", "later"]


async def test_a_store_that_is_not_yet_open_can_be_sent_to_another_process(tmp_path):
    async with pickle.loads(pickle.dumps(Store(tmp_path / "a.db"))) as store:
        assert await store.tenant("acme").runs.list() == []
    assert (tmp_path / "a.db").exists()
