"""The docs' snippets for Cursor and Claude Desktop, as the official TypeScript client uses them."""

import asyncio
import json
import re
import sys

from shirube import mcp
from shirube.testing import call
from tests.mcp.peers import HERE, node_with, outcomes, serving
from tests.support import needs

PAGE = (needs.ROOT / "docs/mcp.md").read_text(encoding="utf-8")
[SERVER] = re.findall(r"write_text\('''(.*?)'''\)", PAGE, re.DOTALL)
STDIO, HTTP = re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL)


def order_status(order_id: str) -> str:
    return f"Order {order_id} has shipped."


async def ask_as_an_editor(snippet):
    command = node_with("@modelcontextprotocol/sdk"), HERE / "editor.cjs", snippet
    editor = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return json.loads((await editor.communicate())[0])


async def test_the_stdio_snippet_starts_the_server_of_the_docs(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    snippet = STDIO.replace("/path/to/project/.venv/bin/python", sys.executable)
    answer = await ask_as_an_editor(snippet.replace("/path/to/project", str(tmp_path)))
    assert answer == {"tools": ["order_status"], "text": "Order 9 has shipped."}


async def test_the_http_snippet_reaches_a_server_with_a_token(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_MCP_TOKEN", "open-sesame")
    async with serving(tools=[order_status], token="open-sesame") as url:
        document = json.loads(HTTP)
        document["mcpServers"]["shop"]["url"] = url
        snippet = json.dumps(document)
        answer = await ask_as_an_editor(snippet.replace("${env:SHOP_MCP_TOKEN}", "open-sesame"))
        (tmp_path / "mcp.json").write_text(snippet)
        mcp.configure(tmp_path / "mcp.json")
        [event] = await outcomes(call("shop__order_status", order_id="9"))
    assert answer["text"] == event.result == "Order 9 has shipped."
