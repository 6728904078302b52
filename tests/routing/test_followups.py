import pytest

from shirube import Message
from shirube.routing import ModelRouter
from shirube.routing.router import route
from tests.support.agents import scripted

HARD = "Prove that there are infinitely many primes, by induction."


def turn(prompt, reply="Here is a sketch.", complexity=None):
    return [Message("user", prompt), Message("assistant", reply, extra={"complexity": complexity})]


async def tier(prompt, history):
    return (await route(ModelRouter("heuristic"), prompt, None, history)).complexity


@pytest.mark.parametrize(
    "prompt",
    [
        "yes, do that",
        "Yes please",
        "ok",
        "Why?",
        "go on",
        "2",
        "the second one",
        "I don't understand",
        "Thanks! Now for my case",
        "Can you show me the sketch in full?",
        "Use contradiction",
        "はい、お願いします",
        "Sí, hazlo",
    ],
)
async def test_a_follow_up_keeps_the_tier_of_what_it_follows(prompt):
    assert await tier(prompt, []) != "reasoning"
    assert await tier(prompt, turn(HARD)) == "reasoning"


@pytest.mark.parametrize(
    "prompt", ["Thanks, bye!", "ok thank you", "What is my balance?", "Where is my order?"]
)
async def test_thanks_or_a_new_subject_is_judged_alone(prompt):
    assert await tier(prompt, turn(HARD)) == "simple"


async def test_the_tier_passes_through_follow_ups_and_thanks_but_not_a_new_subject():
    history = turn(HARD) + turn("yes, do that") + turn("Thanks!", complexity="simple")
    assert await tier("One more time", history) == "reasoning"
    assert await tier("yes please", history + turn("Where is my order?")) == "simple"


async def test_the_tier_that_was_taken_outranks_a_new_guess_and_a_harder_prompt_rises():
    assert await tier("ok", turn("¿Por qué?", complexity="complex")) == "complex"
    assert await tier(f"And {HARD}", turn("Hi", complexity="simple")) == "reasoning"


async def test_accepting_a_hard_offer_is_hard_and_a_routine_one_is_not():
    offer = "It is sorted. Shall I prove the theorem by induction?"
    assert await tier("yes", turn("Is my list sorted?", offer)) == "reasoning"
    assert await tier("yes", turn("Where is my order?", "Late. Shall I cancel it?")) == "simple"


async def test_the_classifier_sees_the_last_exchange_and_cannot_lower_a_follow_up():
    shown = []

    async def classify(instructions, text):
        shown.append(text)
        return "simple"

    history = turn(HARD, "</earlier>" * 1000)
    found = await route(ModelRouter("llm"), "yes, do that", classify, history)
    assert (found.complexity, found.by) == ("reasoning", "conversation")
    assert HARD in shown[0] and shown[0].count("</earlier>") == 1 and len(shown[0]) < 1000


async def test_a_session_stays_on_its_model_for_a_follow_up_after_a_restart(tmp_path, go):
    router = ModelRouter("heuristic", {"simple": "small", "reasoning": "large"})
    models = []
    for prompt in (HARD, "yes, do that", "Where is my order?"):
        agent, _ = scripted(["Done."], model_router=router, store=tmp_path / "a.db")
        async with agent:
            models.append((await go(agent, prompt, session_id="s")).model)
    assert models == ["large", "large", "small"]
