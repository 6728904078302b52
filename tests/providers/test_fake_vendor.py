"""The fake is only worth its strictness: it must refuse what is wrong, and reply as vendors do."""

import copy

import pytest

from tests.support import needs
from tests.support.conversation import QUESTION, WEATHER, answered, ask
from tests.support.vendor import Call, Reply, replies, rules
from tests.support.vendor.subsets import Rejected

CALLING = Reply("Looking.", [Call("get_weather", {"city": "Oslo"})])
BREAKAGES = [
    ("chat", lambda body: body["messages"].pop(), "without results"),
    ("chat", lambda body: body["messages"].pop(2), "must answer a call"),
    ("chat", lambda body: body.pop("reasoning_effort"), "need Responses"),
    ("chat", lambda body: body.update(max_tokens=5), "max_completion_tokens"),
    ("chat", lambda body: body.update(colour="red"), "colour"),
    ("responses", lambda body: body["input"].pop(), "No tool output"),
    ("responses", lambda body: body["input"].pop(3), "encrypted content"),
    ("responses", lambda body: body.update(temperature=0), "temperature"),
    ("responses", lambda body: body.update(reasoning={"effort": "none"}), "effort"),
    ("responses", lambda body: body["tools"][0]["parameters"].update(required=[]), "required"),
    ("anthropic", lambda body: body.update(system="Other."), "different conversation"),
    ("anthropic", lambda body: body.update(temperature=0), "temperature"),
    ("anthropic", lambda body: body["messages"].pop(), "Prefill"),
    ("anthropic", lambda body: body["messages"].pop(1), "pair up"),
    ("gemini", lambda body: body["contents"][1]["parts"][1].pop("thoughtSignature"), "signature"),
    ("gemini", lambda body: body["contents"].pop(1), "responses"),
]


@pytest.mark.parametrize(("format", "breakage", "why"), BREAKAGES)
async def test_a_broken_request_is_refused(vendor, provider, breakage, why):
    needs.shared("wire/schemas")
    vendor.script(CALLING)
    reply = await ask(provider, tools=[WEATHER])
    await ask(provider, [QUESTION, *answered(reply)], tools=[WEATHER])
    request = copy.deepcopy(vendor.requests[-1])
    breakage(request.body)
    with pytest.raises(Rejected, match=why):
        rules.check(request)


async def test_its_replies_fit_the_vendors_schemas(vendor, provider, format):
    needs.shared("wire/schemas")
    await ask(provider)
    for reply in (CALLING, Reply("No.", finish="refusal"), Reply("Cut", finish="length")):
        body, head, tail = getattr(replies, format)(reply, vendor.requests[0])
        rules.validator(format, "response").validate(body)
        for event in head + tail:
            if event != "[DONE]":
                rules.validator(format, "response" if format == "gemini" else "event").validate(
                    event
                )
