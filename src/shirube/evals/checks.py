"""What a case can expect of a trial."""

import dis
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from shirube._concurrency import settle
from shirube._options import check_number
from shirube.errors import ConfigError, ShirubeError
from shirube.evals.matching import matches, plain
from shirube.evals.trial import Call, Failure, Trial, shown, signature

_MOST_LISTED = 10
_TYPOGRAPHY = str.maketrans("‘’“”", "''\"\"")


class NotGraded(ShirubeError):
    """Something other than the agent failed, so the trial says nothing about it."""

    code = "not_graded"


class Check:
    """One expectation. `str` gives it in words."""

    __slots__ = ()

    def grade(self, trial: Trial) -> str | None:
        """What happened instead, or `None` if the expectation was met."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """The check as a case's file has it."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Called(Check):
    name: str
    arguments: Mapping[str, Any]
    count: int | None = None

    def __post_init__(self) -> None:
        _check_text("A tool's name", self.name)

    def times(self, count: int) -> Self:
        """Expect exactly this many such calls, as for a payment that must not be repeated."""
        check_number("times", count, whole=True)
        return replace(self, count=count)

    def fits(self, call: Call) -> bool:
        return call.name == self.name and matches(self.arguments, call.arguments)

    def grade(self, trial: Trial) -> str | None:
        calls = trial.calls
        found = [call for call in calls if self.fits(call)]
        if len(found) == self.count or (found and self.count is None):
            return None
        return _listed(found or [call for call in calls if call.name == self.name] or calls)

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {"not_called" if self.count == 0 else "called": self.name}
        if self.arguments:
            data["arguments"] = self.arguments
        return data | {"times": self.count} if self.count else data

    def __str__(self) -> str:
        amount = {None: "a call", 0: "no call", 1: "exactly one call"}.get(self.count)
        what = signature(self.name, self.arguments) if self.arguments else self.name
        return f"{amount or f'exactly {self.count} calls'} of {what}"


@dataclass(frozen=True, slots=True)
class InOrder(Check):
    calls: tuple[Called, ...]

    def grade(self, trial: Trial) -> str | None:
        rest = iter(trial.calls)
        return (
            None if all(any(map(each.fits, rest)) for each in self.calls) else _listed(trial.calls)
        )

    def to_dict(self) -> dict[str, Any]:
        return {"in_order": [each.to_dict() for each in self.calls]}

    def __str__(self) -> str:
        return ", then ".join(map(str, self.calls))


@dataclass(frozen=True, slots=True)
class Says(Check):
    text: str | re.Pattern[str]
    wanted: bool

    def __post_init__(self) -> None:
        if not isinstance(self.text, re.Pattern):
            _check_text("What is said", self.text)

    def grade(self, trial: Trial) -> str | None:
        if isinstance(self.text, str):
            sought = _folded(self.text)
            found = [answer for answer in trial.answers if sought in _folded(answer)]
        else:
            found = [*filter(self.text.search, trial.answers)]
        if bool(found) == self.wanted:
            return None
        return "\n".join(map(shown, (found or trial.answers)[-_MOST_LISTED:])) or "no answer"

    def to_dict(self) -> dict[str, Any]:
        key = "says" if self.wanted else "never_says"
        if isinstance(self.text, str):
            return {key: self.text}
        flags = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.X}
        inline = "".join(letter for letter, flag in flags.items() if self.text.flags & flag)
        source = self.text.pattern
        has_them = re.compile(source).flags == self.text.flags
        return {key: {"pattern": source if has_them else f"(?{inline}){source}"}}

    def __str__(self) -> str:
        text = self.text
        what = f"says {shown(text)}" if isinstance(text, str) else f"matches /{text.pattern}/"
        return f"{'an' if self.wanted else 'no'} answer that {what}"


@dataclass(frozen=True, slots=True)
class HandedOff(Check):
    to: str | bool

    def grade(self, trial: Trial) -> str | None:
        if isinstance(self.to, str):
            met = any(handoff.endswith(f"->{self.to}") for handoff in trial.handoffs)
        else:
            met = bool(trial.handoffs) == self.to
        return None if met else ", ".join(trial.handoffs) or "no handoff"

    def to_dict(self) -> dict[str, Any]:
        return {"handed_off": self.to}

    def __str__(self) -> str:
        if isinstance(self.to, str):
            return f"a handoff to {self.to}"
        return "a handoff" if self.to else "no handoff"


@dataclass(frozen=True, slots=True)
class Escalated(Check):
    wanted: bool

    def grade(self, trial: Trial) -> str | None:
        return None if trial.escalated == self.wanted else str(Escalated(trial.escalated))

    def to_dict(self) -> dict[str, Any]:
        return {"escalated": self.wanted}

    def __str__(self) -> str:
        return f"{'an' if self.wanted else 'no'} escalation to a person"


@dataclass(frozen=True, slots=True)
class Cites(Check):
    source: str | None

    def grade(self, trial: Trial) -> str | None:
        sources = []
        for citation in trial.citations:
            if citation.passage is None:
                return f"{citation.marker} stands for no passage"
            if citation.problems:
                unsupported = ", ".join(citation.problems)
                return f"{citation.marker} ({citation.passage.source}) does not hold {unsupported}"
            sources.append(citation.passage.source)
        if sources and self.source in (None, *sources):
            return None
        return f"citations of {', '.join(dict.fromkeys(sources))}" if sources else "no citation"

    def to_dict(self) -> dict[str, Any]:
        return {"cites": self.source or True}

    def __str__(self) -> str:
        return f"a citation{f' of {self.source}' if self.source else ''}, and none with a problem"


