"""The loop's view of an agent's `session=`, whoever wrote it and however."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from shirube._concurrency import off_loop, settle
from shirube.errors import ConfigError, ShirubeError, StoreError
from shirube.messages import Message
from shirube.sessions.protocol import as_messages, check_id
from shirube.sessions.steps import Steps
from shirube.store.vault import Vault
from shirube.store.waiting import TurnQueue

_queue = TurnQueue()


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
        self.id = check_id(session.id)
        self._thread: Steps | None = None  # The one that holds a sync lock.
        self._last_write: asyncio.Task[Any] | None = None

    @property
    def vault(self) -> Vault | None:
        """The session's own vault, if it keeps one."""
        vault = getattr(self.session, "vault", None)
        return vault if hasattr(vault, "unseal") else None

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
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
            return as_messages(await self._call(self.session.get_history))

    async def append(self, messages: Sequence[Message]) -> None:
        """Add messages. Appends land in the order of the calls, even if a caller is cancelled."""
        if messages:
            write = asyncio.create_task(self._append(list(messages), self._last_write))
            self._last_write = write
            await asyncio.shield(write)

    async def clear(self) -> None:
        """Erase the session, if it has a way to."""
        if callable(getattr(self.session, "clear", None)):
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

        thread, held = Steps(), contextlib.ExitStack()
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
