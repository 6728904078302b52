"""Each cloud's URL, authentication and body, beside those of its vendor's own SDK.

The SDK is handed the request that we would send to the model's maker, and adapts it by itself.
"""

import asyncio
import functools
import re

import anthropic
import openai
import pytest
from azure.core.credentials import AccessToken
from botocore.credentials import Credentials as AwsCredentials
from google import genai
from google.oauth2.credentials import Credentials as GoogleCredentials
from openai.providers import bedrock as openai_bedrock
from openai.providers import vertex as openai_vertex

from shirube import AzureProvider, BedrockProvider, VertexProvider
from shirube.providers.base import address_of
from tests.support.cloud import Seen, signature_of
from tests.support.conversation import QUESTION, WEATHER, answered, ask
from tests.support.vendor import DEFAULT_TEXT, Call, Reply

AWS = ("AKIDEXAMPLE", "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY", "made-up-session-token")
TOKEN = "made-up-token"
CLAUDE, GPT, GEMINI = "claude-sonnet-5-5", "gpt-6.2-sol", "gemini-3.8-flash"
ARN = f"arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.anthropic.{CLAUDE}"
COMPARED = (
    *("authorization", "api-key", "x-api-key", "x-goog-api-key", "x-goog-user-project"),
    *("x-amz-security-token", "anthropic-version", "anthropic-beta", "content-type"),
)


def google_credentials():
    return GoogleCredentials(TOKEN, quota_project_id="billed")


class AzureCredential:
    def get_token(self, *scopes):
        assert scopes == ("https://ai.azure.com/.default",)
        return AccessToken(TOKEN, 2**32)


def bedrock(url, signed, **options):
    sign_in = {"credentials": AwsCredentials(*AWS)} if signed else {"api_key": TOKEN}
    return BedrockProvider(region="eu-west-1", base_url=url, **sign_in, **options)


def anthropic_on_aws(kind, url, signed, **options):
    keys = dict(zip(("aws_access_key", "aws_secret_key", "aws_session_token"), AWS, strict=True))
    return kind(
        aws_region="eu-west-1", base_url=url, **(keys if signed else {"api_key": TOKEN}), **options
    )


def openai_on_aws(endpoint, url, signed):
    keys = dict(zip(("access_key_id", "secret_access_key", "session_token"), AWS, strict=True))
    sign_in = keys if signed else {"api_key": TOKEN}
    provider = openai_bedrock(endpoint=endpoint, region="eu-west-1", base_url=url, **sign_in)
    return openai.OpenAI(provider=provider)


def through_genai(client, body):
    config = {"system_instruction": body["systemInstruction"], "tools": body["tools"]}
    options = {"model": body["model"], "contents": body["contents"], "config": config}
    if body.get("stream"):
        return client.models.generate_content_stream(**options)
    return client.models.generate_content(**options)


async def both(cloud, ours, send, format, model, stream):
    """What we send and what the SDK sends, for the second turn of a tool round trip."""
    call = Reply(calls=[Call("get_weather", {"city": "Zürich"})], thinking=False)
    makers = cloud.vendor.script(call).provider(format, model=model)
    messages = [QUESTION, *answered(await ask(makers, tools=[WEATHER]))]
    await ask(makers, messages, stream, tools=[WEATHER])
    body = cloud.vendor.requests[-1].body | {"model": ours.model}
    body |= {"stream": True} if stream else {}

    def through_sdk():
        reply = send(body)
        assert list(reply) if stream else DEFAULT_TEXT in str(reply)

    assert (await ask(ours, messages, stream, tools=[WEATHER])).text == DEFAULT_TEXT
    await asyncio.to_thread(through_sdk)
    return cloud.seen


def by_keywords(create):
    """Fields that the SDK has no keyword for are sent as they are."""

    def send(body):
        named = {k: body[k] for k in ("model", "stream", "max_tokens", "messages") if k in body}
        return create(**named, extra_body={k: v for k, v in body.items() if k not in named})

    return send


