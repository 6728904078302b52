"""A request that is refused for strict mode or its breakpoints is sent again without them."""

import dataclasses

import pytest

from shirube import ModelError, ModelSettings
from shirube.providers import Schema
from tests.support.conversation import WEATHER, ask
from tests.support.vendor import Error, FakeVendor


@pytest.fixture
def vendor():
    """Unlike the shared one, it may refuse requests."""
    with FakeVendor() as vendor:
        yield vendor


def many(count):
    return [dataclasses.replace(WEATHER, name=f"t{n}") for n in range(count)]


def strictness(vendor):
    return [
        bool(request.native_schema or any(each.get("strict") for each in request.declarations))
        for request in vendor.requests
    ]


@pytest.mark.parametrize("format", ["chat", "responses", "anthropic"])
async def test_refused_tools_are_sent_again_without_strict_mode_and_remembered(
    vendor, provider, stream
):
    vendor.limits.grammar = 6
    for _ in range(2):
        reply = await ask(provider, stream=stream, tools=many(25))
        assert "without strict mode" in reply.notes[-1]
    await ask(provider, stream=stream, tools=many(25)[10:])
    await ask(provider, stream=stream, tools=[WEATHER])
    assert strictness(vendor) == [True, False, False, False, True]


async def test_a_refused_output_schema_moves_into_the_instructions(vendor, provider, stream):
    vendor.script(Error("bad_request", "The schema has too many states for serving."))
    await ask(provider, stream=stream, output=WEATHER)
    assert strictness(vendor) == [True, False]
    assert vendor.requests[1].output_schema == WEATHER.parameters


async def test_a_second_refusal_is_the_error_and_teaches_nothing(vendor, stream):
    provider = vendor.script(*[Error("bad_request", "Invalid schema.")] * 2).provider("anthropic")
    with pytest.raises(ModelError, match="Invalid schema"):
        await ask(provider, stream=stream, tools=[WEATHER])
    await ask(provider, stream=stream, tools=[WEATHER])
    assert strictness(vendor) == [True, False, True]


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("Invalid schema.", {"tools": [WEATHER], "settings": ModelSettings(strict=True)}),
        ("Invalid schema.", {"tools": [Schema("free", "", {"type": "object"})]}),
        ("The image is corrupt.", {"tools": [WEATHER]}),
    ],
)
async def test_nothing_is_sent_again_where_that_is_unwanted_or_cannot_help(
    vendor, message, options
):
    with pytest.raises(ModelError) as caught:
        await ask(vendor.script(Error("bad_request", message)).provider(), **options)
    assert (caught.value.kind, len(vendor.requests)) == ("bad_request", 1)


@pytest.mark.parametrize("format", ["chat", "responses", "anthropic"])
async def test_a_gateway_that_knows_no_breakpoints_is_asked_once(vendor, provider, stream):
    vendor.limits.breakpoints = False
    for _ in range(3):
        await ask(provider, stream=stream, instructions="Be brief. " * 300)
    assert [bool(request.rejection) for request in vendor.requests] == [True, False, False, False]
