"""Bound sessions through a whole agent."""

import asyncio
import json
import shutil
import threading
import uuid

import pytest

from shirube import (
    Agent,
    ConfigError,
    FileSession,
    InMemorySession,
    Message,
    RunConflictError,
    Store,
    StoreError,
    get_session,
    tool,
)
from shirube.testing import Reply, ScriptedProvider, call

EMAIL = "ada@example.com"


def build(replies=lambda _: "ok", **options):
    provider = ScriptedProvider(replies)
    return Agent("support", "Be concise.", provider=provider, timeout=20, **options), provider


class RolesAndText:
    """The least that a session can be."""

    id = "plain"

    def __init__(self):
        self.rows = []

    def get_history(self):
        return self.rows

    def append(self, messages):
        self.rows += [{"role": m.role, "content": m.text} for m in messages]


async def test_a_stored_session_can_be_bound_and_its_runs_do_not_wait_for_themselves():
    @tool(require_approval=True)
    def refund():
        return "refunded"

    session = get_session(uuid.uuid4().hex)
    agent, _ = build([call("refund"), "Wait.", "Done."], tools=[refund], session=session)
    result = await agent.run("Refund", approval="defer", run_id=uuid.uuid4().hex)
    await agent.approve(result.approvals[0].id, by="maria")
    await session.append([Message("user", "Thanks")])
    assert [m.text for m in await session.get_history()][-3:] == ["refunded", "Done.", "Thanks"]


@pytest.mark.parametrize("user_id", ["", " ", 5])
def test_a_blank_user_does_not_open_the_session_of_no_user(user_id):
    with pytest.raises(ConfigError):
        get_session("chat", user_id)


async def test_an_append_while_a_tool_runs_does_not_lose_its_result():
    session = InMemorySession("chat")

    async def refund():
        await session.append([Message("user", "A note")])
        return "refunded"

    agent, provider = build([call("refund"), "Done.", "ok"], tools=[refund], session=session)
    await agent.run("Refund")
    await agent.run("Well?")
    sent = [message.text for message in provider.requests[-1].messages]
    assert sent == ["Refund", "", "refunded", "A note", "Done.", "Well?"]


async def test_a_session_that_keeps_only_text_still_belongs_to_its_first_user():
    agent, _ = build(session=(session := RolesAndText()))
    await agent.run("I live in Zanzibar.", user_id="ada")
    with pytest.raises(RunConflictError):
        await agent.run("Where do I live?", user_id="bob")
    session.rows.clear()
    for _ in range(2):
        await agent.run("Hello", user_id="bob")


async def test_forget_says_when_it_cannot_erase_a_session_and_erases_the_rest():
    agent, _ = build(session=RolesAndText(), store=(store := Store()), memory=True)
    await agent.run("I live in Zanzibar.", user_id="ada")
    await agent.forget("bob")
    with pytest.raises(StoreError, match=r"no clear\(\)"):
        await agent.forget("ada")
    assert await store.users() == []


async def test_forget_erases_what_a_bound_run_under_way_goes_on_to_write(tmp_path):
    options = {"session": InMemorySession("chat"), "store": tmp_path / "s.db", "memory": True}
    agent, provider = build([Reply("ok", delay=0.2)], **options)
    async with agent, asyncio.TaskGroup() as tasks:
        tasks.create_task(agent.run(f"I live in Zanzibar. {EMAIL}", user_id="ada"))
        while not provider.requests:
            await asyncio.sleep(0.01)
        await agent.forget("ada")
    async with agent:
        left = json.dumps(await agent.export("ada"))
    assert "Zanzibar" not in left and EMAIL not in left


async def test_a_files_own_vault_is_exported_and_is_erased_even_if_the_file_has_gone(tmp_path):
    agent, _ = build(session=FileSession("chat", tmp_path / "chat.json"))
    await agent.run(EMAIL, user_id=(user := uuid.uuid4().hex))
    assert list((await agent.export(user))["vault"].values()) == [EMAIL]
    (tmp_path / "chat.json").unlink()
    await agent.forget(user)
    assert (await agent.export(user))["vault"] == {}


async def test_an_idle_file_session_keeps_no_thread_or_open_file(tmp_path):
    def store_threads():
        return {thread for thread in threading.enumerate() if thread.name == "shirube-store"}

    before = store_threads()
    agent, _ = build(session=(session := FileSession("chat", tmp_path / "chat.json")))
    for use in (agent.run(EMAIL), session.append([Message("user", "Hi")]), session.clear()):
        await use
        assert store_threads() <= before
        assert not (tmp_path / "chat.json.vault-wal").exists()


@pytest.mark.parametrize("kind", ["session", "store"])
async def test_a_folder_that_is_deleted_between_runs_gets_a_new_key(tmp_path, kind):
    folder = tmp_path / "data"
    place = FileSession("chat", folder / "s") if kind == "session" else folder / "s.vault"
    agent, _ = build(**{kind: place})
    for _ in range(2):
        shutil.rmtree(folder, ignore_errors=True)
        async with agent:
            await agent.run(EMAIL, user_id="ada")
    async with Store(folder / "s.vault") as reopened:
        assert list((await reopened.export("ada"))["vault"].values()) == [EMAIL]


def test_a_tilde_that_names_no_home_is_part_of_the_name():
    assert FileSession("chat", "~old chat.json").path.name == "~old chat.json"
    assert Store("~old store.db").location.endswith("~old store.db")
