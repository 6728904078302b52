"""Sessions that users write themselves."""

import asyncio
import contextlib
import threading

import pytest

from shirube.errors import ConfigError, StoreError
from shirube.sessions import FileSession, InMemorySession
from shirube.sessions.binding import Binding
from tests.store.samples import said, texts, until


class Plain:
    id = "mine"

    def __init__(self):
        self.rows, self.threads = [], set()

    def get_history(self):
        self.threads.add(threading.current_thread())
        return list(self.rows)

    def append(self, messages):
        self.threads.add(threading.current_thread())
        self.rows += [message.to_dict() for message in messages]


class SyncLock(Plain):
    def __init__(self):
        super().__init__()
        self.mutex, self.asked = threading.RLock(), threading.Event()

    def lock(self):
        self.asked.set()
        return self.mutex

    def append(self, messages):
        assert self.mutex._is_owned()
        super().append(messages)


class AsyncLock(Plain):
    held = False

    @contextlib.asynccontextmanager
    async def lock(self):
        self.held = True
        yield
        self.held = False

    def append(self, messages):
        assert self.held
        super().append(messages)


@pytest.mark.parametrize("kind", [Plain, SyncLock, AsyncLock])
async def test_runs_take_turns_and_sync_methods_stay_off_the_loop(kind):
    session = kind()

    async def count():
        binding = Binding(session)
        async with binding.lease():
            await binding.append(said(str(len(await binding.history()))))

    await asyncio.gather(*(count() for _ in range(100)))
    assert threading.current_thread() not in session.threads
    assert texts(await Binding(session).history()) == [str(n) for n in range(100)]


async def test_a_sync_lock_that_arrives_after_a_cancellation_is_released():
    session = SyncLock()

    async def write(text):
        binding = Binding(session)
        async with binding.lease():
            await binding.append(said(text))

    with session.mutex:
        waiter = asyncio.create_task(write("cancelled"))
        await until(session.asked.is_set)
        waiter.cancel()
        await asyncio.wait([waiter])
    await write("next")
    assert [row["content"] for row in session.rows] == ["next"]


async def test_the_turn_is_kept_until_a_cancelled_append_has_landed():
    started, go = asyncio.Event(), asyncio.Event()

    class Slow(Plain):
        async def append(self, messages):
            started.set()
            await go.wait()
            super().append(messages)

    binding = Binding(Slow())

    async def write():
        async with binding.lease():
            await binding.append(said("slow"))

    async def read():
        async with binding.lease():
            return texts(await binding.history())

    writer = asyncio.create_task(write())
    await started.wait()
    writer.cancel()
    reader = asyncio.create_task(read())
    await asyncio.wait([reader], timeout=0.05)
    go.set()
    assert await reader == ["slow"]


async def test_a_sessions_failures_become_store_errors():
    class Broken(Plain):
        def get_history(self):
            return [{"role": "robot"}]

        def append(self, messages):
            raise OSError("no route")

        lock = clear = append

    binding = Binding(Broken())
    with pytest.raises(StoreError, match=r"Broken.get_history\(\) failed.*'robot'"):
        await binding.history()
    with pytest.raises(StoreError, match="OSError: no route"):
        await binding.append(said("a"))
    with pytest.raises(StoreError, match="clear"):
        await binding.clear()
    with pytest.raises(StoreError, match="lock"):
        await binding.lease().__aenter__()


async def test_an_error_in_the_run_passes_through_unchanged():
    with pytest.raises(KeyError):
        async with Binding(AsyncLock()).lease():
            raise KeyError


@pytest.mark.parametrize("value", ["chat_9", [], Plain, object()])
def test_what_is_no_session_is_refused(value):
    with pytest.raises(ConfigError, match="session="):
        Binding(value)


def test_only_a_file_session_brings_a_vault(tmp_path):
    assert Binding(InMemorySession("a")).vault is None
    assert Binding(FileSession("a", tmp_path / "a.json")).vault is not None
    assert not list(tmp_path.iterdir())
