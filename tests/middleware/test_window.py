"""What is sent is a view: neither trimming nor a vendor's refusal changes what is stored."""

import asyncio
import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shirube import Image, InMemorySession, Message, ModelError, Store, tool
from shirube.history import tokens
from shirube.sessions.stored import StoredSession
from shirube.testing import Reply, ScriptedProvider, call
from tests.support.agents import results, scripted


def texts(request):
    return [message.text for message in request.messages]


async def chat(agent, turns):
    for turn in range(turns):
        await agent.run(f"{turn:<100}", session_id="s")


async def test_an_overflow_or_a_smaller_budget_hides_nothing_from_later_runs(store):
    overflow = ModelError("too long", kind="context_overflow")
    agent, model = scripted(lambda r: overflow if "huge" in texts(r)[-1] else "ok", store=store)
    await chat(agent, 20)
    with pytest.raises(ModelError):
        await agent.run("huge", session_id="s")
    await agent.replace(max_history_tokens=0).run("brief", session_id="s")
    assert texts(model.requests[-1]) == ["brief"]
    await agent.run("again", session_id="s")
    assert len(model.requests[-1].messages) == 44


def holding(most):
    """A model whose context holds so many tokens."""
    overflow = ModelError("too long", kind="context_overflow")
    return lambda request: overflow if sum(map(tokens, request.messages)) > most else "ok"


async def test_one_oversized_prompt_costs_the_session_none_of_its_history(store):
    agent, model = scripted(holding(2000), store=store)
    await chat(agent, 20)
    with pytest.raises(ModelError):
        await agent.run("word " * 3000, session_id="s")
    sent = len(model.requests)
    await agent.run("again", session_id="s")
    [request] = model.requests[sent:]
    assert len(request.messages) == 42 and "left out" in texts(request)[-2]


async def test_a_session_that_moves_to_a_much_smaller_model_recovers(store):
    await chat(scripted(lambda request: "ok", store=store)[0], 40)
    agent, _ = scripted(holding(80), store=store)
    for _ in range(2):
        with pytest.raises(ModelError):
            await agent.run("hello", session_id="s")
    assert (await agent.run("hello", session_id="s")).output == "ok"


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 900), st.integers(0, 9000)), max_size=14),
    st.integers(0, 2500),
)
def test_stored_and_bound_sessions_are_trimmed_alike_and_keep_their_system_message(turns, budget):
    def reply(request):
        last = request.messages[-1]
        size = int(last.text.split()[0]) if last.role == "user" else 0
        return call("look", size=size) if size else "ok"

    look = tool(lambda size: "word " * (size // 5), name="look", read_only=True)
    store, sent = Store(), []
    for session in InMemorySession("s"), StoredSession(store, "s"):
        bound = session if isinstance(session, InMemorySession) else None
        options = {"store": store, "session": bound, "max_history_tokens": budget}
        agent, model = scripted(reply, tools=[look], **options)

        async def talk(agent=agent, session=session):
            await session.append([Message("system", "Speak French.")])
            for length, size in turns:
                await agent.run(f"{size} {'x' * length}", session_id="s")

        asyncio.run(talk())
        sent.append([texts(request) for request in model.requests])
        for request in model.requests:
            latest = max(n for n, message in enumerate(request.messages) if message.role == "user")
            assert texts(request)[0] == "Speak French."
            assert sum(map(tokens, request.messages[1:latest])) <= budget
    assert sent[0] == sent[1]


async def test_old_results_are_shortened_before_anything_said_is_dropped(go, store):
    look = tool(lambda: "start " + "row, " * 7890 + "end", name="look", read_only=True)
    agent, model = scripted([[call("look")] * 7, "A or B?", "B it is."], tools=[look], store=store)
    await agent.run("Compare them", session_id="s")
    await go(agent, "B", session_id="s")
    sent = model.requests[-1]
    assert texts(sent)[0] == "Compare them" and texts(sent)[-2:] == ["A or B?", "B"]
    first, *_, last = results(sent)
    assert first.startswith("start") and "end\n[This old result was shortened" in first
    assert len(last) > 39_000 and len((await store.sessions.read(None, "s"))[2].text) > 39_000


async def test_a_fallback_gets_the_files_that_the_first_model_refused(go):
    photo, spare = Image(b"good"), ScriptedProvider(["I see it."], model="spare")
    agent, _ = scripted([ModelError("odd", kind="bad_request")], fallback=spare)
    past = [Message("user", ["Look", photo], run_id="a"), Message("assistant", "Ok.", run_id="a")]
    await go(agent, "And now?", history=past)
    assert photo in spare.requests[0].messages[0].content


@pytest.mark.parametrize(
    "refusal",
    [
        Reply(finish="refusal"),
        ModelError("no", kind="refusal"),
        ModelError("?", kind="bad_request"),
    ],
)
async def test_one_refused_prompt_does_not_end_a_session(go, store, refusal):
    agent, model = scripted(lambda r: refusal if "forbidden" in texts(r) else "ok", store=store)
    with pytest.raises(ModelError):
        await agent.run("forbidden", session_id="s")
    for prompt in "Sorry", "Where is my order?":
        assert (await go(agent, prompt, session_id="s")).output == "ok"
    assert texts(model.requests[-1])[1:] == ["Sorry", "ok", "Where is my order?"]
    assert (await store.sessions.read(None, "s"))[0].text == "forbidden"


async def test_a_refused_result_is_left_out_but_the_model_knows_that_the_tool_ran(store):
    def vendor(request):
        if "forbidden" in texts(request):
            return Reply(finish="refusal")
        return call("pay") if texts(request)[-1] == "Pay" else "ok"

    agent, model = scripted(vendor, tools=[tool(lambda: "forbidden", name="pay")], store=store)
    with contextlib.suppress(ModelError):
        await agent.run("Pay", session_id="s")
    await agent.run("Hello?", session_id="s")
    assert len(model.requests) == 3 and "status was: ok" in results(model.requests[-1])[0]


async def test_an_overflow_in_words_that_we_do_not_know_does_not_end_a_session(store):
    def vendor(request):
        too_long = sum(map(tokens, request.messages)) > 1500
        return ModelError("E42", kind="bad_request") if too_long else "y" * 400

    agent, _ = scripted(vendor, store=store)
    await chat(agent, 30)
    assert len(await store.sessions.read(None, "s")) == 60
