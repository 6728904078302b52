"""The libraries that ship inside the page."""

import re
from pathlib import Path

import shirube.studio

VENDOR = Path(shirube.studio.__file__).with_name("static") / "vendor"


def test_each_vendored_file_is_listed_with_a_licence_that_ships_beside_it():
    listed = {"README.md"}
    for row in (VENDOR / "README.md").read_text("utf-8").splitlines():
        if licence := re.search(r"\((LICENSE-.+)\)", row):
            assert "copyright" in (VENDOR / licence[1]).read_text("utf-8").lower()
            listed |= {licence[1], *(Path(file).name for file in re.findall("`(.+?)`", row))}
    assert {path.name for path in VENDOR.iterdir()} == listed
