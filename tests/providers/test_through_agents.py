"""What the wire formats promise holds for whole runs, against the strict fake vendor."""

import itertools
import json

import pytest
from pydantic import BaseModel

from shirube import Agent, GraphRuntime, ModelError, ModelSettings, tool
from shirube.middleware import Summarize
from tests.support.agents import visible
from tests.support.vendor import Call, Error, FakeVendor, PromptCache

DRINKS = ("tea", "coffee", "cocoa", "cider", "juice")


@pytest.fixture
def vendor():
    """Unlike the shared one, it may refuse requests."""
    with FakeVendor() as vendor:
        yield vendor


@tool(read_only=True)
def stock(drink: str) -> str:
    """Say how much of a drink is left."""
    return "Plenty. " * 40


async def billed(vendor, provider, store, *, instructions, words, tools=(), **options):
    """The input of a chat of 20 turns at the plain price, and how much of that was recalled."""
    vendor.reset()
    vendor.cache, numbers = PromptCache(), itertools.count()

    def reply(request):
        if tools and request.entries[-1][0] != "result":
            return Call("stock", {"drink": "tea"})
        return f"Answer {next(numbers)}." + " sip" * words

    vendor.default = reply
    agent = Agent("a", instructions, provider=provider, store=store, tools=tools, **options)
    async with agent:
        for turn in range(21):  # The first leaves something to recall from another conversation.
            prompt = f"I like {DRINKS[turn % 5]}. Which drink do I like, for day {turn}?"
            await agent.run(prompt, user_id="ada", session_id="chat" if turn else "earlier")
            if agent.graph:
                await agent.graph.flush()
            if not turn:
                vendor.requests.clear()
    assert not vendor.rejected
    # Each run's recalled text is written to the cache once, and read by its later calls.
    sizes = [
        (len(text) // 4, request.entries[-1][0] == "result")
        for request in vendor.requests
        for kind, text in request.entries
        if kind == "user" and not text.startswith("I like")
    ]
    recalled = sum(size * (0.1 if again else 1.25) for size, again in sizes)
    return sum(request.bill.cost for request in vendor.requests), recalled


@tool(name="stock", read_only=True)
def long_stock(drink: str) -> str:
    """Say how much of a drink is left."""
    return "Plenty. " * 420


# Each chat, and the most that it may cost with recall. A run's tool results come after its context,
# so a chat that is little else is written to the cache twice.
CHATS = {
    "long answers": ({"instructions": "Be helpful.", "words": 850}, 1.05),
    "tools": ({"instructions": "Follow the policy. " * 400, "words": 100, "tools": [stock]}, 1.3),
    "long results": ({"instructions": "Be helpful.", "words": 10, "tools": [long_stock]}, 1.35),
}


@pytest.mark.parametrize("name", CHATS)
@pytest.mark.parametrize(
    ("format", "model"),
    [
        ("anthropic", "claude-sonnet-5-5"),
        ("responses", "gpt-6.2-sol"),
        ("chat", "anthropic/claude-sonnet-5.5"),
    ],
)
async def test_recall_adds_little_to_the_billed_input(vendor, format, model, name, tmp_path):
    chat, most = CHATS[name]
    vendor.strict = False  # Checking these long requests is slow, and `test_caching` does it.
    provider = vendor.provider(format, model=model)
    plain, nothing = await billed(vendor, provider, tmp_path / "plain.db", **chat)
    uncached = sum(request.bill.tokens for request in vendor.requests)
    recalling = {"memory": True, "graph": GraphRuntime(extractor="rules")}
    total, recalled = await billed(vendor, provider, tmp_path / "recall.db", **chat, **recalling)
    print(
        f"{name}, {model}: {(total - recalled) / plain:.2f} of {plain:.0f}, recalled {recalled:.0f}"
    )
    assert nothing == 0 < recalled and plain < uncached / 3
    assert "<graph_facts>" in str(vendor.requests[-1].body)
    assert total - recalled <= most * plain


@pytest.mark.parametrize("format", ["anthropic", "responses"])
async def test_passages_and_summaries_leave_the_history_cached(vendor, provider, tmp_path):
    (help := tmp_path / "help").mkdir()
    for drink in DRINKS:
        (help / f"{drink}.md").write_text(f"# {drink}\n\nWe brew our {drink} fresh each morning.")
    vendor.cache, vendor.strict = PromptCache(), False
    vendor.default = lambda request: "sip " * (400 if request.tools else 20)
    options = {"knowledge": help, "middleware": [Summarize()], "max_history_tokens": 6000}
    policy = "Follow the policy. " * 400
    async with Agent("a", policy, provider=provider, store=tmp_path / "a.db", **options) as agent:
        for turn in range(20):
            await agent.run(f"Is the {DRINKS[turn % 5]} fresh?", session_id="s")
    chat = [request for request in vendor.requests if request.tools]
    assert "We brew our" in str(chat[-1].body) and "earlier messages" in str(chat[-1].body)
    # A turn pays for the last answer and its own context, unless the history has just been cut.
    pairs = list(itertools.pairwise(request.bill for request in chat))
    grown = [later for earlier, later in pairs if later.tokens > earlier.tokens]
    assert len(grown) >= 16 and max(bill.tokens - bill.read for bill in grown) < 900


@pytest.mark.parametrize("wording", ["Input is too long for requested model.", "Code 1261."])
async def test_an_overflow_in_any_words_does_not_strand_a_session(vendor, wording, tmp_path, go):
    vendor.limits.context, vendor.limits.overflow = 16_000, wording
    vendor.default = "word " * 400
    provider = vendor.provider(model="gemma-3")
    async with Agent("a", "Talk.", provider=provider, store=tmp_path / "a.db") as agent:
        for turn in range(40):
            assert (await go(agent, f"Turn {turn}", session_id="s")).output
    assert set(vendor.rejected) == {wording} and len(vendor.rejected) <= 8


async def test_a_forced_tool_is_forced_once_and_other_settings_always(vendor, provider, go):
    settings = ModelSettings(tool_choice="stock", max_tokens=77)
    vendor.script(Call("stock", {"drink": "tea"}), "Plenty.")
    await go(Agent("a", "Help.", provider=provider, tools=[stock], settings=settings), "Tea?")
    first, second = (json.dumps(request.body) for request in vendor.requests)
    forcing = ("tool_choice", "toolConfig", "Begin by calling")
    assert any(word in first for word in forcing) and not any(word in second for word in forcing)
    assert ": 77" in first and ": 77" in second and not vendor.rejected


class Stock(BaseModel):
    left: int


async def test_a_run_goes_on_without_strict_mode_and_still_validates(vendor, go):
    vendor.limits.grammar = 1
    vendor.script(Call("stock", {"drink": ["tea"]}), '{"left": "some"}', '{"left": 3}')
    provider = vendor.provider("anthropic")
    result = await go(Agent("a", "Help.", provider=provider, tools=[stock], output=Stock), "Tea?")
    assert result.output_parsed == Stock(left=3) and "Plenty" not in vendor.requests[-1].results[0]
    assert vendor.rejected == ["The compiled grammar is too large."]


async def test_turns_alternate_after_a_run_that_failed_past_its_tool(vendor, tmp_path):
    vendor.script(Call("stock", {"drink": "tea"}), Error("quota"))
    provider = vendor.provider(model="mistral-small")
    async with Agent("a", "Help.", provider=provider, tools=[stock], store=tmp_path / "a") as agent:
        with pytest.raises(ModelError):
            await agent.run("Tea?", session_id="s")
        await agent.run("Well?", session_id="s")
    assert vendor.requests[-1].results and not vendor.rejected


async def test_untagged_reasoning_is_taken_back_once_and_then_never_streamed(vendor):
    vendor.default = "Let me think about this for a good while. " * 5 + "</think>Yes."
    agent = Agent("a", "Help.", provider=vendor.provider(model="my-model"))
    first, second = [[event async for event in agent.run_stream("Hi")] for _ in range(2)]
    assert visible(first) == first[-1].result.output == "Yes."
    assert [event.delta for event in second if event.type == "text.streamed"] == ["Yes."]
