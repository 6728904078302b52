"""What every HTTP provider does, plain and streamed, against the strict fake vendor."""

import asyncio
import base64
import json
import traceback

import pytest

from shirube.errors import ModelError
from shirube.messages import Document, Image, Message, ToolCall
from shirube.providers import Schema
from shirube.usage import Usage
from tests.support.conversation import QUESTION, WEATHER, answered, ask, request_for
from tests.support.vendor import DEFAULT_TEXT, KEY, Call, Error, Raw, Reply
from tests.support.vendor.errors import BODIES

PARIS, ROME = Call("get_weather", {"city": "Paris"}), Call("get_weather", {"city": "Rome"})


async def failure(provider, **options):
    with pytest.raises(ModelError) as caught:
        await ask(provider, **options)
    return caught.value


async def test_text_comes_back_with_usage_in_common_terms(vendor, provider, stream):
    vendor.script(Reply("Mild.", input_tokens=90, cached_tokens=60, reasoning_tokens=3))
    reply = await ask(provider, stream=stream)
    assert (reply.text, reply.finish, reply.model) == ("Mild.", "stop", provider.model)
    assert reply.usage == Usage(90, 5, cache_read_tokens=60, reasoning_tokens=3)
    assert reply.id and not reply.notes
    assert vendor.requests[0].entries == [("system", "Be brief."), ("user", "Weather in Paris?")]


async def test_parallel_calls_and_their_results_make_a_round_trip(vendor, provider, stream):
    vendor.script(Reply("Looking.", [PARIS, ROME]))
    reply = await ask(provider, stream=stream, tools=[WEATHER])
    assert [json.loads(call.arguments)["city"] for call in reply.tool_calls] == ["Paris", "Rome"]
    await ask(provider, [QUESTION, *answered(reply, "21")], stream, tools=[WEATHER])
    sent = vendor.requests[1]
    assert sent.entries[2:] == [
        ("assistant", "Looking."),
        *[("call", "get_weather")] * 2,
        *[("result", "21")] * 2,
    ]
    assert all(json.dumps(sent.body).count(call.id) == 2 for call in reply.tool_calls)


@pytest.mark.parametrize("ids", [("", ""), ("same", "same")])
async def test_calls_with_missing_or_repeated_ids_get_their_own(vendor, provider, stream, ids):
    vendor.script(Reply(calls=[Call("get_weather", {"city": "Oslo"}, id) for id in ids]))
    calls = (await ask(provider, stream=stream, tools=[WEATHER])).tool_calls
    assert len({call.id for call in calls} - {""}) == 2


async def test_a_refusal_is_a_reply_that_says_why(vendor, provider, stream):
    vendor.script(Reply("I cannot help, for SAFETY.", finish="refusal"))
    reply = await ask(provider, stream=stream)
    assert reply.finish == "refusal" and "SAFETY" in reply.text


async def test_a_cut_off_call_is_kept_and_not_repaired(vendor, provider, format, stream):
    cut = '{"table":"a","dry_run":fa'
    vendor.script(Reply(calls=[Call("get_weather", cut)], finish="length"))
    reply = await ask(provider, stream=stream, tools=[WEATHER])
    as_text = format in ("chat", "responses") or (format == "anthropic" and stream)
    assert (reply.finish, reply.tool_calls[0].arguments) == ("length", cut if as_text else "{}")
    await ask(provider, [QUESTION, *answered(reply, "It was cut off.")], tools=[WEATHER])


async def test_tools_can_stay_declared_but_forbidden(vendor, provider):
    await ask(provider, tools=[WEATHER], allow_tools=False)
    body = vendor.requests[0].body
    assert "none" in json.dumps(body.get("tool_choice") or body["toolConfig"]).lower()
    assert list(vendor.requests[0].tools) == ["get_weather"]


@pytest.mark.parametrize("in_result", [False, True])
async def test_images_and_documents_reach_the_model(vendor, provider, in_result):
    notes = Document("\ufeffcafé".encode(), "text/csv", name="notes.csv")
    parts = ["See.", Image(b"pixels"), Image(url="https://x.test/a.png"), Document(b"%PDF"), notes]
    calls = tuple(ToolCall(id, "get_weather") for id in "ab")
    results = [Message("tool", parts, "get_weather", tool_call_id=id) for id in "ab"]
    looked = [QUESTION, Message("assistant", tool_calls=calls), *results]
    await ask(provider, looked if in_result else [Message("user", parts)])
    sent = json.dumps(vendor.requests[0].body, ensure_ascii=False)
    encoded = [base64.b64encode(data).decode() for data in (b"pixels", b"%PDF")]
    for expected in (*encoded, "See.", "https://x.test/a.png", "\\ncafé"):
        assert sent.count(expected) == 1 + in_result


async def test_a_large_attachment_is_sent_without_a_warning(vendor, provider, recwarn):
    await ask(provider, [Message("user", [Image(b"\0" * 1_500_000)])])
    assert "A" * 2_000_000 in json.dumps(vendor.requests[0].body)
    assert not [warning for warning in recwarn if "large body" in str(warning.message)]


@pytest.mark.parametrize("format", ["anthropic", "gemini"])
@pytest.mark.parametrize("status", ["ok", "error", "denied", "unknown"])
async def test_a_failed_result_is_marked_where_the_format_can(vendor, provider, status):
    result = Message("tool", "x", tool_call_id="a", extra={"status": status})
    await ask(provider, [QUESTION, Message("assistant", tool_calls=(ToolCall("a", "f"),)), result])
    assert ('error":' in json.dumps(vendor.requests[0].body)) == (status != "ok")


