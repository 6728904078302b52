"""Whose price list a call is charged by: the user's, the server's, a cloud's or the maker's."""

import json

import genai_prices
import pytest

from shirube import (
    Agent,
    AnthropicProvider,
    AzureProvider,
    BedrockProvider,
    BudgetError,
    LocalProvider,
    ModelReply,
    OpenAIProvider,
    Usage,
    VertexProvider,
    tool,
)
from shirube.model.cost import Charge, price
from shirube.model.targets import primary_target
from tests.support.vendor import Call, FakeVendor, Reply

USED = Usage(input_tokens=100_000, output_tokens=10_000)
KEY = {"api_key": "made-up"}
OWN = {"input": 2, "output": 10}


def cost(provider, model, reply=None):
    """The same whether it is worked out at once, from a stored session, or from a trace."""
    target, reply = primary_target(model, provider), reply or ModelReply(usage=USED)
    charge = target.charge(model, reply)
    stored = Charge.from_json(json.loads(json.dumps(charge.to_json())))
    traced = Charge.from_trace(
        target.describe(model) | dict(charge.pricing or {}) | reply.usage.to_dict()
    )
    assert price(charge) == price(stored) == price(traced)
    return price(charge)


def listed(seller, model, **usage):
    usage = genai_prices.Usage(input_tokens=100_000, output_tokens=10_000, **usage)
    return pytest.approx(
        float(genai_prices.calc_price(usage, model, provider_id=seller).total_price)
    )


def at(url, **options):
    return OpenAIProvider(base_url=url, **KEY, **options)


@pytest.mark.parametrize(
    ("provider", "model", "seller", "known_as"),
    [
        (at("https://openrouter.ai/api/v1"), "anthropic/claude-sonnet-5.5", "openrouter", None),
        (at("https://api.groq.com/openai/v1"), "openai/gpt-oss-120b", "groq", None),
        (at("http://localhost:4000/v1"), "openai/gpt-6-luna", "openai", "gpt-6-luna"),
        (at("http://localhost:4000/v1", like="gpt-6-luna"), "prod", "openai", "gpt-6-luna"),
        (BedrockProvider(region="us-east-1", **KEY), "anthropic.claude-opus-5-5", "aws", None),
        (BedrockProvider(region="us-east-1", **KEY), "global.openai.gpt-6-luna", "aws", None),
        (VertexProvider(project="shop", **KEY), "claude-haiku-4-5@20251001", "google", None),
        (AzureProvider(resource="shop", like="gpt-6.2-sol", **KEY), "prod", "azure", "gpt-6.2-sol"),
    ],
)
def test_a_model_has_the_list_price_of_whoever_sells_it(provider, model, seller, known_as):
    assert cost(provider, model) == listed(seller, known_as or model)


def test_a_model_that_you_host_is_not_charged_as_its_makers_service():
    assert cost(at("http://localhost:11434/v1"), "deepseek-r1") is None
    assert cost(at("http://gpu.internal:8080/v1"), "deepseek-r1:8b") is None
    assert cost(LocalProvider("a/b", price={"input": 0, "output": 0}), "a/b") == 0


def test_the_users_price_outranks_the_servers_word_which_outranks_the_list():
    reply, url = ModelReply(usage=USED, cost_usd=7), "https://openrouter.ai/api/v1"
    assert cost(at(url), "openai/gpt-6-luna", reply) == 7
    assert cost(at(url, price=OWN), "openai/gpt-6-luna", reply) == pytest.approx(0.3)


def test_a_price_is_only_for_the_model_that_it_was_given_for():
    for options in ({"model": "mine", "price": OWN}, {"price": {"mine": OWN}}):
        provider = at("http://localhost:4000/v1", **options)
        assert (cost(provider, "mine"), cost(provider, "other")) == (pytest.approx(0.3), None)


def test_cached_input_costs_the_same_as_the_rest_unless_it_has_a_rate():
    reply = ModelReply(usage=Usage(1_000_000, 0, cache_read_tokens=500_000))
    assert cost(OpenAIProvider(price=OWN, **KEY), "m", reply) == 2
    assert cost(OpenAIProvider(price=OWN | {"cache_read": 0}, **KEY), "m", reply) == 1


def test_a_write_that_claude_keeps_for_an_hour_costs_more():
    reply = ModelReply(usage=Usage(100_000, 10_000, 0, 60_000), cache_write_1h_tokens=40_000)
    expected = listed(
        "anthropic", "claude-sonnet-5-5", cache_write_tokens=60_000, cache_write_1h_tokens=40_000
    )
    assert cost(AnthropicProvider(**KEY), "claude-sonnet-5-5", reply) == expected


def test_a_charge_that_the_last_release_stored_keeps_its_price():
    row = ["openai", "gpt-6-luna", 100_000, 10_000, 0, 0, 0]
    assert price(Charge.from_json(row)) == listed("openai", "gpt-6-luna")


async def test_a_given_price_holds_a_budget_and_prices_the_stored_run(tmp_path):
    with FakeVendor() as vendor:
        vendor.default = Reply(calls=[Call("step")], input_tokens=100_000, output_tokens=10_000)
        provider = vendor.provider("chat", model="prod", price=OWN)
        step = tool(lambda: "ok", name="step", read_only=True)
        options = {"tools": [step], "max_cost_usd": 0.5, "store": tmp_path / "a.db"}
        async with Agent("a", provider=provider, **options) as agent:
            with pytest.raises(BudgetError) as caught:
                await agent.run("Go", session_id="s")
            record = await agent.store.runs.get(caught.value.partial.run_id)
    assert record.cost_usd == pytest.approx(0.6)
    calls = [trace.data for trace in record.traces if trace.name == "model.call"]
    assert [price(Charge.from_trace(data)) for data in calls] == pytest.approx([0.3, 0.3])


async def test_what_a_server_says_that_it_charged_is_in_the_result_and_the_trace():
    class Reporting:
        model = "m"

        async def complete(self, request):
            return ModelReply("Hi", cost_usd=0.25)

    result = await Agent("a", provider=Reporting()).run("Hi")
    [call] = [trace for trace in result.traces if trace.name == "model.call"]
    assert result.cost_usd == price(Charge.from_trace(call.data)) == 0.25
