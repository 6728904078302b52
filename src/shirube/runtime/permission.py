"""Whether a valid call may run: who must be asked, and what the model is told if it may not."""

import asyncio
import json
import os
import time
from collections.abc import Callable
from datetime import UTC, datetime

from shirube._concurrency import off_loop
from shirube._secrets import REDACTED
from shirube.approvals import ApprovalRequest, Decision
from shirube.events import ApprovalRequested, Event
from shirube.runtime.gate import Checked, Outcome, identity
from shirube.runtime.plugins import log
from shirube.runtime.records import masked_metadata, record_of
from shirube.runtime.rulings import as_request
from shirube.runtime.run import Run
from shirube.runtime.toolsets import schema_hash
from shirube.store.records import StoredApproval
from shirube.tools import Tool
from shirube.tools.results import encode_error

_GATED = "This tool requires approval."
_IN_DOUBT = "An earlier call of this tool has an unknown outcome, so this one could repeat it."
_TAINTED = "This conversation has read untrusted content, and this tool is not read-only."
_WITHOUT_APPROVER = {
    _GATED: "Denied: this tool requires approval, and nobody is available to give it.",
    _IN_DOUBT: f"Not run. {_IN_DOUBT} Check with the user whether it took effect.",
    _TAINTED: f"Denied: this call requires approval, and nobody can give it. {_TAINTED}",
}
_AWAITING = json.dumps(
    {
        "status": "awaiting approval",
        "note": "This has not run yet. Tell the user that it is awaiting approval. "
        "Do not call it again: you will be told the outcome.",
    }
)


async def permit(
    run: Run, checked: Checked, doubted: bool, tainted: bool, announce: Callable[[Event], None]
) -> Outcome | None:
    """`None` if the call may run now, or else the result that it gets."""
    ruling, tool = run.request.ruling, checked.tool
    if ruling and run.carrying_out_ruling:
        return None if ruling.claim.status == "approved" else _denied(run, ruling.claim.note)

    reasons = [_IN_DOUBT] if doubted else []
    if checked.needs_approval:
        reasons.append(_GATED)
    if tainted and not tool.read_only:
        reasons.append(_TAINTED)
    if not reasons and tool.name not in run.awaited_tools:
        return None

    run.approver_free = run.approver_free or asyncio.Lock()
    async with run.approver_free:  # A person answers one question at a time.
        if request := (await _pending(run, tool)).get(identity(checked.arguments)):
            return _awaiting(run, request)
        if not reasons:
            return None
        if run.request.approval is None:
            return Outcome("denied", encode_error(_WITHOUT_APPROVER[reasons[0]]))
        request = _request(run, checked, " ".join(reasons))
        decision = await _ask(run, request, announce)
        if decision is True:
            return None
        if decision != "defer":
            return _denied(run, None)
        if run.parent:
            return _denied(run, "A consulted agent cannot wait for a deferred approval.")
        masked = run.screen.mask(checked.text, in_json=True)
        if masked.count(REDACTED) > checked.text.count(REDACTED):
            return _denied(run, "It holds a secret, which cannot be stored to await approval.")
        await _store(run, checked, masked, request)
        return _awaiting(run, request)


async def _ask(run: Run, request: ApprovalRequest, announce: Callable[[Event], None]) -> Decision:
    approver = run.request.approval
    if not callable(approver):
        return "defer"
    announce(ApprovalRequested(request, deferred=False))
    try:
        decision: Decision = await off_loop(approver, request)
    except Exception as error:
        log.error("The approval callback raised, so the call is denied: %s", run.scrub(repr(error)))
        return False
    return decision


def _denied(run: Run, note: str | None) -> Outcome:
    return Outcome(
        "denied", encode_error(run.scrub(f"Denied: this was not approved. {note or ''}".strip()))
    )


def _awaiting(run: Run, request: ApprovalRequest) -> Outcome:
    if all(request.id != known.id for known in run.deferred):
        run.deferred.append(request)
    run.awaited_tools.add(request.tool)
    return Outcome("pending", _AWAITING, {"approval": request.id})


def _request(run: Run, checked: Checked, reason: str) -> ApprovalRequest:
    return ApprovalRequest(
        f"apr_{os.urandom(12).hex()}",
        checked.tool.name,
        dict(checked.arguments),
        run.context.user_id,
        run.conversation.id,
        reason,
        datetime.fromtimestamp(time.time() + run.entry.approval_ttl, UTC),
        checked.call.id,
    )


async def _store(run: Run, checked: Checked, masked: str, request: ApprovalRequest) -> None:
    """Queue the request. It is written together with the result that says so."""
    conversation = run.conversation
    await conversation.take_turn(record_of(run))
    stored = StoredApproval(
        id=request.id,
        user_id=request.user_id,
        session_id=conversation.id,
        run_id=run.id,
        call_id=request.call_id,
        entry_agent=run.entry.name,
        agent=run.agent.name,
        tool=request.tool,
        arguments=masked,
        schema_hash=schema_hash(checked.tool),
        reason=request.reason,
        metadata=masked_metadata(run),
        created_at=time.time(),
        expires_at=request.expires_at.timestamp(),
    )
    conversation.changes.approvals.append(stored)
    (await _pending(run, checked.tool))[identity(checked.arguments)] = request


async def _pending(run: Run, tool: Tool) -> dict[str, ApprovalRequest]:
    """The tool's open requests, by their arguments. None is decided while this run has the turn."""
    conversation, owner = run.conversation, (run.context.user_id, run.agent.name, tool.name)
    if owner not in run.pending:
        found = run.pending[owner] = {}
        if conversation.durable:
            for stored in await conversation.store.approvals.pending(
                user_id=run.context.user_id or "", session_id=conversation.id
            ):
                if (stored.user_id, stored.agent, stored.tool) == owner:
                    request = await as_request(stored, conversation.vault, tool)
                    found[identity(request.arguments)] = request
    return run.pending[owner]
