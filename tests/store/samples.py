"""Values and small steps that the store's and the sessions' tests share."""

import asyncio
import contextlib
import subprocess
import sys
import textwrap
import time
import uuid

from shirube.messages import Message
from shirube.store import migrations
from shirube.store.database import Statement
from shirube.store.queued import QueuedRuns
from shirube.store.records import Changes, RunRecord, StoredApproval, VaultEntry
from tests.support.needs import ROOT


def run(user="ada", session="chat", id=None, **fields):
    fields = {"agent": "support", "started_at": time.time(), **fields}
    return RunRecord(id or uuid.uuid4().hex, user, session, **fields)


def approval(id="a1", user="ada", session="chat", **fields):
    now = time.time()
    defaults = {
        **dict.fromkeys(["run_id", "call_id", "entry_agent", "agent", "schema_hash"], "x"),
        "tool": "refund",
        "arguments": '{"order":9}',
        "reason": "It moves money.",
        "metadata": {"tenant": [1]},
        "created_at": now,
        "expires_at": now + 3600,
    }
    return StoredApproval(id, user, session, **{**defaults, **fields})


def said(*texts):
    return [Message("user", text) for text in texts]


def texts(messages):
    return [message.text for message in messages]


async def take(store, user="ada", session="chat"):
    return await store._acquire(run(user, session), keep_record=False)


async def say(store, *lines, user="ada", session="chat", **changes):
    """One whole turn, with a run record."""
    record = run(user, session, status="completed", prompt=lines[0] if lines else "")
    lease = await store._acquire(record, keep_record=True)
    await lease.finish(Changes(said(*lines), **changes), record)
    return record


async def fill(store, user, mark):
    """Put `mark` in a row of every table of every migration, as this user's."""
    await say(
        store,
        mark,
        user=user,
        vault={"[EMAIL_1]": VaultEntry(f"{mark}@example.com", True)},
        approvals=[approval(f"{mark}-approval", user, arguments=mark)],
    )
    await QueuedRuns(store).add(mark, user, "chat", {"prompt": mark})
    for table in set(migrations.tables()) - {*migrations.conversations.TABLES, "queued_runs"}:
        [columns] = await store._db.read(Statement(_COLUMNS[store._db.dialect], (table,)))
        samples = {"text": mark, "blob": mark.encode(), "bytea": mark.encode()}
        row = {name: samples.get(kind.lower(), 1) for name, kind in columns} | {"user_id": user}
        sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        await store._db.write(Statement(sql, list(row.values())))


_COLUMNS = {
    "sqlite": "SELECT name, type FROM pragma_table_info(?)",
    "postgres": "SELECT attname, format_type(atttypid, NULL) FROM pg_attribute"
    " WHERE attrelid = to_regclass(?) AND attnum > 0",
}


async def dump(store, user=None):
    """Every row, or every row of one user, by table."""
    where, values = ("WHERE user_id = ?", (user,)) if user else ("", ())
    tables = migrations.tables()
    found = await store._db.read(*(Statement(f"SELECT * FROM {t} {where}", values) for t in tables))
    return {table: set(rows) for table, rows in zip(tables, found, strict=True)}


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


_PREAMBLE = """
import asyncio, os, sys
from shirube.errors import *
from shirube.sessions import *
from shirube.store import Store, waiting
from shirube.store.records import *
from tests.store.samples import *
"""


@contextlib.contextmanager
def child(body, *arguments):
    """A process that runs `body` as a coroutine, with pipes to talk through."""
    main = textwrap.indent(textwrap.dedent(body), "    ")
    script = f"{_PREAMBLE}\nasync def main():\n{main}\nasyncio.run(main())"
    command = [sys.executable, "-u", "-c", script, *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as process:
        try:
            yield process
        finally:
            process.kill()


def hear(process):
    return process.stdout.readline().strip()


def nudge(process):
    print(file=process.stdin, flush=True)


def race(count, body, *arguments):
    """Start processes, let them all go at once, and return what each printed."""
    body = "print('ready'); input()\n" + textwrap.dedent(body)
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(child(body, *arguments)) for _ in range(count)]
        assert [hear(racer) for racer in racers] == ["ready"] * count
        for racer in racers:
            nudge(racer)
        printed = [racer.stdout.read().strip() for racer in racers]
        assert [racer.wait() for racer in racers] == [0] * count
        return printed
