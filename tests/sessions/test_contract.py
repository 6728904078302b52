"""What every built-in session does."""

import asyncio
import signal
import uuid

import pytest

from shirube.errors import ConfigError
from shirube.messages import Image, Message, ToolCall
from shirube.sessions import FileSession, InMemorySession, RedisSession, get_session
from shirube.sessions.binding import Binding
from shirube.store import waiting
from shirube.store.store import default_store
from tests.store.samples import child, hear, nudge, race, said, say, texts
from tests.support import needs

KINDS = [FileSession, InMemorySession, RedisSession, get_session]
shared = pytest.mark.parametrize("source", ["file", "redis"], indirect=True)


@pytest.fixture(params=["memory", "file", "redis", "stored"])
def source(request, tmp_path):
    """The expression that opens the session, in this process or in another."""
    id = uuid.uuid4().hex
    if request.param == "redis":
        return f"RedisSession({id!r}, {needs.service('REDIS')!r})"
    return {
        "memory": f"InMemorySession({id!r})",
        "file": f"FileSession({id!r}, {str(tmp_path / 'new' / 'chat.json')!r})",
        "stored": f"get_session({id!r}, 'ada')",
    }[request.param]


@pytest.fixture
async def session(source):
    session = eval(source, {kind.__name__: kind for kind in KINDS})
    yield session
    await session.clear()


async def test_messages_come_back_whole_and_in_order(session):
    messages = [
        Message("user", ["é😀 \0 \ud83d \\", Image(b"\xff")]),
        Message("assistant", "", tool_calls=(ToolCall("c", "refund"),), extra={"user": "ada"}),
    ]
    assert await session.get_history() == []
    await session.append(messages)
    await session.append([])
    await session.append([{"role": "tool", "content": "ok", "tool_call_id": "c"}])
    (await session.get_history()).clear()
    assert await session.get_history() == [*messages, Message("tool", "ok", tool_call_id="c")]
    await session.clear()
    assert await session.get_history() == []


@pytest.mark.parametrize("bad", ["text", {"role": "robot"}, Message("robot")])
async def test_an_append_with_a_bad_message_writes_nothing(session, bad):
    with pytest.raises(ConfigError):
        await session.append([*said("good"), bad])
    assert await session.get_history() == []


async def test_concurrent_appends_are_all_kept(session):
    await asyncio.gather(*(session.append(said(str(n))) for n in range(10)))
    assert texts(await session.get_history()) == [str(n) for n in range(10)]


async def test_threads_and_tasks_take_turns(session):
    async def count():
        binding = Binding(session)
        async with binding.lease():
            seen = len(await binding.history())
            await asyncio.gather(*(binding.append(said(str(seen + n))) for n in range(2)))

    async def thrice():
        await asyncio.gather(count(), count(), count())

    await asyncio.gather(*(asyncio.to_thread(asyncio.run, thrice()) for _ in range(3)))
    assert texts(await session.get_history()) == [str(n) for n in range(18)]


async def test_cancelling_at_any_moment_leaks_no_lock(session, monkeypatch):
    monkeypatch.setattr(waiting, "LEASE_SECONDS", 3600)  # So a leaked lease would hang the test.
    binding = Binding(session)

    async def write(text):
        async with binding.lease():
            await binding.append(said(text))

    for delay in range(25):
        task = asyncio.create_task(write("maybe"))
        for _ in range(2):
            await asyncio.sleep(delay / 20_000)
            task.cancel()
        await asyncio.wait([task])
    await write("last")
    assert "last" in texts(await session.get_history())


@shared
async def test_processes_take_turns(session, source):
    body = f"""
        session = {source}
        for _ in range(7):
            async with session.lock():
                await session.append(said(str(len(await session.get_history()))))
    """
    race(3, body)
    assert texts(await session.get_history()) == [str(n) for n in range(21)]


HOLDER = """
    waiting.LEASE_SECONDS, waiting._RENEW_AFTER_SECONDS = {}
    session = {}
    async with session.lock():
        print("holding"); input()
        try:
            await session.append(said("the holder's"))
        except StoreError as error:
            print(error)
"""


@shared
async def test_a_killed_holder_frees_the_session(session, source):
    with child(HOLDER.format((0.5, 3600), source)) as holder:
        assert hear(holder) == "holding"
    await session.append(said("next"))
    assert texts(await session.get_history()) == ["next"]


@shared
async def test_a_paused_holder_cannot_write_after_losing_its_turn(session, source):
    with child(HOLDER.format((0.3, 3600), source)) as holder:
        assert hear(holder) == "holding"
        holder.send_signal(signal.SIGSTOP)
        async with session.lock():
            holder.send_signal(signal.SIGCONT)
            nudge(holder)
            assert "lost its turn" in hear(holder)
            assert holder.wait() == 0
            await session.append(said("mine now"))
    assert texts(await session.get_history()) == ["mine now"]


async def test_get_session_shows_one_users_conversation_in_the_default_store():
    id = uuid.uuid4().hex
    await say(default_store(), "hello", session=id)
    assert texts(await get_session(id, "ada").get_history()) == ["hello"]
    assert await get_session(id).get_history() == []
