"""Event framing, and the dialects of Chat Completions streams."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shirube.errors import ModelError
from shirube.providers import transport
from shirube.providers.sse import EventSplitter
from shirube.usage import Usage
from tests.support.conversation import QUESTION, answered, ask, request_for
from tests.support.vendor import Call, Raw, Reply, replies


def sse(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return Raw([f"data: {line}\n\n".encode() for line in lines], content_type="text/event-stream")


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def piece(id=None, name=None, arguments="", index=0):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": id, "function": function}])


@given(
    st.lists(st.text("aé日🙂\u2028\u2029\x85\x1c:", min_size=1), max_size=5),
    st.sampled_from(["\n", "\r", "\r\n"]),
    st.lists(st.integers(0, 200)),
)
def test_events_survive_any_split_and_only_cr_and_lf_end_lines(texts, eol, cuts):
    raw = "".join(f": ping\nevent: x\ndata: {text}\ndata:2\n\n" for text in texts)
    raw, splitter, cuts = raw.replace("\n", eol).encode(), EventSplitter(), sorted(cuts)
    pieces = [raw[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    found = [data.decode() for piece in pieces if piece for data in splitter.feed(piece)]
    assert found == [f"{text}\n2" for text in texts]


async def test_raw_line_separators_reach_the_answer(vendor, provider):
    vendor.script(Reply(["a\u2028b", "\x85日本\n\n", "data: 🙂"]))
    assert (await ask(provider, stream=True)).text == "a\u2028b\x85日本\n\ndata: 🙂"


A, B = '{"a":1}', '{"b":2}'


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("1", "f", A), piece("2", "g", B)],
        [piece("1", "f"), piece(arguments=A), piece("2", "g", B[:3]), piece(arguments=B[3:])],
        [piece("1", "f", A[:3]), piece("2", "g", B), piece("1", "f", A[3:])],
        [piece("1", "f", A[:3]), piece("9", None, A[3:]), piece("2", "g", B, 1)],
        [piece("", "f", A, None), piece("", "g", B, None)],
        [piece("1", "f", {"a": 1}), piece("2", "g", index=1), piece(arguments=B, index=1)],
    ],
)
async def test_two_calls_stay_apart_however_they_are_numbered(vendor, pieces):
    vendor.script(sse(*pieces, chunk("stop"), "[DONE]"))
    calls = (await ask(vendor.provider(), stream=True)).tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("f", A), ("g", B)]


@pytest.mark.parametrize("again", [{}, {"id": "1", "name": "f"}, {"name": "f"}])
@pytest.mark.parametrize(
    "arguments",
    [["{}", A], [A[:2], A[:5], A], ["{}", A[:2], A], [A, A], [A[:3], A[3:], A]],
)
async def test_arguments_that_are_restated_make_one_call(vendor, arguments, again):
    pieces = [piece("1", "f", arguments[0]), *(piece(arguments=a, **again) for a in arguments[1:])]
    vendor.script(sse(*pieces, chunk("tool_calls"), "[DONE]"))
    [call] = (await ask(vendor.provider(), stream=True)).tool_calls
    assert call.arguments == A


@pytest.mark.parametrize("arguments", [['{"a":', '{"a":1}', "}"], ['{"a":', "{}", "}"], [A, B]])
async def test_fragments_that_only_look_restated_are_joined(vendor, arguments):
    vendor.script(sse(piece("1", "f"), *(piece(arguments=a) for a in arguments), "[DONE]"))
    [call] = (await ask(vendor.provider(), stream=True)).tool_calls
    assert call.arguments == "".join(arguments)


async def test_a_chat_stream_needs_no_done_after_its_finish_reason(vendor):
    vendor.script(sse(chunk(content="Yes"), chunk("stop")))
    assert (await ask(vendor.provider(), stream=True)).text == "Yes"


async def test_reasoning_that_is_counted_only_in_the_total_is_output(vendor):
    usage = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 30}
    vendor.script(sse(chunk("stop", content="Yes") | {"usage": usage}))
    assert (await ask(vendor.provider(), stream=True)).usage == Usage(7, 23, reasoning_tokens=21)


def used(output):
    return {"usage": {"prompt_tokens": 7, "completion_tokens": output}}


@pytest.mark.parametrize(
    "events",
    [
        [chunk(content="a"), chunk("stop") | {"usage": None}, {"choices": [], **used(2)}],
        [chunk(content="a") | used(1), chunk("stop") | used(2)],
        [chunk(content="a"), chunk() | {"x_groq": used(2)}],
    ],
)
async def test_usage_is_counted_once_wherever_it_comes(vendor, events):
    vendor.script(sse(*events, "[DONE]"))
    assert (await ask(vendor.provider(), stream=True)).usage == Usage(7, 2)


async def test_a_stream_that_ends_cleanly_before_its_last_event_is_an_error(
    vendor, provider, format
):
    def all_but_the_last(request):
        _, head, tail = getattr(replies, format)(Reply("Some text", [Call("f")]), request)
        return sse(*head, *tail[: -3 if format == "chat" else -1])  # Chat's end is its reason.

    vendor.script(all_but_the_last)
    with pytest.raises(ModelError, match="stopped before"):
        await ask(provider, stream=True)


async def test_a_slow_consumer_is_not_the_servers_silence(vendor, monkeypatch):
    vendor.script(Reply("One two three", gap=0.01))
    provider, loop = vendor.provider(), asyncio.get_running_loop()
    items = provider.stream(request_for(provider, idle_timeout=30))
    assert await anext(items) == "One"
    clock = loop.time
    monkeypatch.setattr(loop, "time", lambda: clock() + 100)
    await asyncio.to_thread(vendor.wait_for, lambda: not vendor.open_streams)
    assert [item async for item in items][-1].text == "One two three"


async def test_an_endless_reply_is_refused(vendor, provider, stream, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 10)
    monkeypatch.setattr(transport, "MAX_STREAM_BYTES", 10)
    vendor.script(Reply("Text", pings=True))
    with pytest.raises(ModelError, match="larger than"):
        await ask(provider, stream=stream)


async def test_openrouters_streamed_reasoning_goes_back_whole(vendor):
    detail = {"type": "reasoning.text", "index": 0}
    parts = [detail | {"text": "Hm, "}, detail | {"text": "yes."}, detail | {"signature": "s"}]
    vendor.script(sse(*(chunk(reasoning_details=[p]) for p in parts), piece("1", "f"), "[DONE]"))
    vendor.strict, provider = False, vendor.provider()
    reply = await ask(provider, stream=True)
    await ask(provider, [QUESTION, *answered(reply)])
    echoed = vendor.requests[1].body["messages"][2]["reasoning_details"]
    assert (reply.text, echoed) == ("", [detail | {"text": "Hm, yes.", "signature": "s"}])
