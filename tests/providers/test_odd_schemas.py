"""Schemas as MCP servers really write them are accepted by every vendor, and lose no arguments."""

import json
from typing import Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, create_model

from shirube import Agent, ModelSettings, tool
from shirube.providers import Schema
from tests.support import needs
from tests.support.conversation import QUESTION, answered, ask
from tests.support.vendor import Call, Reply

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def of(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


# A schema, and arguments that fit it.
ODD = {
    "root anyOf": (
        {"properties": {"id": TEXT, "url": TEXT}, "anyOf": [{"required": ["id"]}, of(url=TEXT)]},
        {"url": "x"},
    ),
    "root oneOf by reference": (
        {
            "oneOf": [{"$ref": "#/$defs/A"}, {"$ref": "#/$defs/B"}, {"$ref": "#"}],
            "$defs": {"A": of(do={"const": "a"}, n=NUMBER), "B": of(do={"const": "b"}, n=TEXT)},
        },
        {"do": "b", "n": "x"},
    ),
    "root allOf": (
        {"allOf": [of(a=TEXT), {"anyOf": [of(b=TEXT), of(c=TEXT)]}]},
        {"a": "", "c": ""},
    ),
    "no items": (of(a={"type": "array"}, b={"type": ["array", "null"]}), {"a": [1, {}], "b": None}),
    "tuple": (create_model("T", at=tuple[float, str]).model_json_schema(), {"at": [1.5, "a"]}),
    "nullable enum": (of(a={"type": ["string", "null"], "enum": ["x", None]}), {"a": None}),
    "quotes in an enum": (of(a={"type": "string", "enum": ['13" laptop', "a\nb"]}), {"a": "a\nb"}),
    "long enum": (of(a={"type": "integer", "enum": list(range(1001))}), {"a": 1000}),
    "unicode pattern": (of(a=TEXT | {"pattern": r"^\p{L}+$"}), {"a": "é"}),
    "draft 7": (
        of(a={"type": "array", "items": [TEXT, NUMBER], "additionalItems": False}),
        {"a": ["x", 1]},
    ),
    "draft 4": (of(a=NUMBER | {"minimum": 0, "exclusiveMinimum": True}), {"a": 0.5}),
    "no such type": (of(a={"type": "dict"}, b=TEXT | {"maxLength": "9"}), {"a": {}, "b": "x"}),
    "lost reference": (of(a={"$ref": "#/$defs/Gone"}, b={"$ref": "b.json"}), {"a": 1, "b": 2}),
    "sibling reference": (of(a=TEXT, b={"$ref": "#/properties/a"}), {"a": "x", "b": "y"}),
}


@pytest.mark.parametrize("case", ODD)
async def test_an_odd_schema_is_accepted_and_still_admits_its_arguments(vendor, provider, case):
    schema, arguments = ODD[case]
    await ask(provider, tools=[Schema("t", "", schema)])
    Draft202012Validator(vendor.requests[0].tools["t"]).validate(arguments)


async def test_merged_branches_keep_their_parameters_and_say_the_rule(vendor, provider):
    await ask(
        provider, tools=[Schema("t", "", {"oneOf": [of(k={"const": 1}, a=TEXT), of(k=TEXT)]})]
    )
    sent = vendor.requests[0].tools["t"]
    assert (list(sent["properties"]), sent["required"]) == (["k", "a"], ["k"])
    assert sent["description"].endswith("exactly one of these: (1) k = 1, a; (2) k.")


async def test_older_drafts_keep_their_meaning(vendor):
    await ask(vendor.provider(), tools=[Schema(f"t{n}", "", ODD[f"draft {n}"][0]) for n in (4, 7)])
    four, seven = map(Draft202012Validator, vendor.requests[0].tools.values())
    assert not four.is_valid({"a": 0})
    assert not seven.is_valid({"a": [1, "x"]}) and not seven.is_valid({"a": ["x", 1, 1]})


async def test_arguments_are_validated_against_the_original(vendor, provider):
    ran = []
    schema = {"oneOf": [of(id=TEXT), of(url=TEXT)]}
    fetch = tool(
        name="fetch", description="Fetch.", parameters=schema, execute=lambda a, _: ran.append(a)
    )
    vendor.script(
        Call("fetch", {}), Call("fetch", {"id": "1", "url": "u"}), Call("fetch", {"id": "1"})
    )
    await Agent("a", "Fetch.", provider=provider, tools=[fetch]).run("Go")
    assert ran == [{"id": "1"}]


@pytest.mark.parametrize(
    ("format", "model"), [("anthropic", "claude-sonnet-5-5"), ("chat", "anthropic/claude-opus-5.5")]
)
async def test_claude_gets_aliases_for_names_that_it_refuses(vendor, format, model, stream):
    names = ["$filter", "_filter", "ids[]", "名前", "住所", "x" * 70]
    odd = Schema("t", "", of(**dict.fromkeys(names, TEXT), page=of(**{"$top": TEXT})))

    def filled(schema):
        fields = schema.get("properties")
        return {name: filled(field) for name, field in fields.items()} if fields else "v"

    vendor.script(lambda request: Call("t", filled(request.tools["t"])))
    provider = vendor.provider(format, model=model)
    reply = await ask(provider, stream=stream, tools=[odd])
    assert json.loads(reply.tool_calls[0].arguments) == filled(odd.parameters)
    await ask(provider, [QUESTION, *answered(reply)], tools=[odd])


async def test_tools_past_chats_limit_can_still_be_called(vendor, stream):
    tools = [Schema(f"t{n}", f"Tool {n}.", of(a=TEXT)) for n in range(140)]

    def call_the_last(request):
        group = request.declarations[-1]
        assert "Tool 139." in group["parameters"]["properties"]["t139"]["description"]
        return Reply(calls=[Call(group["name"], {"t139": {"a": "x"}, "t130": {"a": "y"}})])

    provider = vendor.script(call_the_last).provider("chat")
    reply = await ask(provider, stream=stream, tools=tools)
    assert [(c.name, c.arguments) for c in reply.tool_calls] == [
        ("t139", '{"a":"x"}'),
        ("t130", '{"a":"y"}'),
    ]
    forced = ModelSettings(tool_choice="t135")
    await ask(provider, [QUESTION, *answered(reply)], tools=tools, settings=forced)
    assert "t135" in vendor.requests[1].tools


class Item(BaseModel):
    kind: Literal["item"]


class Folder(BaseModel):
    items: list[Item]
    folders: list["Folder"] = []


async def test_gpt_oss_is_shown_definitions_in_place(vendor):
    flat, cyclic = (create_model("T", a=kind).model_json_schema() for kind in (list[Item], Folder))
    doubling = {f"D{n}": of(a=(ref := {"$ref": f"#/$defs/D{n + 1}"}), b=ref) for n in range(40)}
    huge = of(a={"$ref": "#/$defs/D0"}) | {"$defs": doubling}
    vendor.strict = False
    tools = [Schema("flat", "", flat), Schema("cyclic", "", cyclic), Schema("huge", "", huge)]
    await ask(vendor.provider(model="openai/gpt-oss-120b"), tools=tools)
    sent = vendor.requests[0].tools
    assert "$" not in json.dumps(sent["flat"])
    assert not Draft202012Validator(sent["flat"]).is_valid({"a": [{"kind": "other"}]})
    assert not Draft202012Validator(sent["cyclic"]).is_valid({"a": {"items": [{}]}})
    assert len(json.dumps(sent["huge"])) < 200_000


async def test_gemini_gets_no_titles_and_typed_constants(vendor):
    schema = of(title=TEXT | {"title": "Title"}, on={"const": True}) | {"title": "T"}
    await ask(vendor.provider("gemini"), tools=[Schema("t", "", schema)])
    assert vendor.requests[0].tools["t"] == of(title=TEXT, on={"type": "boolean", "enum": [True]})


@pytest.mark.parametrize(("data", "size"), [("mcp-schemas.jsonl", 152), ("bfcl/tools.jsonl", 455)])
async def test_every_schema_of_the_data_sets_is_accepted(vendor, provider, data, size):
    lines = needs.shared(f"data/tools/{data}").read_text().splitlines()
    tools = [Schema(f"t{n}", "", json.loads(line)["parameters"]) for n, line in enumerate(lines)]
    # In small requests, so that Claude's limits leave most of them strict.
    for start in range(0, size, 10):
        await ask(provider, tools=tools[start : start + 10])
    sent = {name: schema for request in vendor.requests for name, schema in request.tools.items()}
    assert len(sent) == size
    for each in tools:
        assert len(sent[each.name]["properties"]) >= len(each.parameters.get("properties") or ())
