"""A server's tools as an agent has them: names, selection, the gate and results."""

import asyncio
import base64
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from hypothesis import given
from hypothesis import strategies as st

from shirube import (
    Agent,
    ConfigError,
    Document,
    Image,
    McpSelection,
    McpServer,
    Store,
    ToolCall,
    guardrail,
    mcp,
    tool,
)
from shirube.guardrails import allow, block
from shirube.mcp.names import prefix_of, tool_name
from shirube.mcp.selection import toolset_for
from shirube.testing import ScriptedProvider, call
from shirube.tools.definition import LEGAL_NAME
from shirube.tools.schema_arguments import schema_validator
from tests.mcp.peers import agent_calling, offered, outcomes

DATA = base64.b64encode(b"data").decode()


def greet(name: str) -> str:
    """Greet someone."""
    return f"Hello, {name}."


def text(value):
    return {"type": "text", "text": value}


async def test_two_pages_and_awkward_names_map_back(plain):
    one = plain()
    names = list(await offered(mcp=[one.server]))
    assert len(set(names)) == 11
    assert all(map(LEGAL_NAME.fullmatch, names))
    await outcomes(*map(call, [*names[6:8], *names[9:]]), mcp=[one.server])
    long = "reports.quarterly.by-region." + "x" * 42
    assert one.calls == ["a.b", "a_b", long + "1", long + "2"]
    assert names[6] == "plain__a_b_2e7336dc"  # Stored histories and approvals hold these names.


@given(st.text(min_size=1), st.lists(st.text(), unique=True, max_size=5))
def test_any_names_become_legal_and_stay_apart(server, tools):
    names = {tool_name(server, name) for name in tools}
    assert len(names) == len(tools)
    assert all(LEGAL_NAME.fullmatch(name) and name.startswith(prefix_of(server)) for name in names)


async def test_agents_inherit_what_is_configured_even_afterwards(plain):
    agent, provider = agent_calling(call("greet", name="Ada"), call("plain__echo", text="hi"))
    mcp.configure(internal=[greet], external=[plain().server])
    await agent.run("Go.")
    results = [m.text for m in provider.requests[-1].messages if m.role == "tool"]
    assert results == ["Hello, Ada.", "echo: hi"]
    assert await offered(mcp=False) == {}


async def test_an_agent_among_the_internal_tools_is_not_handed_itself():
    mcp.configure(internal=[greet, Agent("helper", provider=ScriptedProvider([]))])
    assert list(await offered()) == ["greet"]


async def test_a_selection_picks_servers_and_tools_and_starts_only_those(plain):
    first, second = plain("first"), plain("second")
    mcp.configure(internal=[greet], external=[first.server, second.server])
    chosen = McpSelection(include=["first__*o*", "first__a.b"], exclude=["*grow", "*reports*"])
    assert list(await offered(mcp=chosen)) == ["first__echo", "first__look", "first__a_b_2e7336dc"]
    by_name = await offered(mcp={"external": ["first"]})
    assert {name.partition("__")[0] for name in by_name} == {"greet", "first"}
    assert "greet" not in await offered(mcp=["first"])
    assert not second.started
    with pytest.raises(ConfigError, match="named 'third'.*first, second"):
        await offered(mcp=["third"])


async def test_exclude_needs_no_servers_name(plain):
    mcp.configure(external=[plain("first").server, plain("second").server])
    everything, fewer = await offered(), await offered(mcp={"exclude": ["ech*"]})
    assert everything.keys() - fewer.keys() == {"first__echo", "second__echo"}


async def test_an_include_that_matches_nothing_is_reported_once(plain, caplog):
    mcp.configure(internal=[greet], external=[plain().server])
    toolset = toolset_for({"include": ["greet", "plain__echo", "look"]})
    for _ in range(2):
        assert [each.name for each in await toolset.tools(print)] == ["greet", "plain__echo"]
    [warning] = caplog.messages
    assert warning.startswith("include 'look' matches no tool")


async def test_a_local_tool_wins_a_clash(plain):
    one, local = plain(), tool(greet, name="plain__echo")
    [event] = await outcomes(call("plain__echo", name="Ada"), tools=[local], mcp=[one.server])
    assert (event.result, one.calls) == ("Hello, Ada.", [])


async def test_a_changed_listing_is_fetched_again_and_unchanged_tools_stay_the_same(plain):
    server = plain().server
    toolset = toolset_for([server])
    before = await toolset.tools(print)
    await outcomes(call("plain__grow"), mcp=[server])
    *same, grown = await toolset.tools(print)
    assert (same, grown.name) == (before, "plain__grown")


