"""Any history is valid for any provider, and reasoning goes back only where it is valid."""

import asyncio
import json
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shirube.messages import Document, Image, Message, ToolCall
from shirube.providers import AnthropicProvider, GeminiProvider, OpenAIProvider, Schema
from tests.support.conversation import QUESTION, WEATHER, answered, ask
from tests.support.vendor import FORMATS, MODELS, Call, Raw, Reply
from tests.support.vendor.rules import SKIP_SIGNATURE

STATE = {"responses": "encrypted_content", "anthropic": "signature", "gemini": "thoughtSignature"}
AGENTS = [
    {"instructions": "Triage.", "tools": [WEATHER]},
    {"instructions": "Refund.", "tools": [Schema("refund", "", {"type": "object"})]},
    {"instructions": ""},
    {"instructions": "Long enough to be cached. " * 100},
]
texts = st.sampled_from(["", " \n", "Hello", "日本 \u2028"])
files = st.sampled_from([Image(b"i"), Document(b"d"), Document(b"t", "text/plain")])
contents = texts | st.lists(texts | files, max_size=2)
calls = st.builds(
    Call,
    st.sampled_from(["get_weather", "multi_tool_use.parallel", "", "9" * 80]),
    st.sampled_from(["{}", "", '{"city":"Oslo"}', '{"a":fa', "[1]", '{"a":NaN}']),
    st.sampled_from([None, "", "call_0", "functions.get_weather:0", "x" * 50, "é|" * 40]),
)
turns = st.fixed_dictionaries(
    {
        "format": st.sampled_from([*FORMATS, "anthropic/claude-opus-5.5"]),
        "agent": st.sampled_from(AGENTS),
        "said": st.lists(
            st.builds(Message, st.sampled_from(["user", "system"]), contents)
            | st.builds(Message, st.just("user"), texts, extra=st.just({"context": True})),
            max_size=3,
        ),
        "reply": st.builds(Reply, texts, st.lists(calls, max_size=3), thinking=st.booleans()),
        "result": contents,
        "stream": st.booleans(),
        "trim": st.sampled_from([0, 0, 0, 1, 2, 3]),
        "masked": st.sampled_from([None, None, "", "[EMAIL]"]),
    }
)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.lists(turns, min_size=1, max_size=5))
def test_any_history_by_any_provider_trimmed_and_handed_off_suits_every_other(vendor, turns):
    vendor.reset()
    providers = {format: vendor.provider(format) for format in FORMATS}
    for model in ("mistral-small", "anthropic/claude-opus-5.5"):
        providers[model] = vendor.provider("chat", model=model)

    async def converse():
        history = [QUESTION]
        for turn in turns:
            history += turn["said"]
            vendor.script(turn["reply"])
            reply = await ask(providers[turn["format"]], history, turn["stream"], **turn["agent"])
            said, *results = answered(reply)
            history.append(
                said if turn["masked"] is None else replace(said, content=turn["masked"])
            )
            history += [replace(result, content=turn["result"]) for result in results]
            starts = [i for i, message in enumerate(history) if message.role != "tool"]
            history = history[starts[min(turn["trim"], len(starts) - 1)] :]
        for provider in providers.values():
            await ask(provider, history, **turns[-1]["agent"])
            kinds = [kind for kind, _ in vendor.requests[-1].entries]
            made = sum(len(message.tool_calls) for message in history)
            assert kinds.count("call") == kinds.count("result") == made

    asyncio.run(converse())


def states_sent(vendor):
    body = json.dumps(vendor.requests[-1].body)
    return sum(body.count(f'"{field}"') for field in STATE.values()) - body.count(SKIP_SIGNATURE)


async def two_turns(vendor, provider, stream=False):
    history = [QUESTION]
    for _ in range(2):
        vendor.script(Reply("Private words.", [Call("get_weather", {"city": "Secret"})]))
        reply = await ask(provider, history, stream, tools=[WEATHER])
        assert "Private" not in json.dumps(reply.state) and "Secret" not in json.dumps(reply.state)
        history += answered(reply)
    return history


@pytest.mark.parametrize("format", STATE)
async def test_state_survives_storage_and_returns_only_to_its_issuer(
    vendor, provider, format, stream
):
    history = await two_turns(vendor, provider, stream)
    await ask(vendor.provider(format), history, tools=[WEATHER])
    assert states_sent(vendor) == 2
    strangers = [vendor.provider(other) for other in FORMATS if other != format]
    strangers.append(vendor.provider(format, model=MODELS[format] + "-mini"))
    strangers.append(vendor.provider(format, api_key="another-account"))
    for stranger in strangers:
        await ask(stranger, history, tools=[WEATHER])
        assert states_sent(vendor) == 0


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (lambda history: {"instructions": "New."}, 0),
        (lambda history: {"tools": []}, 0),
        (lambda history: {"messages": history[3:]}, 0),
        (
            lambda history: {
                "messages": [history[0], replace(history[1], content="X"), *history[2:]]
            },
            1,
        ),
        (lambda history: {"allow_tools": False, "max_tokens": 99}, 2),
    ],
)
async def test_claudes_thinking_is_dropped_from_the_first_change_on(vendor, change, kept):
    provider = vendor.provider("anthropic")
    history = await two_turns(vendor, provider)
    await ask(provider, **{"messages": history, "tools": [WEATHER]} | change(history))
    assert states_sent(vendor) == kept


