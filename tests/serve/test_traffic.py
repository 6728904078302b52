import asyncio
import contextlib
import signal
import socket
import subprocess
import sys
import threading

import httpx
import pytest

from shirube._concurrency import MAX_THREADS
from shirube.serve import inputs, limiter
from shirube.serve.server import Server
from shirube.testing import call
from tests.serve.shop import Shop, ask, calling, events_in, failure, serving, signed, until

PATHS = ["/runs", "/runs/stream"]


def ships_once(request):
    return "Done." if request.messages[-1].role == "tool" else call("ship", order="9")


async def hang_up(request):
    request.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await request


@pytest.mark.parametrize("path", PATHS)
async def test_a_disconnect_cancels_the_run_but_a_tool_that_is_writing_finishes(path, location):
    shop = Shop([call("ship", order="9"), "It has shipped."], store=location)
    async with serving(shop.app()) as client:
        request = asyncio.create_task(ask(client, "ada", path=path, Idempotency_Key="k"))
        await until(lambda: shop.shipped)
        await hang_up(request)
        await client.get("/health")  # By now the server has seen the other socket close.
        shop.go.set()
        while (await shop.agent.store.runs.list())[0].status == "running":
            await asyncio.sleep(0.01)
        assert len(shop.provider.requests) == 1 and not shop.stopped
        retried = (await ask(client, "ada", Idempotency_Key="k")).json()
    assert shop.shipped == ["9"] and retried["output"] == "It has shipped."
    assert shop.provider.requests[-1].messages[-1].text == "Shipped."


async def test_a_disconnect_does_not_cancel_a_decision():
    shop = Shop([call("refund", order="slow"), "Waiting.", "Refunded."])
    async with serving(shop.app()) as client:
        id = (await ask(client, "ada")).json()["approvals"][0]["id"]
        deciding = client.post(f"/approvals/{id}", json={"approved": True}, headers=signed("maria"))
        request = asyncio.create_task(deciding)
        await until(lambda: shop.refunds)
        await hang_up(request)
        await client.get("/health")  # By now the server has seen the other socket close.
        shop.go.set()
    assert (await shop.agent.store.sessions.read("ada", "chat"))[-1].text == "Refunded."


async def test_events_arrive_as_they_happen_and_a_quiet_stream_is_kept_alive(monkeypatch):
    monkeypatch.setattr(limiter, "KEEP_ALIVE_SECONDS", 0.01)
    shop, seen = Shop(ships_once), []
    async with (
        serving(shop.app()) as client,
        client.stream("POST", PATHS[1], json={"prompt": "Hi"}, headers=signed("ada")) as reply,
    ):
        async for line in reply.aiter_lines():
            seen.append(line)
            if line == ": keep-alive" and "event: tool.started" in seen:
                shop.go.set()
    assert "event: run.completed" in seen


async def test_runs_past_a_limit_get_429_at_once_and_places_come_back():
    shop = Shop(ships_once)
    async with calling(shop.app(max_runs=3, max_runs_per_user=2)) as client:
        held = [asyncio.create_task(ask(client, "ada", session=name)) for name in "12"]
        await until(lambda: len(shop.shipped) == 2)
        assert failure(await ask(client, "ada", path=PATHS[1])) == (429, "too_many_runs")
        held.append(asyncio.create_task(ask(client, "bob")))
        await until(lambda: len(shop.shipped) == 3)
        refused = await ask(client, "cy")
        assert failure(refused) == (429, "too_many_runs") and refused.headers["retry-after"]
        assert (await client.get("/health")).is_success
        shop.go.set()
        assert all(reply.is_success for reply in await asyncio.gather(*held))
        assert (await ask(client, "ada")).is_success


@pytest.mark.parametrize(
    ("framing", "status"),
    [
        (b"Content-Length: 1001\r\n\r\n", b"413"),
        (b"Transfer-Encoding: chunked\r\n\r\n3e9\r\n" + b" " * 1001 + b"\r\n", b"413"),
        (b"Content-Length: 1000\r\n\r\n{", b"408"),
    ],
    ids=["declared", "chunked", "stalled"],
)
async def test_a_large_or_stalled_body_is_refused_before_it_ends(framing, status, monkeypatch):
    if status == b"408":
        monkeypatch.setattr(inputs, "BODY_SECONDS", 0.05)
    async with serving(Shop([]).app(auth=None, max_body_bytes=1000)) as client:
        reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
        head = b"POST /runs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        writer.write(head + framing)
        assert (await reader.readline()).split()[1] == status
        writer.close()


