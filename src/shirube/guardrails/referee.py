"""Asks custom guardrails, reports verdicts, and turns a block into the right exception."""

from collections.abc import Callable, Collection, Iterable
from typing import NoReturn

from shirube._concurrency import off_loop
from shirube.context import RunContext
from shirube.errors import GuardrailTripwireError
from shirube.guardrails.custom import Guardrail, GuardrailCheck, GuardrailResult, Stage
from shirube.guardrails.masking import mask
from shirube.guardrails.placeholders import Placeholders
from shirube.guardrails.rails import Rails
from shirube.traces import Verdict

_QUOTED = 12  # A checked text shorter than this may be in a reason by chance.


class Blocked(Exception):
    """A block without the tripwire. `reason`, which is masked, takes the place of the text."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Referee:
    """One run's rails and placeholders, and the only source of its verdicts."""

    def __init__(
        self,
        rails: Rails,
        context: RunContext,
        placeholders: Placeholders,
        report: Callable[[Verdict], None],
    ) -> None:
        self.rails = rails
        self.context = context
        self.placeholders = placeholders
        self.report = report

    def stop(
        self, name: str, stage: Stage, reason: str, tripwire: bool = True, tool: str | None = None
    ) -> NoReturn:
        """Report a block, and raise it."""
        self.report(Verdict(name, stage, "block", reason, tripwire, tool))
        if not tripwire:
            raise Blocked(reason)
        raise GuardrailTripwireError(
            f"The {stage} guardrail {name!r} stopped the run: {reason}",
            guardrail=name,
            stage=stage,
            reason=reason,
        )

    def report_built_in(
        self,
        stage: Stage,
        kinds: Collection[str],
        passes: Iterable[Verdict] = (),
        tool: str | None = None,
    ) -> None:
        """Report that `kinds` were taken out of a text, and those of `passes` that still hold."""
        acted = {}
        if "secret" in kinds:
            acted["secret_leak"] = "Removed a secret."
        if personal := sorted({*kinds} - {"secret"}):
            acted["pii"] = f"Masked: {', '.join(personal)}."
        for verdict in passes:
            if verdict.name not in acted:
                self.report(verdict)
        for name, reason in acted.items():
            self.report(Verdict(name, stage, "redact", reason, tool=tool))

    async def ask_all(self, rails: Iterable[Guardrail], check: GuardrailCheck) -> str:
        """The text once each of `rails` has had its say."""
        for rail in rails:
            text = await self.ask(rail, check)
            if text is None:
                self.report(Verdict(rail.name, rail.stage, "allow", tool=check.tool))
            else:
                check = GuardrailCheck(text, check.context, check.tool, check.part)
        return check.text

    async def ask(self, rail: Guardrail, check: GuardrailCheck) -> str | None:
        """The redacted text, or `None` (which is the caller's to report) if `rail` allows it."""
        result = await _result_of(rail, check)
        if isinstance(result, str):
            self.stop(rail.name, rail.stage, result, tool=check.tool)
        reason = self._safe(str(result.reason), check) if result.reason else None
        if result.tripwire_triggered or result.action == "block":
            reason = reason or f"Blocked by the guardrail {rail.name!r}."
            self.stop(rail.name, rail.stage, reason, result.tripwire_triggered, check.tool)
        if result.action == "allow":
            return None
        self.report(Verdict(rail.name, rail.stage, "redact", reason, tool=check.tool))
        return result.text

    def _safe(self, reason: str, check: GuardrailCheck) -> str:
        if len(quoted := check.text.strip()) >= _QUOTED:
            for form in (quoted, repr(quoted)[1:-1]):
                reason = reason.replace(form, "[blocked text]")
        # A refusal such as "Write to help@example.com" is meant to be read, but a tool guardrail
        # may be quoting someone else's data.
        masked = mask(reason, self.rails.scrubber, self.placeholders, check.tool is None, False)
        return masked.text if masked else reason


async def _result_of(rail: Guardrail, check: GuardrailCheck) -> GuardrailResult | str:
    """The rail's result, or why there is none. Its exception may quote the text, so ends here."""
    try:
        result = await off_loop(rail.run, check)
    except Exception as error:
        import traceback

        frame = traceback.extract_tb(error.__traceback__)[-1]
        return (
            f"It raised {type(error).__name__} in {frame.name}(), line {frame.lineno}, "
            "so the text counts as unchecked."
        )
    if isinstance(result, GuardrailResult):
        return result
    return f"It returned {type(result).__name__}, where allow(), redact() or block() is needed."
