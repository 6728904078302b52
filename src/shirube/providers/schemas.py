"""Fits a JSON Schema to the subset that a vendor can enforce. The original is never modified.

A tool is strict only if that loses nothing. An answer's schema may also be tightened (every field
given) or have a bound moved into its description, since the answer is validated locally anyway.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from shirube.providers.encoding import Json, dumps, loads
from shirube.providers.protocol import Schema

IN_INSTRUCTIONS = "output schema sent in the instructions: it cannot be enforced here"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MAPS = _words("properties $defs definitions patternProperties dependentSchemas")
_LISTS = _words("anyOf oneOf allOf prefixItems")
_SINGLES = _words(
    "items additionalProperties propertyNames contains not if then else "
    "unevaluatedItems unevaluatedProperties"
)
_SHAPE = _words(
    "type properties required additionalProperties items anyOf enum const $ref $defs "
    "title description"
)
_NUMERIC = _words("minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems")
_BOUNDS = _NUMERIC | _words("minLength maxLength pattern format uniqueItems")
_HINTS = _words("default examples")
_OTHER_RULES = _words("minProperties maxProperties minContains maxContains dependentRequired")
_STANDARD = _MAPS | _LISTS | _SINGLES | _SHAPE | _BOUNDS | _HINTS | _OTHER_RULES
_FORMATS = _words("date-time time date duration email hostname ipv4 ipv6 uuid")


class _NoFit(Exception):
    """The vendor cannot enforce this schema."""


@dataclass(frozen=True, slots=True)
class Strict:
    """A schema that Anthropic can enforce, and what it counts against a request's limits."""

    schema: Json
    optional: int
    unions: int


def with_schema(instructions: str, output: Schema) -> str:
    """The instructions, asking for an answer of the given shape."""
    if "asked" not in output._memo:
        about = f"{output.description}\n" if output.description else ""
        output._memo["asked"] = (
            "Give your final answer as one JSON object that fits this JSON Schema, "
            f"with no other text.\n{about}{dumps(output.parameters).decode()}"
        )
    asked: str = output._memo["asked"]
    return f"{instructions}\n\n{asked}" if instructions else asked


def standard(schema: Schema) -> Json:
    """The schema without keywords that JSON Schema does not define, which some models refuse."""
    return _rewrite(schema, lambda node: None)


def for_openai(schema: Schema, *, answer: bool = False) -> Json | None:
    """The schema for OpenAI's strict mode, or `None` if that cannot express it."""

    def enforced(key: str, value: Any) -> bool:
        if key == "pattern":
            return not re.search(r"\(\?<?[=!]", value)
        return key in _NUMERIC or (key == "format" and value in _FORMATS)

    def fit(node: Json) -> None:
        _close(node, enforced, answer)
        if "properties" in node:
            if not answer and set(node["required"]) != set(node["properties"]):
                raise _NoFit
            node["required"] = list(node["properties"])

    key = ("openai", answer)
    if key not in schema._memo:
        fitted = _strictly(schema, fit)
        if fitted and (_depth(fitted) > 10 or len(_properties(fitted)) > 5000):
            fitted = None
        schema._memo[key] = fitted
    result: Json | None = schema._memo[key]
    return result


def for_anthropic(schema: Schema, *, answer: bool = False) -> Strict | None:
    """The schema for Anthropic's strict mode, or `None` if that cannot express it."""

    def enforced(key: str, value: Any) -> bool:
        if key == "format":
            return value in _FORMATS or value == "uri"
        return key == "minItems" and value <= 1

    key = ("anthropic", answer)
    if key not in schema._memo:
        schema._memo[key] = None
        fitted = _strictly(schema, lambda node: _close(node, enforced, answer))
        if fitted and not _recursive(fitted):
            fields = _properties(fitted)
            required = sum(len(node.get("required", ())) for node in _nodes(fitted))
            unions = sum("anyOf" in node or isinstance(node.get("type"), list) for node in fields)
            schema._memo[key] = Strict(fitted, len(fields) - required, unions)
    result: Strict | None = schema._memo[key]
    return result


