"""A real server is signalled while a customer follows a conversation."""

import asyncio
import contextlib
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from shirube import Store
from tests.serve.desk import Chat

SERVER = """
import asyncio, sys, uvicorn
from shirube import Agent
from shirube.serve import create_app
from shirube.testing import ScriptedProvider, call

async def wait() -> str:
    "Wait."
    return await asyncio.to_thread(input)

provider = ScriptedProvider([call("wait"), "Done."])
agent = Agent("a", provider=provider, tools=[wait], store=sys.argv[2])
uvicorn.run(create_app(agent, auth=lambda _: "ada"), fd=int(sys.argv[1]), log_level="error")
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda it: it.name)
async def test_a_signal_ends_the_feed_at_once_and_lets_the_answer_finish(number, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, url = listener.fileno(), f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-c", SERVER, str(fd), tmp_path / "store.db"]
        server = await asyncio.create_subprocess_exec(
            *command, pass_fds=[fd], stdin=subprocess.PIPE
        )
    try:
        async with httpx.AsyncClient(base_url=url, timeout=60) as client:
            await Chat(client, "ada").do("messages", prompt="Hi")
            async with Chat(client, "ada").following() as feed:
                await feed.until("tool.started")
                server.send_signal(number)
                await feed.until()
        await asyncio.wait_for(server.communicate(b"go\n"), 60)
    finally:
        with contextlib.suppress(ProcessLookupError):
            server.kill()
    async with Store(tmp_path / "store.db") as store:
        assert (await store.sessions.read("ada", "chat"))[-1].text == "Done."
