"""Parameters of plain types are read without pydantic. Nobody must be able to tell."""

import inspect
import itertools
import json
import subprocess
import sys
from typing import Literal, Optional

import pytest

from shirube.tools.plain_types import Parameter, read_plain
from shirube.tools.pydantic_types import read_parameters
from shirube.tools.validation import describe_invalid

REQUIRED = inspect.Parameter.empty
PLAIN = [
    *(str, int, float, bool, list[str], list[list[float]], list[int | None]),
    *(str | None, Optional[int], list[bool] | None),  # noqa: UP045
]
VALUES = [
    *('"a"', '"7"', '"true"', '"NaN"', '"[1]"', "7", "7.0", "7.5", "NaN", "1e999", "true", "null"),
    *("[]", '["a"]', "[1, null]", "[[1.5, Infinity]]", "[[2]]", "{}"),
]
CALLS = [*(f'{{"a": {value}}}' for value in VALUES), "{}", '{"b": 1}', "[]", "{", '"{}"']


def outcome(shape, text):
    try:
        return repr(shape.validate(text))
    except ValueError as error:
        return describe_invalid(error)


@pytest.mark.parametrize("hint", PLAIN, ids=str)
def test_the_schema_and_every_verdict_are_pydantics(hint):
    defaults = [REQUIRED, None, "é", 0, 2.5, True]
    for default, description in itertools.product(defaults, [None, "", " Which\n  one. "]):
        parameters = {"z": Parameter(int, 1, None), "a": Parameter(hint, default, description)}
        ours, theirs = read_plain(parameters), read_parameters(parameters, "tool")
        assert json.dumps(ours.schema) == json.dumps(theirs.schema)
        assert [outcome(ours, text) for text in CALLS] == [outcome(theirs, text) for text in CALLS]


def test_so_is_the_schema_of_a_tool_with_no_parameters():
    assert json.dumps(read_plain({}).schema) == json.dumps(read_parameters({}, "tool").schema)


@pytest.mark.parametrize(
    ("hint", "default"),
    [
        (Literal["a"], REQUIRED),
        (str | int | None, REQUIRED),
        (list, REQUIRED),
        (list[str], []),
        (float, float("inf")),
    ],
)
def test_anything_else_is_left_to_pydantic(hint, default):
    assert read_plain({"a": Parameter(hint, default, None)}) is None


def test_a_run_with_plain_tools_does_not_import_pydantic():
    script = """
import sys
from shirube import Agent
from shirube.testing import ScriptedProvider, call

def add(numbers: list[float], note: str | None = None) -> float:
    return sum(numbers)

model = ScriptedProvider([call("add", numbers=[1, 2.5]), "Done."])
result = Agent("a", provider=model, tools=[add]).run_sync("Add them.")
assert result.messages[2].text == "3.5"
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
