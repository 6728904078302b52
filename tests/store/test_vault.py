"""The vault and its key."""

import stat
from pathlib import Path

import pytest

from shirube.errors import ConfigError, StoreError
from shirube.store import Store
from shirube.store.database import Statement
from shirube.store.records import Owner, VaultEntry
from tests.store.samples import child, hear, race, say
from tests.support.stores import postgres_url

ADA = Owner("ada")
EMAIL = {"[EMAIL_1]": VaultEntry("ada@example.com", True)}


async def test_entries_belong_to_a_user_or_else_to_a_session(store):
    await say(store, vault=EMAIL)
    await say(store, user=None, session="bob", vault=EMAIL)
    for owner in (ADA, Owner(None, "bob")):
        assert await store._vault.load(owner, ["[EMAIL_1]", "[EMAIL_2]"]) == EMAIL
    for stranger in (Owner("bob"), Owner(None, "chat"), Owner(None, "ada"), Owner(None)):
        assert await store._vault.load(stranger, EMAIL) == {}


async def test_own_only_ever_becomes_true(store):
    for given, kept in [(False, False), (True, True), (False, True)]:
        await store._vault.save(ADA, {"p": VaultEntry("a\0\ud800", given)})
        assert await store._vault.load(ADA, {"p"}) == {"p": VaultEntry("a\0\ud800", kept)}


async def test_many_entries_load_at_once(store):
    entries = {f"p{n}": VaultEntry(str(n), False) for n in range(1200)}
    await store._vault.save(ADA, entries)
    assert await store._vault.load(ADA, entries) == entries


async def test_the_key_does_not_suspend_a_second_time(store):
    key = await store._vault.key()
    with pytest.raises(StopIteration) as returned:
        store._vault.key().send(None)
    assert returned.value.value == key
    assert len(key) == 32


async def test_sealed_text_opens_only_where_it_was_bound(store):
    sealed = await store._vault.seal("secret", "here")
    assert b"secret" not in sealed
    assert await store._vault.unseal(sealed, "here") == "secret"
    for attempt in [(sealed, "there"), (sealed[:-1], "here"), (b"", "here")]:
        with pytest.raises(StoreError):
            await store._vault.unseal(*attempt)


async def test_a_value_is_encrypted_and_useless_in_another_users_row(location):
    async with Store(location) as store:
        await store._vault.save(ADA, EMAIL)
        [[(sealed,)]] = await store._db.write(
            Statement("UPDATE vault SET user_id = 'eve' RETURNING sealed")
        )
        assert b"example" not in sealed
        with pytest.raises(StoreError, match="could not be decrypted"):
            await store._vault.load(Owner("eve"), EMAIL)


async def test_a_wrong_key_is_refused_but_run_records_need_none(location, monkeypatch):
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", "first")
    async with Store(location) as store:
        record = await say(store, "hi", vault=EMAIL)
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", "second")
    async with Store(location) as store:
        with pytest.raises(StoreError, match="SHIRUBE_VAULT_KEY is wrong"):
            await store._vault.key()
        assert (await store.runs.get(record.id)).prompt == "hi"
        monkeypatch.setenv("SHIRUBE_VAULT_KEY", "first\n")
        assert await store._vault.load(ADA, EMAIL) == EMAIL


async def test_a_key_file_is_private_and_a_lost_one_is_not_replaced(tmp_path, monkeypatch):
    path, key = tmp_path / "a.db", tmp_path / "a.db.key"
    async with Store(path) as store:
        await store._vault.save(ADA, EMAIL)
    assert {stat.S_IMODE(file.stat().st_mode) for file in (path, key)} == {0o600}
    secret = key.read_text()
    key.unlink()
    async with Store(path) as store:
        with pytest.raises(StoreError, match="key is missing"):
            await store._vault.key()
        assert not key.exists()
        monkeypatch.setenv("SHIRUBE_VAULT_KEY", secret)
        assert await store._vault.load(ADA, EMAIL) == EMAIL


async def test_postgres_needs_the_variable():
    with postgres_url() as url:
        async with Store(url) as store:
            with pytest.raises(ConfigError, match="needs SHIRUBE_VAULT_KEY"):
                await store._vault.key()


def test_processes_that_start_together_migrate_once_and_agree_on_a_key(location):
    keys = race(6, "print((await Store(sys.argv[1])._vault.key()).hex())", location)
    assert len(set(keys)) == 1
    if "://" not in location:
        assert len(list(Path(location).parent.glob("*.key*"))) == 1


def test_the_default_vault_needs_no_database_thread_or_cryptography():
    body = """
        import threading
        vault = Store()._vault
        await vault.key()
        await vault.save(Owner("ada"), {"p": VaultEntry("v", True)})
        await vault.load(Owner("ada"), ["p"])
        print(threading.active_count(), {"sqlite3", "cryptography"} & set(sys.modules))
    """
    with child(body) as process:
        assert hear(process) == "1 set()"
