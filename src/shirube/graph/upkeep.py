"""Merging duplicates, decay and pruning. No I/O."""

import time
from collections.abc import Iterable, Mapping

from shirube.graph.names import edge_id
from shirube.graph.relations import LASTING, OPPOSITES
from shirube.graph.updater import last_event
from shirube.store.graph import Edge, GraphChanges, Node


def survivors(duplicates: Iterable[Node]) -> dict[str, str]:
    """For each duplicate's id, the id that it merges into. Nodes of different types stay apart."""
    first: dict[tuple[str, str], str] = {}
    merged: dict[str, str] = {}
    for node in sorted(duplicates, key=lambda node: (node.name.islower(), node.id)):
        merged[node.id] = first.setdefault((node.likeness, node.type), node.id)
    kept = {into for key, into in merged.items() if key != into}
    return {key: into for key, into in merged.items() if into in kept}


def tidy(
    edges: Iterable[Edge], merges: Mapping[str, str], half_life: float, prune_below: float
) -> tuple[GraphChanges, int]:
    """The changes that merge, decay and prune these edges, and how many of them were pruned."""
    now = time.time()
    changes = GraphChanges()
    for edge in {edge.id: edge for edge in edges}.values():
        subject, target = (
            merges.get(edge.subject, edge.subject),
            merges.get(edge.object, edge.object),
        )
        moved = _decayed(edge, now, half_life)._replace(
            id=edge_id(subject, edge.relation, target), subject=subject, object=target
        )
        if moved.id != edge.id:
            changes.dropped_edges.add(edge.id)
            changes.merged_edges[edge.id] = moved.id
        twin = changes.edges.get(moved.id)
        changes.edges[moved.id] = _combined(twin, moved) if twin else moved
    for edge in [edge for edge in changes.edges.values() if edge.ended_at is None]:
        # Two spellings hid that one was liked and the other disliked.
        key = edge_id(edge.subject, OPPOSITES.get(edge.relation, ""), edge.object)
        if (other := changes.edges.get(key)) and other.said_at > edge.said_at:
            changes.edges[edge.id] = edge._replace(ended_at=other.said_at)
    weak = [
        e.id for e in changes.edges.values() if e.ended_at is None and e.confidence < prune_below
    ]
    for key in weak:
        del changes.edges[key]
        changes.dropped_edges.add(key)
    return changes, len(weak)


def _decayed(edge: Edge, now: float, half_life: float) -> Edge:
    if edge.ended_at is not None:
        return edge
    idle = 0 if edge.relation in LASTING else max(now - edge.weighed_at, 0)
    return edge._replace(confidence=edge.confidence * 0.5 ** (idle / half_life), weighed_at=now)


def _combined(one: Edge, other: Edge) -> Edge:
    # On a tie the edge that holds wins: one spelling ended the other as if it were a new value.
    weaker, stronger = sorted((one.confidence, other.confidence))
    latest = max(one, other, key=lambda edge: (last_event(edge), edge.ended_at is None))
    return latest._replace(
        confidence=stronger + (1 - stronger) * weaker / 2, mentions=one.mentions + other.mentions
    )
