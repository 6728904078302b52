"""Reads the structure of a JSON Schema: its nodes, references, cycles and depth."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from shirube.providers.encoding import Json


def words(text: str) -> frozenset[str]:
    """A set of keywords, from a line of them."""
    return frozenset(text.split())


MAPS = words("properties $defs definitions patternProperties dependentSchemas")
LISTS = words("anyOf oneOf allOf prefixItems")
SINGLES = words(
    "items additionalProperties propertyNames contains not if then else "
    "unevaluatedItems unevaluatedProperties"
)
NUMERIC = words("minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems")
SHAPE = words(
    "type properties required additionalProperties items anyOf enum const $ref $defs "
    "title description"
)
BOUNDS = NUMERIC | words("minLength maxLength pattern format uniqueItems")
HINTS = words("default examples")
_COUNTS = words(
    "minItems maxItems minLength maxLength minProperties maxProperties minContains maxContains"
)
STANDARD = MAPS | LISTS | SINGLES | SHAPE | BOUNDS | HINTS | _COUNTS | {"dependentRequired"}
JSON_TYPES: Mapping[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
_VALUE_TYPES: Mapping[str, tuple[type, ...]] = {
    **dict.fromkeys(("dependentRequired", *MAPS), (dict,)),
    **dict.fromkeys(SINGLES, (dict, bool)),
    **dict.fromkeys(("required", "enum", "examples", *LISTS), (list,)),
    **dict.fromkeys(("$ref", "pattern", "format", "title", "description"), (str,)),
    **dict.fromkeys(NUMERIC | _COUNTS, (int, float)),
    "uniqueItems": (bool,),
}


def is_malformed(key: str, value: Any) -> bool:
    """Whether draft 2020-12 forbids this value for the keyword."""
    if key == "type":
        names = value if isinstance(value, list) else [value]
        known = {name for name in names if isinstance(name, str) and name in JSON_TYPES}
        return not names or len(known) != len(names)
    if key in _VALUE_TYPES and type(value) not in _VALUE_TYPES[key]:
        return True
    if key in LISTS:
        return not value or not all(isinstance(each, dict | bool) for each in value)
    if key == "multipleOf":
        return bool(value <= 0)
    return key in _COUNTS and (value < 0 or value % 1 != 0)


def resolve(root: Json, ref: str) -> Json | None:
    """The schema that a reference leads to, if that is inside `root`."""
    start, *steps = unquote(ref).split("/")
    node: Any = root if start == "#" else None
    for step in steps:
        if isinstance(node, list):
            node = {str(index): each for index, each in enumerate(node)}
        key = step.replace("~1", "/").replace("~0", "~")
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else None


def _children(node: Mapping[str, Any]) -> Iterator[Json]:
    for key, value in node.items():
        if (key in MAPS or key in LISTS or key in SINGLES) and not is_malformed(key, value):
            many = value if isinstance(value, list) else value.values() if key in MAPS else [value]
            yield from (child for child in many if isinstance(child, dict))


def nodes_in(node: Any) -> Iterator[Json]:
    """A schema and every schema inside it. A node may be changed before its children are read."""
    if isinstance(node, dict):
        yield node
        for child in _children(node):
            yield from nodes_in(child)


def properties_in(root: Json) -> list[Json]:
    """The schema of every object's every property."""
    return [field for node in nodes_in(root) for field in node.get("properties", {}).values()]


def refs_in(root: Json) -> set[str]:
    """Every reference that is used."""
    return {node["$ref"] for node in nodes_in(root) if "$ref" in node}


def definitions_in(root: Json) -> dict[str, Json]:
    """What each reference leads to."""
    named = {
        f"#/{place}/{name}": node
        for place in ("$defs", "definitions")
        for name, node in root.get(place, {}).items()
    }
    return {"#": {k: v for k, v in root.items() if k not in ("$defs", "definitions")}, **named}


def cycles_in(root: Json) -> set[str]:
    """The references that lead back to themselves."""
    links = {ref: refs_in(node) for ref, node in definitions_in(root).items()}
    cyclic = set()
    for start, first in links.items():
        reached, ahead = set(first), list(first)
        while ahead:
            new = links.get(ahead.pop(), set()) - reached
            reached |= new
            ahead += new
        if start in reached:
            cyclic.add(start)
    return cyclic


def depth_of(root: Json) -> int:
    """How deep objects and arrays nest, going round no cycle."""
    definitions, depths = definitions_in(root), {"#": 0}

    def depth(node: Json) -> int:
        if ref := node.get("$ref"):
            if ref not in depths:
                depths[ref] = 0
                depths[ref] = depth(definitions[ref])
            return depths[ref]
        return ("properties" in node or "items" in node) + max(
            map(depth, _children(node)), default=0
        )

    return depth(definitions["#"])
