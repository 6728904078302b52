"""Fits a JSON Schema to the subset that a vendor can enforce. The original is never modified.

A tool is strict only if that loses nothing. An answer's schema may also be tightened (every field
given) or have a bound moved into its description, since the answer is validated locally anyway.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from shirube.providers.encoding import Json, dumps
from shirube.providers.protocol import Schema
from shirube.providers.schema_repair import COMBINATORS, describe, inline_refs, repaired
from shirube.providers.schema_structure import (
    BOUNDS,
    HINTS,
    JSON_TYPES,
    NUMERIC,
    SHAPE,
    cycles_in,
    definitions_in,
    depth_of,
    nodes_in,
    properties_in,
    refs_in,
    words,
)

IN_INSTRUCTIONS = "output schema sent in the instructions: it cannot be enforced here"

_FORMATS = words("date-time time date duration email hostname ipv4 ipv6 uuid")


class _NoFit(Exception):
    """The vendor cannot enforce this schema."""


class Strict(NamedTuple):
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
    """The schema as every vendor takes it outside strict mode."""
    return repaired(schema.parameters)


def without_refs(schema: Schema) -> Json:
    """The standard schema for a model that is not shown `$defs`. Only cycles stay references."""
    root = standard(schema)
    inline_refs(root, keep=cycles_in(root))
    return root


def for_openai(schema: Schema, *, answer: bool = False) -> Json | None:
    """The schema for OpenAI's strict mode, or `None` if that cannot express it."""

    def enforced(key: str, value: Any) -> bool:
        if key == "pattern":
            return not re.search(r"\(\?<?[=!]", value)
        return key in NUMERIC or (key == "format" and value in _FORMATS)

    def fit(node: Json) -> None:
        _close(node, enforced, answer)
        if "properties" in node:
            if not answer and set(node["required"]) != set(node["properties"]):
                raise _NoFit
            node["required"] = list(node["properties"])

    key = ("openai", answer)
    if key not in schema._memo:
        fitted = _strictly(schema, fit)
        schema._memo[key] = fitted if fitted and _within_openais_limits(fitted) else None
    result: Json | None = schema._memo[key]
    return result


def _within_openais_limits(root: Json) -> bool:
    enums = [node["enum"] for node in nodes_in(root) if "enum" in node]
    literals = [value for values in enums for value in values]
    for node in nodes_in(root):
        literals += [*node.get("properties", ()), *node.get("$defs", ()), node.get("const")]
    text = "".join(literal for literal in literals if isinstance(literal, str))
    return (
        depth_of(root) <= 10
        and len(properties_in(root)) <= 5000
        and sum(map(len, enums)) <= 1000
        and all(len(values) <= 250 or len("".join(map(str, values))) <= 15_000 for values in enums)
        and len(text) <= 120_000
        and not re.search(r'["\x00-\x1f]', text)
    )


def for_anthropic(schema: Schema, *, answer: bool = False) -> Strict | None:
    """The schema for Anthropic's strict mode, or `None` if that cannot express it."""

    def enforced(key: str, value: Any) -> bool:
        if key == "format":
            return value in _FORMATS or value == "uri"
        return key == "minItems" and value <= 1

    def fit(node: Json) -> None:
        _close(node, enforced, answer)
        if "enum" in node and isinstance(node.get("type"), list):
            del node["type"]  # Claude refuses the two together, and the values say it all.

    key = ("anthropic", answer)
    if key not in schema._memo:
        schema._memo[key] = None
        fitted = _strictly(schema, fit)
        if fitted and not cycles_in(fitted):
            fields = properties_in(fitted)
            required = sum(len(node.get("required", ())) for node in nodes_in(fitted))
            unions = sum("anyOf" in node or isinstance(node.get("type"), list) for node in fields)
            schema._memo[key] = Strict(fitted, len(fields) - required, unions)
    result: Strict | None = schema._memo[key]
    return result


def for_gemini(schema: Schema) -> Json:
    """The schema in Gemini's terms. What they cannot say goes into descriptions."""

    def fit(node: Json) -> None:
        if "const" in node:
            value = node.pop("const")
            node["enum"] = [value]
            node.setdefault("type", next(k for k, of in JSON_TYPES.items() if type(value) in of))
        node.pop("title", None)  # Titles make some Gemini models write malformed calls.
        for bound, step in (("Minimum", 1), ("Maximum", -1)):
            limit = node.get(f"exclusive{bound}")
            if node.get("type") == "integer" and type(limit) is int and bound.lower() not in node:
                node[bound.lower()] = node.pop(f"exclusive{bound}") + step
            elif limit is not None:
                describe(node, f"exclusive{bound}")
        _isolate_ref(node)

    if "gemini" not in schema._memo:
        fitted = schema._memo["gemini"] = _rewrite(schema, fit)
        # Gemini allows a cycle only through a property that is optional.
        cyclic = cycles_in(fitted)
        definitions = definitions_in(fitted)
        for node in [node for ref in cyclic for node in nodes_in(definitions[ref])]:
            for name, field in node.get("properties", {}).items():
                if name in node.get("required", ()) and cyclic & refs_in(field):
                    node["required"].remove(name)
                    field["description"] = f"{field.get('description', '')} (required)".strip()
                    _isolate_ref(field)
    result: Json = schema._memo["gemini"]
    return result


def _rewrite(schema: Schema, change: Callable[[Json], None]) -> Json:
    root = standard(schema)
    for node in list(nodes_in(root)):
        change(node)
    return root


def _strictly(schema: Schema, change: Callable[[Json], None]) -> Json | None:
    if not schema.parameters.keys().isdisjoint(COMBINATORS):  # Merging them has lost the rule.
        return None
    try:
        root = _rewrite(schema, change)
    except _NoFit:
        return None
    known = {"#", *(f"#/$defs/{name}" for name in root.get("$defs", ()))}
    return root if refs_in(root) <= known else None


def _close(node: Json, enforced: Callable[[str, Any], bool], answer: bool) -> None:
    """What both strict modes ask: typed values, closed objects, and only keywords they enforce."""
    for key in [key for key in node if key not in SHAPE]:
        if not enforced(key, node[key]):
            if key not in HINTS and not (answer and key in BOUNDS):
                raise _NoFit
            describe(node, key)
    kind = node.get("type", ())
    if not (kind or node.keys() & {"anyOf", "$ref", "enum", "const"}):
        raise _NoFit
    allowed = [each for name, types in JSON_TYPES.items() if name in kind for each in types]
    if kind and not all(type(value) in allowed for value in node.get("enum", ())):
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
