"""`shirube users` and `shirube store`, and how every command finds its store."""

import json
import time

import pytest

from shirube import Store
from shirube.store.records import RunRecord
from tests.cli.program import Terminal, on_terminal, refusal, shirube
from tests.support.stores import postgres_url


@pytest.mark.parametrize(
    "command",
    [
        "runs --store typo/shop.db",
        "runs show last shop.py",
        "approvals shop.py",
        "approvals approve apr_9 shop.py",
        "users export ada --store shpo.db",
        "users forget ada shop.py --yes",
        "store prune --older-than 1d --store shpo.db --yes",
        "store copy shpo.db new.db",
        "studio --store shpo.db --no-browser",
    ],
)
def test_no_command_creates_the_store_that_it_was_to_read(folder, command):
    assert "There is no store at" in refusal(*command.split())
    assert {path.name for path in folder.iterdir()} <= {"shop.py", "__pycache__"}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("runs", "Name an agent, or give --store"),
        ("runs shop.py --store shop.db", "not both"),
        ("runs shop.py:forgetful", "in memory"),
        ("runs postgresql://me:hunter2@127.0.0.1/db", "write: --store postgresql://me:"),
        ("store copy shop.db postgres:/me:hunter2@127.0.0.1/db", "looks like a URL"),
        ("store prune shop.py --older-than 3m --yes", "as in 90d, not '3m'"),
        ("store prune shop.py --older-than 3d", "older than 3 days"),
        ("users forget ada shop.py", "add --yes"),
    ],
)
async def test_an_unclear_or_unconfirmed_command_is_refused(agent, command, cause):
    line = refusal(*command.split())
    assert cause in line and "hunter2" not in line


def test_a_file_that_is_no_store_is_left_as_it_was(folder):
    before = (folder / "shop.py").read_bytes()
    assert "not a SQLite file" in refusal("runs", "--store", "shop.py", code=1)
    assert (folder / "shop.py").read_bytes() == before


async def test_a_user_is_exported_with_real_values_and_then_forgotten(agent):
    await agent.run("I am ada@example.com", user_id="ada", session_id="chat")
    await agent.run("Hello", user_id="adam")
    data = json.loads(shirube("users", "export", "ada", "shop.py").stdout)
    assert [*data["vault"].values()] == ["ada@example.com"] and len(data["sessions"]["chat"]) == 2

    words = "users", "forget", "ada", "--store", "shop.db", "--yes"
    assert "Erased 'ada'" in shirube(*words).stderr
    assert await agent.store.users() == ["adam"]
    assert "had nothing about 'ada'" in shirube(*words).stderr


@pytest.mark.parametrize(("answer", "code", "left"), [("", 1, ["ada"]), ("y", 0, [])])
async def test_forgetting_asks_first(agent, answer, code, left):
    await agent.run("Hello", user_id="ada")
    with Terminal("shirube users forget ada shop.py") as terminal:
        terminal.expect(r"erase 'ada' from .*shop.db.*\[y/N\] ")
        terminal.sendline(answer)
        terminal.finish(code)
    assert await agent.store.users() == left


async def test_pruning_deletes_only_what_is_older(agent):
    for days in (13, 15):
        at = time.time() - days * 86_400
        await agent.store.runs._put(RunRecord(f"r{days}", "ada", "s", "a", at, status="completed"))
    done = shirube("store", "prune", "shop.py", "--older-than", "2w", "--yes")
    assert done.stdout == "Deleted 1 row: runs 1.\n"
    assert [run.id for run in await agent.store.runs.list()] == ["r13"]


async def test_a_file_is_copied_to_postgres_with_a_progress_bar_and_never_over_data(agent):
    result = await agent.run("Hello", user_id="ada")
    with postgres_url() as url:
        shown = on_terminal(f"shirube store copy shop.db '{url}'")
        assert "100%" in shown and "Copied 4 rows" in shown and "shop.db.key" in shown
        async with Store(url) as copy:
            assert [run.id for run in await copy.runs.list()] == [result.run_id]
        assert "already holds data" in refusal("store", "copy", "shop.py", url, code=1)
