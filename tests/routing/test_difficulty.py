from collections import Counter

import pytest

from benchmarks.routing import apgr, load
from shirube.routing import ModelRouter, difficulty
from shirube.routing.router import route
from tests.support.needs import shared


async def unavailable(instructions, text):
    raise ConnectionError("no classifier")


async def label(prompt):
    return (await route(ModelRouter("heuristic"), prompt, unavailable)).complexity


@pytest.mark.parametrize(
    "prompt",
    [
        "Prove that sqrt(2) is irrational.",
        "Show that e is transcendental",
        "Is P = NP?",
        "What is the 1000th prime?",
        "How many ways can you tile a 2x10 board with dominoes?",
        "Design a rate limiter.",
        "How would you scale a chat app to 10M users?",
        "Should we use event sourcing for our ledger?",
        "What's the best way to shard my database?",
        "Write quicksort in Rust.",
        "Fix my race condition",
        "my loop is wrong: for (i = 0; i <= n; i++) {",
        "Beweise, dass es unendlich viele Primzahlen gibt.",
        "Diseña una arquitectura de pagos",
        "Докажи теорему Ферма",
        "证明根号2是无理数",
        "分散キャッシュを設計して",
        "Todista Pythagoraan lause",
        "Chứng minh định lý Pytago",
    ],
)
async def test_a_short_but_hard_prompt_never_gets_the_smallest_model(prompt):
    assert await label(prompt) != "simple"


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("", "simple"),
        ("Hi!", "simple"),
        ("谢谢", "simple"),
        ("What’s 2+2", "simple"),
        ("WHERE IS MY ORDER?\r\n", "simple"),
        ("Write a poem about autumn.", "moderate"),
        ("Design a distributed cache with failover.", "complex"),
        ("def mean(xs):\n    return sum(xs)", "complex"),
        ("Prove that there are infinitely many primes.", "reasoning"),
    ],
)
async def test_plain_cases_get_their_tier(prompt, expected):
    assert await label(prompt) == expected


async def test_routing_uses_the_public_score():
    prompt = "Compare these two plans."
    assert (await route(ModelRouter(), prompt, unavailable)).score == difficulty(prompt)


def test_a_request_at_either_end_of_a_long_document_counts():
    document, request = "The sky was grey. " * 50_000, " Prove this theorem. "
    assert 0 < difficulty(document) < difficulty(document + request) < 1
    assert difficulty(document) < difficulty(request + document)


async def test_hybrid_settles_most_support_messages_as_simple_with_no_classifier():
    rows = load(shared("data/ordinary/messages.jsonl"))
    texts = [row["text"] for row in rows if row["source"] in ("banking77", "clinc150")]
    routes = [await route(ModelRouter(), text, unavailable) for text in texts]
    settled = Counter(found.complexity for found in routes if found.error is None)
    assert settled.total() / len(texts) >= 0.95
    assert settled["simple"] / len(texts) >= 0.75


async def test_no_programming_task_gets_less_than_the_complex_tier():
    rows = load(shared("data/ordinary/messages.jsonl"))
    labels = {await label(row["text"]) for row in rows if row["source"] == "humaneval"}
    assert labels <= {"complex", "reasoning"}


def test_difficulty_ranks_prompts_better_than_length():
    rows = load(shared("data/routing/prompts.jsonl"))
    assert apgr(rows, len) == pytest.approx(0.575, abs=0.001)
    assert apgr(rows, difficulty) >= 0.6
    assert apgr(rows[1::2], difficulty) > apgr(rows[1::2], len)