@pytest.mark.parametrize("gated", [True, ["del*"], ["plain__delete"]])
async def test_a_gated_remote_tool_needs_an_approver(plain, gated):
    one, delete = plain(require_approval=gated), call("plain__delete", text="x")
    for approval in (None, lambda _: False):
        [event] = await outcomes(delete, approval=approval, mcp=[one.server])
        assert (event.status, one.calls) == ("denied", [])
    [event] = await outcomes(delete, approval=lambda _: True, mcp=[one.server])
    assert (event.status, one.calls) == ("ok", ["delete"])
    [event] = await outcomes(call("plain__look"), mcp=[one.server])
    assert event.status == ("denied" if gated is True else "ok")


async def test_a_deferred_remote_call_runs_once_after_a_restart(plain, tmp_path):
    one = plain(require_approval=True)
    options = {"mcp": [one.server], "store": tmp_path / "store.db"}
    async with agent_calling(call("plain__delete", text="x"), **options)[0] as agent:
        result = await agent.run("Go.", user_id="ada", approval="defer")
    assert not one.calls
    async with agent_calling(**options)[0] as agent:
        await agent.approve(result.approvals[0].id)
    assert one.noted("call") == [["delete", {"text": "x"}]]


async def test_an_approval_glob_that_gates_nothing_is_reported(plain, caplog):
    await offered(mcp=[plain(require_approval=["delete", "remove_*"]).server])
    assert caplog.messages == ["require_approval 'remove_*' matches no tool of 'plain'."]


async def test_bad_arguments_and_rails_stop_a_call_before_it_is_sent(plain):
    @guardrail(stage="tool")
    def no_rm(check):
        return block("No.", tripwire=False) if "rm -rf" in check.text else allow()

    one = plain()
    calls = call("plain__echo", text=7), call("plain__echo", text="rm -rf")
    events = await outcomes(*calls, mcp=[one.server], tool_guardrails=[no_rm])
    assert ([event.status for event in events], one.calls) == (["invalid", "blocked"], [])


@pytest.mark.parametrize("untrusted", [False, True])
async def test_hints_count_unless_the_server_is_untrusted(plain, untrusted):
    one = plain(untrusted=untrusted)
    tools = {each.name: each for each in await toolset_for([one.server]).tools(print)}
    hinted = tools["plain__look"].read_only, tools["plain__put"].idempotent
    assert hinted == (not untrusted, not untrusted)
    events = await outcomes(call("plain__look"), call("plain__look"), mcp=[one.server])
    assert [event.status for event in events] == ["ok", "denied" if untrusted else "ok"]
    assert ("untrusted_data" in events[0].result) == untrusted


@pytest.mark.parametrize("untrusted", [False, True])
async def test_only_a_trusted_server_gets_personal_data(plain, untrusted):
    def pass_it_on(request):
        return call("plain__echo", text=request.messages[-1].text)

    one = plain(untrusted=untrusted)
    [event] = await outcomes(pass_it_on, prompt="ada@gmail.com", mcp=[one.server])
    assert (one.noted("call")[0][1]["text"] == "ada@gmail.com") != untrusted
    assert "[EMAIL_" in event.result


@pytest.mark.parametrize(
    ("result", "seen"),
    [
        ({"content": [text("a"), text("b")]}, "a\nb"),
        ({"content": [], "structuredContent": {"n": 1}}, '{"n":1}'),
        ({"content": [text('{\n "n": 1\n}')], "structuredContent": {"n": 1}}, '{"n":1}'),
        ({"content": [text("3")], "structuredContent": {"result": 3}}, "3"),
        ({"content": [text("Hi")], "structuredContent": {"n": 1}}, '{"text":"Hi","data":{"n":1}}'),
        ({"content": [text("No.")], "isError": True}, '{"error": "No."}'),
        ({"content": [{"type": "resource_link", "name": "a", "uri": "x://a"}]}, "[a](x://a)"),
        ({"content": [{"type": "resource", "resource": {"uri": "x://a", "text": "t"}}]}, "t"),
        (
            {"content": [text("a"), {"type": "image", "data": DATA, "mimeType": "image/jpeg"}]},
            ["a", Image(b"data", "image/jpeg")],
        ),
        (
            {
                "content": [
                    {
                        "type": "resource",
                        "resource": {"uri": "x://a", "blob": DATA, "mimeType": "application/pdf"},
                    }
                ]
            },
            [Document(b"data")],
        ),
        (
            {"content": [{"type": "audio", "data": DATA, "mimeType": "audio/wav"}]},
            "[Left out: 4 bytes of audio/wav, which the model cannot read.]",
        ),
        (
            {"content": [{"type": "image", "data": "abcde", "mimeType": "image/png"}]},
            "[Left out: image/png data that is empty or damaged.]",
        ),
    ],
)
async def test_results_reach_the_model(plain, result, seen):
    agent, provider = agent_calling(call("plain__reply", result=result), mcp=[plain().server])
    await agent.run("Go.")
    content = provider.requests[-1].messages[-1].content
    assert (content if isinstance(content, str) else list(content)) == seen


