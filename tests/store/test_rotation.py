"""A new vault key loses nothing, and leaves the old one nothing to open."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

import pytest

from shirube import Agent
from shirube.errors import ConfigError, StoreError
from shirube.store import Store, copy_store, migrations, rotation
from shirube.store.database import Statement
from shirube.store.keys import Keys
from shirube.store.queued import QueuedRuns
from shirube.store.records import Owner, VaultEntry
from shirube.testing import ScriptedProvider
from tests.store.samples import _COLUMNS, child, say, texts
from tests.support.stores import fresh_location

ADA = Owner("ada")
NEW = "the-key-that-the-tests-rotate-to!"
VALUES = {f"[EMAIL_{n}]": VaultEntry(f"{n}@example.com", True) for n in range(250)}


@pytest.fixture(params=["sqlite", "pgbouncer"])
def location(request, tmp_path, monkeypatch):
    with fresh_location(request.param, tmp_path, monkeypatch) as location:
        yield location


@pytest.fixture(autouse=True)
def new_key(location, monkeypatch):
    """A SQLite store makes its own."""
    if "://" in location:
        monkeypatch.setenv("SHIRUBE_NEW_VAULT_KEY", NEW)


def secret_of(location):
    return os.environ.get("SHIRUBE_VAULT_KEY") or Path(f"{location}.key").read_text().strip()


def retire_old_key(monkeypatch):
    if "SHIRUBE_NEW_VAULT_KEY" in os.environ:
        monkeypatch.setenv("SHIRUBE_VAULT_KEY", NEW)
        monkeypatch.delenv("SHIRUBE_NEW_VAULT_KEY")


async def stock(root):
    for store in (root, root.tenant("acme")):
        await store._vault.save(ADA, VALUES)
        await QueuedRuns(store).add("run", "ada", None, {"prompt": "Hi"})
        await QueuedRuns(store).update("run", outcome={"output": "Hello"})


async def assert_whole(location):
    async with Store(location) as root:
        for store in (root, root.tenant("acme")):
            assert await store._vault.load(ADA, VALUES) == VALUES
            assert await QueuedRuns(store).get("run") == ({"prompt": "Hi"}, {"output": "Hello"})


async def opened_by(secret, root):
    """How many stored values a secret decrypts."""
    keys, opened = Keys(secret), 0
    for store in (root, root.tenant("acme")):
        for table, key, column, binding in rotation.SEALED:
            sql = f"SELECT {column}, {', '.join(key)} FROM {table} WHERE {column} IS NOT NULL"
            for sealed, *parts in (await store._db.read(Statement(sql)))[0]:
                with contextlib.suppress(StoreError):
                    opened += bool(keys.unseal(sealed, binding(*parts)))
    return opened


async def test_the_old_key_opens_nothing_afterwards(location, tmp_path, monkeypatch):
    async with Store(location) as root:
        await stock(root)
        old = secret_of(location)
        assert await opened_by(old, root) == 504
        [before] = await root._db.read(Statement("SELECT sealed FROM vault"))
        report = await root.rotate_key()
        assert (report.values, report.damaged, report.tenants) == (504, 0, 1)
        assert await opened_by(old, root) == 0
        on_disk = b"".join(it.read_bytes() for it in tmp_path.glob("store.db*") if it.is_file())
        assert not any(sealed in on_disk for (sealed,) in before)
    retire_old_key(monkeypatch)
    await assert_whole(location)
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", old)
    with pytest.raises(StoreError, match="is wrong"):
        await assert_whole(location)


async def test_every_column_of_bytes_is_rotated_or_is_not_encrypted(location):
    covered = {(sealed.table, sealed.column) for sealed in rotation.SEALED}
    transient = {table for step in migrations.STEPS for table in getattr(step, "TRANSIENT", ())}
    async with Store(location) as store:
        for table in set(migrations.tables()) - transient:
            [columns] = await store._db.read(Statement(_COLUMNS[store._db.dialect], (table,)))
            for name, kind in columns:
                if kind.lower() in ("blob", "bytea") and name not in ("sketch", "vector"):
                    assert (table, name) in covered


async def test_placeholders_and_retries_outlast_a_rotation(location, tmp_path, monkeypatch):
    async def run(where, run_id):
        provider = ScriptedProvider(["Noted."])
        async with Agent("desk", store=Store(where), provider=provider) as agent:
            await agent.run("I'm ada@example.com", user_id="ada", session_id="s", run_id=run_id)
            return texts(await agent.store.sessions.read("ada", "s"))

    first = await run(location, "one")
    async with Store(location) as store:
        await store.rotate_key()
    retire_old_key(monkeypatch)
    assert await run(location, "one") == first
    assert await run(location, "two") == first * 2
    await copy_store(location, tmp_path / "copy.db")
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", secret_of(location))
    assert await run(tmp_path / "copy.db", "three") == first * 3


KILLED = """
    import signal
    from shirube.store import keys
    def dying(function, calls):
        left = iter(range(calls, -1, -1))
        die = lambda: os.kill(os.getpid(), signal.SIGKILL)
        return lambda *given: function(*given) if next(left) else die()
    if sys.argv[2] == "end":
        keys.promote = dying(keys.promote, 0)
    else:
        keys.Keys.seal = dying(keys.Keys.seal, int(sys.argv[2]))
    await Store(sys.argv[1]).rotate_key()
