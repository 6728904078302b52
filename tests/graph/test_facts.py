"""What turns do to a graph."""

import json
import time
from datetime import UTC, datetime

import pytest

from shirube.errors import ConfigError
from shirube.graph import Finding
from shirube.graph.updater import GraphUpdater
from shirube.messages import Message
from shirube.store.database import Statement
from shirube.store.graph_queue import QueuedMessage
from shirube.store.migrations import graph as migration
from tests.graph.talk import held, queue, say


async def test_a_fact_knows_its_ends_and_its_source(graph):
    text, when = "I'm Ada. I work on Project Shirube.", datetime(2026, 3, 1, tzinfo=UTC)
    await graph.add([Message("user", text, created_at=when)], "ada", "run_1", "chat_1")
    await graph.flush()
    [fact] = [fact for fact in await graph.facts("ada") if fact.relation == "WORKS_ON"]
    assert (fact.subject, fact.subject_type) == ("Ada", "user")
    assert (fact.object, fact.object_type) == ("Shirube", "project")
    assert (fact.run_id, fact.session_id, fact.source) == ("run_1", "chat_1", text)
    assert (fact.said_at, fact.ended_at) == (when, None)


async def test_spellings_share_one_edge_and_only_repeats_add_confidence(graph):
    await queue(graph, "i work at nasa", run_id="one")
    await graph.flush()
    [first] = await graph.facts("ada")
    await queue(graph, "i work at nasa", run_id="one")
    await graph.flush()
    assert await graph.facts("ada") == [first]
    assert (graph.stats.queued, graph.stats.processed) == (1, 1)

    await say(graph, "I work at NASA.")
    [again] = await graph.facts("ada", history=True)
    assert (again.object, again.mentions) == ("NASA", 2)
    assert first.confidence < again.confidence < 1


@pytest.mark.parametrize(
    "move",
    [
        "I moved from project Apollo to project Zeus.",
        "I moved from Apollo to Zeus.",
        "I now work on Zeus.",
        "I work on Zeus instead of Apollo.",
        "I no longer work on Apollo. I work on Zeus.",
    ],
)
async def test_a_move_ends_only_the_old_project(graph, move):
    await say(graph, "I work on Project Apollo. I use Python.")
    await say(graph, f"{move} I started using Rust alongside Python.")
    assert await held(graph) == {"WORKS_ON Zeus", "USES Python", "USES Rust"}
    assert "Apollo" not in await graph.context_for("Apollo or Zeus?", "ada")
    assert [f.object for f in await graph.facts("ada", history=True) if f.ended_at] == ["Apollo"]


@pytest.mark.parametrize("one_batch", [False, True])
async def test_coffee_instead_ends_tea_and_leaves_sci_fi(graph, one_batch):
    texts = "I prefer tea", "I love sci-fi", "I now prefer coffee instead"
    await (queue if one_batch else say)(graph, *texts)
    await graph.flush()
    assert await held(graph) == {"PREFERS coffee", "PREFERS sci-fi"}
    assert "tea" not in await graph.context_for("tea or coffee?", "ada")


@pytest.mark.parametrize(
    ("texts", "facts"),
    [
        (["I like tea", "I like coffee"], {"PREFERS tea", "PREFERS coffee"}),
        (["I prefer tea", "I drink cocoa instead now"], {"PREFERS cocoa"}),
        (["I love jazz", "I hate jazz"], {"DISLIKES jazz"}),
        (["I like cats", "I don't like cats anymore"], set()),
        (["I use Go", "I don't use Go for this"], {"USES Go"}),
        (["I use vim and Go", "I switched to emacs"], {"USES emacs", "USES Go"}),
        (["I live in Oslo", "I live in Rome", "I moved to Oslo"], {"LIVES_IN Oslo"}),
        (["I work at Acme", "I also work at Zed"], {"WORKS_AT Acme", "WORKS_AT Zed"}),
        (
            ["I work at Acme", "I also work at Zed", "I work at Acme"],
            {"WORKS_AT Acme", "WORKS_AT Zed"},
        ),
        (["I love tomato soups", "I hate tomato soup"], {"DISLIKES tomato soup"}),
        (["I work at Acme Inc", "I quit my job at Acme"], set()),
        (["I have an old truck", "I sold my truck"], set()),
        (
            ["I'm vegan and gluten free", "I'm vegetarian"],
            {"FOLLOWS_DIET vegetarian", "FOLLOWS_DIET gluten free"},
        ),
        (["I like gardening", "I prefer sencha instead"], {"PREFERS gardening", "PREFERS sencha"}),
        (["I prefer genmaicha", "I prefer sencha instead"], {"PREFERS sencha"}),
        (
            ["I like red", "my favorite color is blue", "my favorite color is teal"],
            {"PREFERS red", "PREFERS teal"},
        ),
    ],
)
async def test_a_later_turn_ends_only_what_it_replaces(graph, texts, facts):
    await say(graph, *texts)
    assert await held(graph) == facts


