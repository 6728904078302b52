"""Files that earlier releases wrote open whole, and their conversations go on."""

import contextlib
import json
import shutil

import pytest

from shirube import FileSession, GraphRuntime, LocalMemory, Store
from shirube.store import copy_store, migrations
from shirube.store.database import Statement
from shirube.store.keys import Keys
from shirube.store.queued import QueuedRuns
from tests.fixtures.make import EMAIL, QUEUED, by_drink, refund_of, support
from tests.fixtures.make_desk import PHONE, POLICY, desk
from tests.store.samples import dump, texts
from tests.support.needs import ROOT
from tests.support.stores import VAULT_KEY, fresh_location, postgres_url

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("format-*"))


@pytest.fixture(params=FIXTURES, ids=lambda folder: folder.name)
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", VAULT_KEY)
    return shutil.copytree(request.param, tmp_path / "old")


@contextlib.asynccontextmanager
async def opened(file, dialect):
    """The store as it was written, or its rows in the PostgreSQL tables of that release."""
    if dialect == "sqlite":
        async with Store(file) as store:
            yield store
        return
    with postgres_url() as url:
        import psycopg

        with psycopg.connect(url) as connection:
            connection.execute(f"CREATE SCHEMA {url.rpartition('%3D')[2]}")
            connection.execute(file.with_name("postgres.sql").read_text("utf-8"))
        async with Store(url) as store:
            await copy_store(file, store)
            yield store


@pytest.fixture(params=["sqlite", "postgres"])
async def old(request, folder):
    async with opened(folder / "store.db", request.param) as store:
        yield store


SCHEMA = {
    "sqlite": "SELECT name, sql FROM sqlite_master",
    "postgres": """
        SELECT table_name || '.' || column_name,
            concat_ws(' ', data_type, collation_name, is_nullable, column_default)
        FROM information_schema.columns WHERE table_schema = current_schema()
        UNION ALL SELECT indexname, replace(indexdef, schemaname, '')
        FROM pg_indexes WHERE schemaname = current_schema()""",
}


async def schema(store):
    [rows] = await store._db.read(Statement(SCHEMA[store._db.dialect]))
    return {name: sql and sql.split() for name, sql in rows}


async def test_no_released_migration_has_changed(old, tmp_path, monkeypatch):
    with fresh_location(old._db.dialect, tmp_path, monkeypatch) as location:
        async with Store(location) as new:
            assert await schema(old) == await schema(new)


async def test_everything_in_the_store_can_be_read(old):
    rows = await dump(old)
    assert [t for step in migrations.STEPS[:4] for t in step.TABLES if not rows[t]] == []
    assert await old.users() == ["ada", "zoë"]
    assert list((await old.export("ada"))["vault"].values()) == [EMAIL]

    history = await old.sessions.read("ada", "chat")
    assert [it.text for it in history if it.role == "assistant" and it.text] == [
        "Thank you.",
        "Order 8 awaits approval.",
        "Order 8 is refunded.",
        "Order 9 awaits approval.",
    ]
    assert [it.status for it in await old.runs.list()] == ["completed"] * 5
    first = await old.runs.get("first")
    assert (first.output, first.usage.total_tokens, first.end_seq) == ("Thank you.", 15, 2)
    assert "model.call" in [trace.name for trace in first.traces]
    assert [(it.status, it.decided_by) for it in await old.approvals.decided()] == [
        ("approved", "maria")
    ]

    hits = await LocalMemory(old).search(query="Which tea?", user_id="zoë", limit=1)
    assert "green tea" in hits[0].text
    assert await QueuedRuns(old).get("later") == (QUEUED, None)


async def test_stored_vectors_are_searched_and_not_made_again(old):
    before = (await dump(old))["memory_vectors"]
    hits = await LocalMemory(old, by_drink).search(query="drink", user_id="zoë", limit=1)
    assert "green tea" in hits[0].text
    assert (await dump(old))["memory_vectors"] == before


async def test_the_graph_is_read_and_its_queued_turn_is_applied(old):
    graph = GraphRuntime(old, extractor="rules")
    known = {fact.object for fact in await graph.facts("zoë")}
    assert known == {"Acme", "green tea"}
    await graph.flush()
    assert {fact.object for fact in await graph.facts("zoë")} == {*known, "Lisbon"}
    await graph.stop()


