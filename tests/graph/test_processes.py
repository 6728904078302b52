"""Kills, rivals, forks and exits, with real processes."""

import asyncio
import subprocess
import sys
import textwrap

import pytest

from shirube.graph import GraphRuntime
from tests.graph.talk import FAST, held, queue, until
from tests.support import needs

PRELUDE = f"""
import asyncio, os, sys, threading, time
from shirube.graph import Finding, GraphRuntime
FAST = {FAST}
def said(text): return [{{"role": "user", "content": text}}]
"""


@pytest.fixture
def spawn():
    children = []

    def spawn(code, *arguments):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        children.append(subprocess.Popen(command, text=True, **pipes))
        return children[-1]

    yield spawn
    for child in children:
        child.kill()
        child.wait()


@pytest.fixture
async def reopen(location):
    graph = GraphRuntime(location, extractor="rules", **FAST)
    yield graph
    await graph.stop()
    await graph.store.close()


async def test_work_survives_a_kill_and_is_done_once_the_graph_is_used(location, spawn, reopen):
    child = spawn(
        """
        def stuck(text):
            asyncio.run(graph.add(said("I use Rust"), "ada"))
            print("working", flush=True)
            time.sleep(600)
        graph = GraphRuntime(sys.argv[1], extractor=stuck, lease=0.5, **FAST)
        asyncio.run(graph.add(said("I use Go"), "ada"))
        time.sleep(600)
        """,
        location,
    )
    assert child.stdout.readline() == "working\n"
    child.kill()
    await reopen.context_for("anything", "ada")
    await until(lambda: reopen.stats.processed == 2)
    assert {(f.object, f.mentions) for f in await reopen.facts("ada")} == {("Go", 1), ("Rust", 1)}


async def test_two_processes_never_apply_one_job_twice(location, spawn, reopen):
    rival = """
        def extractor(text):
            time.sleep(0.005)
            return [Finding("USES", "Go"), Finding("SAID", text)]
        # So short a lease that each also takes over jobs that the other is still reading.
        graph = GraphRuntime(sys.argv[1], extractor=extractor, lease=0.01, max_retries=999, **FAST)
        async def main():
            await graph.facts("nobody")
            print("ready", flush=True)
            input()
            for n in range(60):
                await graph.add(said(f"turn {n}"), f"user {n % 3}", run_id=str(n))
            await graph.flush()
            print(graph.stats.queued, graph.stats.processed)
        asyncio.run(main())
        """
    children = [spawn(rival, location) for _ in range(2)]
    for child in children:
        assert child.stdout.readline() == "ready\n"
    outputs = await asyncio.gather(*(asyncio.to_thread(c.communicate, "\n") for c in children))
    counts = [[int(number) for number in out.split()] for out, _ in outputs]
    assert [sum(column) for column in zip(*counts, strict=True)] == [60, 60], outputs
    for user in range(3):
        mentions = sorted(fact.mentions for fact in await reopen.facts(f"user {user}"))
        assert mentions == [1] * 20 + [20]


async def test_forgetting_beats_an_extraction_in_another_process(location, spawn, reopen):
    child = spawn(
        """
        def held_up(text):
            print("working", flush=True)
            input()
            return [Finding("USES", "Go")]
        graph = GraphRuntime(sys.argv[1], extractor=held_up)
        asyncio.run(graph.add(said("I use Go"), "ada"))
        asyncio.run(graph.flush())
        """,
        location,
    )
    assert child.stdout.readline() == "working\n"
    await reopen.forget("ada")
    assert child.communicate("\n") == ("", "")
    await queue(reopen, "hello", user="bob")
    await reopen.flush()
    assert await held(reopen) == set()


def test_start_needs_no_loop_and_the_process_exits_while_an_extractor_is_stuck(spawn):
    child = spawn(
        """
        from shirube import graph
        assert threading.active_count() == 1
        graph.start()
        entered = threading.Event()
        stuck = GraphRuntime(extractor=lambda text: (entered.set(), time.sleep(600)), **FAST)
        asyncio.run(stuck.add(said("anything"), "ada"))
        entered.wait()
        """
    )
    assert (child.communicate(timeout=90), child.returncode) == (("", ""), 0)


def test_a_forked_child_gets_workers_of_its_own(location, spawn):
    child = spawn(
        """
        graph = GraphRuntime(sys.argv[1], extractor="rules", **FAST)
        asyncio.run(graph.add(said("I use Go"), "ada"))
        asyncio.run(graph.flush())
        asyncio.run(graph.stop())
        if os.fork() == 0:
            asyncio.run(graph.add(said("I use Rust"), "ada"))
            while len(asyncio.run(graph.facts("ada"))) < 2:
                time.sleep(0.01)
            os._exit(0)
        print(os.wait()[1], [fact.object for fact in asyncio.run(graph.facts("ada"))])
        """,
        location,
    )
    assert child.communicate(timeout=90)[0] == "0 ['Go', 'Rust']\n"


def test_the_example_runs_with_no_key():
    command = [sys.executable, needs.ROOT / "examples" / "graph.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    sent = done.stdout.partition("next run")[2]
    assert "Shirube USES TypeScript" in sent and "LIVES_IN Porto" in sent
    assert "Lisbon" not in sent and done.stderr == ""


def test_the_specs_example_works_and_the_module_covers_a_file_graph_too(spawn, tmp_path):
    """In a process of its own, because the module reaches every runtime there is."""
    child = spawn(
        """
        from shirube import Agent, create_file_graph, graph
        from shirube.testing import ScriptedProvider
        graph.start()
        provider = ScriptedProvider(lambda request: "Noted.")
        agent = Agent.builder().name("ops").provider(provider).graph(True).build()
        async def main():
            await agent.run("I'm Ada. I work on Project Shirube using TypeScript.", user_id="ada")
            in_file = create_file_graph(sys.argv[1], extract_interval=600)
            await in_file.add(said("I use Go"), "bob")
            await graph.flush()
            print(await graph.context_for("Shirube", "ada"))
            await graph.stop()
            print(await create_file_graph(sys.argv[1]).context_for("Go", "bob"))
            assert graph.stats.processed == 1
        asyncio.run(main())
        """,
        tmp_path / ".shirube-graph.json",
    )
    out, errors = child.communicate(timeout=90)
    assert child.returncode == 0, errors
    assert all(fact in out for fact in ("Ada WORKS_ON Shirube", "USES TypeScript", "USES Go"))
