"""A case as YAML that `load` reads back the same."""

import sys
from collections.abc import Mapping
from typing import Any, NoReturn

import yaml

from shirube.errors import ConfigError
from shirube.evals.case import Case, Decide
from shirube.evals.checks import Check
from shirube.evals.matching import Spelled, plain
from shirube.evals.yaml_tree import Node


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None
        odd_start = not text[:1].isascii() and not text[:1].isalnum()
        odd_break = any(each in text for each in "\x85\u2028\u2029")
        if odd_start or odd_break or text[:1] == "-" or Node(text, 0).value() != text:
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_spelled(self, number: Spelled) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:float", number.text)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Spelled, _Dumper.represent_spelled)


def to_yaml(case: Case) -> str:
    def refuse(what: str) -> NoReturn:
        raise ConfigError(
            f"Case {case.name!r} has {what}, which YAML cannot hold. Keep it in Python."
        )

    def turn(said: Any) -> Any:
        if isinstance(said, Decide):
            return {"approve" if said.approved else "deny": said.tool}
        return said if isinstance(said, str) else refuse("a turn with a file")

    def check(each: Any) -> dict[str, Any]:
        data = each.to_dict() if isinstance(each, Check) else refuse("a function as a check")
        return data if isinstance(data.get("model", ""), str) else refuse("a provider")

    if any(callable(stub) or isinstance(stub, Exception) for stub in case.tools.values()):
        refuse("a function or an exception as a stub")
    if callable(case.approve):
        refuse("a function that approves")
    user: Mapping[str, Any] = {}
    if case.user:
        if not isinstance(case.user.model, str | None):
            refuse("a provider")
        names = ("goal", "persona", "model", "max_turns")
        user = {name: value for name in names if (value := getattr(case.user, name))}
    fields = {
        "name": case.name,
        "notes": list(case.notes),
        "user_id": case.user_id,
        "metadata": case.metadata,
        "turns": [*map(turn, case.turns)],
        "user": user,
        "approve": case.approve,
        "expect": [*map(check, case.expect)],
        "tools": case.tools,
    }
    data = plain({name: value for name, value in fields.items() if value or value is False})
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
