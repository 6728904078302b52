"""What is particular to PostgreSQL, on a server that these tests may stop."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from shirube.errors import StoreError
from shirube.store import Store
from shirube.store.database import Statement
from shirube.store.records import Changes
from tests.store.samples import said, say, take, texts, until
from tests.support import needs


class Server:
    def __init__(self, programs, folder):
        self.programs, self.folder, self.user = Path(programs), folder, {}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            self.user = {"user": "nobody", "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.url = f"postgresql://postgres:hunter2@127.0.0.1:{self.port}/postgres"
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", f"{options} -c fsync=off")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def _run(self, program, *arguments):
        command = [self.programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self.user)


@pytest.fixture(scope="module")
def server():
    with tempfile.TemporaryDirectory() as folder:
        server = Server(needs.service("POSTGRES_BIN"), folder)
        server.start()
        yield server
        server.stop()


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_an_outage_fails_runs_clearly_and_later_ones_work(server, mode, monkeypatch):
    monkeypatch.setattr("shirube.store.waiting.LEASE_SECONDS", 0.5)
    async with Store(server.url) as store:
        await asyncio.gather(*(say(store, "before", user=mode, session=f"{n}") for n in range(10)))
        lease = await take(store, mode, "0")
        server.stop(mode)
        try:
            with pytest.raises(StoreError, match="could not be opened") as raised:
                await lease.finish(Changes(said("during")), None)
        finally:
            server.start()
        assert "hunter2" not in str(raised.value)
        await asyncio.gather(*(say(store, "after", user=mode, session=f"{n}") for n in range(10)))
        assert texts(await store.sessions.read(mode, "0")) == ["before", "after"]


async def test_waiting_for_a_turn_puts_no_prompt_in_the_servers_log(server):
    async with Store(server.url) as first, Store(server.url) as second:
        held = await take(first, "queuer")
        waiter = asyncio.create_task(say(second, "a private matter", user="queuer"))
        await until(lambda: second._db.round_trips > 1)
        assert await first.runs.list(user_id="queuer") == []
        await held.release()
        await waiter
    assert "a private matter" not in Path(server.folder, "log").read_text()


async def test_a_connection_lost_in_a_batch_undoes_the_batch(server):
    async with Store(server.url) as store:
        with pytest.raises(StoreError, match="lost its connection"):
            await store._db.write(
                Statement("INSERT INTO shirube VALUES ('half', '')"),
                Statement("SELECT pg_terminate_backend(pg_backend_pid())"),
            )
        assert await store._db.read(Statement("SELECT 1 FROM shirube WHERE name = 'half'")) == [[]]


async def test_a_deadlock_is_retried(server):
    def both(first, second):
        lock = "SELECT pg_advisory_xact_lock(?)"
        return store._db.write(
            Statement(lock, (first,)),
            Statement("SELECT pg_sleep(0.2)"),
            Statement(lock, (second,)),
            Statement("SELECT ?", (first,)),
        )

    async with Store(server.url) as store:
        results = await asyncio.gather(both(1, 2), both(2, 1))
    assert [rows[-1] for rows in results] == [[(1,)], [(2,)]]


async def test_the_store_keeps_out_of_an_applications_tables(server):
    async with Store(server.url) as store:
        await store._db.write(Statement("CREATE TABLE public.sessions (cookie TEXT)"))
        await say(store, "hi", user="neighbour")
        [rows] = await store._db.read(Statement("SELECT DISTINCT user_id FROM shirube.messages"))
        assert ("neighbour",) in rows
    async with Store(f"{server.url}?options=-csearch_path%3Dpublic") as store:
        with pytest.raises(StoreError, match="another program's tables"):
            await say(store, "hi")


async def test_a_malformed_url_is_reported_without_its_password(server):
    async with Store(server.url.replace("hunter2", "hunter2%")) as store:
        with pytest.raises(StoreError, match="percent-encode") as raised:
            await store.users()
    assert "hunter2" not in str(raised.value)
