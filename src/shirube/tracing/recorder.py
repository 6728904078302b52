"""Collects one run's traces."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any

from shirube._options import import_extra
from shirube.errors import ConfigError
from shirube.events import Event
from shirube.traces import Trace

if TYPE_CHECKING:
    from shirube.tracing.otel import Mirror


@dataclass(frozen=True, slots=True)
class Tracing:
    """What an agent records about its runs.

    Attributes:
        enabled: With `False`, runs keep no traces and the other fields have no effect.
        on_event: Called with every event of every run, and with those of the graph's workers.
        otel: Also report runs, model calls and tools as OpenTelemetry spans.
        otel_content: Put messages, arguments and results on those spans, masked.
    """

    enabled: bool = True
    on_event: Callable[[Event], object] | None = None
    otel: bool = False
    otel_content: bool = False

    def __post_init__(self) -> None:
        if self.on_event is not None and not callable(self.on_event):
            raise ConfigError("Tracing.on_event must be a function that takes an event.")
        if self.otel_content and not self.otel:
            raise ConfigError("Tracing(otel_content=True) needs otel=True as well.")
        if self.otel:
            import_extra("opentelemetry.trace", "otel")


class Recorder:
    __slots__ = ("enabled", "mirror", "traces")

    def __init__(self, tracing: Tracing, session_id: str | None = None) -> None:
        self.enabled = tracing.enabled
        self.traces: list[Trace] = []
        self.mirror: Mirror | None = None
        if tracing.otel and tracing.enabled:
            from shirube.tracing import otel

            self.mirror = otel.Mirror(session_id, tracing.otel_content)

    def restore(self, earlier: Sequence[Trace]) -> None:
        """Put the traces of an earlier attempt at the run before its own."""
        self.traces[:0] = earlier

    def absorb(self, consulted: "Recorder") -> None:
        if self.enabled:
            self.traces += consulted.traces

    def span(self, name: str, data: dict[str, Any]) -> "Span":
        """Start timing a step. Use the span in a `with`, or `end` it yourself."""
        span = Span(Trace(name, time.time(), data=data), self.mirror)
        if self.enabled:
            self.traces.append(span.trace)
        return span

    def note(self, name: str, data: dict[str, Any]) -> None:
        """Record something that took no time."""
        if self.mirror:
            self.span(name, data).end()
        elif self.enabled:
            self.traces.append(Trace(name, time.time(), data=data))


class Span:
    __slots__ = ("_began", "_mirror", "trace")

    def __init__(self, trace: Trace, mirror: "Mirror | None") -> None:
        self.trace, self._mirror, self._began = trace, mirror, time.perf_counter()
        if mirror:
            mirror.start(trace)

    def add(self, **data: Any) -> None:
        self.trace.data.update(data)

    def fail(self, masked_error: str) -> None:
        self.trace.error = masked_error

    def end(self) -> None:
        self.trace.duration_ms = (time.perf_counter() - self._began) * 1000
        if self._mirror:
            self._mirror.end(self.trace)

    def __enter__(self) -> Trace:
        return self.trace

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        # Only the class is recorded. Whoever wants the message recorded must mask it first.
        if kind and not self.trace.error:
            self.trace.error = kind.__name__ if issubclass(kind, Exception) else "Interrupted"
        self.end()