def outline(seen):
    """A signature covers the time and the client's own headers, so it is verified apart."""
    headers = {name: seen.headers.get(name) for name in COMPARED}
    if "Signature=" in (claim := headers["authorization"] or ""):
        assert claim.endswith(f"Signature={signature_of(seen, AWS[1])}")
        assert {"host", "x-amz-date", "x-amz-security-token"} <= set(re.split(r"[=;,]", claim))
        headers["authorization"] = re.sub(r"/\d{8}/", "/DATE/", claim.partition(",")[0])
    return {"path": seen.path, **headers, **seen.body}


def differences(ours, theirs):
    ours, theirs = outline(ours), outline(theirs)
    pairs = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def test_the_signature_check_gives_the_answer_of_aws_test_suite():
    claim = "Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request"
    headers = {
        "authorization": f"AWS4-HMAC-SHA256 {claim}, SignedHeaders=host;x-amz-date, Signature=",
        "host": "example.amazonaws.com",
        "x-amz-date": "20150830T123600Z",
    }
    expected = "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"
    assert signature_of(Seen("/", headers, b""), AWS[1], "GET") == expected


@pytest.mark.parametrize("signed", [True, False], ids=["signature", "key"])
class TestBedrock:
    async def test_claude_on_mantle(self, cloud, signed, stream):
        ours = bedrock(cloud.url, signed, model=f"anthropic.{CLAUDE}")
        sdk = anthropic_on_aws(anthropic.AnthropicBedrockMantle, f"{cloud.url}/anthropic", signed)
        send = by_keywords(sdk.messages.create)
        assert not differences(*await both(cloud, ours, send, "anthropic", CLAUDE, stream))

    @pytest.mark.parametrize("model", [f"eu.anthropic.{CLAUDE}", ARN])
    async def test_claude_on_invoke_model(self, cloud, signed, stream, model):
        betas = {"anthropic-beta": "one, two"}
        ours = bedrock(cloud.url, signed, model=model, headers=betas)
        sdk = anthropic_on_aws(anthropic.AnthropicBedrock, cloud.url, signed, default_headers=betas)
        send = by_keywords(sdk.messages.create)
        seen = await both(cloud, ours, send, "anthropic", CLAUDE, stream)
        # Bedrock refuses the SDK's version for some models (anthropic-sdk-python#2031).
        assert differences(*seen) == {"anthropic_version": ("bedrock-2023-05-31", "2026-10-21")}

    @pytest.mark.parametrize(("endpoint", "profile"), [("mantle", ""), ("runtime", "global.")])
    async def test_gpt(self, cloud, signed, stream, endpoint, profile):
        ours = bedrock(cloud.url, signed, model=f"{profile}openai.{GPT}")
        send = by_keywords(
            openai_on_aws(endpoint, f"{cloud.url}/openai/v1", signed).responses.create
        )
        assert not differences(*await both(cloud, ours, send, "responses", GPT, stream))

    async def test_an_open_model(self, cloud, signed, stream):
        ours = bedrock(cloud.url, signed, model="openai.gpt-oss-120b-1:0")
        sdk = openai_on_aws("runtime", f"{cloud.url}/openai/v1", signed)
        send = by_keywords(sdk.chat.completions.create)
        assert not differences(*await both(cloud, ours, send, "chat", "gpt-oss-120b", stream))


