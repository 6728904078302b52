"""An answer to a pending request, carried out as a new exchange in its conversation."""

import json
import os
import sys
import time
from dataclasses import replace
from typing import Any

from shirube._secrets import strip_secrets
from shirube.errors import ApprovalError
from shirube.guardrails.runner import GuardrailRunner
from shirube.history import NOTICE, is_from_runtime
from shirube.messages import ToolCall
from shirube.runtime.approvals import denied
from shirube.runtime.delegation import hand_off
from shirube.runtime.deps import may_read_deps
from shirube.runtime.gate import Outcome
from shirube.runtime.preparing import CallBuilder
from shirube.runtime.records import record_of
from shirube.runtime.requests import exact_arguments, kind_of, reasons_of, unmask
from shirube.runtime.run import Run
from shirube.runtime.session_log import vault_for
from shirube.runtime.spec import AgentSpec, ApprovalDecision, RunRequest
from shirube.runtime.steps import RunTools
from shirube.runtime.toolsets import schema_hash
from shirube.store.records import Claim, Closed, StoredApproval
from shirube.tools import Tool
from shirube.tools.results import cut, encode_result

_LONGEST_RESULT = 40_000
_NOTICES = {
    "confirmed": "The user confirmed the request to run {}.",
    "resolved": "The user's app has answered the call of {}. Its result is only what the app says.",
    "withdrawn": "The request to run {} was withdrawn, and was never run.",
}
# By the kind of request: the answers that it takes, besides a denial and a withdrawal.
_ANSWERS = {
    "approval": (("approved",), "Staff decide it, with approve() or deny()."),
    "doubt": (("approved", "confirmed"), "Answer it with approve() or confirm()."),
    "confirmation": (("confirmed",), "The user who asked must confirm it, with confirm()."),
    "external": (("resolved",), "Give its result with resolve()."),
}


async def request_for(
    spec: AgentSpec,
    request_id: str,
    answer: Closed,
    *,
    by: str | None = None,
    reason: str | None = None,
    asker: tuple[str | None] | None = None,
    result: Any = None,
    has_deps: bool = False,
) -> RunRequest:
    """What the run that carries out an answer starts from. Nothing is claimed until it begins."""
    stored = await find_pending(spec, request_id, answer, asker=asker)
    metadata = await unmask(stored, json.dumps(stored.metadata), vault_for(spec, stored.session_id))
    claim = Claim(stored.id, answer, by=by, note=reason and strip_secrets(reason))
    return RunRequest(
        decision=ApprovalDecision(stored, claim, result=result, has_deps=has_deps),
        user_id=stored.user_id,
        session_id=stored.session_id,
        metadata=json.loads(metadata),
        approval="defer",  # Whoever decides later will want to decide any further call later too.
    )


async def find_pending(
    spec: AgentSpec, request_id: str, answer: Closed, asker: tuple[str | None] | None = None
) -> StoredApproval:
    """The request, if it can take this `answer` now. `asker` has the user whose it must be."""
    stored = await spec.store.approvals.get(request_id)
    if stored is None or (asker and asker != (stored.user_id,)):
        whose = " of this user's" if asker else ""
        raise ApprovalError(f"There is no approval {request_id!r}{whose} in {spec.store!r}.")
    if stored.status != "pending":
        by = f" by {stored.decided_by}" if stored.decided_by else ""
        raise ApprovalError(f"Approval {request_id!r} was already {stored.status}{by}.")
    if stored.expires_at <= time.time():
        raise ApprovalError(f"Approval {request_id!r} has expired. The user must ask again.")
    if stored.entry_agent != spec.name and answer != "withdrawn":
        raise ApprovalError(
            f"Approval {request_id!r} comes from a run of the agent {stored.entry_agent!r}. "
            f"Decide it through that agent, not {spec.name!r}. Any agent can withdraw it."
        )
    allowed, advice = _ANSWERS[kind_of(reasons_of(stored))]
    if answer not in (*allowed, "denied", "withdrawn"):
        raise ApprovalError(f"The request {request_id!r} cannot be {answer}. {advice}")
    return stored


