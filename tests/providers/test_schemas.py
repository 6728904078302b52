"""Each vendor gets a schema that it accepts and that means the same."""

import copy
from typing import Annotated, Any, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field, create_model

from shirube.providers import Schema
from tests.support.conversation import WEATHER, ask


class Address(BaseModel):
    city: str


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Tree(BaseModel):
    children: list["Tree"]


# A field's type, a good value, a bad one, and who can enforce it for a tool.
CASES = {
    "map": (dict[str, str], {"a": "b"}, {"a": 1}, ""),
    "nested": (
        Annotated[Address, Field(description="Where")],
        {"city": "x"},
        {},
        "openai anthropic",
    ),
    "optional": (Annotated[int, Field(default=3)], 1, "x", "anthropic"),
    "nullable": (int | None, None, "x", "openai anthropic"),
    "bounded": (Annotated[int, Field(gt=0, lt=5)], 4, 5, "openai"),
    "short": (Annotated[str, Field(max_length=2)], "ab", "abc", ""),
    "tagged": (
        Annotated[Cat | Dog, Field(discriminator="kind")],
        {"kind": "dog"},
        {"kind": "cow"},
        "openai anthropic",
    ),
    "tuple": (tuple[int, str], [1, "a"], ["a", 1], ""),
    "set": (set[int], [1], [1, 1], ""),
    "anything": (list[Any], [{"a": 1}], 1, ""),
    "recursive": (Tree, {"children": [{"children": []}]}, {"children": [1]}, "openai"),
}


def schema_of(case):
    # The field is named like a keyword, which must not be mistaken for one.
    return Schema("t", "", create_model("T", default=CASES[case][0]).model_json_schema())


@pytest.mark.parametrize("case", CASES)
async def test_a_tool_keeps_its_meaning_and_is_strict_only_if_it_can_be(vendor, provider, case):
    tool, (_, good, bad, enforcers) = schema_of(case), CASES[case]
    original = copy.deepcopy(tool.parameters)
    await ask(provider, tools=[tool])
    sent = Draft202012Validator(vendor.requests[0].tools["t"])
    assert sent.is_valid({"default": good}) and not sent.is_valid({"default": bad})
    assert sent.is_valid({}) == (case == "optional")
    assert bool(vendor.requests[0].declarations[0].get("strict")) == (provider.vendor in enforcers)
    assert tool.parameters == original


@pytest.mark.parametrize("case", CASES)
async def test_an_answers_schema_is_enforced_or_else_asked_for(vendor, provider, case):
    reply = await ask(provider, output=schema_of(case))
    sent = vendor.requests[0]
    assert Draft202012Validator(sent.output_schema).is_valid({"default": CASES[case][1]})
    unfit = {"map", "tuple", "anything"} | ({"recursive"} if sent.format == "anthropic" else set())
    asked = case in unfit and sent.format != "gemini"
    assert (not sent.native_schema, "JSON Schema" in sent.instructions) == (asked, asked)
    assert bool(reply.notes) == asked


async def test_a_loosely_written_schema_is_still_declared(vendor, provider):
    fields = {
        "a": {"type": "object", "properties": None, "required": True, "x-order": 1},
        "b": True,
    }
    loose = {"type": "object", "properties": fields, "required": None}
    await ask(provider, tools=[Schema("t", "", loose), Schema("free", "", {"type": "object"})])
    sent = vendor.requests[0].tools
    assert sent["t"] == {"type": "object", "properties": {"a": {"type": "object"}, "b": True}}
    assert Draft202012Validator(sent["free"]).is_valid({"any": "thing"})


async def test_a_recursive_model_can_be_the_root(vendor, provider):
    await ask(provider, tools=[Schema("t", "", Tree.model_json_schema())])
    assert list(vendor.requests[0].tools["t"]["properties"]) == ["children"]


@pytest.mark.parametrize(
    ("fields", "strict"), [({"a": int}, 20), ({"a": (int, 1), "b": (int, 1)}, 12)]
)
async def test_anthropics_limits_for_a_request_are_kept(vendor, fields, strict):
    shape = create_model("T", **fields).model_json_schema()
    await ask(vendor.provider("anthropic"), tools=[Schema(f"t{n}", "", shape) for n in range(30)])
    assert sum("strict" in tool for tool in vendor.requests[0].declarations) == strict


async def test_other_servers_are_shown_the_schema_and_left_free_to_call_tools(vendor):
    provider, output = vendor.provider(model="qwen3:8b"), schema_of("nullable")
    for allowed in (True, False):
        await ask(provider, tools=[WEATHER], output=output, allow_tools=allowed)
        sent = vendor.requests[-1]
        assert "JSON Schema" in sent.instructions and bool(sent.native_schema) != allowed
        assert "strict" not in sent.declarations[0]
