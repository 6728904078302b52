"""Finding, renewing and hiding credentials. Each library's search for them is replaced."""

import asyncio
import datetime
import threading
import time

import azure.identity
import boto3
import botocore.credentials
import google.auth
import google.auth.credentials
import pytest
from azure.core.credentials import AccessToken

from shirube import Agent, AzureProvider, BedrockProvider, ConfigError, ModelError, VertexProvider
from shirube.testing import ScriptedProvider
from tests.support.agents import until
from tests.support.cloud import FakeCloud, signature_of
from tests.support.conversation import ask
from tests.support.vendor import DEFAULT_TEXT, Error

HOUR = 3600


class Issuer:
    """Gives out numbered tokens that last an hour, once `ready` is set."""

    def __init__(self):
        self.asked, self.failure, self.ready = 0, None, threading.Event()
        self.ready.set()

    def __call__(self):
        assert threading.current_thread() is not threading.main_thread()
        self.asked += 1
        assert self.ready.wait(30)
        if self.failure:
            raise self.failure
        return f"made-up-token-{self.asked}"


class Aws:
    def __init__(self, issue):
        self.issue = issue

    def get_frozen_credentials(self):
        return botocore.credentials.ReadOnlyCredentials("AKIDEXAMPLE", "made-up", self.issue())


class Google(google.auth.credentials.Credentials):
    def __init__(self, issue):
        super().__init__()
        self.issue = issue

    def refresh(self, request):
        self.token = self.issue()
        expiry = datetime.datetime.fromtimestamp(time.time() + HOUR, datetime.UTC)
        self.expiry = expiry.replace(tzinfo=None)


class Entra:
    def __init__(self, issue):
        self.issue = issue

    def get_token(self, scope):
        return AccessToken(self.issue(), int(time.time() + HOUR))


@pytest.fixture
def issuer():
    return Issuer()


@pytest.fixture(params=["bedrock", "vertex", "azure"])
def provider(request, cloud, issuer):
    if request.param == "bedrock":
        options = {"region": "us-east-1", "credentials": Aws(issuer)}
        return BedrockProvider(model="anthropic.claude-haiku-5-5", base_url=cloud.url, **options)
    if request.param == "vertex":
        options = {"project": "shop", "credentials": Google(issuer)}
        return VertexProvider(model="gemini-3.8-flash", base_url=cloud.url, **options)
    return AzureProvider(model="gpt-6-luna", base_url=cloud.url, credentials=Entra(issuer))


@pytest.fixture
def advance(monkeypatch):
    def by(seconds):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    return by


def tokens(cloud):
    sent = [s.headers.get("x-amz-security-token") or s.headers["authorization"] for s in cloud.seen]
    return [int(token.rpartition("-")[2]) for token in sent]


async def test_a_token_is_kept_and_then_renewed_before_it_expires(cloud, provider, advance, stream):
    await ask(provider, stream=stream)
    await ask(provider, stream=stream)
    advance(HOUR - 200)
    await ask(provider, stream=stream)
    assert tokens(cloud) == [1, 1, 2]


async def test_calls_share_one_fetch_which_neither_blocks_the_loop_nor_dies_with_a_caller(
    cloud, provider, issuer
):
    issuer.ready.clear()
    first, *others = [asyncio.create_task(ask(provider)) for _ in range(10)]
    await until(lambda: issuer.asked)
    first.cancel()
    issuer.ready.set()
    assert {reply.text for reply in await asyncio.gather(*others)} == {DEFAULT_TEXT}
    assert (issuer.asked, tokens(cloud)) == (1, [1] * 9)


async def test_a_token_that_still_works_outlives_a_failure_to_renew_it(
    cloud, provider, issuer, advance
):
    await ask(provider)
    issuer.failure = ConnectionError("no route")
    advance(100 if provider.vendor == "bedrock" else HOUR - 200)
    await ask(provider)
    assert (issuer.asked, tokens(cloud)) == (2, [1, 1])
    advance(300)
    with pytest.raises(ModelError, match="no route") as caught:
        await ask(provider)
    assert caught.value.retryable


async def test_a_failure_to_sign_in_says_what_to_do_and_the_fallback_answers(provider, issuer):
    issuer.failure = RuntimeError("The session has expired.")
    with pytest.raises(ModelError, match=r"session has expired\. Run `\w+ .*login`") as caught:
        await Agent("a", provider=provider).run("Hi")
    assert (caught.value.kind, issuer.asked) == ("auth", 1)
    spared = Agent("a", provider=provider, fallback=ScriptedProvider(["Spare."]))
    assert (await spared.run("Hi")).output == "Spare."


async def test_a_refused_token_is_replaced_once_and_never_shown(cloud, provider):
    agent = Agent("a", provider=provider, retry={"base_delay": 0})
    cloud.vendor.script(Error("auth"))
    assert (await agent.run("Hi")).output == DEFAULT_TEXT
    cloud.vendor.default = lambda _: Error("auth", f"Bad: made-up-token-{tokens(cloud)[-1]}")
    with pytest.raises(ModelError, match=r"Bad: \[redacted\]"):
        await agent.run("Hi")
    assert tokens(cloud) == [1, 2, 2, 3]


