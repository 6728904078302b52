"""Taking turns, in every kind of store."""

import asyncio
import random
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from shirube.errors import ApprovalError, RunConflictError, StoreError
from shirube.messages import Document, Image, Message, ToolCall
from shirube.store import Store, waiting
from shirube.store.database import Statement
from shirube.store.records import Changes, Claim, Owner, VaultEntry, Window
from tests.store.samples import approval, run, said, say, take, texts


async def window_of(store):
    lease = await take(store)
    await lease.release()
    return lease


async def test_a_turn_sees_what_the_last_one_wrote(store):
    messages = [
        Message("user", ["a\0\ud83d é😀", Image(b"\0\xff"), Document(b"%PDF")], name="Ada"),
        Message("assistant", "", tool_calls=(ToolCall("c", "refund"),), extra={"n": [1, None]}),
        Message("tool", "ok", tool_call_id="c", created_at=datetime(2026, 1, 2, tzinfo=UTC)),
    ]
    first = await take(store)
    assert (first.messages, first.window, first.end, first.earlier) == ([], Window(), 0, None)
    await first.write(Changes(messages[:2]))
    assert first.end == 2
    await first.finish(Changes(messages[2:]), None)

    second = await window_of(store)
    assert (second.messages, second.end) == (messages, 3)
    assert await store.sessions.read("ada", "chat", 1, 2) == messages[1:2]


async def test_sessions_are_scoped_to_their_user_and_do_not_wait_for_each_other(store):
    users = ["ada", "bob", None, "ada\0"]
    turns = [await take(store, user) for user in users]
    for user, lease in zip(users, turns, strict=True):
        await lease.finish(Changes(said(str(user))), None)
    for user in users:
        assert texts(await store.sessions.read(user, "chat")) == [str(user)]
        assert [(it.id, it.length) for it in await store.sessions.list(user)] == [("chat", 1)]


async def test_moving_the_window_drops_nothing_from_the_store(store):
    await say(store, "a", "b", "c", window=Window(2, ("refund",)))
    lease = await window_of(store)
    assert (texts(lease.messages), lease.window) == (["c"], Window(2, ("refund",)))
    assert texts(await store.sessions.read("ada", "chat")) == ["a", "b", "c"]


async def test_a_turn_that_does_not_load_still_knows_the_end(store):
    await say(store, "a", "b")
    lease = await store._acquire(run(), keep_record=False, load=False)
    assert (lease.messages, lease.end) == ([], 2)
    await lease.release()


async def test_the_window_is_right_whatever_other_processes_have_done(location):
    rng, history, start = random.Random(5), [], 0
    async with Store(location) as here, Store(location) as elsewhere:
        for step in range(150):
            store = rng.choice([here, elsewhere])
            if rng.random() < 0.1:
                await store.sessions.clear("ada", "chat")
                history, start = [], 0
                continue
            lease = await take(store)
            assert texts(lease.messages) == history[start:]
            added = [f"{step}.{n}" for n in range(rng.randrange(4))]
            history += added
            start = rng.randint(0, len(history)) if rng.random() < 0.3 else start
            await lease.finish(Changes(said(*added), window=Window(start)), None)


async def test_an_uncontended_turn_is_one_batch_for_each_call(store):
    await say(store, "warm", vault={"p": VaultEntry("v", True)})
    before, record = store._db.round_trips, run()
    lease = await store._acquire(record, keep_record=True)
    await lease.write(Changes(said("a"), {"q": VaultEntry("w", True)}, [approval()]))
    await lease.finish(Changes(said("b")), record)
    assert store._db.round_trips - before == 3


async def test_waiters_are_served_in_the_order_that_they_came(store):
    await asyncio.gather(*(say(store, f"{n}") for n in range(20)))
    assert texts(await store.sessions.read("ada", "chat")) == [f"{n}" for n in range(20)]


async def test_threads_take_turns(store):
    async def count():
        for _ in range(5):
            lease = await take(store)
            await lease.finish(Changes(said(str(len(lease.messages)))), None)

    await asyncio.gather(*(asyncio.to_thread(asyncio.run, count()) for _ in range(4)))
    assert texts(await store.sessions.read("ada", "chat")) == [str(n) for n in range(20)]


async def test_concurrent_writes_land_in_call_order_even_if_cancelled(store):
    lease = await take(store)
    writes = [asyncio.create_task(lease.write(Changes(said(str(n))))) for n in range(30)]
    await asyncio.sleep(0)
    for write in writes[::2]:
        write.cancel()
    await lease.finish(Changes(said("30")), None)
    await asyncio.gather(*writes, return_exceptions=True)
    assert lease.end == 31
    assert texts(await store.sessions.read("ada", "chat")) == [str(n) for n in range(31)]


async def test_cancelling_at_any_moment_leaks_no_lease(store, monkeypatch):
    monkeypatch.setattr(waiting, "LEASE_SECONDS", 3600)  # So a leaked lease would hang the test.
    rng = random.Random(1)

    async def brief():
        lease = await take(store)
        await lease.finish(Changes(), None)

    for _ in range(40):
        tasks = [asyncio.create_task(brief()) for _ in range(3)]
        for task in rng.sample(tasks, 3):
            await asyncio.sleep(rng.choice([0, 0, 0.0002, 0.002]))
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    await brief()
    assert await store._db.read(Statement("SELECT holder FROM sessions")) == [[(None,)]]


