"""A decision on a deferred call, carried out as a new turn of its conversation."""

import json
import os
import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from shirube.approvals import ApprovalRequest
from shirube.errors import ApprovalError
from shirube.guardrails.placeholders import Placeholders, UnknownPlaceholder, placeholders_in
from shirube.messages import ToolCall
from shirube.runtime import history
from shirube.runtime.conversation import vault_owner
from shirube.runtime.handoffs import hand_over, path_to
from shirube.runtime.prompting import prepare_agent
from shirube.runtime.records import record_of
from shirube.runtime.run import Run
from shirube.runtime.spec import AgentSpec, Ruling
from shirube.runtime.toolsets import schema_hash
from shirube.store.records import StoredApproval
from shirube.store.vault import Vault
from shirube.tools import Tool


async def find_pending(spec: AgentSpec, approval_id: str) -> StoredApproval:
    stored = await spec.store.approvals.get(approval_id)
    if stored is None:
        raise ApprovalError(f"There is no approval {approval_id!r} in {spec.store!r}.")
    if stored.status != "pending":
        by = f" by {stored.decided_by}" if stored.decided_by else ""
        raise ApprovalError(f"Approval {approval_id!r} was already {stored.status}{by}.")
    if stored.expires_at <= time.time():
        raise ApprovalError(f"Approval {approval_id!r} has expired. The user must ask again.")
    if stored.entry_agent != spec.name:
        raise ApprovalError(
            f"Approval {approval_id!r} comes from a run of the agent {stored.entry_agent!r}. "
            f"Decide it through that agent, not {spec.name!r}."
        )
    return stored


async def carry_out(run: Run, ruling: Ruling) -> None:
    """Claim the request, and set the run to make its call before the model is asked anything."""
    stored, conversation = ruling.approval, run.conversation
    approved = ruling.claim.status == "approved"
    notice = f"[System notice] The request to run {stored.tool} was {ruling.claim.status}."
    # The prompt that led to the call decides the route and what is recalled.
    prompts = (m for m in reversed(conversation.messages) if m.run_id == stored.run_id)
    asked = next(
        (m.text for m in prompts if m.role == "user" and not history.mark(m, "repair")), ""
    )

    for specialist in path_to(run.entry, stored.agent) or ():
        await hand_over(run, specialist, checked=True)
    await prepare_agent(run)
    tool = run.equipment.tools.get(stored.tool) if run.agent.name == stored.agent else None
    if approved and (tool is None or schema_hash(tool) != stored.schema_hash):
        change = "no longer has that tool" if tool is None else "has changed that tool's parameters"
        raise ApprovalError(
            f"Approval {stored.id!r} is for {stored.tool!r}, but the agent {stored.agent!r} "
            f"{change}. Nothing was run. Deny it, and let the user ask again."
        )

    await conversation.take_turn(record_of(run))
    call = ToolCall(f"call_{os.urandom(12).hex()}", stored.tool, stored.arguments)
    run.prompt, run.calls, run.unstarted = asked or notice, (call,), {call.id}
    run.opening = run.say("user", notice, {"notice": stored.id})
    run.say("assistant", "", calls=(call,))
    note = ruling.claim.note and run.screen.mask(ruling.claim.note)
    conversation.changes.claim = replace(ruling.claim, note=note)
    await conversation.save()


async def as_request(stored: StoredApproval, vault: Vault, tool: Tool | None) -> ApprovalRequest:
    """A stored request with real values, validated if its tool is at hand."""
    text = await unmask(stored, stored.arguments, vault)
    arguments: dict[str, Any] = json.loads(text)
    if tool and schema_hash(tool) == stored.schema_hash:
        try:
            arguments = dict(tool._validate(text))
        except Exception:  # The gate will say what is wrong, if anyone approves it.
            arguments = json.loads(text)
    expires_at = datetime.fromtimestamp(stored.expires_at, UTC)
    identity = (stored.user_id, stored.session_id)
    return ApprovalRequest(
        stored.id, stored.tool, arguments, *identity, stored.reason, expires_at, stored.call_id
    )


async def unmask(stored: StoredApproval, text: str, vault: Vault) -> str:
    """JSON from a stored request, with real values. It stays masked if the vault has lost one."""
    if not (wanted := set(placeholders_in(text))):
        return text
    owner = vault_owner(stored.user_id, stored.session_id)
    placeholders = Placeholders(await vault.key(), owner)
    placeholders.learn(await vault.load(owner, wanted))
    try:
        return placeholders.restore(text, in_json=True)
    except UnknownPlaceholder:
        return text
