"""`shirube eval`, as a real process."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from shirube.evals import Report
from tests.cli.program import on_terminal, refusal, shirube, started
from tests.support.vendor import FakeVendor

AGENT = """
import asyncio, os, pathlib
from shirube import Agent
from shirube.testing import ScriptedProvider, call

def refund(order_id: str):
    with open("refunds.txt", "a") as file:
        print(order_id, file=file)
    return "Refunded."

async def reply(request):
    last = request.messages[-1]
    if last.text == "Wait":
        pathlib.Path("waiting").touch()
        await asyncio.Event().wait()
    if os.environ.get("BROKEN"):
        return "No.\\x1b[2J"
    return last.text if last.role == "tool" else call("refund", order_id=last.text.split()[-1])

agent = Agent("shop", provider=ScriptedProvider(reply), tools=[refund], store="shop.db")
"""
CASES = """
- name: refund
  turns: Refund order 9
  tools: {refund: Refunded.}
  expect: [{called: refund, arguments: {order_id: 9}}, says: refunded]
- name: never passes
  turns: Refund order 8
  tools: {refund: Refunded.}
  expect: [says: sorry]
"""
SUITE = ("eval", "agent.py", "cases.yaml")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    Path("agent.py").write_text(AGENT)
    Path("cases.yaml").write_text(CASES)


def test_a_suite_fails_on_any_failure_or_given_a_baseline_only_if_worse():
    done = shirube(*SUITE, "--trials", "5", "-o", "base.json", "--junit", "junit.xml", code=1)
    assert (
        'FAILED never passes: 0 of 5 passed\n  expected: an answer that says "sorry"' in done.stdout
    )
    assert ElementTree.parse("junit.xml").find("testsuite").get("failures") == "5"
    again = (*SUITE, "--trials", "5", "--baseline", "base.json")
    assert json.loads(shirube(*again, "--json").stdout)["comparison"]["verdict"] == "cannot tell"
    worse = shirube(*again, code=1, BROKEN="1").stdout
    assert "baseline: worse" in worse and "refund: 100% -> 0%" in worse and "\x1b" not in worse
    assert not Path("refunds.txt").exists() and not Path("shop.db").exists()


def test_a_terminal_shows_progress_and_a_pass_rate_can_be_enough():
    shown = on_terminal("shirube eval agent.py cases.yaml --min-pass-rate 0.5")
    assert "2/2" in shown and "1 of 2 trials passed" in shown


def test_ctrl_c_keeps_the_finished_trials():
    Path("cases.yaml").write_text(CASES.replace("Refund order 8", "Wait"))
    with started(*SUITE, "--concurrency", "1", "-o", "report.json") as process:
        while not Path("waiting").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.communicate()[0] and process.returncode == 130
    assert Report.load("report.json").outcomes == {"refund": [True], "never passes": []}


def test_a_recording_replays_with_no_key():
    Path("agent.py").write_text("from shirube import Agent\nagent = Agent('a', model='gpt-6-luna')")
    Path("cases.yaml").write_text("turns: Hello\nexpect: [max_cost_usd: 1]")
    with FakeVendor() as vendor:
        recorded = shirube(*SUITE, "--record", "recorded", "--max-cost", "1", **vendor.environ)
    assert shirube(*SUITE, "--replay", "recorded").stdout == recorded.stdout


def test_stored_conversations_become_cases_and_are_replayed():
    shirube("run", "agent.py", "Refund order 7", "--user", "ann@gmail.com", "--session", "Chat/1")
    added = shirube("eval", "add", "agent.py", "added", "--since", "2026-01-01")
    [file] = Path("added").iterdir()
    assert added.stdout == f"{file}\n" and "Names" in added.stderr
    assert "gmail" not in file.read_text()
    assert "already" in shirube("eval", "add", "agent.py", "added").stderr
    shirube("eval", "agent.py", "added")
    diverged = shirube("eval", "replay", "agent.py", code=1, BROKEN="1").stdout
    assert 'turn 1, "Refund order 7"\n  recorded: called refund(order_id="7")' in diverged
    assert Path("refunds.txt").read_text() == "7\n"


@pytest.mark.parametrize("option", ["--out", "--junit"])
def test_a_report_that_cannot_be_written_is_refused_before_any_trial(option):
    assert "cannot be written" in refusal(*SUITE, option, "agent.py/report")


def test_a_mistake_in_a_case_is_one_line():
    Path("cases.yaml").write_text(CASES.replace("order 8", "order #8"))
    assert "cases.yaml, line 7" in refusal(*SUITE)


def test_the_documented_lines_make_each_case_a_pytest_test():
    page = (Path(__file__).parents[2] / "docs/evals.md").read_text(encoding="utf-8")
    lines = page.partition("# test_evals.py\n")[2].partition("```")[0]
    Path("test_evals.py").write_text(lines.replace('"evals"', '"cases.yaml"'))
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload"]
    shown = subprocess.run(command, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in shown and "test_case[never passes]" in shown
    assert 'happened: "Refunded."' in shown and "| user: Refund order 8" in shown
