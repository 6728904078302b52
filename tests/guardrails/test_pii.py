import importlib.util

import pytest

from shirube.errors import GuardrailTripwireError
from shirube.guardrails import find_pii
from tests.support import needs
from tests.support.screens import screen_for


@pytest.mark.parametrize(
    ("kind", "before", "value", "after"),
    [
        ("email", "Write to ", "a.b+shop@mail.example.co.uk", "."),
        ("email", "'", "o'brien@example.ie", "'"),
        ("email", "メールは", "ada@example.jp", "です"),
        ("email", "<", "józef@przykład.pl", ">"),
        ("email", r"Hello\n", "ada@example.com", ""),
        ("email", "see...", "ada@example.com", ""),
        ("card", "", "4242424242424242", ""),
        ("card", "For my order use ", "4242 4242 4242 4242", " 12/27"),
        ("card", "", "3782 822463 10005", ""),
        ("card", "my card is ", "4242 4242 4242 4243", ""),
        ("card", "", "4242\u00a04242\u00a04242\u00a04242", ""),
        ("card", "カードは", "４２４２４２４２４２４２４２４２", "です"),
        ("iban", "to ", "GB82 WEST 1234 5698 7654 32", " now"),
        ("iban", "", "BE68 5390 0754 7034", " from here"),
        ("iban", "iban=", "de89370400440532013000", ""),
        ("ssn", "", "123-45-6789", ""),
        ("ssn", "my social security number is ", "123456789", ""),
        ("ssn", '"taxId": "', "123 45 6789", '"'),
        ("phone", "", "+44 20 7946 0958", "."),
        ("phone", "", "+1 (415) 555-0132", ""),
        ("phone", "", "415.555.0132x12", ""),
        ("phone", "", "030 1234 5678", ""),
        ("phone", "Call me on ", "555-0132", ""),
        ("phone", '{"phone_number": ', "4155550132", "}"),
        ("phone", "電話番号は", "09012345678", "です"),
        ("phone", "order,mobile\n5551234,", "612344691", "\n"),
        ("phone", "On 2026-08-07 ", "415-555-0132", " rang"),
        ("ip", "http://", "203.0.113.9", ":8080/"),
        ("card", "order 5512, ", "4242 4242 4242 4242", ""),
        ("phone", "order 5512 ", "415-555-0132", ""),
        ("phone", "Thanks for the order. ", "415-555-0132", " is mine"),
        ("phone", "For the booking ", "+44 20 7946 0958", ""),
        ("ip", "took 12 ms ", "203.0.113.9", ""),
        ("ip", "from ", "10.0.0.1", "."),
        ("ip", "[", "2001:db8::7334", "]:443"),
        ("ip", "", "6e40:4041:c617:e898:c11:40d2:c669:2eb4", ""),
    ],
)
def test_personal_data_is_found(kind, before, value, after):
    found = [(span.start, span.end, span.kind) for span in find_pii(before + value + after)]
    assert found == [(len(before), len(before + value), kind)]


@pytest.mark.parametrize(
    "text",
    [
        "It failed at 1750393443242.",
        "order 4242424242424242",
        "Order no. 4242424242424242, ref. 415-555-0132",
        "Call the function with 1 2 3 4 5 6 7",
        "Order #415-555-0132",
        "order,phone\n4242424242424242,none\n",
        '{"phone": null, "visits": 12345678}',
        "c443b867-5585-4985-9ad0-3cbe0fe5e59d 12345678-1234-4234-8234-123456789012",
        "version 2.11.8.4, v1.2.3.4 and Chrome/120.0.0.0",
        "Call on 2026-08-07 07:39 or 07.08.2026",
        "The phone costs 1 299 000, or +12345678.90 in all",
        "INV-2026-538090, ISBN 978-1-943815-42-5",
        "9400 5874 0531 1776 1900 46",
        "Listen on 127.0.0.1 or 0.0.0.0 with mask 255.255.255.0",
        "a[1::2], a[2000::2], Face::add, 12:30:45, 00:1a:2b:3c:4d:5e",
        "logo@2x.png, react@18.2.0, git@example.com:shop.git, @ada",
        "3.14159265358979 and 0.123456789012",
        "GB82 WEST 1234 5698 7654 33",
    ],
)
def test_what_only_looks_personal_passes(text):
    assert find_pii(text) == []


def test_several_values_in_one_run_of_digits_are_told_apart():
    text = "415-555-0132 415-555-0133 10.0.0.1-10.0.0.9"
    assert [span.kind for span in find_pii(text)] == ["phone", "phone", "ip", "ip"]


@pytest.fixture(scope="module")
def yardstick():
    spec = importlib.util.spec_from_file_location(
        "score", needs.shared("yardstick/guards/score.py")
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("part", "recall", "precision"), [("sentences", 0.94, 0.99), ("records", 0.98, 0.98)]
)
def test_recall_and_precision_hold(yardstick, part, recall, precision):
    rows = yardstick.load(needs.shared(f"data/pii/{part}.jsonl"))
    score = yardstick.score_spans(lambda text: [span[:2] for span in find_pii(text)], rows)
    assert score["recall"] >= recall and score["precision"] >= precision


async def test_ordinary_messages_raise_at_most_two_false_alarms(yardstick):
    alarms = []
    for row in yardstick.load(needs.shared("data/ordinary/messages.jsonl")):
        try:
            if await screen_for().prompt(row["text"]) != row["text"]:
                alarms.append(row)
        except GuardrailTripwireError:
            alarms.append(row)
    assert len(alarms) <= 2, alarms


async def test_the_first_test_never_hides_what_the_detectors_find(yardstick):
    for part in ("sentences", "records"):
        for row in yardstick.load(needs.shared(f"data/pii/{part}.jsonl")):
            masked = screen_for().mask(row["text"])
            assert (masked != row["text"]) == bool(find_pii(row["text"]))
            assert find_pii(masked) == []
