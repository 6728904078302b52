import asyncio
import collections
import itertools
import json
import sqlite3
import subprocess
import sys
import textwrap
import threading
import time
import types

import numpy
import pytest

from shirube import Document, OutcomeUnknownError, tool
from shirube._concurrency import MAX_THREADS
from shirube.testing import call
from tests.support.agents import error_in, results, scripted


async def answer(function, **options):
    agent, _ = scripted([call("it"), "ok"], tools=[tool(function, name="it", **options)])
    return results(await agent.run("go"))[0]


def cursor():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute("SELECT 1 AS id, 'tea' AS item, 7 AS id")


async def async_cursor():
    return cursor()


async def async_generator():
    yield 1
    await asyncio.sleep(0)
    yield 2


def returns_only():
    yield from ()
    return "No orders."


def yields_and_returns():
    yield 1
    return "That is all."


ROWS = [{"id": 1, "item": "tea", "id:2": 7}]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (cursor, ROWS),
        (async_cursor, ROWS),
        (lambda: {"rows": cursor()}, {"rows": ROWS}),
        (lambda: cursor().fetchall(), ROWS),
        (async_generator, [1, 2]),
        (lambda: async_generator(), [1, 2]),
        (yields_and_returns, [1, "That is all."]),
        (lambda: numpy.arange(2000), list(range(2000))),
        (lambda: {numpy.int64(1): [numpy.float32(0.5), numpy.True_]}, {"1": [0.5, True]}),
        (lambda: numpy.array(["2026-01-02"], "datetime64[ns]"), ["2026-01-02T00:00:00.000000000"]),
        (lambda: {"a": 1}.keys(), ["a"]),
        (lambda: [collections.deque([1]), range(2)], [[1], [0, 1]]),
        (lambda: types.MappingProxyType({"a": {"b": 1}.items()}), {"a": [["b", 1]]}),
    ],
)
async def test_lazy_values_rows_and_arrays_reach_the_model_as_json(function, expected):
    assert json.loads(await answer(function)) == expected


async def test_a_generator_that_only_returns_gives_that_value():
    assert await answer(returns_only) == "No orders."


async def test_an_object_that_has_no_json_is_called_that(caplog):
    class Customer:
        password = "hidden"

    said = await answer(lambda: {"id": 1, "customer": Customer()})
    assert "Customer object, which cannot be encoded as JSON" in said and "0x" not in said
    assert json.loads(said)["id"] == 1 and "Return a dict" in caplog.text


async def test_a_cancelled_task_of_the_tools_own_is_a_tool_error():
    async def waits():
        task = asyncio.create_task(asyncio.Event().wait())
        task.cancel()
        await task

    assert error_in(await answer(waits, read_only=True)).startswith("a task that the tool")
    assert error_in(await answer(waits)).startswith("Outcome unknown: a task that the tool")
    assert "was cancelled" in error_in(await answer(lambda: asyncio.run(waits())))


async def test_cancelling_the_run_is_no_tool_error():
    started = asyncio.Event()

    async def waits():
        started.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(answer(waits))
    await started.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running


async def test_an_endless_generator_times_out_and_is_closed():
    closed = threading.Event()

    def endless():
        try:
            while True:
                yield time.sleep(0.005)
        finally:
            closed.set()

    async def endless_on_loop():
        return itertools.count()

    async def endless_async():
        while True:
            yield 1

    for function in (endless, endless_on_loop, endless_async):
        assert "timed out" in error_in(await answer(function, timeout=0.05))
    assert closed.wait(10)


async def test_waiting_for_a_thread_is_no_part_of_the_timeout():
    entered, release = [], threading.Event()

    def hold():
        entered.append(release.is_set())
        release.wait(30)

    agent, _ = scripted([[call("hold")] * MAX_THREADS, "ok"], tools=[hold])
    holding = asyncio.create_task(agent.run("go"))
    while len(entered) < MAX_THREADS:
        await asyncio.sleep(0.01)
    queued = asyncio.create_task(answer(lambda: "ran", timeout=0.5))
    await asyncio.sleep(0.7)
    assert not queued.done()
    release.set()
    assert await queued == "ran"
    await holding


