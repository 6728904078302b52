"""`shirube serve`, `shirube mcp serve` and `shirube studio`, each with a real client."""

import asyncio
import re
import signal
import socket

import aiohttp
import pytest
from mcp import Client, StdioServerParameters

from shirube import Agent, McpServer
from shirube.testing import ScriptedProvider, call
from tests.cli.program import PROGRAM, refunds, refusal, started


def address(stream):
    return re.search(r"http://127\.0\.0\.1:\S+", stream.readline())[0]


def stop(process):
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate()
    assert process.returncode == 0 and "Traceback" not in errors
    return errors


async def test_serve_answers_those_whom_auth_admits():
    with started("serve", "shop.py", "--port", "0", "--auth", "shop.py:auth") as process:
        url, body = f"{address(process.stderr)}/runs", {"prompt": "Hello"}
        async with aiohttp.ClientSession() as http:
            assert (await http.post(url, json=body)).status == 401
            reply = await http.post(url, json=body, headers={"Authorization": "Bearer key"})
            assert (await reply.json())["output"] == "Echo: Hello"
        assert '"POST /runs HTTP/1.1" 200' in stop(process)


async def test_a_second_ctrl_c_ends_the_runs_under_way_at_once(agent):
    with started("serve", "shop.py", "--port", "0") as process:
        url = address(process.stderr)
        async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout(20)) as http:
            reply = await http.post("/runs/stream", json={"prompt": "wait"})
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            with pytest.raises(aiohttp.ClientError):  # Two signals at once would count as one.
                while True:
                    await http.get("/health", headers={"Connection": "close"})
            await asyncio.to_thread(stop, process)
            assert "shutting_down" in await reply.text()
    assert [run.status for run in await agent.store.runs.list()] == ["cancelled"]


def test_a_taken_port_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "already in use" in refusal("serve", "shop.py", "--port", port, code=1)


def test_a_broken_store_is_one_line_before_anything_is_served(folder):
    (folder / "shop.db").write_text("This is no database. " * 10)
    assert "not a SQLite file" in refusal("serve", "shop.py", "--port", "0", code=1)


def test_other_machines_are_not_served_without_a_way_to_tell_who_calls():
    assert "needs --auth" in refusal("serve", "missing.py", "--host", "0.0.0.0")
    over_http = "--transport", "http", "--host", "0.0.0.0"
    assert "SHIRUBE_MCP_TOKEN" in refusal("mcp", "serve", "missing.py", *over_http)


@pytest.mark.parametrize(
    ("name", "tool", "arguments", "answer"),
    [
        ("shop.py", "ask_shop", {"input": "Hello"}, "Echo: Hello"),
        ("shop.py:TOOLS", "noisy", {}, "made noise"),
        ("mcp.py", "look_up", {"text": "it"}, "found it"),
    ],
)
async def test_mcp_over_stdio_offers_an_agent_or_tools(folder, name, tool, arguments, answer):
    (folder / "mcp.py").write_text(
        "import shirube, shop\nprint('Loading')\nshirube.mcp.configure(internal=[shop.look_up])"
    )
    server = StdioServerParameters(command=PROGRAM, args=["mcp", "serve", name], cwd=folder)
    async with Client(server) as client:
        assert (await client.call_tool(tool, arguments)).content[0].text == answer


async def test_mcp_over_http_takes_its_token_from_the_environment():
    words = "mcp", "serve", "shop.py:look_up", "--transport", "http", "--port", "0"
    with started(*words, SHIRUBE_MCP_TOKEN="sesame") as process:
        url = address(process.stderr)
        async with aiohttp.ClientSession() as http:
            assert (await http.post(url, json={})).status == 401
        server = McpServer("shop", url=url, headers={"Authorization": "Bearer sesame"})
        model = ScriptedProvider(
            [lambda sent: call(sent.tools[0].name, text="it"), lambda sent: sent.messages[-1].text]
        )
        async with Agent("client", provider=model, mcp=[server]) as client:
            assert "found it" in (await client.run("Look it up")).output
        stop(process)


@pytest.mark.parametrize("subject", ["shop.py", "--store=shop.db"])
async def test_the_studio_opens_on_an_agent_or_a_store(agent, subject):
    result = await agent.run("Hello")
    with started("studio", subject, "--no-browser") as process:
        url, token = address(process.stdout).split("?token=")
        async with aiohttp.ClientSession() as http:
            assert (await http.get(url)).content_type == "text/html"
            runs = await http.get(f"{url}api/runs", headers={"Authorization": f"Bearer {token}"})
            assert result.run_id in await runs.text()
        stop(process)


async def test_a_call_approved_in_the_studio_gets_the_deps(agent):
    [request] = (await agent.run("refund 9", approval="defer")).approvals
    assert "--deps is for an agent" in refusal("studio", "--store=shop.db", "--deps=shop.py:DEPS")
    with started("studio", "shop.py", "--deps", "shop.py:DEPS", "--no-browser") as process:
        url, token = address(process.stdout).split("?token=")
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as http:
            reply = await http.post(f"{url}api/decide", json={"id": request.id, "approved": True})
            await reply.read()
    assert refunds() == ["9 with-deps"]
