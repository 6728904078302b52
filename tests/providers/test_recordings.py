"""Real traffic replays through each provider, and must read as it does to the vendor's SDK."""

import json
import random

import pytest

from shirube.errors import ModelError
from shirube.providers import transport
from tests.support import needs
from tests.support.conversation import QUESTION, answered, ask
from tests.support.vendor import KEY, Raw

FOLDERS = ("openai-chat", "openai-responses", "compatible", "anthropic-messages")
FOLDERS += ("gemini-generate-content",)
ERRORS = {
    "error-404-model": "not_found",
    "error-400-model": "not_found",
    "error-400-orphan-reasoning": "bad_request",
    "openrouter-error-429": "rate_limit",
    "openrouter-stream-error": "bad_request",
}
ASKED = [{"role": "user", "content": "x"}]


def chat_oracle(url, stream):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0) as client:
        if stream:
            with client.chat.completions.stream(model="m", messages=ASKED) as events:
                done = events.get_final_completion()
        else:
            done = client.chat.completions.create(model="m", messages=ASKED)
    message, usage = done.choices[0].message, done.usage
    calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()]
    cached = getattr(usage.prompt_tokens_details, "cached_tokens", 0)
    reasoning = getattr(usage.completion_tokens_details, "reasoning_tokens", 0)
    output = usage.total_tokens - usage.prompt_tokens  # Gemini counts reasoning only in the total.
    reasoning = reasoning or output - usage.completion_tokens
    return message.content, calls, (usage.prompt_tokens, output, cached, reasoning)


def responses_oracle(url, stream):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0) as client:
        if stream:
            with client.responses.stream(model="m", input="x") as events:
                done = events.get_final_response()
        else:
            done = client.responses.create(model="m", input="x")
    calls = [(i.call_id, i.name, i.arguments) for i in done.output if i.type == "function_call"]
    usage = done.usage
    details = usage.input_tokens_details.cached_tokens, usage.output_tokens_details.reasoning_tokens
    return done.output_text, calls, (usage.input_tokens, usage.output_tokens, *details)


def anthropic_oracle(url, stream):
    import anthropic

    with anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0) as client:
        if stream:
            with client.messages.stream(model="m", max_tokens=9, messages=ASKED) as events:
                done = events.get_final_message()
        else:
            done = client.messages.create(model="m", max_tokens=9, messages=ASKED)
    text = "".join(block.text for block in done.content if block.type == "text")
    calls = [(b.id, b.name, json.dumps(b.input)) for b in done.content if b.type == "tool_use"]
    usage = done.usage
    total = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    thinking = getattr(usage.output_tokens_details, "thinking_tokens", 0)
    return text, calls, (total, usage.output_tokens, usage.cache_read_input_tokens, thinking)


def gemini_oracle(url, stream):
    from google import genai

    with genai.Client(api_key=KEY, http_options={"base_url": url}) as client:
        if stream:
            chunks = list(client.models.generate_content_stream(model="m", contents="x"))
        else:
            chunks = [client.models.generate_content(model="m", contents="x")]
    calls = [(c.id, c.name, json.dumps(c.args)) for r in chunks for c in r.function_calls or ()]
    usage = chunks[-1].usage_metadata
    sent = usage.prompt_token_count
    counts = usage.cached_content_token_count, usage.thoughts_token_count
    text = "".join(chunk.text or "" for chunk in chunks)
    return text, calls, (sent, usage.total_token_count - sent, *counts)


ORACLES = {
    "/completions": ("chat", chat_oracle),
    "/responses": ("responses", responses_oracle),
    "/messages": ("anthropic", anthropic_oracle),
    "enerateContent": ("gemini", gemini_oracle),
}


@pytest.fixture
def split_anywhere(monkeypatch):
    """The kernel joins small writes, so the cuts are made where the bytes are read."""
    seeded, feed = random.Random(0), transport.EventSplitter.feed

    def in_pieces(self, chunk):
        events = []
        while chunk:
            size = seeded.choice((1, 1, 2, 3, 17, 200))
            events += feed(self, chunk[:size])
            chunk = chunk[size:]
        return events

    monkeypatch.setattr(transport.EventSplitter, "feed", in_pieces)


