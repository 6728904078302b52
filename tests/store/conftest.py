from tests.support.stores import location, store

__all__ = ["location", "store"]