async def test_draining_refuses_new_runs_and_waits_for_those_under_way():
    shop = Shop(ships_once)
    app = shop.app()
    async with calling(app) as client:
        request = asyncio.create_task(ask(client, "ada"))
        await until(lambda: shop.shipped)
        draining = asyncio.create_task(app.drain())
        await asyncio.sleep(0)
        assert failure(await ask(client, "bob")) == (503, "shutting_down")
        assert failure(await client.get("/health")) == (503, "shutting_down")
        assert not draining.done()
        shop.go.set()
        await draining
        assert (await request).json()["output"] == "Done."


async def test_a_run_that_outlasts_the_drain_is_cancelled_and_recorded(location):
    shop = Shop(ships_once, store=location)
    app = shop.app(drain_timeout=0)
    async with calling(app) as client:
        async with app.lifespan():
            requests = asyncio.gather(*(ask(client, "ada", session=p, path=p) for p in PATHS))
            await until(lambda: len(shop.shipped) == 2)
        plain, streamed = await requests
    assert failure(plain) == (503, "shutting_down")
    assert events_in(streamed)[-1]["error"]["code"] == "shutting_down"
    assert [run.status for run in await shop.agent.store.runs.list()] == ["cancelled"] * 2
    await shop.agent.close()


SERVER = """
import asyncio, sys, uvicorn
from shirube import Agent
from shirube.serve import create_app
from shirube.testing import ScriptedProvider, call

async def wait() -> str:
    "Wait."
    line = asyncio.Event()
    asyncio.get_running_loop().add_reader(0, line.set)
    print("waiting", flush=True)
    await line.wait()
    return input()

agent = Agent("a", provider=ScriptedProvider([call("wait"), "Done."]), tools=[wait])
app = create_app(agent, drain_timeout=float(sys.argv[2]))
uvicorn.run(app, fd=int(sys.argv[1]), access_log=False)
"""


@pytest.mark.parametrize("finishes", [True, False])
async def test_sigterm_gives_a_run_the_drain_timeout_and_no_more(finishes):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, pipes = listener.fileno(), dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/runs"
        command = [sys.executable, "-c", SERVER, str(fd), "60" if finishes else "0.2"]
        server = await asyncio.create_subprocess_exec(*command, pass_fds=[fd], **pipes)
    try:
        async with httpx.AsyncClient(timeout=60) as client:
            request = asyncio.create_task(client.post(url, json={"prompt": "Hi"}))
            await server.stdout.readuntil(b"waiting")
            server.send_signal(signal.SIGTERM)
            await server.stderr.readuntil(b"Shutting down")
            if finishes:
                server.stdin.write(b"go\n")
                assert (await request).json()["output"] == "Done."
            else:
                assert failure(await request) == (503, "shutting_down")
        await server.stderr.readuntil(b"Application shutdown complete")
    finally:
        with contextlib.suppress(ProcessLookupError):
            server.kill()
        await server.communicate()


@pytest.mark.parametrize("ag_ui", [False, True])
async def test_a_host_that_cancels_the_request_does_not_cancel_a_decision(ag_ui):
    """As a timeout middleware does, and some servers when a caller leaves."""
    shop = Shop([call("refund", order="slow"), "Waiting.", "Refunded."])
    app = shop.app()
    async with calling(app) as client:
        id = (await ask(client, "ada")).json()["approvals"][0]["id"]
        path, body = f"/approvals/{id}", {"approved": True}
        if ag_ui:
            resume = [{"interruptId": id, "status": "resolved"}]
            path, body = "/ag-ui", {"threadId": "chat", "runId": "r", "messages": []}
            body["resume"] = resume
        request = asyncio.create_task(client.post(path, json=body, headers=signed("maria")))
        await until(lambda: shop.refunds)
        await hang_up(request)
    shop.go.set()
    await app.drain()
    assert (await shop.agent.store.sessions.read("ada", "chat"))[-1].text == "Refunded."


async def test_requests_are_answered_while_sync_tools_have_every_thread():
    go, waiting = threading.Event(), []

    def block() -> str:
        """Wait."""
        waiting.append(True)
        return str(go.wait())

    shop = Shop([[call("block")] * MAX_THREADS, "Done."], tools=[block])
    async with calling(shop.app(max_runs=1)) as client:
        request = asyncio.create_task(ask(client, "ada"))
        try:
            await until(lambda: len(waiting) == MAX_THREADS)
            refused = await asyncio.wait_for(ask(client, "bob"), 30)
        finally:
            go.set()
        assert failure(refused) == (429, "too_many_runs") and (await request).is_success


async def test_the_commands_server_answers_a_run_that_outlasts_the_drain(caplog):
    shop = Shop([call("ship", order="9")])
    server = Server(shop.app(drain_timeout=0.1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with httpx.AsyncClient(base_url=url, timeout=60) as client:
            request = asyncio.create_task(ask(client, "ada"))
            await until(lambda: shop.shipped)
            server.should_exit = True
            assert failure(await request) == (503, "shutting_down")
        await running
    assert "Traceback" not in caplog.text
