"""Finds jailbreak and prompt-injection attempts by their structure, with no model.

`prefilter` lets most text by in microseconds. For the rest, `readings` undoes disguises and splits
the text into words, and `patterns` matches those against the rules in `grammar/`.
"""

from shirube.guardrails.injection.attempts import (
    Attempt,
    AttemptKind,
    find_attempt,
    without_attempts,
)

__all__ = ["Attempt", "AttemptKind", "find_attempt", "without_attempts"]
