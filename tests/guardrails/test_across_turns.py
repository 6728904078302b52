"""What the guardrails must remember from one run to the next, in a real store."""

import re
from contextlib import aclosing

import pytest

from shirube import Message, Pii, Security, Store, tool
from shirube.store.encrypted_vault import EncryptedVault
from shirube.testing import call
from tests.guardrails.test_detectors import NAMES
from tests.guardrails.test_links import S3
from tests.support.agents import results, scripted

ADA = {"user_id": "ada", "session_id": "chat"}
BRANCH = "Ask jane@acme.com, on 415-555-0132."


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop.db"


@tool(public=True, read_only=True)
def branch() -> str:
    """Find the branch."""
    return BRANCH


async def test_a_public_tools_values_stay_whole_in_later_turns(go, path):
    for replies in ([call("branch"), BRANCH], [BRANCH], [BRANCH]):
        agent, provider = scripted(replies, tools=[branch], store=Store(path))
        assert (await go(agent, "Who can help?", **ADA)).output == BRANCH
        assert results(provider.requests[-1]) == [BRANCH]
        await agent.close()


async def test_a_public_tool_does_not_give_away_what_is_in_the_vault(go, path):
    def record() -> str:
        """Read a customer's record."""
        return "jane@acme.com"

    agent, _ = scripted([call("record"), "Done."], tools=[record], store=path)
    await go(agent, "Look her up", user_id="ada", session_id="earlier")
    await agent.close()
    agent, _ = scripted([call("branch"), lambda r: results(r)[0]], tools=[branch], store=path)
    assert (await go(agent, "Who?", **ADA)).output == "Ask j••••@acme.com, on 415-555-0132."
    await agent.close()


@pytest.fixture
def fetched(monkeypatch):
    """How many values each look-up asks the vault for."""
    counts, load = [], EncryptedVault.load

    async def counting(self, owner, placeholders):
        counts.append(len(placeholders))
        return await load(self, owner, placeholders)

    monkeypatch.setattr(EncryptedVault, "load", counting)
    return counts


async def with_a_long_result(path, replies, tools=()):
    """An agent whose session has a phone, and then 500 emails, in an earlier result."""

    def customers() -> str:
        """List the customers."""
        return "phone 5550132\n" + "\n".join(f"person{n}@example.com" for n in range(500))

    security = {"pii": {"show": "all"}}
    first, _ = scripted([call("customers"), "Done."], tools=[customers], store=path)
    await first.run("List them", **ADA)
    await first.close()
    return scripted(replies, tools=list(tools), store=path, security=security)


def emails_in(request):
    return re.findall(r"\[EMAIL_\w+\]", results(request)[0])


async def test_a_long_historys_values_are_not_fetched_for_a_turn_that_needs_none(go, path, fetched):
    agent, _ = await with_a_long_result(path, ["You are welcome."])
    fetched.clear()
    await go(agent, "Thanks", **ADA)
    assert 0 < sum(fetched) <= 64
    await agent.close()


@pytest.mark.parametrize("count", [1, 200])
async def test_they_are_fetched_as_an_answer_needs_them(go, path, fetched, count):
    agent, _ = await with_a_long_result(path, [lambda r: " ".join(emails_in(r)[:count])])
    fetched.clear()
    result = await go(agent, "Who is first?", **ADA)
    assert result.output == " ".join(f"person{n}@example.com" for n in range(count))
    assert len(fetched) <= 12
    await agent.close()


async def test_they_are_fetched_for_a_tool_and_to_know_a_number_again(go, path):
    def number_of(email: str) -> str:
        """Find a number."""
        assert email == "person0@example.com"
        return "5550132"

    replies = [lambda request: call("number_of", email=emails_in(request)[0]), "Done."]
    agent, provider = await with_a_long_result(path, replies, [number_of])
    await go(agent, "Ring the first", **ADA)
    assert results(provider.requests[-1])[-1].startswith("[PHONE_")
    await agent.close()


