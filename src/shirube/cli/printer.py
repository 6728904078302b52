"""One turn of an agent, as its user sees it: text, tool calls, handoffs and questions."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

from shirube import events
from shirube._concurrency import run_blocking
from shirube.agent import Agent, RunStream
from shirube.approvals import ApprovalRequest, Approver, Decision
from shirube.cli import output, reading
from shirube.cli.options import Approval
from shirube.cli.stopping import cancel_on_sigterm
from shirube.cli.text import as_json, count, dollars, duration, escaped, fields, line
from shirube.errors import ConfigError
from shirube.results import RunResult

_GLIMPSE = 160
_MARKS = {"ok": "✓", "pending": "…"}


def approval_mode(given: Approval | None, agent: Agent[Any]) -> Approval:
    if given is Approval.ASK and not reading.can_ask():
        raise ConfigError("--approval ask needs a terminal. Use --approval defer or deny.")
    if given is Approval.DEFER and not agent.store.persistent:
        raise ConfigError('--approval defer needs an agent with a store, as in store="agent.db".')
    unattended = Approval.DEFER if agent.store.persistent else Approval.DENY
    return given or (Approval.ASK if reading.can_ask() else unattended)


def _call_text(request: ApprovalRequest) -> str:
    """A call as its approver must see it: whole, with real values, and with nothing invisible."""
    return f"{line(request.tool)} {as_json(request.to_dict()['arguments'])}"


class RunPrinter:
    """Text streams only to a terminal. A pipe could not give back text that a retry withdraws,
    so it gets the answer alone, at the end.

    Attributes:
        calls: The tool calls that have ended.
    """

    def __init__(
        self, agent: Agent[Any], approval: Approval, *, quiet: bool = False, silent: bool = False
    ) -> None:
        """`quiet` leaves out the progress, and `silent` the answer."""
        self._stored, self._approval = agent.store.persistent, approval
        self._quiet, self._silent = quiet, silent
        self._streams = sys.stdout.isatty() and not silent
        self._mid_line = False
        self._terminal = asyncio.Lock()  # Nothing is printed over a question.
        self._running: dict[str, str] = {}
        self.calls: list[events.ToolCompleted] = []

    def take(self, start: Callable[[Approver | None], RunStream]) -> RunResult[Any]:
        """Show the stream that `start` makes. Ctrl-C winds the run up, and is then raised."""
        approvers: dict[Approval, Approver] = {Approval.ASK: self._ask, Approval.DEFER: "defer"}
        try:
            with output.prints_aside():
                result = run_blocking(self._follow(start(approvers.get(self._approval))))
        except KeyboardInterrupt:
            self._mid_line = self._streams  # The terminal has echoed ^C.
            self._end_line()
            running = line(", ".join(dict.fromkeys(self._running.values())))
            output.note(f"Stopped.{running and f' May still take effect: {running}.'}", "yellow")
            raise
        finally:
            self._end_line()
        if not (self._streams or self._silent):
            output.write(escaped(result.output).removesuffix("\n") + "\n")
        self._sum_up(result)
        return result

    def confirms(self, request: ApprovalRequest) -> bool:
        """Ask the user at the terminal whether a call that they asked for should run."""
        output.note(f"? {_call_text(request)}\n  {line(request.reason)}", "yellow")
        return run_blocking(reading.ask("  Go ahead? [y]es or [N]o: ")) in ("y", "yes")

    async def _follow(self, stream: RunStream) -> RunResult[Any]:
        with cancel_on_sigterm():
            async with stream:
                async for event in stream:
                    async with self._terminal:
                        self._show(event)
        assert isinstance(event, events.RunCompleted)
        return event.result

    def _show(self, event: events.Event) -> None:
        match event:
            case events.TextStreamed(delta) if self._streams and (text := escaped(delta)):
                output.write(text)
                self._mid_line = not text.endswith("\n")
            case events.TextReset(reason) if self._streams:
                self._end_line()
                output.note(f"↺ The text above is withdrawn ({line(reason)}).", "yellow")
            case events.ModelCalled():
                self._end_line()
            case events.ToolStarted(name, call_id, arguments):
                self._running[call_id] = name
                self._progress(f"→ {line(name, _GLIMPSE)} {line(arguments, _GLIMPSE)}")
            case events.ToolCompleted(name, call_id, result, status):
                self._running.pop(call_id, None)
                self.calls.append(event)
                said = {"ok": result, "pending": "awaits approval"}.get(
                    status, f"{status} {result}"
                )
                mark = _MARKS.get(status, "✗")
                self._progress(f"{mark} {line(name, _GLIMPSE)} {line(said, _GLIMPSE)}")
            case events.HandoffStarted(giver, taker):
                self._progress(f"⇒ {line(giver)} hands off to {line(taker)}")
            case events.GuardrailTriggered(name, stage, action):
                self._progress(f"! guardrail {line(name)}: {action} {stage}")

    async def _ask(self, request: ApprovalRequest) -> Decision:
        answers: dict[str, Decision] = {"y": True, "yes": True, "n": False, "no": False, "": False}
        question = "Allow it? [y]es or [N]o: "
        if self._stored:
            answers |= {"l": "defer", "later": "defer"}
            question = "Allow it? [y]es, [N]o or [l]ater: "
        async with self._terminal:
            self._running.pop(request.call_id, None)
            self._end_line()
            output.note(f"? {_call_text(request)}\n  {line(request.reason)}", "yellow")
            answer = None
            while answer not in answers:
                answer = await reading.ask(f"  {question}")
        if answers[answer] is True:
            self._running[request.call_id] = request.tool
        return answers[answer]

    def _sum_up(self, result: RunResult[Any]) -> None:
        for citation in result.citations:
            passage, lacking = citation.passage, ", ".join(citation.problems)
            where = fields(passage.source, passage.heading, passage.url) if passage else "unknown"
            self._progress(fields(f"{citation.marker} {where}", lacking and f"lacks {lacking}"))
        cost = result.cost_usd
        summary = fields(
            count(result.turns, "turn"),
            count(result.usage.total_tokens, "token"),
            cost and dollars(cost),
            duration(result.duration_ms),
            self._stored and result.run_id,
        )
        self._progress(summary)

    def _progress(self, text: str) -> None:
        if not self._quiet:
            self._end_line()
            output.note(text, "dim")

    def _end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            output.write("\n")
