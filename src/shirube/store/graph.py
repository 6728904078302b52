"""The nodes and edges of users' graphs.

A writer reads a user's version, then rows, and writes only if the version is still the same.
"""

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from shirube.store.database import Database, Rows, Statement
from shirube.store.graph_queue import QueuedMessage, marks
from shirube.store.migrations.graph import TABLES

_CHUNK = 500
_USERS_A_ROUND = 100
VALUES_COMPARED = 200


class Node(NamedTuple):
    """`id` is the name in normal form. Nodes of one `likeness` are duplicates to be merged."""

    id: str
    name: str
    type: str
    likeness: str


class Edge(NamedTuple):
    """`id` is a hash of the three fields after it. `confidence` is as it was at `weighed_at`."""

    id: str
    subject: str
    relation: str
    object: str
    topic: str
    confidence: float
    mentions: int
    turn_id: str
    said_at: float
    weighed_at: float
    ended_at: float | None


class Link(NamedTuple):
    """An edge with the nodes at its ends."""

    edge: Edge
    subject: Node
    object: Node


class Source(NamedTuple):
    """The turn that an edge came from."""

    run_id: str | None
    session_id: str | None
    text: str


@dataclass(slots=True)
class GraphChanges:
    """What to write to one user's graph.

    `terms` are the search terms of new nodes, by id. `mentions` pair an edge with a turn that said
    it, besides its latest. `merged_edges` gives the new id of each edge that has changed its id.
    """

    nodes: dict[str, Node] = field(default_factory=dict)
    terms: dict[str, Collection[str]] = field(default_factory=dict)
    edges: dict[str, Edge] = field(default_factory=dict)
    dropped_edges: set[str] = field(default_factory=set)
    mentions: set[tuple[str, str]] = field(default_factory=set)
    merged_edges: dict[str, str] = field(default_factory=dict)


def _columns(alias: str, row: type[Edge] | type[Node]) -> str:
    return ", ".join(f"{alias}.{name}" for name in row._fields)


def _looked_up(table: str, key: str, column: str, default: str = "NULL") -> str:
    """A column of the row that edge `e` names.

    This is no join because PostgreSQL, until its statistics know that a user's graph is large,
    joins by scanning all of that user's rows once for each edge.
    """
    row = f"SELECT {column} FROM {table} r WHERE r.user_id = e.user_id AND r.id = e.{key}"
    return f"coalesce(({row}), {default})"


def _end(key: str) -> str:
    # Pruning can take a node just as an edge to it is written. Its id then stands in.
    defaults = {"name": f"e.{key}", "type": "'thing'", "likeness": f"e.{key}"}
    columns = (_looked_up("graph_nodes", key, *pair) for pair in defaults.items())
    return f"e.{key}, {', '.join(columns)}"


_LINK = f"{_columns('e', Edge)}, {_end('subject')}, {_end('object')}"
_SOURCE = ", ".join(
    _looked_up("graph_turns", "turn_id", *pair)
    for pair in (("run_id", "NULL"), ("session_id", "NULL"), ("text", "''"))
)
_STRONGEST = "ORDER BY confidence DESC, said_at DESC"


def _link(row: Sequence[Any]) -> Link:
    return Link(Edge(*row[:11]), Node(*row[11:15]), Node(*row[15:19]))


def _upsert(table: str, user_id: str, rows: Collection[Node | Edge]) -> Statement:
    names = next(iter(rows))._fields
    updates = ", ".join(f"{name} = excluded.{name}" for name in names[1:])
    return Statement(
        f"INSERT INTO {table} (user_id, {', '.join(names)}) VALUES (?, {marks(names)})"
        f" ON CONFLICT (user_id, id) DO UPDATE SET {updates}",
        [(user_id, *row) for row in rows],
        many=True,
    )


def _chunks(values: Collection[str]) -> Iterator[list[str]]:
    ordered = sorted(values)
    return (ordered[start : start + _CHUNK] for start in range(0, len(ordered), _CHUNK))


async def users_to_maintain(db: Database, stale_before: float) -> list[str]:
    """Some of the users whose graphs have changed, or hold edges that are due to decay."""
    changed, stale = await db.read(
        Statement(f"SELECT user_id FROM graph_users WHERE untidy = 1 LIMIT {_USERS_A_ROUND}"),
        Statement(
            "SELECT user_id FROM graph_edges WHERE ended_at IS NULL AND weighed_at < ?"
            f" ORDER BY weighed_at LIMIT {_USERS_A_ROUND}",
            (stale_before,),
        ),
    )
    return list(dict.fromkeys(user_id for (user_id,) in changed + stale))


