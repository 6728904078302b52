"""Checks a model's JSON against a Python type, and says what is wrong without repeating a value."""

from collections.abc import Callable
from typing import Any

from pydantic_core import CoreSchema, ValidationError, from_json, to_json

from shirube.tools.coercion import MOST_ROUNDS, Path, coerce
from shirube.tools.finite import FINITE_TYPES, is_asked_for, non_finite, not_finite_error

MOST_PROBLEMS = 10

Validator = Callable[[str], Any]


def type_validator(validate_json: Validator, core_schema: CoreSchema) -> Validator:
    """A function from JSON text to a tool's arguments, which raises `ValueError`."""

    def validate(text: str) -> Any:
        arguments = _validate_coercing(validate_json, text)
        if type(arguments) is dict and FINITE_TYPES.issuperset(map(type, arguments.values())):
            return arguments
        for path, number in non_finite(arguments):
            if not is_asked_for(core_schema, path, number):
                raise not_finite_error(path)
        return arguments

    return validate


def describe_invalid(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    problems = error.errors(include_url=False, include_input=False)[:MOST_PROBLEMS]
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in problems
    )


def _validate_coercing(validate_json: Validator, text: str) -> Any:
    for _ in range(MOST_ROUNDS):
        try:
            return validate_json(text)
        except ValidationError as error:
            if (coerced := _coerced(text, error)) is None:
                raise
            text = coerced
    return validate_json(text)


def _coerced(text: str, error: ValidationError) -> str | None:
    try:
        arguments = from_json(text)
        if isinstance(arguments, str):  # Encoded twice.
            return arguments if isinstance(from_json(arguments), dict) else None
    except ValueError:
        return None
    if isinstance(arguments, dict) and coerce(arguments, _mistyped(error)):
        return to_json(arguments).decode()
    return None


def _mistyped(error: ValidationError) -> list[Path]:
    return [
        problem["loc"]
        for problem in error.errors(include_url=False)
        if problem["input"] is None
        or problem["type"].endswith("_type")
        or problem["type"] in ("literal_error", "enum")
    ]
