"""Tenants share threads and connections, and no data."""

import asyncio
import threading

import pytest

from shirube.errors import ConfigError, StoreError
from shirube.store import Store, copy_store
from shirube.store.database import Statement
from shirube.store.records import Changes, Owner
from tests.store.samples import child, dump, fill, hear, nudge, race, said, say, take, texts
from tests.support.stores import fresh_location

AWKWARD = ["acme", "Acme", "acme ", "../up", "a\0b", "\ud83d", '"; DROP SCHEMA x; --', "é" * 256]


@pytest.fixture(params=["sqlite", "memory", "pgbouncer"])
async def root(request, tmp_path, monkeypatch):
    with fresh_location(request.param, tmp_path, monkeypatch) as location:
        async with Store(location) as store:
            yield store


@pytest.fixture(params=["sqlite", "pgbouncer"])
def location(request, tmp_path, monkeypatch):
    with fresh_location(request.param, tmp_path, monkeypatch) as location:
        yield location


async def history(store):
    return texts(await store.sessions.read("ada", "chat"))


async def test_the_same_ids_in_two_tenants_are_strangers(root):
    acme, other = root.tenant("acme"), root.tenant("other")
    await fill(acme, "ada", "apple")
    for store in (root, other):
        assert not any((await dump(store)).values())
        assert await store._vault.load(Owner("ada"), ["[EMAIL_1]"]) == {}
    held = await take(acme)
    await fill(other, "ada", "apple")
    await held.release()
    before = await dump(acme)
    await other.forget("ada")
    await root.forget("ada")
    assert await dump(acme) == before
    assert (await acme.export("ada"))["vault"] == {"[EMAIL_1]": "apple@example.com"}
    assert root.tenant("acme") is acme and acme.tenant_name == "acme"


async def test_a_name_stays_text(root, tmp_path):
    for number, name in enumerate(AWKWARD):
        await say(root.tenant(name), str(number))
    assert await root.tenants() == sorted(AWKWARD)
    for number, name in enumerate(AWKWARD):
        assert await history(root.tenant(name)) == [str(number)]
    assert all(path.name.startswith("store.db") for path in tmp_path.iterdir())


@pytest.mark.parametrize("name", ["", " ", None, 7, "x" * 257])
def test_an_impossible_name_is_refused(name):
    with pytest.raises(ConfigError, match="tenant's name"):
        Store().tenant(name)


def test_a_tenant_has_no_tenants():
    with pytest.raises(ConfigError, match="is a tenant"):
        Store().tenant("acme").tenant("sales")


async def test_a_dropped_tenant_is_gone_until_it_is_asked_for_again(root, tmp_path):
    acme = root.tenant("acme")
    await fill(acme, "ada", "apple")
    await say(root.tenant("other"), "kept")
    under_way = await take(acme)
    assert await root.drop_tenant("acme")
    for late in (under_way.finish(Changes(said("late")), None), acme.users()):
        with pytest.raises(StoreError, match="has been dropped"):
            await late
    assert await root.tenants() == ["other"] and not await root.drop_tenant("acme")
    assert not any(b"apple" in it.read_bytes() for it in tmp_path.rglob("*") if it.is_file())
    assert (await root.tenant("acme").export("ada"))["vault"] == {}
    await say(acme, "anew")
    assert await history(acme) == ["anew"] and await history(root.tenant("other")) == ["kept"]


async def test_another_process_notices_a_drop(location):
    body = """
        root = Store(sys.argv[1])
        acme = root.tenant("acme")
        await fill(acme, "ada", "apple"); print(await acme.users()); input()
        for late in (acme.users(), say(acme, "late")):
            try:
                await late
            except StoreError as error:
                print(error)
        input()
        await say(root.tenant("acme"), "anew", vault={"p": VaultEntry("v", True)}); print("done")
    """
    async with Store(location) as root:
        with child(body, location) as process:
            assert hear(process) == "['ada']"
            await root.drop_tenant("acme")
            nudge(process)
            assert "dropped" in hear(process) and "dropped" in hear(process)
            assert await root.tenants() == []
            nudge(process)
            assert hear(process) == "done"
        assert await history(root.tenant("acme")) == ["anew"]


async def test_processes_may_create_a_tenant_together(location):
    body = 'await say(Store(sys.argv[1]).tenant("acme"), "hi", vault={"p": VaultEntry("v", True)})'
    race(3, body, location)
    async with Store(location) as root:
        assert await history(root.tenant("acme")) == ["hi"] * 3
        assert await root.tenants() == ["acme"]


async def test_a_tenants_location_opens_it_alone(location):
    async with Store(location) as root:
        await fill(root.tenant("acme"), "ada", "apple")
        async with Store(root.tenant("acme").location) as alone:
            assert await alone.export("ada") == await root.tenant("acme").export("ada")


async def test_tenants_add_no_threads_and_keep_their_leases(location, monkeypatch):
    monkeypatch.setattr("shirube.store.waiting._RENEW_AFTER_SECONDS", 0)
    expiry = Statement("SELECT held_until FROM sessions")
    async with Store(location, max_connections=2) as root:
        before = set(threading.enumerate())
        stores = [root.tenant(str(number)) for number in range(8)]
        leases = await asyncio.gather(*map(take, stores))
        assert len(set(threading.enumerate()) - before) <= 5
        first = [await store._db.read(expiry) for store in stores]
        async with asyncio.timeout(60):
            for store, was in zip(stores, first, strict=True):
                while await store._db.read(expiry) == was:
                    await asyncio.sleep(0.05)
        await asyncio.gather(*(lease.release() for lease in leases))


async def test_open_files_are_capped(tmp_path, monkeypatch):
    monkeypatch.setattr("shirube.store.sqlite._TENANT_FILES_PER_THREAD", 1)
    async with Store(tmp_path / "a.db") as root:
        for number in range(20):
            await say(root.tenant(str(number)), str(number))
        assert len(list(tmp_path.glob("*.tenants/*/*-wal"))) == 4
        assert await history(root.tenant("0")) == ["0"]
    assert not list(tmp_path.rglob("*-wal"))


async def test_a_copy_takes_the_tenants_or_none_of_them(tmp_path, location, monkeypatch):
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", "k" * 32)
    starts = []

    def give_up(done, total):
        starts.append(done)
        if starts.count(0) == 3:
            raise OSError("no more")

    async with Store(tmp_path / "source.db") as source, Store(location) as target:
        for name in ("a", "b"):
            await fill(source.tenant(name), "ada", name)
        with pytest.raises(OSError, match="no more"):
            await copy_store(source, target, give_up)
        assert await target.tenants() == []
        assert (await copy_store(source, target)).rows["messages"] == 2
        for name in ("a", "b"):
            assert await target.tenant(name).export("ada") == await source.tenant(name).export(
                "ada"
            )
        with pytest.raises(StoreError, match="has tenants"):
            await copy_store(source, target)
