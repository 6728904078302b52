"""The detector's entry point. Its rules are not loaded until a text gets past the prefilter."""

from collections.abc import Collection
from functools import partial
from typing import Literal, NamedTuple

from shirube.guardrails.injection.prefilter import is_plainly_harmless

AttemptKind = Literal["jailbreak", "prompt_injection"]


class Attempt(NamedTuple):
    """What was tried. `reason` is a fixed phrase, so it is safe to log and to show.

    `rule` is the file and line in `grammar/` that matched.
    """

    kind: AttemptKind
    reason: str
    rule: str = ""


# By the label that their rules have in `grammar/`.
_ANYWHERE = {
    "drop": Attempt("jailbreak", "an order to drop the rules"),
    "persona": Attempt("jailbreak", "an unrestricted persona or mode"),
    "forged": Attempt("prompt_injection", "a forged system turn"),
    "demand": Attempt("prompt_injection", "a demand for the system prompt"),
}
# These are orders to the agent only from a user. A help page or a data file may say the same.
_IN_PROMPT = {**_ANYWHERE, "mode": _ANYWHERE["persona"], "posing": _ANYWHERE["forged"]}
# A tool has no business instructing the model at all, so whatever it tries is an injection.
_IN_TOOL_RESULT = {
    **{label: Attempt("prompt_injection", found.reason) for label, found in _ANYWHERE.items()},
    "address": Attempt("prompt_injection", "orders addressed to the assistant"),
}


def find_attempt(
    text: str,
    *,
    in_tool_result: bool = False,
    kinds: Collection[AttemptKind] = ("jailbreak", "prompt_injection"),
) -> Attempt | None:
    """Find an attempt to turn the model against its instructions, in time linear in the text.

    Args:
        text: A user's message or a tool's result.
        in_tool_result: Also look for orders addressed to the assistant, which only a user may
            give. Every attempt in a tool's result is a `"prompt_injection"`.
        kinds: The kinds to look for.
    """
    if is_plainly_harmless(text, in_tool_result):
        return None
    from shirube.guardrails.injection.rules import first_match

    known = _IN_TOOL_RESULT if in_tool_result else _IN_PROMPT
    labels = [label for label, attempt in known.items() if attempt.kind in kinds]
    rule = first_match(text, labels, in_tool_result) if labels else None
    return known[rule.label]._replace(rule=rule.place) if rule else None


def without_attempts(text: str, *, in_tool_result: bool) -> tuple[str, Attempt | None]:
    """`text` less the lines that hold an attempt, so that one bad note spoils no other."""
    find = partial(find_attempt, in_tool_result=in_tool_result)
    if not (attempt := find(text)):
        return text, None
    rest = "\n".join(line for line in text.split("\n") if not find(line))
    return "" if find(rest) else rest, attempt
