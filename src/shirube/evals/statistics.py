"""The arithmetic of pass rates. Trials of one case are alike, so nothing here pools them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

ALPHA = 0.05
_NORMAL = NormalDist()
_Z = _NORMAL.inv_cdf(1 - ALPHA / 2)
_Z_WITH_POWER = _Z + _NORMAL.inv_cdf(0.8)
_NORMAL_FROM = 9  # The variance, in passes, from which the normal curve is as good as counting.
_GRID = 840  # Finer weights are rounded to this many steps, which bounds the work of counting.
_UNSEEN = -math.log(ALPHA / 2)  # The upper bound on a Poisson mean when no event was seen.


class Count(NamedTuple):
    """How one case did."""

    passes: int
    trials: int

    @property
    def rate(self) -> float:
        return self.passes / self.trials


class Difference(NamedTuple):
    """The mean change in pass rate. It is significant exactly when it is more than `margin`."""

    change: float
    margin: float
    p_value: float
    detectable: float


def pass_k(count: Count, k: int) -> float:
    """The chance that `k` trials all pass."""
    return math.comb(count.passes, k) / math.comb(count.trials, k)


def pass_at_k(count: Count, k: int) -> float:
    """The chance that at least one of `k` trials passes."""
    return 1 - pass_k(Count(count.trials - count.passes, count.trials), k)


def interval(counts: Sequence[Count]) -> tuple[float, float]:
    """Wilson's interval, for as many independent trials as the spread between cases is worth."""
    if not counts:
        return 0.0, 1.0
    cases, trials = len(counts), sum(count.trials for count in counts)
    rate = fmean(count.rate for count in counts)
    spread = sum((count.rate - rate) ** 2 for count in counts)
    size: float = cases if cases > 1 and rate in (0, 1) else trials
    if spread:
        size = min(trials, max(cases, rate * (1 - rate) * cases * (cases - 1) / spread))
    centre = (rate + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    half = _Z * math.sqrt(rate * (1 - rate) / size + (_Z / (2 * size)) ** 2) / (1 + _Z**2 / size)
    return max(0.0, min(rate, centre - half)), min(1.0, max(rate, centre + half))


def difference(pairs: Sequence[tuple[Count, Count]]) -> Difference:
    """A permutation test that is stratified by case.

    If nothing has changed, any of a case's trials is as likely to have fallen in one report as in
    the other. With one trial a case, this is McNemar's test.
    """
    change = fmean(after.rate - before.rate for before, after in pairs)
    variances = [_variance(*pair) for pair in pairs]
    # What the mean gains if one of a case's passes moves from the first report to the second.
    weights = [(1 / before.trials + 1 / after.trials) / len(pairs) for before, after in pairs]
    error = math.sqrt(sum(v * w**2 for v, w in zip(variances, weights, strict=True)))
    one_trial = fmean(weights) / 2
    if sum(variances) >= _NORMAL_FROM:
        margin = _Z * error + one_trial
        p_value = 2 * _NORMAL.cdf(-max(0.0, abs(change) - one_trial) / error)
    else:
        margin, p_value = _exact(pairs, weights, change, one_trial)
    # A suite that never varies still needs several failures before they stand out.
    detectable = max(_Z_WITH_POWER * error, _Z_WITH_POWER**2 * one_trial, margin)
    return Difference(change, margin, min(1.0, p_value), detectable)


def _variance(before: Count, after: Count) -> float:
    """Of the hypergeometric number of passes that fall in the second report."""
    passes, trials = before.passes + after.passes, before.trials + after.trials
    return before.trials * after.trials * passes * (trials - passes) / (trials**2 * (trials - 1))


def _exact(
    pairs: Sequence[tuple[Count, Count]], weights: list[float], change: float, one_trial: float
) -> tuple[float, float]:
    """The margin and the p-value, from every way in which the passes could have been shared."""
    whole = math.lcm(*(count.trials for pair in pairs for count in pair))
    unit = max(weights) / _GRID if whole > _GRID else 1 / (whole * len(pairs))
    chances = {0: 1.0}  # By the distance from what was observed, in units.
    for (before, after), weight in zip(pairs, weights, strict=True):
        passes, trials = before.passes + after.passes, before.trials + after.trials
        if passes in (0, trials):
            continue
        ways, step = math.comb(trials, passes), max(1, round(weight / unit))
        merged: dict[int, float] = defaultdict(float)
        for share in range(max(0, passes - before.trials), min(passes, after.trials) + 1):
            these = math.comb(after.trials, share) * math.comb(before.trials, passes - share)
            shift, likelihood = (share - after.passes) * step, these / ways
            for distance, chance in chances.items():
                merged[distance + shift] += chance * likelihood
        chances = merged
    sizes: dict[float, float] = defaultdict(float)
    for distance, chance in chances.items():
        sizes[round(abs(change + distance * unit), 9)] += chance
    p_value = sum(chance for size, chance in sizes.items() if size >= round(abs(change), 9))
    tail, least_significant = 0.0, None
    for size in sorted(sizes, reverse=True):
        tail += sizes[size]
        if tail > ALPHA:
            break
        least_significant = size
    if least_significant is None:
        return max(size + one_trial, _UNSEEN * one_trial), p_value
    return (size + least_significant) / 2, p_value
