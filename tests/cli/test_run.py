"""`shirube run`, as a script uses it."""

import codecs
import json
import shlex
import signal
import subprocess

import pytest

from shirube import GraphRuntime
from shirube.cli.reading import MOST_CHARACTERS
from tests.cli import shop
from tests.cli.program import PROGRAM, assert_inert, refunds, refusal, shirube, started


def test_the_answer_alone_is_on_stdout_and_the_progress_is_on_stderr():
    done = shirube("run", "shop.py", "billing kettle")
    assert done.stdout == "The tool said: found kettle\n"
    *steps, summary = done.stderr.splitlines()
    assert steps == [
        "⇒ shop hands off to billing",
        '→ look_up {"text": "kettle"}',
        "✓ look_up found kettle",
    ]
    assert summary.startswith("3 turns · 45 tokens · $0.0000") and " · run_" in summary


def test_text_that_a_retry_withdraws_never_reaches_a_pipe():
    done = shirube("run", "shop.py", "flaky", "--quiet")
    assert (done.stdout, done.stderr) == ("Echo: flaky\n", "")


def test_what_a_tool_prints_stays_out_of_the_answer():
    done = shirube("run", "shop.py", "noisy")
    assert done.stdout == "The tool said: made noise\n"
    assert "noise from the tool" in done.stderr and "noise from its child" in done.stderr


def test_json_has_the_result_and_the_typed_answer():
    result = json.loads(shirube("run", "shop.py:typed", "Order 9", "--json").stdout)
    assert result["output_parsed"] == {"id": 9} and result["usage"]["total_tokens"] == 15


def test_a_failure_is_one_line_and_json_too():
    done = shirube("run", "shop.py", "fail nastily", "--json", code=1)
    [line] = done.stderr.splitlines()
    assert "No credit." in line
    assert_inert(line + done.stdout)
    failure = json.loads(done.stdout)
    assert failure["error"]["code"] == "model_error" and failure["run_id"].startswith("run_")


def test_escapes_stay_text_in_a_pipe_and_json_loses_nothing():
    assert_inert(shirube("run", "shop.py", "escapes").stdout)
    text = shirube("run", "shop.py", "escapes", "--json").stdout
    assert_inert(text)
    assert json.loads(text)["output"] == shop.NASTY


@pytest.mark.parametrize(
    ("words", "stdin", "prompt"),
    [
        ([], codecs.BOM_UTF8 + "café 東京\r\nsecond\r\n\r\n".encode(), "café 東京\nsecond"),
        (["Review:"], b"  indented\n", "Review:\n\n  indented"),
        (["-"], b"no newline", "no newline"),
    ],
)
def test_piped_input_is_the_prompt_or_follows_it_in_any_locale(words, stdin, prompt):
    done = shirube("run", "shop.py", *words, stdin=stdin, LC_ALL="C", PYTHONIOENCODING="ascii")
    assert done.stdout == f"Echo: {prompt}\n"


@pytest.mark.parametrize(
    ("stdin", "code", "cause"),
    [
        (codecs.BOM_UTF8 + b" \r\n", 2, "There is no prompt"),
        ("Hello".encode("utf-16"), 2, "not UTF-8"),
        ("Hello".encode("utf-16-le"), 2, "has NUL bytes"),
        (b"word " * 30_000, 1, "the limit is 100,000"),
    ],
    ids=["blank", "utf-16", "utf-16 with no mark", "over the agent's limit"],
)
def test_input_that_cannot_be_a_prompt_is_refused(stdin, code, cause):
    assert cause in refusal("run", "shop.py", "-q", stdin=stdin, code=code)


def test_endless_input_is_refused():
    script = f"yes | {shlex.quote(PROGRAM)} run shop.py"
    done = subprocess.run(["/bin/sh", "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and f"over {MOST_CHARACTERS:,} characters" in done.stderr


def test_a_pipe_that_stays_silent_is_named_as_the_reason_for_the_wait():
    with started("run", "shop.py", "Hello") as process:
        assert "Waiting for standard input" in process.stderr.readline()
        assert process.communicate()[0] == "Echo: Hello\n"


def test_a_reader_that_has_left_ends_the_command_quietly():
    with started("run", "shop.py", "long", "--json", "-q") as process:
        process.stdout.close()
        process.stdin.close()
        assert (process.wait(), process.stderr.read()) == (141, "")


def test_the_run_goes_on_when_nobody_reads_its_progress():
    with started("run", "shop.py", "billing kettle") as process:
        process.stderr.close()
        process.stdin.close()
        assert (process.stdout.read(), process.wait()) == ("The tool said: found kettle\n", 0)


async def test_an_interrupt_winds_the_run_up_and_names_the_tool_in_doubt(agent):
    with started("run", "shop.py", "wait", "-q") as process:
        process.stdin.close()
        assert process.stderr.readline() == "the tool is waiting\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert process.stderr.read() == "Stopped. May still take effect: wait.\n"
    assert [run.status for run in await agent.store.runs.list()] == ["cancelled"]


@pytest.mark.parametrize(("tool", "status"), [("wait", "cancelled"), ("block", "running")])
async def test_sigterm_winds_the_run_up_if_it_can_and_ends_the_command(agent, tool, status):
    with started("run", "shop.py", tool, "-q") as process:
        process.stdin.close()
        assert process.stderr.readline() == "the tool is waiting\n"
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (-signal.SIGTERM, "")
    assert [run.status for run in await agent.store.runs.list()] == [status]


async def test_a_session_and_a_run_id_carry_over_between_processes(agent):
    await agent.run("first", user_id="ada", session_id="chat")
    words = "run", "shop.py", "history", "--user", "ada", "--session", "chat", "--run-id", "once"
    assert shirube(*words).stdout == shirube(*words).stdout == "You said: first.\n"
    assert len(await agent.store.runs.list()) == 2


def test_with_no_terminal_and_no_store_a_gated_call_is_denied():
    assert "✗ refund denied" in shirube("run", "shop.py:forgetful", "refund 9").stderr
    assert "needs an agent with a store" in refusal(
        "run", "shop.py:forgetful", "refund 9", "--approval", "defer"
    )
    assert not refunds()


async def test_the_graph_has_learnt_before_the_command_ends(agent):
    shirube("run", "shop.py:learning", "I live in Lisbon.", "--user", "ada")
    facts = await GraphRuntime(agent.store).facts("ada")
    assert [(fact.relation, fact.object) for fact in facts] == [("LIVES_IN", "Lisbon")]
