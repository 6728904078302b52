"""Servers to talk to, and a short way to make an agent call them."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from shirube import Agent, McpServer, mcp
from shirube.testing import ScriptedProvider
from tests.support import needs

HERE = Path(__file__).parent
PACKAGES = needs.ROOT / "tests/node/node_modules"


class Plain:
    """`plain_server.py`, and what it has noted."""

    def __init__(self, folder, name="plain", *quirks, **options):
        self.journal = folder / f"{len(list(folder.glob('*.log')))}.log"
        self.journal.touch()
        args = ["-S", str(HERE / "plain_server.py"), str(self.journal), *quirks]
        self.fields = {"name": name, "command": sys.executable, "args": args, **options}
        self.server = McpServer(**self.fields)

    def noted(self, kind):
        lines = map(json.loads, self.journal.read_text().splitlines())
        return [line[1:] for line in lines if line[0] == kind]

    @property
    def calls(self):
        return [name for name, _ in self.noted("call")]

    @property
    def started(self):
        return [pid for [pid] in self.noted("process")]

    @property
    def running(self):
        return [pid for pid in self.started if alive(pid)]

    def let_go(self):
        self.journal.with_suffix(".go").touch()


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        if Path("/proc/self").exists():
            return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def agent_calling(*calls, **options):
    """An agent that makes `calls`, one a turn, and then answers. Also gives its provider."""
    provider = ScriptedProvider([*calls, "Done."])
    return Agent("tester", provider=provider, max_turns=50, **options), provider


async def outcomes(*calls, prompt="Go.", approval=None, **options):
    """The `tool.completed` events of a run that makes `calls`."""
    agent, _ = agent_calling(*calls, **options)
    result = await agent.run(prompt, approval=approval)
    return [event for event in result.events if event.type == "tool.completed"]


async def offered(**options):
    """The tools that an agent's model is told about, by name."""
    agent, provider = agent_calling(**options)
    await agent.run("Go.")
    return {schema.name: schema for schema in provider.requests[0].tools}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@asynccontextmanager
async def serving(port=None, **options):
    """`mcp.serve` over HTTP on loopback. Gives its URL."""
    port = port or free_port()
    task = asyncio.create_task(mcp.serve("http", port=port, **options))

    def listening():
        with socket.socket() as probe:
            return task.result() if task.done() else probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        await until(listening)
        yield f"http://127.0.0.1:{port}{options.get('path', '/mcp')}"
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def node_script(package, least_node=20):
    """The command that runs an npm package of tests/node."""
    return [node_with(package, least_node), str(PACKAGES / package / "dist/index.js")]


def node_with(package, least_node=20):
    if not (PACKAGES / package).exists():
        pytest.skip("needs `npm install --ignore-scripts --prefix tests/node`")
    node = needs.program("node")
    version = subprocess.run([node, "--version"], capture_output=True, text=True).stdout
    if int(version[1:].partition(".")[0]) < least_node:
        pytest.skip(f"needs Node {least_node} on PATH")
    return node