def for_gemini(schema: Schema) -> Json:
    """The schema in Gemini's terms. What they cannot say goes into descriptions."""

    def fit(node: Json) -> None:
        if "const" in node:
            node["enum"] = [node.pop("const")]
        for bound, step in (("Minimum", 1), ("Maximum", -1)):
            limit = node.get(f"exclusive{bound}")
            if node.get("type") == "integer" and type(limit) is int and bound.lower() not in node:
                node[bound.lower()] = node.pop(f"exclusive{bound}") + step
            elif limit is not None:
                _describe(node, f"exclusive{bound}")
        _isolate_ref(node)

    if "gemini" not in schema._memo:
        fitted = schema._memo["gemini"] = _rewrite(schema, fit)
        # Gemini allows a cycle only through a property that is optional.
        cyclic = _recursive(fitted)
        for node in _nodes(fitted) if cyclic else ():
            for name, field in node.get("properties", {}).items():
                if name in node.get("required", ()) and cyclic & _refs(field):
                    node["required"].remove(name)
                    field["description"] = f"{field.get('description', '')} (required)".strip()
    result: Json = schema._memo["gemini"]
    return result


def _rewrite(schema: Schema, change: Callable[[Json], None]) -> Json:
    root: Json = loads(dumps(schema.parameters))
    if (name := root.get("$ref", "").removeprefix("#/$defs/")) in root.get("$defs", ()):
        del root["$ref"]
        root = loads(dumps(root["$defs"][name])) | root
    if not root.setdefault("properties", {}) and "patternProperties" not in root:
        root.setdefault("additionalProperties", False)
    root.setdefault("type", "object")
    for node in list(_nodes(root)):
        if "discriminator" in node and "oneOf" in node:  # Its cases cannot overlap.
            node["anyOf"] = node.pop("oneOf")
        for key in node.keys() - _STANDARD:
            del node[key]
        change(node)
    return root


def _strictly(schema: Schema, change: Callable[[Json], None]) -> Json | None:
    try:
        root = _rewrite(schema, change)
    except _NoFit:
        return None
    known = {"#", *(f"#/$defs/{name}" for name in root.get("$defs", ()))}
    return root if "anyOf" not in root and _refs(root) <= known else None


def _close(node: Json, enforced: Callable[[str, Any], bool], answer: bool) -> None:
    """What both strict modes ask: typed values, closed objects, and only keywords they enforce."""
    for key in [key for key in node if key not in _SHAPE]:
        if not enforced(key, node[key]):
            if key not in _HINTS and not (answer and key in _BOUNDS):
                raise _NoFit
            _describe(node, key)
    kind = node.get("type", ())
    if not (kind or node.keys() & {"anyOf", "$ref", "enum", "const"}):
        raise _NoFit
    if "array" in kind and not isinstance(node.get("items"), dict):
        raise _NoFit
    if "object" in kind:
        free_form = node.get("additionalProperties", not node.get("properties")) is not False
        fields = node.setdefault("properties", {})
        if free_form or not all(isinstance(field, dict) for field in fields.values()):
            raise _NoFit
        if not set(node.setdefault("required", [])) <= set(fields):
            raise _NoFit
        node["additionalProperties"] = False
    elif "properties" in node:
        raise _NoFit
    _isolate_ref(node)


def _isolate_ref(node: Json) -> None:
    if "$ref" in node and len(node) > 1:
        node["anyOf"] = [{"$ref": node.pop("$ref")}]


def _describe(node: Json, key: str) -> None:
    rule = f"({key}: {dumps(node.pop(key)).decode()})"
    node["description"] = f"{node.get('description', '')} {rule}".strip()


def _children(node: Mapping[str, Any]) -> Iterator[Json]:
    for key, value in node.items():
        if key in _MAPS or key in _LISTS or key in _SINGLES:
            many = value if isinstance(value, list) else value.values() if key in _MAPS else [value]
            yield from (child for child in many if isinstance(child, dict))


def _nodes(node: Any) -> Iterator[Json]:
    if isinstance(node, dict):
        yield node
        for child in _children(node):
            yield from _nodes(child)


def _properties(root: Json) -> list[Json]:
    return [field for node in _nodes(root) for field in node.get("properties", {}).values()]


def _refs(root: Json) -> set[str]:
    return {node["$ref"] for node in _nodes(root) if "$ref" in node}


def _definitions(root: Json) -> dict[str, Json]:
    named = {
        f"#/{place}/{name}": node
        for place in ("$defs", "definitions")
        for name, node in root.get(place, {}).items()
    }
    return {"#": {k: v for k, v in root.items() if k not in ("$defs", "definitions")}, **named}


def _recursive(root: Json) -> set[str]:
    """The references that lead back to themselves."""
    links = {ref: _refs(node) for ref, node in _definitions(root).items()}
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


def _depth(root: Json) -> int:
    """How deep objects and arrays nest, going round no cycle."""
    definitions, depths = _definitions(root), {"#": 0}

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
