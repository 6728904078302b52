"""Builds the manual into site/, and fails on any fault. Run it from the root of the clone.

Zensical's strict mode fails on a broken link or reference. It passes a page that the navigation
lacks, an entry with no page, a link to a folder and a docstring that cannot be parsed, so those are
checked here.
"""

import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from markdown_it import MarkdownIt


def pages_in(nav):
    for entry in nav.values() if isinstance(nav, dict) else nav:
        yield from [entry] if isinstance(entry, str) else pages_in(entry)


def navigation_faults():
    listed = set(pages_in(yaml.safe_load(Path("mkdocs.yml").read_text("utf-8"))["nav"]))
    present = {path.relative_to("docs").as_posix() for path in Path("docs").rglob("*.md")}
    return [
        *(f"docs/{page} is not in the nav of mkdocs.yml." for page in sorted(present - listed)),
        *(f"mkdocs.yml lists {page}, which is not in docs/." for page in sorted(listed - present)),
    ]


def link_faults():
    return [
        f"{page} links to {url.path}, which is not a file."
        for page in sorted(Path("docs").rglob("*.md"))
        for block in MarkdownIt().enable("table").parse(page.read_text("utf-8"))
        for token in block.children or ()
        if (url := urlsplit(token.attrs.get("href", ""))).path
        and not url.scheme
        and not (page.parent / url.path).is_file()
    ]


def build_faults():
    # Without --clean, a page that is cached would not repeat its warnings.
    command = [sys.executable, "-m", "zensical", "build", "--strict", "--clean"]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    faults = [line for line in done.stderr.splitlines() if line != "No issues found"]
    return faults + [f"Zensical exited with {done.returncode}."] * bool(done.returncode)


if __name__ == "__main__":
    sys.exit("\n".join(navigation_faults() + link_faults() + build_faults()) or 0)
