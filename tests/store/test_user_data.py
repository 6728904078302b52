"""Export, forgetting, pruning and eviction."""

import json
import random
import time

import pytest

from shirube.errors import ConfigError, StoreError
from shirube.store import Store, erasure, eviction, memory_vault, migrations
from shirube.store.database import Statement
from shirube.store.queued import QueuedRuns
from shirube.store.records import Changes, Claim, Owner, VaultEntry
from tests.store.samples import approval, dump, fill, run, said, say, take, texts

VALUE = {"p": VaultEntry("value", True)}


async def test_the_migrations_declare_every_table(tmp_path):
    async with Store(tmp_path / "a.db") as store:
        [rows] = await store._db.read(
            Statement("SELECT name FROM sqlite_master WHERE type='table'")
        )
    assert {name for (name,) in rows} == {"shirube", *migrations.tables()}


async def test_an_export_is_json_with_all_of_one_users_data_and_no_other(store):
    await fill(store, "ada", "apple")
    await fill(store, "bob", "banana")
    data = await store.export("ada")
    assert json.loads(json.dumps(data)) == data
    assert "banana" not in json.dumps(data)
    assert data["sessions"] == {"chat": [{"role": "user", "content": "apple"}]}
    assert data["vault"] == {"[EMAIL_1]": "apple@example.com"}
    assert data["format"] == 1
    assert data["queued_runs"] == [{"id": "apple", "request": {"prompt": "apple"}, "outcome": None}]
    for table in ["runs", "approvals", *migrations.exported_tables()]:
        assert "apple" in json.dumps(data[table])


async def test_forget_erases_one_user_from_every_table(store):
    await fill(store, "ada", "apple")
    await fill(store, "bob", "banana")
    bob = await dump(store, "bob")
    await store.forget("ada")
    assert await dump(store) == bob
    assert await store._vault.load(Owner("ada"), ["[EMAIL_1]"]) == {}
    assert await store._vault.load(Owner("bob"), ["[EMAIL_1]"])


async def test_forget_leaves_none_of_the_bytes_in_the_files(tmp_path):
    rng = random.Random(2)

    def on_disk():
        return b"".join(file.read_bytes() for file in sorted(tmp_path.iterdir()))

    async with Store(tmp_path / "a.db") as store, Store(tmp_path / "a.db") as other:
        await store._db.submit(lambda it: it._execute("PRAGMA secure_delete = OFF"))
        await fill(store, "zebedee", "quince")
        for n in range(100):
            user, word = rng.choice([("zebedee", "quince"), ("bob", "banana")])
            await say(store, word * rng.randrange(1, 1500), user=user, session=f"s{n % 7}")
        assert await other.users() == ["bob", "zebedee"]
        await store.forget("zebedee")
        left = on_disk()
    assert b"banana" in left
    assert b"quince" not in left
    assert b"zebedee" not in left


async def test_a_run_under_way_cannot_bring_a_forgotten_user_back(store):
    record = run()
    lease = await store._acquire(record, keep_record=True)
    await store.forget("ada")
    with pytest.raises(StoreError):
        await lease.finish(Changes(said("late"), VALUE), record)
    assert not any((await dump(store)).values())
    assert await store._vault.load(Owner("ada"), VALUE) == {}


@pytest.mark.parametrize("user", ["", " ", None, 7])
async def test_a_blank_user_is_refused(user):
    for method in (Store().forget, Store().export):
        with pytest.raises(ConfigError):
            await method(user)


async def test_users_are_listed_from_wherever_they_have_data(store):
    for user in ["ab", "a%", "b", None]:
        await say(store, "hi", user=user)
        await say(store, "hi", user=user)
    await store.runs._put(run("ac"))
    await QueuedRuns(store).add("waiting", "c", None, {})
    assert await store.users() == ["a%", "ab", "ac", "b", "c"]
    assert await store.users(limit=2) == ["a%", "ab"]
    assert await store.users(prefix="a") == ["a%", "ab", "ac"]
    assert await store.users(prefix="a%") == ["a%"]


async def test_clearing_a_session_leaves_the_users_others(store):
    await say(store, "a", vault=VALUE, approvals=[approval()])
    kept = await say(store, "b", session="other")
    await say(store, "c", user=None, vault=VALUE)
    queue = QueuedRuns(store)
    for session in ("chat", "other"):
        await queue.add(session, "ada", session, {})
    await store.sessions.clear("ada", "chat")
    await store.sessions.clear(None, "chat")
    assert [it.id for it in await store.sessions.list("ada")] == ["other"]
    assert [it.id for it in await store.runs.list()] == [kept.id]
    assert await store.approvals.pending() == []
    assert [bool(await queue.get(id)) for id in ("chat", "other")] == [False, True]
    assert await store._vault.load(Owner("ada"), VALUE) == VALUE
    assert await store._vault.load(Owner(None, "chat"), VALUE) == {}