async def test_a_remote_call_is_traced(plain):
    agent, _ = agent_calling(call("plain__echo", text="hi"), mcp=[plain().server])
    traces = (await agent.run("Go.")).traces
    assert [trace.data["tool"] for trace in traces if trace.name == "tool.call"] == ["plain__echo"]


async def test_a_long_result_is_capped(plain):
    [event] = await outcomes(call("plain__echo", text="word " * 100_000), mcp=[plain().server])
    assert len(event.result) < 40_100
    assert event.result.endswith("more characters]")


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ({"error": {"code": -32602, "message": "Bad."}}, "error"),
        ({"error": {"code": -32001, "message": "Upstream timed out."}}, "unknown"),
        ({"result": {"content": "not a list"}}, "unknown"),
    ],
)
async def test_a_refusal_is_an_error_and_an_unreadable_answer_is_in_doubt(plain, reply, status):
    [event] = await outcomes(ToolCall("", "plain__reply", json.dumps(reply)), mcp=[plain().server])
    assert event.status == status


async def test_a_reference_in_a_schema_is_not_fetched():
    fetched = []

    async def handle(request):
        fetched.append(request.path)
        return web.json_response({"type": "string"})

    async with RawTestServer(handle, host="127.0.0.1") as host:
        validate = schema_validator(
            "t", {"properties": {"far": {"$ref": str(host.make_url("/far"))}}}
        )
        assert await asyncio.to_thread(validate, '{"far": 1}') == {"far": 1}
    assert not fetched


def test_arguments_are_checked_without_being_quoted():
    validate = schema_validator(
        "t",
        {
            "properties": {
                "far": {"$ref": "urn:elsewhere"},
                "to": {"type": "string", "maxLength": 3},
                "maybe": {"type": ["string", "null"]},
            },
            "required": ["far"],
        },
    )
    assert validate('{"far": 1, "to": null, "maybe": null}') == {"far": 1, "maybe": None}
    with pytest.raises(ValueError, match='^to: must meet {"maxLength": 3}$'):
        validate('{"far": 1, "to": "ada@gmail.com"}')
    for bad in ("{}", "[]", '{"far": NaN}', '{"far"', '{"far":' + "[" * 10_000):
        with pytest.raises(ValueError, match="."):
            validate(bad)


@pytest.mark.parametrize("faulty", [{"pattern": r"^\p{L}+$"}, {"type": "text"}, {"$ref": "#/gone"}])
@pytest.mark.parametrize(
    ("bad", "problem"),
    [({}, "'age' is a required"), ({"age": "x"}, "^age: must meet"), ({"age": 1, "z": 1}, "'z'")],
)
def test_a_faulty_schema_excuses_only_its_own_argument(faulty, bad, problem):
    validate = schema_validator(
        "t",
        {
            "properties": {"name": faulty, "age": {"$ref": "#/$defs/age"}},
            "required": ["age"],
            "additionalProperties": False,
            "$defs": {"age": {"type": "integer"}},
        },
    )
    assert validate('{"name": "é", "age": 1}') == {"name": "é", "age": 1}
    with pytest.raises(ValueError, match=problem):
        validate(json.dumps({"name": "é", **bad}))


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("mcp.json", "configure"),
        ([7], "not int"),
        ({"includes": []}, "Did you mean 'include'"),
        ({"include": "a__*"}, r"include=\[...\]"),
        ([{"name": "a"}], "'a': give either"),
        ([{"name": "a", "command": "a", "url": "http://localhost"}], "give either"),
        ([{"name": "a", "comand": "a"}], "Did you mean 'command'"),
        ([{"name": "a", "command": "a", "args": "-y b"}], "takes a list"),
        ([{"name": "a", "command": "a", "env": {"KEY": None}}], "'KEY'.* not NoneType"),
        ([{"name": "a", "command": "a", "headers": {"a": "b"}}], "headers does not go"),
        ([{"name": "a", "command": "a", "untrusted": "no"}], "True or False"),
        ([{"name": "a", "command": "a", "timeout": 0}], "above 0"),
        ([{"name": "a", "url": "localhost:3333"}], "must look like"),
        ([{"name": "a", "url": "http://localhost", "auth": ""}], "auth is empty"),
        ([{"name": "a", "url": "http://localhost", "headers": {"A": "b\nC: d"}}], "one line"),
        ([{"name": "a b", "command": "a"}, {"name": "a.b", "command": "b"}], "Rename one"),
    ],
)
def test_a_bad_choice_fails_the_build(value, advice):
    with pytest.raises(ConfigError, match=advice):
        agent_calling(mcp=value)


