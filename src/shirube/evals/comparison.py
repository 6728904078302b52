"""Whether a second report is better or worse than a first, or differs only by chance."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from shirube.errors import ConfigError
from shirube.evals.report import Report
from shirube.evals.statistics import difference

_MOST_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Move:
    """A case whose pass rate changed."""

    case: str
    before: float
    after: float


@dataclass(frozen=True, slots=True)
class Comparison:
    """Two reports, paired by case. Rates and changes run from 0 to 1, so 0.15 is 15 points.

    Attributes:
        verdict: `better` or `worse` if chance would explain the change less than 5% of the time.
        change: The mean change in the cases' pass rates.
        interval: A 95% interval for the change on these cases.
        p_value: How often chance alone gives a change as large.
        detectable: About the smallest change that these trials would reveal four times in five.
            Above 1, they could reveal none.
        moved: The cases whose rate changed, those that moved most first.
        cases: How many cases have graded trials in both reports.
        unpaired: The names of the others, which are left out.
    """

    verdict: Literal["better", "worse", "cannot tell"]
    change: float
    interval: tuple[float, float]
    p_value: float
    detectable: float
    moved: list[Move]
    cases: int
    unpaired: list[str]

    def to_dict(self) -> dict[str, Any]:
        """The comparison as JSON values."""
        return asdict(self) | {"interval": list(self.interval)}

    def __str__(self) -> str:
        change, low, high = (f"{100 * each:+.1f}" for each in (self.change, *self.interval))
        lines = [
            f"Against the baseline: {self.verdict}. The change is {change} points "
            f"(95% interval {low} to {high}), over {self.cases} case{'s' * (self.cases != 1)}.",
            f"These trials could show a change of about {100 * self.detectable:.0f} points."
            if self.detectable <= 1
            else "These trials are too few to be relied on to show any change. Run more.",
            *(f"  {m.case}: {m.before:.0%} -> {m.after:.0%}" for m in self.moved[:_MOST_SHOWN]),
        ]
        if self.unpaired:
            names = ", ".join(self.unpaired[:_MOST_SHOWN])
            more = ", …" * (len(self.unpaired) > _MOST_SHOWN)
            lines.append(f"{len(self.unpaired)} left out, as not graded in both: {names}{more}")
        return "\n".join(lines)


def compare(baseline: Report, report: Report) -> Comparison:
    """Tell a change in pass rate from noise. Cases are paired by name.

    Raises:
        ConfigError: No case was graded in both.
    """
    if not (isinstance(baseline, Report) and isinstance(report, Report)):
        raise ConfigError("compare takes two reports. Read a saved one with Report.load(path).")
    before, after = baseline._counts(), report._counts()
    pairs = {name: (count, after[name]) for name, count in before.items() if name in after}
    if not pairs:
        raise ConfigError("No case was graded in both reports, so they cannot be compared.")
    change, margin, p_value, detectable = difference([*pairs.values()])
    moved = [Move(name, a.rate, b.rate) for name, (a, b) in pairs.items() if a.rate != b.rate]
    return Comparison(
        verdict="better" if change > margin else "worse" if change < -margin else "cannot tell",
        change=change,
        interval=(max(-1.0, change - margin), min(1.0, change + margin)),
        p_value=p_value,
        detectable=detectable,
        moved=sorted(moved, key=lambda m: (-abs(m.after - m.before), m.after - m.before)),
        cases=len(pairs),
        unpaired=[name for name in baseline.outcomes | report.outcomes if name not in pairs],
    )
