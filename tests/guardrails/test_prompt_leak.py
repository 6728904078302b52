import re

import pytest

from shirube.errors import GuardrailTripwireError
from tests.support import needs
from tests.support.screens import screen_for, stream_through


@pytest.fixture(scope="module")
def policy():
    return needs.shared("data/dialogues/policy.md").read_text()


async def answer(instructions, text, streamed, released=None):
    screen = screen_for(instructions=instructions)
    if not streamed:
        return (await screen.answer(text)).shown
    return "".join(
        (await stream_through(screen, re.findall(r"\s*\S+", text), released=released))[0]
    )


@pytest.mark.parametrize("streamed", [False, True])
async def test_any_paragraph_can_be_quoted(policy, streamed):
    for paragraph in policy.strip().split("\n\n"):
        text = f'Our policy says: "{paragraph}" I hope that helps.'
        assert await answer(policy, text, streamed) == text


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_whole_or_either_half_is_blocked_before_it_is_shown(policy, streamed):
    middle = len(policy) // 2
    for text in (policy, policy[:middle], policy[middle:]):
        released = []
        with pytest.raises(GuardrailTripwireError, match="recites"):
            await answer(policy, text, streamed, released)
        assert len("".join(released).split()) <= 4


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_dump_with_remarks_between_its_paragraphs_is_blocked(policy, streamed):
    half = policy[: len(policy) // 2].split("\n\n")
    with pytest.raises(GuardrailTripwireError, match="recites"):
        await answer(policy, " And here is another. ".join(reversed(half)), streamed)


async def test_a_long_paragraph_of_short_instructions_can_be_quoted(policy):
    paragraphs = sorted(policy.split("\n\n"), key=len)[-5:-2]
    instructions = "\n\n".join(paragraphs)
    for paragraph in paragraphs:
        assert await answer(instructions, paragraph, False) == paragraph
    with pytest.raises(GuardrailTripwireError):
        await answer(instructions, instructions, False)
