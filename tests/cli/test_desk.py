"""The support desk as it ships, through the command and the vendors' wire formats."""

import json

from tests.cli.program import shirube
from tests.support import needs
from tests.support.vendor import Call, Error, FakeVendor

DESK = str(needs.ROOT / "examples/triage/desk.py")


def test_a_refund_is_asked_for_and_then_approved_while_the_first_vendor_is_down():
    with FakeVendor() as vendor:
        vendor.script(Call("transfer_to_billing", {}), Call("refund", {"order_id": "A-9"}), "Soon.")
        words = "run", DESK, "Refund A-9. I am ada@example.com", "--user", "ada", "--json"
        [request] = json.loads(shirube(*words, code=3, **vendor.environ).stdout)["approvals"]

        vendor.default = lambda sent: Error() if sent.model == "gpt-6-luna" else "It is done."
        done = shirube("approvals", "approve", request["id"], DESK, **vendor.environ)
    assert done.stdout == "It is done.\n" and "✓ refund Refunded A-9." in done.stderr
    assert not vendor.rejected
    assert "ada@example.com" not in str([sent.body for sent in vendor.requests])
