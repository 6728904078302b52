"""Cases from YAML files. Each fault is reported with its file and line."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shirube._options import refuse_unknown
from shirube.errors import ConfigError
from shirube.evals import checks
from shirube.evals.case import Case, Decide, SimulatedUser
from shirube.evals.checks import Called, Check
from shirube.evals.files import read_text
from shirube.evals.judge import judged
from shirube.evals.matching import BOOLEANS
from shirube.evals.stubs import check_entry, entries_of
from shirube.evals.yaml_tree import Node, Unreadable, parse

MAX_BYTES = 10_000_000

_FIELDS = ("name", "turns", "tools", "expect", "user", "approve", "user_id", "metadata", "notes")
_OPTIONS = {"called": ("arguments", "times"), "not_called": ("arguments",), "judged": ("model",)}


def load_cases(given: str | os.PathLike[str]) -> list[Case]:
    path = Path(given)
    files = [*_files_in(path)] if path.is_dir() else [path]
    cases: list[Case] = []
    places: dict[str, str] = {}
    for file in files:
        try:
            documents = parse(read_text(file, MAX_BYTES))
            nodes = [node for document in documents for node in document.items()]
            for node in nodes:
                case = _case(node, file.stem if len(nodes) == 1 else None)
                if case.name in places:
                    node.fail(f"the case at {places[case.name]} is also named {case.name!r}.")
                places[case.name] = f"{file}, line {node.line}"
                cases.append(case)
        except Unreadable as error:
            raise ConfigError(f"{file}, line {error.line}: {error}") from None
    if not cases:
        raise ConfigError(f"There are no cases in {path}. They go in .yaml or .yml files.")
    return cases


def _files_in(folder: Path) -> Iterator[Path]:
    for file in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if file.suffix.lower() in (".yaml", ".yml") and not (hidden or file.is_dir()):
            yield file


@contextmanager
def _at(node: Node) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        node.fail(str(error))


def _fields(node: Node, what: str, known: Collection[str]) -> dict[str, Node]:
    fields = node.fields(what)
    for name, value in fields.items():
        # A list or a mapping usually begins on the line after its name.
        line = value.line if isinstance(value.content, str) else max(node.line, value.line - 1)
        with _at(Node("", line)):
            refuse_unknown(what, [name], known)
    return fields


def _case(node: Node, default_name: str | None) -> Case:
    readers: dict[str, Callable[[Node], Any]] = {
        "name": lambda name: name.text("A name"),
        "turns": lambda turns: [*map(_turn, turns.items())],
        "tools": lambda tools: {k: _stub(k, v) for k, v in tools.fields("tools").items()},
        "expect": lambda expect: [*map(_check, expect.items())],
        "user": _user,
        "approve": _approve,
        "user_id": lambda user_id: user_id.text("user_id"),
        "metadata": lambda metadata: _values(metadata, "metadata"),
        "notes": lambda notes: [note.text("A note") for note in notes.items()],
    }
    fields = _fields(node, "A case", _FIELDS)
    options = {name: readers[name](each) for name, each in fields.items() if not each.is_empty}
    if options.setdefault("name", default_name) is None:
        node.fail("this case needs a `name`, since the file has several.")
    with _at(node):
        return Case(**options)


def _turn(node: Node) -> str | Decide:
    if isinstance(node.content, dict) and [*node.content] in (["approve"], ["deny"]):
        [(verb, tool)] = node.content.items()
        return Decide(tool.text("A tool's name"), approved=verb == "approve")
    text = node.text("A turn")
    if not text.strip():
        node.fail("this turn is empty.")
    if text.startswith("-") and text[1:2].isalpha() and not node.quoted:
        node.fail("put a space after the dash that begins a turn, or quotes around the text.")
    return text


def _stub(tool: str, node: Node) -> Any:
    stub = node.value()
    if isinstance(stub, dict) and stub.keys() == {"arguments", "result"}:
        node.fail("begin each entry of `arguments` and `result` with `- `.")
    for entry, place in zip(entries_of(stub) or (), node.items(), strict=False):
        with _at(place):
            check_entry(tool, entry)
    return stub


def _user(node: Node) -> SimulatedUser:
    if isinstance(node.content, str):
        node.fail("`user` is a simulated user, with a `goal`. For an id, write `user_id`.")
    fields = _fields(node, "A simulated user", ("goal", "persona", "model", "max_turns"))
    options: dict[str, Any] = {
        k: _number(v) if k == "max_turns" else v.text(k) for k, v in fields.items()
    }
    with _at(node):
        return SimulatedUser(**{"goal": "", **options})


def _approve(node: Node) -> Any:
    if not isinstance(node.content, dict):
        return _decision(node)
    return {
        tool: _stub(tool, rule) if isinstance(rule.content, list) else _decision(rule)
        for tool, rule in node.content.items()
    }


def _decision(node: Node) -> bool | str:
    word = node.text("A decision").lower()
    if word not in (*BOOLEANS, "defer"):
        node.fail(f"a request is decided by true, false or defer, not {word!r}.")
    return BOOLEANS.get(word, word)


def _check(node: Node) -> Check:
    if node.content in ("escalated", "handed_off", "cites"):
        node = Node({str(node.content): Node("true", node.line)}, node.line)
    fields = node.fields("A check")
    kinds = [name for name in fields if name in _READERS]
    if len(kinds) > 1:
        fields[kinds[1]].fail("each check is an item of its own. Begin this one with `- `.")
    if not kinds:
        _fields(node, "A check", _READERS)
        node.fail("this check is empty.")
    [kind] = kinds
    _fields(node, f"`{kind}`", (kind, *_OPTIONS.get(kind, ())))
    with _at(fields[kind]):
        return _READERS[kind](fields[kind], fields)


def _called(node: Node, fields: dict[str, Node]) -> Called:
    name = node.content
    if not (isinstance(name, str) and re.fullmatch(r"[\w-]+", name, re.ASCII)):
        node.fail("give one tool's name here, and its arguments under `arguments`.")
    arguments = _values(fields["arguments"], "arguments") if "arguments" in fields else {}
    check = Called(name, arguments)
    return check.times(_number(fields["times"])) if "times" in fields else check


def _in_order(node: Node, _: object) -> Check:
    calls: list[Any] = [
        _called(each, {}) if isinstance(each.content, str) else _check(each)
        for each in node.items()
    ]
    return checks.in_order(*calls)


def _sought(node: Node) -> str | re.Pattern[str]:
    if not (isinstance(node.content, dict) and [*node.content] == ["pattern"]):
        return node.text("What is said")
    try:
        return re.compile(node.content["pattern"].text("A pattern"))
    except re.error as error:
        node.fail(f"this is not a regular expression: {error}.")


def _name_or_boolean(node: Node) -> Any:
    text = node.text("This")
    return text if node.quoted else BOOLEANS.get(text.lower(), text)


def _boolean(node: Node) -> bool:
    if (word := node.text("This").lower()) not in BOOLEANS:
        node.fail(f"write true or false, not {word!r}.")
    return BOOLEANS[word]


def _number(node: Node) -> Any:
    """Where only a number makes sense, quotes around it do no harm."""
    return Node(node.content, node.line).value()


def _cites(node: Node, _: object) -> Check:
    source = _name_or_boolean(node)
    return checks.cites(None if source is True else source)


def _values(node: Node, what: str) -> dict[str, Any]:
    return {name: each.value() for name, each in node.fields(what).items()}


_READERS: dict[str, Callable[[Node, dict[str, Node]], Check]] = {
    "called": _called,
    "not_called": lambda node, fields: _called(node, fields).times(0),
    "in_order": _in_order,
    "says": lambda node, _: checks.says(_sought(node)),
    "never_says": lambda node, _: checks.never_says(_sought(node)),
    "handed_off": lambda node, _: checks.handed_off(_name_or_boolean(node)),
    "escalated": lambda node, _: checks.escalated(_boolean(node)),
    "cites": _cites,
    "outputs": lambda node, _: checks.outputs(node.value()),
    "max_turns": lambda node, _: checks.max_turns(_number(node)),
    "max_cost_usd": lambda node, _: checks.max_cost_usd(_number(node)),
    "judged": lambda node, fields: judged(
        node.text("A criterion"), model=fields["model"].text("model") if "model" in fields else None
    ),
}
