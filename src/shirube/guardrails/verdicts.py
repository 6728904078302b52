"""What the built-in guardrails say when they change a text: what, by which rule, and the remedy."""

from collections.abc import Collection
from functools import lru_cache

from shirube.guardrails.custom import Stage
from shirube.guardrails.injection import Attempt
from shirube.guardrails.links import SIGNED_LINK
from shirube.guardrails.options import KINDS
from shirube.traces import Verdict

_SECRET_REASONS = {
    "secret": "Removed a secret.",
    SIGNED_LINK: "Replaced a signed link with a placeholder.",
}


def redactions(stage: Stage, kinds: Collection[str], tool: str | None) -> tuple[Verdict, ...]:
    """A verdict for each built-in guardrail that took some of `kinds` out of a text."""
    return _redactions(stage, frozenset((kind, _rule_of(kind)) for kind in kinds), tool)


@lru_cache(maxsize=256)
def _redactions(
    stage: Stage, found: frozenset[tuple[str, str]], tool: str | None
) -> tuple[Verdict, ...]:
    kinds = [kind for kind, _ in found]
    verdicts = []
    source = ["@tool(public=True)"] if tool else []
    if secrets := [kind for kind in _SECRET_REASONS if kind in kinds]:
        reason = " ".join(_SECRET_REASONS[kind] for kind in secrets)
        rule = rules_of([kind for kind in kinds if kind in secrets])
        option = " or ".join([*source, "Pii(public=[...])", "Security(secret_leak=False)"])
        verdicts.append(Verdict("secret_leak", stage, "redact", reason, False, tool, rule, option))
    if personal := sorted(kind for kind in kinds if kind not in secrets):
        reason, rule = f"Masked: {', '.join(personal)}.", rules_of(personal)
        option = " or ".join([*source, "Pii(public=[...])", *_switches(personal)])
        verdicts.append(Verdict("pii", stage, "redact", reason, False, tool, rule, option))
    return tuple(verdicts)


def partly_withheld(source: str, attempt: Attempt) -> Verdict:
    """The verdict on a middleware's text that has lost some lines."""
    reason = f"Part of the text from {source} was withheld. It holds {attempt.reason}."
    option = "Security(prompt_injection=False)"
    return Verdict(
        "prompt_injection", "tool", "redact", reason, tool=source, rule=attempt.rule, option=option
    )


def rules_of(kinds: Collection[str]) -> str:
    """The rules that found `kinds`."""
    return "; ".join(sorted(f"{kind}: {_rule_of(kind)}" for kind in kinds))


def _rule_of(kind: str) -> str:
    return getattr(kind, "rule", "") or "a value that was found before"


def _switches(kinds: Collection[str]) -> list[str]:
    """The settings that stop these kinds from being looked for."""
    theirs = [kind for kind in kinds if _rule_of(kind).startswith(("the detector", "its pattern"))]
    built_in = {str(kind): False for kind in kinds if kind in KINDS and kind not in theirs}
    switches = [f"Pii(kinds={built_in})"] if built_in else []
    return switches + ["a narrower detector or pattern"] * (len(built_in) < len(kinds))
