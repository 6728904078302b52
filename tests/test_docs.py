"""Runs every Python block of the README and the docs, each page as one fresh program."""

import re
import subprocess
import sys

import pytest

from tests.support import needs
from tests.support.vendor import FakeVendor

BLOCK = re.compile(r"^```(?:python|py)\b.*?\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [needs.ROOT / "README.md", *sorted((needs.ROOT / "docs").rglob("*.md"))]
AS_A_NOTEBOOK = """
import ast, asyncio, inspect, sys
code = compile(sys.stdin.read(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if inspect.iscoroutine(outcome := eval(code, globals())):
    asyncio.run(outcome)
"""


def program_of(page):
    """The page with all but its code blanked, so that a traceback gives the page's line numbers."""
    text, program = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        program += "\n" * (text.count("\n", 0, block.start(1)) - program.count("\n")) + block[1]
    return program


@pytest.mark.parametrize("page", [*filter(program_of, PAGES)], ids=lambda page: page.name)
def test_every_block_runs(page, tmp_path, monkeypatch):
    with FakeVendor() as vendor:
        for name, value in vendor.environ.items():
            monkeypatch.setenv(name, value)
        command = [sys.executable, "-c", AS_A_NOTEBOOK, page]
        done = subprocess.run(
            command, input=program_of(page), cwd=tmp_path, capture_output=True, encoding="utf-8"
        )
    assert done.returncode == 0, done.stderr
    assert not vendor.rejected
