"""The prompt cache keeps hitting although each turn's context is gone by the next."""

import pytest

from shirube.messages import Message
from tests.support.conversation import WEATHER, answered, ask
from tests.support.vendor import Call, PromptCache, Reply

ROUTES = pytest.mark.parametrize(
    ("format", "model"),
    [
        ("anthropic", "claude-sonnet-5-5"),
        ("responses", "gpt-6.2-sol"),
        ("chat", "gpt-6-luna"),
        ("chat", "anthropic/claude-sonnet-5.5"),
        ("chat", "openai/gpt-6-luna"),
    ],
)
POLICY = "Refunds take five days. " * 250


def context(turn):
    return Message("user", f"Recalled for turn {turn}.", extra={"context": True})


def fresh_tokens(request):
    return request.bill.tokens - request.bill.read


@ROUTES
async def test_a_turn_reads_all_that_came_before_the_last_context(vendor, format, model):
    """Even after a turn with more blocks than Claude looks back over, or with a long prompt."""
    vendor.cache, history = PromptCache(), []
    provider = vendor.provider(format, model=model)
    options = {"instructions": "Be brief.", "tools": [WEATHER]}
    for turn, (words, calls) in enumerate([(1500, 0), (3, 15), (3, 0), (1500, 1), (3, 0), (3, 0)]):
        said = [Message("user", f"Turn {turn}." + " word" * words)]
        vendor.script(*[Reply(calls=[Call("get_weather")] * calls)] * bool(calls), "Done.")
        first = len(vendor.requests)
        while said[-1].role != "assistant":
            said += answered(await ask(provider, [*history, context(turn), *said], **options))
        history += said
        if turn:  # Nothing older than the last turn is paid for again, nor any long prompt.
            assert fresh_tokens(vendor.requests[first]) < words * 1.25 + 900, turn
    assert fresh_tokens(vendor.requests[-1]) < 30


@ROUTES
async def test_conversations_share_their_instructions(vendor, format, model):
    vendor.cache, provider = PromptCache(), vendor.provider(format, model=model)
    for question in ("Hello?", "Anyone?"):
        reply = await ask(provider, [Message("user", question)], instructions=POLICY)
    assert reply.usage.cache_read_tokens == len(POLICY) // 4


@pytest.mark.parametrize(
    ("format", "model"), [("anthropic", "claude-sonnet-5-5"), ("chat", "anthropic/claude-opus-5.5")]
)
async def test_breakpoints_do_not_cost_claude_its_thinking(vendor, format, model):
    provider, history = vendor.provider(format, model=model), []
    options = {"instructions": POLICY, "tools": [WEATHER]}
    for recalled in ([], [], [context(2)]):
        said = [Message("user", "Weather?")]
        vendor.script(Call("get_weather"), "Fine.")
        for _ in range(2):
            said += answered(await ask(provider, [*history, *recalled, *said], **options))
        history += said
    assert str(vendor.requests[-1].body).count("'signature'") == (3 if format == "chat" else 5)


@pytest.mark.parametrize(("format", "model"), [("chat", "qwen3"), ("responses", "gpt-5.5")])
async def test_a_model_that_caches_any_prefix_gets_no_breakpoints(vendor, format, model):
    messages = [context(0), Message("user", "Hello?")]
    await ask(vendor.provider(format, model=model), messages, instructions=POLICY)
    assert "cache" not in str(vendor.requests[0].body)
    assert vendor.requests[0].prompt.endswith("Hello?")
