import asyncio
import gc
import json
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from shirube import Agent
from shirube.testing import call
from tests.support import vendor as fake
from tests.support.agents import scripted


@pytest.fixture
def vendor():
    with fake.FakeVendor() as vendor:
        yield vendor


def python(code, vendor=None, *arguments):
    """The output of a fresh interpreter, which must exit cleanly and in silence."""
    flags = ["-W", "error::ResourceWarning", "-c", textwrap.dedent(code), *arguments]
    environ = vendor.environ if vendor else {}
    done = subprocess.run(
        [sys.executable, *flags], env=environ, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


async def test_run_sync_works_inside_a_running_loop(vendor):
    agent = Agent("a", provider=vendor.provider("chat"))
    assert [agent.run_sync("go").output for _ in range(2)] == [fake.DEFAULT_TEXT] * 2


def test_a_sync_tool_may_run_another_agent():
    inner, _ = scripted(["inner"])

    def delegate():
        return inner.run_sync("go").output

    outer, _ = scripted([call("delegate"), lambda r: r.messages[-1].text], tools=[delegate])
    assert outer.run_sync("go").output == "inner"


def test_one_agent_serves_successive_loops_and_several_threads(vendor, location):
    agent = Agent("a", provider=vendor.provider("responses"), store=location)
    for _ in range(2):
        asyncio.run(agent.run("go", session_id="s"))
    with ThreadPoolExecutor(4) as threads:
        done = list(threads.map(lambda _: agent.run_sync("go", session_id="s"), range(8)))
    assert sorted(len(result.messages) for result in done) == list(range(6, 22, 2))


def test_run_sync_keeps_its_connection(vendor):
    agent = Agent("a", provider=vendor.provider("chat"))
    for _ in range(3):
        agent.run_sync("go")
    assert vendor.connections == 1


def test_importing_and_a_plain_run_start_nothing_and_load_no_extra(vendor):
    report = python(
        """
        import json, sys, threading
        import shirube
        imported = sorted(sys.modules)
        shirube.Agent("a", model="gpt-6-luna").run_sync("Mail ada@example.com")
        print(json.dumps([imported, sorted(sys.modules), threading.active_count()]))
        """,
        vendor,
    )
    imported, after_run, threads = json.loads(report)
    heavy = [
        "mcp",
        "mistralrs",
        "psycopg",
        "redis",
        "temporalio",
        "opentelemetry",
        "starlette",
        "claude_agent_sdk",
        "typer",
        "rich",
        "onnxruntime",
        "genai_prices",
        "cryptography",
        "sqlite3",
        "shirube.mcp",
        "shirube.graph",
    ]
    assert threads == 1 and "aiohttp" not in imported and not set(heavy) & set(after_run)


def test_a_forked_child_gets_its_own_workers_and_connections(vendor, tmp_path):
    report = python(
        """
        import asyncio, os, sys, warnings
        from shirube import Agent
        warnings.simplefilter("ignore", DeprecationWarning)
        agent = Agent("a", model="gpt-6-luna", store=sys.argv[1], graph={"extractor": "rules"})

        def turn(city):
            agent.run_sync(f"I live in {city}.", user_id=city, session_id="s")
            asyncio.run(agent.graph.flush())
            print(asyncio.run(agent.graph.facts(city))[0].object, flush=True)

        turn("Oslo")
        if os.fork() == 0:
            turn("Lima")
            os._exit(0)
        os.wait()
        turn("Rome")
        """,
        vendor,
        str(tmp_path / "store.db"),
    )
    assert report.split() == ["Oslo", "Lima", "Rome"] and vendor.connections == 2


@pytest.mark.parametrize("keep", ["stream = ", ""])
def test_a_program_that_ends_with_a_stream_unread_exits_in_silence(vendor, tmp_path, keep):
    vendor.default = fake.Reply("word " * 200, gap=0.01)
    code = f"""
        import asyncio, sys
        from shirube import Agent
        agent = Agent("a", model="gpt-6-luna", store=sys.argv[1], timeout=8)

        async def main():
            global stream
            {keep}events = agent.run_stream("go", session_id="s").__aiter__()
            async for event in events:
                if event.type == "text.streamed":
                    return print("left")

        asyncio.run(main())
        asyncio.run(main())
        """
    assert python(code, vendor, str(tmp_path / "store.db")).split() == ["left", "left"]


async def test_agents_built_per_request_are_collected(tmp_path):
    async def request(number):
        def local_tool(x: int = 0):
            return number

        tools = [local_tool] if number % 100 == 0 else []
        agent, _ = scripted(["ok"], f"agent {number}", f"Serve {number}.", tools=tools)
        await agent.run("go")
        return weakref.ref(agent)

    async def objects_after(numbers):
        assert not any([(await request(number))() for number in numbers])
        gc.collect()
        return len(gc.get_objects())

    before = await objects_after(range(1000))
    assert await objects_after(range(1000, 10_000)) - before < 2000


async def test_a_dropped_result_frees_its_conversation_with_no_collection():
    class Deps:
        pass

    agent, _ = scripted(lambda request: "ok")
    deps = Deps()
    gc.collect()
    gc.disable()
    try:
        result = await agent.run("I am ada@example.com", deps=deps)
        result.traces[0].data["deps"], held = deps, weakref.ref(deps)
        assert result.events[-1].result is result
        del result, deps
        assert held() is None
    finally:
        gc.enable()
