"""Three of the wire formats against a server and a model that we did not write."""

import json

import aiohttp
import pytest

from shirube import Agent
from shirube.errors import ModelError
from shirube.messages import Message
from shirube.providers import AnthropicProvider, OpenAIProvider, Schema
from tests.support.conversation import QUESTION, WEATHER, answered, ask
from tests.support.llama import FIRST_START, MODEL, alternating_llama, llama  # noqa: F401

pytestmark = [pytest.mark.model, pytest.mark.timeout(FIRST_START + 180)]


@pytest.fixture(params=["chat", "responses", "anthropic"])
def provider(request, llama):  # noqa: F811
    if request.param == "anthropic":
        return AnthropicProvider(base_url=llama, model=MODEL)
    return OpenAIProvider(base_url=f"{llama}/v1", model=MODEL, api=request.param)


async def test_a_real_model_calls_a_tool_and_answers_from_it(provider, stream):
    options = {"instructions": "", "tools": [WEATHER], "temperature": 0, "max_tokens": 40}
    # This API has no temperature, and a server that was started elsewhere may sample and stray.
    for _ in range(20 if isinstance(provider, AnthropicProvider) else 1):
        reply = await ask(provider, stream=stream, **options)
        if [call.name for call in reply.tool_calls] == ["get_weather"]:
            answer = await ask(provider, [QUESTION, *answered(reply)], stream, **options)
            if "21" in answer.text:
                break
    assert "Paris" in reply.tool_calls[0].arguments
    assert "21" in answer.text
    assert answer.usage.input_tokens > reply.usage.input_tokens > 100
    assert answer.usage.output_tokens > 0


async def test_a_real_overflow_is_recognised(provider, stream):
    with pytest.raises(ModelError) as caught:
        await ask(provider, [Message("user", "word " * 9000)], stream)
    assert caught.value.kind == "context_overflow"


@pytest.mark.parametrize("provider", ["chat"], indirect=True)
async def test_a_real_server_enforces_a_schema(provider):
    shape = {"type": "object", "properties": {"sky": {"enum": ["sun", "rain"]}}}
    reply = await ask(provider, output=Schema("sky", "", shape), temperature=0, max_tokens=40)
    assert json.loads(reply.text)["sky"] in ("sun", "rain")


class FailsOnce:
    """Passes calls on to a provider, apart from the first that follows `failing = True`."""

    def __init__(self, provider):
        self.provider, self.model = provider, provider.model
        self.failing, self.requests = False, []

    async def complete(self, request):
        if self.failing:
            self.failing = False
            raise ModelError("Down.", kind="overloaded", retryable=False)
        self.requests.append(request)
        return await self.provider.complete(request)


async def test_turns_alternate_with_memory_and_after_a_failed_run(alternating_llama, tmp_path):  # noqa: F811
    twice = {"messages": [{"role": "user", "content": "Hi"}] * 2, "max_tokens": 1}
    url = f"{alternating_llama}/v1"
    async with aiohttp.request("POST", f"{url}/chat/completions", json=twice) as response:
        assert "must alternate" in await response.text()

    provider = FailsOnce(OpenAIProvider(base_url=url, model=MODEL))
    store = tmp_path / "chat.db"
    agent = Agent("a", "Be brief.", provider=provider, store=store, memory=True, max_tokens=8)
    async with agent:
        await agent.run("My dog is called Rex.", user_id="ada", session_id="earlier")
        chat = {"user_id": "ada", "session_id": "chat"}
        await agent.run("What is my dog called?", **chat)
        provider.failing = True
        with pytest.raises(ModelError, match="Down"):
            await agent.run("Is my dog a good dog?", **chat)
        assert (await agent.run("Say my dog's name.", **chat)).output
    failed, recalled, _ = last = provider.requests[-1].messages[-3:]
    assert [message.role for message in last] == ["user"] * 3
    assert "good dog" in failed.text and "Rex" in recalled.text
