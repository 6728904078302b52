"""A locked or frozen database holds up neither a cancelled caller nor the process's exit."""

import asyncio
import contextlib
import sqlite3

import pytest

from shirube import RunTimeoutError
from shirube.runtime import driver
from shirube.store import Store
from shirube.testing import call
from tests.store.samples import child, hear, nudge, texts
from tests.support.agents import scripted

STALLED = """
    store = Store(sys.argv[1])
    await say(store, "before")
    print("ready"); input()
    for work in (say(store, "during"), say(store, "waiting"), store.forget("bob")):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(work, 0.05)
            print("not stalled")
    await store.close()
    print("closed")
"""


@contextlib.contextmanager
def stalled(location):
    if "://" in location:
        import psycopg

        other, lock = psycopg.connect(location), "LOCK TABLE sessions"
    else:
        other, lock = sqlite3.connect(location), "BEGIN IMMEDIATE"
    with contextlib.closing(other):
        other.execute(lock)
        yield


@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
async def test_a_process_leaves_while_its_database_is_still_stalled(location):
    with child(STALLED, location) as process:
        assert hear(process) == "ready"
        with stalled(location):
            nudge(process)
            assert process.wait(25) == 0  # Sooner than any wait for a lock would end.
        assert hear(process) == "closed"
    async with Store(location) as store:
        assert texts(await store.sessions.read("ada", "chat")) == ["before"]


@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("when", ["before the run", "in its tool"])
async def test_a_run_ends_at_its_timeout_while_the_database_is_locked(location, monkeypatch, when):
    monkeypatch.setattr(driver, "_SECONDS_TO_CLOSE", 0.1)
    ada, locks = {"user_id": "ada", "session_id": "chat"}, contextlib.ExitStack()

    async def pay():
        locks.enter_context(stalled(location))

    agent, _ = scripted(["Hello.", call("pay"), "Paid."], tools=[pay], store=location)
    async with agent:
        await agent.run("Hi", **ada)
        with locks, pytest.raises(RunTimeoutError):
            if when == "before the run":
                await pay()
            async with asyncio.timeout(25):  # Sooner than any wait for a lock would end.
                await agent.replace(timeout=1).run("Pay it.", **ada)
