import random

import genai_prices
import pytest
from genai_prices.data import providers

from shirube import Agent, BudgetError, ConfigError, LocalProvider, Usage, tool
from shirube.model.cost import Charge, price
from shirube.testing import Reply, call
from tests.support.agents import scripted

MILLION = Usage(input_tokens=100_000, output_tokens=100_000)
step = tool(lambda: "ok", name="step")


def test_prices_equal_those_of_genai_prices_for_every_text_model_of_the_three_vendors():
    rng, checked = random.Random(0), 0
    for vendor in (each for each in providers if each.id in ("openai", "anthropic", "google")):
        for model in vendor.models:
            for size in (1_000, 900_000):
                cached, written, thought = (rng.randrange(400) for _ in range(3))
                theirs = genai_prices.Usage(
                    input_tokens=size,
                    output_tokens=500,
                    cache_read_tokens=cached,
                    cache_write_tokens=written,
                    output_reasoning_tokens=thought,
                )
                try:
                    expected = genai_prices.calc_price(theirs, model.id, provider_id=vendor.id)
                except LookupError:
                    continue
                ours = price(
                    Charge(vendor.id, model.id, Usage(size, 500, cached, written, thought))
                )
                assert ours == pytest.approx(float(expected.total_price)), model.id
                checked += 1
    assert checked > 100


async def test_cost_sums_the_calls_and_is_none_when_unknown():
    script = [Reply(calls=[call("step")], usage=MILLION), Reply("ok", usage=MILLION)]
    known, _ = scripted(script, model="gpt-6-luna", tools=[step])
    assert (await known.run("go")).cost_usd == pytest.approx(0.12)
    assert (await scripted(script, tools=[step])[0].run("go")).cost_usd is None


async def test_the_budget_stops_the_next_call_across_handoffs_and_consultations(go):
    def spend(name):
        return lambda request: Reply(
            calls=[call(name, **({"input": "x"} if "ask" in name else {}))], usage=MILLION
        )

    for name in ("transfer_to_b", "ask_b"):
        other, theirs = scripted(spend("step"), "b", model="gpt-6-luna", tools=[step])
        options = {"handoffs": [other], "tools": [other.as_tool()], "max_cost_usd": 0.15}
        agent, ours = scripted(spend(name), model="gpt-6-luna", **options)
        with pytest.raises(BudgetError) as raised:
            await go(agent, "go")
        assert (len(ours.requests), len(theirs.requests)) == (1, 2)
        assert raised.value.partial.usage.input_tokens == 300_000


def test_a_budget_is_refused_when_any_model_that_could_run_has_no_price():
    unpriced, _ = scripted([], "b")
    for options in (
        {"fallback": "mystery-model"},
        {"fallback": LocalProvider("openai/gpt-oss-20b")},
        {"handoffs": [unpriced]},
        {"tools": [unpriced.as_tool()]},
    ):
        with pytest.raises(ConfigError, match="price of"):
            Agent("a", model="gpt-6-luna", api_key="dummy", max_cost_usd=1, **options)
    assert Agent("a", api_key="dummy", max_cost_usd=1).name == "a"
