"""A store's conversations, read without their lease."""

import builtins

from shirube.messages import Message
from shirube.store import erasure
from shirube.store.database import UNBOUNDED, Statement
from shirube.store.encoding import message_from_json
from shirube.store.leases import Leases
from shirube.store.records import Owner, SessionInfo

_READ = """
SELECT body FROM messages WHERE user_id = ? AND session_id = ? AND seq >= ? AND seq < ?
ORDER BY seq"""
_LIST = """
SELECT session_id, length, updated_at FROM sessions WHERE user_id = ? AND length > 0
ORDER BY updated_at DESC, session_id LIMIT ?"""


class Sessions:
    """A store's sessions. Each belongs to one user, or with `None` to no user."""

    def __init__(self, leases: Leases) -> None:
        self._leases = leases

    async def read(
        self, user_id: str | None, session_id: str, start: int = 0, end: int | None = None
    ) -> builtins.list[Message]:
        """The messages from `start` up to `end`, counting from 0. Personal data is masked."""
        query = Statement(
            _READ, (user_id or "", session_id, start, UNBOUNDED if end is None else end)
        )
        return await self._leases.db.submit_read(
            lambda connection: [message_from_json(body) for (body,) in connection.read(query)[0]]
        )

    async def list(self, user_id: str | None, limit: int = UNBOUNDED) -> builtins.list[SessionInfo]:
        """The user's sessions that have messages, the most recently used first."""
        [rows] = await self._leases.db.read(Statement(_LIST, (user_id or "", max(limit, 0))))
        return [SessionInfo(*row) for row in rows]

    async def clear(self, user_id: str | None, session_id: str) -> None:
        """Delete a session with its approvals and run records. A run under way in it fails."""
        await self._leases.db.write(*erasure.of_session(user_id or "", session_id))
        self._leases.windows.clear()
        if not user_id:
            self._leases.vault.erased(Owner(None, session_id))
