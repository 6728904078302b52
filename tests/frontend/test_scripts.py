"""The scripts as files: their size, and the libraries inside them."""

import gzip
import re
import subprocess

import pytest

from shirube import frontend
from tests.support import needs

VENDOR = frontend.STATIC / "vendor"


def test_the_chat_is_at_most_60_kb_gzipped():
    assert len(gzip.compress(frontend.script("chat").encode())) <= 60_000


@pytest.mark.parametrize("element", ["chat", "inbox"])
def test_a_script_is_a_classic_one_that_keeps_its_libraries_notices(element, tmp_path):
    script = frontend.script(element)
    (tmp_path / "script.cjs").write_text(script, "utf-8")
    subprocess.run([needs.program("node"), "--check", tmp_path / "script.cjs"], check=True)
    assert "@license DOMPurify" in script and "MarkedJS. (MIT License)" in script
    assert "sourceMappingURL" not in script


def test_each_vendored_file_is_listed_with_a_licence_that_ships_beside_it():
    listed = {"README.md"}
    for row in (VENDOR / "README.md").read_text("utf-8").splitlines():
        if licence := re.search(r"\((LICENSE-.+)\)", row):
            listed |= {licence[1], re.search("`.*/(.+?)`", row)[1]}
    assert {path.name for path in VENDOR.iterdir()} == listed
