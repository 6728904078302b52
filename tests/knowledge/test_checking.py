import pytest

from shirube import Passage
from shirube.knowledge import check_citations

GIVEN = {
    "[1]": Passage(
        "Return it within 30 days. It must be “unused, and boxed”. Refunds take two weeks, up to "
        "$1,500.00. Call 020 7946 0958 until 17:00, or see https://www.acme.com/returns#how.",
        "returns.md",
    ),
    "[2]": Passage("Shipping costs $12. Write to post@acme.com.", "shipping.md", page=4),
}


def problems(answer, *conversation):
    return {c.marker: c.problems for c in check_citations(answer, GIVEN, conversation)}


@pytest.mark.parametrize(
    "answer",
    [
        "You have 30 days [1].",
        "You have thirty days. [1] It weighs 99 kg.",
        "It weighs 99 kg. A refund of up to $1500 (1.5k, or 1.500,00) takes 2 weeks[1].",
        "Call (020) 7946-0958 or 02079460958 before 5 pm [1].",
        "See [the page](https://acme.com/returns/), or acme.com [1].",
        'It must be "Unused and boxed." [1]',
        'It says "Return it … 30 days. It must be unused" [1].',
        "There are three options, [PHONE_7]:\n7. Wait 30 days [1]",
        "Order 4471 has 30 days [1].",
        "詳細はhttps://acme.com/returnsをご覧ください[1]。",
        "请看acme.com/returns，谢谢[1]。",
        "See **https://acme.com/returns**—it helps [1].",
    ],
)
def test_what_the_passage_or_the_conversation_holds_is_no_problem(answer):
    assert problems(answer, "My order is 4471.") == {"[1]": []}


@pytest.mark.parametrize(
    ("answer", "lacking"),
    [
        ("You have 3 days [1].", ["3"]),
        ("You have 300 days. [1]", ["300"]),
        ("You have 60 days.\n[1]", ["60"]),
        ("You have 45 days, e.g. in the U.S. or Canada [1].", ["45"]),
        ("You have ninety days [1].", ["ninety"]),
        ("Shipping costs $12 [1].", ["12"]),
        ("Call 020 7946 0959 [1].", ["0959"]),
        ("See https://acme.com/return. [1]", ["https://acme.com/return"]),
        ("See https://acme.com.evil.org/returns [1].", ["https://acme.com.evil.org/returns"]),
        ("Write to help@acme.com [1].", ["help@acme.com"]),
        ("It must be “as good as new” [1].", ["as good as new"]),
        ("返品は６０日以内です。【1】", ["60"]),
        ("詳細はhelp@acme.comまで[1]。", ["help@acme.com"]),
        ("詳細はevil.comへ[1]。", ["evil.com"]),
    ],
)
def test_a_number_link_or_quotation_that_they_lack_is_named(answer, lacking):
    assert problems(answer) == {"[1]": lacking}


@pytest.mark.parametrize("markers", ["[1][2]", "[1, 2]", "[1-2]", "[1], [2]"])
def test_a_sentence_may_draw_on_all_that_it_cites(markers):
    assert problems(f"It is 30 days and $12 (page 4). {markers} So 9.") == {"[1]": [], "[2]": []}


def test_a_marker_that_was_never_given_has_no_passage():
    real, made_up = check_citations("30 days [1]. It is $5 [7]. Again [1].", GIVEN)
    assert (real.passage, made_up.passage, made_up.problems) == (GIVEN["[1]"], None, ["5"])


def test_a_marker_in_code_or_with_no_passages_is_plain_text():
    assert problems("Use `items[1]`, or:\n```python\nitems[2]\n```\nor items[0].") == {}
    assert check_citations("See [1].", {}) == []


def test_a_client_is_not_sent_a_restricted_passages_text():
    given = {"[1]": Passage("MAGPIE", "codes.md", "Codes", restricted=True)}
    [citation] = check_citations("Yes [1].", given)
    where = {"source": "codes.md", "title": "Codes", "heading": None, "page": None, "url": None}
    expected = {"marker": "[1]", "problems": [], "passage": {**where, "text": None}}
    assert citation.to_public() == expected
