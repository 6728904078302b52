"""What the built-in guardrails change in text that nobody wrote for them.

    python benchmarks/real_text.py {tune,report} FOLDER... [--sample 100]

Each FOLDER holds installed packages, as site-packages, node_modules and /usr/share/doc do. A hash
of its name puts a package in one half. Each file is passed as a tool's result and as an answer.
The sample is for reading: the script cannot tell real personal data from what only looks like it.
"""

import argparse
import gzip
import hashlib
import random
import re
from collections import Counter
from pathlib import Path

from guardrails import finish, new_screen

from shirube.guardrails.placeholders import find_placeholders
from shirube.guardrails.runner import Blocked

SOURCE = {".py", ".js", ".mjs", ".ts", ".pm", ".pl", ".c", ".h", ".rs", ".go", ".sh", ".tcl"}
FILE_CHARS = 40_000  # The most that a tool's result has by default.
PACKAGE_CHARS = 100_000  # Of each sort of file, so that no package outweighs the rest.
SORT_CHARS = {"source": 6_000_000, "readme": 3_000_000, "changelog": 2_000_000}


def digest(text):
    return hashlib.sha256(text.encode(errors="replace")).digest()


def sort_of(path):
    name = path.name.lower()
    if path.suffix in SOURCE:
        return None if ".min." in name else "source"
    if "debian" in name:  # A packager signs each entry, and those addresses would flatter us.
        return None
    if name.startswith(("readme", "metadata")):
        return "readme"
    return "changelog" if name.startswith(("change", "history", "news")) else None


def files(folders, half):
    """The name, sort and text of each file in `half`, in an order that their names decide."""
    listed = [
        (str(path.relative_to(folder)), sort, path)
        for folder in folders
        for path in folder.rglob("*")
        if (sort := sort_of(path)) and path.is_file()
    ]
    taken, seen = Counter(), set()
    for name, sort, path in sorted(listed, key=lambda file: digest(file[0])):
        package = re.split(r"[-_./]", name.lower().lstrip("_@"))[0]
        if package == "shirube" or digest(package)[0] % 2 != (half == "report"):
            continue
        if taken[sort] >= SORT_CHARS[sort] or taken[package, sort] >= PACKAGE_CHARS:
            continue
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            text = file.read(FILE_CHARS).decode(errors="replace")
        if text not in seen:
            seen.add(text)
            taken.update({sort: len(text), (package, sort): len(text)})
            yield name, sort, text


def changes(masked, screen):
    """Each change as its kind, what tells it from others, and its place in the text."""
    spans = [*find_placeholders(masked)]
    spans += [(*found.span(), "") for found in re.finditer(r"\[REDACTED\]", masked)]
    for start, end, name in spans:
        value = screen.placeholders.entries[name].value if name else "REDACTED"
        before, after = masked[max(0, start - 50) : start], masked[end : end + 25]
        line = " ".join(f"{before}⟦{value}⟧{after}".split())
        yield name[1:-14].lower() or "secret", value if name else before[-20:], line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=["tune", "report"])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--sample", type=int, default=100)
    options = parser.parse_args()

    sizes, found, withheld = Counter(), [], []
    for name, sort, text in files(options.folders, options.half):
        sizes.update({"files": 1, sort: len(text)})
        as_result, as_answer = new_screen(), new_screen()
        here = [*changes(finish(as_answer.answer(text)).masked, as_answer)]
        try:
            here += changes(finish(as_result.result("read", text)), as_result)
        except Blocked as blocked:
            withheld.append(f"{name}: {blocked.reason}")
        # A value counts once for each file, however often it is there.
        distinct = {value: (sort, kind, name, line) for kind, value, line in here}
        found += distinct.values()

    print(f"Read: {dict(sizes)}")
    print(f"{len(found)} changes: {dict(sorted(Counter(row[:2] for row in found).items()))}")
    print(f"{len(withheld)} files withheld", *withheld, sep="\n  ")
    for row in sorted(random.Random(0).sample(found, min(options.sample, len(found)))):
        print(*row, sep=" | ")


if __name__ == "__main__":
    main()
