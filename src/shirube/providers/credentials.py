"""Credentials that change. They are asked for at each attempt, and never fetched on the loop."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from shirube._concurrency import off_loop
from shirube.errors import ModelError
from shirube.providers.endpoint import check_key

T = TypeVar("T")
ApiKey: TypeAlias = str | Callable[[], str | Awaitable[str]]

FETCH_TIMEOUT = 30
# The clouds' libraries share no base class for a failure of the network.
_NETWORK_ERROR = r"Transport|Connect|Timeout|ServiceRe(quest|sponse)"


class KeyFunction:
    """Sends what the user's `api_key` function returns."""

    def __init__(self, function: Callable[[], Any], header: str, scheme: str) -> None:
        self._function, self._header, self._scheme = function, header, scheme

    async def headers(self, url: str, body: bytes) -> dict[str, str]:
        return {self._header: self._scheme + await _fetch("The api_key function", self._key)}

    def forget(self) -> None:
        """Nothing is kept."""

    async def _key(self) -> str:
        if key := check_key(await off_loop(self._function), "Its result"):
            return key
        raise ValueError("Its result is empty.")


class Expiring(NamedTuple, Generic[T]):
    """A credential, with the Unix times at which to renew it and at which it stops working."""

    value: T
    renew_at: float
    expires_at: float

    @classmethod
    def until(cls, value: T, expires_at: float) -> "Expiring[T]":
        """Renewed five minutes early, or half way through a shorter life."""
        return cls(value, expires_at - min(300, max(expires_at - time.time(), 0) / 2), expires_at)


class CredentialCache(Generic[T]):
    """Keeps a credential until it is due. Calls that find it due share one fetch."""

    def __init__(self, what: str, fetch: Callable[[], Any], advice: str) -> None:
        self._what, self._fetch, self._advice = what, fetch, advice
        self._held: Expiring[T] | None = None
        self._fetching: dict[asyncio.AbstractEventLoop, asyncio.Task[T | ModelError]] = {}

    async def get(self) -> T:
        if (held := self._held) and time.time() < held.renew_at:
            return held.value
        loop = asyncio.get_running_loop()
        if loop not in self._fetching:
            self._fetching[loop] = loop.create_task(self._renew())
            self._fetching[loop].add_done_callback(lambda _: self._fetching.pop(loop))
        # One caller's cancellation must not fail the others.
        found = await asyncio.shield(self._fetching[loop])
        if isinstance(found, ModelError):
            raise ModelError(str(found), kind=found.kind)
        return found

    def forget(self) -> None:
        self._held = None

    async def _renew(self) -> T | ModelError:
        """A failure is returned, since every caller may have left by then."""
        try:
            fresh: Expiring[T] = await _fetch(self._what, self._fetch, self._advice)
        except ModelError as error:
            held = self._held
            return held.value if held and time.time() < held.expires_at else error
        self._held = fresh
        return fresh.value


async def _fetch(what: str, function: Callable[[], Any], advice: str = "") -> Any:
    """Any failure is a `ModelError`, so that a fallback can answer."""
    try:
        async with asyncio.timeout(FETCH_TIMEOUT):
            return await off_loop(function)
    except Exception as error:
        name = type(error).__name__
        passing = isinstance(error, ConnectionError) or re.search(_NETWORK_ERROR, name)
        said = f"{what} failed: {name}: {' '.join(str(error).split())[:1000]}".rstrip(":. ")
    # Raised out here, it has no chain: the original's frames may hold a secret.
    raise ModelError(f"{said}. {advice}".strip(), kind="connection" if passing else "auth")
