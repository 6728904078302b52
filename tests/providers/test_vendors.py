"""Building a provider, and reading errors that the contract suite does not script."""

import email.utils
import json
import subprocess
import sys
import time

import pytest

from shirube.errors import ConfigError, ModelError
from shirube.providers import AnthropicProvider, GeminiProvider, OpenAIProvider
from tests.support.conversation import WEATHER, ask
from tests.support.vendor import KEY, Error, Raw

KINDS = [OpenAIProvider, AnthropicProvider, GeminiProvider]


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_vendors_own_endpoint_needs_a_key(kind):
    with pytest.raises(ConfigError, match=r"Set \w+_API_KEY"):
        kind()
    elsewhere = kind(base_url="http://127.0.0.1:9")
    assert (elsewhere.secrets, elsewhere.catalog) == ((), None)
    assert set(kind(api_key=KEY).catalog) == {
        "classifier",
        "simple",
        "moderate",
        "complex",
        "reasoning",
    }


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": "hush\nhush"},
        {"api_key": "hush…"},
        {"api_key": b"hush"},
        {"headers": {"x-key": "hush\r\nx: y"}},
        {"headers": {"hush hush": "y"}},
        {"headers": ["hush"]},
        {"base_url": "localhost:11434"},
        {"base_url": "http://localhost:hush"},
        {"base_url": "https://me:hush@localhost"},
        {"api": "completions"},
        {"model": ""},
    ],
)
def test_a_malformed_option_is_refused_without_showing_a_key(options):
    with pytest.raises(ConfigError) as caught:
        OpenAIProvider(**{"api_key": KEY} | options)
    assert "hush" not in str(caught.value) and caught.value.__context__ is None


async def test_the_environment_gives_addresses_and_keys(vendor, monkeypatch):
    for name, value in (vendor.environ | {"GOOGLE_API_KEY": "google-first"}).items():
        monkeypatch.setenv(name, f" {value}\r\n")
    for kind in KINDS:
        await ask(provider := kind(), model=provider.catalog["simple"], tools=[WEATHER])
    openai, anthropic, gemini = vendor.requests
    assert openai.headers["authorization"] == anthropic.headers["authorization"] == f"Bearer {KEY}"
    assert (openai.format, gemini.headers["x-goog-api-key"]) == ("chat", "google-first")

    await ask(OpenAIProvider(), model="gpt-6.2-sol", tools=[WEATHER])
    assert vendor.requests[-1].format == "responses"


def test_openai_itself_is_spoken_to_in_responses_and_others_in_chat():
    assert OpenAIProvider(api_key=KEY)._wire_for("gpt-6-luna") == "responses"
    assert OpenAIProvider(base_url="http://127.0.0.1:9")._wire_for("gpt-6.2-sol") == "chat"


async def test_headers_and_a_base_urls_query_are_sent(vendor):
    headers = {"API-Key": "from-a-header", "X-Title": "Shop"}
    provider = OpenAIProvider(base_url=f"{vendor.url}/v1/?version=1", headers=headers, model="m")
    await ask(provider)
    sent = vendor.requests[0]
    assert (sent.path, sent.headers["x-title"]) == ("/v1/chat/completions?version=1", "Shop")
    assert "authorization" not in sent.headers and provider.secrets == ("from-a-header",)


async def test_a_models_name_stays_one_step_of_geminis_path(vendor):
    await ask(vendor.provider("gemini", model="models/../a?b#c"))
    assert vendor.requests[0].model == "../a?b#c"


def test_building_providers_loads_and_starts_nothing():
    script = """
import sys, threading
from shirube.providers import *
[kind(api_key="k") for kind in (OpenAIProvider, AnthropicProvider, GeminiProvider)]
LocalProvider("a/b")
print({"aiohttp", "mistralrs", "huggingface_hub"} & set(sys.modules), threading.active_count())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set() 1\n"


async def failure(vendor, step, format="chat"):
    with pytest.raises(ModelError) as caught:
        await ask(vendor.script(step).provider(format))
    return caught.value


async def test_every_form_of_a_delay_hint_is_read(vendor):
    async def hint(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return (await failure(vendor, Error("rate_limit", headers=named))).retry_after

    assert await hint(retry_after_ms="1500", retry_after="9") == 1.5
    assert (
        3000
        < await hint(retry_after=email.utils.formatdate(time.time() + 3600, usegmt=True))
        <= 3600
    )
    assert [await hint(retry_after=odd) for odd in ("soon", "nan", "-5")] == [None, None, 0]


async def test_the_servers_word_on_retrying_is_obeyed(vendor):
    assert not (await failure(vendor, Error(headers={"x-should-retry": "false"}))).retryable
    assert (
        await failure(vendor, Error("bad_request", headers={"x-should-retry": "true"}))
    ).retryable


@pytest.mark.parametrize(
    ("format", "status", "body", "kind"),
    [
        ("chat", 400, {"message": "This model's maximum context length is 8"}, "context_overflow"),
        ("chat", 404, {"error": "model 'x' not found"}, "not_found"),
        ("chat", 502, "Bad gateway", "server"),
        ("anthropic", 400, {"error": {"message": "Your credit balance is too low"}}, "quota"),
        (
            "anthropic",
            200,
            {"content": [], "stop_reason": "schema_enforcement_failed"},
            "bad_response",
        ),
        (
            "gemini",
            200,
            {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]},
            "bad_response",
        ),
        ("gemini", 503, [{"error": {"status": "UNAVAILABLE"}}], "overloaded"),
        ("responses", 200, {"status": "failed", "error": {"code": "server_error"}}, "server"),
    ],
)
async def test_errors_of_other_shapes_are_understood(vendor, format, status, body, kind):
    assert (await failure(vendor, Raw(json.dumps(body).encode(), status), format)).kind == kind


@pytest.mark.parametrize(
    ("format", "status", "body"),
    [
        ("chat", 400, {"error": {"code": "content_filter", "message": "Filtered."}}),
        ("gemini", 200, {"promptFeedback": {"blockReason": "OTHER"}}),
    ],
)
async def test_a_blocked_prompt_is_a_refusal(vendor, format, status, body):
    reply = await ask(vendor.script(Raw(json.dumps(body).encode(), status)).provider(format))
    assert reply.finish == "refusal" and reply.text
