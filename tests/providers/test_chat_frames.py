"""Chat reuses what it made of the last request's settings. That must never show."""

from dataclasses import replace

import pytest

from shirube import Message, ModelRequest, ModelSettings, OpenAIProvider
from shirube.providers import Schema
from shirube.providers.transport import Transport

OBJECT = {"type": "object", "properties": {}}
FIRST = ModelRequest("gpt-4o", "Be brief.", [Message("user", "Hi")], [Schema("a", "", OBJECT)])


def transport():
    provider = OpenAIProvider(api_key="dummy", base_url="http://127.0.0.1:1/v1", api="chat")
    return Transport(provider._deployment("gpt-4o"), "gpt-4o")


@pytest.mark.parametrize(
    "change",
    [
        {"instructions": "Be kind."},
        {"messages": [Message("system", "Be kind."), Message("user", "Hi")]},
        {"tools": [Schema("b", "", OBJECT)]},
        {"allow_tools": False},
        {"output": Schema("answer", "", OBJECT)},
        {"temperature": 0.5},
        {"max_tokens": 5},
        {"settings": ModelSettings(seed=1)},
        {"settings": ModelSettings(extra_body={"user": "ada"})},
    ],
)
def test_a_request_is_sent_alike_whatever_was_sent_before(change):
    used, second = transport(), replace(FIRST, **change)
    first = used.encode(FIRST, False).body
    assert used.encode(second, False).body == transport().encode(second, False).body != first
    assert used.encode(FIRST, False).body == first != used.encode(FIRST, True).body
