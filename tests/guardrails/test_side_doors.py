"""Text reaches a model, a user or an error in more ways than by a prompt and an answer."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from shirube import Agent, Document, Message, ModelError, OutputValidationError, guardrail, tool
from shirube.guardrails import allow, redact
from shirube.testing import Reply, call
from tests.support.agents import results, scripted

EMAIL = "bob@corp.com"


@pytest.mark.parametrize("media_type", ["text/csv", "application/json", "application/xml"])
async def test_a_text_file_from_a_tool_is_masked_and_fenced(media_type):
    file = Document(f'"{EMAIL}"'.encode(), media_type, name=f"from {EMAIL}")
    fetch = tool(lambda: file, name="fetch", untrusted=True)
    agent, model = scripted([call("fetch"), "Done."], tools=[fetch])
    await agent.run("go")
    sent = model.requests[-1].messages[-1].content[-1]
    assert b"<untrusted_data_" in sent.data and b"[EMAIL_" in sent.data and "[EMAIL_" in sent.name


async def test_the_names_of_speakers_and_files_are_masked():
    agent, model = scripted(["Done."])
    file = Document(b"%PDF", name=f"from {EMAIL}")
    await agent.run(["Read", file], history=[Message("user", "Hi", name=EMAIL)])
    earlier, prompt = model.requests[0].messages
    assert earlier.name.startswith("[EMAIL_") and prompt.content[1].name == f"from {earlier.name}"


async def test_a_specialists_key_is_a_secret_before_any_handoff():
    key = "plainletterswithnoknownformat"
    specialist = Agent("billing", model="gpt-6-luna", api_key=key)
    config = tool(lambda: f"It uses {key}", name="config")
    agent, _ = scripted([call("config"), "Done."], tools=[config], handoffs=[specialist])
    assert results(await agent.run("go")) == ["It uses [REDACTED]"]


async def test_a_refusal_that_your_rails_have_not_seen_is_not_quoted():
    rail = guardrail(stage="output")(lambda check: allow())
    agent, _ = scripted([Reply("Go and sue them.", finish="refusal")], output_guardrails=[rail])
    with pytest.raises(ModelError, match=r"refused to answer\.$"):
        await agent.run("go")


async def test_values_that_look_alike_once_hidden_survive_a_redacting_rail():
    class Pair(BaseModel):
        first: str
        second: str
        note: str

    look = tool(lambda: {"first": EMAIL, "second": "bill@corp.com", "note": "darn"}, name="look")
    rail = guardrail(stage="output")(lambda check: redact(check.text.replace("darn", "oh")))
    replies = [call("look"), lambda request: results(request)[0]]
    agent, _ = scripted(replies, tools=[look], output=Pair, output_guardrails=[rail])
    parsed = (await agent.run("go")).output_parsed
    assert parsed == Pair(first=EMAIL, second="bill@corp.com", note="oh")


async def test_a_validators_own_exception_is_repaired_and_masked():
    known = Annotated[str, AfterValidator(lambda email: {}[email])]
    agent, model = scripted(lambda request: f'["{EMAIL}"]', output=list[known])
    with pytest.raises(OutputValidationError, match=r"KeyError\('\[EMAIL_"):
        await agent.run("go")
    assert len(model.requests) == 3


async def test_a_schema_leaves_room_for_a_placeholder():
    def check(
        ssn: Annotated[str, Field(max_length=11)], state: Annotated[str, Field(max_length=2)]
    ):
        return "ok"

    agent, model = scripted(["Done."], tools=[check])
    await agent.run("go")
    fields = model.requests[0].tools[0].parameters["properties"]
    assert "maxLength" not in fields["ssn"] and fields["state"]["maxLength"] == 2