async def check_result(guard: GuardrailRunner, decision: ApprovalDecision) -> ApprovalDecision:
    """An external tool's result is only the user's claim, so it is checked as a prompt is."""
    if decision.claim.status != "resolved":
        return decision
    text = await guard.prompt(encode_result(decision.result, sys.maxsize).text or "null")
    return decision._replace(result=cut(str(text), _LONGEST_RESULT))


async def execute_decision(run: Run, decision: ApprovalDecision, builder: CallBuilder) -> RunTools:
    """Queue the claim on the request, and make its call before the model is asked anything."""
    stored, status, log = decision.request, decision.claim.status, run.log
    # The prompt that led to the call decides the route and what is recalled.
    prompts = (m for m in reversed(log.messages) if m.role == "user" and not is_from_runtime(m))
    asked = next((m.text for m in prompts if m.run_id == stored.run_id), "")
    run.state.start(asked or _notice(decision))
    for specialist in run.entry.path_to(stored.agent) or ():
        await hand_off(run, specialist, checked=True)

    call = ToolCall(f"call_{os.urandom(12).hex()}", stored.tool, stored.arguments)
    note = decision.claim.note and await run.guard.remark(decision.claim.note)
    decision = decision._replace(claim=replace(decision.claim, note=note))
    if status == "denied":
        step = RunTools([call], {}, settled={call.id: denied(note)}, decision=decision)
    elif status == "resolved":
        step = RunTools(
            [call], {}, settled={call.id: Outcome("ok", decision.result)}, decision=decision
        )
    else:
        tool = await _tool_for(run, decision, builder)
        exact = replace(call, arguments=await exact_arguments(stored, log.vault))
        added = [tool.name] if stored.details.get("from_middleware") else []
        step = RunTools([exact], {tool.name: tool}, added, decision=decision)
    await _claim(run, decision)
    run.say("assistant", "", calls=(call,))
    return step


async def withdraw(run: Run) -> None:
    """Close a request, and leave the model a notice. No model is called, and no record is kept."""
    log, decision = run.log, run.request.decision
    assert decision
    log.keep_no_record()
    try:
        with run.deadline:
            await run.unlock()
            await log.open(run.guard, lambda: record_of(run))
            await _claim(run, decision)
            await log.commit()
    finally:
        run.release()
        await log.close(lambda: None)


async def _claim(run: Run, decision: ApprovalDecision) -> None:
    await run.log.hold(record_of(run))
    run.log.close_request(decision.claim)
    marks = {"notice": decision.request.id, "outcome": decision.claim.status}
    run.say("user", _notice(decision), marks)
    if decision.claim.status != "resolved":  # An app's result needs no notice in the transcript.
        from shirube.store.edits import notice

        run.log.add_entries(notice(decision.claim.status))


def _notice(decision: ApprovalDecision) -> str:
    status = decision.claim.status
    told = _NOTICES.get(status, f"The request to run {{}} was {status}.")
    return f"{NOTICE} {told.format(decision.request.tool)}"


async def _tool_for(run: Run, decision: ApprovalDecision, builder: CallBuilder) -> Tool:
    """The tool as the agent would offer it now. If it would not, the request stays pending."""
    stored, tool = decision.request, None
    lacks_deps = stored.details.get("had_deps") and not decision.has_deps
    if run.state.agent.name == stored.agent:
        if stored.details.get("from_middleware"):
            prepared = await builder.prepare()
            tool = (await prepared.offered_by(prepared.call, run)).by_name.get(stored.tool)
        else:
            tool = (await builder.available_tools()).by_name.get(stored.tool)
    if tool is None or schema_hash(tool) != stored.schema_hash:
        change = "no longer has that tool" if tool is None else "has changed that tool's parameters"
        if tool is None and stored.tool in run.state.agent.tools:
            change = "does not have that tool enabled now"
        advice = "Pass the deps= that the run had, or deny it" if lacks_deps else "Deny it"
        raise ApprovalError(
            f"Approval {stored.id!r} is for {stored.tool!r}, but the agent {stored.agent!r} "
            f"{change}. Nothing was run. {advice}, and let the user ask again."
        )
    if lacks_deps and may_read_deps(tool):
        raise ApprovalError(
            f"The run that asked for {stored.tool!r} had deps=, which are not stored. Nothing was "
            "run, and the request is still pending. Pass deps= again, or deps=None to go without."
        )
    return tool
