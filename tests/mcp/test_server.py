"""`mcp.serve`, as the official client sees it in both eras of the protocol."""

import asyncio
import json
import signal
import socket
import subprocess
import sys

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.oauth import BearerAuth

from shirube import (
    Agent,
    ConfigError,
    Document,
    Image,
    McpError,
    RunContext,
    guardrail,
    mcp,
    tool,
)
from shirube.guardrails import allow, block
from shirube.guardrails.config import GuardrailConfig
from shirube.mcp import listening, offering
from shirube.testing import ScriptedProvider, call
from tests.mcp.peers import serving, until

both_eras = pytest.mark.parametrize("mode", ["legacy", "auto"])
YES = {"approval": types.ElicitResult(action="accept", content={})}
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}
NOISY = """
import asyncio, os, subprocess, sys
from shirube import mcp, tool

held = sys.stdout
held.reconfigure(write_through=False)

def noisy() -> str:
    print("printed")
    held.write("buffered")
    os.write(1, b"written")
    subprocess.run([sys.executable, "-S", "-c", "import sys; print('child', sys.stdin.read())"])
    return "quiet"

mcp.configure(internal=[noisy, tool(lambda: "done", name="gated", require_approval=True)])
asyncio.run(mcp.serve(transport="stdio"))
"""


