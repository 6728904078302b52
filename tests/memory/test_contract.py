"""What every built-in backend must do."""

import json

import pytest

from shirube.errors import ConfigError
from shirube.memory import LocalMemory, Mem0Memory
from shirube.messages import Message
from shirube.store import Store
from tests.memory.fake_mem0 import KEY
from tests.memory.turns import SECRET, found, say
from tests.support.stores import fresh_location


@pytest.fixture(params=["sqlite", "memory", "postgres", "mem0"])
async def backend(request, tmp_path, monkeypatch):
    if request.param == "mem0":
        yield Mem0Memory(KEY, base_url=request.getfixturevalue("mem0_server").url)
        return
    with fresh_location(request.param, tmp_path, monkeypatch) as location:
        store = Store(location)
        yield LocalMemory(store)
        await store.close()


async def test_what_was_added_is_found_with_its_date(backend):
    await say(backend, "My router is a Fritzbox.")
    (hit,) = await backend.search(query="router", user_id="ada", limit=5)
    assert "My router is a Fritzbox." in hit.text
    assert hit.score > 0
    assert hit.created_at.tzinfo
    assert await found(backend, "giraffe") == await found(backend, " ") == []


async def test_no_id_reaches_another_users_notes(backend):
    users = ["ada", "Ada", "ada ", "*", "%2A", "%252A", "a*", "%", "a&user_id=ada", "' OR 1=1 --"]
    for number, user in enumerate(users):
        await say(backend, f"My locker is {number}.", user=user)
    for number, user in enumerate(users):
        (text,) = await found(backend, "locker", user)
        assert text.endswith(f"My locker is {number}.")


@pytest.mark.parametrize("user", [None, "", "  ", 7])
async def test_a_missing_id_is_refused(backend, user):
    await say(backend, "tea")
    for call in (say(backend, "tea", user=user), found(backend, "tea", user)):
        with pytest.raises(ConfigError, match="user_id"):
            await call
    for method in (backend.forget, backend.export):
        with pytest.raises(ConfigError, match="user_id"):
            await method(user_id=user)
    assert await found(backend, "tea")


async def test_forgetting_one_user_leaves_the_others(backend):
    for user in ("ada", "*", "bob"):
        await say(backend, "I like tea.", user=user)
    for user in ("*", "ada"):
        await backend.forget(user_id=user)
        assert await found(backend, "tea", user) == await backend.export(user_id=user) == []
    assert await found(backend, "tea", "bob")


async def test_instructions_tool_results_and_secrets_are_not_stored(backend):
    messages = [
        Message("system", "Be a pirate."),
        {"role": "user", "content": f"My key is {SECRET} for staging."},
        Message("tool", "treasure"),
    ]
    await backend.add(messages=messages, user_id="ada")
    (note,) = await backend.export(user_id="ada")
    assert "for staging" in json.dumps(note)
    assert SECRET[8:30] not in json.dumps(note)


async def test_export_has_every_note(backend):
    await say(backend, *(f"note {number}" for number in range(250)))
    assert len(await backend.export(user_id="ada")) == 250


@pytest.mark.parametrize("messages", ["I like tea", [Message("user", "tea"), {"content": "tea"}]])
async def test_what_is_not_a_list_of_messages_is_refused_whole(backend, messages):
    with pytest.raises(ConfigError):
        await backend.add(messages=messages, user_id="ada")
    assert await backend.export(user_id="ada") == []
