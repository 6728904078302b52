"""What a runtime tells the outside: counts, traces and events. All of it is bounded."""

import contextlib
import dataclasses
import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from shirube._concurrency import settle
from shirube._secrets import strip_secrets
from shirube.events import Event, GraphUpdated
from shirube.graph.values import GraphStats
from shirube.traces import Trace

Listener: TypeAlias = Callable[[Event], Any]

_KEPT_TRACES = 200
_KEPT_LISTENERS = 16
_log = logging.getLogger("shirube.graph")


class GraphTelemetry:
    """Counts are changed only on the daemon loop, or by `count_queued` from any thread."""

    def __init__(self) -> None:
        self.traces: deque[Trace] = deque(maxlen=_KEPT_TRACES)
        self._stats = GraphStats()
        self._queued: dict[int, int] = {}  # By thread, so that no lock is needed or forked.
        self._listeners: weakref.WeakValueDictionary[int, Listener] = weakref.WeakValueDictionary()
        self._unreferable: deque[Listener] = deque(maxlen=_KEPT_LISTENERS)

    @property
    def stats(self) -> GraphStats:
        """The counts so far."""
        return dataclasses.replace(self._stats, queued=sum(self._queued.copy().values()))

    def count_queued(self, count: int) -> None:
        """Add to `stats.queued`."""
        thread = threading.get_ident()
        self._queued[thread] = self._queued.get(thread, 0) + count

    def count(self, **amounts: Any) -> None:
        """Add to the fields of `stats` that are named."""
        sums = {name: getattr(self._stats, name) + amount for name, amount in amounts.items()}
        self._stats = dataclasses.replace(self._stats, **sums)

    def problem(self, what: str, error: BaseException, **amounts: int) -> str:
        """Count and log something that went wrong, and return it in words."""
        message = f"{what}: {describe(error)}"
        self.count(**amounts)
        self._stats = dataclasses.replace(self._stats, last_error=message)
        if threading.main_thread().is_alive():  # An exiting process makes work fail; it is kept.
            _log.warning("%s", message)
        return message

    @contextlib.contextmanager
    def trace(self, name: str, user_id: str, **data: Any) -> Iterator[Trace]:
        """Time one step."""
        trace, start = (
            Trace(name, time.time(), data={"user_id": user_id, **data}),
            time.perf_counter(),
        )
        try:
            yield trace
        except Exception as error:
            trace.error = describe(error)
            raise
        finally:
            trace.duration_ms = (time.perf_counter() - start) * 1000
            self.traces.append(trace)

    def forget(self, user_id: str) -> None:
        """Drop a user's traces."""
        for trace in self.traces.copy():
            if trace.data["user_id"] == user_id:
                with contextlib.suppress(ValueError):
                    self.traces.remove(trace)

    def listen(self, listener: Listener) -> None:
        """Tell `listener` of events for as long as its owner keeps it."""
        try:
            self._listeners[id(listener)] = listener
        except TypeError:
            self._unreferable.append(listener)

    async def tell(self, event: GraphUpdated) -> None:
        """Call each listener once, however many agents gave it."""
        held = [reference() for reference in self._listeners.valuerefs()]
        listeners = {
            (
                id(getattr(listener, "__self__", listener)),
                getattr(listener, "__name__", ""),
            ): listener
            for listener in (*held, *self._unreferable.copy())
            if listener is not None
        }
        for listener in listeners.values():
            try:
                await settle(listener(event))
            except Exception as error:
                _log.warning("on_event failed on %s: %s", event.type, describe(error))


def describe(error: BaseException) -> str:
    """An error in one short line, with no secret in it."""
    return strip_secrets(f"{type(error).__name__}: {error}")[:500]