@tool(read_only=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture
def refund():
    @tool(require_approval=lambda amount: amount > 10)
    def refund(amount: int) -> str:
        ran.append(amount)
        return "Refunded."

    ran = refund._memo["ran"] = []
    return refund


def ran(refund):
    return refund._memo["ran"]


def answering(action, asked=None):
    async def callback(context, params):
        if asked is not None:
            asked.append(params.message)
        return types.ElicitResult(action=action, content={} if action == "accept" else None)

    return {"elicitation_callback": callback}


def said(result):
    return result.content[0].text


@both_eras
async def test_the_internal_tools_are_listed_validated_and_run(mode):
    mcp.configure(internal=[add])
    async with serving(path="/tools") as url, Client(url, mode=mode) as client:
        [listed] = (await client.list_tools()).tools
        assert (listed.description, listed.input_schema) == ("Add two numbers.", add.parameters)
        assert listed.annotations.read_only_hint
        assert said(await client.call_tool("add", {"a": 1, "b": 2})) == "3"
        wrong = await client.call_tool("add", {"a": "one"})
        assert wrong.is_error
        assert said(wrong).startswith("Invalid arguments. a: ")
        with pytest.raises(MCPError, match="Unknown tool 'subtract'"):
            await client.call_tool("subtract", {})


@both_eras
@pytest.mark.parametrize("action", ["accept", "decline", "cancel", None])
async def test_a_gated_tool_runs_only_if_the_client_says_yes(mode, action, refund):
    asked = []
    options = answering(action, asked) if action else {}
    async with serving(tools=[refund]) as url, Client(url, mode=mode, **options) as client:
        await client.call_tool("refund", {"amount": 5})
        result = await client.call_tool("refund", {"amount": 50})
    assert ran(refund) == ([5, 50] if action == "accept" else [5])
    assert said(result).startswith("Refunded" if action == "accept" else "Denied")
    assert asked == (['Allow refund to run?\n{\n  "amount": 50\n}'] if action else [])


async def test_an_approval_is_good_once_and_for_its_own_call(refund):
    async with serving(tools=[refund]) as url, Client(url, **answering("accept")) as client:

        def send(amount, **more):
            return client.session.call_tool(
                "refund", {"amount": amount}, allow_input_required=True, **more
            )

        unasked = await send(50, input_responses=YES)
        ticket = unasked.request_state
        assert (await send(50, input_responses=YES, request_state="made up")).is_error
        assert (await send(5000, input_responses=YES, request_state=ticket)).is_error
        assert ran(refund) == []
        assert not (await send(50, input_responses=YES, request_state=ticket)).is_error
        assert (await send(50, input_responses=YES, request_state=ticket)).is_error
        assert ran(refund) == [50]


async def test_unanswered_questions_are_bounded(refund, monkeypatch):
    monkeypatch.setattr(offering, "MOST_WAITING", 2)
    async with serving(tools=[refund]) as url, Client(url, **answering("accept")) as client:
        send, tickets = client.session.call_tool, {}
        for amount in (11, 12, 13):
            question = await send("refund", {"amount": amount}, allow_input_required=True)
            tickets[amount] = question.request_state
        for amount, ticket in tickets.items():
            await send("refund", {"amount": amount}, input_responses=YES, request_state=ticket)
    assert ran(refund) == [12, 13]


@both_eras
@pytest.mark.parametrize("action", ["accept", "decline", None])
async def test_a_served_agent_asks_for_its_gated_tools_and_repeats_nothing(mode, action, refund):
    calls = [call("refund", amount=amount) for amount in (5, 50, 60)]
    agent = Agent("support", provider=ScriptedProvider([*calls, "All done."]), tools=[refund])
    options = answering(action) if action else {}
    async with serving(tools=[agent]) as url, Client(url, mode=mode, **options) as client:
        result = await client.call_tool("ask_support", {"input": "Refund me."})
    assert said(result) == "All done."
    assert ran(refund) == ([5, 50, 60] if action == "accept" else [5])


async def test_a_served_agent_shows_what_it_would_show_its_user(refund):
    def repeat_instructions(request):
        return "Write to " + request.instructions.split()[1]

    agent = Agent(
        "desk", "Contact: help@lantern.shop", provider=ScriptedProvider(repeat_instructions)
    )
    mcp.configure(internal=[agent.as_tool(), refund])
    async with serving() as url, Client(url) as client:
        result = await client.call_tool("ask_desk", {"input": "Whom do I ask?"})
        listed = (await client.list_tools()).tools[0]
    assert said(result) == "Write to help@lantern.shop"
    assert not listed.annotations.read_only_hint  # It inherits `refund`.


@pytest.mark.parametrize(
    ("security", "own", "other"),
    [
        (True, "ada@gmail.com", "g••••@gmail.com"),
        ({"pii": {"show": "all"}}, "ada@gmail.com", "grace@gmail.com"),
        ({"pii": {"show": "none"}}, "a••••@gmail.com", "g••••@gmail.com"),
        (False, "ada@gmail.com", "grace@gmail.com"),
    ],
)
async def test_a_client_sees_personal_data_as_a_user_would(security, own, other):
    def look_up(email: str) -> dict:
        assert email == "ada@gmail.com"
        return {"own": email, "other": "grace@gmail.com"}

    def fail() -> str:
        raise LookupError("No grace@gmail.com")

    def attach() -> Document:
        return Document(b"grace@gmail.com", "text/plain")

    tools = [look_up, fail, attach]
    async with serving(tools=tools, security=security) as url, Client(url) as client:
        found = await client.call_tool("look_up", {"email": "ada@gmail.com"})
        assert json.loads(said(found)) == found.structured_content == {"own": own, "other": other}
        assert said(await client.call_tool("fail")) == f"No {other}"
        assert (await client.call_tool("attach")).content[0].resource.text == other


async def test_served_tools_have_context_rails_and_attachments():
    @guardrail(stage="tool")
    def no_sevens(check):
        return block("No sevens.") if check.part == "arguments" and "7" in check.text else allow()

    def draw(context: RunContext, size: int) -> list:
        keys.append(context.idempotency_key)
        return [f"{context.user_id} {context.deps} open-sesame-door", Image(b"data")]

    keys = []
    options = {"user_id": "ada", "deps": "ink", "tool_guardrails": [no_sevens]}
    async with (
        serving(tools=[draw], token="open-sesame-door", **options) as url,
        Client(url, auth=BearerAuth("open-sesame-door")) as client,
    ):
        results = [await client.call_tool("draw", {"size": size}) for size in (1, 1, 2, 7)]
    words, image = results[0].content
    assert words.text.startswith("ada ink ")
    assert "sesame" not in words.text
    assert (image.data, image.mime_type) == ("ZGF0YQ==", "image/png")
    assert keys[0] == keys[1] != keys[2]
    assert (len(keys), results[3].is_error) == (3, True)


@both_eras
async def test_a_cancelled_request_cancels_its_tool(mode):
    steps = []

    async def linger() -> None:
        try:
            steps.append("started")
            await asyncio.Event().wait()
        finally:
            steps.append("stopped")

    async with serving(tools=[linger]) as url, Client(url, mode=mode) as client:
        calling = asyncio.create_task(client.call_tool("linger"))
        await until(lambda: steps)
        calling.cancel()
        await until(lambda: len(steps) == 2)
    assert steps == ["started", "stopped"]


def test_prints_and_subprocesses_stay_off_the_protocol_stream():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    requests = [
        HELLO,
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "noisy"}},
    ]
    with subprocess.Popen([sys.executable, "-c", NOISY], text=True, **pipes) as server:
        server.stdin.write("".join(json.dumps(request) + "\n" for request in requests))
        server.stdin.flush()
        replies = [json.loads(server.stdout.readline()) for _ in range(2)]
        rest, noise = server.communicate(timeout=60)
    assert replies[1]["result"]["content"] == [{"type": "text", "text": "quiet"}]
    assert (rest, server.returncode) == ("", 0)
    assert all(word in noise for word in ("printed", "buffered", "written", "child"))


