"""An agent as one caller may use it. Every rule about who may see and do what is here."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, cast

from starlette.requests import Request

from shirube._concurrency import off_loop
from shirube.agent import service
from shirube.agent.requests import request_for
from shirube.agent.service import RunHandle, RunView, SessionView
from shirube.approvals import ApprovalRequest
from shirube.messages import Content, Message
from shirube.results import RunResult
from shirube.serve.identity import Caller
from shirube.serve.inputs import validating
from shirube.serve.limiter import RunLimiter
from shirube.serve.problems import Problem
from shirube.serve.replies import Approval, RunReply, SessionSummary
from shirube.serve.settings import Settings
from shirube.store.records import Closed, StoredApproval

_NO_RIGHT = "Deciding approvals is a separate right, which you do not have."
_OWN_REQUEST = "Nobody decides their own request. Another approver must."


class CallerScope:
    """Made for each request, once it is known who is calling."""

    def __init__(
        self, settings: Settings, limiter: RunLimiter, request: Request, caller: Caller
    ) -> None:
        self.request, self.caller, self.limiter = request, caller, limiter
        self.spec = settings.agent._spec
        self._settings = settings

    def check_prompt(self, prompt: Content, session_id: str | None) -> None:
        """Refuse what no run could take, while there is still a status to say so with."""
        with validating():
            request_for(self.spec, prompt, {"session_id": session_id})

    async def new_run(
        self, prompt: Content, session_id: str | None, run_id: str | None, *, stream: bool
    ) -> RunHandle:
        options = {
            "user_id": self.caller.user_id,
            "session_id": session_id,
            "run_id": run_id,
            "deps": await self._deps(self.caller.user_id),
            "approval": "defer",
            "finish_tools": True,
        }
        return service.start(self.spec, prompt, options, stream=stream)

    async def run_reply(self, run: RunHandle, result: RunResult[Any]) -> RunReply:
        return {
            "run_id": result.run_id,
            "session_id": run.session_id,
            "output": result.output,
            "finish_reason": result.finish_reason,
            "agent_name": result.agent_name,
            "usage": result.usage.to_dict(),
            "approvals": await self.describe_requests(result.approvals),
        }

    def view_of_run(self, run: RunHandle) -> RunView:
        return run.view(self._settings.tool_details)

    def view_of_session(self, session_id: str) -> SessionView:
        return SessionView(self.spec, self.caller.user_id, session_id, self._settings.tool_details)

    async def sessions(self, limit: int) -> list[SessionSummary]:
        return [
            {"id": each.id, "updated_at": datetime.fromtimestamp(each.updated_at, UTC).isoformat()}
            for each in await self.spec.store.sessions.list(self.caller.user_id, limit)
        ]

    async def messages(self, session_id: str, start: int, end: int | None) -> list[Message]:
        """Part of one of the caller's sessions, masked. Another's of that name is not found."""
        return await service.read_session(self.spec, self.caller.user_id, session_id, start, end)

    async def pending(
        self, user_id: str | None, session_id: str | None, limit: int
    ) -> list[StoredApproval]:
        """Everyone's for an approver, and otherwise the caller's own."""
        if not self.caller.approver:
            if user_id not in (None, self.caller.user_id):
                raise Problem("forbidden", _NO_RIGHT)
            user_id = self.caller.user_id
        return await self.spec.store.approvals.pending(
            user_id=user_id, session_id=session_id, entry_agent=self.spec.name, limit=limit
        )

    async def approval(self, id: str) -> StoredApproval:
        """One of this agent's requests that the caller made, or could decide."""
        stored = await self.spec.store.approvals.get(id)
        ours = stored and stored.entry_agent == self.spec.name
        if not (stored and ours and (self.caller.approver or self.owns(stored))):
            raise Problem("not_found", "There is no such approval.")
        return stored

    def owns(self, stored: StoredApproval) -> bool:
        return stored.user_id == self.caller.user_id

    def check_approver(self) -> None:
        if not self.caller.approver:
            raise Problem("forbidden", _NO_RIGHT)

    def check_may_decide(self, stored: StoredApproval) -> None:
        self.check_approver()
        if not self.caller.may_decide_for(stored.user_id):
            raise Problem("forbidden", _OWN_REQUEST)

    async def deciding_run(
        self, stored: StoredApproval, approved: bool, reason: str | None, *, stream: bool
    ) -> RunHandle:
        """The run that carries out a decision. Users may withdraw their own requests."""
        if approved or not self.owns(stored):
            self.check_may_decide(stored)
        if not self.caller.may_decide_for(stored.user_id):
            reason = None  # It would reach the model as a tool's result, past the input guardrails.
        if not is_open(stored):
            fate = "has expired" if stored.status == "pending" else f"was already {stored.status}"
            raise Problem("approval_error", f"This request {fate}.")
        options = {"finish_tools": True}
        if self._settings.deps:
            options["deps"] = await self._deps(stored.user_id)
        answer: Closed = "approved" if approved else "denied"
        return await service.decide(
            self.spec,
            stored.id,
            answer,
            options,
            by=self.caller.user_id,
            reason=reason,
            stream=stream,
        )

    async def describe(self, stored: StoredApproval) -> Approval:
        """With real values for one who must judge it, and otherwise as its user may see it."""
        described = (await service.describe_request(self.spec, stored)).to_dict()
        for_staff = stored.decider == "staff"
        described["can_decide"] = for_staff and self.caller.may_decide_for(stored.user_id)
        if not described["can_decide"]:
            described["arguments"] = await self.view_of_session(stored.session_id).arguments(stored)
        return cast(Approval, described)

    async def describe_requests(self, requests: Iterable[ApprovalRequest]) -> list[Approval]:
        """Those that still wait. A run that is replayed also lists those decided since."""
        found = [await self.spec.store.approvals.get(request.id) for request in requests]
        return [await self.describe(stored) for stored in found if stored and is_open(stored)]

    async def _deps(self, user_id: str | None) -> Any:
        supply = self._settings.deps
        return await off_loop(supply, self.request, user_id) if supply else None


def is_open(approval: StoredApproval) -> bool:
    return approval.status == "pending" and approval.expires_at > time.time()
