"""Isolates every test from the environment that it starts in."""

import os
import re
import signal

import pytest
from hypothesis import settings

from tests.support import needs

pytest_plugins = ["tests.support.agents", "tests.support.stores"]

_OUTSIDE = re.compile(
    r"(OPENAI|ANTHROPIC|CLAUDE|GEMINI|GOOGLE|AWS|AZURE|MEM0|OTEL|TEMPORAL|PG).*"
    r"|SHIRUBE_(NEW_)?VAULT_KEY|CLOUD_ML_REGION|HF_TOKEN|.*_API_KEY|.*_BASE_URL"
)
for _name in [name for name in os.environ if _OUTSIDE.fullmatch(name)]:
    del os.environ[_name]
os.environ.update(
    NO_PROXY="127.0.0.1,localhost",
    no_proxy="127.0.0.1,localhost",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    BOTO_CONFIG=os.devnull,
    NO_GCE_CHECK="true",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    MEM0_TELEMETRY="False",
    ORT_DISABLE_TELEMETRY="1",
)
# A background job ignores Ctrl-C, and so would every process that a test starts and interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and needs.REQUIRED:
        report.outcome, report.longrepr = "failed", f"Skipped, which CI forbids: {report.longrepr}"
    return report
