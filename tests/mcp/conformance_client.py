"""The client that the conformance suite starts: an agent whose model calls every tool."""

import json
import os
import sys

import httpx2
from mcp.client.oauth import BrowserAuth

from shirube import Agent, ToolCall, mcp
from shirube.testing import ScriptedProvider

CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
GIVEN = {f"suite__{call['name']}": call["arguments"] for call in CONTEXT.get("toolCalls", ())}
SAMPLES = {"number": 2, "integer": 2, "boolean": True, "string": "x"}


def arguments_for(tool, offered):
    if tool.name == "suite__json_schema_echo":  # It wants the other tool's schema, as it arrived.
        [schema] = (other.parameters for other in offered if other is not tool)
        return json.dumps({"schema": schema})
    properties = tool.parameters["properties"]
    samples = {name: SAMPLES.get(schema.get("type"), {}) for name, schema in properties.items()}
    return json.dumps(GIVEN.get(tool.name, samples))


def model(request):
    if request.messages[-1].role == "tool" or not request.tools:
        return "Done."
    return [ToolCall("", tool.name, arguments_for(tool, request.tools)) for tool in request.tools]


async def sign_in(url):
    """The suite's authorisation server, on loopback, agrees at once and redirects back."""
    async with httpx2.AsyncClient(follow_redirects=True) as browser:
        await browser.get(url)


needs_auth = os.environ["MCP_CONFORMANCE_SCENARIO"].startswith("auth/")
server = mcp.McpServer(
    "suite",
    url=sys.argv[-1],
    auth=BrowserAuth("shirube", open_url=sign_in) if needs_auth else None,
    on_elicit=lambda *_: {"confirmed": True},
)
mcp.configure(external=[server])
result = Agent("client", provider=ScriptedProvider(model)).run_sync("Call your tools.")
print(*(message.text for message in result.messages), sep="\n")
