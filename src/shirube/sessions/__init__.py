"""Conversations that an agent can be bound to with `session=`."""

from shirube.sessions.file import FileSession
from shirube.sessions.in_memory import InMemorySession
from shirube.sessions.protocol import Session
from shirube.sessions.redis import RedisSession
from shirube.sessions.stored import get_session

__all__ = ["FileSession", "InMemorySession", "RedisSession", "Session", "get_session"]
