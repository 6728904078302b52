"""A knowledge graph for each user, built in the background from what they say.

The functions here work on the graph in the default store, which is the one that
`Agent(graph=True)` uses when it has no `store`. `stats` is that graph's `GraphStats`.
"""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TYPE_CHECKING

from shirube.graph.attach import default_runtime as _default
from shirube.graph.runtime import GraphRuntime, create_file_graph
from shirube.graph.runtime import live as _live
from shirube.graph.values import Fact, Finding, GraphStats

__all__ = [
    "Fact",
    "Finding",
    "GraphRuntime",
    "GraphStats",
    "add",
    "context_for",
    "create_file_graph",
    "facts",
    "flush",
    "start",
    "stats",
    "stop",
]

start = _default.start
add = _default.add
context_for = _default.context_for
facts = _default.facts


async def flush() -> None:
    """Finish the turns queued so far, in every live runtime."""
    await _all([runtime.flush() for runtime in _runtimes()])


async def stop() -> None:
    """Stop the workers of every live runtime. Queued turns stay in their stores."""
    await _all([runtime.stop() for runtime in _runtimes()])


def _runtimes() -> list[GraphRuntime]:
    return [runtime for reference in _live.valuerefs() if (runtime := reference())]


async def _all(steps: Iterable[Awaitable[None]]) -> None:
    """One runtime whose store is down does not keep the others from finishing."""
    for outcome in await asyncio.gather(*steps, return_exceptions=True):
        if outcome is not None:
            raise outcome


if TYPE_CHECKING:
    stats: GraphStats
else:

    def __getattr__(name):
        if name == "stats":
            return _default.stats
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
