"""The fake is only worth its strictness: it must refuse what is wrong, and reply as vendors do."""

import copy

import pytest

from shirube.messages import Message
from tests.support import needs
from tests.support.conversation import QUESTION, WEATHER, answered, ask
from tests.support.vendor import Call, PromptCache, Reply, replies, rules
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


def fields(**schemas):
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": schemas, "required": list(schemas)}


@pytest.mark.parametrize(
    ("format", "schema", "why"),
    [
        ("anthropic", fields() | {"anyOf": [fields()]}, "at the top level"),
        ("anthropic", fields(a={"type": ["string", "null"], "enum": ["x"]}), "declared type"),
        ("anthropic", fields(**{"$top": {"type": "string"}}), "Property keys"),
        ("anthropic", fields(a={"type": "array", "items": [{}]}), "2020-12"),
        ("responses", fields(a={"type": "array"}), "items"),
        ("responses", fields(a={"enum": ['13"']}), "string literals"),
        ("responses", fields(a={"enum": list(range(1001))}), "1000 enum values"),
        ("responses", fields(a={"type": "string", "pattern": r"\p{L}"}), "regex"),
    ],
)
async def test_a_schema_that_the_vendor_refuses_is_refused(vendor, provider, format, schema, why):
    await ask(provider, tools=[WEATHER])
    request = copy.deepcopy(vendor.requests[0])
    request.declarations[0]["input_schema" if format == "anthropic" else "parameters"] = schema
    with pytest.raises(Rejected, match=why):
        rules.check(request)


@pytest.mark.parametrize(
    ("model", "breakage", "why"),
    [
        ("gemma-3", lambda body: body["messages"].insert(1, body["messages"][1]), "alternate"),
        ("gpt-4o", lambda body: body["tools"].extend(numbered(body["tools"][0], 128)), "too long"),
        ("claude-opus-5.5", lambda body: body["messages"].pop(0), "different conversation"),
    ],
)
async def test_a_rule_of_one_model_on_chat_is_kept(vendor, model, breakage, why):
    provider = vendor.script(CALLING).provider("chat", model=model)
    reply = await ask(provider, tools=[WEATHER])
    await ask(provider, [QUESTION, *answered(reply)], tools=[WEATHER])
    request = copy.deepcopy(vendor.requests[-1])
    breakage(request.body)
    with pytest.raises(Rejected, match=why):
        rules.check(request)


def numbered(tool, count):
    return [tool | {"function": tool["function"] | {"name": f"t{n}"}} for n in range(count)]


@pytest.mark.parametrize(
    ("format", "read", "written"),
    [("anthropic", 0, 2004), ("responses", 0, 2004), ("gemini", 2002, 0)],
)
async def test_an_entry_that_ends_in_a_changed_message_is_not_read(vendor, provider, read, written):
    vendor.cache = PromptCache()
    start = [Message("user", "word" * 2000), Message("assistant", "Go on...")]
    for question in ("First???", "Second??"):
        await ask(provider, [*start, Message("user", question)], instructions="")
    assert (vendor.requests[1].bill.read, vendor.requests[1].bill.written) == (read, written)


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
