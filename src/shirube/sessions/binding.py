"""The loop's view of an agent's `session=`, whoever wrote it and however."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from shirube._concurrency import off_loop, settle
from shirube._options import check_stored_id
from shirube.errors import ConfigError, ShirubeError, StoreError
from shirube.messages import Message, first_user
from shirube.sessions.file import FileSession
from shirube.sessions.protocol import as_messages
from shirube.sessions.serial_executor import SerialExecutor
from shirube.store import Store
from shirube.store.vault import Vault
from shirube.store.waiting import LeaseQueue

_queue = LeaseQueue()


class Binding:
    """Makes a session's methods async and ordered, and its failures `StoreError`s."""

    def __init__(self, session: Any) -> None:
        methods = (getattr(session, name, None) for name in ("get_history", "append"))
        if isinstance(session, type) or not (
            hasattr(session, "id") and all(map(callable, methods))
        ):
            raise ConfigError(
                "session= takes an object with id, get_history() and append(messages), such as a "
                f"FileSession, not a {type(session).__name__}. To name a conversation in the "
                "store, pass session_id= to run()."
            )
        self.session = session
        self.id = check_stored_id("A session's id", session.id)
        self._thread: SerialExecutor | None = None  # The one that holds a sync lock.
        self._last_write: asyncio.Task[Any] | None = None
        self._user: str | None = None  # The mark on the last prompt that was appended.

    @property
    def sidecar(self) -> Store | None:
        """The store in which the session keeps a vault of its own, if it does."""
        return self.session._sidecar if isinstance(self.session, FileSession) else None

    @property
    def vault(self) -> Vault | None:
        """The session's own vault, if it keeps one."""
        vault = getattr(self.session, "_vault", None)
        return vault if hasattr(vault, "unseal") else None

    @contextlib.asynccontextmanager
    async def lease(self) -> AsyncIterator[None]:
        """Hold the session. It is not passed on until every append has ended."""
        # Queueing here first is fair, and keeps all but one waiter off the session's own lock.
        async with _queue.held(id(self.session)), contextlib.AsyncExitStack() as stack:
            if callable(getattr(self.session, "lock", None)):
                with self._reporting("lock"):
                    await self._lock(stack)
            try:
                yield
            finally:
                last, self._last_write = self._last_write, None
                if last and not last.done():
                    await asyncio.wait([last])

    async def history(self) -> list[Message]:
        """Every message in the session."""
        with self._reporting("get_history"):
            messages = _results_after_calls(as_messages(await self._call(self.session.get_history)))
            if not messages:
                self._user = None
            elif self._user and not first_user(messages):
                # A class that keeps only roles and text must still not serve a second user.
                extra = {**(messages[0].extra or {}), "user": self._user}
                messages[0] = replace(messages[0], extra=extra)
            return messages

    async def append(self, messages: Sequence[Message]) -> None:
        """Add messages. Appends land in the order of the calls, even if a caller is cancelled."""
        if messages:
            self._user = first_user(messages) or self._user
            write = asyncio.create_task(self._append(list(messages), self._last_write))
            self._last_write = write
            await asyncio.shield(write)

    async def clear(self) -> None:
        """Erase the session. Raises `StoreError` if it has no way to."""
        if not callable(getattr(self.session, "clear", None)):
            raise StoreError(
                f"The session {self.id!r} was not erased, because {type(self.session).__name__} "
                "has no clear(). Add that method, or erase it yourself."
            )
        with self._reporting("clear"):
            await self._call(self.session.clear)

    async def _append(self, messages: list[Message], after: asyncio.Task[Any] | None) -> None:
        if after and not after.done():
            await asyncio.wait([after])
        del after  # Or every write would keep all the earlier ones alive.
        with self._reporting("append"):
            await self._call(self.session.append, messages)

    async def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        # On the lock's thread, so that a method may take the same re-entrant lock.
        if self._thread and not inspect.iscoroutinefunction(method):
            return await settle(await self._thread.run(lambda: method(*arguments)))
        return await off_loop(method, *arguments)

    async def _lock(self, stack: contextlib.AsyncExitStack) -> None:
        """Take the session's own lock, and leave on `stack` what releases it."""
        lock = self.session.lock()
        if not hasattr(lock, "__aenter__"):
            lock = await settle(lock)
        if hasattr(lock, "__aenter__"):
            await lock.__aenter__()
            stack.push_async_callback(self._unlock, lambda: lock.__aexit__(None, None, None))
            return

        thread, held = SerialExecutor(), contextlib.ExitStack()
        try:
            await thread.run(lambda: held.enter_context(lock))
        except asyncio.CancelledError:
            thread.run(held.close).cancel()  # The thread is still waiting, and will get the lock.
            raise
        self._thread = thread
        stack.push_async_callback(self._unlock, lambda: thread.run(held.close))

    async def _unlock(self, release: Callable[[], Any]) -> None:
        self._thread = None
        with self._reporting("lock"):
            await release()

    @contextlib.contextmanager
    def _reporting(self, method: str) -> Iterator[None]:
        try:
            yield
        except ShirubeError:
            raise
        except Exception as error:
            raise StoreError(
                f"{type(self.session).__name__}.{method}() failed for the session {self.id!r}: "
                f"{type(error).__name__}: {error}"
            ) from error


def _results_after_calls(messages: list[Message]) -> list[Message]:
    """What a program appends while a tool runs lands between the call and its result."""
    ordered: list[Message] = []
    place, awaited = 0, set[str]()
    for message in messages:
        if message.tool_call_id in awaited:
            awaited.remove(message.tool_call_id)
            ordered.insert(place, message)
            place += 1
        else:
            ordered.append(message)
            if message.tool_calls:
                place, awaited = len(ordered), {call.id for call in message.tool_calls}
    return ordered