async def test_an_answers_schema_is_enforced_where_it_fits(vendor, provider, stream):
    output = Schema("place", "", WEATHER.parameters)
    reply = await ask(provider, stream=stream, tools=[WEATHER], output=output)
    assert vendor.requests[0].native_schema["required"] == ["city"]
    assert vendor.requests[0].instructions == "Be brief."
    assert json.loads(reply.text) == {"city": "text"}


async def test_half_a_surrogate_pair_breaks_neither_direction(vendor, provider):
    vendor.script("a\ud83db")
    reply = await ask(provider, [Message("user", "x\udc00y")])
    assert (vendor.requests[0].prompt, reply.text) == ("x\ufffdy", "a\ufffdb")


@pytest.mark.parametrize("kind", BODIES)
async def test_each_vendors_errors_have_the_same_kinds(vendor, provider, stream, kind):
    vendor.script(Error(kind), Reply("Some text", error=Error(kind)))
    for _ in ("with its status", "with status 200"):
        error = await failure(provider, stream=stream)
        assert error.kind == kind
        assert error.retryable == (kind in ("rate_limit", "overloaded", "server"))
    assert len(vendor.requests) == 2


async def test_a_rate_limit_says_how_long_to_wait(vendor, provider, stream):
    vendor.script(Error("rate_limit", retry_after=2.5))
    error = await failure(provider, stream=stream)
    assert (error.status, error.retry_after) == (429, 2.5)


async def test_a_broken_connection_is_an_error(vendor, provider, stream):
    vendor.script(Reply("Half an ans", cut=True))
    error = await failure(provider, stream=stream)
    assert error.kind == "connection" and error.retryable


@pytest.mark.parametrize(
    ("body", "content_type"),
    [(b"<html>Sign in</html>", "text/html")]
    + [(body, "application/json") for body in (b"", b"{}", b'{"choices":[]}', b"[" * 100_000)]
    + [(b"data: {broken\n\n", "text/event-stream"), (b"data: 7\n\n", "text/event-stream")],
    ids=lambda value: str(value)[:20],
)
async def test_nonsense_with_status_200_is_an_error(vendor, provider, stream, body, content_type):
    vendor.script(Raw(body, content_type=content_type))
    assert (await failure(provider, stream=stream)).kind == "bad_response"


async def test_a_plain_reply_to_a_stream_request_is_accepted(vendor, provider):
    def plainly(request):
        request.stream = False
        return "All at once."

    vendor.script(plainly)
    assert (await ask(provider, stream=True)).text == "All at once."


@pytest.mark.parametrize("reply", [Reply("Late", delay=600), Reply("Some", stall=True)])
async def test_silence_in_a_stream_is_a_timeout(vendor, provider, reply):
    vendor.default = reply
    error = await failure(provider, stream=True, idle_timeout=0.1)
    assert error.kind == "timeout" and "0.1 s" in str(error)
    await asyncio.to_thread(vendor.wait_for, lambda: vendor.requests and not vendor.open_streams)


async def test_closing_a_stream_closes_its_connection_without_suspending(vendor, provider):
    vendor.script(Reply("One two", pings=True))
    items = provider.stream(request_for(provider))
    assert await anext(items) == "One"
    with pytest.raises(StopIteration):
        items.aclose().send(None)
    await asyncio.to_thread(vendor.wait_for, lambda: not vendor.open_streams)


async def test_cancelling_a_call_closes_its_connection(vendor, provider, stream):
    vendor.script(Reply("One", stall=True))
    call = asyncio.create_task(ask(provider, stream=stream))
    await asyncio.to_thread(vendor.wait_for, lambda: vendor.open_streams)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    await asyncio.to_thread(vendor.wait_for, lambda: not vendor.open_streams)


async def test_calls_reuse_one_connection_across_providers(vendor, format, stream):
    for _ in range(3):
        assert (await ask(vendor.provider(format), stream=stream)).text == DEFAULT_TEXT
    assert vendor.connections == 1


@pytest.mark.parametrize(
    "step",
    [
        Error("auth", f"Incorrect API key: {KEY}"),
        Error("server", "x" * 990 + KEY),
        Reply("Text", error=Error("server", KEY)),
        Raw(f"<html>{KEY}</html>".encode(), content_type="text/html"),
        Raw(KEY.encode(), 502),
        Reply("Text", cut=True),
    ],
    ids=range(6),
)
async def test_the_key_is_in_no_error_repr_or_url(vendor, provider, stream, step):
    vendor.script(step)
    error = await failure(provider, stream=stream)
    assert error.__cause__ is None and error.__context__ is None
    shown = [*traceback.format_exception(error), repr(error), repr(provider)]
    assert KEY[:9] not in "".join(shown) + vendor.requests[0].path
    assert provider.secrets == (KEY,)
    assert any(KEY in value for value in vendor.requests[0].headers.values())


async def test_the_key_follows_no_redirect(vendor, provider, stream):
    vendor.script(Raw(b"", 307, headers={"location": f"{vendor.url}/v1/messages"}))
    error = await failure(provider, stream=stream)
    assert "Redirects are not followed" in str(error) and not error.retryable
    assert len(vendor.requests) == 1
