"""Where an agent keeps what outlasts a run."""

from shirube.store.store import Store

__all__ = ["Store"]
