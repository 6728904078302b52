"""Files that earlier releases wrote open whole, and their conversations go on."""

import shutil

import pytest

from shirube import FileSession, GraphRuntime, LocalMemory, Store
from shirube.store.database import Statement
from tests.fixtures.make import EMAIL, refund_of, support
from tests.store.samples import dump, texts
from tests.support.needs import ROOT
from tests.support.stores import VAULT_KEY

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("format-*"))


@pytest.fixture(params=FIXTURES, ids=lambda folder: folder.name)
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIRUBE_VAULT_KEY", VAULT_KEY)
    return shutil.copytree(request.param, tmp_path / "old")


@pytest.fixture
async def old(folder):
    async with Store(folder / "store.db") as store:
        yield store


async def test_no_released_migration_has_changed(old, tmp_path):
    async def schema(store):
        [rows] = await store.db.read(Statement("SELECT name, sql FROM sqlite_master"))
        return {name: sql and sql.split() for name, sql in rows}

    async with Store(tmp_path / "new.db") as new:
        assert await schema(old) == await schema(new)


async def test_everything_in_the_store_can_be_read(old):
    empty = [table for table, rows in (await dump(old)).items() if not rows]
    # It takes an embedding model and a Temporal server to fill these.
    assert empty == ["memory_vectors", "queued_runs"]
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
    facts = await GraphRuntime(old, extractor="rules").facts("zoë")
    assert "Acme" in [fact.object for fact in facts]


async def test_a_finished_run_replays_and_a_pending_approval_still_runs(old):
    await old.db.write(Statement("UPDATE approvals SET expires_at = 4e9 WHERE status = 'pending'"))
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