async def test_tools_that_hang_past_their_timeout_leave_threads_for_others():
    release = threading.Event()
    try:
        hung = [answer(lambda: release.wait(), timeout=0.05) for _ in range(MAX_THREADS + 1)]
        assert all("timed out" in said for said in await asyncio.gather(*hung))
        assert await answer(lambda: "ran") == "ran"
    finally:
        release.set()


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, text=True, timeout=60, **options)


def test_the_command_exits_while_a_tool_that_timed_out_still_hangs(tmp_path):
    source = """
        import threading
        from shirube import Agent, tool
        from shirube.testing import ScriptedProvider, call

        hang = tool(lambda: threading.Event().wait(), name="hang", timeout=0.05)
        agent = Agent("a", provider=ScriptedProvider([call("hang"), "Gave up."]), tools=[hang])
    """
    (tmp_path / "desk.py").write_text(textwrap.dedent(source))
    assert "Gave up." in python("-m", "shirube", "run", "desk.py", "go", cwd=tmp_path, input="")


def test_the_process_waits_for_a_tool_whose_run_was_cancelled():
    source = """
        import asyncio, threading, time
        from shirube import Agent
        from shirube.testing import ScriptedProvider, call

        started = threading.Event()

        def pay():
            started.set()
            time.sleep(0.5)
            print("paid")

        async def main():
            agent = Agent("a", provider=ScriptedProvider([call("pay"), "ok"]), tools=[pay])
            running = asyncio.create_task(agent.run("go"))
            await asyncio.to_thread(started.wait)
            running.cancel()

        asyncio.run(main())
    """
    assert python("-c", textwrap.dedent(source)) == "paid\n"


@pytest.mark.parametrize("waits", [True, False])
def test_a_child_forked_during_a_background_import_can_import_that_module(tmp_path, waits):
    slow = "import time, __main__\n__main__.importing.set()\ntime.sleep(0.3)\nname = 'whole'"
    (tmp_path / "slow.py").write_text(slow)
    source = f"""
        import os, signal, threading
        from shirube import _concurrency, _threads

        _threads._LONGEST_WAIT_FOR_IMPORTS *= {waits}
        importing = threading.Event()
        _concurrency.start_in_thread(__import__, "slow")
        importing.wait()
        if os.fork() == 0:
            signal.alarm(20)
            print(__import__("slow").name, flush=True)
            os._exit(0)
        os.wait()
    """
    assert python("-c", textwrap.dedent(source), cwd=tmp_path) == "whole\n"


@pytest.mark.parametrize(
    ("encoding", "media_type"),
    [
        ("utf-16", "text/csv"),
        ("utf-32", "text/csv; charset=latin-1"),
        ("cp1252", 'Text/CSV; Charset="Windows-1252"'),
        ("utf-16-be", "text/csv;charset=utf-16be"),
    ],
)
async def test_a_text_file_is_read_in_its_own_encoding_and_masked(encoding, media_type):
    file = Document("Café, ada@gmail.com".encode(encoding), media_type)
    agent, model = scripted([call("it"), "ok"], tools=[tool(lambda: file, name="it")])
    await agent.run("go")
    [sent] = model.requests[1].messages[-1].content
    assert sent.data.decode().startswith("Café, [EMAIL_") and sent.media_type == "text/csv"


@pytest.mark.parametrize(
    ("encoding", "charset"), [("cp1252", "utf-8"), ("utf-16-le", "utf-8"), ("utf-8", "klingon")]
)
async def test_a_text_file_in_an_unknown_encoding_is_left_out_with_the_reason(encoding, charset):
    file = Document("Café, ada@gmail.com".encode(encoding), f"text/csv; charset={charset}")
    assert f"cannot be read as {charset}" in await answer(lambda: file)


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (ValueError("No stock."), "No stock."),
        (OutcomeUnknownError("Lost."), "Outcome unknown: Lost."),
    ],
)
async def test_an_error_in_a_task_group_counts_as_the_tools_own(error, said):
    async def fail():
        raise error

    async def order():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    assert error_in(await answer(order)) == said
