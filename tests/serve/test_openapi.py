"""The short form. In full: SHIRUBE_TEST_EXAMPLES=200 pytest tests/serve/test_openapi.py -s"""

import asyncio
import os
import re
import subprocess
import sys

import pytest

from shirube.serve import Identity
from shirube.serve.operations import OPERATIONS
from shirube.testing import call
from tests.serve.shop import Shop, ask, auth, serving

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]
# Half of the generated ids name things that exist, so that routes get past their 404.
CONFIG = """
[dictionaries.approvals]
values = {approvals}
[dictionaries.sessions]
values = ["chat"]
[parameters]
"path.approval_id" = {{ dictionary = "approvals", probability = 0.5 }}
"path.session_id" = {{ dictionary = "sessions", probability = 0.5 }}
"path.conversation_id" = {{ dictionary = "sessions", probability = 0.5 }}
# These have thousands of boundary cases, which are left to the full form.
[[operations]]
include-path-regex = "^/(ag-ui|vercel|v1/chat|conversations/)"
phases.coverage.enabled = {full}
"""
EXAMPLES = os.environ.get("SHIRUBE_TEST_EXAMPLES")


def model(request):
    return "Done." if request.messages[-1].role == "tool" else call("refund", order="9")


def staff_too(request):
    found = auth(request)
    return (
        Identity(found.user_id, approver=True, staff=True) if isinstance(found, Identity) else found
    )


@pytest.mark.timeout(1800 if EXAMPLES else 180)
async def test_schemathesis_finds_no_500_and_no_reply_that_breaks_the_description(tmp_path):
    shop = Shop(model, store=tmp_path / "store.db")
    async with serving(shop.app(auth=staff_too)) as client:
        asked = [await ask(client, user) for user in ("maria", *"abcdefgh")]
        ids = [reply.json()["approvals"][0]["id"] for reply in asked]
        config = CONFIG.format(approvals=ids, full="true" if EXAMPLES else "false")
        (tmp_path / "schemathesis.toml").write_text(config)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{client.base_url}/openapi.json"),
            *("--header", "Authorization: Bearer maria", "--checks", ",".join(CHECKS)),
            *("--phases", "examples,coverage,fuzzing", "--seed", "1", "--no-color"),
            *("--suppress-health-check", "too_slow"),
            *("--max-examples", EXAMPLES or "10"),
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        report = (await process.communicate())[0].decode()
        decided = await shop.agent.store.approvals.decided()
    assert process.returncode == 0, report
    assert re.search(rf"Tested: {len(OPERATIONS) + 1}\b", report) and decided, report
    print(report)