class TestVertex:
    def ours(self, cloud, model):
        place = {"project": "shop", "location": "us-east5", "base_url": cloud.url}
        return VertexProvider(model=model, credentials=google_credentials(), **place)

    async def test_claude(self, cloud, stream):
        sdk = anthropic.AnthropicVertex(
            region="us-east5",
            project_id="shop",
            credentials=google_credentials(),
            base_url=f"{cloud.url}/v1",
        )
        ours, send = self.ours(cloud, f"{CLAUDE}@20261001"), by_keywords(sdk.messages.create)
        seen = await both(cloud, ours, send, "anthropic", CLAUDE, stream)
        # Google's own SDKs name the project to bill, and Anthropic's leaves it out.
        assert differences(*seen) == {"x-goog-user-project": ("billed", None)}

    async def test_gemini(self, cloud, stream):
        sdk = genai.Client(
            vertexai=True,
            project="shop",
            location="us-east5",
            credentials=google_credentials(),
            http_options={"base_url": cloud.url},
        )
        send = functools.partial(through_genai, sdk)
        seen = await both(cloud, self.ours(cloud, GEMINI), send, "gemini", GEMINI, stream)
        # Google's JSON takes either spelling of a field, and an empty object is the same as none.
        seen[1].raw = seen[1].raw.replace(b"parameters_json_schema", b"parametersJsonSchema")
        assert differences(*seen) == {"generationConfig": (None, {})}

    async def test_gpt(self, cloud, stream):
        own = openai.OpenAI(
            provider=openai_vertex(project="shop", location="us-east5", token_provider=str)
        )
        url = f"{cloud.url}{own.base_url.path}"
        sdk = openai.OpenAI(provider=openai_vertex(base_url=url, credentials=google_credentials()))
        send = by_keywords(sdk.responses.create)
        seen = await both(cloud, self.ours(cloud, GPT), send, "responses", GPT, stream)
        assert not differences(*seen)


@pytest.mark.parametrize("entra", [True, False], ids=["entra", "key"])
class TestAzure:
    def ours(self, cloud, entra, like):
        cloud.deployments["prod"] = like
        sign_in = {"credentials": AzureCredential()} if entra else {"api_key": TOKEN}
        return AzureProvider(base_url=cloud.url, model="prod", like=like, **sign_in)

    def sign_in(self, entra):
        return {"azure_ad_token_provider": lambda: TOKEN} if entra else {"api_key": TOKEN}

    async def test_gpt(self, cloud, entra, stream):
        sdk = openai.AzureOpenAI(
            base_url=f"{cloud.url}/openai/v1", api_version="v1", **self.sign_in(entra)
        )
        send = by_keywords(sdk.responses.create)
        seen = await both(cloud, self.ours(cloud, entra, GPT), send, "responses", GPT, stream)
        # This client insists on a version, which the v1 API does not need.
        path = "/openai/v1/responses"
        assert differences(*seen) == {"path": (path, f"{path}?api-version=v1")}

    async def test_claude(self, cloud, entra, stream):
        sdk = anthropic.AnthropicFoundry(base_url=f"{cloud.url}/anthropic", **self.sign_in(entra))
        ours, send = self.ours(cloud, entra, CLAUDE), by_keywords(sdk.messages.create)
        assert not differences(*await both(cloud, ours, send, "anthropic", CLAUDE, stream))


def test_the_clouds_own_hosts_are_those_of_the_sdks():
    def host(provider, model):
        return address_of(provider, model).removesuffix(":443")

    for region in ("us-east-1", "us-gov-west-1", "cn-north-1", "eusc-de-east-1"):
        ours = BedrockProvider(region=region, api_key=TOKEN)
        for endpoint, model in (("mantle", f"openai.{GPT}"), ("runtime", f"us.openai.{GPT}")):
            theirs = openai_bedrock(endpoint=endpoint, region=region, api_key=TOKEN)
            assert host(ours, model) == openai.OpenAI(provider=theirs).base_url.host
    for location in ("global", "eu", "us", "europe-west1"):
        ours = VertexProvider(project="shop", location=location, api_key=TOKEN)
        theirs = anthropic.AnthropicVertex(region=location, project_id="shop", access_token=TOKEN)
        assert host(ours, CLAUDE) == theirs.base_url.host
    theirs = anthropic.AnthropicFoundry(resource="shop", api_key=TOKEN)
    assert host(AzureProvider(resource="shop", api_key=TOKEN), CLAUDE) == theirs.base_url.host
