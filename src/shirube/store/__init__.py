"""Where an agent keeps what outlasts a run."""

from typing import TYPE_CHECKING, Any

from shirube.store.store import Store

__all__ = ["CopyReport", "RotationReport", "Store", "copy_store"]

if TYPE_CHECKING:
    from shirube.store.copying import CopyReport, copy_store
    from shirube.store.rotation import RotationReport
else:

    def __getattr__(name: str) -> Any:
        """These need all of the SQL, which a run with no store must not pay to import."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from shirube.store import copying, rotation

        return getattr(rotation if name == "RotationReport" else copying, name)