async def test_prune_takes_what_is_old_and_spares_what_is_needed(store, monkeypatch):
    monkeypatch.setattr(erasure, "_BATCH", 2)
    long_ago = time.time() - 1000
    with monkeypatch.context() as past:
        past.setattr(time, "time", lambda: long_ago)
        await say(store, "a", "b", user="gone", vault=VALUE, approvals=[approval("old", "gone")])
        await say(store, user="gone", claims=[Claim("old", "denied", None)])
        await say(store, "c", user=None, session="gone", vault=VALUE)
        await say(store, "d", user="back", session="old", vault=VALUE)
        await say(store, "e", user="waiting", vault=VALUE, approvals=[approval("new", "waiting")])
        await say(store, "f", user=None, session="held", vault=VALUE)
    await say(store, "g", user="back")
    held = await take(store, None, "held")

    counts = await store.prune(older_than=500)

    expected = {"sessions": 3, "messages": 4, "runs": 4, "approvals": 1, "vault": 2}
    assert {table: count for table, count in counts.items() if count} == expected
    await held.finish(Changes(), None)
    assert texts(await store.sessions.read(None, "held")) == ["f"]
    assert texts(await store.sessions.read("waiting", "chat")) == ["e"]
    assert [it.id for it in await store.approvals.pending()] == ["new"]
    assert await store.users() == ["back", "waiting"]
    for owner in (Owner("back"), Owner("waiting"), Owner(None, "held")):
        assert await store._vault.load(owner, VALUE) == VALUE


async def test_values_with_no_user_or_session_stay_while_an_approval_may_need_them(store):
    await store._vault.save(Owner(None), VALUE)
    await say(store, user=None, approvals=[approval(user=None)])
    assert (await store.prune(older_than=0))["vault"] == 0
    await say(store, user=None, claims=[Claim("a1", "denied", None)])
    assert (await store.prune(older_than=0))["vault"] == 1


async def test_a_store_in_memory_evicts_whole_idle_users_and_sessions(monkeypatch, caplog):
    monkeypatch.setattr(eviction, "MAX_BYTES", 2**20)
    async with Store() as store:
        await fill(store, "waiting", "apple")
        await fill(store, "idle", "banana")
        await say(store, user="idle", claims=[Claim("banana-approval", "denied", None)])
        await say(store, "mine", user="held")
        held = await take(store, "held")
        waiting = await dump(store, "waiting")
        for n in range(100):
            await say(store, "hi", "x" * 30_000, user=None, session=f"s{n}", vault=VALUE)
        await held.finish(Changes(), None)

        assert "in-memory store passed 1 MiB" in caplog.text
        assert await dump(store, "waiting") == waiting
        assert not any((await dump(store, "idle")).values())
        assert await store._vault.load(Owner("idle"), ["[EMAIL_1]"]) == {}
        assert texts(await store.sessions.read("held", "chat")) == ["mine"]
        lengths = [len(await store.sessions.read(None, f"s{n}")) for n in range(100)]
        assert lengths == sorted(lengths)
        assert set(lengths) == {0, 2}
        assert lengths.count(2) * 30_000 < 2**20
        assert await store._vault.load(Owner(None, "s0"), VALUE) == {}


async def test_a_vault_in_memory_is_bounded_but_keeps_what_an_approval_needs(monkeypatch, caplog):
    monkeypatch.setattr(memory_vault, "MAX_BYTES", 20_000)
    async with Store() as store:
        await say(store, vault=VALUE, approvals=[approval()])
        await store._vault.save(Owner(None), VALUE)
        await say(store, user=None, approvals=[approval("a2", None)])
        for n in range(200):
            await say(store, user=f"u{n}", vault=VALUE)
        kept = [n for n in range(200) if await store._vault.load(Owner(f"u{n}"), VALUE)]
        assert 15 < len(kept) <= 30
        assert kept == list(range(kept[0], 200))
        assert await store._vault.load(Owner("ada"), VALUE) == VALUE
        assert await store._vault.load(Owner(None), VALUE) == VALUE
        assert "in-memory vault" in caplog.text


async def test_values_with_no_user_or_session_are_evicted_one_by_one(monkeypatch, caplog):
    monkeypatch.setattr(memory_vault, "MAX_SHARED_BYTES", 20_000)
    nobody, entry = Owner(None), VaultEntry("value", True)
    names = [f"[EMAIL_n{n}]" for n in range(1000)]
    async with Store() as store:
        await store._vault.save(nobody, {"[EMAIL_waiting]": entry, "[EMAIL_busy]": entry})
        asked = approval(user=None, arguments='{"to":"email_WAITING"}')
        await say(store, user=None, approvals=[asked])
        for name in names:
            await store._vault.save(nobody, {name: entry})
            assert await store._vault.load(nobody, ["[EMAIL_busy]"])
        kept = list(await store._vault.load(nobody, names))
        assert 50 < len(kept) <= 80
        assert kept == names[-len(kept) :]
        assert await store._vault.load(nobody, ["[EMAIL_waiting]"])
        assert "no user or session" in caplog.text
