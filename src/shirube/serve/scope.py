"""An agent as one caller may use it. The rules about who may see and do what are here.

Those for conversations are in `conversation_access.py`.
"""

import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, cast

from shirube import conversations
from shirube._concurrency import off_loop
from shirube.agent import Agent, service
from shirube.agent.requests import request_for
from shirube.agent.service import RunHandle, RunView, SessionView
from shirube.approvals import ApprovalRequest
from shirube.messages import Content, Message
from shirube.results import RunResult
from shirube.serve.identity import Caller
from shirube.serve.inputs import validating
from shirube.serve.limiter import RunLimiter
from shirube.serve.problems import Problem
from shirube.serve.replies import Approval, Citation, RunReply, SessionSummary
from shirube.serve.settings import Settings
from shirube.store.records import Closed, StoredApproval

if TYPE_CHECKING:
    from starlette.requests import Request

_NO_RIGHT = "Deciding approvals is a separate right, which you do not have."
_OWN_REQUEST = "Nobody decides their own request. Another approver must."


class CallerScope:
    """Made for each request, once it is known who is calling."""

    def __init__(
        self,
        settings: Settings,
        limiter: RunLimiter,
        request: "Request",
        *,
        caller: Caller,
        agent: Agent[Any],
    ) -> None:
        self.request, self.caller, self.limiter = request, caller, limiter
        self.agent, self.spec, self.tool_details = agent, agent._spec, settings.tool_details
        self._settings = settings

    def check_prompt(self, prompt: Content, session_id: str | None) -> None:
        """Refuse what no run could take, while there is still a status to say so with."""
        with validating():
            request_for(self.spec, prompt, {"session_id": session_id})

    def check_room(self) -> None:
        """Refuse a run in the background, if the caller or this process has too many."""
        theirs = conversations.running(store=self.agent.store, user_id=self.caller.user_id)
        self.limiter.check_room(self.caller.key, theirs)

    @property
    def own_deps(self) -> Callable[[], Awaitable[Any]] | None:
        """What makes the `deps` of a run that serves the caller, if the app has any."""
        return (lambda: self._deps(self.caller.user_id)) if self._settings.deps else None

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
            "citations": [cast(Citation, each.to_public()) for each in result.citations],
            "agent_name": result.agent_name,
            "usage": result.usage.to_dict(),
            "approvals": await self.describe_requests(result.approvals),
        }

    def view_of_run(self, run: RunHandle) -> RunView:
        return run.view(self._settings.tool_details)

    def view_of_session(self, session_id: str) -> SessionView:
        return SessionView(
            self.spec, self.caller.user_id, session_id, tool_details=self._settings.tool_details
        )

    async def sessions(self, limit: int) -> list[SessionSummary]:
        return [
            {"id": each.id, "updated_at": datetime.fromtimestamp(each.updated_at, UTC).isoformat()}
            for each in await self.spec.store.sessions.list(self.caller.user_id, limit)
        ]

    async def messages(self, session_id: str, start: int, end: int | None) -> list[Message]:
        """Part of one of the caller's sessions, masked. Another's of that name is not found."""
        return await service.read_session(self.spec, self.caller.user_id, session_id, start, end)

    async def pending(
        self,
        user_id: str | None,
        session_id: str | None,
        limit: int,
        decider: Literal["staff", "user"] = "staff",
    ) -> list[StoredApproval]:
        """The caller's own or, if they wait for staff and the caller is an approver, everyone's."""
        if not self.caller.approver or decider == "user":
            if user_id not in (None, self.caller.user_id):
                raise Problem("forbidden", _NO_RIGHT)
            user_id = self.caller.user_id
        return await self.spec.store.approvals.pending(
            user_id=user_id,
            session_id=session_id,
            entry_agent=self.spec.name,
            decider=decider,
            limit=limit,
        )

    async def approval(self, id: str) -> StoredApproval:
        """One of this agent's requests that the caller made, or could decide."""
        stored = await self.spec.store.approvals.get(id)
        if stored and stored.entry_agent == self.spec.name:
            could_decide = self.caller.approver and stored.decider == "staff"
            if could_decide or self.owns(stored):
                return stored
        raise Problem("not_found", "There is no such approval.")

    async def own_request(self, id: str) -> StoredApproval:
        """One of this agent's requests that the caller made."""
        if not self.owns(stored := await self.approval(id)):
            raise Problem("forbidden", "Only the user who asked may do this.")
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
        options = await self._decision_options(stored)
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

    async def answering_run(
        self, stored: StoredApproval, answer: Closed, result: Any = None, *, stream: bool
    ) -> RunHandle:
        """The run that carries out the caller's `confirmed` or `resolved` of their own request."""
        options, user_id = await self._decision_options(stored), self.caller.user_id
        return await service.decide(
            self.spec,
            stored.id,
            answer,
            options,
            by=user_id,
            asker=(user_id,),
            result=result,
            stream=stream,
        )

    async def withdraw(self, stored: StoredApproval) -> None:
        user_id = self.caller.user_id
        await service.withdraw(self.spec, stored.id, by=user_id, asker=(user_id,))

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

    async def _decision_options(self, stored: StoredApproval) -> dict[str, Any]:
        deps = {"deps": await self._deps(stored.user_id)} if self._settings.deps else {}
        return {"finish_tools": True, **deps}

    async def _deps(self, user_id: str | None) -> Any:
        supply = self._settings.deps
        return await off_loop(supply, self.request, user_id) if supply else None


def is_open(approval: StoredApproval) -> bool:
    return approval.status == "pending" and approval.expires_at > time.time()
