"""Which API serves each model of a cloud, and whole runs on them."""

import json
import subprocess
import sys

import pytest
from pydantic import BaseModel

from shirube import (
    Agent,
    AzureProvider,
    BedrockProvider,
    ConfigError,
    ModelError,
    OpenAIProvider,
    VertexProvider,
)
from shirube.providers.bedrock_stream import FrameSplitter
from tests.support.cloud import chunk_frame, frame
from tests.support.conversation import WEATHER, ask
from tests.support.vendor import DEFAULT_TEXT, Call, Error, Raw

KEY = "made-up-key"
VERTEX = "/projects/shop/locations/global"
HAIKU_4 = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
PATHS = {
    "bedrock:anthropic.claude-haiku-5-5": "/anthropic/v1/messages",
    f"bedrock:{HAIKU_4}": f"/model/{HAIKU_4}/invoke",
    "bedrock:openai.gpt-6-luna": "/openai/v1/responses",
    "bedrock:qwen.qwen3-32b": "/v1/chat/completions",
    "vertex:gemini-3.8-flash": f"/v1beta1{VERTEX}/publishers/google/models/gemini-3.8-flash:",
    "vertex:claude-haiku-5-5": f"/v1{VERTEX}/publishers/anthropic/models/claude-haiku-5-5:",
    "vertex:openai/gpt-oss-120b-maas": f"/v1{VERTEX}/endpoints/openapi/chat/completions",
    "azure:gpt-6.2-sol": "/openai/v1/responses",
    "azure:DeepSeek-V3.2": "/openai/v1/chat/completions",
    "azure:claude-haiku-5-5": "/anthropic/v1/messages",
}


@pytest.fixture
def configured(cloud, monkeypatch):
    for name in ("AWS_BEDROCK_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "AZURE_OPENAI_ENDPOINT"):
        monkeypatch.setenv(name, cloud.url)
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)


class Forecast(BaseModel):
    celsius: int


def get_weather(city: str):
    return "21"


@pytest.mark.parametrize("model", PATHS)
async def test_a_prefixed_model_calls_a_tool_and_gives_typed_output(
    cloud, configured, model, stream
):
    cloud.vendor.script(Call("get_weather", {"city": "Paris"}), '{"celsius": 21}')
    agent = Agent("a", "Be brief.", model=model, api_key=KEY, tools=[get_weather], output=Forecast)
    if stream:
        result = [event async for event in agent.run_stream("Weather in Paris?")][-1].result
    else:
        result = await agent.run("Weather in Paris?")
    assert result.output_parsed == Forecast(celsius=21)
    assert cloud.vendor.requests[1].results == ["21"]
    assert all(seen.path.startswith(PATHS[model]) for seen in cloud.seen)


@pytest.mark.parametrize(
    ("prefix", "model"),
    [
        ("bedrock:", "anthropic.claude-haiku-5-5"),
        ("vertex:", "gemini-3.5-flash-lite"),
        ("azure:", "gpt-6-luna"),
    ],
)
async def test_routing_picks_from_the_clouds_catalog_within_a_budget(configured, prefix, model):
    result = await Agent("a", model=prefix, api_key=KEY, max_cost_usd=1).run("What is my balance?")
    assert (result.complexity, result.model) == ("simple", model) and result.cost_usd > 0


async def test_a_run_falls_back_within_a_cloud_and_then_to_another(cloud, configured):
    cloud.vendor.script(Call("get_weather", {"city": "Paris"}), Error("auth"), Error("not_found"))
    agent = Agent(
        "a",
        model="bedrock:anthropic.claude-haiku-5-5",
        fallback=[HAIKU_4, "azure:gpt-6-luna"],
        tools=[get_weather],
    )
    assert (await agent.run("Weather?")).model == "gpt-6-luna"
    assert [seen.path.split("/")[1] for seen in cloud.seen[1:]] == ["anthropic", "model", "openai"]


@pytest.mark.parametrize("name", ["bedrock:claude", "vertex:gemini", "azure:gpt"])
async def test_a_gateway_still_gets_a_name_with_a_clouds_prefix_whole(vendor, monkeypatch, name):
    gateway = {"base_url": f"{vendor.url}/v1", "api_key": KEY}
    await Agent("a", model=name, **gateway).run("Hi")
    await Agent("a", model=name, provider=OpenAIProvider(**gateway)).run("Hi")
    vendor.script(Error("not_found"))
    await Agent("a", model="first", fallback=name, **gateway).run("Hi")
    monkeypatch.setenv("OPENAI_BASE_URL", gateway["base_url"])
    await Agent("a", model=name).run("Hi")
    assert [request.model for request in vendor.requests] == [name, name, "first", name, name]