async def test_a_waiter_whose_loop_has_closed_is_passed_over(store):
    def wait_and_vanish():
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)
        loop.run_until_complete(asyncio.wait([loop.create_task(take(store))], timeout=0.01))
        loop.close()

    lease = await take(store)
    await asyncio.to_thread(wait_and_vanish)
    await lease.release()
    assert (await window_of(store)).end == 0


async def test_a_lease_is_renewed_while_the_loop_is_blocked(store, monkeypatch):
    monkeypatch.setattr(waiting, "_RENEW_AFTER_SECONDS", 0.01)
    lease, seen = await take(store), set()
    query = Statement("SELECT held_until FROM sessions")
    while len(seen) < 2:
        store._db.submit(lambda connection: seen.add(connection.read(query)[0][0])).wait()
        time.sleep(0.02)
    await lease.finish(Changes(said("still mine")), None)
    assert lease.end == 1


async def test_a_finish_that_fails_still_passes_the_turn_on(store, monkeypatch):
    monkeypatch.setattr(waiting, "LEASE_SECONDS", 3600)
    lease = await take(store)
    with pytest.raises(ApprovalError):
        await lease.finish(Changes(said("a"), claims=[Claim("unknown", "approved", None)]), None)
    assert (await window_of(store)).end == 0
    with pytest.raises(StoreError, match="lost its turn"):
        await lease.write(Changes(said("late")))


async def test_a_retry_finds_the_earlier_attempt_and_a_completed_record_stands(store):
    await say(store, "a", "b", window=Window(1))
    record = run(id="r", fingerprint="f")
    await (await store._acquire(record, keep_record=True)).release()

    retry = await store._acquire(record, keep_record=True)
    assert retry.earlier == replace(record, first_seq=1, end_seq=2)
    done = replace(record, status="completed", output="done")
    await retry.finish(Changes(said("c")), done)

    again = await store._acquire(replace(record, fingerprint=""), keep_record=True)
    assert again.earlier == replace(done, end_seq=3)
    await again.finish(Changes(), replace(record, status="failed"))
    assert await store.runs.get("r") == replace(done, end_seq=3)


@pytest.mark.parametrize("field", ["user_id", "session_id", "fingerprint"])
async def test_a_run_id_cannot_be_reused_for_something_else(store, field, monkeypatch):
    monkeypatch.setattr(waiting, "LEASE_SECONDS", 3600)
    record = run(id="r", fingerprint="f", status="failed")
    await store.runs._put(record)
    other = replace(record, **{field: "other"})
    with pytest.raises(RunConflictError):
        await store._acquire(other, keep_record=True)
    await (await take(store, other.user_id, other.session_id)).release()
    assert await store.runs.get("r") == record


async def test_an_approval_is_claimed_once_and_a_refused_claim_writes_nothing(store):
    request = approval()
    await say(store, approvals=[request])
    assert await store.approvals.pending() == [request]

    lease = await take(store)
    await lease.write(Changes(said("yes"), claims=[Claim("a1", "approved", "maria", "fine")]))
    again = Changes(said("no"), {"p": VaultEntry("v", True)}, claims=[Claim("a1", "denied", "tom")])
    with pytest.raises(ApprovalError):
        await lease.write(again)
    await lease.finish(Changes(said("end")), None)

    [it] = await store.approvals.decided()
    assert (it.status, it.decided_by, it.note) == ("approved", "maria", "fine")
    assert request.created_at <= it.decided_at <= time.time()
    assert await store.approvals.pending() == []
    assert await store._vault.load(Owner("ada"), ["p"]) == {}
    assert texts(await store.sessions.read("ada", "chat")) == ["yes", "end"]


async def test_an_expired_approval_is_neither_listed_nor_claimable(store):
    await say(store, approvals=[approval(expires_at=time.time() - 1)])
    assert await store.approvals.pending() == []
    with pytest.raises(ApprovalError):
        await say(store, claims=[Claim("a1", "approved", None)])
    assert (await store.approvals.get("a1")).status == "pending"


async def test_pending_approvals_are_filtered(store):
    await say(store, approvals=[approval("1"), approval("2", entry_agent="billing")])
    await say(store, user=None, session="s", approvals=[approval("3", None, "s")])

    async def ids(**filters):
        return [it.id for it in await store.approvals.pending(**filters)]

    assert await ids() == ["1", "2", "3"]
    assert await ids(user_id="ada") == ["1", "2"]
    assert await ids(session_id="s") == ["3"]
    assert await ids(user_id="ada", entry_agent="billing") == ["2"]
    assert (await store.approvals.get("3")).user_id is None
    assert await store.approvals.get("4") is None


async def test_lists_of_sessions_and_of_pending_approvals_take_a_limit(store):
    for name in "abc":
        await say(store, "hi", session=name, approvals=[approval(name, session=name)])
    assert [it.id for it in await store.sessions.list("ada", limit=2)] == ["c", "b"]
    assert [it.id for it in await store.approvals.pending(limit=2)] == ["a", "b"]
