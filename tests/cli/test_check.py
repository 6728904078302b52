import json
import re
from pathlib import Path

import pytest

from tests.cli.program import refusal, shirube
from tests.support.vendor import KEY, Call, Error, FakeVendor, Reply
from tests.support.vendor.script import default_reply

TEAM = """
from pathlib import Path
from pydantic import BaseModel
from shirube import Agent, RunContext, tool

class Ticket(BaseModel):
    urgent: bool

def refund(order: int):
    Path("ran").touch()

class ForUser:
    def tools(self, ctx):
        return [tool(refund, name=f"as_{ctx.user_id.lower()}")]

billing = Agent("billing", model="gemini:gemini-3.8-flash", tools=[refund, ForUser()])
expert = Agent("expert", model="gpt-6.2-sol")
agent = Agent("desk", model="anthropic:claude-haiku-5-5", fallback="claude-sonnet-5-5",
              tools=[refund, expert.as_tool()], handoffs=[billing], output=Ticket,
              temperature=0.2, store="desk.db")
"""


def obedient(request):
    asked = re.match(r"Call the tool (\w+)", request.prompt)
    return Call(asked[1], {"order": 1}) if asked and not request.results else default_reply(request)


@pytest.fixture
def vendor():
    with FakeVendor() as vendor:
        vendor.default = obedient
        yield vendor
        assert not vendor.rejected


def check(vendor, source, *words, code=0):
    Path("agent.py").write_text(f"from shirube import *\n{source}")
    return shirube("check", "agent.py", *words, code=code, **vendor.environ).stdout


def statuses(model):
    return [outcome["status"] for outcome in model["checks"]]


def test_each_model_that_can_be_reached_is_tried_with_its_agents_schemas_and_no_tool_runs(vendor):
    report = json.loads(check(vendor, TEAM, "--json", "--user", "Ada"))
    assert [(model["agent"], model["model"], *model["roles"]) for model in report["models"]] == [
        ("desk", "claude-haiku-5-5", "model"),
        ("desk", "claude-sonnet-5-5", "fallback"),
        ("expert", "gpt-6.2-sol", "model"),
        ("billing", "gemini-3.8-flash", "model"),
    ]
    assert all(statuses(model) == ["passed"] * 4 for model in report["models"])
    assert report["passed"] and report["cost_usd"] > 0
    assert "temperature left out" in report["models"][0]["notes"][0]

    for model, tools in (
        ("claude-sonnet-5-5", {"refund", "ask_expert", "transfer_to_billing"}),
        ("gemini-3.8-flash", {"refund", "as_ada"}),
    ):
        sent = [request for request in vendor.requests if request.model == model]
        assert len(sent) == 5 and sum(request.stream for request in sent) == 1
        assert [set(request.tools) for request in sent if request.results] == [tools]
        assert sum("urgent" in str(request.output_schema) for request in sent) == 1
    assert not Path("ran").exists() and not Path("desk.db").exists()


def test_the_tools_that_options_add_are_tried_and_needed(vendor):
    vendor.default = "I would rather not."
    source = """
from shirube.middleware import Summarize, ToolSearch
agent = Agent("desk", model="gpt-6-luna", knowledge="help", escalation=True,
              middleware=[Summarize(), ToolSearch()])
"""
    assert "FAILED  tools" in check(vendor, source, code=1)
    assert {name for request in vendor.requests for name in request.tools} == {
        "search_knowledge",
        "search_conversation",
        "search_tools",
        "transfer_to_human",
    }


def test_a_failure_comes_with_its_mend_and_without_the_key(vendor):
    def faulty(request):
        if request.model == "locked":
            return Error("auth", f"Wrong key {KEY}\x1b[2J")
        if request.model == "chatty":
            return "I would rather not."
        return Error("bad_request", "Cannot stream.") if request.stream else obedient(request)

    vendor.default = faulty
    source = """
def refund(order: int): ...
agent = Agent("desk", model="gpt-6-luna", fallback=["locked", "chatty"], tools=[refund])
"""
    luna, locked, chatty, total = check(vendor, source, code=1).split("\n\n")
    assert "FAILED  stream" in luna and "use run()" in luna and "ok      tools" in luna
    assert "Check the API key" in locked and locked.count("skipped") == 3
    assert KEY not in locked and "\x1b" not in locked
    assert "FAILED  tools" in chatty and "--enable-auto-tool-choice" in chatty
    assert "warning typed output" in chatty and "price unknown" in chatty
    assert re.fullmatch(
        r"0 of 3 models passed\. Cost: \$0\.0\d+ where the price is known\.\n", total
    )


def test_the_models_of_routing_summaries_and_the_graph_are_each_tried_once(vendor):
    source = """
from shirube.middleware import Summarize
agent = Agent("a", model="anthropic:", model_router={"catalog": {"classifier": "c"}},
              middleware=[Summarize("s")], graph=GraphRuntime(model="g", extractor="model"))
"""
    models = json.loads(check(vendor, source, "--json"))["models"]
    assert {model["model"]: model["roles"] for model in models} == {
        "claude-haiku-5-5": ["simple"],
        "claude-sonnet-5-5": ["moderate"],
        "claude-opus-5-5": ["complex", "reasoning"],
        "c": ["classifier"],
        "s": ["summaries"],
        "g": ["graph"],
    }


def test_a_silent_server_and_a_toolset_that_cannot_be_listed_fail_the_check(vendor):
    vendor.default = Reply("Late", delay=600)
    report = json.loads(check(vendor, TEAM, "--json", "--timeout", "0.2", code=1))
    assert "--timeout" in report["models"][0]["checks"][0]["mend"]
    [problem] = report["problems"]
    assert re.search(r"billing .* agent\.py:\d+: AttributeError.* --user", problem)


def test_a_timeout_must_be_positive():
    assert "--timeout" in refusal("check", "shop.py", "--timeout", "0")