@pytest.mark.usefixtures("split_anywhere")
@pytest.mark.parametrize("folder", FOLDERS)
async def test_every_recording_reads_as_the_vendors_sdk_reads_it(vendor, folder):
    files = sorted(needs.shared(f"wire/recorded/{folder}").glob("*.json"))
    assert len(files) >= 5
    vendor.strict = False
    for file in files:
        for exchange in json.loads(file.read_text())["exchanges"]:
            await replay(vendor, file.stem, exchange["request"]["path"], **exchange["response"])


async def replay(vendor, name, path, status, content_type, body):
    format, oracle = next(found for ending, found in ORACLES.items() if ending in path)
    vendor.default = Raw(body.encode(), status, content_type)
    provider, stream = vendor.provider(format), "event-stream" in content_type
    try:
        text, calls, usage = oracle(vendor.url, stream)
    except Exception as error:
        assert type(error).__module__.startswith(("openai", "anthropic", "google")), error
        if getattr(error, "code", None) == "tool_use_failed":
            [call] = (await ask(provider)).tool_calls
            assert (call.name, call.arguments) == ("get_something_by_name", '{"foo":"bar"}')
            return
        with pytest.raises(ModelError) as caught:
            await ask(provider, stream=stream)
        assert caught.value.kind == ERRORS[name]
        return

    reply = await ask(provider, stream=stream)
    finish = {"safety-block": "refusal", "max-tokens-no-text": "length"}.get(name, "stop")
    assert reply.finish == finish, name
    assert finish == "refusal" or reply.text == (text or ""), name
    for ours, (call_id, tool, arguments) in zip(reply.tool_calls, calls, strict=True):
        assert ours.id and ours.id == (call_id or ours.id), name
        assert (ours.name, json.loads(ours.arguments)) == (tool, json.loads(arguments)), name
    u = reply.usage
    counts = (u.input_tokens, u.output_tokens, u.cache_read_tokens, u.reasoning_tokens)
    assert counts == tuple(count or 0 for count in usage), name


@pytest.mark.parametrize(
    ("format", "recording", "fields"),
    [
        (
            "responses",
            "openai-responses/stream-reasoning-tool-call-phase",
            "encrypted_content phase",
        ),
        ("responses", "openai-responses/reasoning-tool-call", "encrypted_content id"),
        ("anthropic", "anthropic-messages/thinking-tool-call", "signature thinking"),
        ("gemini", "gemini-generate-content/stream-tool-call-signature", "thoughtSignature"),
        ("gemini", "gemini-generate-content/parallel-tool-calls", "thoughtSignature"),
        ("chat", "compatible/deepseek-reasoning-tool-calls", "reasoning_content"),
    ],
)
async def test_reasoning_goes_back_as_in_the_recorded_request(vendor, format, recording, fields):
    first, second, *_ = json.loads(needs.shared(f"wire/recorded/{recording}.json").read_text())[
        "exchanges"
    ]
    vendor.strict, kind = False, first["response"]["content_type"]
    vendor.script(Raw(first["response"]["body"].encode(), content_type=kind))
    provider = vendor.provider(format)
    reply = await ask(provider, stream="event-stream" in kind)
    await ask(provider, [QUESTION, *answered(reply)])
    for field in fields.split():
        accepted = values_of(second["request"]["body"], field)
        assert accepted and values_of(vendor.requests[1].body, field) == accepted


def values_of(value, field):
    if isinstance(value, list):
        return [found for item in value for found in values_of(item, field)]
    if not isinstance(value, dict):
        return []
    # Google's SDK rewrites signatures in base64's other alphabet.
    text = value.get(field)
    own = [text.replace("-", "+").replace("_", "/")] if text and isinstance(text, str) else []
    return own + values_of(list(value.values()), field)
