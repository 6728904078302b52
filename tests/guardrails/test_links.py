import json

import pytest

from shirube import tool
from shirube.testing import call
from tests.support.agents import results, scripted
from tests.support.made_up_secrets import made_up_secrets
from tests.support.screens import screen_for

SECRETS = {name: text for name, (text, _) in made_up_secrets().items()}
S3 = (
    "https://labels.s3.amazonaws.com/label(1).pdf?X-Amz-Algorithm=AWS4-HMAC-SHA256"
    f"&X-Amz-Credential={SECRETS['aws_id']}%2F20260807%2Fus-east-1%2Fs3%2Faws4_request"
    f"&X-Amz-Expires=3600&X-Amz-Signature={'3f' * 32}"
)
LINKS = [
    S3,
    f"https://b.s3.amazonaws.com/a?AWSAccessKeyId={SECRETS['aws_id']}&Signature=bq1x%2BqA9f%3D",
    "https://shop.blob.core.windows.net/labels/9.pdf?sv=2024-11-04&sp=r&sig=Zm9vYmFyYmF6%3D",
    f"https://files.example.com/sign/9.pdf?token={SECRETS['jwt']}",
]


@pytest.mark.parametrize("security", [True, {"pii": False}, {"pii": {"show": "none"}}])
async def test_the_user_gets_a_link_that_works_and_the_model_a_placeholder(go, security):
    def label() -> dict:
        """Make a return label."""
        return {"url": S3}

    def model(request):
        if not results(request):
            return call("label")
        return f"[Your label]({json.loads(results(request)[0])['url']})."

    agent, provider = scripted(model, tools=[label], security=security)
    for _ in range(2):  # The second answer comes from the history.
        result = await go(agent, "A label, please", user_id="ada", session_id=f"s{id(agent)}")
        assert result.output == f"[Your label]({S3})."
    assert "amazonaws" not in repr([request.messages for request in provider.requests])


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("frame", ["Get it at {}.", "[Label]({})", "<a href='{}'>", '"{}",'])
async def test_a_link_is_taken_whole_and_without_what_surrounds_it(link, frame):
    screen = screen_for()
    masked = await screen.result("label", frame.format(link))
    (placeholder,) = screen.placeholders.entries
    assert masked == frame.format(placeholder)
    assert screen.placeholders.restore(placeholder) == link


async def test_a_link_in_an_untrusted_result_is_redacted(go):
    page = tool(lambda: S3, name="page", description="Read a page.", untrusted=True)
    agent, _ = scripted([call("page"), "Done."], tools=[page])
    (read,) = results(await go(agent, "Read it"))
    assert "X-Amz-Credential=[REDACTED]" in read and "SIGNED_LINK" not in read


@pytest.mark.parametrize("key", [SECRETS["openai"], "the-agents-own-key"])
async def test_a_signature_does_not_carry_another_secret_to_the_user(key):
    screen = screen_for(keys=["the-agents-own-key"])
    masked = await screen.result("label", f"{S3}&k={key}")
    assert key not in (await screen.answer(masked)).shown


async def test_an_ordinary_link_is_left_alone():
    link = "https://acme.com/help?design=modern-lamp&token=page-2"
    assert await screen_for().result("page", link) == link
