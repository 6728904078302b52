import json

import pytest
from pydantic import BaseModel, StrictInt

from tests.support.agents import scripted, visible


class Traffic(BaseModel):
    mobile_views: StrictInt
    mobile: StrictInt


class Contact(BaseModel):
    phone: StrictInt
    fax: str


@pytest.mark.parametrize("views", [12345678, 4155550132])
async def test_figures_are_unchanged(go, views):
    answer = json.dumps({"mobile_views": views, "mobile": 23456789})
    agent, _ = scripted([answer], output=Traffic)
    result = await go(agent, "How many?")
    assert result.output == answer and result.output_parsed.mobile_views == views


async def test_a_strangers_number_is_hidden_and_still_a_number(go):
    agent, _ = scripted(['{"phone": 4155551132, "fax": "4155551132"}'], output=Contact)
    result = await go(agent, "Who called?")
    assert Contact.model_validate_json(result.output) == Contact(phone=1132, fax="•••• 1132")
    assert result.output_parsed == Contact(phone=4155551132, fax="4155551132")
    assert "4155551132" not in result.messages[-1].text


async def test_the_users_own_number_is_whole_and_a_stream_ends_on_the_same_text():
    def model(request):
        own = request.messages[0].text.split()[-1]
        return json.dumps({"phone": own, "fax": own})

    agent, _ = scripted(model, output=Contact)
    events = [event async for event in agent.run_stream("My number is 4155551132")]
    assert (
        visible(events) == events[-1].result.output == '{"phone": 4155551132, "fax": "4155551132"}'
    )
