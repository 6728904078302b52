import pytest

from shirube import ConfigError, Usage
from shirube.testing import Reply
from tests.support.agents import scripted


async def test_a_reply_scripts_deltas_and_usage():
    agent, _ = scripted([Reply(deltas=["He", "llo"], usage=Usage(3, 4))], security=False)
    events = [event async for event in agent.run_stream("go")]
    assert [event.delta for event in events if event.type == "text.streamed"] == ["He", "llo"]
    assert (events[-1].result.output, events[-1].result.usage) == ("Hello", Usage(3, 4))


async def test_an_async_function_of_the_request_answers_every_call():
    async def shout(request):
        return request.messages[-1].text.upper()

    agent, model = scripted(shout)
    assert [(await agent.run(word)).output for word in ("a", "b")] == ["A", "B"]
    assert len(model.requests) == 2


@pytest.mark.parametrize(("script", "advice"), [([], "Script one more"), ([7], "call")])
async def test_a_faulty_script_is_reported_and_not_retried(script, advice):
    agent, model = scripted(script)
    with pytest.raises(ConfigError, match=advice):
        await agent.run("go")
    assert len(model.requests) == 1
