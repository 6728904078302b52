"""Timed records of what a run did, and their export to OpenTelemetry."""

from shirube.tracing.recorder import Tracing

__all__ = ["Tracing"]
