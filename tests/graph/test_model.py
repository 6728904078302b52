"""The model extractor."""

import json

import pytest

from shirube.errors import ModelError
from shirube.testing import Reply, ScriptedProvider
from tests.graph.talk import answer, held, queue, say


async def test_one_call_reads_a_batch_and_never_two_users(make):
    def reply(request):
        turns = json.loads(request.messages[0].text)["turns"]
        return answer(*((turn["turn"], "uses", turn["text"]) for turn in turns))

    provider = ScriptedProvider(reply)
    graph = make(provider=provider)
    await queue(graph, "Rust", "Zig")
    await queue(graph, "Perl", user="bob")
    await graph.flush()
    assert len(provider.requests) == 2
    assert {(f.object, f.source) for f in await graph.facts("ada")} == {
        ("Rust", "Rust"),
        ("Zig", "Zig"),
    }
    assert await held(graph, "bob") == {"USES Perl"}


async def test_the_model_sees_known_facts_and_can_end_them(make):
    provider = ScriptedProvider(
        [
            answer((1, "PREFERS", "Tee"), (1, "WORKS_AT", "Acme")),
            answer(
                (1, "PREFERS", "Kaffee", {"instead_of": "Tee"}),
                (1, "WORKS_AT", "Acme", {"ended": True}),
            ),
        ]
    )
    graph = make(provider=provider)
    await say(graph, "Ich mag Tee und bin bei Acme", "Jetzt lieber Kaffee. Ich habe gekündigt.")
    assert ["user", "PREFERS", "Tee"] in json.loads(provider.requests[1].messages[0].text)["known"]
    assert await held(graph) == {"PREFERS Kaffee"}


async def test_the_models_own_guesses_are_dropped(make):
    graph = make(provider=ScriptedProvider([answer((7, "USES", "Rust"), (1, "LIVES_IN", "Oslo"))]))
    await say(graph, "Rust is what I know")
    assert await held(graph) == {"USES Rust"}


@pytest.mark.parametrize(
    "garbage",
    [
        "Sure!",
        "{}",
        '{"facts": [{"object": 3}]}',
        answer((1, "USES", "Invented")),
        Reply("No.", finish="refusal"),
    ],
)
async def test_an_unusable_reply_falls_back_to_the_rules_visibly(make, garbage):
    graph = make(provider=ScriptedProvider([garbage, answer()]))
    await say(graph, "I use Rust")
    assert await held(graph) == {"USES Rust"}
    assert graph.stats.fallbacks == 1 and graph.stats.last_error and graph.traces[0].error

    await say(graph, "I use Go")  # Finding nothing is no failure.
    assert await held(graph) == {"USES Rust"}
    assert graph.stats.fallbacks == 1


async def test_jobs_set_aside_in_an_outage_can_be_retried(make):
    down = ModelError("no credit", kind="quota")
    graph = make(provider=ScriptedProvider([down] * 4 + [answer((1, "USES", "Rust"))]))
    await say(graph, "I use Rust")
    assert (graph.stats.failures, graph.stats.set_aside, await held(graph)) == (4, 1, set())
    assert "no credit" in graph.stats.last_error
    assert await graph.retry_failed() == 1
    await graph.flush()
    assert await held(graph) == {"USES Rust"}


async def test_a_huge_turn_makes_a_bounded_call_and_is_still_read_to_its_end(make):
    provider = ScriptedProvider([answer()])
    graph = make(provider=provider)
    await say(graph, "Filler. " * 3000 + "I live in Oslo.")
    assert len(provider.requests[0].messages[0].text) < 13_000
    assert await held(graph) == {"LIVES_IN Oslo"}


async def test_with_no_model_the_rules_are_used(make):
    graph = make(extractor="model")
    await say(graph, "I use Rust")
    assert (await held(graph), graph.stats.fallbacks) == ({"USES Rust"}, 0)


async def test_a_turn_that_the_vendor_refuses_does_not_take_its_batch_with_it(make):
    def reply(request):
        if "filtered" in request.messages[0].text:
            return ModelError("content filter", kind="bad_request")
        turns = json.loads(request.messages[0].text)["turns"]
        return answer(*((turn["turn"], "USES", turn["text"]) for turn in turns))

    graph = make(provider=ScriptedProvider(reply))
    await queue(graph, "Rust", "filtered", "Zig")
    await graph.flush()
    assert (await held(graph), graph.stats.set_aside) == ({"USES Rust", "USES Zig"}, 1)


async def test_the_model_can_add_a_second_employer(make):
    replies = [answer((1, "WORKS_AT", "Acme")), answer((1, "WORKS_AT", "Zed", {"also": True}))]
    graph = make(provider=ScriptedProvider(replies))
    await say(graph, "I work at Acme", "I also work at Zed")
    assert await held(graph) == {"WORKS_AT Acme", "WORKS_AT Zed"}
