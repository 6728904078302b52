"""What answers in a tool's place: a result, a function, or a list of results by arguments."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from shirube._options import refuse_unknown
from shirube.context import RunContext
from shirube.errors import ConfigError
from shirube.evals.checks import NotGraded
from shirube.evals.matching import matches, plain

Entry = Mapping[str, Any]


def entries_of(stub: Any) -> list[Entry] | None:
    """The `{arguments, result}` entries of a stub, unless it is a plain result or a function."""
    listed = isinstance(stub, list | tuple)
    if listed and any(isinstance(each, Mapping) and "arguments" in each for each in stub):
        return list(stub)
    return None


def check_entry(tool: str, entry: Any) -> None:
    if isinstance(entry, Mapping):
        refuse_unknown(f"An entry for {tool!r}", entry, ("arguments", "result", "error"))
    if not (
        isinstance(entry, Mapping)
        and isinstance(entry.get("arguments", {}), Mapping)
        and ("result" in entry) != ("error" in entry)
    ):
        raise ConfigError(
            f"Each entry for {tool!r} needs `arguments`, by name, and a `result` or an `error`."
        )


class Entries:
    """One trial's use of lists of entries.

    A call gets the entry that names most of its arguments. Entries with the same arguments are
    used in turn, as for an order that is read before and after a change, and the last repeats.
    """

    def __init__(self) -> None:
        self._uses: Counter[int] = Counter()

    def take(self, entries: list[Entry], arguments: Mapping[str, Any]) -> Entry | None:
        fitting = [e for e in entries if matches(plain(e.get("arguments", {})), arguments)]
        if len(fitting) < 2:
            return fitting[0] if fitting else None
        best = max(fitting, key=lambda entry: len(entry.get("arguments", ())))
        alike = [entry for entry in fitting if entry.get("arguments") == best.get("arguments")]
        turn = self._uses[id(best)]
        self._uses[id(best)] += 1
        return alike[min(turn, len(alike) - 1)]


def keywords_for(
    tool: str, stub: Callable[..., Any], arguments: Mapping[str, Any], ctx: RunContext | None
) -> dict[str, Any]:
    """The arguments that a stub names, and the context if it names that."""
    signature = inspect.signature(stub)
    named = signature.parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in named.values())
    given = {name: value for name, value in arguments.items() if takes_all or name in named}
    for name, each in named.items():
        if name == "ctx" or "RunContext" in str(each.annotation):
            given.setdefault(name, ctx)
    try:
        signature.bind(**given)
    except TypeError as error:
        names = ", ".join(arguments) or "none"
        raise NotGraded(
            f"The stub of {tool} cannot be called: {error}. The call's arguments are: {names}."
        ) from None
    return given
