"""Connections: across loops, threads and forks, through proxies, and over TLS."""

import asyncio
import base64
import contextlib
import gc
import os
import socket
import ssl
import subprocess
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
import trustme

from shirube.errors import ConfigError, ModelError
from shirube.providers import OpenAIProvider, network
from tests.support.conversation import ask
from tests.support.needs import ROOT
from tests.support.vendor import DEFAULT_TEXT, KEY, FakeVendor, Raw, Reply


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # asyncio's, for the abrupt loop's socket.
def test_one_provider_serves_many_loops_and_keeps_none_alive(vendor):
    provider, loops = vendor.provider(), []

    async def call():
        loops.append(weakref.ref(asyncio.get_running_loop()))
        return (await ask(provider)).text

    with contextlib.closing(asyncio.new_event_loop()) as abrupt:
        texts = [abrupt.run_until_complete(call())]
    del abrupt
    texts += [asyncio.run(call()) for _ in range(2)]
    with ThreadPoolExecutor(4) as threads:
        texts += threads.map(lambda _: asyncio.run(call()), range(8))
    gc.collect()
    assert texts == [DEFAULT_TEXT] * 11 and not any(loop() for loop in loops)


@pytest.mark.parametrize(
    ("program", "connections"),
    [
        ("asyncio.run(call()); asyncio.run(call())", 2),
        ("run_blocking(call()); run_blocking(call())", 1),
        ("start_in_background(call()).result()", 1),
        (
            "run_blocking(call())\n"
            "if not os.fork(): run_blocking(call()); sys.exit()\n"
            "assert os.wait()[1] == 0; run_blocking(call())",
            2,
        ),
    ],
    ids=["run", "sync", "daemon", "fork"],
)
def test_a_process_ends_quietly_and_a_child_has_its_own_connections(vendor, program, connections):
    script = f"""
import asyncio, os, sys
from shirube._concurrency import run_blocking, start_in_background
from shirube.providers import OpenAIProvider, network
from tests.support.conversation import ask
provider = OpenAIProvider(base_url="{vendor.url}/v1", model="m")
call = lambda: ask(provider)
{program}
"""
    # Where every loop is closed, not even the warnings that Python hides may appear.
    strict = (
        [] if "fork" in program or "background" in program else ["-W", "always::ResourceWarning"]
    )
    command = [sys.executable, *strict, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stderr, vendor.connections) == (0, "", connections)


async def test_hundreds_of_calls_are_in_flight_at_once(vendor):
    vendor.strict, vendor.default = False, Reply(delay=600)
    provider = vendor.provider()
    calls = [asyncio.create_task(ask(provider)) for _ in range(300)]
    await asyncio.to_thread(vendor.wait_for, lambda: vendor.open_streams == 300)
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    await asyncio.to_thread(vendor.wait_for, lambda: not vendor.open_streams)


async def test_cookies_are_not_kept(vendor):
    body = b'{"choices":[{"message":{"content":"x"}}]}'
    vendor.script(Raw(body, headers={"set-cookie": "who=ada"}))
    provider = OpenAIProvider(base_url=vendor.url.replace("127.0.0.1", "localhost") + "/v1")
    for _ in range(2):
        await ask(provider, model="m")
    assert "cookie" not in vendor.requests[1].headers


async def test_a_closed_port_is_a_connection_error(stream):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        provider = OpenAIProvider(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}", model="m")
        with pytest.raises(ModelError, match="could not be reached") as caught:
            await ask(provider, stream=stream)
    assert caught.value.kind == "connection" and caught.value.__context__ is None


@pytest.fixture
def secure(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with FakeVendor(tls=context) as vendor:
        yield vendor


async def test_a_private_authority_is_trusted_only_when_named(secure, monkeypatch):
    assert (await ask(secure.provider())).text == DEFAULT_TEXT
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(ModelError, match="SSL_CERT_FILE") as caught:
        await ask(secure.provider())
    assert not caught.value.retryable and len(secure.requests) == 1


@contextlib.asynccontextmanager
async def proxy_to(vendor, monkeypatch, refuse=False):
    """A proxy that leads only to `vendor`. It gives the heads of the requests that it sees."""
    heads, tasks = [], []

    async def pipe(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def serve(reader, writer):
        heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        if refuse:
            writer.write(b"HTTP/1.1 407 No\r\ncontent-length: 0\r\n\r\n")
            return writer.close()
        back, onward = await asyncio.open_connection("127.0.0.1", int(vendor.url.split(":")[2]))
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            onward.write(head)
        tasks.extend(map(asyncio.create_task, (pipe(reader, onward), pipe(back, writer))))
        return None

    server = await asyncio.start_server(serve, "127.0.0.1")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    address = f"http://me:proxy-pass@127.0.0.1:{server.sockets[0].getsockname()[1]}"
    monkeypatch.setenv(f"{vendor.url.split(':')[0].upper()}_PROXY", address)
    try:
        yield heads
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def test_http_goes_through_the_proxy_unless_no_proxy_says_otherwise(vendor, monkeypatch):
    async with proxy_to(vendor, monkeypatch) as heads:
        monkeypatch.setenv("NO_PROXY", "example.com, 127.0.0.1")
        await ask(vendor.provider())
        assert not heads
        monkeypatch.delenv("NO_PROXY")
        await ask(vendor.provider())
    assert heads[0].startswith(f"POST {vendor.url}/v1/".encode())


async def test_https_is_tunnelled_so_the_proxy_never_sees_the_key(secure, monkeypatch, stream):
    async with proxy_to(secure, monkeypatch) as heads:
        assert (await ask(secure.provider(), stream=stream)).text == DEFAULT_TEXT
    assert heads[0].startswith(b"CONNECT") and base64.b64encode(b"me:proxy-pass") in heads[0]
    assert KEY.encode() not in heads[0]


async def test_a_proxys_refusal_does_not_show_its_password(secure, monkeypatch):
    async with proxy_to(secure, monkeypatch, refuse=True):
        with pytest.raises(ModelError, match=r"the proxy answered 407\.$") as caught:
            await ask(secure.provider())
        monkeypatch.setenv("HTTPS_PROXY", "socks5://me:proxy-pass@127.0.0.1:9")
        with pytest.raises(ConfigError, match="HTTPS_PROXY") as refused:
            await ask(secure.provider())
    assert "proxy-pass" not in f"{caught.value}{refused.value}"


@pytest.mark.parametrize(
    ("no_proxy", "direct"),
    [("127.0.0.0/8", True), ("::1, junk/99, 127.0.0.9/24", True), ("10.0.0.0/8,::/0", False)],
)
async def test_no_proxy_takes_ranges_of_addresses(vendor, monkeypatch, no_proxy, direct):
    async with proxy_to(vendor, monkeypatch) as heads:
        monkeypatch.setenv("NO_PROXY", no_proxy)
        await ask(vendor.provider())
    assert bool(heads) != direct


async def test_on_macos_the_systems_store_decides_whom_to_trust(secure, monkeypatch):

    checked = []
    monkeypatch.setattr(
        import_module("truststore._api"),
        "_verify_peercerts",
        lambda *_, **host: checked.append(host),
    )
    monkeypatch.setattr(network, "sys", types.SimpleNamespace(platform="darwin"))
    await ask(secure.provider())
    assert not checked  # SSL_CERT_FILE outranks it.

    provider, file = secure.provider(), os.environ["SSL_CERT_FILE"]
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    # There is no keychain here, so the authority is put straight into the context.
    network.tls_for(provider._endpoint).load_verify_locations(file)
    await ask(provider)
    assert checked[-1] == {"server_hostname": "127.0.0.1"}
