"""Settings are adapted to each model and server, and each change is noted."""

import json

import pytest

from shirube.messages import Document, Message, ToolCall
from shirube.providers import ModelRequest, chat
from shirube.providers.models import CATALOGS, EFFORTS, server_at, traits_of
from shirube.providers.wire import FOREIGN_SIGNATURE, WireModel
from tests.support.conversation import QUESTION, WEATHER, ask


def settings_in(body):
    config = body.get("generationConfig", body)
    holder = body.get("reasoning") or body.get("output_config") or config.get("thinkingConfig", {})
    effort = body.get("reasoning_effort") or holder.get("effort") or holder.get("thinkingLevel")
    limits = {name: value for name, value in config.items() if name.lower().endswith("tokens")}
    return effort, config.get("temperature"), limits


@pytest.mark.parametrize(
    ("format", "model", "effort", "sent", "noted"),
    [
        ("responses", "gpt-6.2-sol", "none", ("low", None, {"max_output_tokens": 16}), 3),
        ("responses", "gpt-6-luna", "none", ("none", 0.2, {"max_output_tokens": 16}), 1),
        ("responses", "gpt-6-luna", "minimal", ("low", None, {"max_output_tokens": 16}), 3),
        ("chat", "gpt-6-luna", None, (None, None, {"max_completion_tokens": 8}), 1),
        ("chat", "gpt-4.1-mini", "low", (None, 0.2, {"max_completion_tokens": 8}), 1),
        ("chat", "gpt-9", "low", (None, None, {"max_completion_tokens": 8}), 2),
        ("chat", "llama3:8b", "low", (None, 0.2, {"max_tokens": 8}), 1),
        ("anthropic", "claude-opus-5-6", "none", ("low", None, {"max_tokens": 8}), 2),
        ("anthropic", "claude-next", "high", (None, None, {"max_tokens": 8}), 2),
        ("gemini", "gemini-3.5-flash-lite", "none", ("MINIMAL", 0.2, {"maxOutputTokens": 8}), 1),
        ("gemini", "gemini-4-neon", "minimal", ("LOW", 0.2, {"maxOutputTokens": 8}), 1),
        ("gemini", "gemini-next", "high", (None, None, {"maxOutputTokens": 8}), 2),
    ],
)
async def test_settings_are_adapted_and_noted(vendor, format, model, effort, sent, noted):
    provider = vendor.provider(format, model=model)
    reply = await ask(provider, temperature=0.2, max_tokens=8, reasoning_effort=effort)
    assert (settings_in(vendor.requests[0].body), len(reply.notes)) == (sent, noted)


@pytest.mark.parametrize("format", ["responses", "anthropic", "gemini"])
async def test_every_catalog_model_takes_every_effort(vendor, provider):
    for model in set(CATALOGS[provider.vendor].values()):
        for effort in EFFORTS:
            options = {"temperature": 0.2, "max_tokens": 500_000, "reasoning_effort": effort}
            await ask(provider, model=model, tools=[WEATHER], **options)
            assert settings_in(vendor.requests[-1].body)[0]


async def test_chat_switches_reasoning_off_to_use_tools(vendor):
    reply = await ask(vendor.provider("chat"), tools=[WEATHER], reasoning_effort="high")
    assert vendor.requests[0].body["reasoning_effort"] == "none"
    assert "api='responses'" in reply.notes[0]


@pytest.mark.parametrize(("model", "at_top"), [("gpt-6-luna", True), ("gpt-6.2-sol", False)])
async def test_responses_stores_nothing_and_puts_instructions_in_the_cache(vendor, model, at_top):
    await ask(vendor.provider("responses", model=model))
    body = vendor.requests[0].body
    assert body["store"] is False and ("instructions" in body) == at_top


async def test_anthropic_caches_by_default_and_streams_a_long_reply(vendor):
    for limit in (None, 50_000):
        await ask(vendor.provider("anthropic"), max_tokens=limit)
    body = vendor.requests[0].body
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert [request.stream for request in vendor.requests] == [False, True]


def encoded_for(address, model):
    """No request is made: a format is a pure function."""
    server = server_at(address)
    messages = [
        Message("user", [QUESTION.text, Document(b"%PDF")]),
        Message("assistant", tool_calls=(ToolCall("call_1", "f"),)),
        Message("tool", "x", tool_call_id="call_1"),
    ]
    request = ModelRequest(model, "", messages, output=WEATHER, max_tokens=9, temperature=0)
    sent = chat.encode(
        request, WireModel(traits_of("openai", model, server), server, address), True
    )
    return json.loads(sent.body), sent.notes


def test_compatible_servers_get_their_own_dialects():
    body, notes = encoded_for("api.deepseek.com:443", "deepseek-v4-flash")
    assert body["response_format"] == {"type": "json_object"}
    assert body["messages"][2]["reasoning_content"] == "" and "no PDF" in notes[-1]

    body, _ = encoded_for("api.mistral.ai:443", "mistral-large")
    call_id = body["messages"][3]["tool_call_id"]
    assert len(call_id) == 9 and call_id.isalnum() and "stream_options" not in body

    assert encoded_for("openrouter.ai:443", "openai/gpt-6-luna")[0]["max_tokens"] == 9
    assert "temperature" not in encoded_for("mine.openai.azure.com:443", "support")[0]
    assert "temperature" in encoded_for("mine.openai.azure.com:443", "gpt-4.1")[0]
    body, _ = encoded_for("generativelanguage.googleapis.com:443", "gemini-4-neon")
    assert FOREIGN_SIGNATURE in json.dumps(body)
