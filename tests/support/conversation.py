"""Talks to a provider as the loop does, for tests that go below the agent."""

import json

from shirube.messages import Message
from shirube.providers import ModelRequest, Schema

WEATHER = Schema(
    "get_weather",
    "Get the weather in a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
QUESTION = Message("user", "Weather in Paris?")


def request_for(provider, messages=(QUESTION,), instructions="Be brief.", **options):
    return ModelRequest(options.pop("model", provider.model), instructions, messages, **options)


async def ask(provider, messages=(QUESTION,), stream=False, **options):
    """The reply. A stream's deltas must add up to its text."""
    request = request_for(provider, messages, **options)
    if not stream:
        return await provider.complete(request)
    *deltas, reply = [item async for item in provider.stream(request)]
    assert all(deltas)
    assert reply.finish == "refusal" or "".join(deltas) == reply.text
    return reply


def answered(reply, result='{"celsius": 21}'):
    """The reply and a result for each of its calls, as they come back from a store."""
    extra = {"state": reply.state} if reply.state else None
    messages = [Message("assistant", reply.text, tool_calls=reply.tool_calls, extra=extra)]
    messages += [Message("tool", result, c.name, tool_call_id=c.id) for c in reply.tool_calls]
    return [Message.from_dict(json.loads(json.dumps(message.to_dict()))) for message in messages]
