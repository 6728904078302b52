"""Splits a docstring into what it says of each parameter, and everything else."""

import re
from collections.abc import Collection

_HEADING = re.compile(r"(?:Args|Arguments|Parameters|Params|Keyword Args|Attributes):?")
# The first line of a parameter's entry, in the Google, NumPy, reST and Epydoc styles.
_ENTRY = re.compile(r"(?:[:@](?:param|type|arg) (?:[^:]+ )?)?(\w+) ?(?:\(.*?\))? ?(?::|$)")


def read_docstring(docstring: str, parameters: Collection[str]) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's. Any line may be an instruction, so none is lost."""
    if "\n" not in docstring:
        return docstring, {}
    import docstring_parser

    described = {
        each.arg_name: each.description or ""
        for each in docstring_parser.parse(docstring).params
        if each.description or each.arg_name in parameters
    }
    return _without_entries(docstring, described) if described else docstring.strip(), described


def _without_entries(docstring: str, names: Collection[str]) -> str:
    kept: list[str] = []
    listing = False  # Whether the line is under a heading such as "Args:".
    entry_indent: int | None = None
    for line in docstring.splitlines():
        text, indent = line.strip(), len(line) - len(line.lstrip())
        if not text:
            kept.append("")
            continue
        if entry_indent is not None and indent > entry_indent:
            continue
        entry_indent, entry = None, _ENTRY.match(text)
        if _HEADING.fullmatch(text):
            listing = True
        elif entry and entry[1] in names and (listing or text[0] in ":@"):
            entry_indent = indent
        elif not (listing and set(text) == {"-"}):
            listing = False
            kept.append(line)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip()
