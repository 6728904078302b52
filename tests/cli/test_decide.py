"""`shirube decide`, against the fake vendor."""

import pytest

from tests.cli.program import refusal, shirube
from tests.support.vendor import FakeVendor

ASK = "decide", "Is it spam?", "yes", "no"


@pytest.fixture
def vendor():
    with FakeVendor() as vendor:
        yield vendor
    assert not vendor.rejected


def test_the_choice_alone_is_printed_and_piped_input_is_the_context(vendor):
    vendor.script('{"answer": "no"}')
    done = shirube(*ASK, "--expect", "no", stdin=b"\xef\xbb\xbfLunch?\r\n", **vendor.environ)
    assert (done.stdout, done.stderr) == ("no\n", "")
    assert vendor.requests[-1].prompt == "Lunch?\n\nIs it spam?"


def test_another_choice_than_the_expected_has_an_exit_code_of_its_own(vendor):
    vendor.script("Yes.")
    url = vendor.environ["OPENAI_BASE_URL"]
    options = "--model", "gpt-6-luna", "--base-url", url, "--instructions", "Be strict."
    key = vendor.environ["OPENAI_API_KEY"]
    assert shirube(*ASK, *options, "--expect", "no", code=4, OPENAI_API_KEY=key).stdout == "yes\n"
    [request] = vendor.requests
    assert request.model == "gpt-6-luna" and "Be strict." in request.instructions


def test_no_decision_prints_no_choice(vendor):
    vendor.script("Perhaps.", "Hard to say.")
    assert "Hard to say." in refusal(*ASK, code=1, **vendor.environ)


def test_a_question_that_cannot_be_answered_is_not_asked(vendor):
    assert "two or more" in refusal("decide", "Is it spam?", "yes,no", **vendor.environ)
    assert "not one of the choices" in refusal(*ASK, "--expect", "nope", **vendor.environ)
    assert not vendor.requests