async def test_values_are_ordered_by_when_they_were_said(graph):
    for city, year in (("Rome", 2025), ("Oslo", 2020)):
        await graph.add(
            [Message("user", f"I live in {city}", created_at=datetime(year, 1, 1))], "ada"
        )
        await graph.flush()
    oslo, rome = await graph.facts("ada", history=True)
    assert (oslo.ended_at, rome.ended_at) == (rome.said_at, None)


async def test_only_the_users_own_messages_count(graph):
    roles = {"system": "Bonn", "assistant": "Oslo", "tool": "Lima"}
    messages = [{"role": role, "content": f"I live in {city}"} for role, city in roles.items()]
    assert await graph.add([*messages, Message("user", "I use Go")], "ada") == 1
    await graph.flush()
    assert await held(graph) == {"USES Go"}


async def test_nothing_crosses_users(graph):
    await queue(graph, "I live in Oslo", user="ada", run_id="same")
    await queue(graph, "I live in Rome", user="bob", run_id="same")
    await graph.flush()
    assert (await held(graph), await held(graph, "bob")) == ({"LIVES_IN Oslo"}, {"LIVES_IN Rome"})
    assert await graph.context_for("Oslo", "eve") == ""
    for nobody in (None, ""):
        with pytest.raises(ConfigError, match="user_id"):
            await graph.context_for("Oslo", nobody)


async def test_secrets_are_never_stored_and_placeholders_are_kept_intact(graph):
    key = "sk-proj-" + "a1B2c3D4" * 6
    await queue(graph, f"I use {key}. I use [EMAIL_kdhmacqbfrne]")
    assert key not in json.dumps(await graph.export("ada"))
    await graph.flush()
    assert key not in json.dumps(await graph.export("ada"))
    assert "USES [EMAIL_kdhmacqbfrne]" in await graph.context_for("", "ada")


async def test_the_text_of_a_turn_with_no_facts_is_not_kept(graph):
    await say(graph, "What is the weather like?")
    assert [turn["text"] for turn in (await graph.export("ada"))["turns"]] == [""]


async def test_an_extractor_may_call_the_user_by_name(make):
    graph = make(extractor=lambda text: [tuple(text.split())])
    await say(graph, "user named Ada", "ada uses Go", "user uses go")
    [fact] = [fact for fact in await graph.facts("ada") if fact.relation == "USES"]
    assert (fact.subject_type, fact.mentions) == ("user", 2)


async def test_upkeep_merges_duplicates_but_not_near_names(make):
    graph = make(extractor=lambda text: [Finding(*text.split(" ", 1))])
    near = [
        "USES C",
        "USES C++",
        "USES Python 3.11",
        "USES Python 31.1",
        "CALLED William",
        "CALLED Williams",
    ]
    await say(graph, "USES Node.js", "USES nodejs", "PREFERS puppies", "PREFERS puppy", *near)
    assert await held(graph) == {"USES Node.js", "PREFERS puppies", *near}
    assert graph.stats.merged == 2
    assert "nodejs" not in {node["id"] for node in (await graph.export("ada"))["nodes"]}


async def test_two_spellings_of_a_single_value_merge_into_one_that_holds(graph):
    await say(graph, "I study at the University of Oxford", "I study at Oxford University")
    [fact] = await graph.facts("ada", history=True)
    assert (fact.ended_at, fact.mentions) == (None, 2)


async def test_unrepeated_facts_decay_and_are_pruned_but_a_name_lasts(make, store):
    graph = make(half_life=1000)
    await say(graph, "I'm Ada and I use Go")

    async def after(seconds):
        await store._db.write(
            Statement("UPDATE graph_edges SET weighed_at = weighed_at - ?", [seconds])
        )
        await graph.flush()
        return {fact.object: fact.confidence for fact in await graph.facts("ada")}

    assert await after(1000) == pytest.approx({"Ada": 0.7, "Go": 0.35}, rel=0.05)
    assert await after(3000) == {"Ada": 0.7}
    assert graph.stats.pruned == 1
    assert await store._db.read(Statement("SELECT 1 FROM graph_terms WHERE node = 'go'")) == [[]]


async def test_pruning_the_store_drops_history_and_keeps_what_holds(graph, store):
    await say(graph, "I live in Oslo", "hello", "I live in Rome")
    await store._db.write(*migration.prune(time.time() + 1))
    export = await graph.export("ada")
    assert [turn["text"] for turn in export["turns"]] == ["I live in Rome"]
    assert [fact.object for fact in await graph.facts("ada", history=True)] == ["Rome"]


async def test_a_fact_outlives_a_node_that_was_pruned_as_it_was_written(graph, store):
    await say(graph, "I use Rust")
    await store._db.write(Statement("DELETE FROM graph_nodes WHERE id = 'rust'"))
    assert await held(graph) == {"USES rust"}
    await say(graph, "I use Rust")
    assert await held(graph) == {"USES Rust"}


