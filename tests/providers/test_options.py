"""`api_key=` as a function, `like=`, the vendors' other variables, timeouts and `register`."""

import itertools
import threading

import pytest

from shirube import (
    Agent,
    AnthropicProvider,
    ConfigError,
    ModelError,
    OpenAIProvider,
    Retry,
    providers,
)
from shirube.providers import registry
from shirube.testing import ScriptedProvider
from tests.support.conversation import ask, request_for
from tests.support.vendor import KEY, Error, Reply


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_key_function_is_asked_at_each_attempt(vendor, format, is_async):
    numbers = itertools.count(1)

    def key():
        assert is_async or threading.current_thread().name.startswith("shirube")
        return f"rotating-{next(numbers)}\n"

    async def awaited():
        return key()

    vendor.script(Error("server"), Error("auth"))
    provider = vendor.provider(format, api_key=awaited if is_async else key)
    await Agent("a", provider=provider, retry={"base_delay": 0}).run("Hi")
    name = "x-goog-api-key" if format == "gemini" else "authorization"
    sent = [request.headers[name].removeprefix("Bearer ") for request in vendor.requests]
    assert sent == ["rotating-1", "rotating-2", "rotating-3"]


async def test_an_agent_takes_a_key_function_and_shows_its_result_nowhere(vendor):
    vendor.default = Error("bad_request", "No use: rotating-secret")
    agent = Agent("a", model="m", base_url=f"{vendor.url}/v1", api_key=lambda: "rotating-secret")
    with pytest.raises(ModelError, match=r"No use: \[redacted\]") as caught:
        await agent.run("Hi")
    assert "rotating-secret" not in repr(caught.value.partial.traces)


@pytest.mark.parametrize("key", [lambda: None, lambda: "", lambda: "hush\r\nx: y", lambda: 1 / 0])
async def test_a_key_function_that_gives_no_key_sends_nothing(vendor, key):
    with pytest.raises(ModelError, match="The api_key function failed") as caught:
        await ask(vendor.provider(api_key=key))
    assert caught.value.kind == "auth" and "hush" not in str(caught.value)
    assert not vendor.requests


async def test_the_variables_that_the_vendors_sdks_read_are_read(vendor, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_1")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "a-token")
    await ask(vendor.provider("responses", headers={"OpenAI-Project": "proj_2"}))
    await ask(AnthropicProvider(base_url=vendor.url, model="claude-haiku-5-5"))
    openai, anthropic = (request.headers for request in vendor.requests)
    assert (openai["openai-organization"], openai["openai-project"]) == ("org-1", "proj_2")
    assert anthropic["authorization"] == "Bearer a-token"


@pytest.mark.parametrize("like", ["anthropic:claude-haiku-5-5", {"p": "bedrock:claude-haiku-5-5"}])
async def test_like_may_name_a_model_with_its_prefix(vendor, like):
    provider = vendor.provider("chat", like=like, model="p")
    assert (await Agent("a", provider=provider).run("Hi")).cost_usd > 0


async def test_like_is_for_the_providers_own_model_or_else_for_all(vendor):
    own = vendor.provider("anthropic", like="claude-sonnet-5-5", model="prod")
    any_model = vendor.provider("anthropic", like="claude-sonnet-5-5", model=None)
    for provider, model in ((own, "prod"), (own, "other"), (any_model, "other")):
        await ask(provider, model=model, reasoning_effort="low")
    sent = [(request.model, "output_config" in request.body) for request in vendor.requests]
    assert sent == [("prod", True), ("other", False), ("other", True)]


@pytest.mark.parametrize(
    "options",
    [
        {"like": ""},
        {"like": {"prod": 6}},
        {"price": 3},
        {"price": {"input": 3}},
        {"price": {"input": "3", "output": 15}},
        {"price": {"input": -1, "output": 15}},
        {"price": {"input": float("nan"), "output": 15}},
        {"price": {"input": 3, "output": float("inf")}},
        {"price": {"input": 3, "output": 15, "cached": 1}},
        {"price": {"prod": {"input": 3, "output": 15}, "other": 1}},
    ],
)
def test_a_malformed_like_or_price_is_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        OpenAIProvider(api_key=KEY, **options)


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    return providers.register


@pytest.mark.parametrize(
    "factory",
    [
        lambda model: ScriptedProvider([model]),
        lambda name: ScriptedProvider([name]),
        lambda **options: ScriptedProvider([options["model"]]),
        lambda: ScriptedProvider(lambda request: request.model),
    ],
)
async def test_a_registered_prefix_names_a_model_or_a_fallback(vendor, register, factory):
    register("acme", factory)
    assert (await Agent("a", model="acme:big:v2").run("Hi")).output == "big:v2"
    down = vendor.script(Error("auth")).provider()
    assert (await Agent("a", provider=down, fallback="acme:small").run("Hi")).output == "small"


async def test_a_registered_class_gets_the_agents_key_and_address(vendor, register):
    register("acme", OpenAIProvider)
    vendor.script(Error("not_found"))
    options = {"api_key": KEY, "base_url": f"{vendor.url}/v1"}
    await Agent("a", model="acme:big", fallback="acme:small", **options).run("Hi")
    assert [request.model for request in vendor.requests] == ["big", "small"]


def test_a_mistake_in_registering_is_named(register):
    for prefix, factory in (("acme:", dict), ("bedrock", dict), ("acme", "Provider")):
        with pytest.raises(ConfigError):
            register(prefix, factory)
    register("acme", lambda model: model)
    with pytest.raises(ConfigError, match="is not a provider"):
        Agent("a", model="acme:big")
    with pytest.raises(ConfigError, match="cannot be called with model, api_key"):
        Agent("a", model="acme:big", api_key=KEY)


async def test_a_stream_may_be_silent_for_longer_before_its_first_text_than_after(vendor, format):
    vendor.script(Reply("Late but whole", delay=0.15), Reply("Some text", stall=True))
    waits = {"idle_timeout": 0.05, "thinking_timeout": 60}
    provider = vendor.provider(format)
    assert await anext(provider.stream(request_for(provider, **waits))) == "Late"
    with pytest.raises(ModelError, match=r"nothing for 0\.05 s"):
        await ask(provider, stream=True, **waits)


def test_thinking_has_ten_minutes_unless_a_timeout_was_chosen():
    retries = Retry(), Retry(idle_timeout=5), Retry(idle_timeout=5, thinking_timeout=90)
    assert [retry.thinking_timeout for retry in retries] == [600, 5, 90]
