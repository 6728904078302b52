"""Rewrites a JSON Schema as valid draft 2020-12 with a plain object at its root.

Schemas from MCP servers are written by hand, some in older drafts, and one that a vendor refuses
fails every request. A rule that cannot be kept moves into a description. Arguments are still
validated against the original.
"""

import re
from collections.abc import Mapping
from typing import Any

from shirube.providers.encoding import Json, dumps, loads
from shirube.providers.schema_structure import STANDARD, is_malformed, nodes_in, resolve

COMBINATORS = ("allOf", "anyOf", "oneOf")
# Unicode classes and `\0` are ECMAScript's. OpenAI refuses them even without strict mode.
_FOREIGN_PATTERN = re.compile(r"\\[pP]\{|\\0")
_MOST_INLINED = 100_000  # Bytes. Definitions that each use the next twice grow exponentially.


def repaired(parameters: Mapping[str, Any]) -> Json:
    """A copy of the schema that every vendor takes outside strict mode."""
    root: Json = loads(dumps(parameters))
    if isinstance(ref := root.get("$ref"), str) and (target := resolve(root, ref)):
        del root["$ref"]
        root = loads(dumps(target)) | root
    if root.get("properties") == {} and root.keys() <= {"type", "properties", "required", "title"}:
        root["additionalProperties"] = False  # A tool without parameters, not a free-form map.
    for node in nodes_in(root):
        _repair(node)
    root["type"] = "object"
    root.setdefault("properties", {})
    _merge_branches(root)
    for key in [key for key in ("not", "enum", "const") if key in root]:
        describe(root, key)
    for node in nodes_in(root):
        if "$ref" in node and resolve(root, node["$ref"]) is None:
            del node["$ref"]
    return root


def describe(node: Json, key: str) -> None:
    """Move a rule into the node's description."""
    _add_to_description(node, f"({key}: {dumps(node.pop(key)).decode()})")


def _add_to_description(node: Json, text: str) -> None:
    node["description"] = f"{node.get('description', '')} {text}".strip()


def _repair(node: Json) -> None:
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node["additionalItems"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if node.get(exclusive) is True and bound in node:
            node[exclusive] = node.pop(bound)
    if "discriminator" in node and "oneOf" in node:  # Its cases cannot overlap.
        node["anyOf"] = node.pop("oneOf")
    for key in [key for key in node if key not in STANDARD or is_malformed(key, node[key])]:
        del node[key]
    for name, field in node.get("properties", {}).items():
        if not isinstance(field, dict | bool):
            node["properties"][name] = {"description": field} if isinstance(field, str) else {}
    if "required" in node:
        node["required"] = list(dict.fromkeys(n for n in node["required"] if isinstance(n, str)))
    if _FOREIGN_PATTERN.search(node.get("pattern", "")):
        describe(node, "pattern")
    if "array" in node.get("type", ()) and not isinstance(node.get("items"), dict):
        _give_items(node)


def _give_items(array: Json) -> None:
    """OpenAI wants `items` on every array. A tuple gets its own, for servers that read no more."""
    first = array.get("prefixItems", [])
    if array.get("items") is False:
        array["maxItems"] = len(first)
    is_tuple = first and array.get("maxItems", len(first) + 1) <= len(first)
    # Copying items that hold tuples of their own would double the schema at each level.
    kinds = [each.get("type") if isinstance(each, dict) else None for each in first]
    simple = is_tuple and all(isinstance(kind, str) and kind != "array" for kind in kinds)
    options = [{"type": kind} for kind in dict.fromkeys(kinds)] if simple else [{}]
    array["items"] = options[0] if len(options) == 1 else {"anyOf": options}


def _merge_branches(node: Json, root: Json | None = None, seen: set[str] | None = None) -> None:
    """Replace the node's combinators with their branches' properties, and say the rule in words."""
    root, seen = root or node, set() if seen is None else seen
    for key in [key for key in COMBINATORS if key in node]:
        branches = [_branch(each, root, seen) for each in node.pop(key) if isinstance(each, dict)]
        fields: dict[str, list[Any]] = {}
        for branch in branches:
            _merge_branches(branch, root, seen)
            for name, field in branch.get("properties", {}).items():
                if field not in fields.setdefault(name, []):
                    fields[name].append(field)
        for name, options in fields.items():
            merged = {"allOf" if key == "allOf" else "anyOf": options}
            node.setdefault("properties", {}).setdefault(
                name, merged if options[1:] else options[0]
            )

        needs = [branch.get("required", []) for branch in branches]
        holds = any if key == "allOf" else all
        common = [name for need in needs for name in need if holds(name in each for each in needs)]
        if common:
            node["required"] = list(dict.fromkeys([*node.get("required", ()), *common]))
        if key != "allOf" and len(branches) > 1:
            how = "exactly one" if key == "oneOf" else "at least one"
            cases = "; ".join(f"({n}) {_in_words(each)}" for n, each in enumerate(branches, 1))
            _add_to_description(node, f"The arguments must fit {how} of these: {cases}.")


def _branch(branch: Json, root: Json, seen: set[str]) -> Json:
    ref = branch.get("$ref")
    if ref is None or ref in seen or ref == "#":
        return branch
    seen.add(ref)
    target: Json = loads(dumps(resolve(root, ref) or {}))
    return target | branch


def _in_words(branch: Json) -> str:
    fields, required = branch.get("properties", {}), branch.get("required", [])
    terms = []
    for name in dict.fromkeys([*required, *fields]):
        field = fields.get(name) if isinstance(fields.get(name), dict) else {}
        values = [field["const"]] if "const" in field else field.get("enum", ())
        term = f"{name} = {dumps(values[0]).decode()}" if len(values) == 1 else name
        terms.append(term if name in required else f"optionally {term}")
    return " ".join(filter(None, (", ".join(terms), branch.get("description")))) or "anything"


def inline_refs(root: Json, keep: set[str]) -> None:
    """Replace each reference, apart from those in `keep`, with a copy of what it leads to."""
    definitions: Json = {key: root.pop(key) for key in ("$defs", "definitions") if key in root}
    room = _MOST_INLINED
    for node in nodes_in(root):
        while (ref := node.get("$ref", "#")) != "#" and ref not in keep and room > 0:
            copy = dumps(resolve(definitions, ref))
            if copy == b"null":
                break
            del node["$ref"]
            node.update(loads(copy) | node)
            room -= len(copy)
    if any("$ref" in node for node in nodes_in(root)):
        root.update(definitions)
