"""Structured output: the schema that is asked for, and the reading of what comes back."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from shirube.errors import ConfigError
from shirube.providers import Schema
from shirube.providers.reasoning_tags import without_reasoning
from shirube.tools.pydantic_types import json_schema
from shirube.tools.schemas import admit_placeholders
from shirube.tools.validation import describe_invalid

_OPENING = re.compile(r"[{\[]")
_MOST_OPENINGS = 20
_NOT_A_NUMBER = ("int_type", "int_parsing", "float_type", "float_parsing", "decimal_parsing")


class Output:
    """An `output=` type. Vendors want an object, so any other is asked for as `{"value": …}`."""

    def __init__(self, kind: Any) -> None:
        try:
            if isinstance(kind, str | dict | list):
                raise TypeError("it is a value, not a type")
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = json_schema(self._adapter)
        except (PydanticUserError, TypeError) as error:
            raise ConfigError(
                f"output={kind!r} is not a type that pydantic can read from JSON. Give a model, "
                f"a dataclass, or a type such as list[str]. ({str(error).splitlines()[0]})"
            ) from None
        self._wrapped = schema.get("type") != "object"
        if self._wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            wrapper = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            schema = wrapper | {"additionalProperties": False} | definitions
        self.schema = Schema("answer", "", admit_placeholders(schema))

    def parse(self, text: str) -> Any:
        """The value in `text`. Raises `ValueError`, in words that a model can act on."""
        problem = "The answer holds no valid JSON."
        for candidate in self._candidates(text):
            try:
                return self._adapter.validate_json(candidate)
            except ValidationError as error:
                problem = describe_invalid(error)
            except Exception as error:  # Pydantic lets a validator's other exceptions through.
                problem = f"Its validator raised {error!r}."
        raise ValueError(problem)

    def strings_for_numbers(self, text: str) -> set[str]:
        """The strings in `text` that stand where the type takes only a number."""
        found: set[str] = set()
        for candidate in self._candidates(text):
            try:
                self._adapter.validate_json(candidate)
            except ValidationError as error:
                misplaced = (e["input"] for e in error.errors() if e["type"] in _NOT_A_NUMBER)
                found.update(value for value in misplaced if isinstance(value, str))
            except Exception:  # A validator's own, which `parse` will report.
                continue
        return found

    def _candidates(self, text: str) -> Iterator[str]:
        for candidate in _json_in(text):
            if self._wrapped and isinstance(candidate, dict) and candidate.keys() == {"value"}:
                candidate = candidate["value"]
            yield json.dumps(candidate)


def _json_in(text: str) -> Iterator[Any]:
    """The JSON in a reply, past any reasoning: all of it, or else what is in fences or prose."""
    text = without_reasoning(text).strip()
    bare = text.removeprefix("```json").removeprefix("```").removesuffix("```")
    try:
        yield json.loads(bare)
        return
    except (ValueError, RecursionError):
        position = 0
    for _ in range(_MOST_OPENINGS):
        if not (opening := _OPENING.search(text, position)):
            return
        try:
            value, position = json.JSONDecoder().raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            if error.pos > opening.end() + 1:
                return  # It began as JSON and broke. A value from inside it is not the answer.
            position = opening.end()
        except (ValueError, RecursionError):
            return
        else:
            yield value
