import contextlib
import subprocess
import sys

from shirube import FileSession, Store
from tests.crashes.worker import shop
from tests.support import needs


def together(where, folder, jobs):
    """Start a process for each job, release them at the same moment, and return what each said."""
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-m", "tests.crashes.worker", where, folder]
        pipes = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "text": True,
            "cwd": needs.ROOT,
        }
        workers = [stack.enter_context(subprocess.Popen([*command, *job], **pipes)) for job in jobs]
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * len(jobs)
        for worker in workers:
            print(file=worker.stdin, flush=True)
        return sorted(worker.communicate()[0].strip() for worker in workers)


def assert_twenty_whole_turns(messages):
    turns = [messages[start : start + 4] for start in range(0, len(messages), 4)]
    assert len({turn[0].text for turn in turns}) == len(turns) == 20
    for number, turn in enumerate(turns):
        assert [message.role for message in turn] == ["user", "assistant", "tool", "assistant"]
        assert len({message.run_id for message in turn}) == 1
        assert turn[-1].text == f"I saw {4 * number + 3} messages."


async def test_twenty_runs_from_two_processes_take_turns(location, tmp_path):
    assert together(location, tmp_path, [("chat", "a"), ("chat", "b")]) == ["done"] * 2
    async with Store(location) as store:
        assert_twenty_whole_turns(await store.sessions.read("ada", "chat"))


async def test_twenty_runs_from_two_processes_take_turns_on_a_file_session(tmp_path):
    path = str(tmp_path / "chat.json")
    assert together(path, tmp_path, [("chat", "a"), ("chat", "b")]) == ["done"] * 2
    assert_twenty_whole_turns(await FileSession("chat", path).get_history())


async def test_eight_processes_approve_one_call_and_it_runs_once(location, tmp_path):
    async with shop(location, tmp_path) as agent:
        asked = await agent.run("Refund ada@example.com", user_id="ada", approval="defer")
    said = together(location, tmp_path, [("approve", asked.approvals[0].id)] * 8)
    assert said == ["approval_error"] * 7 + ["done"]
    assert (tmp_path / "refunds").read_text() == "ada@example.com\n"


async def test_another_process_finds_the_refund_and_not_the_blocked_text(location, tmp_path):
    assert together(location, tmp_path, [("promise", "")]) == ["guardrail_tripwire"]
    async with Store(location) as store:
        everything = str(await store.export("ada"))
    assert "refunded" in everything and "lifetime" not in everything
