"""A conversation in a list."""

import contextlib
from collections.abc import Iterable

from shirube._options import check_stored_id
from shirube.messages import Message
from shirube.sessions.protocol import MessageLike, to_append
from shirube.store.waiting import LeaseQueue

_queue = LeaseQueue()


class InMemorySession:
    """A conversation that lasts as long as this object does."""

    def __init__(self, id: str) -> None:
        self.id = check_stored_id("A session's id", id)
        self._messages: list[Message] = []

    def __repr__(self) -> str:
        return f"InMemorySession({self.id!r})"

    async def get_history(self) -> list[Message]:
        """Every message, oldest first."""
        return list(self._messages)

    async def append(self, messages: Iterable[MessageLike]) -> None:
        """Add messages to the end."""
        self._messages += to_append(messages)

    async def clear(self) -> None:
        """Erase the conversation."""
        self._messages.clear()

    def lock(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Keep runs out of this conversation for the length of an `async with`."""
        return _queue.held(id(self))
