"""Uses an installed Shirube, and one of its extras, as a user would. See `check-installs`."""

import asyncio
import os
import shutil
import sys
import uuid
import zipfile
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from shirube import Agent, ConfigError, Knowledge, LocalMemory, McpServer, RedisSession, tool
from shirube.testing import ScriptedProvider, call

sys.path.append(str(Path(__file__).parents[1] / "benchmarks/speed"))
import mock_model

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
os.environ["SHIRUBE_VAULT_KEY"] = "a-dummy-key-that-is-long-enough-to-be-accepted"
USER = uuid.uuid4().hex
PDF = """%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Contents 4 0 R>> endobj
4 0 obj <<>> stream
BT /F1 12 Tf 20 100 Td (Kites fly.) Tj ET
endstream endobj
trailer <</Root 1 0 R>>"""
DOCX = """<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">
<w:body><w:p><w:r><w:t>Kites fly.</w:t></w:r></w:p></w:body></w:document>"""
SERVER = '''
import asyncio
from shirube import mcp
def ping() -> str:
    """Answer."""
    return "pong"
mcp.configure(internal=[ping])
asyncio.run(mcp.serve(transport="stdio"))
'''


class Ticket(BaseModel):
    label: Literal["bug", "other"]


@tool(require_approval=True)
def lookup_order(order_id: str) -> str:
    """Look up an order."""
    return "shipped"


def scripted(*replies, **options):
    return Agent("desk", provider=ScriptedProvider(replies), **options)


async def main_job(url, store):
    models = {"model": "gpt-6-luna", "base_url": url, "api_key": "dummy"}
    async with Agent("desk", tools=[lookup_order], store=store, memory=True, **models) as agent:
        who = {"user_id": USER, "session_id": "chat", "approval": "defer"}
        events = [event async for event in agent.run_stream("I am ada@example.com", **who)]
        result = await agent.approve(events[-1].result.approvals[0].id, by="check")
        assert result.output == " soon" and result.cost_usd > 0
        assert "shipped" in [message.text for message in result.messages]
        await agent.forget(USER)
    assert (await scripted('{"label": "bug"}', output=Ticket).run("?")).output_parsed.label == "bug"


async def core(url):
    try:
        await scripted("Hello", store="postgresql://127.0.0.1/none").run("Hello")
    except ConfigError as error:
        assert "pip install 'shirube-ai[postgres]'" in str(error)
    else:
        raise AssertionError("A missing extra went unnoticed.")


async def local(url):
    agent = Agent("desk", model="local:HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=8)
    assert (await agent.run("Hello")).usage.output_tokens > 0


async def mcp(url):
    server = McpServer("own", command=sys.executable, args=["-c", SERVER])
    async with scripted(call("own__ping"), "Done.", mcp=[server]) as agent:
        assert (await agent.run("Ping")).messages[2].text == "pong"


async def claude(url):
    """With a program that only fails. The tests run the real one, in a sandbox."""
    from shirube.decisions import SessionError, SimpleClaudeRunner

    try:
        await SimpleClaudeRunner(["yes", "no"], cli_path=shutil.which("false")).query("Well?")
    except SessionError:
        assert "claude_agent_sdk" in sys.modules
    else:
        raise AssertionError("A failed program went unnoticed.")


async def documents(url):
    Path("help").mkdir()
    Path("help/a.md").write_text("---\ntitle: Kites\n---\nThey fly.")
    Path("help/b.pdf").write_text(PDF)
    with zipfile.ZipFile("help/c.docx", "w") as archive:
        archive.writestr("word/document.xml", DOCX)
    knowledge = Knowledge("help")
    assert (await knowledge.sync()).problems == []
    assert len(await knowledge.search("kites")) == 3


async def embeddings(url):
    memory = LocalMemory(embedder="Xenova/all-MiniLM-L6-v2")
    for text in ("My puppy is ill.", "The invoice is overdue."):
        await memory.add(messages=[{"role": "user", "content": text}], user_id=USER)
    assert "puppy" in (await memory.search(query="dog", user_id=USER, limit=1))[0].text


async def postgres(url):
    from psycopg import AsyncConnection, sql

    server, name = os.environ["SHIRUBE_TEST_POSTGRES"], sql.Identifier(USER)
    async with await AsyncConnection.connect(server, autocommit=True) as admin:
        await admin.execute(sql.SQL("CREATE DATABASE {}").format(name))
        await main_job(url, f"{server.rpartition('/')[0]}/{USER}")
        await admin.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(name))


async def redis(url):
    session = RedisSession(USER, os.environ["SHIRUBE_TEST_REDIS"])
    await scripted("Hi.", session=session).run("Hello")
    assert len(await session.get_history()) == 2


async def temporal(url):
    from temporalio.client import Client

    from shirube.temporal import create_worker, start_run

    client = await Client.connect(os.environ["SHIRUBE_TEST_TEMPORAL"])
    agent = scripted("Hi.", store="temporal.db")
    async with create_worker(client, agent, task_queue=USER):
        handle = await start_run(client, agent, "Hello", task_queue=USER)
        assert (await handle.result()).output == "Hi."


async def otel(url):
    assert (await scripted("Hi.", tracing={"otel": True}).run("Hello")).output == "Hi."


async def serve(url):
    import aiohttp
    import uvicorn

    from shirube.serve import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(scripted("Hi.")), port=0, log_level="error"))
    serving = asyncio.create_task(server.serve())
    while not (server.started or serving.done()):
        await asyncio.sleep(0.01)
    address = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/runs"
    async with aiohttp.request("POST", address, json={"prompt": "Hello"}) as reply:
        assert (await reply.json())["output"] == "Hi."
    server.should_exit = True
    await serving


if __name__ == "__main__":
    extra = sys.argv[1]
    with mock_model.running() as url:
        asyncio.run(main_job(url(), f"{extra}.db"))
        asyncio.run(globals()["core" if extra == "git" else extra](url()))
