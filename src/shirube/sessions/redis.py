"""A conversation in Redis or Valkey: a list of JSON messages, and a key that is its lease."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from shirube._concurrency import off_loop
from shirube._options import check_stored_id, import_extra
from shirube.errors import ConfigError, StoreError
from shirube.messages import Message
from shirube.sessions.protocol import MessageLike, to_append
from shirube.sessions.serial_executor import SerialExecutor
from shirube.store import waiting
from shirube.store.encoding import message_from_json, to_json
from shirube.store.locations import hide_password

# KEYS are the lease and the list, and ARGV begins with the holder's token.
_FENCED = "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end {} return 1"
_APPEND = _FENCED.format("for at = 2, #ARGV do redis.call('RPUSH', KEYS[2], ARGV[at]) end")
_CLEAR = _FENCED.format("redis.call('DEL', KEYS[2])")
_RELEASE = _FENCED.format("redis.call('DEL', KEYS[1])")
_RENEW = _FENCED.format("redis.call('PEXPIRE', KEYS[1], ARGV[2])")
_TIMEOUT_SECONDS = 10


class _Server:
    """What this process's sessions on one server share. A sync client serves every loop."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.queue = waiting.LeaseQueue()
        self.heartbeat = waiting.Heartbeat[tuple[bytes, str]](self._renew)

    def call(self, command: Callable[[Any], Any]) -> Any:
        redis = import_extra("redis", "redis")
        try:
            return command(self._client)
        except redis.RedisError as error:
            raise StoreError(
                f"Redis at {hide_password(self._url)} failed ({error}). "
                "Check the URL and the server, and try again."
            ) from None

    @functools.cached_property
    def _client(self) -> Any:
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        try:
            return Redis.from_url(
                self._url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),  # An append that was sent twice would be kept twice.
            )
        except (ValueError, TypeError):  # Its message may quote the password.
            raise ConfigError(f"{hide_password(self._url)} is not a valid Redis URL.") from None

    def _renew(self, leases: list[tuple[bytes, str]]) -> None:
        def renew(client: Any) -> None:
            batch = client.pipeline(transaction=False)
            for key, token in leases:
                batch.eval(_RENEW, 1, key, token, _lease_ms())
            batch.execute()

        self.call(renew)


_server = functools.lru_cache(64)(_Server)


class RedisSession:
    """A conversation in Redis or Valkey, which processes on any machine can share.

    It needs the `redis` extra. The real values behind its placeholders are in the agent's store,
    so processes that share the session should share a `store=` too.

    Args:
        id: The conversation's name, which must be unique on the server.
        url: Such as `redis://localhost:6379/0`.
    """

    def __init__(self, id: str, url: str) -> None:
        self.id = check_stored_id("A session's id", id)
        if not isinstance(url, str) or not url.startswith(("redis://", "rediss://", "unix://")):
            raise ConfigError("A RedisSession's url begins with redis://, rediss:// or unix://.")
        self._url = url
        self._server = _server(url)
        name = f"shirube:session:{{{id}}}".encode("utf-8", "surrogatepass")
        self._lease_key, self._list_key = name + b":lease", name + b":messages"
        self._held: _Lease | None = None

    def __repr__(self) -> str:
        return f"RedisSession({self.id!r}, {hide_password(self._url)!r})"

    async def get_history(self) -> list[Message]:
        """Every message, oldest first."""

        def read(client: Any) -> list[Message]:
            return [message_from_json(body) for body in client.lrange(self._list_key, 0, -1)]

        history: list[Message] = await off_loop(self._server.call, read)
        return history

    async def append(self, messages: Iterable[MessageLike]) -> None:
        """Add messages to the end."""
        await self._write(_APPEND, *[to_json(it.to_dict()) for it in to_append(messages)])

    async def clear(self) -> None:
        """Erase the conversation."""
        await self._write(_CLEAR)

    @contextlib.asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        """Keep other runs, in any process, out of this session during an `async with`."""
        async with self._leased() as self._held:
            try:
                yield
            finally:
                self._held = None

    async def _write(self, script: str, *values: str) -> None:
        async with contextlib.nullcontext(self._held) if self._held else self._leased() as lease:
            arguments = (script, 2, self._lease_key, self._list_key, lease.token, *values)
            if not await lease.run(lambda client: client.eval(*arguments)):
                raise waiting.lost_lease(self.id)

    @contextlib.asynccontextmanager
    async def _leased(self) -> AsyncIterator["_Lease"]:
        await self._server.queue.enter(self._lease_key)
        lease = _Lease(self._server, self._lease_key)
        try:
            for delay in waiting.poll_delays():
                if await lease.run(lease.take):
                    break
                await asyncio.sleep(delay)
            yield lease
        finally:
            await lease.steps.run(lease.release)


class _Lease:
    """One hold on a session. Its commands run in order, even those whose callers were cancelled."""

    def __init__(self, server: _Server, key: bytes) -> None:
        self.token = os.urandom(8).hex()
        self.steps = SerialExecutor()
        self._server = server
        self._key = key
        self._taken = False

    async def run(self, command: Callable[[Any], Any]) -> Any:
        return await self.steps.run(lambda: self._server.call(command))

    def take(self, client: Any) -> bool:
        self._taken = bool(client.set(self._key, self.token, nx=True, px=_lease_ms()))
        if self._taken:
            self._server.heartbeat.add((self._key, self.token))
        return self._taken

    def release(self) -> None:
        self._server.heartbeat.discard((self._key, self.token))
        try:
            if self._taken:
                with contextlib.suppress(StoreError):  # Then the lease runs out by itself.
                    self._server.call(lambda it: it.eval(_RELEASE, 1, self._key, self.token))
        finally:
            self._server.queue.leave(self._key)


def _lease_ms() -> int:
    return round(waiting.LEASE_SECONDS * 1000)
