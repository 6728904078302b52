"""Checks a model's arguments against a server's JSON Schema. No `$ref` is ever fetched."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.validators import validator_for as dialect_of
from pydantic_core import from_json
from referencing import Registry
from referencing.jsonschema import DRAFT202012

_MOST_PROBLEMS = 10
_NAME_NO_VALUE = ("required", "additionalProperties", "dependentRequired", "unevaluatedProperties")
# Whatever is defined elsewhere admits anything here. The server has the last word on it.
_OFFLINE: Any = Registry(retrieve=lambda _: DRAFT202012.create_resource(True))  # type: ignore[call-arg]


def validator_for(schema: dict[str, Any]) -> Callable[[str], dict[str, Any]]:
    def validate(text: str) -> dict[str, Any]:
        arguments = from_json(text, allow_inf_nan=False)
        if not isinstance(arguments, dict):
            raise ValueError("They must be a JSON object.")
        problems = _problems(schema, arguments)
        if _drop_needless_nulls(arguments, problems):
            problems = _problems(schema, arguments)
        if problems:
            raise ValueError("; ".join(map(_describe, problems[:_MOST_PROBLEMS])))
        return arguments

    return validate


def _problems(schema: dict[str, Any], arguments: dict[str, Any]) -> list[ValidationError]:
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
    return problems


def _parts(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """One schema for the object as a whole, and one for each of its properties."""
    properties = schema.get("properties", {})
    outline = {**schema, "properties": {name: {} for name in properties}}
    return [outline, *({"properties": {name: each}} for name, each in properties.items())]


def _drop_needless_nulls(arguments: dict[str, Any], problems: list[ValidationError]) -> bool:
    """Models write `null` for an argument that they mean to leave out."""
    nulls = [list(each.absolute_path) for each in problems if each.instance is None]
    for *parents, last in nulls:
        owner: Any = arguments
        for key in parents:
            owner = owner[key]
        if isinstance(owner, dict):
            owner.pop(last, None)
    return bool(nulls)


def _describe(problem: ValidationError) -> str:
    """Without the value, which may be personal data that the model has never seen."""
    if problem.validator in _NAME_NO_VALUE:
        what = problem.message
    else:
        what = f"must meet {json.dumps({str(problem.validator): problem.validator_value})}"
    return f"{'.'.join(map(str, problem.absolute_path))}: {what[:300]}".removeprefix(": ")
