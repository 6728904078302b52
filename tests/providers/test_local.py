"""LocalProvider, with a real model."""

import asyncio
import json
import subprocess
import sys
import time

import pytest

from shirube import ModelSettings
from shirube.errors import ConfigError, ModelError
from shirube.messages import Image, Message
from shirube.providers import LocalProvider, Schema, local_loading
from tests.support.conversation import QUESTION, WEATHER, answered, ask, request_for
from tests.support.needs import ROOT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SKY = {"type": "object", "properties": {"sky": {"enum": ["sun", "rain"]}}, "required": ["sky"]}


@pytest.fixture
def provider():
    return LocalProvider(MODEL)


@pytest.mark.model
async def test_it_calls_a_tool_and_streams_an_answer_from_the_result(provider):
    options = {"instructions": "Be concise.", "tools": [WEATHER], "temperature": 0}
    reply = await ask(provider, stream=True, **options)
    assert [(c.name, json.loads(c.arguments)) for c in reply.tool_calls] == [
        ("get_weather", {"city": "Paris"})
    ]
    assert reply.text == ""
    request = request_for(provider, [QUESTION, *answered(reply)], **options)
    *deltas, answer = [item async for item in provider.stream(request)]
    assert len(deltas) > 3 and "".join(deltas) == answer.text and "21" in answer.text
    assert answer.usage.input_tokens > reply.usage.input_tokens > 100
    assert (answer.finish, answer.model) == ("stop", MODEL) and answer.usage.output_tokens > 3


@pytest.mark.model
async def test_it_uses_tools_and_then_answers_in_the_shape_asked_for(provider):
    options = {"instructions": "Be concise.", "tools": [WEATHER], "temperature": 0, "stream": True}
    options["output"] = Schema("sky", "", SKY)
    reply = await ask(provider, **options)
    assert reply.tool_calls[0].name == "get_weather"
    answer = await ask(provider, [QUESTION, *answered(reply)], **options)
    assert json.loads(answer.text)["sky"] in ("sun", "rain")


@pytest.mark.model
async def test_what_it_cannot_do_is_noted(provider):
    shape = {"type": "object", "properties": {"a": {"not": {"type": "null"}}}}
    prompt = [Message("user", ["Hello", Image(b"x")])]
    reply = await ask(provider, prompt, output=Schema("a", "", shape), max_tokens=1, temperature=0)
    assert reply.finish == "length" and reply.text.startswith("{")
    assert ["images" in reply.notes[0], "schema" in reply.notes[1]] == [True, True]


@pytest.mark.model
async def test_too_long_a_prompt_is_an_overflow(provider):
    with pytest.raises(ModelError) as caught:
        await ask(provider, [Message("user", "word " * 9000)])
    assert caught.value.kind == "context_overflow"


@pytest.mark.model
async def test_cancelling_stops_the_generation(provider):
    endless = {
        "type": "object",
        "properties": {"a": {"type": "array", "items": {"type": "integer"}, "minItems": 900}},
        "required": ["a"],
    }
    request = request_for(provider, output=Schema("a", "", endless), max_tokens=2000)
    started = asyncio.Event()

    async def listen():
        async for _ in provider.stream(request):
            started.set()

    listener = asyncio.create_task(listen())
    await started.wait()
    listener.cancel()
    with pytest.raises(asyncio.CancelledError):
        await listener
    # A thousand more tokens would cost a minute of CPU before the process fell idle.
    start, before = time.process_time(), -1
    while (now := time.process_time()) - before > 0.02:
        assert now - start < 10
        before = now
        await asyncio.sleep(0.5)


@pytest.mark.model
def test_a_folder_loads_once_and_in_silence():
    script = f"""
import asyncio, os
from shirube.providers import LocalProvider, local_loading
from tests.support.conversation import WEATHER, ask
folder = {str(local_loading._folder(MODEL))!r}
loads, load = [], local_loading._load
local_loading._load = lambda *given: loads.append(1) or load(*given)
async def main():
    providers = [LocalProvider(folder), LocalProvider(folder), LocalProvider({MODEL!r})]
    await asyncio.gather(*(ask(p, max_tokens=2, tools=[WEATHER]) for p in providers))
asyncio.run(main())
print(len(loads), os.environ.get("RUST_LOG"))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert (done.stdout, done.stderr) == ("1 None\n", "")


async def test_a_folder_that_is_missing_or_incomplete_is_named(tmp_path):
    for name in ("config.json", "tokenizer.json", "model-00001-of-00002.safetensors"):
        (tmp_path / name).touch()
    for folder, why in ((tmp_path / "gone", "no folder"), (tmp_path, "not a whole model")):
        with pytest.raises(ModelError, match=why) as caught:
            await ask(LocalProvider(folder))
        assert str(folder) in str(caught.value) and not caught.value.retryable


async def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    with pytest.raises(ConfigError, match=r"shirube-ai\[local\]"):
        await ask(LocalProvider("./unused"))


@pytest.mark.model
async def test_many_calls_can_start_at_once(provider):
    options = {"instructions": "", "max_tokens": 1}
    replies = await asyncio.gather(*(ask(provider, **options) for _ in range(16)))
    assert all(reply.usage.output_tokens for reply in replies)


@pytest.mark.model
async def test_it_stops_at_a_stop_sequence_and_notes_what_it_cannot_do(provider):
    whole = (await ask(provider, temperature=0, max_tokens=8)).text
    settings = ModelSettings(stop=whole.split()[3], seed=1)
    reply = await ask(provider, temperature=0, max_tokens=8, settings=settings)
    assert reply.finish == "stop" and whole.startswith(reply.text) and reply.text != whole
    assert "seed left out" in reply.notes[0]
