"""Stored requests: why each waits, and its arguments with their real values."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from shirube.approvals import ApprovalRequest
from shirube.guardrails.placeholders import Placeholders, UnknownPlaceholder, placeholders_in
from shirube.runtime.session_log import vault_owner
from shirube.runtime.toolsets import schema_hash
from shirube.store.records import StoredApproval
from shirube.store.vault import Vault
from shirube.tools import Tool

# Why a call may not simply run. The keys are stored, in `details["reasons"]`.
REASONS = {
    "external": "This tool runs on the user's side.",
    "confirm": "This tool needs the user's confirmation.",
    "doubt": "An earlier call of this tool has an unknown outcome, so this one could repeat it.",
    "gated": "This tool requires approval.",
    "untrusted": "This conversation has read untrusted content, and this tool is not read-only.",
}


def kind_of(reasons: Sequence[str]) -> Literal["approval", "confirmation", "external", "doubt"]:
    if "external" in reasons:
        return "external"
    if "confirm" in reasons:
        return "confirmation"
    return "doubt" if list(reasons) == ["doubt"] else "approval"


def reasons_of(stored: StoredApproval) -> list[str]:
    """The first release stored none, and its requests are all for staff."""
    return list(stored.details.get("reasons", ()))


async def as_request(stored: StoredApproval, vault: Vault, tool: Tool | None) -> ApprovalRequest:
    """A stored request with real values, validated if its tool is at hand."""
    text = await unmask(stored, await exact_arguments(stored, vault), vault)
    arguments: dict[str, Any] = json.loads(text)
    if tool and schema_hash(tool) == stored.schema_hash:
        try:
            arguments = dict(tool._validate(text))
        except Exception:  # The gate will say what is wrong, if anyone approves it.
            arguments = json.loads(text)
    return request_with(stored, arguments)


def request_with(stored: StoredApproval, arguments: dict[str, Any]) -> ApprovalRequest:
    return ApprovalRequest(
        id=stored.id,
        tool=stored.tool,
        arguments=arguments,
        user_id=stored.user_id,
        session_id=stored.session_id,
        reason=stored.reason,
        expires_at=datetime.fromtimestamp(stored.expires_at, UTC),
        call_id=stored.call_id,
        decider=stored.decider,
        kind=kind_of(reasons_of(stored)),
    )


async def exact_arguments(stored: StoredApproval, vault: Vault) -> str:
    """Masking turns a number into text, so the vault keeps any arguments that it changed, whole."""
    if placeholder := stored.details.get("exact"):
        found = await vault.load(vault_owner(stored.user_id, stored.session_id), [placeholder])
        if placeholder in found:
            return found[placeholder].value
    return stored.arguments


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
