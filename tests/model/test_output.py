import dataclasses
import json
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, EmailStr, Field

from shirube import Agent, ModelError, OutputValidationError, tool
from shirube.testing import Reply, call
from tests.support import vendor as fake
from tests.support.agents import scripted, visible


class Ticket(BaseModel):
    label: Literal["bug", "billing"]
    note: str


class Node(BaseModel):
    children: list["Node"]


@dataclasses.dataclass
class Due:
    on: date


BUG = {"label": "bug", "note": "run `make` or ```make all```"}
TYPES = [
    (Ticket, BUG, Ticket(**BUG)),
    (list[Ticket], {"value": [BUG]}, [Ticket(**BUG)]),
    (Ticket | Due, {"value": {"on": "2027-01-02"}}, Due(date(2027, 1, 2))),
    (Literal["yes", "no"], {"value": "no"}, "no"),
    (int | None, {"value": None}, None),
    (dict[str, int], {"value": 1}, {"value": 1}),
    (Node, {"children": [{"children": []}]}, Node(children=[Node(children=[])])),
    (tuple[int, str], {"value": [1, "a"]}, (1, "a")),
]


@pytest.mark.parametrize("format", fake.FORMATS)
async def test_any_type_works_with_every_vendor_beside_tools(go, format):
    look = tool(lambda: "found", name="look")
    with fake.FakeVendor() as vendor:
        for kind, said, expected in TYPES:
            vendor.script(fake.Call("look", {}), json.dumps(said))
            agent = Agent("a", provider=vendor.provider(format), output=kind, tools=[look])
            assert (await go(agent, "go")).output_parsed == expected
    assert not vendor.rejected


@pytest.mark.parametrize(
    "shape",
    [
        '<think>Maybe {{"label": "billing", "note": ""}}?</think>\n```json\n{}\n```',
        "```\n{}\n```",
        "Here it is [as asked]:\n\n```json\n{}\n```\nAnything {{else}}?",
        "See note [1]. {}",
        "\ufeff {} ",
    ],
)
async def test_json_among_other_text_needs_no_repair(go, shape):
    agent, _ = scripted([shape.format(json.dumps(BUG))], output=Ticket)
    assert (await go(agent, "go")).output_parsed == Ticket(**BUG)


async def test_a_value_from_inside_broken_json_is_not_taken_for_the_answer():
    agent, _ = scripted(['{"children": [{"children": []}, '], output=Node, output_retries=0)
    with pytest.raises(OutputValidationError):
        await agent.run("go")


async def test_a_bare_value_does_as_well_as_a_wrapped_one():
    assert (await scripted(["[1, 2]"], output=list[int])[0].run("go")).output_parsed == [1, 2]


async def test_a_refusal_is_named_and_not_repaired(go):
    agent, model = scripted([Reply("I cannot help.", finish="refusal")], output=Ticket)
    with pytest.raises(ModelError, match="refused.*I cannot help") as raised:
        await go(agent, "go")
    assert raised.value.kind == "refusal" and len(model.requests) == 1


async def test_repair_is_bounded_and_runs_no_tool(go):
    ran = []
    look = tool(lambda: ran.append(1), name="look")
    script = [call("look"), "It is a bug.", call("look"), "Really, a bug."]
    agent, model = scripted(script, output=Ticket, tools=[look])
    with pytest.raises(OutputValidationError) as raised:
        await go(agent, "go")
    assert raised.value.raw == "Really, a bug." and ran == [1]
    assert [request.allow_tools for request in model.requests] == [True, True, False, False]


async def test_a_repair_says_what_was_wrong_and_resets_the_stream():
    agent, model = scripted(['{"label": "other", "note": ""}', json.dumps(BUG)], output=Ticket)
    events = [event async for event in agent.run_stream("go")]
    assert "label: Input should be 'bug' or 'billing'" in model.requests[1].messages[-1].text
    assert json.loads(visible(events)) == BUG


class Contact(BaseModel):
    email: EmailStr
    card: str = Field(pattern=r"^\d{16}$")


async def test_output_parsed_has_the_values_that_output_hides(go):
    get = tool(lambda: {"email": "grace@example.com", "card": "4242424242424242"}, name="get")
    agent, _ = scripted([call("get"), lambda r: r.messages[-1].text], output=Contact, tools=[get])
    result = await go(agent, "go", user_id="ada")
    assert result.output_parsed == Contact(email="grace@example.com", card="4242424242424242")
    assert json.loads(result.output)["card"] == "•••• 4242"
