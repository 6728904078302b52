"""Settings are checked when they are made, and kept in one form."""

import pytest

from shirube import ConfigError, ModelRequest, ModelSettings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", "0.2"),
        ("max_tokens", 0),
        ("top_p", 1.5),
        ("top_p", float("nan")),
        ("seed", 1.5),
        ("stop", ["END", ""]),
        ("stop", 4),
        ("tool_choice", {"type": "auto"}),
        ("parallel_tool_calls", "no"),
        ("strict", 0),
        ("cache_ttl", -1),
        ("cache_ttl", "soon"),
        ("extra_body", [1]),
        ("extra_body", {"a": object()}),
    ],
)
def test_a_wrong_value_is_refused_by_name(name, value):
    with pytest.raises(ConfigError, match=name):
        ModelSettings(**{name: value})


def test_values_written_in_different_ways_are_equal():
    one = ModelSettings(stop="END", cache_ttl="1h", extra_body={"a": (1,)})
    other = ModelSettings(stop=["END"], cache_ttl=3600, extra_body={"a": [1]})
    assert one == other and hash(one) == hash(other)


def test_a_requests_own_fields_win_over_its_settings():
    settings = ModelSettings(temperature=1, max_tokens=9)
    request = ModelRequest("m", "", [], temperature=0, settings=settings)
    assert (request.temperature, request.max_tokens) == (0, 9)