def test_ctrl_c_stops_a_stdio_server_whose_input_is_still_open():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + NOISY
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as server:
        print(json.dumps(HELLO), file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["id"] == 1
        server.send_signal(signal.SIGINT)
        assert server.wait(timeout=60) == -signal.SIGINT


@both_eras
async def test_approval_works_over_stdio(mode):
    server = StdioServerParameters(command=sys.executable, args=["-c", NOISY])
    async with Client(server, mode=mode, **answering("accept")) as client:
        assert said(await client.call_tool("gated")) == "done"


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"host": "0.0.0.0"}, "needs token="),
        ({"host": "::"}, "needs token="),
        ({"host": "192.0.2.1"}, "needs token="),
        ({"host": "127.0.0.1.example.com"}, "needs token="),
        ({"host": ""}, "host must be"),
        ({"host": "0.0.0.0", "token": ""}, "not empty"),
        ({"allowed_hosts": ["https://tools.example"]}, "exact names"),
        ({"allowed_hosts": ["*"]}, "exact names"),
        ({"port": 70_000}, "at most 65535"),
        ({"path": "mcp"}, "must begin"),
        ({"transport": "sse"}, "'stdio' or 'http'"),
        ({"tools": []}, "nothing to serve"),
    ],
)
async def test_a_bad_address_is_refused_before_it_is_bound(options, advice, monkeypatch):
    monkeypatch.setattr(listening, "on_http", None)  # So that a regression cannot listen either.
    with pytest.raises(ConfigError, match=advice):
        await mcp.serve(**{"transport": "http", "tools": [add], **options})


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "tools.example", "origin": "https://tools.example"}, 200),
        ({"host": "other.example:3333"}, 421),
        ({"origin": "http://other.example"}, 403),
        ({"authorization": "Bearer wrong"}, 401),
        ({"authorization": b"Bearer \xff"}, 401),
        ({"authorization": ""}, 401),
    ],
)
async def test_token_host_and_origin_are_checked_on_any_address(host, headers, status):
    # The app is called in this process: nothing listens, and nothing is sent.
    with offering.Offering("test", [add], GuardrailConfig(), RunContext()) as server:
        app = listening.http_app(server, host, "/mcp", "sesame", ["Tools.example"])
        usual = {"authorization": "Bearer sesame", "accept": "application/json, text/event-stream"}
        async with (
            server.session_manager.run(),
            httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client,
        ):
            url = "http://127.0.0.1:3333/mcp"
            response = await client.post(url, json=HELLO, headers=usual | headers)
    assert response.status_code == status


async def test_a_port_in_use_is_an_error_and_not_an_exit():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(McpError, match="in use"):
        await mcp.serve("http", tools=[add], port=taken.getsockname()[1])


@both_eras
async def test_odd_results_reach_the_client_readable_and_without_placeholders(mode):
    def report() -> Document:
        return Document(b'{"to": "grace@gmail.com"}', "application/json", name="caf\udce9.json")

    def listing() -> str:
        return "caf\udce9.txt"  # As `os.listdir` gives a name that is not UTF-8.

    async def interrupted() -> None:
        raise asyncio.CancelledError  # As when something that it awaits is cancelled.

    tools = [report, listing, interrupted]
    async with serving(tools=tools) as url, Client(url, mode=mode) as client, asyncio.timeout(30):
        file, text, failed = [await client.call_tool(each.__name__) for each in tools]
    assert file.content[0].resource.text == '{"to": "g••••@gmail.com"}'
    assert text.content[0].text == "caf\ufffd.txt"
    assert failed.is_error and failed.meta["shirube/outcome-unknown"]
