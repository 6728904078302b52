import pytest

from shirube import Agent, ConfigError, ModelError, ModelRouter, OpenAIProvider
from shirube.testing import ScriptedProvider
from tests.support import vendor as fake
from tests.support.agents import scripted

CATALOG = {"classifier": "judge", "simple": "small", "moderate": "middle", "reasoning": "large"}


def routed(replies, mode, **options):
    return scripted(replies, model_router=ModelRouter(mode, CATALOG), **options)


async def test_an_easy_prompt_is_routed_with_no_classifier_call(go):
    agent, model = routed(["Hello."], "hybrid")
    result = await go(agent, "Hi there")
    assert (result.complexity, result.model, len(model.requests)) == ("simple", "small", 1)
    [route] = [trace for trace in result.traces if trace.name == "route"]
    assert (route.data["by"], route.data["model"]) == ("heuristic", "small")


async def test_the_classifier_sees_masked_text_and_its_usage_counts(go):
    agent, model = routed(["reasoning", "QED."], "llm")
    result = await go(agent, "Hi, I am ada@example.com")
    assert [request.model for request in model.requests] == ["judge", "large"]
    assert (result.complexity, result.turns, result.usage.total_tokens) == ("reasoning", 1, 30)
    assert "ada@" not in model.requests[0].messages[0].text


@pytest.mark.parametrize("failure", [ModelError("down"), RuntimeError("bug"), "no idea"])
async def test_a_failed_classifier_does_not_fail_the_run(go, failure):
    agent, _ = routed([failure, "Hello."], "llm")
    result = await go(agent, "Hi there")
    assert result.output == "Hello." and next(t.error for t in result.traces if t.name == "route")


async def test_settings_are_adapted_to_the_routed_model_and_traced(go, monkeypatch):
    with fake.FakeVendor() as vendor:
        for name, value in vendor.environ.items():
            monkeypatch.setenv(name, value)
        provider = OpenAIProvider(api="responses")
        agent = Agent("a", provider=provider, temperature=0.2, max_tokens=500)
        result = await go(agent, "Prove that there are infinitely many primes.")
    assert result.model == "gpt-6.2-sol" and not vendor.rejected
    assert "temperature" in str([t.data.get("notes") for t in result.traces])


async def test_a_fallback_with_no_model_takes_the_same_tier_from_its_own_catalog():
    spare = ScriptedProvider(["ok"])
    spare.model, spare.catalog = None, {"simple": "their-small"}
    agent, _ = routed([ModelError("bad key", kind="auth")], "heuristic", fallback=spare)
    assert (await agent.run("Hi there")).model == "their-small"


def test_a_custom_endpoint_needs_a_model_or_a_catalog():
    with pytest.raises(ConfigError, match="model="):
        Agent("a", base_url="http://127.0.0.1:9/v1")
    assert Agent("a", base_url="http://127.0.0.1:9/v1", model_router={"catalog": CATALOG})
