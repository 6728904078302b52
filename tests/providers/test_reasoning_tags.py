"""Reasoning that a server leaves in the text is never shown, streamed or parsed."""

import asyncio

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from shirube import Agent
from tests.providers.test_streams import chunk, sse
from tests.support.conversation import WEATHER, ask, request_for
from tests.support.vendor import Reply

TAGGED = [
    ("<think>Hm.</think>\n\nYes <b>.", "Yes <b>."),
    ("\n<think>a</think> <thinking>b</think></thinking>Yes", "Yes"),
    ("[THINK]Hm.[/THINK]Yes", "Yes"),
    ("<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Yes", "Yes"),
    ("<think>Cut off", ""),
    ("<think></think><", "<"),
    ("  <thinker>Rodin</thinker>", "  <thinker>Rodin</thinker>"),
]
SPOKEN_OF = [
    "Qwen writes <think>this</think> first.",
    "Strip `</think>` from it.",
    "The </think> tag ends it.",
    '{"tag": "a</think>b"}',
    'Here: ["a", "b\\"</think>c"]',
]
UNTAGGED = [
    ("Hm, no.\n</think>\n\nYes, it is.", "Yes, it is."),
    ("Hm.◁/think▷Y", "Y"),
    ('[1] is 5" long.</think>Yes', "Yes"),
]


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(st.lists(st.integers(1, 70)))
def test_only_the_answer_is_streamed_however_it_is_split(vendor, cuts):
    async def check(text, answer):
        ends = sorted({*cuts, len(text)})
        pieces = [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        vendor.script(Reply([piece for piece in pieces if piece]))
        assert (await ask(vendor.provider(model="deepseek-r1"), stream=True)).text == answer

    async def check_all():
        for case in [*TAGGED, *UNTAGGED, *zip(SPOKEN_OF, SPOKEN_OF, strict=True)]:
            await check(*case)

    asyncio.run(check_all())


@pytest.mark.parametrize(("text", "answer"), TAGGED)
async def test_tagged_reasoning_is_dropped_for_any_model(vendor, stream, text, answer):
    vendor.script(Reply(list(text)))
    assert (await ask(vendor.provider(), stream=stream)).text == answer


async def test_tags_that_the_instructions_ask_for_are_kept(vendor, stream):
    vendor.script(text := "<reasoning>Why.</reasoning>Yes")
    reply = await ask(vendor.provider(), stream=stream, instructions="Explain in <reasoning> tags.")
    assert reply.text == text


async def streamed(provider, **options):
    return [item async for item in provider.stream(request_for(provider, **options))][:-1]


async def test_a_model_that_omits_the_opening_tag_is_held_back_only_while_it_does(vendor):
    provider = vendor.provider(model="my-model")
    vendor.script("Hm.</think>One", "Hm, hm.</think> Two words", "No tag here", "Nor here")
    assert (await ask(provider)).text == "One"
    assert await streamed(provider) == ["Two", " words"]
    assert await streamed(provider) == ["No tag here"]
    assert await streamed(provider) == ["Nor", " here"]


async def test_untagged_reasoning_that_is_cut_off_is_no_answer(vendor, stream):
    provider = vendor.provider(model="my-model")
    vendor.script("Hm.</think>One", Reply("Hm, let me", finish="length"))
    assert [(await ask(provider)).text, (await ask(provider, stream=stream)).text] == ["One", ""]


async def test_an_answer_is_not_held_when_reasoning_comes_in_its_own_field(vendor):
    vendor.script(sse(chunk(reasoning="Hm."), chunk(content="a"), chunk("stop", content="b")))
    assert await streamed(vendor.provider(model="deepseek-r1:8b")) == ["a", "b"]


async def test_prose_before_a_typed_answer_is_not_streamed(vendor):
    vendor.script('Perhaps {"city": "draft"}. No.</think>{"city": "final"}')
    provider = vendor.provider(model="my-model")
    assert "".join(await streamed(provider, output=WEATHER)) == '{"city": "final"}'


class Labelled(BaseModel):
    label: str


@pytest.mark.parametrize(
    "reasoning",
    ["Perhaps {}. No.</think>", "{} </think> ", "<thought>{}</thought>", "[THINK]{}[/THINK]"],
)
async def test_typed_output_is_never_read_from_reasoning(vendor, provider, reasoning):
    vendor.script(reasoning.format('{"label": "draft"}') + '{"label": "final"}')
    result = await Agent("a", "Label.", provider=provider, output=Labelled).run("Hi")
    assert result.output_parsed == Labelled(label="final")
