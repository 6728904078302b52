"""What is particular to `RedisSession`."""

import socket
import time
import uuid

import pytest

from shirube.errors import ConfigError, StoreError
from shirube.sessions import RedisSession
from shirube.store import waiting
from tests.store.samples import said
from tests.support import needs


async def test_the_lease_is_renewed_while_the_loop_is_blocked(monkeypatch):
    import redis

    monkeypatch.setattr(waiting, "_RENEW_AFTER_SECONDS", 0.01)
    url, id = needs.service("REDIS"), uuid.uuid4().hex
    key = f"shirube:session:{{{id}}}:lease"
    with redis.Redis.from_url(url) as client:
        async with RedisSession(id, url).lock():
            first = client.pexpiretime(key)
            while client.pexpiretime(key) == first:
                time.sleep(0.02)
            assert client.pexpiretime(key) > first
        assert not client.exists(key)


async def test_a_server_that_is_down_is_reported_without_the_password():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        session = RedisSession("a", f"redis://:hunter2@127.0.0.1:{unused.getsockname()[1]}")
        for attempt in (session.get_history(), session.append(said("a")), session.clear()):
            with pytest.raises(StoreError, match="Check the URL") as raised:
                await attempt
            assert "hunter2" not in f"{raised.value} {session!r}"


def test_a_url_of_another_kind_is_refused():
    with pytest.raises(ConfigError, match="redis://"):
        RedisSession("a", "localhost:6379")


async def test_the_stored_form_is_a_list_of_json_messages():
    import redis

    url, id = needs.service("REDIS"), uuid.uuid4().hex
    key, session = f"shirube:session:{{{id}}}:messages", RedisSession(id, url)
    with redis.Redis.from_url(url) as client:
        client.rpush(key, '{"role":"user","content":"old"}')
        await session.append(said("new"))
        assert await session.get_history() == said("old", "new")
        assert client.lindex(key, 1) == b'{"role":"user","content":"new"}'
        await session.clear()
