import asyncio

import pytest

from shirube.graph import GraphRuntime
from tests.support.stores import location, store  # noqa: F401


@pytest.fixture
async def make(store):  # noqa: F811
    """Makes runtimes on a fresh store. By default they use rules, and work only when flushed."""
    made = []

    def make(**options):
        idle = {"extractor": "model" if "provider" in options else "rules", "extract_interval": 600}
        made.append(GraphRuntime(store, **idle | options))
        return made[-1]

    yield make
    await asyncio.gather(*(runtime.stop() for runtime in made))


@pytest.fixture
def graph(make):
    return make()