async def test_claudes_interleaved_thinking_keeps_its_place_or_goes(vendor):
    blocks = [
        {"type": "text", "text": "One."},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "text", "text": "Two."},
        {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}},
    ]
    vendor.script(Raw(json.dumps({"content": blocks, "stop_reason": "tool_use"}).encode()))
    provider = vendor.provider("anthropic")
    said, result = answered(await ask(provider))
    await ask(provider, [QUESTION, said, result])
    assert vendor.requests[-1].body["messages"][1]["content"] == blocks
    await ask(provider, [QUESTION, replace(said, content="Uno.Two."), result])
    assert "sealed" not in json.dumps(vendor.requests[-1].body)


async def test_thinking_after_blank_text_does_not_go_back_beside_other_thinking(vendor):
    first, second = ({"type": "redacted_thinking", "data": data} for data in "12")
    blocks = [first, {"type": "text", "text": "\n"}, second, {"type": "text", "text": "Yes."}]
    vendor.script(Raw(json.dumps({"content": blocks}).encode()))
    provider = vendor.provider("anthropic")
    await ask(provider, [QUESTION, *answered(await ask(provider)), QUESTION])
    assert vendor.requests[-1].body["messages"][1]["content"] == [first, blocks[-1]]


@pytest.mark.parametrize(("instructions", "kept"), [("Be brief.", 2), ("New.", 0)])
async def test_claudes_thinking_is_bound_through_a_gateway_too(vendor, stream, instructions, kept):
    provider = vendor.provider("chat", model="anthropic/claude-sonnet-5.5")
    history = await two_turns(vendor, provider, stream)
    await ask(provider, history, instructions=instructions, tools=[WEATHER])
    assert states_sent(vendor) == kept


async def test_neighbouring_user_messages_are_one_turn_on_chat(vendor):
    said = [Message("user", "One."), Message("user", ["Two."]), Message("user", "Three.")]
    await ask(vendor.provider(model="gemma-3"), said)
    await ask(vendor.provider(model="gemma-3"), [QUESTION, Message("user", [Image(b"i")])])
    plain, pictured = (request.body["messages"][1:] for request in vendor.requests)
    assert plain == [{"role": "user", "content": "One.\n\nTwo.\n\nThree."}]
    assert [part["type"] for part in pictured[0]["content"]] == ["text", "image_url"]


async def test_a_paused_turn_goes_back_as_it_is(vendor):
    provider = vendor.script(Reply("So far.", finish="pause")).provider("anthropic")
    reply = await ask(provider)
    await ask(provider, [QUESTION, *answered(reply)])
    assert (reply.finish, vendor.requests[-1].entries[-1]) == ("pause", ("assistant", "So far."))


async def test_reused_ids_are_remapped_without_disturbing_the_prefix(vendor):
    provider, history = vendor.provider(), [QUESTION]
    for turn in range(3):
        history.append(Message("assistant", tool_calls=(ToolCall("call_0", "f"),)))
        history.append(Message("tool", str(turn), "f", tool_call_id="call_0"))
        await ask(provider, history)
    _, second, third = (request.body["messages"] for request in vendor.requests)
    assert third[: len(second)] == second and third[3]["tool_call_id"] == "call_0"


async def test_only_the_first_message_has_the_system_role(vendor, provider):
    await ask(provider, [Message("system", "Early."), QUESTION, Message("system", "Late.")])
    assert vendor.requests[0].instructions == "Be brief.\n\nEarly."
    assert vendor.requests[0].prompt == "<system>\nLate.\n</system>"


async def test_a_file_that_no_model_reads_is_not_passed_off_as_a_pdf(vendor, provider):
    await ask(provider, [Message("user", [Document(b"RIFF", "audio/wav")])])
    assert "Left out: a file of type audio/wav" in vendor.requests[0].prompt


@pytest.mark.parametrize(
    ("provider", "issuer"),
    [
        (AnthropicProvider, "claude-sonnet-5-5@f12826e10c53"),
        (GeminiProvider, "gemini-3-pro@b678af0280d5"),
        (OpenAIProvider, "gpt-6-luna@3a662c948a60"),
    ],
)
def test_reasoning_that_the_first_release_stored_is_still_its_issuers(provider, issuer):
    model, stored = (
        issuer.partition("@")[0],
        Message("assistant", extra={"state": {"issuer": issuer}}),
    )
    for key, is_ours in ("dummy-key", True), ("another-key", False):
        target = provider(api_key=key)._transport(model)._transport._target
        assert bool(target.state_in(stored)) is is_ours
