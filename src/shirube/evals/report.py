"""The results of a suite: its pass rates, and its forms as text and JSON."""

import json
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

from shirube._options import check_number
from shirube.errors import ConfigError
from shirube.evals import statistics
from shirube.evals.files import read_text, write_text
from shirube.evals.statistics import Count
from shirube.evals.trial import Trial, total

FORMAT = 1
_STOPPED = {"aborted": "It was interrupted", "budget": "It reached its spending limit"}


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Report:
    """How an agent did on a suite. `print` it for a summary with each failure.

    Attributes:
        outcomes: For each case's name, whether each of its graded trials passed.
        trials: The finished trials, in the order of their cases.
        agent: The agent's name.
        created_at: When the suite began, in ISO 8601.
        stopped: Why some trials were not run: `aborted`, or `budget`.
    """

    outcomes: dict[str, list[bool]]
    trials: list[Trial] = field(default_factory=list)
    agent: str | None = None
    created_at: str | None = None
    stopped: Literal["aborted", "budget"] | None = None

    @classmethod
    def from_outcomes(cls, outcomes: Mapping[str, Iterable[bool]]) -> Self:
        """A report of results that were got elsewhere: for each case's name, a list of bools."""
        return cls(_checked(outcomes))

    @property
    def pass_rate(self) -> float:
        """The mean of the cases' pass rates, from 0 to 1. With nothing graded it is 0."""
        return fmean([count.rate for count in self._counts().values()] or [0])

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% interval for the pass rate on cases like these."""
        return statistics.interval([*self._counts().values()])

    @property
    def passed(self) -> bool:
        """Whether the whole suite ran, and every trial passed."""
        graded = bool(self.outcomes) and all(each and all(each) for each in self.outcomes.values())
        return graded and not (self.stopped or self.errors)

    @property
    def errors(self) -> list[Trial]:
        """The trials that could not be graded. They are not in `outcomes`."""
        return [trial for trial in self.trials if trial.status == "error"]

    @property
    def cost_usd(self) -> float | None:
        """What the agent's model calls cost, or `None` if a price is unknown."""
        return total([trial.cost_usd for trial in self.trials])

    @property
    def grading_cost_usd(self) -> float | None:
        """What simulated users and judges cost."""
        return total([trial.grading_cost_usd for trial in self.trials])

    def pass_k(self, k: int) -> float:
        """pass^k: the chance that `k` trials of a case all pass, over the cases with that many."""
        return self._mean(statistics.pass_k, k)

    def pass_at_k(self, k: int) -> float:
        """pass@k: the chance that at least one of `k` trials of a case passes."""
        return self._mean(statistics.pass_at_k, k)

    def assert_passed(self) -> None:
        """Raise `AssertionError`, with each failure and its conversation, unless `passed`."""
        __tracebackhide__ = True  # So pytest shows the caller's line.
        if not self.passed:
            raise AssertionError(f"\n{self.summary(transcripts=True)}")

    def summary(self, *, transcripts: bool = False) -> str:
        """The first bad trial of each case that has one, and then the totals."""
        bad = [trial for trial in reversed(self.trials) if not trial.passed]
        first_bad = {each.case: each for each in sorted(bad, key=lambda t: t.status == "failed")}
        lines = []
        for name, outcomes in self.outcomes.items():
            if (trial := first_bad.get(name)) or not all(outcomes):
                score = f": {sum(outcomes)} of {len(outcomes)} passed" if outcomes else ""
                lines.append(f"{'ERROR' if all(outcomes) else 'FAILED'} {name}{score}")
            if trial:
                lines.append(textwrap.indent(trial.explain(), "  "))
                if transcripts and trial.steps:
                    lines.append(textwrap.indent(trial.transcript(), "  | "))
        return "\n".join([*lines, *([""] if lines else []), *self._totals()])

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON values."""
        return {
            "format": FORMAT,
            "agent": self.agent,
            "created_at": self.created_at,
            "stopped": self.stopped,
            "passed": self.passed,
            "pass_rate": self.pass_rate,
            "interval": list(self.interval),
            "pass_k": {str(k): self.pass_k(k) for k in range(1, self._most_trials() + 1)},
            "cost_usd": self.cost_usd,
            "grading_cost_usd": self.grading_cost_usd,
            "outcomes": self.outcomes,
            "trials": [trial.to_dict() for trial in self.trials],
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The reverse of `to_dict`. Raises `ConfigError` if `data` is not a report."""
        try:
            if data["format"] != FORMAT:
                raise ConfigError(f"The report has format {data['format']!r}. Upgrade Shirube.")
            return cls(
                _checked(data["outcomes"]),
                [*map(Trial.from_dict, data.get("trials", ()))],
                **{name: data.get(name) for name in ("agent", "created_at", "stopped")},
            )
        except (KeyError, TypeError) as error:
            raise ConfigError(f"This is not an eval report ({error!r}).") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as JSON."""
        write_text(Path(path), json.dumps(self.to_dict(), ensure_ascii=False, indent=1) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` or `shirube eval --json` wrote."""
        text = read_text(Path(path))
        try:
            return cls.from_dict(json.loads(text))
        except (ValueError, RecursionError, ConfigError) as error:
            raise ConfigError(f"{path} cannot be read as a report. {error}") from None

    def to_junit(self) -> str:
        """The report as JUnit XML, with a test for each trial."""
        from shirube.evals.junit import junit_xml

        return junit_xml(self)

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"Report({len(self.outcomes)} cases, pass_rate={self.pass_rate:.3f})"

    def _counts(self) -> dict[str, Count]:
        return {name: Count(sum(each), len(each)) for name, each in self.outcomes.items() if each}

    def _most_trials(self) -> int:
        return max(map(len, self.outcomes.values()), default=0)

    def _mean(self, chance: Callable[[Count, int], float], k: int) -> float:
        check_number("k", k, least=1, whole=True)
        if k > self._most_trials():
            raise ConfigError(f"No case has {k} graded trials. Evaluate with trials={k}.")
        return fmean(chance(count, k) for count in self._counts().values() if count.trials >= k)

    def _totals(self) -> list[str]:
        counts, (low, high), most = self._counts().values(), self.interval, self._most_trials()
        lines = ["No trial was graded."]
        if counts:
            lines = [
                f"{sum(c.passes for c in counts)} of {sum(c.trials for c in counts)} trials passed"
                f", in {len(counts)} case{'s' * (len(counts) != 1)}.",
                f"Pass rate {self.pass_rate:.1%} (95% interval {low:.1%} to {high:.1%})."
                + (f" pass^{most} {self.pass_k(most):.1%}." if most > 1 else ""),
            ]
        if self.cost_usd or self.grading_cost_usd:
            agent, grading = map(_dollars, (self.cost_usd, self.grading_cost_usd))
            lines.append(f"Cost: {agent} for the agent, {grading} for simulated users and judges.")
        if errors := len(self.errors):
            lines.append(f"The rates leave out {errors} that could not be graded.")
        if self.stopped:
            lines.append(f"{_STOPPED[self.stopped]}, so the suite did not finish.")
        return lines


def _dollars(usd: float | None) -> str:
    return "unknown" if usd is None else f"${usd:.4f}"


def _checked(outcomes: Any) -> dict[str, list[bool]]:
    if not isinstance(outcomes, Mapping):
        raise ConfigError('Outcomes are a dict, such as {"refund": [True, False]}.')
    checked = {}
    for name, given in outcomes.items():
        results = list(given) if isinstance(given, Iterable) else [None]
        if any(result not in (True, False) for result in results):
            raise ConfigError(f"The outcomes of {name!r} must be a list of bools, not {given!r}.")
        checked[str(name)] = [*map(bool, results)]
    return checked
