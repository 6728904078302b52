"""The protocol's own conformance suite, on `mcp.serve` and on an agent as a client."""

import asyncio
import json
import re
import sys
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, Field

from shirube import Document, Image, tool
from tests.mcp.peers import HERE, node_script, serving

STABLE, ALPHA, MODERN = "@modelcontextprotocol/conformance", "conformance-alpha", "2026-07-28"
ALWAYS = [
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
    "json-schema-2020-12",
]
WITH_SESSIONS = [*ALWAYS, "server-initialize", "ping"]
WITHOUT_SESSIONS = [
    "http-header-validation",
    "http-custom-header-server-validation",
    "input-required-result-unsupported-methods",
]
FOR_CLIENTS = ["initialize", "tools_call", "sse-retry", "elicitation-sep1034-client-defaults"]
FOR_NEWER_CLIENTS = [
    "json-schema-2020-12-preservation",
    "json-schema-ref-no-deref",
    "request-metadata",
    "sep-2322-client-request-state",
    "http-standard-headers",
    "http-custom-headers",
    "http-invalid-tool-headers",
    "auth/metadata-default",
    "auth/scope-step-up",
]
PICTURE, NOTE = Image(b"\x89PNG\r\n\x1a\n"), Document(b"A note.", "text/plain", name="note.txt")


class Contact(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
            "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
            "if": {"required": ["phone"]},
            "then": {"properties": {"phone": {"minLength": 1}}},
            "else": {"required": ["email"]},
        },
    )
    phone: str = ""
    email: str = ""


def fail():
    raise RuntimeError("This tool always fails.")


def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
    return region


FIXTURES = [
    locate,
    tool(lambda: "Some text.", name="test_simple_text"),
    tool(lambda: PICTURE, name="test_image_content"),
    tool(lambda: Document(b"RIFF", "audio/wav"), name="test_audio_content"),
    tool(lambda: NOTE, name="test_embedded_resource"),
    tool(lambda: ["Some text.", PICTURE, NOTE], name="test_multiple_content_types"),
    tool(fail, name="test_error_handling"),
    tool(name="json_schema_2020_12_tool", parameters=Contact, execute=lambda *_: "Noted."),
]


async def run_suite(package, folder, *arguments):
    """Its exit code and what it printed. Each scenario's checks go to a folder of their own."""
    node, script = node_script(package, least_node=22)
    process = await asyncio.create_subprocess_exec(
        *(node, "--require", HERE / "loopback.cjs", script, *arguments, "-o", folder),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        cwd=folder,
    )
    printed, _ = await process.communicate()
    return process.returncode, printed.decode()


def assert_passed(folder, pattern):
    [file] = folder.glob(f"{pattern}-2*/checks.json")
    checks = json.loads(file.read_text())
    assert [check for check in checks if check["status"] in ("FAILURE", "WARNING")] == []
    assert any(check["status"] == "SUCCESS" for check in checks), pattern


@pytest.mark.parametrize(
    ("package", "options", "scenarios"),
    [
        (STABLE, [], WITH_SESSIONS),
        (
            ALPHA,
            ["--spec-version", "2025-11-25"],
            [*WITH_SESSIONS, "server-session-lifecycle"],
        ),
        (ALPHA, ["--spec-version", MODERN], [*ALWAYS, *WITHOUT_SESSIONS]),
    ],
    ids=["stable", "alpha", "alpha-2026"],
)
async def test_the_server_conforms(package, options, scenarios, tmp_path):
    async with serving(tools=FIXTURES) as url:
        await run_suite(package, tmp_path, "server", "--url", url, "--suite", "all", *options)
    for scenario in scenarios:
        assert_passed(tmp_path, f"server-{scenario}")


@pytest.mark.parametrize(
    ("package", "scenario"),
    [
        *((STABLE, scenario) for scenario in FOR_CLIENTS),
        *((ALPHA, scenario) for scenario in [*FOR_CLIENTS, *FOR_NEWER_CLIENTS]),
    ],
)
async def test_the_client_conforms(package, scenario, tmp_path):
    command = f"{sys.executable} {HERE / 'conformance_client.py'}"
    options = ["--command", command, "--scenario", scenario, "--timeout", "120000"]
    for attempt in "abcd":
        (folder := tmp_path / attempt).mkdir()
        code, printed = await run_suite(package, folder, "client", *options)
        checks = "".join(file.read_text() for file in folder.rglob("checks.json"))
        if not re.search("reconnected (very|slightly) late", checks):  # As on a busy machine.
            break
    assert code == 0, printed
    assert_passed(folder, scenario)