async def test_notes_and_facts_can_be_deleted_by_the_run_that_gave_them(old):
    memory, graph = LocalMemory(old), GraphRuntime(old, extractor="rules")
    runs = [note["run_id"] for note in await memory.export(user_id="ada")]
    await memory.delete_from(user_id="ada", run_ids=runs[:1])
    assert {note["run_id"] for note in await memory.export(user_id="ada")} == {*runs} - {runs[0]}
    await graph.delete_from(user_id="zoë", run_ids=[f.run_id for f in await graph.facts("zoë")])
    assert await graph.facts("zoë") == []


def within(old, new):
    """Whether `new` says all that `old` does. A later release may add keys."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


async def test_an_export_keeps_its_form(old, folder):
    for export in json.loads((folder / "exports.json").read_bytes()):
        now = await old.export(export["user_id"])
        assert [key for key in export if not within(export[key], now[key])] == []


async def test_the_key_may_be_in_a_file_saved_on_windows(folder, monkeypatch):
    monkeypatch.delenv("SHIRUBE_VAULT_KEY")
    (folder / "store.db.key").write_bytes(f"{VAULT_KEY} \r\n".encode("utf-8-sig"))
    async with Store(folder / "store.db") as store:
        assert list((await store.export("ada"))["vault"].values()) == [EMAIL]


def test_a_short_key_is_stretched_as_it_always_was():
    assert Keys("short").check == "7aaab01c14802f03ef13f578b30a880b"


async def test_a_finished_run_replays_and_a_pending_approval_still_runs(old):
    await old._db.write(Statement("UPDATE approvals SET expires_at = 4e9 WHERE status = 'pending'"))
    refunded = []
    agent = support(["Order 9 is refunded."], refunded, store=old)
    again = await agent.run(
        f"My email is {EMAIL}", user_id="ada", session_id="chat", run_id="first"
    )
    assert again.output == "Thank you."
    [request] = await agent.pending_approvals()
    await agent.approve(request.id, by="maria")
    assert refunded == [(EMAIL, 9)]


async def test_the_session_file_opens_and_its_placeholders_resolve(folder):
    session, refunded = FileSession("chat", folder / "chat.json"), []
    history = await session.get_history()
    assert [it.role for it in history] == ["user", "assistant"] * 2 + ["tool", "assistant"]
    assert EMAIL not in " ".join(texts(history))
    agent = support([refund_of(9), "Refunded."], refunded, session=session)
    await agent.run("Refund order 9.", user_id="ada", approval=lambda request: True)
    assert refunded == [(EMAIL, 9)]


async def test_the_newest_fixture_has_todays_format_and_a_row_in_every_lasting_table(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", VAULT_KEY)
    newest = ROOT / "tests" / "fixtures" / f"format-{len(migrations.STEPS)}"
    empty = {table for table in migrations.tables() if table != "drafts"}
    for name in "store.db", "desk.db":
        async with Store(shutil.copy(newest / name, tmp_path)) as store:
            empty -= {table for table, rows in (await dump(store)).items() if rows}
    assert not empty


@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
@pytest.mark.parametrize(
    "folder",
    [it for it in FIXTURES if (it / "desk.db").exists()],
    indirect=True,
    ids=lambda it: it.name,
)
async def test_conversations_and_knowledge_go_on(folder, dialect):
    updated = []
    async with (
        opened(folder / "desk.db", dialect) as store,
        desk(store, ["Done."], updated) as agent,
    ):
        await store._db.write(Statement("UPDATE approvals SET expires_at = 4e9"))
        [passage] = await agent.knowledge.search("send back")
        chat = await agent.conversation("chat", user_id="ada").read()
        answer = chat.messages[1]
        assert (chat.title, answer.text, answer.rating) == (
            "Returning tea",
            "Within 30 days [1].",
            -1,
        )
        assert passage.text == answer.citations[0].passage.text == POLICY

        [request] = await agent.pending_approvals(decider="user")
        await agent.confirm(request.id, user_id="ada")
        assert updated == [(PHONE, updated[0][1] | {"visits": 2})]

        other = agent.conversation("with staff", user_id="ada")
        said = [it.text for it in (await other.read()).messages if it.role != "notice"]
        assert said == ["Write to me at maria@example.com.", "Thank you."]
        assert len(await other.staff_reads()) == 1
