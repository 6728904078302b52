"""What both runners promise about answers, errors, progress and stopping."""

import asyncio
import enum
import threading
from typing import Literal
from uuid import UUID

import pytest

from shirube import Message, ShirubeError
from shirube.decisions import (
    AbortedError,
    InvalidConfigError,
    InvalidResponseError,
    MaxTurnsExceededError,
    NoResponseError,
    ResponseDetected,
    SessionError,
    SimpleAgentError,
    SimpleAgentErrorCode,
    SimpleAgentTimeoutError,
    Started,
    Thinking,
    ToolUse,
    Validating,
)
from tests.support.agents import until
from tests.support.vendor import KEY, Error, Reply

VERDICTS = ["approve", "reject"]
SILENCE = Reply("Let me see", stall=True)


class Priority(enum.Enum):
    HIGH = "high"
    LOW = "low"


async def failure(kind, code, query):
    with pytest.raises(kind) as caught:
        await query
    error = caught.value
    assert isinstance(error, SimpleAgentError) and isinstance(error, ShirubeError)
    assert error.code is SimpleAgentErrorCode[code] and error.code == code
    return error


async def test_a_query_gives_a_choice_and_what_led_to_it(backend):
    backend.vendor.script(backend.answer("no"))
    runner = backend.runner(system_prompt="You review releases.")
    result = await runner.query("Ship it?", context="Three tests fail.")

    assert result.response == "no"
    assert all(isinstance(message, Message) for message in result.messages)
    assert [message.role for message in result.messages[:2]] == ["user", "assistant"]
    assert UUID(result.session_id) and result.duration_ms > 0 and 0 < result.cost_usd < 0.01
    [request] = backend.vendor.requests
    assert request.prompt == result.messages[0].text == "Three tests fail.\n\nShip it?"
    assert "You review releases." in request.instructions
    assert '["yes", "no"]' in request.instructions
    assert backend.schema_in(request)["properties"]["value"]["enum"] == ["yes", "no"]
    assert request.model == "claude-sonnet-5-5"


@pytest.mark.parametrize(
    ("choices", "said", "expected"),
    [
        (Literal["high", "low"], "low", "low"),
        (Priority, "low", Priority.LOW),
        (["はい", "いいえ"], "いいえ", "いいえ"),
        (["--help", "$(id); x"], "$(id); x", "$(id); x"),
        (["ada@example.com", "bo@example.com"], "bo@example.com", "bo@example.com"),
    ],
)
async def test_the_response_is_the_callers_own_choice(backend, choices, said, expected):
    backend.vendor.script(backend.answer(said))
    response = (await backend.runner(choices).query("Which?")).response
    assert response == expected and type(response) is type(expected)


@pytest.mark.parametrize("reply", ["Yes.", "**yes**", "```\nyes\n```"])
async def test_a_dressed_answer_needs_no_second_turn(backend, reply):
    backend.vendor.script(reply)
    result = await backend.runner().query("Ship it?")
    assert result.response == "yes" and len(backend.vendor.requests) == 1
    assert [message.text for message in result.messages] == ["Ship it?", reply]


async def test_a_dressed_answer_in_the_schemas_shape_is_taken_too(backend):
    backend.vendor.script(backend.answer("Yes."))
    assert (await backend.runner().query("Ship it?")).response == "yes"
    assert len(backend.vendor.requests) == 1


@pytest.mark.parametrize("reply", ["Not approve", "approve\nreject"])
async def test_an_unclear_reply_gets_one_repair_turn_and_is_never_guessed_at(backend, reply):
    backend.vendor.default = reply
    query = backend.runner(VERDICTS).query("Merge?")
    error = await failure(InvalidResponseError, "INVALID_RESPONSE", query)
    assert (error.received_response, error.valid_responses) == (reply, VERDICTS)
    assert [each.text for each in error.messages if each.role == "assistant"] == [reply, reply]
    assert len(backend.vendor.requests) == 2


async def test_bad_replies_of_two_kinds_share_the_one_repair_turn(backend):
    backend.vendor.script("It depends", backend.answer("maybe"), backend.answer("yes"))
    error = await failure(InvalidResponseError, "INVALID_RESPONSE", backend.runner().query("Go?"))
    assert error.received_response == "maybe" and len(backend.vendor.requests) == 2


