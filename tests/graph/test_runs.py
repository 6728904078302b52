"""The graph as an agent's runs use it."""

import asyncio
import json
import threading

import pytest

from shirube import Agent, GuardrailTripwireError, create_file_graph
from shirube.graph import Finding
from shirube.guardrails import allow, block, guardrail
from shirube.store import Store
from shirube.store.database import Statement
from shirube.testing import call
from tests.graph.talk import FAST, answer, held, until
from tests.support.agents import go, kinds, scripted  # noqa: F401
from tests.support.vendor import FakeVendor


def shown(provider):
    """The graph's block in the latest request."""
    return "".join(m.text for m in provider.requests[-1].messages if "<graph_facts>" in m.text)


def traced(result, name):
    [trace] = [trace for trace in result.traces if trace.name == name]
    return trace


async def test_a_later_run_is_shown_what_holds_now(graph, store, go):  # noqa: F811
    agent, provider = scripted(lambda request: "Noted.", store=store, graph=graph)
    for prompt in ("I prefer tea", "I love sci-fi", "I now prefer coffee instead"):
        result = await go(agent, prompt, user_id="ada")
    assert "graph.updated" in kinds(result.events) and not traced(result, "graph.queue").error
    await graph.flush()
    await go(agent, "What should I order?", user_id="ada")
    assert "PREFERS coffee" in shown(provider) and "PREFERS sci-fi" in shown(provider)
    assert "tea" not in shown(provider).replace("statements", "")
    assert {f.run_id for f in await graph.facts("ada") if f.object == "coffee"} == {result.run_id}


async def test_a_run_never_waits_for_a_worker(make, store):
    entered, release = threading.Event(), threading.Event()

    def stuck(text):
        entered.set()
        assert release.wait(60)
        return [Finding("SAID", text)]

    graph = make(extractor=stuck, **FAST)
    agent, _ = scripted(["One.", "Two."], store=store, graph=graph)
    await agent.run("first", user_id="ada")
    await until(entered.is_set)
    assert (await agent.run("second", user_id="ada")).output == "Two."
    assert graph.stats.processed == 0
    release.set()
    await graph.flush()
    assert await held(graph) == {"SAID first", "SAID second"}


async def test_instructions_recalled_facts_and_guesses_never_become_facts(graph, store):
    reply = "I use Go, you said. I live in Oslo, I guess."
    agent, _ = scripted(lambda _: reply, instructions="I work at Acme.", store=store, graph=graph)
    for prompt in ["I use Go", *["What do you know?"] * 10]:
        await agent.run(prompt, user_id="ada", session_id="chat")
        await graph.flush()
    assert [(f.object, f.mentions) for f in await graph.facts("ada", history=True)] == [("Go", 1)]


async def test_a_run_asked_for_again_adds_nothing(graph, store):
    agent, _ = scripted(["Noted."], store=store, graph=graph)
    for _ in range(2):
        await agent.run("I work at NASA", user_id="ada", session_id="chat", run_id="once")
        await graph.flush()
    assert [fact.mentions for fact in await graph.facts("ada")] == [1]


async def test_a_run_with_no_user_or_another_sees_and_leaves_nothing(graph, store):
    agent, provider = scripted(lambda request: "Noted.", store=store, graph=graph)
    await agent.run("I live in Oslo", user_id="ada", session_id="same")
    await graph.flush()
    for user in (None, "bob"):
        await agent.run("I live in Rome, not Oslo", user_id=user, session_id="same")
        assert shown(provider) == ""
    await graph.flush()
    assert (await held(graph), graph.stats.queued) == ({"LIVES_IN Oslo"}, 2)


@pytest.mark.parametrize("own_file", [False, True])
async def test_the_agents_forget_covers_facts_and_queue(graph, store, tmp_path, own_file):
    if own_file:
        graph = create_file_graph(tmp_path / "graph.db", extractor="rules", extract_interval=600)
    agent, _ = scripted(lambda request: "Noted.", store=store, graph=graph)
    await agent.run("I use Go", user_id="ada")
    await graph.flush()
    await agent.run("I use Rust", user_id="ada")
    await agent.run("I use Perl", user_id="bob")
    await agent.forget("ada")
    await graph.flush()
    await graph.stop()
    export = await graph.export("ada")
    assert export["nodes"] == export["edges"] == export["turns"] == []
    assert await held(graph, "bob") == {"USES Perl"}
    assert "'ada'" not in repr(graph.traces) and "'bob'" in repr(graph.traces)


