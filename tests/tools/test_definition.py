from __future__ import annotations

import copy
import functools
import json
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import BaseModel, EmailStr, Field

from shirube import ConfigError, Image, RunContext, tool
from shirube.testing import call
from tests.support.agents import error_in, results, scripted

if TYPE_CHECKING:
    from sqlite3 import Connection


class Address(BaseModel):
    """Where to deliver."""

    street: str
    floor: int = 0


class Tree(BaseModel):
    children: list[Tree] = []


async def test_postponed_hints_resolve_and_the_context_is_hidden(go):
    def count(c: RunContext[Connection], limit: int | None = None) -> Connection:
        return f"{c.user_id} {limit} {c.deps} {c.metadata['t']} {c.features['f']}"

    agent, model = scripted([call("count", limit=3), "ok"], tools=[count], features={"f": "on"})
    result = await go(agent, "go", user_id="ada", deps="db", metadata={"t": "T-1"})
    assert results(result) == ["ada 3 db T-1 on"]
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["limit"]


def test_the_docstring_describes_the_tool_and_its_parameters():
    @tool
    def search(query: str, limit: Annotated[int, Field(ge=1)] = 5, kind: Literal["a", "b"] = "a"):
        """Search the docs.

        Newest first.

        Args:
            query: What to look for.
            limit: How many.
        """
        return query

    assert search.description == "Search the docs.\n\nNewest first."
    assert search.parameters["required"] == ["query"]
    assert search.parameters["properties"]["limit"] == {
        "type": "integer",
        "minimum": 1,
        "default": 5,
        "description": "How many.",
    }
    assert search("still callable") == "still callable"


async def test_parameters_may_have_names_that_pydantic_reserves():
    def odd(schema: str, model_config: int, _hidden: bool, function: str, title: str = "t"):
        return [schema, model_config, _hidden, function, title]

    asked = call("odd", schema="s", model_config=1, _hidden=True, function="f")
    agent, _ = scripted([asked, "ok"], tools=[odd])
    assert json.loads(results(await agent.run("go"))[0]) == ["s", 1, True, "f", "t"]


async def test_a_tool_from_a_model_gets_an_instance_and_the_context(go):
    deliver = tool(
        name="deliver", parameters=Address, execute=lambda to, ctx: f"{to!r} {ctx.user_id}"
    )
    agent, _ = scripted([call("deliver", street="High St"), "ok"], tools=[deliver])
    assert results(await go(agent, "go", user_id="u")) == ["Address(street='High St', floor=0) u"]
    assert deliver.description == "Where to deliver."


def test_a_recursive_model_has_an_object_at_the_root():
    grow = tool(name="grow", parameters=Tree, execute=lambda tree, ctx: None)
    assert grow.parameters["type"] == "object"


async def test_methods_partials_wrappers_and_callable_objects_are_tools():
    class Shop:
        async def price(self, item: str):
            return f"{item}: 3"

        def __call__(self, item: str):
            return f"stocked {item}"

    def scale(x: int, by: int):
        return x * by

    scripted([], tools=[scale])

    @functools.wraps(scale)
    def logged(**arguments):
        return f"logged {scale(**arguments)}"

    double = tool(functools.partial(scale, by=2), name="double")
    calls = [call("price", item="tea"), call("Shop", item="tea"), call("double", x=4)]
    agent, _ = scripted(
        [[*calls, call("scale", x=2, by=3)], "ok"], tools=[Shop().price, Shop(), double, logged]
    )
    assert results(await agent.run("go")) == ["tea: 3", "stocked tea", "8", "logged 6"]


def varied(*args): ...
def opaque(lock: functools.partial): ...
def unknown(where: Connection): ...


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: tool(varied), "by name"),
        (lambda: tool(opaque), "deps="),
        (lambda: tool(unknown), "top level"),
        (lambda: tool(lambda x: x), "tool(name="),
        (lambda: tool(requires_approval=True), "Did you mean 'require_approval'"),
        (lambda: tool(name="x", parameters=Address), "execute="),
        (lambda: tool(lambda: 1, name="x", timeout=0), "above 0"),
        (lambda: tool(lambda: 1, name="x", require_approval="yes"), "bool or a function"),
        (lambda: tool("search"), "not a tool"),
    ],
)
def test_a_tool_that_cannot_work_is_refused_with_advice(make, advice):
    with pytest.raises(ConfigError) as raised:
        make()
    assert advice in str(raised.value)


async def test_formats_that_a_placeholder_cannot_meet_are_left_out_but_still_validated():
    @tool
    def mail(
        to: EmailStr,
        phone: Annotated[str, Field(pattern=r"^\+\d+$")] = "+1",
        order: Annotated[str, Field(pattern=r"^ORD-\d+$")] = "ORD-1",
        format: str = "email",
    ): ...

    original = copy.deepcopy(mail.parameters)
    agent, model = scripted([call("mail", to="nobody"), "ok"], tools=[mail])
    result = await agent.run("go")
    sent = model.requests[0].tools[0].parameters["properties"]
    assert "format" not in sent["to"] and "pattern" not in sent["phone"]
    assert sent["order"]["pattern"] == r"^ORD-\d+$" and sent["format"]["default"] == "email"
    assert mail.parameters == original
    assert "to:" in error_in(results(result)[0])


class Opaque:
    def __str__(self):
        return "opaque"


def circular():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (datetime(2026, 1, 2, tzinfo=UTC), '"2026-01-02T00:00:00Z"'),
        (b"plain", '"plain"'),
        (b"\xff\x00", '"_wA="'),
        ({"total": Decimal("1.50"), "at": Address(street="é")}, None),
        (None, "null"),
        (Opaque(), '"opaque"'),
        (circular(), "[[...]]"),
    ],
)
async def test_one_encoding_serves_request_session_and_trace(go, store, value, text):
    text = text or '{"total":"1.50","at":{"street":"é","floor":0}}'
    get = tool(lambda: value, name="get")
    agent, model = scripted([call("get"), "ok"], tools=[get], store=store)
    result = await go(agent, "go", session_id="s")
    assert results(model.requests[1]) == [text]
    assert (await store.sessions.read(None, "s"))[2].text == text
    assert [t.data["result"] for t in result.traces if t.name == "tool.call"] == [text]


async def test_an_oversize_result_is_cut_with_a_marker(go):
    dump = tool(lambda: "word " * 1_000_000, name="dump")
    agent, _ = scripted([call("dump"), "ok"], tools=[dump])
    [text] = results(await go(agent, "go"))
    assert 39_000 < len(text) < 40_100 and "[truncated: 4,96" in text


async def test_a_cut_leaves_no_half_of_an_address():
    dump = tool(lambda: "write to grace.hopper@example.com now", name="dump", max_result_chars=25)
    agent, _ = scripted([call("dump"), "ok"], tools=[dump])
    assert "grace" not in results(await agent.run("go"))[0]


async def test_images_in_a_result_reach_the_model():
    shot = tool(lambda: ["the page", Image(b"png")], name="shot")
    agent, model = scripted([call("shot"), "ok"], tools=[shot])
    await agent.run("go")
    assert model.requests[1].messages[-1].content == ["the page", Image(b"png")]