async def test_the_repair_turn_can_decide_and_is_paid_for(backend):
    backend.vendor.script(backend.answer("reject"), "Not approve", backend.answer("reject"))
    runner = backend.runner(VERDICTS)
    plain, repaired = [await runner.query("Merge?", context="The diff.") for _ in range(2)]
    assert repaired.response == "reject"
    assert repaired.cost_usd == pytest.approx(2 * plain.cost_usd)
    sent = str(backend.vendor.requests[-1].entries)
    assert all(part in sent for part in ("The diff.", "Merge?", "Not approve", "not one of"))


async def test_an_earlier_message_never_supplies_the_answer(backend, project):
    backend.vendor.script(Reply("yes", [backend.read("docs/notes.txt")]))
    backend.vendor.default = "I cannot tell"
    query = backend.runner(working_directory=project).query("Go?", allow_file_reading=True)
    error = await failure(InvalidResponseError, "INVALID_RESPONSE", query)
    assert error.received_response == "I cannot tell"


async def test_an_empty_reply_is_no_response(backend):
    backend.vendor.default = ""
    await failure(NoResponseError, "NO_RESPONSE", backend.runner().query("Ship it?"))


async def test_an_agent_that_only_reads_runs_out_of_turns(backend, project):
    """The error carries the work so far."""
    backend.vendor.default = backend.read("docs/notes.txt")
    runner = backend.runner(max_turns=2, working_directory=project)
    query = runner.query("Go?", allow_file_reading=True)
    error = await failure(MaxTurnsExceededError, "MAX_TURNS_EXCEEDED", query)
    assert error.max_turns == len(backend.vendor.requests) == 2
    assert any("Tuesday" in message.text for message in error.messages)


async def test_one_turn_is_enough_for_an_answer_and_leaves_none_for_a_repair(backend):
    backend.vendor.script(backend.answer("yes"), "No.", "Perhaps")
    runner = backend.runner(max_turns=1)
    assert [(await runner.query("Go?")).response for _ in range(2)] == ["yes", "no"]
    await failure(InvalidResponseError, "INVALID_RESPONSE", runner.query("Go?"))
    assert len(backend.vendor.requests) == 3


async def test_a_repair_cannot_go_past_the_turn_limit(backend, project):
    backend.vendor.script("Perhaps")
    backend.vendor.default = backend.read("docs/notes.txt")
    runner = backend.runner(max_turns=2, working_directory=project)
    with pytest.raises(SimpleAgentError) as caught:
        await runner.query("Go?", allow_file_reading=True)
    assert len(backend.vendor.requests) == 2
    assert "Perhaps" in [message.text for message in caught.value.messages]


async def test_a_failing_vendor_is_a_session_error_without_the_key(backend):
    backend.vendor.default = Error("bad_request", f"Nothing doing for {KEY}.")
    query = backend.runner().query("Ship it?")
    error = await failure(SessionError, "SESSION_ERROR", query)
    assert "Nothing doing" in str(error) and KEY not in str(error)
    assert error.cause is error.__cause__ is not None


async def test_a_refusal_is_not_a_decision(backend):
    backend.vendor.default = Reply("no", finish="refusal")
    await failure(SessionError, "SESSION_ERROR", backend.runner().query("Ship it?"))


async def test_the_fallback_model_answers_when_the_first_is_gone(backend):
    backend.vendor.script(Error("not_found"), backend.answer("yes"))
    runner = backend.runner(model="claude-opus-5-6", fallback_model="claude-sonnet-5-5")
    assert (await runner.query("Ship it?")).response == "yes"
    models = [request.model for request in backend.vendor.requests]
    assert models == ["claude-opus-5-6", "claude-sonnet-5-5"]


@pytest.mark.parametrize("seconds", [0.001, 0.05, 1])
async def test_a_timeout_stops_the_work_wherever_it_has_got_to(backend, seconds):
    backend.vendor.default = Reply("Let me see", pings=True)
    query = backend.runner(timeout=seconds).query("Ship it?")
    error = await failure(SimpleAgentTimeoutError, "TIMEOUT", query)
    assert error.timeout_ms == seconds * 1000 and isinstance(error, TimeoutError)
    assert not backend.running
    await until(lambda: not backend.vendor.open_streams)


@pytest.mark.parametrize("kind", [asyncio.Event, threading.Event])
async def test_an_abort_stops_the_work(backend, kind):
    backend.vendor.default, signal = SILENCE, kind()
    query = asyncio.create_task(backend.runner().query("Ship it?", abort_signal=signal))
    await until(lambda: backend.vendor.open_streams)
    signal.set()
    await failure(AbortedError, "ABORTED", query)
    assert not backend.running
    await until(lambda: not backend.vendor.open_streams)