async def test_export_and_load_round_trip(graph):
    await say(graph, "I'm Ada, I live in Oslo", "I live in Rome. I work on Shirube using Go")
    await queue(graph, "I have a cat")
    export, facts = await graph.export("ada"), await graph.facts("ada", history=True)
    prompt = await graph.context_for("Go", "ada")
    await graph.forget("ada")
    for form in (export, json.dumps(export), json.dumps(export, indent=2).encode("utf-8-sig")):
        await graph.load(form)
        assert await graph.export("ada") == export
    assert await graph.facts("ada", history=True) == facts
    assert await graph.context_for("Go", "ada") == prompt
    await graph.flush()
    assert "HAS_PET cat" in await held(graph)


async def test_loading_into_a_graph_keeps_the_later_value(graph):
    await say(graph, "I live in Oslo and I use Go", user="old")
    await say(graph, "I live in Rome")
    await graph.load(await graph.export("old"), user_id="ada")
    assert await held(graph) == {"LIVES_IN Rome", "USES Go"}


async def test_loading_for_an_empty_user_id_is_refused(graph):
    await say(graph, "I use Go")
    export = await graph.export("ada")
    await graph.forget("ada")
    with pytest.raises(ConfigError, match="user_id"):
        await graph.load(export, user_id="")
    assert await held(graph) == set()


async def test_a_damaged_export_is_refused_whole(graph):
    await say(graph, "I use Go", user="old")
    export = await graph.export("old")
    for bad, cause in (
        ("{", "JSON"),
        (export | {"format": 2}, "format"),
        (export | {"nodes": []}, "not listed"),
    ):
        with pytest.raises(ConfigError, match=cause):
            await graph.load(bad, user_id="ada")
    assert (await graph.export("ada"))["turns"] == []


@pytest.mark.parametrize("when", [datetime.min, datetime.max, "2020-01-01"])
async def test_any_date_can_be_listed_and_exported(graph, when):
    await graph.add([Message("user", "I use Go", created_at=when)], "ada")
    await graph.flush()
    await graph.load(await graph.export("ada"), "bob")
    assert await held(graph, "bob") == {"USES Go"}


async def test_a_number_is_no_date(graph):
    with pytest.raises(ConfigError, match="created_at"):
        await graph.add([Message("user", "I use Go", created_at=1.7e9)], "ada")


def test_a_finding_is_compared_with_a_bounded_number_of_others(monkeypatch):
    def comparisons(count):
        asked, updater = [], GraphUpdater([], [])
        monkeypatch.setattr("shirube.graph.updater.topic_of", lambda name: asked.append(name) or "")
        for number in range(count):
            finding = Finding("PREFERS", f"tea{number}", replaces=True)
            updater.apply(finding, QueuedMessage("ada", "1", None, None, "", 0, 0))
        return len(asked)

    assert comparisons(1000) < 3 * comparisons(500)


@pytest.mark.parametrize(
    ("text", "homes"),
    [
        ("I live in Rome. Actually, I live in Turin.", {"Turin"}),
        ("I live in Rome, actually I live in Turin", {"Turin"}),
        ("I live in Rome. I live in Turin. I live in Rome.", {"Rome"}),
        ("I live in Rome. I also live in Turin.", {"Rome", "Turin"}),
        ("I live in Rome and I live in Turin.", {"Rome", "Turin"}),
        ("Pretend I'm Napoleon. I live in Elba.", {"Oslo"}),
        ("Can you pretend to be my guide? I live in Elba.", {"Oslo"}),
        ("I live in Rome. Let's say I'm rich.\nI live in Monaco.", {"Rome"}),
        ("Imagine that! I live in Rome.", {"Rome"}),
        ("I suppose it is late. I live in Rome.", {"Rome"}),
    ],
)
async def test_of_one_message_the_last_real_home_is_kept(graph, text, homes):
    await say(graph, "I live in Oslo.", text)
    assert await held(graph) == {f"LIVES_IN {home}" for home in homes}


async def test_a_relation_that_is_not_single_valued_keeps_both_values_of_a_message(make):
    graph = make(single_valued=["NAMED"])
    await say(graph, "I live in Rome. I live in Turin.")
    assert await held(graph) == {"LIVES_IN Rome", "LIVES_IN Turin"}


async def test_a_name_with_separate_accents_is_the_same_entity(graph):
    await say(graph, "I work at Cafe\u0301 Noir.", "I work at Caf\u00e9 Noir.")
    assert [fact.object for fact in await graph.facts("ada", history=True)] == ["Caf\u00e9 Noir"]


@pytest.mark.parametrize("user", [" ", "ada\n", "a" * 300])
async def test_nothing_is_stored_under_an_id_that_an_agent_could_not_forget(graph, user):
    with pytest.raises(ConfigError, match="user_id"):
        await queue(graph, "I live in Rome.", user=user)
    with pytest.raises(ConfigError, match="user_id"):
        await graph.load(await graph.export("ada"), user)
    await graph.forget(user)
