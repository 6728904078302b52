"""Each of `ModelSettings` reaches each API in its own terms, or is left out with a note."""

import json

import pytest

from shirube import ModelSettings
from shirube.providers import transport
from shirube.providers.models import server_at
from tests.support.conversation import WEATHER, ask
from tests.support.vendor import Raw

SAMPLING = {"top_p": 0.5, "seed": 7, "stop": ["a", "b", "c", "d", "e", "f"]}
FORCED = {"tool_choice": "get_weather", "parallel_tool_calls": False}
CHAT_NAMED = {"type": "function", "function": {"name": "get_weather"}}
GEMINI_NAMED = {"mode": "ANY", "allowedFunctionNames": ["get_weather"]}
CLAUDE_NAMED = {"type": "tool", "name": "get_weather", "disable_parallel_tool_use": True}
GEMINI_SAMPLING = {"topP": 0.5, "seed": 7, "stopSequences": list("abcde")}
HOUR = {"type": "ephemeral", "ttl": "1h"}


@pytest.mark.parametrize(
    ("format", "model", "given", "added", "noted"),
    [
        ("chat", "llama3", SAMPLING, SAMPLING, ""),
        ("chat", "gpt-4o", SAMPLING, SAMPLING | {"stop": list("abcd")}, "stop"),
        ("chat", "gpt-6-luna", SAMPLING, {"top_p": 0.5, "seed": 7}, "stop"),
        ("responses", "gpt-4o", SAMPLING, {"top_p": 0.5}, "seed stop"),
        ("responses", "gpt-6.2-sol", SAMPLING, {}, "top_p seed stop"),
        (
            "anthropic",
            "claude-opus-5-5",
            SAMPLING,
            {"stop_sequences": list("abcdef")},
            "top_p seed",
        ),
        ("gemini", "gemini-4-neon", SAMPLING, {"generationConfig": GEMINI_SAMPLING}, "stop"),
        ("chat", "gpt-4o", FORCED, FORCED | {"tool_choice": CHAT_NAMED}, ""),
        ("chat", "gpt-4o", {"tool_choice": "required"}, {"tool_choice": "required"}, ""),
        ("chat", "gpt-4o", {"tool_choice": "missing"}, {}, "tool_choice"),
        (
            "responses",
            "gpt-6.2-sol",
            FORCED,
            FORCED | {"tool_choice": {"type": "function", "name": "get_weather"}},
            "",
        ),
        ("anthropic", "claude-haiku-5-5", FORCED, {"tool_choice": CLAUDE_NAMED}, ""),
        (
            "anthropic",
            "claude-opus-5-5",
            {"tool_choice": "none"},
            {"tool_choice": {"type": "none"}},
            "",
        ),
        (
            "gemini",
            "gemini-4-neon",
            FORCED,
            {"toolConfig": {"functionCallingConfig": GEMINI_NAMED}},
            "parallel_tool_calls",
        ),
        (
            "responses",
            "gpt-6.2-sol",
            {"cache_ttl": 3600},
            {"prompt_cache_options": {"ttl": "12h"}},
            "",
        ),
        ("responses", "gpt-6.2-sol", {"cache_ttl": 600}, {}, ""),
        ("chat", "gpt-6-luna", {"cache_ttl": 3600}, {}, "cache_ttl"),
        ("gemini", "gemini-4-neon", {"cache_ttl": 3600}, {}, "cache_ttl"),
    ],
)
async def test_a_setting_is_sent_or_noted(vendor, format, model, given, added, noted):
    provider = vendor.provider(format, model=model)
    plain = await ask(provider, tools=[WEATHER])
    reply = await ask(provider, tools=[WEATHER], settings=ModelSettings(**given))
    assert vendor.requests[1].body == vendor.requests[0].body | added
    assert [note.split()[0] for note in reply.notes if note not in plain.notes] == noted.split()


@pytest.mark.parametrize(
    ("format", "model"), [("anthropic", "claude-sonnet-5-5"), ("chat", "anthropic/claude-opus-5.5")]
)
async def test_a_model_that_cannot_be_forced_is_asked_in_words(vendor, format, model):
    settings = ModelSettings(tool_choice="get_weather")
    reply = await ask(vendor.provider(format, model=model), tools=[WEATHER], settings=settings)
    assert "Begin by calling the tool get_weather" in vendor.requests[0].prompt
    assert "in words" in reply.notes[0]