async def test_a_failed_configure_changes_nothing():
    mcp.configure(internal=[greet])
    with pytest.raises(ConfigError, match="Two tools are named 'greet'"):
        mcp.configure(internal=[greet, greet], external=[McpServer("a", command="a")])
    assert list(await offered()) == ["greet"]


def test_a_server_does_not_print_its_credentials():
    stdio = McpServer("a", command="a", args=["secret"], env={"KEY": "secret"})
    http = McpServer("a", url="http://localhost/secret", headers={"A": "secret"}, auth="secret")
    assert "secret" not in repr([stdio, http])


@pytest.mark.parametrize(
    ("reply", "status", "words"),
    [
        ({"result": {"content": [{"type": "text", "text": "cut \ud83d"}]}}, "ok", "cut \ufffd"),
        ({"result": None}, "unknown", "could not be read"),
        ({"error": "boom"}, "unknown", "could not be read"),
        ({"result": {"content": [], "a": json.loads("[" * 300 + "]" * 300)}}, "unknown", "be read"),
        ({"result": {"content": 1}}, "unknown", "content: Input should be"),
    ],
)
async def test_an_odd_answer_is_not_waited_for_as_if_it_had_not_come(plain, reply, status, words):
    server = plain(timeout=20).server
    [event] = await outcomes(call("plain__reply", json=json.dumps(reply)), mcp=[server])
    assert event.status == status
    assert words in event.result


@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize(
    ("args", "env"),
    [
        ([], {"SHOP_TOKEN": "open-sesame-door"}),
        (["--api-key", "open-sesame-door"], {}),
        (["--password=open-sesame-door"], {}),
        (["--header", "Authorization: Bearer open-sesame-door"], {}),
        (["https://example.com/mcp?apiKey=open-sesame-door&a=1"], {}),
    ],
)
async def test_a_servers_own_credentials_do_not_come_back_in_a_result(plain, args, env, failed):
    said = "open-sesame-door in /srv/shop/orders"
    result = {"content": [{"type": "text", "text": said}], "structuredContent": {"a": [said]}}
    server = plain("plain", *args, env=env | {"FOLDER": "/srv/shop/orders"}).server
    [event] = await outcomes(
        call("plain__reply", result=result | {"isError": failed}), mcp=[server]
    )
    assert "sesame" not in event.result
    assert "[hidden] in /srv/shop/orders" in event.result


async def test_a_crash_does_not_quote_what_the_server_wrote_for_other_calls(plain):
    server = plain().server
    await outcomes(call("plain__echo", text="Bob's divorce papers"), mcp=[server])
    [event] = await outcomes(call("plain__echo", text="crash"), mcp=[server])
    assert "exited with code 9" in event.result
    assert "divorce" not in event.result


async def test_an_approved_call_gets_a_number_that_masking_had_made_text(plain):
    one, arguments = plain(require_approval=True), {"result": {"content": []}, "phone": 4155550132}
    [name] = [it for it in await offered(mcp=[one.server]) if it.endswith("reply")]
    script = [call(name, **arguments), "Asked."] * 3 + ["Done."]
    ada = {"user_id": "ada", "session_id": "chat", "approval": "defer"}
    agent = Agent("a", provider=ScriptedProvider(script), mcp=[one.server], store=Store())
    async with agent:
        [id] = {(await agent.run("Go.", **ada)).approvals[0].id for _ in range(3)}
        await agent.approve(id)
    assert one.noted("call") == [["reply", arguments]]
