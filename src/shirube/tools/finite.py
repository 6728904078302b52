"""Finds NaN and infinities in arguments. NaN fails every comparison, so it slips under limits."""

import cmath
import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from shirube.tools.coercion import Path

_WRAPPED = ("schema", "choices", "lax_schema", "json_schema", "steps")
FINITE_TYPES = frozenset({str, int, bool, type(None)})


def non_finite(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each number in `value` that is not finite, with its path."""
    if isinstance(value, float | complex):
        if not cmath.isfinite(value):
            yield path, value
    elif isinstance(value, Decimal):
        if not value.is_finite():
            yield path, value
    elif getattr(type(value), "__pydantic_root_model__", False):
        yield from non_finite(value.root, path)
    else:
        for key, item in _members(value):
            if type(item) not in FINITE_TYPES:
                yield from non_finite(item, (*path, key))


def not_finite_error(path: Path) -> ValueError:
    return ValueError(f"{'.'.join(map(str, path))}: Input should be a finite number")


def is_asked_for(core_schema: Any, path: Path, number: Any) -> bool:
    """Whether pydantic's type at `path` sets `allow_inf_nan`, or has `number` as its default."""
    definitions = {each["ref"]: each for each in core_schema.get("definitions", ())}

    def asks(node: Any, path: Path, allowed: bool) -> bool:
        if isinstance(node, list | tuple):
            return any(asks(each, path, allowed) for each in node)
        if not isinstance(node, dict):
            return False
        if not isinstance(kind := node.get("type"), str):  # The members of a tagged union.
            return asks(list(node.values()), path, allowed)
        if kind == "definition-ref":
            return asks(definitions.get(node["schema_ref"]), path, allowed)
        if kind in ("float", "decimal"):
            return not path and bool(node.get("allow_inf_nan", allowed))
        if kind == "default" and _is_default(node, path, number):
            return True
        if "config" in node:
            allowed = node["config"].get("allow_inf_nan", False)
        if path and (member := _member_schema(node, path[0])):
            return asks(member, path[1:], allowed)
        return asks([node.get(key) for key in _WRAPPED], path, allowed)

    return asks(core_schema, path, False)


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return [*value.items(), *[(key, key) for key in value if not isinstance(key, str)]]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return enumerate(value)
    if dataclasses.is_dataclass(value):
        return [(f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    from pydantic import BaseModel

    return BaseModel.__iter__(value) if isinstance(value, BaseModel) else ()


def _member_schema(node: dict[str, Any], key: str | int) -> Any:
    fields = node.get("fields")
    if isinstance(fields, dict):
        return fields.get(key)
    if node["type"] == "dataclass-args":
        return [field for field in node["fields"] if field["name"] == key]
    items = node.get("items_schema")
    if isinstance(items, list) and isinstance(key, int):  # A tuple. Its last type may repeat.
        return items[key : key + 1] or items[-1:]
    return items or node.get("values_schema")


def _is_default(node: dict[str, Any], path: Path, number: Any) -> bool:
    factory = None if node.get("default_factory_takes_data") else node.get("default_factory")
    default = factory() if factory else node.get("default")
    return any(at == path and str(each) == str(number) for at, each in non_finite(default))