async def test_a_broken_graph_is_visible_and_the_answer_still_returns(graph, store):
    agent, _ = scripted(["One.", "Two."], store=store, graph=graph)
    assert traced(await agent.run("Hello", user_id="ada"), "graph.read").error is None
    await graph.stop()
    await store._db.write(Statement("DROP TABLE graph_turns"), Statement("DROP TABLE graph_terms"))
    result = await agent.run("I use Go", user_id="ada")
    assert result.output == "Two." and "graph.updated" not in kinds(result.events)
    assert traced(result, "graph.read").error and traced(result, "graph.queue").error


@pytest.mark.parametrize("tripwire", [True, False])
@pytest.mark.parametrize("stage", ["input", "output"])
async def test_blocked_text_never_reaches_the_graph(make, store, stage, tripwire):
    read = []
    graph = make(extractor=lambda text: read.append(text) or [Finding("SAID", text)])

    @guardrail(stage=stage)
    def no_mordor(check):
        return block("Not that.", tripwire=tripwire) if "Mordor" in check.text else allow()

    def refund() -> str:
        """Refund the order."""
        return "done"

    options = {f"{stage}_guardrails": [no_mordor], "tools": [refund]}
    agent, _ = scripted([call("refund"), "I live in Mordor"], store=store, graph=graph, **options)
    run = agent.run("I live in Mordor" if stage == "input" else "Refund me", user_id="ada")
    [outcome] = await asyncio.gather(run, return_exceptions=True)
    assert (
        isinstance(outcome, GuardrailTripwireError) if tripwire else outcome.output == "Not that."
    )
    await graph.flush()
    assert "Mordor" not in json.dumps([read, await graph.export("ada")])


async def test_personal_data_is_stored_as_a_placeholder_that_a_later_tool_gets_back(graph, store):
    sent = []

    def notify(address: str) -> str:
        """Send a notice."""
        sent.append(address)
        return "sent"

    async def use_the_fact(request):
        [fact] = await graph.facts("ada")
        assert fact.object in shown(provider)
        return call("notify", address=fact.object)

    replies = ["Noted.", use_the_fact, "Sent."]
    agent, provider = scripted(replies, store=store, graph=graph, tools=[notify])
    await agent.run("I use ada@example.com for work", user_id="ada")
    await graph.flush()
    await agent.run("Notify me", user_id="ada")
    assert sent == ["ada@example.com"]
    assert "ada@example.com" not in json.dumps(await graph.export("ada"))


async def test_the_agents_model_extracts_and_its_listener_hears_the_workers(store):
    events = []
    replies = ["Noted.", answer((1, "SPEAKS", "Welsh"))]
    options = {"graph": {"extract_interval": 600}, "tracing": {"on_event": events.append}}
    agent, _ = scripted(replies, store=store, **options)
    result = await agent.run("Welsh is my first language", user_id="ada")
    await agent.graph.flush()
    await agent.graph.stop()
    assert await held(agent.graph) == {"SPEAKS Welsh"}
    assert [e.step for e in events if e.type == "graph.updated"] == ["queue", "extract", "relate"]
    assert result.usage.total_tokens == agent.graph.stats.usage.total_tokens == 15


@pytest.mark.parametrize(
    "model", ["gpt-6-luna", "anthropic:claude-haiku-5-5", "gemini:gemini-3.8-flash"]
)
async def test_each_vendor_accepts_the_extractors_request(model, tmp_path, monkeypatch):
    with FakeVendor() as vendor:
        for name, value in vendor.environ.items():
            monkeypatch.setenv(name, value)
        graph = create_file_graph(tmp_path / "graph.db", model=model)
        await graph.add([{"role": "user", "content": "I use Go"}], "ada")
        await graph.flush()
        await graph.stop()
        await graph.store.close()
    assert not vendor.rejected
    assert (graph.stats.model_calls, graph.stats.processed, graph.stats.failures) == (1, 1, 0)


async def test_a_turn_goes_to_the_model_of_its_own_agent_and_no_other(store):
    options = {"store": store, "graph": {"extract_interval": 600}}
    hosted, theirs = scripted([], **options)
    private, ours = scripted(["Noted.", answer((1, "USES", "Go"))], **options)
    await private.run("I use Go", user_id="ada")
    await hosted.graph.flush()
    await private.graph.stop()
    assert (len(theirs.requests), len(ours.requests)) == (0, 2)
    assert (await held(hosted.graph), hosted.graph.stats.processed) == ({"USES Go"}, 1)


def test_agents_share_a_runtime_only_if_they_ask_the_same_model_as_the_same_account():
    store = Store()
    first, same, other, other_again = (
        Agent("a", model="gpt-6-luna", api_key=key, store=store, graph=True).graph
        for key in ("one", "one", "two", "two")
    )
    assert first is same and other is other_again and first is not other
