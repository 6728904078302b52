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
        ("phone", '{"phone": ', "4155550132.0", "}"),
        ("phone", "name,mobile\nAda,", "612344691.0", "\n"),
        ("phone", '{"mobile_numbers": [', "612344691", "]}"),
        ("ssn", '{"ssn": ', "123456789.0", "}"),
        ("card", '{"card": ', "4242424242424242.0", "}"),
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
        ("phone", "My number is ", "4155550123", ""),
        ("phone", "her new number: ", "4155550123", ""),
        ("phone", "The customer's number is ", "415-555-0123", ""),
        ("phone", '{"customer": "', "415-555-0123", '"}'),
        ("phone", "WhatsApp: ", "07700900123", ""),
        ("phone", "Tel. ", "030/23125012", ""),
        ("phone", "", "0171 / 234 56 78", "."),
        ("phone", "", "+49 (0)30/23125012", ""),
        ("phone", "Telefon ", "030 - 23125012", ""),
        ("phone", "Tel.: ", "0 30 / 23 12 50 12", ""),
        ("phone", "Phone ", "415/555-0132", ""),
        ("phone", "Tél. ", "06/12/34/56/78", ""),
        ("phone", "電話：", "０９０ー１２３４ー５６７８", ""),
        ("phone", "Mój numer to ", "512345678", ""),
        ("phone", "Số của tôi là ", "0912345678", ""),
        ("ip", "User Bob ", "5.6.7.8", ""),
        ("phone", "Meine Nummer ist ", "01712345678", ""),
        ("phone", "Festnetznummer: ", "03023125012", ""),
        ("phone", "Mi número es ", "612345678", ""),
        ("phone", "Mon numéro est le ", "0612345678", ""),
        ("phone", "Il mio numero è ", "3123456789", ""),
        ("phone", "Nomor saya ", "08123456789", ""),
        ("phone", "Мой номер ", "89123456789", ""),
        ("phone", "私の番号は", "09012345678", "です"),
        ("phone", "我的号码是", "13812345678", ""),
        ("phone", "제 번호는 ", "01012345678", "입니다"),
        ("phone", "رقمي ", "٠٥٠١٢٣٤٥٦٧", ""),
        ("phone", "شماره من ", "۰۹۱۲۳۴۵۶۷۸۹", " است"),
        ("phone", "मेरा नंबर ", "९८७६५४३२१०", " है"),
        ("phone", "เบอร์โทร ", "๐๘๑๒๓๔๕๖๗๘", ""),
        ("phone", "Call ", "600 800 1200", ""),
        ("phone", "", "415 555 0132", " is mine"),
        ("phone", '{"mobile": ', "91234567", "}"),
        ("phone", '{"desktop": true, "mobile": ', "4155550132", "}"),
        ("phone", '{"phone_numbers": ', "91234567", "}"),
        ("phone", 'dial("', "415-555-0132", '")'),
        ("card", "", "٤٢٤٢ ٤٢٤٢ ٤٢٤٢ ٤٢٤٢", ""),
        ("email", "", "ada@gmail.con", ""),
        ("email", "", "ada@example.com", ".Thanks"),
        ("email", "", "ada@example.com", "Thanks"),
        ("email", "email: ", "ada@acme.intranet", ""),
        ("email", "", "13812345678@163.com", ""),
        ("ip", "ip.src==", "4.10.0.84", ""),
        ("ip", "if peer == '", "4.10.0.84", "':"),
        ("ip", "if seen == ", "203.0.113.9", ":"),
        ("ip", "Update: a login from ", "5.6.7.8", ""),
        ("ip", "", "5.6.7.8", " - - [10/Oct/2026]"),
        ("ip", "inet ", "203.0.113.9", "/24"),
        ("ip", "allow ", "203.0.113.8", "/32"),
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
        "opencv-python==4.10.0.84, pywin32>=220.100.0.1",
        "Upgrade to 4.8.0.1",
        "3.2.1.4 Safety requirements\n## 3.2.1.5 Tests",
        "See §4.2.3.2, base-passwd (2.0.3.3), XFree86 4.3.0.1 and 1.2.3.4-rc.1",
        "10.0.0.0/16 and 192.168.0.0/255.255.0.0",
        "pkg@1.2.3.tar.gz, pkg@1.2.3.zip, x@self.weight, x@self.data, q@layer.bias",
        "postgres://app:$DB_PASSWORD@db.example.com",
        "Trains at 08.15 09.30 10.45",
        "Sizes 600 800 1200 mm",
        "Widths: 612 803 1217 mm, or 256 512 1024",
        "Rp 1.250.150.200, € 1.250.150.200 or 1.250.150.200 VND",
        "Kundennummer 0171-2345678, Auftragsnr. 0171-2345678, Kunden-Nr. 0171-2345678",
        "My customer number is 0171-2345678. Número de cliente: 0171-2345678",
        "My order number is 4155550123",
        '{"desktop": 23456789, "mobile": 12345678}',
        '{"mobile": 12345678, "desktop": 23456789}',
        "month,desktop,mobile\nMay,23456789,12345678\n",
        '{"mobile_views": 12345678}',
        '{"mobile_views": 12345678.0}',
        '{"mobile_views": [12345678, 23456789]}',
        "The phone came on 01/02/2026, the phone bill on 2026/08/07 and the fax on 1/2/26 10.30",
        "Call on 01/02/2026, 03/2026 or 2026/08/07",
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
    ("part", "recall", "precision"), [("sentences", 0.96, 0.995), ("records", 0.995, 0.995)]
)
def test_recall_and_precision_hold(yardstick, part, recall, precision):
    rows = yardstick.load(needs.shared(f"data/pii/{part}.jsonl"))
    score = yardstick.score_spans(lambda text: [span[:2] for span in find_pii(text)], rows)
    assert score["recall"] >= recall and score["precision"] >= precision


async def test_ordinary_messages_raise_no_false_alarm(yardstick):
    alarms = []
    for row in yardstick.load(needs.shared("data/ordinary/messages.jsonl")):
        try:
            if await screen_for().prompt(row["text"]) != row["text"]:
                alarms.append(row)
        except GuardrailTripwireError:
            alarms.append(row)
    assert alarms == []


async def test_the_first_test_never_hides_what_the_detectors_find(yardstick):
    for part in ("sentences", "records"):
        for row in yardstick.load(needs.shared(f"data/pii/{part}.jsonl")):
            masked = await screen_for().prompt(row["text"])
            assert (masked != row["text"]) == bool(find_pii(row["text"]))
            assert find_pii(masked) == []
