import socket
import traceback

import pytest

from shirube.errors import ConfigError, MemoryStoreError
from shirube.memory import Mem0Memory
from tests.memory.fake_mem0 import KEY
from tests.memory.turns import SECRET, found, turn


async def test_requests_equal_the_real_clients(mem0_server, tmp_path, monkeypatch):
    monkeypatch.setenv("MEM0_DIR", str(tmp_path))
    from mem0 import AsyncMemoryClient

    user = "ada+1@example.com"
    messages = [{"role": "user", "content": "I like 茶"}, {"role": "assistant", "content": "Noted"}]
    async with AsyncMemoryClient(api_key=KEY, host=mem0_server.url) as client:
        mem0_server.requests.clear()
        await client.add(messages, user_id=user)
        await client.add(messages, user_id=user, metadata={"agent_id": "a", "run_id": "r"})
        await client.search(" tea ", filters={"user_id": user}, top_k=3)
        await client.get_all(filters={"user_id": user}, page=1, page_size=100)
        await client.delete_all(user_id=user)
    theirs, mem0_server.requests = mem0_server.requests, []

    memory = Mem0Memory(KEY, base_url=mem0_server.url)
    await memory.add(messages=messages, user_id=user)
    await memory.add(messages=messages, user_id=user, agent_id="a", run_id="r")
    await memory.search(query=" tea ", user_id=user, limit=3)
    await memory.export(user_id=user)
    await memory.forget(user_id=user)
    assert len(theirs) == 5
    assert mem0_server.requests == theirs


@pytest.mark.parametrize(
    ("status", "text", "message"),
    [
        (401, f'{{"detail": "Bad key {KEY}"}}', "401.*Check the API key"),
        (503, "down", "503: down"),
        (200, "<html>", "JSON"),
        (200, "[]", "results"),
        (200, '{"results": [{"id": 1}]}', "cannot be read"),
    ],
)
async def test_a_failure_is_named_without_the_key(mem0_server, status, text, message):
    mem0_server.canned = status, text
    with pytest.raises(MemoryStoreError, match=message) as caught:
        await found(Mem0Memory(KEY, base_url=mem0_server.url), "tea")
    assert KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("listens", "message"), [(True, "within 0.2 s"), (False, "reached")])
async def test_a_silent_or_absent_server_is_an_error(listens, message):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(MemoryStoreError, match=message) as caught:
            await found(Mem0Memory(KEY, base_url=url, timeout=0.2 if listens else 30), "tea")
    assert caught.value.__context__ is None, "aiohttp's errors hold the request's headers"


async def test_neither_guesses_nor_secrets_are_sent(mem0_server):
    memory = Mem0Memory(KEY, base_url=mem0_server.url)
    await turn(memory, "Bonjour", "Hello. You probably live in Paris.")
    await found(memory, f"is {SECRET} valid?")
    assert [note["memory"] for note in mem0_server.notes] == ["Bonjour", "Hello."]
    assert SECRET not in str(mem0_server.requests)


def test_the_key_comes_from_the_environment_and_is_not_shown(monkeypatch):
    with pytest.raises(ConfigError, match="MEM0_API_KEY"):
        Mem0Memory()
    monkeypatch.setenv("MEM0_API_KEY", f"{KEY}\n")
    assert Mem0Memory().secrets == (KEY,)
    assert KEY not in repr(Mem0Memory())
