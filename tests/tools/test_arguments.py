import json
import math
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field

from shirube import ConfigError, ToolCall, tool
from tests.support.agents import error_in, results, scripted

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "limit": {"type": "integer", "default": 10},
        "amount": {"type": "number"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "ids": {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]},
        "size": {"enum": [1, 2]},
        "extra": {},
    },
    "additionalProperties": False,
}


def typed(
    name: str = "",
    limit: int = 10,
    amount: float = 0,
    tags: list[str] = (),
    ids: list[int] | None = None,
    size: Literal[1, 2] = 1,
    extra: Any = None,
):
    return locals()


from_schema = tool(name="typed", parameters=SCHEMA, execute=lambda given, ctx: typed(**given))
either_kind = pytest.mark.parametrize("each", [tool(typed), from_schema], ids=["typed", "schema"])


async def answer(each, arguments):
    agent, _ = scripted([ToolCall("1", each.name, arguments), "ok"], tools=[each])
    return results(await agent.run("go"))[0]


async def test_a_tool_from_a_schema_gets_the_dict_as_it_was_sent(go):
    async def execute(arguments, ctx):
        return [arguments, ctx.user_id]

    find = tool(name="find", description="Find.", parameters=SCHEMA, execute=execute)
    sent = {"name": "4", "extra": {"a": None, "b": "[1]"}, "ids": None}
    agent, model = scripted([ToolCall("1", "find", json.dumps(sent)), "ok"], tools=[find])
    assert json.loads(results(await go(agent, "go", user_id="ada"))[0]) == [sent, "ada"]
    assert model.requests[0].tools[0].parameters == SCHEMA


@pytest.mark.parametrize(
    "parameters", [{"type": "string"}, {"city": {"type": "string"}}, {"properties": {"a": str}}]
)
def test_a_schema_that_describes_no_object_is_refused(parameters):
    with pytest.raises(ConfigError, match="parameters of tool 'x'"):
        tool(name="x", parameters=parameters, execute=print)


async def test_a_faulty_part_of_a_schema_is_reported_and_the_rest_still_holds(caplog):
    schema = {"properties": {"a": {"type": "str"}, "b": {"type": "integer"}}}
    each = tool(name="x", parameters=schema, execute=lambda arguments, ctx: "ran")
    assert "b: must meet" in error_in(await answer(each, '{"a": "", "b": "many"}'))
    assert "Schema of tool 'x' cannot be applied" in caplog.text


def test_jsonschema_is_not_imported_for_other_tools():
    code = "import sys, shirube; shirube.tool(lambda: 1, name='a'); print(*sys.modules)"
    assert "jsonschema" not in subprocess.check_output([sys.executable, "-c", code], text=True)


@either_kind
@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"limit": None}, {"limit": 10}),
        ({"limit": "4", "name": "4"}, {"limit": 4, "name": "4"}),
        ({"tags": '["a"]', "amount": "1.5"}, {"tags": ["a"], "amount": 1.5}),
        ({"ids": '["4"]', "size": "2"}, {"ids": [4], "size": 2}),
        ({"limit": None, "name": "null", "extra": "[1]"}, {"name": "null", "extra": "[1]"}),
        ('{"limit": 3}', {"limit": 3}),
    ],
)
async def test_a_slip_of_type_is_given_its_evident_meaning(each, sent, meant):
    got = json.loads(await answer(each, json.dumps(sent)))
    assert {key: got[key] for key in meant} == meant


@either_kind
@pytest.mark.parametrize(
    "sent", [{"limit": "4.5"}, {"limit": "four"}, {"tags": "a"}, {"tags": [None]}, {"size": "3"}]
)
async def test_what_has_no_evident_meaning_stays_invalid(each, sent):
    assert f"Invalid arguments. {next(iter(sent))}" in error_in(
        await answer(each, json.dumps(sent))
    )


@either_kind
@pytest.mark.parametrize(
    "sent",
    [
        '{"amount": NaN}',
        '{"amount": "NaN"}',
        '{"amount": "-inf"}',
        '{"amount": 1e999}',
        '{"amount": "1e999", "limit": null}',
        '{"extra": {"lines": [1, Infinity]}}',
    ],
)
async def test_a_number_that_is_not_finite_is_invalid(each, sent):
    gated = tool(each, require_approval=lambda amount=0: amount > 100)
    assert "Invalid arguments" in error_in(await answer(gated, sent))


class Reading(BaseModel):
    model_config = ConfigDict(allow_inf_nan=True)
    value: float


@dataclass
class Fee:
    value: float


class Order(BaseModel):
    value: float = Field(0, alias="Value")
    fees: list[Fee] = Field(default_factory=list)
    readings: dict[str, Reading] = {}
    bounds: tuple[Annotated[float, Field(allow_inf_nan=True)], float] = (0, 0)
    most: float = math.inf
    parts: list["Order"] = []


@pytest.mark.parametrize(
    ("sent", "refused"),
    [
        ({}, None),
        ({"readings": {"a": {"value": "nan"}}, "bounds": ["-inf", 1]}, None),
        ({"parts": [{"readings": {"a": {"value": "inf"}}}]}, None),
        ({"Value": "nan"}, "value"),
        ({"most": "nan"}, "most"),
        ({"bounds": [1, "inf"]}, "bounds.1"),
        ({"parts": [{"fees": [{"value": "inf"}]}]}, "parts.0.fees.0.value"),
    ],
)
async def test_only_a_type_that_asks_for_such_numbers_gets_them(sent, refused):
    each = tool(name="order", parameters=Order, execute=lambda order, ctx: "ran")
    said = await answer(each, json.dumps(sent))
    assert f"{refused}: Input should be a finite number" in said if refused else said == "ran"