async def test_a_query_that_is_already_aborted_asks_nothing(backend):
    signal = asyncio.Event()
    signal.set()
    await failure(AbortedError, "ABORTED", backend.runner().query("Go?", abort_signal=signal))
    assert not backend.vendor.requests


async def test_cancelling_a_query_stops_the_work_and_stays_a_cancellation(backend):
    backend.vendor.default, before = SILENCE, asyncio.all_tasks()
    query = asyncio.create_task(backend.runner().query("Ship it?"))
    await until(lambda: backend.vendor.open_streams)
    query.cancel()
    with pytest.raises(asyncio.CancelledError):
        await query
    assert not backend.running
    await until(lambda: not backend.vendor.open_streams)
    assert asyncio.all_tasks() <= before


async def test_progress_is_reported_in_order(backend, project):
    call, events = backend.read(project / "docs/notes.txt"), []
    backend.vendor.script(Reply("Let me look.", [call]), "Yes.")
    runner = backend.runner(working_directory=project, on_progress=events.append)
    result = await runner.query("Is there a date?", allow_file_reading=True)
    assert events == [
        Started(result.session_id),
        Thinking("Let me look."),
        ToolUse(call.name, call.arguments),
        Thinking("Yes."),
        ResponseDetected("yes"),
        Validating("yes"),
    ]
    kinds = ["started", "thinking", "tool-use", "thinking", "response-detected", "validating"]
    assert [event.type for event in events] == kinds


async def test_a_progress_callback_that_raises_is_only_logged(backend, caplog):
    async def broken(event):
        raise RuntimeError("no dashboard")

    backend.vendor.script("yes")
    assert (await backend.runner(on_progress=broken).query("Go?")).response == "yes"
    assert "no dashboard" in caplog.text


async def test_concurrent_queries_share_nothing(backend):
    backend.vendor.default = lambda request: backend.answer(request.prompt.split()[-1])
    runner, wanted = backend.runner(), ["yes", "no", "yes"]
    results = await asyncio.gather(*(runner.query(f"Say {each}") for each in wanted))
    assert [result.response for result in results] == wanted
    assert len({result.session_id for result in results}) == 3


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"choices": []}, "no choices"),
        ({"choices": ["yes", "yes"]}, "'yes' is listed twice"),
        ({"choices": "yes"}, "list of strings"),
        ({"choices": ["yes", " "]}, "not blank"),
        ({"choices": [True, False]}, "must be text"),
        ({"max_turns": 0}, "max_turns"),
        ({"timeout": -1}, "timeout"),
        ({"timeout_ms": 30_000}, "timeout= in seconds"),
        ({"sytem_prompt": ""}, "Did you mean 'system_prompt'"),
        ({"working_directory": "no/such/folder"}, "not a directory"),
        ({"cyrus_home": ""}, "cyrus_home must be a path"),
        ({"on_progress": "print"}, "on_progress"),
    ],
)
def test_a_bad_option_is_refused_at_once(backend, config, complaint):
    with pytest.raises(InvalidConfigError, match=complaint) as caught:
        backend.runner(**config)
    assert caught.value.code is SimpleAgentErrorCode.INVALID_CONFIG


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"prompt": " "}, "prompt"),
        ({"context": b"diff"}, "context must be text"),
        ({"abort_signal": True}, "abort_signal"),
        ({"allow_file_reading": "false"}, "True or False"),
        ({"allow_file_reading": True, "allowed_directories": "/"}, "takes a list"),
        ({"allow_file_reading": True, "allowed_directories": [""]}, "must be a path"),
    ],
)
async def test_a_bad_query_is_refused_before_anything_is_sent(backend, options, complaint):
    query = backend.runner().query(**{"prompt": "Go?"} | options)
    assert complaint in str(await failure(InvalidConfigError, "INVALID_CONFIG", query))
    assert not backend.vendor.requests


async def test_words_before_a_tool_call_are_no_answer_even_if_nothing_follows(backend, project):
    reading = Reply("yes", calls=[backend.read(project / "docs/notes.txt")])
    backend.vendor.script(reading, *[""] * 6)
    with pytest.raises(NoResponseError):
        await backend.runner(working_directory=project).query("Go?", allow_file_reading=True)
