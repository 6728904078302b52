import pytest

from shirube import Agent, ConfigError, GraphRuntime, LocalMemory, Message, Store
from shirube.testing import ScriptedProvider
from tests.memory.turns import found, say
from tests.store.samples import dump


@pytest.fixture
async def graph(store):
    graph = GraphRuntime(store, extractor="rules")
    yield graph
    await graph.stop()


@pytest.fixture
def tell(memory, graph):
    async def tell(text, run_id, session_id="chat"):
        ids = {"user_id": "ada", "run_id": run_id, "session_id": session_id}
        for each in (memory, graph):
            await each.add(messages=[Message("user", text)], **ids)
        await graph.flush()

    return tell


async def facts(graph):
    return sorted(fact.object for fact in await graph.facts("ada"))


async def test_deleting_a_note_takes_the_facts_that_came_only_from_it(memory, graph, tell, store):
    await tell("I love jazz.", "1")
    await tell("I love jazz. I live in Oslo.", "2")
    await say(memory, "I love jazz. I live in Oslo.", user="bob")
    [hit] = await memory.search(query="Oslo", user_id="ada", limit=1)

    assert not await memory.delete(hit.id, user_id="eve")
    assert await memory.delete(hit.id, user_id="ada")
    assert not await memory.delete(hit.id, user_id="ada")

    assert await found(memory, "jazz Oslo") == ["User: I love jazz."]
    [fact] = await graph.facts("ada", history=True)
    assert (fact.object, fact.mentions, fact.source) == ("jazz", 1, "I love jazz.")
    assert "oslo" not in str(await dump(store, "ada")).lower()
    assert await found(memory, "Oslo", user="bob")


async def test_what_was_also_said_in_another_session_goes_with_the_last(memory, graph, tell, store):
    await tell("I love jazz.", "1", "monday")
    await tell("I live in Oslo.", "2", "monday")
    await tell("I love jazz.", "3", "friday")
    for session, notes, left in (("monday", ["User: I love jazz."], ["jazz"]), ("friday", [], [])):
        for each in (memory, graph):
            await each.delete_from(user_id="ada", session_id=session)
        assert await found(memory, "jazz Oslo") == notes
        assert await facts(graph) == left
    assert "jazz" not in str(await dump(store, "ada"))


@pytest.mark.parametrize("store", ["memory"], indirect=True)
@pytest.mark.parametrize(
    ("towns", "taken_back", "holds"),
    [
        (["London", "Paris"], ["1"], "London"),
        (["London", "Paris", "Rome"], ["1"], "Rome"),
        (["London", "Paris", "Rome"], ["1", "2"], "London"),
        (["London", "Paris", "London"], ["2"], "Paris"),
    ],
)
async def test_a_fact_that_a_deleted_turn_ended_holds_again(graph, tell, towns, taken_back, holds):
    for run, town in enumerate(towns):
        await tell(f"I live in {town}.", str(run))
    await graph.delete_from(user_id="ada", run_ids=taken_back)
    assert await facts(graph) == [holds]


async def test_a_name_that_is_taken_back_no_longer_names_the_user(graph, tell, store):
    await tell("I love jazz.", "1")
    await tell("My name is Zebedee.", "2")
    await graph.delete_from(user_id="ada", run_ids=["2"])
    assert [fact.subject for fact in await graph.facts("ada")] == ["User"]


async def test_an_agents_note_is_deleted_before_its_facts_are_extracted():
    provider = ScriptedProvider(lambda request: "Noted.")
    options = {"extractor": "rules", "extract_interval": 60}
    async with Agent("a", provider=provider, store=Store(), memory=True, graph=options) as agent:
        await agent.run("I live in Oslo.", user_id="ada")
        hits = await agent.memory.search(query="Oslo", user_id="ada")
        await agent.memory.delete(hits[0].id, user_id="ada")
        await agent.graph.flush()
        assert await facts(agent.graph) == []


async def test_a_user_id_that_a_run_would_refuse_gets_no_notes():
    with pytest.raises(ConfigError, match="256"):
        await say(LocalMemory(Store()), "I love jazz.", user="a" * 3000)
