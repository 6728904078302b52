"""Getting a server's tools: when they are odd, when they change, and behind a login."""

import asyncio
import sys
import textwrap

import httpx2
import pytest

from shirube import Agent, McpError, McpServer
from shirube.testing import ScriptedProvider, call
from tests.mcp.peers import Plain, offered, outcomes, serving


async def test_an_odd_definition_spoils_no_other_tool(tmp_path, caplog):
    plain = Plain(tmp_path, "plain", "odd")
    names = {name.removeprefix("plain__") for name in await offered(mcp=[plain.server])}
    assert {"echo", "empty", "bare", "untyped", "output"} <= names
    assert not names & {"array", "required", "property"} and "'array' is left out" in caplog.text

    await outcomes(call("plain__empty"), call("plain__untyped", n="4"), mcp=[plain.server])
    assert plain.noted("call") == [["empty", {}], ["untyped", {"n": 4}]]


async def test_a_change_announced_to_subscribers_reaches_the_next_run():
    source = """
        from mcp.server.mcpserver import Context, MCPServer

        server = MCPServer("growing")

        @server.tool()
        async def grow(context: Context) -> str:
            server.add_tool(lambda: "new", name="grown")
            await context.notify_tools_changed()
            return context.request_context.protocol_version

        server.run()
    """
    server = McpServer("s", command=sys.executable, args=["-c", textwrap.dedent(source)])
    model = ScriptedProvider([call("s__grow"), *["Done."] * 200])
    async with Agent("a", provider=model, mcp=[server]) as agent, asyncio.timeout(50):
        await agent.run("Go.")
        assert "2026-07-28" in model.requests[1].messages[-1].text
        while "s__grown" not in [each.name for each in model.requests[-1].tools]:
            await asyncio.sleep(0.02)
            await agent.run("Go.")


class SlowLogin(httpx2.Auth):
    def __init__(self, seconds):
        self.seconds, self.token = seconds, "none"

    async def async_auth_flow(self, request):
        request.headers["Authorization"] = f"Bearer {self.token}"
        if (yield request).status_code == 401:
            await asyncio.sleep(self.seconds)
            self.token = "open-sesame"
            request.headers["Authorization"] = f"Bearer {self.token}"
            yield request


async def test_a_login_may_take_longer_than_connect_timeout():
    def ping(): ...

    async with serving(tools=[ping], token="open-sesame") as url:
        server = McpServer("own", url=url, auth=SlowLogin(2.2), connect_timeout=2)
        assert list(await offered(mcp=[server])) == ["own__ping"]


async def test_a_silent_server_with_a_login_still_times_out():
    held = []
    async with await asyncio.start_server(lambda _, w: held.append(w), "127.0.0.1") as silent:
        url = f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}/mcp"
        server = McpServer("own", url=url, auth=SlowLogin(0), connect_timeout=0.3)
        with pytest.raises(McpError, match="did not answer in 0.3 s"):
            await offered(mcp=[server])
        for writer in held:
            writer.close()
