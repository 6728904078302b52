"""One user's graph as JSON, and back."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from shirube._secrets import strip_secrets
from shirube.errors import ConfigError
from shirube.graph.findings import relation_name
from shirube.graph.names import USER, clean, edge_id, node_id
from shirube.graph.values import EARLIEST, LATEST
from shirube.store.graph import Edge, Link, Node
from shirube.store.graph_queue import QueuedMessage

_Time = Annotated[float, Field(ge=EARLIEST, le=LATEST)]


class _Node(BaseModel):
    id: str
    name: str
    type: str


class _Edge(BaseModel):
    subject: str
    relation: str
    object: str
    topic: str
    confidence: Annotated[float, Field(ge=0, le=1)]
    mentions: Annotated[int, Field(ge=1, lt=2**30)]
    turn_id: str
    said_at: _Time
    weighed_at: _Time
    ended_at: _Time | None


class _Turn(BaseModel):
    id: str
    run_id: str | None
    session_id: str | None
    text: str
    said_at: _Time
    queued_at: _Time
    state: Literal["queued", "done", "failed"]


class _Export(BaseModel):
    format: Literal[1]
    user_id: str
    nodes: list[_Node]
    edges: list[_Edge]
    turns: list[_Turn]


def dump(user_id: str, links: list[Link], turns: list[tuple[QueuedMessage, str]]) -> dict[str, Any]:
    """JSON values, in an order that depends only on the graph."""
    nodes = sorted({node for link in links for node in (link.subject, link.object)})
    edges = sorted((link.edge for link in links), key=lambda edge: (edge.said_at, edge.id))
    return _Export(
        format=1,
        user_id=user_id,
        nodes=[_Node(**node._asdict()) for node in nodes],
        edges=[_Edge(**edge._asdict()) for edge in edges],
        turns=[
            _Turn.model_validate({**turn._asdict(), "state": state.replace("extracted", "queued")})
            for turn, state in turns
        ],
    ).model_dump()


def parse(
    data: Mapping[str, Any] | str | bytes, user_id: str | None
) -> tuple[str, list[Link], list[tuple[QueuedMessage, str]]]:
    """The user, edges and turns of an export. Ids are worked out afresh, in case it was edited."""
    export = _validated(data)
    user_id = export.user_id if user_id is None else user_id
    nodes = {node.id: _node(node) for node in export.nodes}
    turns: list[tuple[QueuedMessage, str]] = [
        (
            QueuedMessage(
                user_id, t.id, t.run_id, t.session_id, strip_secrets(t.text), t.said_at, t.queued_at
            ),
            t.state,
        )
        for t in export.turns
    ]
    return user_id, [_link(edge, nodes) for edge in export.edges], turns


def _validated(data: Mapping[str, Any] | str | bytes) -> _Export:
    try:
        if isinstance(data, bytes):
            data = data.decode()
        if isinstance(data, str):
            return _Export.model_validate_json(data.removeprefix("\ufeff"))
        if not isinstance(data, Mapping):
            raise _refusal(f"it is a {type(data).__name__}, not a dict or JSON text")
        return _Export.model_validate(data)
    except UnicodeDecodeError:
        raise _refusal("it is not UTF-8") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise _refusal(
            f"{'.'.join(map(str, first['loc'])) or 'the whole'}: {first['msg']}"
        ) from None


def _node(node: _Node) -> Node:
    name = clean(strip_secrets(node.name))
    key = USER if node.id == USER else node_id(name)
    if not key:
        raise _refusal(f"the node {node.id!r} has no name")
    return Node(key, name, clean(node.type), "")


def _link(edge: _Edge, nodes: Mapping[str, Node]) -> Link:
    for end in (edge.subject, edge.object):
        if end not in nodes:
            raise _refusal(f"an edge names the node {end!r}, which is not listed")
    subject, relation, target = (
        nodes[edge.subject],
        relation_name(edge.relation),
        nodes[edge.object],
    )
    if not relation:
        raise _refusal(f"an edge to {edge.object!r} has no relation")
    fields = edge.model_dump()
    fields.update(subject=subject.id, relation=relation, object=target.id)
    return Link(Edge(edge_id(subject.id, relation, target.id), **fields), subject, target)


def _refusal(reason: str) -> ConfigError:
    return ConfigError(
        f"This is not a graph as export() writes one ({reason}). Nothing was loaded."
    )
