"""Real processes that share a store, and are killed, paused and forked."""

import asyncio
import signal
import time
from pathlib import Path

import pytest

from shirube.store import Store
from shirube.store.database import Statement
from tests.store.samples import approval, child, hear, nudge, race, say, texts


async def history(location):
    async with Store(location) as store:
        return texts(await store.sessions.read("ada", "chat"))


async def test_processes_take_turns(location):
    body = """
        store = Store(sys.argv[1])
        async def count():
            turn = await take(store)
            await turn.write(Changes(said(str(len(turn.messages)))))
            await asyncio.sleep(0.002)
            await turn.finish(Changes(said(str(len(turn.messages) + 1))), None)
        for _ in range(5):
            await asyncio.gather(count(), count())
    """
    race(3, body, location)
    assert await history(location) == [str(n) for n in range(60)]


async def test_of_many_processes_one_gets_the_claim(location):
    async with Store(location) as store:
        await say(store, approvals=[approval()])
    body = """
        try:  # Each in a session of its own, so that only the claim itself can decide.
            claim = Claim("a1", "approved", None)
            await say(Store(sys.argv[1]), session=str(os.getpid()), claims=[claim])
            print("won")
        except ApprovalError:
            print("lost")
    """
    assert sorted(race(4, body, location)) == ["lost", "lost", "lost", "won"]


async def test_a_killed_holder_frees_the_session_and_keeps_what_it_wrote(location):
    body = """
        turn = await take(Store(sys.argv[1]))
        await turn.write(Changes(said("before")))
        print("holding"); input()
    """
    with child(body, location) as holder:
        assert hear(holder) == "holding"
    async with Store(location) as store:
        [[(until,)]] = await store._db.read(Statement("SELECT held_until FROM sessions"))
        assert until < time.time() + 9
        await say(store, "after")
        assert time.time() > until - 0.01
    assert await history(location) == ["before", "after"]


async def test_a_paused_holder_cannot_write_after_losing_its_turn(location):
    body = """
        waiting.LEASE_SECONDS, waiting._RENEW_AFTER_SECONDS = 0.3, 3600
        turn = await take(Store(sys.argv[1]))
        print("holding"); input()
        for write in (turn.write(Changes(said("late"))), turn.finish(Changes(), run(id="late"))):
            try:
                await write
            except StoreError as error:
                print(error)
    """
    with child(body, location) as holder:
        assert hear(holder) == "holding"
        holder.send_signal(signal.SIGSTOP)
        async with Store(location) as store:
            await say(store, "mine now")
            holder.send_signal(signal.SIGCONT)
            nudge(holder)
            assert "lost its turn" in hear(holder)
            assert "lost its turn" in hear(holder)
            assert await store.runs.get("late") is None
    assert await history(location) == ["mine now"]


async def test_waiting_and_running_turns_hold_no_connection(location):
    async with Store(location) as holder, Store(location, max_connections=1) as store:
        lease = await holder._hold("ada", "chat")
        waiter = asyncio.create_task(say(store, "second"))
        running = await store._hold("bob", "chat")
        await say(store, "meanwhile", session="other")
        assert not waiter.done()
        await asyncio.gather(lease.release(), running.release(), waiter)


FORKING = """
    store = Store(sys.argv[1] or None)
    await say(store, "parent")
    busy = asyncio.gather(*(say(store, "noise", session=str(n)) for n in range(50)))
    await asyncio.sleep(0)
    wait, go = os.pipe()
    if not (pid := os.fork()):
        async def work():
            await say(store, "child")
            print("child wrote")
            os.read(wait, 1)
            await say(store, "child again")
            print(*texts(await store.sessions.read("ada", "chat")), sep=",")
        import threading
        thread = threading.Thread(target=asyncio.run, args=(work(),))
        thread.start(); thread.join(); os._exit(0)
    await busy
    input()
    await store.close()  # If the child had inherited a connection, this would take its log away.
    os.write(go, b"!")
    os.waitpid(pid, 0)
    await say(store, "parent again")
"""


def fork(location):
    with child(FORKING, location) as process:
        assert hear(process) == "child wrote"
        nudge(process)
        assert hear(process) == "parent,child,child again"
        assert process.wait() == 0


async def test_a_forked_child_gets_its_own_connections(location):
    fork(location)
    assert await history(location) == ["parent", "child", "child again", "parent again"]


def test_a_forked_child_gets_a_copy_of_a_store_in_memory():
    fork("")


@pytest.mark.parametrize("keep", ["store =", "global store; store ="])
def test_after_an_exit_the_one_file_is_the_whole_store(tmp_path, keep):
    body = f"{keep} Store(sys.argv[1]); await say(store, 'hi'); await store.users()"
    with child(body, tmp_path / "a.db") as process:
        assert process.wait() == 0
    assert list(tmp_path.iterdir()) == [Path(tmp_path, "a.db")]