"""


async def test_a_kill_at_any_point_loses_nothing(location, monkeypatch):
    async with Store(location) as root:
        await stock(root)
        old = secret_of(location)
        # Within the root's second batch; within the tenant's; and with only the key file left.
        for point, left in [(220, 504), (480, 252), ("end", 0)]:
            with child(KILLED, location, point) as process:
                assert process.wait() == -signal.SIGKILL
            assert await opened_by(old, root) == left
            await assert_whole(location)
        await root.rotate_key()
    retire_old_key(monkeypatch)
    assert secret_of(location) != old
    await assert_whole(location)


async def test_a_replica_with_both_keys_works_through_a_rotation(location):
    async with Store(location) as replica, Store(location) as operator:
        await stock(replica)
        old, saved = secret_of(location), {}
        rotating = asyncio.create_task(operator.rotate_key())
        while not rotating.done():
            name = f"[PHONE_{len(saved)}]"
            saved[name] = VaultEntry(name, True)
            await say(replica, vault={name: saved[name]})
        await rotating
        await QueuedRuns(replica.tenant("acme")).add("later", "ada", None, {})
        assert await replica._vault.entries(ADA) == VALUES | saved
        await replica.tenant("new")._vault.save(ADA, VALUES)
        assert await opened_by(old, replica) == 0
        assert (await operator.tenant("new")._vault.key()) == await replica._vault.key()


async def test_a_replica_with_only_the_old_key_writes_nothing(location, monkeypatch):
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", "o" * 32)
    monkeypatch.setenv("SHIRUBE_NEW_VAULT_KEY", NEW)
    async with Store(location) as replica, Store(location) as operator:
        await stock(replica)
        await operator.rotate_key()
        monkeypatch.delenv("SHIRUBE_NEW_VAULT_KEY")
        for store in (replica, replica.tenant("acme"), replica.tenant("new")):
            with pytest.raises(StoreError, match="is wrong"):
                await store._vault.save(Owner("bob"), VALUES)
        assert await opened_by("o" * 32, replica) == 0


async def test_a_damaged_value_does_not_stop_a_rotation(location):
    async with Store(location) as root:
        await stock(root)
        await root._db.write(Statement("UPDATE queued_runs SET outcome = ?", (b"noise",)))
        report = await root.rotate_key()
    assert (report.values, report.damaged) == (503, 1)


async def test_a_rotation_that_cannot_be_right_is_refused(location, monkeypatch):
    async with Store(location) as root:
        for store in (Store(), root.tenant("acme"), Store(root.tenant("acme").location)):
            with pytest.raises(ConfigError, match="root store"):
                await store.rotate_key()
        monkeypatch.setenv("SHIRUBE_VAULT_KEY", NEW)
        with pytest.raises(ConfigError, match="Set SHIRUBE_NEW_VAULT_KEY"):
            await root.rotate_key()
