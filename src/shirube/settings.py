"""How a model is asked to answer, in no vendor's terms."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from shirube._options import check_number
from shirube.errors import ConfigError

_UNITS = {"s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelSettings:
    """Settings for a model call. One that is `None` is left to the vendor.

    A setting that the model would refuse is adapted or left out, with a note in the call's trace.

    Attributes:
        temperature: Sent to the models that accept it.
        max_tokens: The cap on each reply, reasoning included.
        reasoning_effort: Such as `none`, `low`, `medium` or `high`.
        top_p: Nucleus sampling, from 0 to 1. Sent to the models that accept a temperature.
        seed: Asks for repeatable sampling, which no vendor guarantees.
        stop: A text, or several, at which the reply ends. It is kept as a tuple.
        tool_choice: `auto`, `none`, `required`, or the name of the tool to call. An agent applies
            the last two to a run's first call only, so that the run can end.
        parallel_tool_calls: False for at most one call in a reply.
        strict: False to never ask the vendor to enforce a schema. By default it is asked wherever
            it can be, until it refuses. With True a refusal is an error.
        cache_ttl: For how many seconds the vendor should keep the prompt cached, or text such as
            `"1h"`, which is kept as seconds. 0 turns caching off where the vendor allows that.
        extra_body: Fields to merge into the request's JSON, unchecked, for every model tried.

    Raises:
        ConfigError: If a value is of the wrong type, or out of range.
    """

    temperature: float | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: str | Sequence[str] | None = None
    tool_choice: str | None = None
    parallel_tool_calls: bool | None = None
    strict: bool | None = None
    cache_ttl: float | str | None = None
    extra_body: Mapping[str, Any] | None = field(default=None, hash=False, repr=False)

    def __post_init__(self) -> None:
        if self.temperature is not None:
            check_number("temperature", self.temperature)
        if self.max_tokens is not None:
            check_number("max_tokens", self.max_tokens, least=1, whole=True)
        if self.top_p is not None:
            check_number("top_p", self.top_p)
            if self.top_p > 1:
                _refuse("top_p", "a number from 0 to 1", self.top_p)
        if self.seed is not None and type(self.seed) is not int:
            _refuse("seed", "a whole number", self.seed)
        if self.reasoning_effort is not None and not _is_text(self.reasoning_effort):
            _refuse("reasoning_effort", "text such as 'low'", self.reasoning_effort)
        if self.tool_choice is not None and not _is_text(self.tool_choice):
            _refuse("tool_choice", "'auto', 'none', 'required' or a tool's name", self.tool_choice)
        for name in ("parallel_tool_calls", "strict"):
            if not isinstance(getattr(self, name), bool | None):
                _refuse(name, "True or False", getattr(self, name))
        for name, read in (("stop", _stops), ("cache_ttl", _seconds), ("extra_body", _json_copy)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, read(value))

    @property
    def forces_tool(self) -> bool:
        """Whether `tool_choice` obliges the model to call a tool."""
        return self.tool_choice not in (None, "auto", "none")


def _refuse(name: str, wanted: str, value: object) -> NoReturn:
    raise ConfigError(f"{name} must be {wanted}, not {value!r}.")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != ""


def _stops(value: Any) -> tuple[str, ...]:
    stops = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(map(_is_text, stops)):
        _refuse("stop", "a text or a list of texts, none of them empty", value)
    return stops


def _seconds(value: Any) -> float:
    if not isinstance(value, str):
        check_number("cache_ttl", value)
        return float(value)
    if not (written := re.fullmatch(r"(\d+) ?([smh])", value.strip().lower())):
        _refuse("cache_ttl", "a number of seconds, or text such as '5m' or '1h'", value)
    return float(written[1]) * _UNITS[written[2]]


def _json_copy(value: Any) -> Any:
    # The value is not quoted: gateways take keys in the body.
    if not isinstance(value, Mapping):
        raise ConfigError(f"extra_body must be a dict, not {type(value).__name__}.")
    try:
        return json.loads(json.dumps(dict(value), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"extra_body must hold only JSON values: {error}.") from None