class UserGraph:
    """One user's graph in one database."""

    def __init__(self, db: Database, user_id: str) -> None:
        self._db = db
        self._user = user_id

    def _select(self, where: str, *values: object) -> Statement:
        edges = f"SELECT * FROM graph_edges WHERE user_id = ? AND {where}"
        return Statement(f"SELECT {_LINK} FROM ({edges}) e", (self._user, *values))

    def _strongest(self, end: Literal["subject", "object"], node: str, limit: int) -> Statement:
        return self._select(f"{end} = ? AND ended_at IS NULL {_STRONGEST} LIMIT {limit}", node)

    def _values(self, subject: str, relation: str, limit: int) -> Statement:
        where = (
            f"subject = ? AND relation = ? AND ended_at IS NULL ORDER BY said_at DESC LIMIT {limit}"
        )
        return self._select(where, subject, relation)

    async def _links(self, *statements: Statement) -> list[Link]:
        batches = await self._db.read(*statements) if statements else []
        return [_link(row) for rows in batches for row in rows]

    async def version(self) -> str | None:
        """Read this before the rows that a write will depend on."""
        sql = "SELECT version FROM graph_users WHERE user_id = ?"
        [rows] = await self._db.read(Statement(sql, (self._user,)))
        return rows[0][0] if rows else None

    async def nodes(self, ids: Collection[str]) -> list[Node]:
        """Those of the nodes that exist."""
        sql = f"SELECT {_columns('n', Node)} FROM graph_nodes n WHERE user_id = ? AND id IN"
        reads = [Statement(f"{sql} ({marks(part)})", (self._user, *part)) for part in _chunks(ids)]
        return [Node(*row) for rows in await self._db.read(*reads) for row in rows] if ids else []

    async def links(
        self, ids: Collection[str] = (), values_of: Collection[tuple[str, str]] = ()
    ) -> list[Link]:
        """The edges with these ids, and the latest current ones of each subject and relation."""
        return await self._links(
            *(self._select(f"id IN ({marks(part)})", *part) for part in _chunks(ids)),
            *(self._values(*pair, VALUES_COMPARED) for pair in values_of),
        )

    async def around(self, nodes: Sequence[str], limit: int) -> list[list[Link]]:
        """For each node, its strongest current edges: up to `limit` in and `limit` out."""
        ends: tuple[Literal["subject", "object"], ...] = ("subject", "object")
        reads = [self._strongest(end, node, limit) for node in nodes for end in ends]
        rows = await self._db.read(*reads) if nodes else []
        return [[*map(_link, out + into)] for out, into in zip(rows[::2], rows[1::2], strict=True)]

    async def opening(
        self, user: str, relations: Sequence[str], terms: Sequence[str], limit: int
    ) -> tuple[list[Link], list[Link], Rows]:
        """In one read: the latest values of `relations`, the strongest edges, and term matches.

        A match is a term and a node. Each term has at most `limit`.
        """
        matches = f"SELECT term, node FROM graph_terms WHERE user_id = ? AND term = ? LIMIT {limit}"
        union = " UNION ALL ".join([f"SELECT * FROM ({matches}) m"] * len(terms))
        found, strongest, *values = await self._db.read(
            Statement(union, [value for term in terms for value in (self._user, term)]),
            self._strongest("subject", user, limit),
            *(self._values(user, relation, 3) for relation in relations),
        )
        return [_link(row) for rows in values for row in rows], [*map(_link, strongest)], found

    async def sourced(self, *, history: bool) -> list[tuple[Link, Source]]:
        """Every edge with its source, oldest first."""
        sql = f"""SELECT {_LINK}, {_SOURCE} FROM graph_edges e
            WHERE e.user_id = ? {"" if history else "AND e.ended_at IS NULL"}
            ORDER BY e.said_at, e.id"""
        [rows] = await self._db.read(Statement(sql, (self._user,)))
        return [(_link(row), Source(*row[19:])) for row in rows]

    async def everything(self) -> tuple[list[Link], list[tuple[QueuedMessage, str]]]:
        """Every edge, and every turn with its state, from one snapshot."""
        turns = (
            f"SELECT {', '.join(QueuedMessage._fields)}, state FROM graph_turns WHERE user_id = ?"
        )
        links, rows = await self._db.read(
            self._select("1 = 1"), Statement(f"{turns} ORDER BY queued_at, id", (self._user,))
        )
        return [*map(_link, links)], [(QueuedMessage(*row[:-1]), row[-1]) for row in rows]

    async def mentions(self) -> Rows:
        """The id of each edge, with that of each turn that said it."""
        sql = "SELECT edge_id, turn_id FROM graph_mentions WHERE user_id = ?"
        return (await self._db.read(Statement(sql, (self._user,))))[0]

    async def duplicates(self) -> list[Node]:
        """The nodes that share their likeness with another."""
        sql = f"""SELECT {_columns("n", Node)} FROM (
            SELECT *, count(*) OVER (PARTITION BY likeness) AS alike FROM graph_nodes
            WHERE user_id = ?) n WHERE alike > 1"""
        [rows] = await self._db.read(Statement(sql, (self._user,)))
        return [Node(*row) for row in rows]

    async def needing_care(
        self, nodes: Collection[str], stale_before: float, weak_below: float
    ) -> list[Link]:
        """Every edge of these nodes, and every current edge that is stale or weak."""
        return await self._links(
            self._select(
                "ended_at IS NULL AND (weighed_at < ? OR confidence < ?)", stale_before, weak_below
            ),
            *(
                self._select(f"{end} IN ({marks(part)})", *part)
                for part in _chunks(nodes)
                for end in ("subject", "object")
            ),
        )

    async def write(
        self,
        version: str | None,
        changes: GraphChanges,
        *,
        turns: Sequence[Statement] = (),
        tidy: bool = False,
    ) -> None:
        """Apply `turns` and `changes` together. Raises `Conflict` if `version` is out of date."""
        statements = [*turns, self._advance(version, tidy), *self._track_mentions(changes)]
        if changes.dropped_edges:
            ids = [(self._user, edge) for edge in changes.dropped_edges]
            sql = "DELETE FROM graph_edges WHERE user_id = ? AND id = ?"
            statements.append(Statement(sql, ids, many=True))
        if changes.edges:
            statements.append(_upsert("graph_edges", self._user, changes.edges.values()))
        if changes.nodes:
            statements.append(_upsert("graph_nodes", self._user, changes.nodes.values()))
        if changes.terms:
            statements.append(self._index(changes.terms))
        if changes.dropped_edges:
            statements += self._drop_orphans()
        await self._db.write(*statements)

    async def forget(self) -> None:
        """Delete the user's graph and queued turns."""
        deletes = (
            f"DELETE FROM {table} WHERE user_id = ?" for table in (*TABLES, "graph_mentions")
        )
        await self._db.write(*(Statement(sql, (self._user,)) for sql in deletes))

    def _advance(self, version: str | None, tidy: bool) -> Statement:
        values = (uuid.uuid4().hex, int(not tidy), self._user)
        if version is None:
            sql = (
                "INSERT INTO graph_users (version, untidy, user_id) VALUES (?, ?, ?)"
                " ON CONFLICT (user_id) DO NOTHING RETURNING 1"
            )
            return Statement(sql, values, required=True)
        sql = (
            "UPDATE graph_users SET version = ?, untidy = ? WHERE user_id = ? AND version = ?"
            " RETURNING 1"
        )
        return Statement(sql, (*values, version), required=True)

    def _track_mentions(self, changes: GraphChanges) -> list[Statement]:
        user = self._user
        said = changes.mentions | {(e.id, e.turn_id) for e in changes.edges.values() if e.turn_id}
        insert = "INSERT INTO graph_mentions (user_id, edge_id, turn_id)"
        of_edge = "FROM graph_mentions WHERE user_id = ? AND edge_id = ?"
        batches: dict[str, list[Any]] = {
            f"{insert} SELECT user_id, ?, turn_id {of_edge} ON CONFLICT DO NOTHING": [
                (new, user, old) for old, new in changes.merged_edges.items()
            ],
            f"DELETE {of_edge}": [(user, edge) for edge in changes.dropped_edges],
            f"{insert} VALUES (?, ?, ?) ON CONFLICT DO NOTHING": [(user, *pair) for pair in said],
        }
        return [Statement(sql, rows, many=True) for sql, rows in batches.items() if rows]

    def _index(self, terms: Mapping[str, Collection[str]]) -> Statement:
        return Statement(
            "INSERT INTO graph_terms (user_id, term, node) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [(self._user, term, node) for node, words in terms.items() for term in words],
            many=True,
        )

    def _drop_orphans(self) -> list[Statement]:
        nodes = """DELETE FROM graph_nodes WHERE user_id = ?
            AND id NOT IN (SELECT subject FROM graph_edges WHERE user_id = ?)
            AND id NOT IN (SELECT object FROM graph_edges WHERE user_id = ?)"""
        terms = """DELETE FROM graph_terms WHERE user_id = ?
            AND node NOT IN (SELECT id FROM graph_nodes WHERE user_id = ?)"""
        return [Statement(nodes, [self._user] * 3), Statement(terms, [self._user] * 2)]
