"""The scripts of `<shirube-chat>` and `<shirube-inbox>`, for any server to send.

The sources in `static/` are ES modules. `script` joins them into one classic script, so that a page
needs one tag, and nobody needs a build step. To keep that simple, a module uses only these forms:

    import { a, b } from "./other.js";
    import styles from "./sheet.css";           // Its text.
    import library from "../vendor/name.js";    // A UMD file's exports.
    export function | async function | class | const name

Indentation and whole-line comments are left out, so no string may span lines.
"""

import functools
import json
import os
import re
from pathlib import Path
from typing import Literal

STATIC = Path(__file__).resolve().with_name("static")

_IMPORT = re.compile(r'^import (\{[^}]*\}|\w+) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|class|const) (\w+))", re.MULTILINE)
_COMMENT = re.compile(r"^\s*(?://[^\n]*|/\*.*?\*/)$", re.MULTILINE | re.DOTALL)
_SOURCE_MAP = re.compile(r"^//# sourceMappingURL=.*", re.MULTILINE)


def script(element: Literal["chat", "inbox"]) -> str:
    """The script that defines `<shirube-chat>` or `<shirube-inbox>`. It adds no global name."""
    return bundle(STATIC / element / "element.js")


@functools.cache
def bundle(entry: Path) -> str:
    """A module and all that it imports, as one classic script."""
    modules: dict[str, str] = {}
    _add_module(entry, modules)
    body = "".join(f"modules[{name}] = {value};\n" for name, value in modules.items())
    return f'(() => {{\n"use strict";\nconst modules = {{}};\n{body}}})();\n'


def _add_module(path: Path, modules: dict[str, str]) -> str:
    """Add a file's value to `modules`, after those of its imports, and return its key."""
    key = json.dumps(Path(os.path.relpath(path, STATIC)).as_posix())
    if key in modules:
        return key
    source = path.read_text("utf-8")
    if path.suffix == ".css":
        modules[key] = json.dumps(_compact(source).replace("\n", " "))
    elif path.parent.name == "vendor":
        source = _SOURCE_MAP.sub("", source)
        modules[key] = (
            f"((module, exports) => {{\n{source}\nreturn module.exports;\n}})({{}}, {{}})"
        )
    else:

        def link(found: re.Match[str]) -> str:
            imported = _add_module((path.parent / found[2]).resolve(), modules)
            return f"const {found[1]} = modules[{imported}];"

        exports = ", ".join(name for _, name in _EXPORT.findall(source))
        source = _compact(_EXPORT.sub(r"\1", _IMPORT.sub(link, source)))
        modules[key] = f"(() => {{\n{source}\nreturn {{ {exports} }};\n}})()"
    return key


def _compact(source: str) -> str:
    lines = (line.strip() for line in _COMMENT.sub("", source).splitlines())
    return "\n".join(filter(None, lines))
