"""The load benchmark in small, and that its audit can fail."""

import re
import subprocess
import sys
from collections import Counter

import pytest

from benchmarks.load import DONE, PROMPT, Turn, audit
from shirube import Message
from tests.support import needs


@pytest.mark.parametrize("routes", [[], ["--conversations"]], ids=["runs", "conversations"])
def test_a_killed_replica_loses_doubles_and_repeats_nothing(routes):
    size = ["--sessions", "20", "--turns", "5", "--clients", "8", "--seconds", "150"]
    command = [sys.executable, "benchmarks/load.py", "--postgres", needs.service("POSTGRES"), *size]
    done = subprocess.run(command + routes, cwd=needs.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"the tool had run for (\d+)", done.stdout)[1]) >= 1


@pytest.mark.parametrize(
    ("stored", "effects", "fault"),
    [
        ("ab", "ab", None),
        ("a", "ab", "lost"),
        ("abb", "ab", "doubled"),
        ("ba", "ab", "out of order"),
        ("ab", "abb", "repeated"),
        ("ab", "a", "never ran"),
    ],
)
def test_the_audit_sees_each_kind_of_fault(stored, effects, fault):
    turns = [Turn(ticket, "ada", DONE, 1, 0) for ticket in "ab"]
    history = [
        message
        for ticket in stored
        for message in (Message("user", PROMPT.format(ticket)), Message("assistant", DONE))
    ]
    faults = audit(turns, {"ada": history}, Counter(effects))
    assert [fault in each for each in faults] == ([True] if fault else [])
