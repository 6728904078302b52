"""An agent's deferred approvals: listing them, and turning a decision into a run."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from shirube._options import refuse_unknown
from shirube._secrets import strip_secrets
from shirube.agent.options import TurnOptions
from shirube.agent.requests import check_options
from shirube.approvals import ApprovalRequest
from shirube.errors import ConfigError
from shirube.runtime.conversation import vault_for
from shirube.runtime.handoffs import agent_named
from shirube.runtime.rulings import as_request, find_pending, unmask
from shirube.runtime.run import Run
from shirube.runtime.spec import AgentSpec, Ruling, RunRequest
from shirube.store.records import Claim


async def list_pending(
    spec: AgentSpec, user_id: str | None, session_id: str | None
) -> list[ApprovalRequest]:
    check_options({"user_id": user_id, "session_id": session_id})
    requests = []
    for stored in await spec.store.approvals.pending(
        user_id=user_id, session_id=session_id, entry_agent=spec.name
    ):
        owner = agent_named(spec, stored.agent)
        vault = vault_for(spec, stored.session_id)
        requests.append(await as_request(stored, vault, owner.tools.get(stored.tool)))
    return requests


async def run_for_decision(
    spec: AgentSpec,
    approval_id: str,
    approved: bool,
    by: str | None,
    note: str | None,
    options: Mapping[str, Any],
    stream: bool = False,
) -> Run:
    """The run that carries a decision out. Nothing is claimed until it is driven."""
    refuse_unknown("approve() or deny()", options, TurnOptions.__annotations__)
    if not isinstance(approval_id, str):
        raise ConfigError("Pass the approval's id, such as result.approvals[0].id.")
    if not all(text is None or isinstance(text, str) for text in (by, note)):
        raise ConfigError("by= and reason= must be text.")
    checked = check_options(options)
    stored = await find_pending(spec, approval_id)
    metadata = await unmask(stored, json.dumps(stored.metadata), vault_for(spec, stored.session_id))
    status: Literal["approved", "denied"] = "approved" if approved is True else "denied"
    request = RunRequest(
        ruling=Ruling(stored, Claim(stored.id, status, by, note and strip_secrets(note))),
        user_id=stored.user_id,
        session_id=stored.session_id,
        metadata=json.loads(metadata),
        stream=stream or "on_event" in checked,
        # Whoever decides later will want to decide any further call later too.
        **{"approval": "defer", **checked},
    )
    return Run(spec, request)
