"""Checks shared by everything that takes options, so that each mistake is a `ConfigError`."""

import dataclasses
import importlib
from collections.abc import Collection, Iterable, Mapping
from types import ModuleType
from typing import Any, TypeVar

from shirube.errors import ConfigError

T = TypeVar("T")

_SAME_THING = ("instructions", "system_prompt", "system")
_LONGEST_ID = 256


def refuse_unknown(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """Raise for the first name that `owner` does not take, suggesting the nearest that it does."""
    for name in given:
        if name not in known:
            import difflib

            near = [other for other in _SAME_THING if name in _SAME_THING and other in known]
            near = near or difflib.get_close_matches(str(name), known, n=1)
            advice = f"Did you mean {near[0]!r}?" if near else f"It takes: {', '.join(known)}."
            raise ConfigError(f"{owner} has no option {name!r}. {advice}")


def option_group(kind: type[T], value: T | Mapping[str, Any] | None) -> T:
    """An option group such as `Retry`, from itself, a dict of its fields, or `None`."""
    if isinstance(value, kind):
        return value
    if value is None:
        return kind()
    if not isinstance(value, Mapping):
        raise ConfigError(f"Expected {kind.__name__}(...) or a dict of its fields, not {value!r}.")
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    refuse_unknown(kind.__name__, value, [field.name for field in fields if field.init])
    try:
        return kind(**value)
    except TypeError as error:
        raise ConfigError(f"{kind.__name__} is incomplete: {error}.") from None


def check_number(
    name: str, value: object, *, least: float = 0, above: bool = False, whole: bool = False
) -> None:
    """Raise unless `value` is a number of at least `least` (or, with `above`, more than it)."""
    if (
        isinstance(value, bool)
        or not isinstance(value, int if whole else int | float)
        or not (value > least if above else value >= least)
    ):
        kind, bound = "whole number" if whole else "number", "above" if above else "of at least"
        raise ConfigError(f"{name} must be a {kind} {bound} {least}, not {value!r}.")


def check_stored_id(name: str, value: object) -> str:
    """Raise unless `value` is text that is not blank. It need not pass `check_id`.

    Earlier releases stored data under ids beyond those limits, and it must stay within reach.
    """
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(f"{name} must be text that is not blank, not {value!r}.")
    return value


def check_id(name: str, value: object) -> None:
    """Raise unless `value` can be the id of a user, a session or a run."""
    if not isinstance(value, str):
        raise ConfigError(f"{name} must be text, not {type(value).__name__}. Pass str({name}).")
    if not value.strip() or len(value) > _LONGEST_ID or not value.isprintable():
        raise ConfigError(f"{name} must be 1 to {_LONGEST_ID} printable characters.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"This needs the {extra!r} extra ({error}). "
            f"Install it with: pip install 'shirube-ai[{extra}]'"
        ) from None
