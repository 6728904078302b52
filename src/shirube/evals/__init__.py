"""Evals: play cases against an agent with no side effects, and tell a regression from noise."""

import os

from shirube.evals.case import Case, Decide, SimulatedUser
from shirube.evals.checks import (
    called,
    cites,
    escalated,
    handed_off,
    in_order,
    max_cost_usd,
    max_turns,
    never_says,
    not_called,
    outputs,
    says,
)
from shirube.evals.comparison import Comparison, Move, compare
from shirube.evals.evaluation import evaluate
from shirube.evals.judge import judged
from shirube.evals.replaying import Replayed, replay
from shirube.evals.report import Report
from shirube.evals.sessions import StoredSession, find_sessions
from shirube.evals.trial import Call, Failure, Said, Trial

__all__ = [
    "Call",
    "Case",
    "Comparison",
    "Decide",
    "Failure",
    "Move",
    "Replayed",
    "Report",
    "Said",
    "SimulatedUser",
    "StoredSession",
    "Trial",
    "called",
    "cites",
    "compare",
    "escalated",
    "evaluate",
    "find_sessions",
    "handed_off",
    "in_order",
    "judged",
    "load",
    "max_cost_usd",
    "max_turns",
    "never_says",
    "not_called",
    "outputs",
    "replay",
    "says",
]


def load(path: str | os.PathLike[str]) -> list[Case]:
    """The cases of a YAML file, or of all those in a folder and below it.

    Raises:
        ConfigError: A file cannot be read. The message names its line.
    """
    from shirube.evals.case_reading import load_cases

    return load_cases(path)
