"""Answers a trial's tool calls and decides its requests. Only here can a real tool be let run."""

from collections.abc import Collection, Mapping
from contextvars import ContextVar
from typing import Any

from shirube._concurrency import off_loop
from shirube.approvals import ApprovalRequest, Decision
from shirube.context import RunContext
from shirube.errors import OutcomeUnknownError, ToolError
from shirube.evals.case import Case
from shirube.evals.checks import NotGraded
from shirube.evals.matching import plain
from shirube.evals.stubs import Entries, entries_of, keywords_for
from shirube.evals.trial import Call, Failure, Trial, signature
from shirube.middleware.types import ToolHandler, ToolInvocation

UNKNOWN = "Outcome unknown: "
_MOST_LISTED = 5

current: ContextVar["ToolCalls"] = ContextVar("shirube_trial_tools")


async def wrap_tool(ctx: RunContext, call: ToolInvocation, next: ToolHandler) -> Any:
    """The outermost middleware of every agent in a trial."""
    return await current.get().answer(ctx, call, next)


class ToolCalls:
    """One trial's calls. Each is added to the trial once, when it is answered or held."""

    def __init__(self, case: Case, trial: Trial, live: Collection[str]) -> None:
        self._case, self._trial, self._live = case, trial, live
        self._entries = Entries()
        self._held: dict[str, Call] = {}

    async def answer(self, ctx: RunContext, invocation: ToolInvocation, next: ToolHandler) -> Any:
        tool = invocation.tool
        call = self._add(tool.name, invocation.arguments)
        call.nested = ctx.run.nested
        try:
            if tool.name in self._case.tools:
                value = await self._stubbed(call, invocation.arguments, ctx)
            # To consult an agent changes nothing, since each of its own calls comes here too.
            elif tool.read_only or tool.name in self._live or tool._agent:
                value = await next(invocation)
            else:
                raise self._refuse(call, f"a stub for {tool.name}, or its name in live=")
        except Exception as error:
            if call.status == "ok":
                call.status, call.result = "error", str(error)
            raise
        call.result = _kept(value)
        return value

    async def resolve(self, request: ApprovalRequest) -> Any:
        """An external tool's result. Raises `ToolError` if the case has none."""
        call = self._add(request.tool, request.arguments)
        if request.tool not in self._case.tools:
            raise self._refuse(call, f"a stub for {request.tool}, which is external")
        try:
            value = await self._stubbed(call, request.arguments, None)
        except Exception as error:
            if call.status == "refused":
                raise
            call.status, value = "error", {"error": str(error)}
        call.result = _kept(value)
        return value

    async def decide(self, request: ApprovalRequest) -> Decision:
        rule: Any = self._case.approve
        if callable(rule):
            try:
                rule = await off_loop(rule, request)
            except Exception as error:
                self._trial.error = f"The case's approve= raised {error!r}."
                rule = False
            rule = rule if rule == "defer" else rule is True
        elif isinstance(rule, Mapping):
            rule = rule.get(request.tool)
            if entries := entries_of(rule):
                rule = (self._entries.take(entries, plain(request.arguments)) or {}).get("result")
        if rule is None:
            rule = request.tool in self._case.tools or request.tool not in self._live
        if rule is not True:
            call = self._held[request.id] = self._add(request.tool, request.arguments)
            call.status = "pending" if rule == "defer" else "denied"
        decision: Decision = rule
        return decision

    def close(self, request: ApprovalRequest, approved: bool) -> None:
        """A request that was left pending is decided. If it is approved, its call comes again."""
        if call := self._held.pop(request.id, None):
            call.status = "denied"
            if approved:
                self._trial.steps[:] = [step for step in self._trial.steps if step is not call]

    def _add(self, name: str, arguments: Mapping[str, Any]) -> Call:
        self._trial.steps.append(call := Call(name, plain(arguments)))
        return call

    async def _stubbed(
        self, call: Call, arguments: Mapping[str, Any], ctx: RunContext | None
    ) -> Any:
        stub = self._case.tools[call.name]
        if isinstance(stub, Exception):
            raise stub
        if callable(stub):
            try:
                keywords = keywords_for(call.name, stub, arguments, ctx)
            except NotGraded as error:
                self._trial.error = str(error)
                raise
            return await off_loop(lambda: stub(**keywords))
        if not (entries := entries_of(stub)):
            return stub
        entry = self._entries.take(entries, call.arguments)
        if entry is None:
            known = dict.fromkeys(signature(call.name, e.get("arguments", {})) for e in entries)
            more = ["…"] if len(known) > _MOST_LISTED else []
            raise self._refuse(call, " or ".join([*[*known][:_MOST_LISTED], *more]))
        if "result" in entry:
            return entry["result"]
        if (problem := str(entry["error"])).startswith(UNKNOWN):
            raise OutcomeUnknownError(problem.removeprefix(UNKNOWN))
        raise ToolError(problem, tool=call.name)

    def _refuse(self, call: Call, expected: str) -> ToolError:
        self._trial.failures.append(Failure(expected, f"{call}, which was not run"))
        call.status = "refused"
        return ToolError("Not run: this call is not available.", tool=call.name)


def _kept(value: Any) -> Any:
    """A real tool may return anything, and no result may fail its call by being looked at."""
    try:
        return plain(value)
    except (ValueError, RecursionError):
        return type(value).__name__
