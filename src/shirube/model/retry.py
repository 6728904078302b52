"""When to try a model again, and when to stop trying it for a while."""

import random
import time
from dataclasses import dataclass

from shirube._options import check_number
from shirube.errors import ModelError

_LONGEST_BACKOFF = 8.0
_LONGEST_WAIT = 120.0
_LONGEST_WAIT_WITH_FALLBACK = 10.0
_FAILURES_TO_OPEN = 3
_IDLE_TIMEOUT = 60
_THINKING_TIMEOUT = 600


@dataclass(frozen=True, slots=True)
class Retry:
    """How a failed model call is retried. Tools are never retried.

    Attributes:
        max_attempts: Requests to each model for one reply, the first included.
        base_delay: Seconds before the second attempt. It doubles each time, with jitter.
            A vendor's `Retry-After` takes its place.
        idle_timeout: Seconds of silence after which a stream counts as broken.
        cooldown: Seconds for which runs go straight to the fallback of a model that is down.
        thinking_timeout: Seconds of silence allowed before a stream's first text, while the model
            may be thinking. By default 600, or `idle_timeout` if you changed that.
    """

    max_attempts: int = 3
    base_delay: float = 0.2
    idle_timeout: float = _IDLE_TIMEOUT
    cooldown: float = 30
    thinking_timeout: float | None = None

    def __post_init__(self) -> None:
        check_number("Retry.max_attempts", self.max_attempts, least=1, whole=True)
        check_number("Retry.base_delay", self.base_delay)
        check_number("Retry.idle_timeout", self.idle_timeout, above=True)
        check_number("Retry.cooldown", self.cooldown)
        if self.thinking_timeout is None:
            usual = self.idle_timeout == _IDLE_TIMEOUT
            seconds = _THINKING_TIMEOUT if usual else self.idle_timeout
            object.__setattr__(self, "thinking_timeout", seconds)
        check_number("Retry.thinking_timeout", self.thinking_timeout, above=True)


def delay_after(error: ModelError, attempt: int, retry: Retry, has_fallback: bool) -> float | None:
    """Seconds to wait before asking the same model again, or `None` to give up on it."""
    if not error.retryable or attempt >= retry.max_attempts:
        return None
    backoff: float = min(retry.base_delay * 2.0 ** min(attempt - 1, 32), _LONGEST_BACKOFF)
    if error.retry_after is None:
        return backoff * random.uniform(0.5, 1.5)
    if error.retry_after > (_LONGEST_WAIT_WITH_FALLBACK if has_fallback else _LONGEST_WAIT):
        return None
    return error.retry_after + backoff * random.random()


class Breaker:
    """Remembers that a model is down. Once the cooldown has passed, one run probes it."""

    __slots__ = ("_failures", "_open_until")

    def __init__(self) -> None:
        self._failures = 0
        self._open_until = 0.0

    @property
    def tripped(self) -> bool:
        return self._failures >= _FAILURES_TO_OPEN

    def admits(self, cooldown: float) -> bool:
        if not self.tripped:
            return True
        now = time.monotonic()
        if now < self._open_until:
            return False
        self._open_until = now + cooldown  # The caller is the probe; others keep away meanwhile.
        return True

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self, error: ModelError, cooldown: float) -> None:
        if error.retryable:
            self._failures += 1
            self._open_until = time.monotonic() + cooldown