@dataclass(frozen=True, slots=True)
class Outputs(Check):
    value: Any

    def grade(self, trial: Trial) -> str | None:
        try:
            parsed = plain(trial.results[-1].output_parsed) if trial.results else None
        except ShirubeError as error:
            return str(error)
        return None if matches(self.value, parsed) else shown(parsed)

    def to_dict(self) -> dict[str, Any]:
        return {"outputs": self.value}

    def __str__(self) -> str:
        return f"typed output with {shown(self.value)}"


@dataclass(frozen=True, slots=True)
class MaxTurns(Check):
    limit: int

    def grade(self, trial: Trial) -> str | None:
        return None if trial.turns <= self.limit else f"{trial.turns} replies"

    def to_dict(self) -> dict[str, Any]:
        return {"max_turns": self.limit}

    def __str__(self) -> str:
        return f"at most {self.limit} replies of the model"


@dataclass(frozen=True, slots=True)
class MaxCost(Check):
    usd: float

    def grade(self, trial: Trial) -> str | None:
        if (cost := trial.cost_usd) is None:
            raise NotGraded("The model's price is unknown. Give its provider price= or like=.")
        return None if cost <= self.usd else f"${cost:.6f}"

    def to_dict(self) -> dict[str, Any]:
        return {"max_cost_usd": self.usd}

    def __str__(self) -> str:
        return f"a cost of at most ${self.usd:g}"


def called(name: str, /, **arguments: Any) -> Called:
    """The model called this tool, with at least these arguments. Add `.times(n)` to count them."""
    return Called(name, plain(arguments))


def not_called(name: str, /, **arguments: Any) -> Check:
    """The model made no such call, not even one that approval then held."""
    return Called(name, plain(arguments), 0)


def in_order(*calls: Called | str) -> Check:
    """These calls, each a name or a `called(...)`, came in this order. Others may lie between."""
    checks = tuple(called(each) if isinstance(each, str) else each for each in calls)
    if not checks or not all(isinstance(c, Called) and c.count is None for c in checks):
        raise ConfigError("in_order takes tools' names, or called(...) with no times.")
    return InOrder(checks)


def says(text: str | re.Pattern[str]) -> Check:
    """Some answer holds `text`, in any case or spacing, or matches a compiled pattern."""
    return Says(text, wanted=True)


def never_says(text: str | re.Pattern[str]) -> Check:
    """No answer does."""
    return Says(text, wanted=False)


def handed_off(to: str | bool = True) -> Check:
    """The conversation went to the agent named `to`, or to any. With `False`, it went to none."""
    if not isinstance(to, bool):
        _check_text("An agent's name", to)
    return HandedOff(to)


def escalated(wanted: bool = True) -> Check:
    """The agent asked for a person or, with `False`, did not."""
    return Escalated(bool(wanted))


def cites(source: str | None = None) -> Check:
    """An answer cites this document, or any, and no citation is made up or has `problems`."""
    if source is not None:
        _check_text("A source", source)
    return Cites(source)


def outputs(value: Any = None, /, **fields: Any) -> Check:
    """The last answer's `output_parsed` is `value`, or has at least these fields."""
    if (value is None) == (not fields):
        raise ConfigError("outputs takes either a value or fields, as in outputs(urgent=True).")
    return Outputs(plain(fields or value))


def max_turns(limit: int) -> Check:
    """The model replied at most this many times in the whole conversation."""
    check_number("max_turns", limit, whole=True)
    return MaxTurns(limit)


def max_cost_usd(usd: float) -> Check:
    """The agent's model calls cost at most this much."""
    check_number("max_cost_usd", usd)
    return MaxCost(usd)


async def run_function(function: Callable[[Trial], Any], trial: Trial) -> Failure | None:
    """A function fails a trial by returning something false, or by a failed `assert`."""
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    if code and name == "<lambda>":
        name = f"the check at {code.co_filename}:{code.co_firstlineno}"
    expected = ((code and function.__doc__) or "").strip().partition("\n")[0] or f"{name} to pass"
    try:
        outcome = await settle(function(trial))
    except AssertionError as error:
        return Failure(expected, str(error) or "an assertion failed")
    except Exception as error:
        raise NotGraded(f"{name} raised {error!r}.") from None
    # `None` is how a function of asserts passes, but also how `return re.search(...)` fails.
    asserts = code and any(each.opname == "RAISE_VARARGS" for each in dis.get_instructions(code))
    if outcome or (outcome is None and asserts):
        return None
    return Failure(expected, f"it returned {outcome!r}")


def _listed(calls: list[Call]) -> str:
    more = [f"and {len(calls) - _MOST_LISTED} more"] if len(calls) > _MOST_LISTED else []
    return "\n".join([*map(str, calls[:_MOST_LISTED]), *more]) or "no call"


def _folded(text: str) -> str:
    return " ".join(text.translate(_TYPOGRAPHY).casefold().split())


def _check_text(what: str, value: object) -> None:
    if not (isinstance(value, str) and value.strip()):
        raise ConfigError(f"{what} must be text that is not blank, not {value!r}.")
