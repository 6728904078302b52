"""Takes turns out of a user's graph, as if they had not been said."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from shirube.store.database import Conflict, Database, Statement
from shirube.store.graph import Edge, GraphChanges, Link, UserGraph
from shirube.store.graph_queue import QueuedMessage

_DELETE_TURN = "DELETE FROM graph_turns WHERE user_id = ? AND id = ?"
_DELETE_MENTION = "DELETE FROM graph_mentions WHERE user_id = ? AND turn_id = ?"


async def delete_turns(
    db: Database, user_id: str, choose: Callable[[list[QueuedMessage]], Iterable[QueuedMessage]]
) -> None:
    """Delete the turns that `choose` picks from all of the user's, and the facts only they gave.

    A fact that one of them ended holds again. A worker that has one in hand writes nothing.
    """
    graph = UserGraph(db, user_id)
    while True:
        version = await graph.version()
        links, rows = await graph.everything()
        turns = {turn.id: turn for turn, _ in rows}
        gone = {turn.id for turn in choose([*turns.values()])}
        if not gone:
            return None
        changes = _without(gone, turns, links, await graph.mentions())
        keys = [(user_id, id) for id in sorted(gone)]
        deletes = [Statement(sql, keys, many=True) for sql in (_DELETE_TURN, _DELETE_MENTION)]
        with contextlib.suppress(Conflict):
            return await graph.write(version, changes, turns=deletes)


def _without(
    gone: Collection[str],
    turns: Mapping[str, QueuedMessage],
    links: list[Link],
    mentions: Iterable[tuple[str, str]],
) -> GraphChanges:
    said_in: dict[str, set[str]] = defaultdict(set)
    for edge_id, turn_id in mentions:
        said_in[edge_id].add(turn_id)
    times = {turns[id].said_at for id in gone}
    # A value that is taken back hands its own ending on to the value that it had ended.
    endings = {(e.subject, e.relation, e.said_at): e.ended_at for e, *_ in links}
    changes = GraphChanges()
    for before, *_ in links:
        sources = said_in[before.id] | {before.turn_id}
        kept = {id for id in sources if id not in gone}
        # `mentions` also counts those from before sources were recorded.
        count = max(before.mentions - len(sources - kept), len(kept))
        if not count:
            changes.dropped_edges.add(before.id)
            continue
        edge = before._replace(mentions=count) if kept != sources else before
        if edge.turn_id in gone:
            edge = _as_last_said(edge, [turns[id] for id in kept if id in turns])
        seen = set()
        while (ended := edge.ended_at) is not None and ended in times:
            later = None if ended in seen else endings.get((edge.subject, edge.relation, ended))
            seen.add(ended)
            edge = edge._replace(ended_at=later)
        if edge != before:
            changes.edges[edge.id] = edge
    _end_superseded(changes, links, times)
    _rename_user(changes, links)
    return changes


def _as_last_said(edge: Edge, others: list[QueuedMessage]) -> Edge:
    latest = max(others, key=lambda turn: turn.said_at, default=None)
    if latest is None:
        return edge._replace(turn_id="")
    return edge._replace(turn_id=latest.id, said_at=latest.said_at)


def _end_superseded(changes: GraphChanges, links: list[Link], times: Collection[float]) -> None:
    """After "London", "Paris" and a "London" that is taken back, only Paris holds."""
    reopened = [
        (old.ended_at, new)
        for old, *_ in links
        if old.ended_at in times and (new := changes.edges.get(old.id))
    ]
    for old, *_ in links:
        new = changes.edges.get(old.id)
        for ended_at, rival in reopened if new and new.said_at < old.said_at else ():
            alike = old.relation == rival.relation or old.object == rival.object
            if new and alike and (old.subject, old.said_at) == (rival.subject, ended_at):
                changes.edges[new.id] = new._replace(ended_at=max(rival.said_at, new.said_at))


def _rename_user(changes: GraphChanges, links: list[Link]) -> None:
    """The user's own node bears their latest name, which may be one that is taken back."""
    names = [k for k in links if k.edge.relation == "NAMED" and k.subject.type == "user"]
    if any(k.edge.id in changes.dropped_edges or k.edge.id in changes.edges for k in names):
        edges = [(changes.edges.get(k.edge.id, k.edge), k.object.name) for k in names]
        holding = [
            (edge.said_at, name)
            for edge, name in edges
            if edge.ended_at is None and edge.id not in changes.dropped_edges
        ]
        user = names[0].subject
        changes.nodes[user.id] = user._replace(name=max(holding)[1] if holding else "User")
