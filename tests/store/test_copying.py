"""Copying one store into another."""

import asyncio

import pytest

from shirube.errors import ConfigError, StoreError
from shirube.store import Store, copy_store
from shirube.store.records import Owner
from tests.store.samples import dump, fill, say, texts
from tests.support.stores import postgres_url


@pytest.fixture
async def source(tmp_path):
    async with Store(tmp_path / "source.db") as store:
        await fill(store, "ada", "apple")
        await fill(store, "bob\0", "\0ban\uffffana")
        await say(store, *[f"{n} " + "x" * 2000 for n in range(300)], user=None)
        yield store


async def test_every_row_reaches_postgres_and_comes_back(source, tmp_path, monkeypatch):
    rows, progress = await dump(source), []
    assert all(rows.values())
    with postgres_url() as url:
        report = await copy_store(source, url, lambda *at: progress.append(at))
        await copy_store(url, tmp_path / "back.db")
        async with Store(url) as target, Store(tmp_path / "back.db") as back:
            assert await dump(target) == await dump(back) == rows
            assert "source.db.key" in report.advice
            monkeypatch.setenv("SHIRUBE_VAULT_KEY", "not the key")
            with pytest.raises(StoreError, match="wrong"):
                await target._vault.key()
            monkeypatch.setenv("SHIRUBE_VAULT_KEY", (tmp_path / "source.db.key").read_text())
            [entry] = (await target._vault.load(Owner("ada"), ["[EMAIL_1]"])).values()
            assert entry.value == "apple@example.com"
            await say(target, "more")
            assert texts(await target.sessions.read("ada", "chat")) == ["apple", "more"]
    assert report.rows == {table: len(it) for table, it in rows.items()}
    total = sum(report.rows.values())
    assert (progress[0], progress[-1]) == ((0, total), (total, total))


async def test_a_target_with_data_is_refused(source, location):
    async with Store(location) as target:
        await say(target, "mine", user="eve")
        before = await dump(target)
        with pytest.raises(StoreError, match="already holds data"):
            await copy_store(source, target)
        assert await dump(target) == before


async def test_a_copy_that_fails_leaves_the_target_empty(source, location):
    def give_up(done, total):
        if done > total / 2:
            raise OSError("no more")

    async with Store(location) as target:
        with pytest.raises(OSError, match="no more"):
            await copy_store(source, target, give_up)
        assert not any((await dump(target)).values())
        await copy_store(source, target)
        assert await dump(target) == await dump(source)


async def test_a_cancelled_copy_leaves_the_target_empty(source, location):
    async def stall(done, total):
        if done:
            copying.cancel()
            await resume.wait()

    resume = asyncio.Event()
    async with Store(location) as target:
        copying = asyncio.create_task(copy_store(source, target, stall))
        await asyncio.wait([copying])
        resume.set()
        await copy_store(source, target)
        assert await dump(target) == await dump(source)


async def test_a_source_that_is_not_there_is_an_error(tmp_path):
    with pytest.raises(StoreError, match="no store at"):
        await copy_store(tmp_path / "typo.db", tmp_path / "b.db")
    with pytest.raises(ConfigError):
        await copy_store(Store(), tmp_path / "b.db")
    assert not list(tmp_path.iterdir())
