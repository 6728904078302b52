import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from shirube import Agent, ModelError, Tracing
from shirube.testing import call
from shirube.tracing.recorder import Recorder
from tests.support import vendor as fake
from tests.support.agents import scripted


@pytest.fixture
def exporter(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    return exporter


def look_up(email: str):
    with trace.get_tracer("app").start_as_current_span("query"):
        return "gold member"


async def test_spans_follow_the_conventions_and_nest_in_the_callers(go, exporter, caplog):
    with fake.FakeVendor() as vendor:
        vendor.script(fake.Call("look_up", {"email": "x"}), fake.Call("transfer_to_billing", {}))
        billing, _ = scripted(["Done."], "billing")
        agent = Agent(
            "triage",
            provider=vendor.provider("gemini"),
            tools=[look_up],
            handoffs=[billing],
            max_tokens=900,
            tracing=Tracing(otel=True),
        )
        with trace.get_tracer("app").start_as_current_span("request"):
            await go(agent, "private words", session_id=f"otel-{id(agent)}")
    spans = {span.name: span for span in exporter.get_finished_spans()}
    names = {span.context.span_id: name for name, span in spans.items()}
    chat = f"chat {fake.MODELS['gemini']}"
    assert {name: names[span.parent.span_id] for name, span in spans.items() if span.parent} == {
        "invoke_agent triage": "request",
        chat: "invoke_agent triage",
        "execute_tool look_up": "invoke_agent triage",
        "query": "execute_tool look_up",
        "execute_tool transfer_to_billing": "invoke_agent triage",
        "chat scripted": "invoke_agent triage",
    }
    found = spans[chat].attributes
    assert spans[chat].kind == trace.SpanKind.CLIENT and found["gen_ai.operation.name"] == "chat"
    assert found["gen_ai.provider.name"] == "gcp.gemini" and found["gen_ai.usage.input_tokens"] > 0
    assert found["gen_ai.request.max_tokens"] == 900 and found["gen_ai.conversation.id"]
    transfer = spans["execute_tool transfer_to_billing"].attributes
    assert transfer["gen_ai.transfer.target.name"] == "billing"
    everything = "".join(span.to_json() for span in spans.values())
    assert "private words" not in everything and "gold" not in everything and not caplog.records


async def test_content_is_opt_in_and_masked(exporter):
    tracing = Tracing(otel=True, otel_content=True)
    agent, _ = scripted(
        [call("look_up", email="ada@example.com"), "Done."], tools=[look_up], tracing=tracing
    )
    await agent.run("I am ada@example.com")
    spans = {span.name: span.attributes for span in exporter.get_finished_spans()}
    assert spans["execute_tool look_up"]["gen_ai.tool.call.result"] == "gold member"
    sent = json.loads(spans["chat scripted"]["gen_ai.input.messages"])
    assert [message["role"] for message in sent] == ["user", "assistant", "tool"]
    assert "Done." in spans["invoke_agent assistant"]["gen_ai.output.messages"]
    assert "ada@" not in str([dict(found) for found in spans.values()])


async def test_a_failure_sets_the_error_type_and_nothing_is_sent_unless_asked(exporter):
    await scripted(["ok"])[0].run("go")
    assert exporter.get_finished_spans() == ()
    with pytest.raises(ModelError):
        await scripted([ModelError("no", kind="auth")], tracing={"otel": True})[0].run("go")
    errors = [span.attributes["error.type"] for span in exporter.get_finished_spans()]
    assert errors == ["auth", "model_error"]


async def test_a_chat_span_names_its_server_and_has_only_the_checked_reply(go, exporter):
    secret = "sk-" + "Ab1" * 12
    with fake.FakeVendor() as vendor:
        vendor.script(
            fake.Error("server"),
            fake.Call("look_up", {"email": "ada@example.com"}),
            f"Use {secret} to sign in.",
        )
        agent = Agent(
            "a",
            provider=vendor.provider("chat"),
            tools=[look_up],
            retry={"base_delay": 0},
            tracing=Tracing(otel=True, otel_content=True),
        )
        await go(agent, "I am ada@example.com")
    chats = [span for span in exporter.get_finished_spans() if span.name.startswith("chat")]
    failed, calling, answering = (span.attributes for span in chats)
    assert f"http://{failed['server.address']}:{failed['server.port']}" == vendor.url
    assert "gen_ai.output.messages" not in failed
    [asked], [said] = (json.loads(each["gen_ai.output.messages"]) for each in (calling, answering))
    assert (asked["parts"][0]["name"], asked["finish_reason"]) == ("look_up", "tool_call")
    assert said["parts"][0]["content"].endswith("to sign in.") and said["finish_reason"] == "stop"
    assert secret not in str(said) and "ada@example.com" not in str(asked)


@pytest.mark.parametrize(
    ("vendor", "server", "name"),
    [
        ("openai", "api.groq.com:443", "groq"),
        ("openai", "shop.openai.azure.com:443", "azure.ai.openai"),
        ("openai", "notazure.com:443", "openai"),
        ("bedrock", "bedrock-mantle.us-east-1.api.aws:443", "aws.bedrock"),
        ("vertex", "aiplatform.googleapis.com:443", "gcp.vertex_ai"),
    ],
)
def test_a_provider_has_the_conventions_name_for_whoever_serves_it(exporter, vendor, server, name):
    data = {"model": "m", "provider": vendor, "server": server}
    Recorder(Tracing(otel=True)).note("model.call", data)
    assert exporter.get_finished_spans()[0].attributes["gen_ai.provider.name"] == name