async def test_a_stopped_reply_keeps_no_link_and_no_name(path):
    def label() -> str:
        """Make a return label."""
        return S3

    def model(request):
        if not results(request):
            return call("label")
        return f"{request.messages[0].text}, take {results(request)[0]} {'and so on ' * 50}"

    security = Security(pii=Pii(detectors=[NAMES]))
    agent, _ = scripted(model, tools=[label], store=path, security=security)
    read = ""
    async with aclosing(agent.run_stream("Ada Lovelace", **ADA)) as events:
        async for event in events:
            read += event.delta if event.type == "text.streamed" else ""
            if "and so" in read:
                break
    await agent.close()
    assert read.startswith(f"Ada Lovelace, take {S3} ")

    agent, provider = scripted(["Yes."], store=path, security=False)  # So it reads what is stored.
    await agent.run("Go on", **ADA)
    sent = " ".join(message.text for message in provider.requests[0].messages)
    assert re.search(r"\[PERSON_\w+\], take \[SIGNED_LINK_\w+\] and so", sent)
    await agent.close()


async def test_a_deferred_call_gets_the_name_that_a_detector_found(path):
    shipped = []

    @tool(require_approval=True)
    def ship(name: str) -> str:
        """Ship a parcel."""
        shipped.append(name)
        return f"Shipped to {name}."

    options = {"tools": [ship], "store": path, "security": Security(pii=Pii(detectors=[NAMES]))}
    replies = [lambda request: call("ship", name=request.messages[0].text), "It is pending."]
    agent, _ = scripted(replies, **options)
    (request,) = (await agent.run("Ada Lovelace", approval="defer", **ADA)).approvals
    await agent.close()
    agent, provider = scripted([lambda request: results(request)[-1]], **options)
    assert "Shipped to Ada Lovelace." in (await agent.approve(request.id)).output
    assert shipped == ["Ada Lovelace"] and "Lovelace" not in repr(provider.requests[0].messages)
    await agent.close()


async def test_a_value_from_a_passage_stays_whole_when_the_passage_is_no_longer_sent(
    path, tmp_path
):
    (folder := tmp_path / "help").mkdir()
    (folder / "branch.md").write_text(f"# Oakland branch\n\n{BRANCH}\n")
    agent, _ = scripted([BRANCH], knowledge=folder, store=path)
    assert (await agent.run("Who runs the Oakland branch?", **ADA)).output == BRANCH
    await agent.close()
    agent, _ = scripted([lambda request: request.messages[1].text], store=path)
    assert (await agent.run("Say that again", **ADA)).output == BRANCH
    await agent.close()


async def test_detectors_read_a_history_that_the_caller_gives(go):
    history = [Message("user", "I am Ada Lovelace"), Message("assistant", "Hello, Ada Lovelace")]
    security = Security(pii=Pii(detectors=[NAMES]))
    agent, provider = scripted([lambda request: request.messages[1].text], security=security)
    assert (await go(agent, "Again", history=history)).output == "Hello, Ada Lovelace"
    assert "Lovelace" not in repr(provider.requests[0].messages)


async def test_a_public_value_stays_public_after_memory_has_recalled_the_answer(path):
    text = "Ask Ada Lovelace at jane@acme.com, on 415-555-0132."
    branch = tool(lambda: text, name="branch", description="Find a branch.", public=True)
    replies = [call("branch"), text, "Hello.", call("branch"), text]
    security = Security(pii=Pii(detectors=[NAMES]))
    agent, model = scripted(replies, tools=[branch], store=path, memory=True, security=security)
    async with agent:
        outputs = [(await agent.run("Whom do I ask?", user_id="ada")).output for _ in range(3)]
    assert "Assistant: Ask (omitted) at" in model.requests[2].messages[0].text
    assert outputs == [text, "Hello.", text]


async def test_detectors_read_the_reason_for_a_denial(path):
    refund = tool(lambda: "Done.", name="refund", description="Refund.", require_approval=True)
    security = Security(pii=Pii(detectors=[NAMES]))
    agent, model = scripted(
        [call("refund"), "Wait.", "No."], tools=[refund], store=path, security=security
    )
    async with agent:
        [request] = (await agent.run("Refund it", approval="defer", **ADA)).approvals
        await agent.deny(request.id, reason="Charles Babbage has the parcel.")
    assert re.search(r"\[PERSON_\w+\] has the parcel", results(model.requests[-1])[-1])
