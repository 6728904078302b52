"""JSON Schemas as a model should see them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from shirube.errors import ConfigError

_PERSONAL_FORMATS = frozenset({"email", "idn-email", "name-email", "ipv4", "ipv6", "ipvanyaddress"})
# A pattern that admits one of these may be asking for personal data.
_PERSONAL_SAMPLES = (
    "ada@example.com",
    "+14155550123",
    "+1 415 555 0123",
    "415-555-0123",
    "(415) 555-0123",
    "4155550123",
    "4242424242424242",
    "4242 4242 4242 4242",
    "123-45-6789",
    "123456789",
    "DE89370400440532013000",
    "192.0.2.1",
)
_ROOM_FOR_A_NUMBER_BUT_NO_PLACEHOLDER = range(9, 20)
_SCHEMA_MAPS = frozenset({"properties", "$defs", "definitions", "patternProperties"})
_VALUES = frozenset({"default", "const", "enum", "examples"})


def object_schema(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the JSON Schema that was `given` for the tool `name`, as vendors want its root."""
    try:
        schema: dict[str, Any] = json.loads(json.dumps(dict(given), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"The parameters of tool {name!r} are not JSON: {error}.") from None
    misplaced = [
        key
        for key, value in schema.items()
        if key not in _SCHEMA_MAPS and isinstance(value, dict) and "type" in value
    ]
    lacks_root = misplaced and not schema.keys() & {"type", "properties", "$ref"}
    schema = {"type": "object", "properties": {}, **schema}
    if lacks_root or schema["type"] != "object" or not isinstance(schema["properties"], dict):
        raise ConfigError(
            f"The parameters of tool {name!r} must be the JSON Schema of an object: "
            '{"type": "object", "properties": {"city": {"type": "string"}}}.'
        )
    return schema


def admit_placeholders(schema: Any) -> Any:
    """A copy of `schema` with the limits that a placeholder cannot meet put into words.

    Otherwise a model that is held to the schema would have to invent an address. The real value is
    still validated against the original.
    """
    if isinstance(schema, list):
        return [admit_placeholders(item) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    copy: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _SCHEMA_MAPS and isinstance(value, Mapping):
            copy[key] = {name: admit_placeholders(inner) for name, inner in value.items()}
        else:
            copy[key] = value if key in _VALUES else admit_placeholders(value)
    for key in ("format", "pattern", "maxLength"):
        if isinstance(copy.get(key), str | int) and _asks_for_personal_data(key, copy[key]):
            limit = f"({key}: {copy.pop(key)}, or a placeholder for such a value)"
            copy["description"] = f"{copy.get('description', '')} {limit}".lstrip()
    return copy


def _asks_for_personal_data(key: str, value: str | int) -> bool:
    if isinstance(value, int):
        return value in _ROOM_FOR_A_NUMBER_BUT_NO_PLACEHOLDER
    if key == "format":
        return value in _PERSONAL_FORMATS
    try:
        return any(re.search(value, sample) for sample in _PERSONAL_SAMPLES)
    except re.error:  # Another dialect's syntax, such as \p{L}.
        return False
