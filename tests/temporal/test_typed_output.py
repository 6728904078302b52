from pydantic import BaseModel, StrictInt

from tests.support.agents import scripted


class Caller(BaseModel):
    phone: StrictInt


async def test_a_masked_number_is_still_a_number_in_the_result(temporal, shared_store):
    agent, _ = scripted(['{"phone": 4155551132}'], output=Caller, store=shared_store)
    async with temporal.worker(agent):
        result = await (await temporal.start(agent, "Who called?")).result()
    assert result.output == '{"phone": 1132}'
    assert result.output_parsed == Caller(phone=4155551132)
