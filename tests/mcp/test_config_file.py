"""`mcp.json`, however it was saved."""

import json

import pytest

from shirube import ConfigError, McpServer, mcp
from shirube.mcp.config_file import read_config
from shirube.testing import call
from tests.mcp.peers import outcomes

CLEAN = """{
  "mcpServers": {
    "Café files": {
      "command": "npx",
      "args": ["-y", "C:\\\\notes\\\\", "a, ]", "/* kept */"],
      "env": {"TOKEN": "${TEST_TOKEN}"}
    },
    "linear": {"url": "https://mcp.example/mcp", "headers": {"Key": "Bearer ${env:TEST_TOKEN}"}}
  }
}
"""
SERVERS = (
    McpServer(
        "Café files",
        command="npx",
        args=["-y", "C:\\notes\\", "a, ]", "/* kept */"],
        env={"TOKEN": "t0k"},
    ),
    McpServer("linear", url="https://mcp.example/mcp", headers={"Key": "Bearer t0k"}),
)
COMMENTED = CLEAN.replace('"npx",', '"npx", // it\'s "npm"\n /* a\n b */')


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", "t0k")

    def read(content):
        file = tmp_path / ".cursor/mcp.json"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(file)

    return read


def one(**entry):
    return json.dumps({"mcpServers": {"s": entry}})


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        COMMENTED,
        COMMENTED.replace("\n", "\r\n"),
        COMMENTED.replace("\n", "\r"),
        CLEAN.replace('"}\n', '",}, // last\n'),
        CLEAN.replace("mcpServers", "servers"),
        CLEAN.replace('"npx",', '"npx", "type": "stdio", "autoApprove": [], "timeout": 60000,'),
        CLEAN.replace('"linear"', '"off": {"disabled": true, "url": "${UNSET}"}, "linear"'),
    ],
    ids=range(11),
)
def test_a_file_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == SERVERS


def test_variables_and_unquoted_values_are_filled_in(read, tmp_path, monkeypatch):
    monkeypatch.setenv("NESTED", "${TEST_TOKEN}")
    args = ["${workspaceFolder}${/}a", "${UNSET:-b}", "${NESTED}", "$HOME", 8080]
    [server] = read(one(command="./run", args=args, env={"DEBUG": True}, requireApproval=["a*"]))
    assert server.args == (str(tmp_path / "a"), "b", "${TEST_TOKEN}", "$HOME", "8080")
    assert (server.command, server.env) == ("./run", {"DEBUG": "true"})
    assert server.require_approval == ("a*",)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("", "is empty"),
        (f"```json\n{CLEAN}```", "Remove the lines with ```"),
        (one(command="a", includeTools=["b"]), "include="),
        ("[]", "must look like"),
        (COMMENTED.replace('"args":', '"args"'), "line 7, column 14"),
        (CLEAN.replace('"npx"', "“npx”"), "straight double quotes"),
        (CLEAN.replace("\\\\notes", "\\data"), "Windows path"),
        (CLEAN.replace("  ", "\xa0"), "U.00A0"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (CLEAN.replace("linear", "Café files"), "appears twice"),
        (one(command="${UNSET}"), r"'s': it needs \$\{UNSET\}"),
        (one(command="${input:key}"), "asks an editor"),
        (one(command="a", requireAproval=True), "Did you mean 'requireApproval'"),
        (one(command="a", disabled="false"), "without quotes"),
        (one(command="a", args="-y b"), "takes a list"),
        (one(command="a", disabledTools=["b"]), "exclude="),
        (one(url="http://localhost/sse", type="sse"), "Only 'stdio' and 'http'"),
        (one(), "'s': give either"),
        ("[" * 500_000, "nested too deeply"),
        ('"\\' * 400_000, "not JSON"),
        (" " * 1_000_001, "larger than"),
    ],
    ids=range(21),
)
def test_a_bad_file_is_refused_with_its_cause(read, content, advice):
    with pytest.raises(ConfigError, match=f"mcp.json: .*{advice}"):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match="absent.json: No such file"):
        mcp.configure(tmp_path / "absent.json")


@pytest.mark.parametrize("keyword", ["path", "external"])
async def test_agents_inherit_the_servers_of_a_file(plain, tmp_path, keyword):
    fields, file = plain().fields, tmp_path / "mcp.json"
    file.write_text(one(command=fields["command"], args=fields["args"]))
    mcp.configure(**{keyword: str(file)})
    [event] = await outcomes(call("s__echo", text="hi"))
    assert event.result == "echo: hi"