async def test_an_older_claude_on_invoke_model_is_cached_by_a_mark_on_the_last_block(cloud):
    provider = BedrockProvider(api_key=KEY, base_url=cloud.url)
    await ask(provider, model=HAIKU_4)
    await ask(provider, model="us.anthropic.claude-haiku-5-5")
    older, newer = (seen.body for seen in cloud.seen)
    assert "cache_control" in newer and "cache_control" not in older
    assert older["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}


async def test_like_names_the_model_behind_an_arn_or_a_tuned_endpoint(cloud):
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2"
    cloud.deployments[arn] = "claude-sonnet-5-5"
    options = {"api_key": KEY, "base_url": cloud.url}
    provider = BedrockProvider(model=arn, like="claude-sonnet-5-5", **options)
    assert not (await ask(provider, reasoning_effort="low")).notes
    assert cloud.seen[0].path == f"/model/{arn.replace('/', '%2F')}/invoke"
    await ask(
        VertexProvider(model="endpoints/42", like="gemini-3.8-flash", project="shop", **options)
    )
    assert cloud.seen[1].path == f"/v1beta1{VERTEX}/endpoints/42:generateContent"


async def test_an_azure_deployment_with_a_known_name_reasons_and_calls_tools(cloud):
    provider = AzureProvider(api_key=KEY, base_url=cloud.url, like={"prod": "gpt-6.2-sol"})
    for model in ("gpt-6.2-sol", "prod", "unheard-of"):
        cloud.deployments[model] = "gpt-6.2-sol"
        await ask(provider, model=model, tools=[WEATHER], reasoning_effort="high")
    efforts = [seen.body.get("reasoning", {}).get("effort") for seen in cloud.seen]
    assert efforts == ["high", "high", None]


def test_azure_through_the_openai_provider_gets_responses_only_on_the_v1_api():
    def wire(path):
        url = f"https://shop.openai.azure.com/openai/{path}"
        return OpenAIProvider(api_key=KEY, base_url=url)._wire_for("gpt-6-luna")

    assert (wire("v1/"), wire("deployments/prod?api-version=2024-10-21")) == ("responses", "chat")


@pytest.mark.parametrize(
    "copied",
    [
        "/",
        "/openai/v1/",
        "/openai/deployments/prod/chat/completions?api-version=2025-01-01-preview",
        "/openai/responses?api-version=2025-04-01-preview",
        "/anthropic/v1/messages",
        "/api/projects/support",
    ],
)
async def test_any_address_copied_from_the_azure_portal_works(cloud, copied):
    await ask(AzureProvider(api_key=KEY, base_url=f" {cloud.url}{copied}\n", model="gpt-6-luna"))
    assert cloud.seen[0].path == "/openai/v1/responses"


@pytest.mark.parametrize(
    ("kind", "options", "said"),
    [
        (BedrockProvider, {}, "AWS_REGION"),
        (BedrockProvider, {"region": "example.com/#"}, "us-east-1"),
        (BedrockProvider, {"region": "us-east-1", "endpoint": "converse"}, "'mantle' or"),
        (BedrockProvider, {"region": "us-east-1", "profile": "shop"}, "Keep one"),
        (BedrockProvider, {"region": "us-east-1", "api_key": None, "credentials": "x"}, "Session"),
        (VertexProvider, {}, "GOOGLE_CLOUD_PROJECT"),
        (VertexProvider, {"project": "../other"}, "project must be"),
        (VertexProvider, {"project": "shop", "location": "example.com/"}, "location must be"),
        (VertexProvider, {"api_key": None, "credentials": "key.json"}, "google-auth"),
        (AzureProvider, {}, "AZURE_OPENAI_ENDPOINT"),
        (AzureProvider, {"resource": "https://shop.openai.azure.com"}, "resource must be"),
        (AzureProvider, {"resource": "shop", "base_url": "http://localhost"}, "Keep one"),
        (AzureProvider, {"resource": "shop", "api_key": None, "credentials": "x"}, "identity"),
    ],
)
def test_a_missing_or_malformed_option_is_named(kind, options, said):
    with pytest.raises(ConfigError, match=said):
        kind(**{"api_key": KEY} | options)


def test_keys_need_no_extra_and_signing_in_says_which_to_install():
    script = """
import sys, shirube
assert not {"shirube.providers.bedrock", "shirube.providers.vertex"} & set(sys.modules)
sys.modules.update(dict.fromkeys(["botocore", "google", "azure"]))
for kind, place in [("Bedrock", {"region": "us-east-1"}), ("Vertex", {"project": "shop"}),
                    ("Azure", {"resource": "shop"})]:
    make = getattr(shirube, kind + "Provider")
    make(api_key="made-up", **place)
    try:
        make(**place)
    except shirube.ConfigError as error:
        print(str(error).split()[-1])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert printed == [f"'shirube-ai[{extra}]'" for extra in ("bedrock", "vertex", "azure")]


def test_frames_are_read_wherever_the_bytes_are_split_and_damage_is_noticed():
    events = [json.dumps({"type": "ping", "n": "é" * n}).encode() for n in range(3)]
    data = b"".join(map(chunk_frame, events))
    for size in (1, 7, len(data)):
        splitter = FrameSplitter()
        pieces = [data[start : start + size] for start in range(0, len(data), size)]
        assert [event for piece in pieces for event in splitter.feed(piece)] == events
    for place in (2, 60):
        with pytest.raises(ValueError, match="stream"):
            FrameSplitter().feed(data[:place] + b"\xff" + data[place + 1 :])


@pytest.mark.parametrize(
    ("exception", "kind"),
    [
        ("throttlingException", "rate_limit"),
        ("validationException", "bad_request"),
        ("modelStreamErrorException", "server"),
        (None, "connection"),
    ],
)
async def test_an_exception_or_a_cut_in_bedrocks_stream_has_a_kind(cloud, exception, kind):
    last = frame(
        {":message-type": "exception", ":exception-type": str(exception)}, {"message": "No"}
    )
    data = chunk_frame(b'{"type":"message_start","message":{}}') + last[: None if exception else 20]
    cloud.vendor.script(Raw(data, content_type="application/vnd.amazon.eventstream"))
    provider = BedrockProvider(model=HAIKU_4, api_key=KEY, base_url=cloud.url)
    with pytest.raises(ModelError) as caught:
        await ask(provider, stream=True)
    assert caught.value.kind == kind
    assert (await ask(provider, stream=True)).text == DEFAULT_TEXT