async def test_default_credentials_are_looked_for_at_the_first_call(
    cloud, issuer, monkeypatch, stream
):
    places = {
        "AWS_REGION": "us-east-1",
        **dict.fromkeys(
            ("AWS_BEDROCK_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "AZURE_OPENAI_ENDPOINT"), cloud.url
        ),
    }
    for name, value in places.items():
        monkeypatch.setenv(name, value)
    providers = [BedrockProvider(), VertexProvider(), AzureProvider()]

    monkeypatch.setattr(botocore.session.Session, "get_credentials", lambda _: Aws(issuer))
    monkeypatch.setattr(google.auth, "default", lambda scopes: (Google(issuer), "found"))
    monkeypatch.setattr(azure.identity, "DefaultAzureCredential", lambda: Entra(issuer))
    for provider in providers:
        await ask(provider, model=provider.catalog["simple"], stream=stream)
    assert tokens(cloud) == [1, 2, 3]
    assert cloud.seen[1].path.startswith("/v1beta1/projects/found/locations/global/")


async def test_finding_no_credentials_or_no_project_is_explained(cloud, issuer, monkeypatch):
    monkeypatch.setattr(botocore.session.Session, "get_credentials", lambda _: None)
    monkeypatch.setattr(google.auth, "default", lambda scopes: (Google(issuer), None))
    with pytest.raises(ModelError, match="AWS_BEARER_TOKEN_BEDROCK"):
        await ask(BedrockProvider(model="m", region="us-east-1", base_url=cloud.url))
    with pytest.raises(ModelError, match="GOOGLE_CLOUD_PROJECT"):
        await ask(VertexProvider(model="m", base_url=cloud.url))
    assert not cloud.seen


async def test_a_boto3_session_gives_the_keys_and_the_region(cloud, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "outranked")
    session = boto3.Session("AKIDEXAMPLE", "made-up", region_name="eu-north-1")
    await ask(BedrockProvider(model="openai.gpt-6-luna", credentials=session, base_url=cloud.url))
    claim = cloud.seen[0].headers["authorization"]
    assert "/eu-north-1/bedrock-mantle/" in claim
    assert claim.endswith(signature_of(cloud.seen[0], "made-up"))


def test_a_profile_gives_the_region(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[profile shop]\nregion = ap-south-1\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert "bedrock-mantle.ap-south-1.api.aws" in repr(BedrockProvider(profile="shop"))
    with pytest.raises(ConfigError, match=r"profile \(typo\) could not be found"):
        BedrockProvider(profile="typo")


async def test_an_async_azure_credential_is_awaited(cloud):
    class Async:
        async def get_token(self, scope):
            return AccessToken("made-up-token-7", 2**32)

    await ask(AzureProvider(model="gpt-6-luna", base_url=cloud.url, credentials=Async()))
    assert tokens(cloud) == [7]


async def test_keys_in_the_environment_or_in_headers_need_no_library(cloud, monkeypatch):
    gateway = {"base_url": cloud.url, "headers": {"Authorization": "Bearer gateway"}}
    await ask(BedrockProvider(model="openai.gpt-6-luna", **gateway))
    await ask(VertexProvider(model="gemini-3.8-flash", project="shop", **gateway))
    await ask(AzureProvider(model="gpt-6-luna", **gateway))
    assert {seen.headers["authorization"] for seen in cloud.seen} == {"Bearer gateway"}

    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", " for-bedrock\n")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "for-azure")
    await ask(BedrockProvider(model="openai.gpt-6-luna", base_url=cloud.url))
    await ask(AzureProvider(model="gpt-6-luna", base_url=cloud.url))
    await ask(VertexProvider(model="gemini-3.8-flash", api_key="AIza-made-up", base_url=cloud.url))
    *_, bedrock, azure, vertex = cloud.seen
    assert bedrock.headers["authorization"] == "Bearer for-bedrock"
    assert azure.headers["api-key"] == "for-azure"
    assert vertex.headers["x-goog-api-key"] == "AIza-made-up"
    assert vertex.path == "/v1beta1/publishers/google/models/gemini-3.8-flash:generateContent"


async def test_each_of_two_azure_resources_gets_only_its_own_key(cloud, monkeypatch):
    with FakeCloud() as foundry:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", cloud.url)
        monkeypatch.setenv("AZURE_OPENAI_API_KEY", "for-openai")
        monkeypatch.setenv("ANTHROPIC_FOUNDRY_BASE_URL", foundry.url)
        monkeypatch.setenv("ANTHROPIC_FOUNDRY_API_KEY", "for-claude")
        provider = AzureProvider()
        for model in ("gpt-6-luna", "claude-haiku-5-5"):
            await ask(provider, model=model)
    assert [seen.headers["api-key"] for seen in cloud.seen] == ["for-openai"]
    assert [seen.headers["api-key"] for seen in foundry.seen] == ["for-claude"]
