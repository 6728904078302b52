"""The client over HTTP: against Shirube's own server, and an older kind that has sessions."""

import asyncio
import socket
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from mcp.client.oauth import BearerAuth

from shirube import McpError, McpServer, OutcomeUnknownError, tool
from shirube.testing import call
from tests.mcp.peers import free_port, offered, outcomes, serving

PAY = call("old__pay")


def add(a: int, b: int) -> dict:
    """Add."""
    return {"sum": a + b}


class Old:
    """`trouble` holds what befalls each coming call, after it has run."""

    def __init__(self):
        self.session = self.initialised = self.ran = 0
        self.trouble, self.forgets_always = [], False

    async def handle(self, request):
        body = await request.json()
        headers, method = {}, body["method"]
        if method == "initialize":
            self.initialised += 1
            self.session = headers["mcp-session-id"] = str(self.initialised)
            about = {"name": "old", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about}
        elif request.headers.get("mcp-session-id") != self.session:
            return web.Response(status=404 if "mcp-session-id" in request.headers else 400)
        elif "id" not in body:
            return web.Response(status=202)
        elif method == "tools/list":
            result = {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}
        elif self.forgets_always:
            return web.Response(status=404)
        else:
            self.ran += 1
            if self.trouble:
                return await self.misbehave(request, self.trouble.pop())
            result = {"content": [{"type": "text", "text": "Paid."}]}
        reply = {"jsonrpc": "2.0", "id": body["id"], "result": result}
        return web.json_response(reply, headers=headers)

    async def misbehave(self, request, trouble):
        if isinstance(trouble, int):
            return web.Response(status=trouble)
        if trouble == "page":
            return web.Response(text="<p>Please wait", content_type="text/html")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        if trouble != "hang up":
            await response.prepare(request)
            await response.write(b"id: 1\nretry: 10\ndata: \n\n" if trouble == "die" else b":\n\n")
        if trouble == "die":
            await self.site.stop()
        request.transport.close()
        return response


@pytest.fixture
async def old():
    peer, app = Old(), web.Application()
    app.router.add_post("/mcp", peer.handle)
    async with TestServer(app, host="127.0.0.1") as listening:
        [peer.site] = listening.runner.sites
        peer.server = McpServer("old", url=str(listening.make_url("/mcp")))
        yield peer


async def test_a_forgotten_session_is_initialised_once_for_all_its_calls(old):
    def restart_then_pay(_):
        old.session = "forgotten"
        return [PAY, PAY, PAY]

    events = await outcomes(restart_then_pay, mcp=[old.server])
    assert [event.result for event in events] == ["Paid."] * 3
    assert (old.initialised, old.ran) == (2, 3)


async def test_it_is_initialised_again_only_once(old):
    old.forgets_always = True
    [event] = await outcomes(PAY, mcp=[old.server])
    assert (event.status, old.initialised) == ("error", 2)


@pytest.mark.parametrize("trouble", ["hang up", "cut the stream", "die", "page", 202, 502, 504])
async def test_a_call_that_may_have_run_is_never_resent(old, trouble):
    old.trouble = [trouble]
    events = await outcomes(PAY, PAY, mcp=[old.server])
    assert ([event.status for event in events], old.ran) == (["unknown", "denied"], 1)


@pytest.mark.parametrize("status", [400, 401, 429])
async def test_a_refused_call_is_not_in_doubt(old, status):
    old.trouble = [status]
    refused, paid = await outcomes(PAY, PAY, mcp=[old.server])
    assert (refused.status, paid.status) == ("error", "ok")
    assert f"HTTP {status}" in refused.result


async def test_a_server_that_is_down_gives_an_error_and_works_once_it_is_back():
    port = free_port()
    first, second = serving(port, tools=[add]), serving(port, tools=[add])
    server, sum_up = McpServer("own", url=await first.__aenter__()), call("own__add", a=1, b=2)

    async def stop(_):
        await first.__aexit__(None, None, None)
        return sum_up

    async def start(_):
        await second.__aenter__()
        return sum_up

    events = await outcomes(sum_up, stop, start, mcp=[server])
    await second.__aexit__(None, None, None)
    assert [event.status for event in events] == ["ok", "error", "ok"]
    assert events[2].result == '{"sum":3}'


async def test_a_program_that_never_closes_its_connection_exits_quietly(old):
    code = f"""
import shirube
from shirube.testing import ScriptedProvider, call
provider = ScriptedProvider([call("old__pay"), "Done."])
servers = [shirube.McpServer("old", url={old.server.url!r})]
print(shirube.Agent("a", provider=provider, mcp=servers).run_sync("Go.").output)
"""
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    program = await asyncio.create_subprocess_exec(sys.executable, "-c", code, **pipes)
    assert ((await program.communicate())[0], old.ran) == (b"Done.\n", 1)


async def test_a_token_goes_as_text_as_a_header_or_as_an_auth_object():
    async with serving(tools=[add], token="open-sesame") as url:
        for way in (
            {"auth": "open-sesame"},
            {"headers": {"authorization": "Bearer open-sesame"}},
            {"auth": BearerAuth("open-sesame")},
        ):
            assert list(await offered(mcp=[McpServer("own", url=url, **way)])) == ["own__add"]
        for way in ({}, {"auth": "wrong"}, {"auth": BearerAuth("wrong")}):
            with pytest.raises(McpError, match="'own'.* auth="):
                await offered(mcp=[McpServer("own", url=url, **way)])
        with pytest.raises(McpError, match="HTTP 404.*streamable HTTP endpoint"):
            await offered(mcp=[McpServer("own", url=url + "x", auth="open-sesame")])


async def test_an_address_where_nothing_listens_fails_at_once():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        server = McpServer("gone", url=f"http://127.0.0.1:{reserved.getsockname()[1]}/mcp")
        with pytest.raises(McpError, match="'gone' could not be reached"):
            await offered(mcp=[server])


async def test_calls_share_a_connection_in_parallel():
    everyone = asyncio.Barrier(20)

    async def meet(number: int) -> int:
        await everyone.wait()
        return number

    async with serving(tools=[meet]) as url:
        calls = [call("own__meet", number=number) for number in range(20)]
        events = await outcomes(calls, mcp=[McpServer("own", url=url)])
    assert {event.call_id: event.result for event in events} == {
        f"call_{number + 1}": str(number) for number in range(20)
    }


async def test_a_doubt_crosses_from_shirube_to_shirube():
    def pay() -> str:
        raise OutcomeUnknownError("the bank hung up.")

    async with serving(tools=[pay]) as url:
        [event] = await outcomes(call("own__pay"), mcp=[McpServer("own", url=url)])
    assert event.status == "unknown"
    assert event.result == '{"error": "Outcome unknown: the bank hung up."}'


@pytest.mark.parametrize(
    ("on_elicit", "status"),
    [
        (None, "error"),
        (lambda message, schema: "add" in message, "ok"),
        (lambda message, schema: None, "error"),
        (lambda message, schema: "no", "error"),
        (lambda message, schema: 1 / 0, "error"),
    ],
)
async def test_on_elicit_answers_the_questions_of_a_server(on_elicit, status):
    async with serving(tools=[tool(add, require_approval=True)]) as url:
        server = McpServer("own", url=url, on_elicit=on_elicit)
        [event] = await outcomes(call("own__add", a=1, b=2), mcp=[server])
    assert event.status == status
