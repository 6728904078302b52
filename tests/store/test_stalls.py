"""A locked or frozen database holds up neither a cancelled caller nor the process's exit."""

import contextlib
import sqlite3

import pytest

from shirube.store import Store
from tests.store.samples import child, hear, nudge, texts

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
