"""Memory through a whole agent."""

import asyncio
import json

import pytest

from shirube import Agent, ConfigError, GuardrailTripwireError, LocalMemory, Message, guardrail
from shirube.graph import GraphRuntime
from shirube.guardrails import allow, block
from shirube.store import Store
from shirube.testing import ScriptedProvider
from tests.memory.turns import SECRET


@pytest.fixture(params=["run", "run_sync", "run_stream"])
def ask(request):
    async def ask(agent, prompt, **options):
        if request.param == "run":
            return await agent.run(prompt, **options)
        if request.param == "run_sync":
            return await asyncio.to_thread(agent.run_sync, prompt, **options)
        return [event async for event in agent.run_stream(prompt, **options)][-1].result

    return ask


def build(answer="Noted.", **options):
    provider = ScriptedProvider(lambda _: answer)
    options = {"store": Store(), "memory": True, **options}
    return Agent("support", "Speak like a pirate.", provider=provider, **options), provider


def recalled(provider):
    texts = (message.text for message in provider.requests[-1].messages)
    return "".join(text for text in texts if "Relevant memory:" in text)


async def stored(agent):
    return json.dumps(await agent.memory.export(user_id="ada"))


@pytest.mark.parametrize("memory", [True, "in-memory"])
async def test_sci_fi_is_recalled_for_a_question_about_genre(ask, memory):
    agent, provider = build(memory=memory)
    result = await ask(agent, "I prefer sci-fi movies.", user_id="ada")
    assert "memory.updated" in [event.type for event in result.events]
    assert "memory.add" in [trace.name for trace in result.traces]
    await ask(agent, "What genre should I recommend?", user_id="ada")
    assert "I prefer sci-fi movies." in recalled(provider)


async def test_the_sessions_own_turns_are_not_recalled(ask):
    agent, provider = build()
    for prompt in ("I prefer tea.", "Which tea?"):
        await ask(agent, prompt, user_id="ada", session_id="chat")
    assert recalled(provider) == ""


async def test_a_hundred_echoes_and_guesses_add_nothing():
    agent, provider = build("You prefer tea. You probably live in Paris.")
    await agent.run("I prefer tea.", user_id="ada")
    for _ in range(100):
        await agent.run("What do you know of me?", user_id="ada")
    notes = await agent.memory.export(user_id="ada")
    said = [note["text"] for note in notes if note["role"] == "user"]
    assert said == ["I prefer tea.", "What do you know of me?"]
    assert len(notes) == 2
    assert recalled(provider).count("prefer tea") == 1


async def test_the_later_preference_is_shown_later(ask):
    agent, provider = build()
    for prompt in ("I prefer tea", "I now prefer coffee instead", "Get me a drink"):
        await ask(agent, prompt, user_id="ada")
    assert recalled(provider).index("tea") < recalled(provider).index("coffee")
    for prompt in ("I prefer tea", "Get me a drink"):
        await ask(agent, prompt, user_id="ada")
    assert recalled(provider).index("coffee") < recalled(provider).index("tea")


async def test_nothing_crosses_users_or_reaches_a_run_without_one(ask):
    agent, provider = build()
    await ask(agent, "I prefer tea.", user_id="ada", session_id="same")
    await ask(agent, "I prefer tea with milk.")
    for who in ({"user_id": "bob", "session_id": "same"}, {}):
        await ask(agent, "Which tea?", **who)
        assert "prefer" not in "".join(m.text for m in provider.requests[-1].messages)
    assert "milk" not in await stored(agent)


@pytest.mark.parametrize("apart", [False, True])
async def test_a_forgotten_user_is_not_recalled(store, apart):
    agent, provider = build(store=store, memory=LocalMemory(Store()) if apart else True)
    for user in ("ada", "bob"):
        await agent.run("I prefer tea.", user_id=user)
    await agent.forget("ada")
    for user, known in (("ada", False), ("bob", True)):
        await agent.run("Which tea?", user_id=user)
        assert ("I prefer tea." in recalled(provider)) is known


async def test_a_backend_that_is_down_is_traced_and_the_answer_returns(ask):
    class Down:
        async def search(self, **_):
            raise ConnectionError("the backend is down")

        add = search

    result = await ask(build(memory=Down())[0], "Hello", user_id="ada")
    assert result.output == "Noted."
    failed = [trace.name for trace in result.traces if "the backend is down" in repr(trace)]
    assert failed == ["memory.search", "memory.add"]
    assert "memory.updated" not in [event.type for event in result.events]


async def test_a_backend_that_times_out_is_said_to_have_given_no_answer(caplog, monkeypatch):
    monkeypatch.setattr("shirube.middleware.recall._PATIENCE_SECONDS", 0.01)

    class Slow:
        async def search(self, **_):
            await asyncio.Event().wait()

        add = search

    await build(memory=Slow())[0].run("Hello", user_id="ada")
    assert "TimeoutError: no answer in time" in caplog.text


async def test_a_blocked_answer_is_not_remembered(ask):
    @guardrail(stage="output")
    def no_walrus(check):
        return block("Not allowed.") if "walrus" in check.text else allow()

    agent, _ = build("The walrus did it.", output_guardrails=[no_walrus])
    with pytest.raises(GuardrailTripwireError):
        await ask(agent, "Who did it?", user_id="ada")
    assert "walrus" not in await stored(agent)


@pytest.mark.parametrize("security", [True, False])
async def test_secrets_are_never_stored_and_personal_data_only_when_allowed(security):
    agent, _ = build(security=security)
    await agent.run(f"Mail ada@example.com about staging, key {SECRET}", user_id="ada")
    notes = await stored(agent)
    assert "staging" in notes
    assert SECRET not in notes
    assert ("ada@example.com" in notes) is not security


async def test_a_subclass_needs_only_the_protocols_arguments_and_is_told_to_forget():
    class Logged(LocalMemory):
        async def add(self, *, messages, user_id, agent_id=None, run_id=None):
            log.append(messages[0].text)

        async def forget(self, *, user_id):
            log.clear()

    log = []
    agent, _ = build(memory=Logged())
    await agent.run("I prefer tea.", user_id="ada", session_id="chat")
    assert log == ["I prefer tea."]
    await agent.forget("ada")
    assert log == []


@pytest.mark.parametrize("store", ["same", "same path", "other"])
async def test_an_export_gives_each_note_and_fact_once(tmp_path, store):
    async with Store(tmp_path / "s.db") as own, Store(own.location) as twin:
        theirs = {"same": own, "same path": twin, "other": Store()}[store]
        graph = GraphRuntime(theirs, extractor="rules")
        agent, _ = build(store=own, memory=LocalMemory(theirs), graph=graph)
        await agent.run("I live in Zanzibar.", user_id="ada")
        await graph.flush()
        await graph.stop()
        data = await agent.export("ada")
    holding = {key for key, part in data.items() if "Zanzibar" in json.dumps(part)}
    assert holding == {"sessions", "runs", "memory", "graph"}


@pytest.mark.parametrize(
    "messages",
    [
        None,
        [Message("human", "Tea")],
        [Message("user", None)],
        [Message("user", "Tea", created_at="8 May 2023")],
        [Message("user", "Tea", created_at=1.7e9)],
    ],
)
async def test_what_is_not_a_message_is_refused(messages):
    with pytest.raises(ConfigError, match=r"must be a list|Nothing was added"):
        await LocalMemory(Store()).add(messages=messages, user_id="ada")


async def test_a_query_is_text():
    with pytest.raises(ConfigError, match="query"):
        await LocalMemory(Store()).search(query=None, user_id="ada")
