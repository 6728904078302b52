"""Each server's own words for a failure are read as the kind that says what to do."""

import json

import pytest

from shirube import ModelError
from tests.support.conversation import ask
from tests.support.vendor import Raw

TOO_LARGE = "Request too large for gpt-6-luna on tokens per min (TPM): Limit 8000, Requested 9000."


def failing(vendor, status, **error):
    return vendor.script(Raw(json.dumps({"error": error}).encode(), status)).provider()


@pytest.mark.parametrize(
    ("status", "message", "detail", "kind"),
    [
        (400, "However, the model's context length is only 4096 tokens.", "", "context_overflow"),
        (400, "prompt too long; exceeded max context length by 9 tokens", "", "context_overflow"),
        (400, "It exceeds the maximum number of tokens allowed 1048576.", "", "context_overflow"),
        (400, "Too much.", "invalid_request_prompt_too_long", "context_overflow"),
        (400, "litellm.ContextWindowExceededError", "", "context_overflow"),
        (400, "The prompt is longer than the maximum model length.", "", "context_overflow"),
        (400, "Input is too long for requested model.", "", "context_overflow"),
        (500, "Context size has been exceeded.", "server_error", "context_overflow"),
        (400, "Your input exceeds the context window of this model.", "", "context_overflow"),
        (413, TOO_LARGE, "rate_limit_exceeded", "context_overflow"),
        (429, TOO_LARGE, "rate_limit_exceeded", "context_overflow"),
        (
            429,
            "Rate limit reached on tokens per min (TPM): Limit 8000, Used 7000",
            "",
            "rate_limit",
        ),
        (400, "Invalid 'tools[0].name': string too long.", "", "bad_request"),
        (400, "You have reached your specified workspace API usage limits.", "", "quota"),
        (429, "Your account is suspended.", "exceeded_current_quota_error", "quota"),
        (400, "Invalid model: mistral-huge", "invalid_model", "not_found"),
        (400, "The provided model identifier is invalid.", "", "not_found"),
    ],
)
async def test_a_failure_has_the_right_kind(vendor, status, message, detail, kind):
    with pytest.raises(ModelError) as caught:
        await ask(failing(vendor, status, message=message, type=detail))
    assert caught.value.kind == kind


async def test_openrouters_moderation_is_a_refusal_and_no_fault_of_the_key(vendor, stream):
    said = 'This model requires moderation. Your input was flagged for "violence".'
    reply = await ask(failing(vendor, 403, code=403, message=said), stream=stream)
    assert (reply.finish, reply.text) == ("refusal", said)


@pytest.mark.parametrize("reason", ["ESCALATION", "MODEL_ARMOR", "PUP_LIMITED_DISABLED"])
async def test_geminis_filters_are_refusals(vendor, reason):
    vendor.script(Raw(json.dumps({"candidates": [{"finishReason": reason}]}).encode()))
    assert (await ask(vendor.provider("gemini"))).finish == "refusal"
