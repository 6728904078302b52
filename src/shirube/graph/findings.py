"""Checks what extractors return, and carries it through the queue as JSON."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping

from shirube._secrets import strip_secrets
from shirube.graph.names import clean, node_id
from shirube.graph.values import Finding

_THE_USER = frozenset({"", "user", "i", "me"})


def checked(item: object) -> Finding | None:
    """A finding fit to store, or `None` if it names nothing. Raises if `item` is not a finding."""
    if isinstance(item, Mapping):
        item = Finding(**item)
    elif isinstance(item, tuple | list) and len(item) == 3:
        item = Finding(subject=item[0], relation=item[1], object=item[2])
    if not isinstance(item, Finding):
        raise TypeError(
            "An extractor returns a list of Finding, of dicts of its fields, or of "
            f"(subject, relation, object), not of {type(item).__name__}."
        )
    if not 0 < item.confidence <= 1:
        raise ValueError(f"A finding's confidence is above 0 and up to 1, not {item.confidence}.")
    subject, target, old = (
        _name(name or "") for name in (item.subject, item.object, item.instead_of)
    )
    relation = relation_name(item.relation)
    if not relation or not node_id(target):
        return None
    return dataclasses.replace(
        item,
        relation=relation,
        object=target,
        subject=None if node_id(subject) in _THE_USER else subject,
        instead_of=old or None,
        object_type=_name(item.object_type).lower(),
        subject_type=_name(item.subject_type).lower(),
        topic=_name(item.topic).lower(),
    )


def relation_name(text: str) -> str:
    """A relation in `UPPER_SNAKE_CASE`."""
    return "_".join(re.findall(r"[^\W_]+", text[:60])).upper()


def _name(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"The names in a finding are text, not {type(text).__name__}.")
    return clean(strip_secrets(text)) if text else ""


def to_json(findings: Iterable[Finding]) -> str:
    """Findings as the queue keeps them."""
    return json.dumps([dataclasses.asdict(finding) for finding in findings])


def from_json(text: str | None) -> list[Finding]:
    """The reverse of `to_json`."""
    return [Finding(**fields) for fields in json.loads(text or "[]")]
