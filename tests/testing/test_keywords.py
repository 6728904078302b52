"""The stand-in reads what the runtime sends, so these go through a whole agent."""

import pytest

from shirube import Agent, Store, TextStreamed
from shirube.testing import KeywordProvider


def get_weather(city: str) -> dict:
    """Current weather for a city."""
    return {"city": city, "celsius": 21}


def book_table(guests: int, email: str) -> str:
    """Book a table."""
    if guests > 8:
        raise ValueError("No table is that large.")
    return f"Booked for {guests}, by {email}."


@pytest.fixture
def agent(tmp_path):
    (tmp_path / "cafe.md").write_text(
        "# Cafe\n\n## Hours\n\nWe open at 9.\n\n## Tables\n\nYou can book a table a week ahead."
    )
    return Agent(
        "cafe",
        provider=KeywordProvider(delay=0),
        tools=[get_weather, book_table],
        knowledge=tmp_path,
        store=Store(),
        memory=True,
        escalation=True,
    )


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("When do you open?", "We open at 9 [1]."),
        ("How far ahead can I book a table?", "a week ahead [1]."),
        ("What is the weather in New York?", "- **city**: New York\n- **celsius**: 21"),
        ("Book a table: ann@gmail.com, 4 of us", "Booked for 4, by ann@gmail.com."),
        ("Book a table for 12, ann@gmail.com", "I could not do that."),
        ("Thanks!", "You are welcome."),
        ("Who won the cup?", "I am a stand-in"),
    ],
)
async def test_the_best_match_answers(agent, prompt, answer):
    result = await agent.run(prompt, user_id="ann")
    assert answer in result.output and result.cost_usd == 0
    assert [each.problems for each in result.citations] == [[]] * answer.count("[1]")


async def test_a_later_turn_cites_a_passage_again(agent):
    for prompt in ("When do you open?", "Hello", "When do you open, again?"):
        events = [each async for each in agent.run_stream(prompt, session_id="chat")]
    assert "".join(e.delta for e in events if isinstance(e, TextStreamed)) == "We open at 9 [1]."


async def test_it_repeats_the_latest_remark_from_memory(agent):
    for session, prompt in enumerate(["I live in Oslo", "I live in Lisbon", "Where do I live?"]):
        result = await agent.run(prompt, user_id="ann", session_id=str(session))
    assert result.output == "You told me: “I live in Lisbon”"


async def test_it_fetches_a_person(agent):
    result = await agent.run("Can I speak to someone?", session_id="chat")
    assert result.finish_reason == "escalated"
