"""Checks a model's arguments against a JSON Schema, ours or an MCP server's.

No `$ref` is ever fetched.
"""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.validators import validator_for as dialect_of
from pydantic_core import from_json
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from shirube.tools.coercion import MOST_ROUNDS, Path, coerce
from shirube.tools.finite import non_finite, not_finite_error
from shirube.tools.validation import MOST_PROBLEMS

_NAME_NO_VALUE = ("required", "additionalProperties", "dependentRequired", "unevaluatedProperties")
# Whatever is defined elsewhere admits anything here. The tool has the last word on it.
_OFFLINE: Any = Registry(retrieve=lambda _: DRAFT202012.create_resource(True))  # type: ignore[call-arg]
_log = logging.getLogger("shirube")


def schema_validator(name: str, schema: Mapping[str, Any]) -> Callable[[str], dict[str, Any]]:
    """A function from JSON text to the arguments of the tool `name`, which raises `ValueError`."""

    def validate(text: str) -> dict[str, Any]:
        arguments = from_json(text)
        if isinstance(arguments, str):  # Encoded twice.
            with suppress(ValueError):
                arguments = from_json(arguments)
        if not isinstance(arguments, dict):
            raise ValueError("They must be a JSON object.")
        problems = _problems(name, schema, arguments)
        for _ in range(MOST_ROUNDS):
            if not coerce(arguments, _mistyped(problems)):
                break
            problems = _problems(name, schema, arguments)
        for path, _number in non_finite(arguments):
            raise not_finite_error(path)
        if problems:
            raise ValueError("; ".join(map(_describe, problems[:MOST_PROBLEMS])))
        return arguments

    return validate


def _problems(name: str, schema: Any, arguments: dict[str, Any]) -> list[ValidationError]:
    """A faulty schema, or a pattern in another dialect, is nothing that the model could mend.

    It excuses only the argument that it describes.
    """
    problems: list[ValidationError] = []
    with suppress(Exception):
        whole = dialect_of(schema, default=Draft202012Validator)(schema, registry=_OFFLINE)
        with suppress(Exception):
            return list(whole.iter_errors(arguments))
        for part in _parts(schema):
            with suppress(Exception):
                problems.extend(whole.evolve(schema=part).iter_errors(arguments))
    _log.warning("Part of the JSON Schema of tool %r cannot be applied, so it was skipped.", name)
    return problems


def _parts(schema: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One schema for the object as a whole, and one for each of its properties."""
    properties = schema.get("properties", {})
    outline = {**schema, "properties": {name: {} for name in properties}}
    return [outline, *({"properties": {name: each}} for name, each in properties.items())]


def _mistyped(problems: Iterable[ValidationError]) -> Iterator[Path]:
    for problem in problems:
        if problem.instance is None or problem.validator in ("type", "enum", "const"):
            yield tuple(problem.absolute_path)
        yield from _mistyped(_nearest_branches(problem))


def _nearest_branches(problem: ValidationError) -> list[ValidationError]:
    """The problems within `anyOf` or `oneOf`, unless some branch already accepts the type."""
    own = [each for each in problem.context if not each.relative_path]
    if any(each.validator not in ("type", "enum", "const", "anyOf", "oneOf") for each in own):
        return [each for each in problem.context if each.relative_path]
    return list(problem.context)


def _describe(problem: ValidationError) -> str:
    """Without the value, which may be personal data that the model has never seen."""
    if problem.validator in _NAME_NO_VALUE:
        what = problem.message
    else:
        what = f"must meet {json.dumps({str(problem.validator): problem.validator_value})}"
    return f"{'.'.join(map(str, problem.absolute_path))}: {what[:300]}".removeprefix(": ")
