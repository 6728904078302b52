"""How findings change a graph. No I/O: the rows that matter come in, and changes go out."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from shirube.graph.names import USER, edge_id, likeness, node_id, search_terms
from shirube.graph.relations import MOVABLE, OBJECT_TYPES, OPPOSITES
from shirube.graph.topics import topic_of
from shirube.graph.values import Finding
from shirube.store.graph import VALUES_COMPARED, Edge, GraphChanges, Link, Node
from shirube.store.graph_queue import QueuedMessage

_ANONYMOUS = "User"


def ends_of(finding: Finding) -> tuple[str, str]:
    """The ids of a finding's subject and object."""
    return node_id(finding.subject) if finding.subject else USER, node_id(finding.object)


def rows_needed(
    findings: Iterable[Finding], single_valued: Collection[str]
) -> tuple[set[str], set[str], set[tuple[str, str]]]:
    """The nodes, edges, and values of a subject and relation, that a `GraphUpdater` needs."""
    nodes, edges, values_of = {USER}, set(), {(USER, "NAMED")}
    for finding in findings:
        subject, target = ends_of(finding)
        relation = finding.relation
        nodes |= {subject, target}
        edges |= {
            edge_id(subject, name, target) for name in (relation, OPPOSITES.get(relation, relation))
        }
        if finding.instead_of:
            for name in {relation, *MOVABLE}:
                values_of.add((subject, name))
                edges |= {
                    edge_id(subject, name, node) for node in (target, node_id(finding.instead_of))
                }
        if finding.ended or finding.replaces or relation in (*single_valued, "FOLLOWS_DIET"):
            values_of.add((subject, relation))
    return nodes, edges, values_of