async def test_settings_about_tools_are_not_sent_without_tools(vendor, provider):
    await ask(provider)
    await ask(provider, settings=ModelSettings(**FORCED))
    assert vendor.requests[1].body == vendor.requests[0].body


async def test_strict_mode_can_be_switched_off(vendor, provider):
    await ask(provider, tools=[WEATHER], output=WEATHER, settings=ModelSettings(strict=False))
    sent = vendor.requests[0]
    assert not sent.native_schema and not sent.declarations[0].get("strict") and sent.output_schema


async def test_strict_mode_can_be_asked_of_another_server(vendor):
    await ask(vendor.provider(model="qwen3"), tools=[WEATHER], settings=ModelSettings(strict=True))
    assert vendor.requests[0].declarations[0]["strict"]


async def test_claudes_cache_can_last_an_hour_or_be_off(vendor):
    for ttl in ("1h", 0):
        await ask(vendor.provider("anthropic"), settings=ModelSettings(cache_ttl=ttl))
    long, off = (request.body for request in vendor.requests)
    assert long["cache_control"] == long["system"][0]["cache_control"] == HOUR
    assert "cache_control" not in json.dumps(off)


async def test_extra_body_is_merged_into_objects_and_replaces_the_rest(vendor):
    extra = {"generationConfig": {"topK": 3}, "tools": [{"googleSearch": {}}]}
    settings, vendor.strict = ModelSettings(max_tokens=9, extra_body=extra), False
    await ask(vendor.provider("gemini"), tools=[WEATHER], settings=settings)
    body = vendor.requests[0].body
    assert body["generationConfig"] == {"maxOutputTokens": 9, "topK": 3}
    assert body["tools"] == extra["tools"]


async def test_extra_body_reaches_every_api(vendor, provider):
    vendor.strict = False
    await ask(provider, settings=ModelSettings(extra_body={"team": "support"}))
    assert vendor.requests[0].body["team"] == "support"


def pose_as(monkeypatch, address):
    monkeypatch.setattr(transport, "server_at", lambda _: server_at(address))


async def test_groq_gets_no_schema_and_no_format_beside_tools(vendor, monkeypatch):
    pose_as(monkeypatch, "api.groq.com:443")
    vendor.limits.groq, provider = True, vendor.provider(model="llama-3.3-70b-versatile")
    await ask(provider, output=WEATHER)
    await ask(provider, output=WEATHER, tools=[WEATHER], allow_tools=False)
    formats = [request.body.get("response_format") for request in vendor.requests]
    assert formats == [{"type": "json_object"}, None] and vendor.requests[1].output_schema


async def test_openais_own_cache_can_be_off(vendor, monkeypatch):
    pose_as(monkeypatch, "api.openai.com:443")
    settings = ModelSettings(cache_ttl=0)
    await ask(vendor.provider("responses"), instructions="Long. " * 500, settings=settings)
    body = vendor.requests[0].body
    assert body["prompt_cache_options"] == {"mode": "explicit"}
    assert "prompt_cache_breakpoint" not in json.dumps(body)


async def test_only_openrouters_cost_is_believed(vendor, monkeypatch):
    usage = {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}
    body = {"choices": [{"message": {"content": "Hi"}}], "usage": usage}
    vendor.default = Raw(json.dumps(body).encode())
    assert (await ask(vendor.provider())).cost_usd is None
    pose_as(monkeypatch, "openrouter.ai:443")
    assert (await ask(vendor.provider())).cost_usd == 5.25


async def test_writes_to_claudes_hour_long_cache_are_counted_apart(vendor):
    usage = {"cache_creation_input_tokens": 9, "cache_creation": {"ephemeral_1h_input_tokens": 7}}
    vendor.script(Raw(json.dumps({"content": [], "usage": usage}).encode()))
    reply = await ask(vendor.provider("anthropic"))
    assert (reply.usage.cache_write_tokens, reply.cache_write_1h_tokens) == (9, 7)
