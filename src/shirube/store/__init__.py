"""Where an agent keeps what outlasts a run."""

from shirube.store.copying import CopyReport, copy_store
from shirube.store.store import Store

__all__ = ["CopyReport", "Store", "copy_store"]
