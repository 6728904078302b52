import asyncio
import shutil
import signal
import sys

import pytest

from shirube import ConfigError, Knowledge, Store, copy_store
from shirube.store import eviction
from tests.knowledge.files import INJECTION, RETURNS, SHIPPING, sources, write
from tests.store.samples import dump


async def index_rows(store):
    rows = await dump(store)
    return {table: rows[table] for table in rows if table != "knowledge_bases"}


async def test_sync_does_only_what_changed_and_leaves_what_a_first_sync_would(folder, store):
    knowledge, steps = Knowledge(folder, store, name="help"), []
    first = await knowledge.sync(lambda done, total: steps.append((done, total)))
    assert first.added == ["abroad/shipping.md", "discounts.md", "returns.md"]
    assert (steps[0], steps[-1]) == ((0, 3), (3, 3))
    before = await dump(store)
    write(folder, {"returns.md": RETURNS})
    assert await knowledge.sync() == type(first)()
    assert await dump(store) == before

    write(folder, {"returns.md": RETURNS.replace("30", "60"), "hours.txt": "Open on Sundays."})
    (folder / "discounts.md").unlink()
    report = await knowledge.sync()
    assert (report.added, report.updated, report.removed) == (
        ["hours.txt"],
        ["returns.md"],
        ["discounts.md"],
    )
    await Knowledge(folder, fresh := Store(), name="help").sync()
    rows, expected = await index_rows(store), await index_rows(fresh)
    rows["knowledge_terms"] = {row for row in rows["knowledge_terms"] if row[2] or row[3]}
    assert rows == expected


async def test_a_missing_or_empty_folder_never_wipes_the_index(folder):
    knowledge = Knowledge(folder, Store())
    await knowledge.sync()
    shutil.rmtree(folder)
    assert "missing" in (await knowledge.sync()).problems[0]
    folder.mkdir()
    assert "no documents" in (await knowledge.sync()).problems[0]
    assert await sources(knowledge, "Norway") == ["abroad/shipping.md"]
    with pytest.raises(ConfigError, match="no folder"):
        await Knowledge(folder / "typo", Store()).sync()


async def test_a_file_that_breaks_keeps_its_last_version_until_it_is_mended(folder):
    knowledge = Knowledge(folder, Store())
    await knowledge.sync()
    for content in (b"caf\xe9", b"caf\xe9 au lait"):
        write(folder, {"returns.md": content})
        report = await knowledge.sync()
        assert (report.updated, report.removed) == ([], [])
        assert "last version stays" in report.problems[0]
        assert await sources(knowledge, "delivery") == ["returns.md"]
    write(folder, {"returns.md": RETURNS})
    assert (await knowledge.sync()).problems == []
    assert await sources(knowledge, "delivery") == ["returns.md"]


async def test_added_documents_are_replaced_and_removed_by_source_and_outlast_a_sync(folder, store):
    knowledge = Knowledge(folder, store)
    await knowledge.add("cms/7", "We open at nine.")
    await knowledge.add("cms/7", "We open at ten.\0", title="Hours", url="https://acme.com/7")
    await knowledge.sync()
    [found] = await knowledge.search("open")
    assert (found.text, found.title, found.url) == (
        "We open at ten.",
        "Hours",
        "https://acme.com/7",
    )
    for bad in ({"text": INJECTION}, {"text": None}, {"text": "Hi", "url": "javascript:alert(1)"}):
        with pytest.raises(ConfigError):
            await knowledge.add("cms/7", **bad)
    assert [await knowledge.remove("cms/7") for _ in range(2)] == [True, False]
    assert await knowledge.search("open") == []


async def test_a_files_address_comes_from_url_or_its_front_matter(folder):
    write(folder, {"a.md": "---\nurl: /kites\n---\nKites", "b.md": "---\nurl: data:x\n---\nKites"})
    store = Store()
    for url, expected in ((None, ["/kites", None]), ("/x/{}".format, ["/x/a.md", "/x/b.md"])):
        knowledge = Knowledge(folder, store, url=url)
        await knowledge.sync()
        assert [passage.url for passage in await knowledge.search("kites")] == expected


async def test_two_folders_in_one_store_stay_apart(folder, store, tmp_path):
    other = Knowledge(write(tmp_path / "other" / "help", {"returns.md": SHIPPING}), store)
    ours = Knowledge(folder, store)
    for each in (ours, other):
        assert (await each.sync()).removed == []
    assert await sources(ours, "delivery") == ["returns.md"]
    assert await sources(other, "delivery") == []


async def test_knowledge_survives_pruning_eviction_and_a_copy(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(eviction, "MAX_BYTES", 1)
    async with Store(tmp_path / "a.db") as old, Store(tmp_path / "b.db") as new:
        for store in (old, in_memory := Store()):
            await Knowledge(folder, store).sync()
            await store.prune(0)
        await copy_store(old, new)
        for store in (new, in_memory):
            assert await sources(Knowledge(folder, store), "Norway") == ["abroad/shipping.md"]
            assert await store.users() == []


def manuals(version, count=30):
    sections = "".join(f"## Part {n}\n\nThe kettle, edition {version}.\n\n" for n in range(3))
    return {f"{n}.md": f"# Model m{n}\n\n{sections}" for n in range(count)}


async def test_replicas_share_a_sync_while_searches_see_whole_versions(location, tmp_path):
    stores = [Store(location) for _ in range(3)]
    *replicas, reader = (Knowledge(tmp_path / "help", store) for store in stores)
    write(tmp_path / "help", manuals(0))
    reports = await asyncio.gather(*(each.sync() for each in replicas))
    assert sorted(source for report in reports for source in report.added) == sorted(manuals(0))
    for version in range(1, 4):
        write(tmp_path / "help", manuals(version))
        syncs = asyncio.gather(*(each.sync() for each in replicas))
        while not syncs.done():
            texts = [passage.text for passage in await reader.search("m7")]
            assert (len(texts), len(set(texts))) == (3, 1)
        assert sum(len(report.updated) for report in await syncs) == 30
    for store in stores:
        await store.close()


KILLED = """
import asyncio, os, signal, sys
from shirube import Knowledge
def die(done, total):
    if done:
        os.kill(os.getpid(), signal.SIGKILL)
asyncio.run(Knowledge(*sys.argv[1:]).sync(die))
"""


async def test_a_killed_sync_is_finished_by_the_next(location, tmp_path):
    folder = write(tmp_path / "help", manuals(0, 250))
    child = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED, folder, location)
    assert await child.wait() == -signal.SIGKILL
    async with Store(location) as store:
        knowledge = Knowledge(folder, store)
        assert 0 < len((await knowledge.sync()).added) < 250
        assert len(await knowledge.search("kettle", limit=1000)) == 750
