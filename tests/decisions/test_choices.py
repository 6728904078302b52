"""How a reply is read as a choice, and what a subclass gets from the base runner."""

import asyncio
import enum
import pickle
import time
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shirube import Message, RunTimeoutError
from shirube.decisions import (
    InvalidResponseError,
    NoResponseError,
    SessionError,
    SimpleAgentError,
    SimpleAgentErrorCode,
    SimpleAgentRunner,
    SimpleAgentTimeoutError,
)

DRESSINGS = [
    "{}.",
    "{}!",
    " {}\r\n",
    "**{}**",
    "_{}_",
    "`{}`",
    '"{}"',
    "“{}”",
    "Answer: {}",
    "**Decision:** {}",
]


class Parrot(SimpleAgentRunner):
    """A backend of one's own, which always says `reply`."""

    def __init__(self, choices, reply, **config):
        super().__init__(choices, **config)
        self.reply, self.asked = reply, []

    async def execute_agent(self, prompt, options):
        self.asked.append((options.with_context(prompt), options.max_turns))
        if isinstance(self.reply, Exception):
            raise self.reply
        return [Message("assistant", self.reply)]

    def extract_response(self, messages):
        return messages[-1].text


async def read(reply, choices=("approve", "reject")):
    try:
        return (await Parrot(choices, reply).query("Merge?")).response
    except InvalidResponseError:
        return None


@pytest.mark.parametrize(
    "reply",
    [
        *(dressing.format("Approve") for dressing in DRESSINGS),
        "```approve```",
        "```approve\n```",
        "```text\r\napprove\r\n```",
        '```json\n{"value": "approve"}\n```',
        "<think>I could reject it.</think>\napprove",
        "ａｐｐｒｏｖｅ。",
    ],
)
async def test_dressing_is_removed(reply):
    assert await read(reply) == "approve"


@pytest.mark.parametrize(
    "reply",
    [
        "Not approve",
        "I can't approve.",
        "disapprove",
        "approved",
        "approve?",
        "approve...",
        "~~approve~~",
        "approve or reject",
        "approve\n\nOn second thoughts, no.",
        "Never: approve",
        "```reject\napprove\n```",
        '"approve" "reject"',
        '{"value": "approve", "value": "reject"}',
        '{"avoid": "approve"}',
        "<think>approve",
        pytest.param("*" * 100_000 + "approve", id="endless stars"),
        pytest.param('{"value":' * 100_000, id="endless nesting"),
    ],
)
async def test_words_are_never_removed(reply):
    assert await read(reply) is None


@given(
    st.lists(st.sampled_from(DRESSINGS), max_size=3),
    st.sampled_from(["{}", "not {}", "{} reject", "reject, {}", "{} if the tests pass"]),
)
def test_dressing_never_changes_what_a_reply_means(dressings, wording):
    reply = wording.format("approve")
    for dressing in dressings:
        reply = dressing.format(reply)
    trails_off = reply.count(".") > 1 and ".." in reply.replace(" ", "")
    expected = "approve" if wording == "{}" and not trails_off else None
    assert asyncio.run(read(reply)) == expected


@pytest.mark.parametrize(
    ("choices", "reply", "expected"),
    [
        (["approve", "not approve"], "Not approve.", "not approve"),
        (["__init__", "init"], "`__init__`", "__init__"),
        (["C", "C++", "C#"], "c++.", "C++"),
        (["us", "US"], "US", "US"),
        (["us", "US"], "Us", None),
        (["café", "thé"], "CAFE\u0301", "café"),
        (Literal["a"] | Literal["b"], "B", "b"),
    ],
)
async def test_choices_that_look_alike_stay_apart(choices, reply, expected):
    assert await read(reply, choices) == expected


async def test_an_enum_of_numbers_is_offered_by_name():
    size = enum.IntEnum("Size", ["SMALL", "LARGE"])
    assert await read("large", size) is size.LARGE


async def test_a_subclass_gets_the_repair_turn_and_the_turns_that_are_left():
    runner = Parrot(["yes", "no"], "Perhaps", max_turns=3)
    with pytest.raises(InvalidResponseError):
        await runner.query("Go?", context="Notes.")
    first, (second, left) = runner.asked
    assert first == ("Notes.\n\nGo?", 3) and left == 2
    assert second.startswith("Notes.\n\nGo?") and "Perhaps" in second


async def test_a_subclass_that_reports_no_cost_has_none():
    assert (await Parrot(["yes"], "yes").query("Go?")).cost_usd is None


async def test_a_blank_reply_is_no_response():
    with pytest.raises(NoResponseError):
        await Parrot(["yes"], " \n").query("Go?")


@pytest.mark.parametrize("cause", [KeyError("x"), TimeoutError(), RunTimeoutError("Its own.")])
async def test_a_backends_own_error_is_a_session_error(cause):
    with pytest.raises(SessionError) as caught:
        await Parrot(["yes"], cause).query("Go?")
    assert caught.value.cause is cause


async def test_a_blocking_backend_is_held_to_the_deadline():
    class Blocking(Parrot):
        def execute_agent(self, prompt, options):
            time.sleep(1)
            return [Message("assistant", "yes")]

    with pytest.raises(SimpleAgentTimeoutError):
        await Blocking(["yes"], "", timeout=0.01).query("Go?")


def test_both_methods_must_be_written():
    with pytest.raises(TypeError, match=r"execute_agent.*extract_response"):
        SimpleAgentRunner(["yes"])


def test_each_code_has_one_class():
    codes = [kind.code for kind in SimpleAgentError.__subclasses__()]
    assert sorted(codes) == sorted(SimpleAgentErrorCode) and len(codes) == 7


def test_an_error_keeps_its_fields_between_processes():
    late = pickle.loads(pickle.dumps(SimpleAgentTimeoutError("Late.", timeout_ms=5)))
    wrong = pickle.loads(pickle.dumps(InvalidResponseError("No.", received_response="x")))
    assert (str(late), late.timeout_ms, wrong.received_response) == ("Late.", 5, "x")
