"""Pass rates and comparisons, against published figures and simulations."""

import itertools
import json
import random
from collections import Counter, defaultdict
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shirube import ConfigError
from shirube.evals import Report, compare
from tests.support import needs

# How many of the 50 recorded airline tasks passed 0, 1, 2, 3 and 4 of their 4 trials.
RATES = [passes / 4 for passes, tasks in enumerate([14, 12, 10, 4, 10]) for _ in range(tasks)]


def report(*cases):
    """Each case is a text such as "1101"."""
    return Report.from_outcomes({n: [c == "1" for c in case] for n, case in enumerate(cases)})


def simulate(rng, rates, trials):
    draws = {n: [rng.random() < rate for _ in range(trials)] for n, rate in enumerate(rates)}
    return Report(draws)


def verdicts(after, trials, count=1000):
    rng = random.Random(19)
    pairs = ((simulate(rng, RATES, trials), simulate(rng, after, trials)) for _ in range(count))
    return [compare(*pair) for pair in pairs]


def test_the_recorded_outcomes_give_the_published_figures():
    outcomes = defaultdict(list)
    for line in needs.shared("data/dialogues/outcomes.jsonl").read_text().splitlines():
        outcomes[json.loads(line)["task"]].append(json.loads(line)["passed"])
    recorded = Report.from_outcomes(outcomes)
    assert [round(recorded.pass_k(k), 3) for k in (1, 2, 3, 4)] == [0.420, 0.273, 0.220, 0.200]
    assert sorted(map(fmean, outcomes.values())) == RATES
    low, high = recorded.interval  # The standard error by task is 5.2 points; by trial, 3.5.
    assert (high - low) / 2 / 1.96 == pytest.approx(0.052, abs=0.002)


@pytest.mark.parametrize("trials", [1, 4])
def test_an_agent_is_seldom_told_apart_from_itself(trials):
    assert Counter(c.verdict for c in verdicts(RATES, trials))["cannot tell"] >= 940


def dropped(kind):
    if kind == "in proportion":
        return [rate * 0.27 / 0.42 for rate in RATES]
    if kind == "evenly":
        return [max(0, rate - 7.5 / 36) for rate in RATES]
    return [*RATES[:42], 0.5, *[0] * 7]


@pytest.mark.parametrize("kind", ["in proportion", "evenly", "in a few cases"])
def test_a_drop_of_fifteen_points_is_seen_and_lies_in_the_interval(kind):
    assert fmean(RATES) - fmean(dropped(kind)) == pytest.approx(0.15)
    seen = verdicts(dropped(kind), 4)
    assert sum(c.verdict == "worse" for c in seen) >= 800
    assert sum(c.interval[0] <= -0.15 <= c.interval[1] for c in seen) >= 940


def test_a_change_of_the_detectable_size_is_seen_about_four_times_in_five():
    size = fmean(c.detectable for c in verdicts(RATES, 4, 50))
    seen = verdicts([rate * (1 - size / 0.42) for rate in RATES], 4, 500)
    assert 0.68 < fmean(c.verdict == "worse" for c in seen) < 0.9


def test_with_one_trial_it_is_mcnemars_test():
    comparison = compare(report(*"1" * 9, *"0", *"1" * 5), report(*"0" * 9, *"1", *"1" * 5))
    assert comparison.p_value == pytest.approx(2 * 11 / 1024) and comparison.verdict == "worse"
    assert compare(report(*"1" * 5), report(*"0" * 5)).verdict == "cannot tell"
    assert compare(report(*"0" * 6), report(*"1" * 6)).verdict == "better"


def test_one_case_with_many_trials_can_be_compared():
    assert compare(report("1" * 20), report("1" * 8 + "0" * 12)).verdict == "worse"


def test_a_suite_that_never_fails_does_not_claim_to_see_everything():
    comparison = compare(report(*"1" * 20), report(*"1" * 20))
    assert comparison.interval[0] < -0.1 and 0.3 < comparison.detectable < 0.5
    assert report(*"1" * 20).interval == (pytest.approx(0.839, abs=0.001), 1)
    assert "too few" in str(compare(report("1"), report("1")))


TRIALS = st.text("01", min_size=1, max_size=3)


@given(st.lists(st.tuples(TRIALS, TRIALS), min_size=1, max_size=3))
def test_the_p_value_is_that_of_every_shuffle_and_agrees_with_the_interval(pairs):
    def rate(trials):
        return trials.count("1") / len(trials)

    def changes(before, after):
        both = before + after
        for places in itertools.combinations(range(len(both)), len(after)):
            rest = [both[at] for at in range(len(both)) if at not in places]
            yield rate([both[at] for at in places]) - rate(rest)

    comparison = compare(*(report(*side) for side in zip(*pairs, strict=True)))
    shuffles = [abs(fmean(each)) for each in itertools.product(*(changes(*p) for p in pairs))]
    assert comparison.p_value == pytest.approx(
        fmean(size >= abs(comparison.change) - 1e-9 for size in shuffles)
    )
    low, high = comparison.interval
    assert (comparison.verdict == "cannot tell") == (low <= 0 <= high)


def test_cases_are_paired_by_name_and_the_largest_moves_come_first():
    before = Report.from_outcomes({"a": [1, 1], "b": [1, 1], "c": [0, 1], "gone": [1]})
    after = Report.from_outcomes({"c": [0, 1], "b": [0, 0], "a": [1, 0], "new": [0]})
    comparison = compare(before, after)
    assert [(m.case, m.before, m.after) for m in comparison.moved] == [("b", 1, 0), ("a", 1, 0.5)]
    assert (comparison.change, comparison.unpaired) == (-0.5, ["gone", "new"])
    assert "b: 100% -> 0%" in str(comparison)
    with pytest.raises(ConfigError, match="No case"):
        compare(before, report("1"))


def test_pass_k_needs_enough_trials():
    assert (report("110", "1").pass_k(2), report("100").pass_at_k(2)) == pytest.approx(
        (1 / 3, 2 / 3)
    )
    with pytest.raises(ConfigError, match="trials=4"):
        report("110").pass_k(4)


@pytest.mark.parametrize("outcomes", [[True], {"a": True}, {"a": ["false"]}, {"a": [0.5]}])
def test_outcomes_that_are_not_bools_are_refused(outcomes):
    with pytest.raises(ConfigError):
        Report.from_outcomes(outcomes)