class GraphUpdater:
    """Part of one user's graph, and the changes made to it so far."""

    def __init__(
        self, nodes: Iterable[Node], links: Iterable[Link], single_valued: Collection[str] = ()
    ) -> None:
        self.changes = GraphChanges()
        self._single_valued = single_valued
        self._nodes = {node.id: node for node in nodes}
        self._edges: dict[tuple[str, str], dict[str, Edge]] = defaultdict(dict)
        self._holding: dict[tuple[str, str], dict[str, Edge]] = defaultdict(dict)  # Latest last.
        self._replacements: set[tuple[str, str]] = set()
        for edge, subject, target in sorted(links, key=lambda link: link.edge.said_at):
            self._nodes |= {subject.id: subject, target.id: target}
            self._index(edge)

    def apply(self, finding: Finding, turn: QueuedMessage) -> None:
        """Record what a turn said, and end whatever that replaces."""
        subject, target = ends_of(finding)
        if finding.ended:
            self._end(self._named(subject, finding.relation, finding.object), turn)
        else:
            finding, replaced = self._replaced(finding, subject)
            self._note(subject, finding.subject or _ANONYMOUS, finding.subject_type)
            kind = finding.object_type or OBJECT_TYPES.get(finding.relation, "")
            self._note(target, finding.object, kind)
            if target in self._holding[subject, finding.relation]:
                finding = replace(finding, also=True)  # A repeat is no newer value.
            edge = self._assert(finding, turn)
            self._end((old for old in replaced if old.id != edge.id), turn)
            if finding.replaces and not replaced:
                self._replace_latest(edge, finding, turn)
            self._settle(edge, finding, turn)
        if finding.relation == "NAMED":
            self._name_the_user()

    def absorb(self, link: Link) -> None:
        """Take in an edge from an export. Of two accounts of one edge, the later stands."""
        edge = link.edge
        for node in (link.subject, link.object):
            self._note(node.id, node.name, node.type)
        known = self._edges[edge.subject, edge.relation].get(edge.object)
        if known is None or last_event(edge) > last_event(known):
            self._put(edge)
            if edge.relation in self._single_valued and edge.ended_at is None:
                self._keep_later(edge, self._rivals(edge, among_stored=True))
        if edge.relation == "NAMED":
            self._name_the_user()

    def _assert(self, finding: Finding, turn: QueuedMessage) -> Edge:
        subject, target = ends_of(finding)
        edge = self._edges[subject, finding.relation].get(target)
        if edge is None:
            edge = Edge(
                edge_id(subject, finding.relation, target),
                *(subject, finding.relation, target, finding.topic, finding.confidence),
                *(1, turn.id, turn.said_at, time.time(), None),
            )
        elif edge.turn_id != turn.id:
            raised = edge.confidence + (1 - edge.confidence) * finding.confidence / 2
            edge = edge._replace(
                confidence=max(raised, finding.confidence),
                mentions=edge.mentions + 1,
                weighed_at=time.time(),
            )
        if turn.said_at >= last_event(edge):
            topic = finding.topic or edge.topic
            edge = edge._replace(turn_id=turn.id, said_at=turn.said_at, ended_at=None, topic=topic)
        self.changes.mentions.add((edge.id, turn.id))
        return self._put(edge)

    def _replaced(self, finding: Finding, subject: str) -> tuple[Finding, list[Edge]]:
        """The edges that `instead_of` names. A move takes its relation from what was left."""
        if not finding.instead_of:
            return finding, []
        is_guess = finding.relation in ("LIVES_IN", "USES") and not finding.object_type
        for relation in (finding.relation, *(MOVABLE if is_guess else ())):
            if edges := self._named(subject, relation, finding.instead_of):
                return replace(finding, relation=relation), edges
        return finding, []

    def _replace_latest(self, edge: Edge, finding: Finding, turn: QueuedMessage) -> None:
        rivals = self._rivals(edge)
        if edge.relation in ("PREFERS", "DISLIKES", "USES") or finding.topic:
            # A new favourite colour ends the old favourite, and no other colour that is liked.
            topics = {finding.topic} if finding.topic.startswith("favo") else self._topics(edge)
            rivals = [rival for rival in rivals if topics & self._topics(rival)]
        # "I switched to Rust and Go" is one replacement.
        if not any((turn.id, rival.id) in self._replacements for rival in rivals):
            earlier = [rival for rival in rivals if rival.said_at <= turn.said_at]
            latest = max((rival.said_at for rival in earlier), default=0)
            self._end((rival for rival in earlier if rival.said_at == latest), turn)
        self._replacements.add((turn.id, edge.id))

    def _settle(self, edge: Edge, finding: Finding, turn: QueuedMessage) -> None:
        """Of this edge and those that cannot hold with it, keep the one said last."""
        if edge.ended_at is not None:
            return
        opposite = self._edges[edge.subject, OPPOSITES.get(edge.relation, "")].get(edge.object)
        rivals = [opposite] if opposite and opposite.ended_at is None else []
        if edge.relation in self._single_valued and not finding.also:
            rivals += (rival for rival in self._rivals(edge) if rival.turn_id != turn.id)
        elif edge.relation == "FOLLOWS_DIET" and "diet" in self._topics(edge):
            rivals += (rival for rival in self._rivals(edge) if "diet" in self._topics(rival))
        self._keep_later(edge, rivals)

    def _keep_later(self, edge: Edge, rivals: list[Edge]) -> None:
        if later := [rival.said_at for rival in rivals if rival.said_at > edge.said_at]:
            self._put(edge._replace(ended_at=min(later)))
        else:
            for rival in rivals:
                self._put(rival._replace(ended_at=edge.said_at))

    def _end(self, edges: Iterable[Edge], turn: QueuedMessage) -> None:
        for edge in edges:
            if edge.said_at <= turn.said_at:
                self._put(edge._replace(ended_at=turn.said_at))

    def _current(self, subject: str, relation: str) -> list[Edge]:
        """Only the latest, as from the store, so that a long message costs linear time."""
        latest = reversed(self._holding[subject, relation].values())
        return list(itertools.islice(latest, VALUES_COMPARED))[::-1]

    def _rivals(self, edge: Edge, *, among_stored: bool = False) -> list[Edge]:
        return [
            other
            for other in self._current(edge.subject, edge.relation)
            if other.id != edge.id and not (among_stored and other.id in self.changes.edges)
        ]

    def _named(self, subject: str, relation: str, name: str) -> list[Edge]:
        """The current edges to `name` or, failing that, to the one thing that it is short for."""
        key, current = node_id(name), self._current(subject, relation)
        if known := self._holding[subject, relation].get(key):
            current = list(dict.fromkeys([known, *current]))
        nodes = [(edge, self._nodes[edge.object]) for edge in current]
        exact = [
            e for e, node in nodes if key == node.id or likeness(key, node.type) == node.likeness
        ]
        partial = [edge for edge in current if edge.object.endswith(f" {key}")]
        return exact or (partial if len(partial) == 1 else [])

    def _topics(self, edge: Edge) -> set[str]:
        name = self._nodes[edge.object].name
        head = edge.object.rsplit(" ", 1)[-1].removesuffix("s")
        return {edge.topic, topic_of(name), f"kind of {head}"} - {""}

    def _put(self, edge: Edge) -> Edge:
        self._index(edge)
        self.changes.edges[edge.id] = edge
        return edge

    def _index(self, edge: Edge) -> None:
        key = edge.subject, edge.relation
        self._edges[key][edge.object] = edge
        self._holding[key].pop(edge.object, None)
        if edge.ended_at is None:
            self._holding[key][edge.object] = edge

    def _note(self, key: str, name: str, kind: str) -> None:
        """Add a node, or improve on what is known of it: "nasa" gives way to "NASA"."""
        known = self._nodes.get(key)
        if key == USER:
            name, kind = known.name if known else _ANONYMOUS, "user"
        elif known:
            name = name if known.name.islower() and not name.islower() else known.name
            kind = kind if known.type == "thing" else known.type
        kind = kind or "thing"
        node = Node(key, name, kind, likeness(key, kind))
        if node != self.changes.nodes.get(key):  # Even if known: pruning may take it meanwhile.
            self._nodes[key] = self.changes.nodes[key] = node
            self.changes.terms[key] = search_terms(key, name)

    def _name_the_user(self) -> None:
        latest = max(self._current(USER, "NAMED"), key=last_event, default=None)
        if user := self._nodes.get(USER):
            name = self._nodes[latest.object].name if latest else _ANONYMOUS
            self._nodes[USER] = self.changes.nodes[USER] = user._replace(name=name)


def last_event(edge: Edge) -> float:
    """When an edge was last said or ended."""
    return max(edge.said_at, edge.ended_at or edge.said_at)
