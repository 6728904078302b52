"""Whether a valid call may run: who must be asked, and what the model is told if it may not.

A conversation has at most one open request for a tool and its arguments, whichever agent asks. No
request is decided while a run holds the session, so the list is read once.
"""

import asyncio
import itertools
import json
import os
import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any

from shirube._concurrency import off_loop
from shirube._observers import log
from shirube._secrets import REDACTED
from shirube.approvals import ApprovalRequest, Decision
from shirube.events import ApprovalRequested
from shirube.guardrails.placeholders import UnknownPlaceholder
from shirube.history import NOTICE
from shirube.runtime.gate import Checked, Outcome, identity
from shirube.runtime.records import masked_metadata, record_of
from shirube.runtime.requests import REASONS, as_request, kind_of, reasons_of
from shirube.runtime.run import Run
from shirube.runtime.steps import RunTools
from shirube.runtime.toolsets import may_gain_tools, schema_hash
from shirube.store.records import Claim, StoredApproval
from shirube.tools import Tool
from shirube.tools.results import encode_error

_WITHOUT_APPROVER = {
    "gated": "Denied: this tool requires approval, and nobody is available to give it.",
    "doubt": f"Not run. {REASONS['doubt']} Check with the user whether it took effect.",
    "untrusted": "Denied: this call requires approval, and nobody can give it. "
    + REASONS["untrusted"],
}
_WAIT = "Do not call it again: you will be told the outcome."
_AWAITING = {
    "approval": ("approval", f"Tell the user that it is awaiting approval. {_WAIT}"),
    "confirmation": ("confirmation", f"The user is being asked to confirm it. {_WAIT}"),
    "external": ("the user's app", f"The user's app has been asked to do it. {_WAIT}"),
    "doubt": (
        "approval",
        f"{REASONS['doubt']} Ask the user to check whether that one took effect. Call it again "
        "only if they then say that it did not.",
    ),
}
_CLOSED = {
    "pending": "has expired, and was never run. It can be asked for again",
    "superseded": "was closed without being run, because a later call took its place",
}


def denied(reason: str | None = None) -> Outcome:
    """`reason` must already be masked."""
    return Outcome("denied", encode_error(f"Denied: this was not approved. {reason or ''}".strip()))


def _reasons_to_hold(checked: Checked, *, doubted: bool, tainted: bool) -> list[str]:
    tool = checked.tool
    if tool.external:
        return ["external"]
    holds = (tool.confirm, doubted, checked.needs_approval, tainted and not tool.read_only)
    return list(itertools.compress(("confirm", "doubt", "gated", "untrusted"), holds))


class ApprovalPolicy:
    """Holds the calls of one run that need a person."""

    __slots__ = ("_asking", "_pending", "_run")

    def __init__(self, run: Run) -> None:
        self._run = run
        self._pending: dict[str, StoredApproval] | None = None
        self._asking = asyncio.Lock()  # A person answers one question at a time.

    async def report_closed_requests(self) -> None:
        """Tell the model of each request that it believes to be pending, and that is not."""
        run = self._run
        believed = run.state.history.open_requests
        if not (believed and run.log.named_id and run.log.durable):
            return
        pending, decision = await self._open_requests(), run.request.decision
        for id, tool in list(believed.items()):
            if id not in pending and not (decision and decision.request.id == id):
                stored = await run.store.approvals.get(id)
                fate = _CLOSED.get(stored.status if stored else "pending", "is no longer pending")
                notice = f"{NOTICE} The request to run {tool} {fate}."
                run.say("user", notice, run.log.prompt_marks() | {"notice": id})

    async def check(
        self, checked: Checked, step: RunTools, marks: dict[str, Any], *, tainted: bool
    ) -> Outcome | None:
        """`None` if the call may run now, or else the result that it gets.

        Args:
            marks: Gains what the call's result must say, whatever that result is.
            tainted: Whether the model had read untrusted text when it made the call.
        """
        tool, history = checked.tool, self._run.state.history
        doubts = self._doubts_over(tool, step) if history.in_doubt else []
        reasons = _reasons_to_hold(checked, doubted=bool(doubts), tainted=tainted)
        if not (reasons or step.decision or tool.name in history.open_requests.values()):
            return None
        async with self._asking:
            pending = [r for r in (await self._open_requests()).values() if r.tool == tool.name]
            # A doubt that the first release put to staff is theirs to settle.
            if not doubts and any(_holds_for_doubt(r) and not r.details for r in pending):
                doubts, reasons = [tool.name], _in_order([*reasons, "doubt"])
            if doubts and not tool.external:
                marks["doubted"] = True
                if doubts != [tool.name]:
                    marks["doubts"] = doubts
            if step.decision:
                decided = step.decision.request
                pending = [each for each in pending if each.id != decided.id]
                self._close(decided)
                reasons = _left_after(step.decision.claim, reasons_of(decided), reasons)
            return await self._hold(checked, step, reasons=reasons, pending=pending)

    async def _hold(
        self, checked: Checked, step: RunTools, *, reasons: list[str], pending: list[StoredApproval]
    ) -> Outcome | None:
        run, same = self._run, None
        for stored in pending if reasons or not step.decision else ():
            request = await as_request(stored, run.log.vault, checked.tool)
            if self._is_for(checked, stored, request):
                settled = request.kind == "doubt" and "doubt" not in reasons
                if self._can_be_decided(stored, checked.tool) and not settled:
                    return self._awaiting(request)
                same = stored
        if reasons:
            request = self._request(checked, reasons)
            if request.decider == "staff" and run.request.approval is None:
                return Outcome("denied", encode_error(_WITHOUT_APPROVER[reasons[0]]))
            decision = await self._ask(request) if request.decider == "staff" else "defer"
            if decision == "defer":
                return await self._defer(checked, step, request, reasons=reasons, replaced=same)
            if decision is not True:
                return denied()
        # The call is about to run, so a later approval of these requests would repeat it.
        if replaced := [each for each in pending if each is same or _holds_for_doubt(each)]:
            await self._supersede(replaced)
            await run.commit()
        return None

    def _doubts_over(self, tool: Tool, step: RunTools) -> list[str]:
        """The tools in doubt whose effect a call of `tool` could repeat.

        A tool in doubt that no agent has any more may have been renamed, so it counts too.
        """
        if tool.read_only or tool.idempotent:
            return []
        team = [path[-1] for path in self._run.entry.reachable()]
        listed = {name: each for agent in team for name, each in agent.tools.items()}
        known, transfers = {**listed, **step.offered}, {n for each in team for n in each.handoffs}
        return sorted(
            name
            for name in self._run.state.history.in_doubt - transfers
            if name == tool.name or name not in known or _may_overlap(tool, known[name], listed)
        )

    def _is_for(self, checked: Checked, stored: StoredApproval, request: ApprovalRequest) -> bool:
        """A model that repeats a call from the history repeats it as it was masked."""
        if identity(request.arguments) == identity(checked.arguments):
            return True
        masked = self._run.guard.mask(checked.text, in_json=True)
        return bool(json.loads(masked) == json.loads(stored.arguments))

    def _can_be_decided(self, stored: StoredApproval, tool: Tool) -> bool:
        entry = self._run.entry
        reachable = stored.entry_agent == entry.name and entry.path_to(stored.agent) is not None
        return reachable and stored.schema_hash == schema_hash(tool)

    async def _ask(self, request: ApprovalRequest) -> Decision:
        run, approver = self._run, self._run.request.approval
        if not callable(approver):
            return "defer"
        run.outlet.add(ApprovalRequested(request, deferred=False))
        await run.outlet.notify(run.guard.scrub)
        try:
            decision: Decision = await off_loop(approver, request)
        except Exception as error:
            said = run.guard.scrub(repr(error))
            log.error("The approval callback raised, so the call is denied: %s", said)
            return False
        return decision

    def _request(self, checked: Checked, reasons: list[str]) -> ApprovalRequest:
        run, kind = self._run, kind_of(reasons)
        return ApprovalRequest(
            id=f"apr_{os.urandom(12).hex()}",
            tool=checked.tool.name,
            arguments=dict(checked.arguments),
            user_id=run.request.user_id,
            session_id=run.log.id,
            reason=" ".join(REASONS[why] for why in reasons),
            expires_at=datetime.fromtimestamp(time.time() + run.entry.approval_ttl, UTC),
            call_id=checked.call.id,
            decider="user" if kind in ("confirmation", "external") else "staff",
            kind=kind,
        )

    async def _defer(
        self,
        checked: Checked,
        step: RunTools,
        request: ApprovalRequest,
        *,
        reasons: list[str],
        replaced: StoredApproval | None,
    ) -> Outcome:
        """Queue the request. It is written together with the result that says so."""
        run = self._run
        if run.nested:
            return denied("A consulted agent cannot wait for a deferred approval.")
        masked = run.guard.mask(checked.text, in_json=True)
        if masked.count(REDACTED) > checked.text.count(REDACTED):
            return denied("It holds a secret, which cannot be stored to await approval.")
        details: dict[str, Any] = {"reasons": reasons}
        if masked != checked.text and not self._restores(masked, checked):
            details["exact"] = run.guard.placeholders.make("arguments", checked.text, own=False)
        if run.request.deps is not None:
            details["had_deps"] = True
        if request.tool in step.added:
            details["from_middleware"] = True
        await run.log.hold(record_of(run))
        await self._supersede([replaced] if replaced else [])
        stored = StoredApproval(
            id=request.id,
            user_id=request.user_id,
            session_id=run.log.id,
            run_id=run.id,
            call_id=request.call_id,
            entry_agent=run.entry.name,
            agent=run.state.agent.name,
            tool=request.tool,
            arguments=masked,
            schema_hash=schema_hash(checked.tool),
            reason=request.reason,
            metadata=masked_metadata(run),
            created_at=time.time(),
            expires_at=request.expires_at.timestamp(),
            decider=request.decider,
            details=details,
        )
        (await self._open_requests())[stored.id] = stored
        run.log.add_request(stored)
        return self._awaiting(request)

    def _restores(self, masked: str, checked: Checked) -> bool:
        """Whether the gate would get the very same arguments back from `masked`."""
        try:
            restored = self._run.guard.placeholders.restore(masked, in_json=True)
        except UnknownPlaceholder:
            return False
        return checked.tool.reveal_pii and restored == checked.text

    def _awaiting(self, request: ApprovalRequest) -> Outcome:
        self._run.state.know_request(request)
        what, advice = _AWAITING[request.kind]
        note = {"status": f"awaiting {what}", "note": f"This has not run yet. {advice}"}
        return Outcome("pending", json.dumps(note), {"approval": request.id})

    async def _supersede(self, requests: Sequence[StoredApproval]) -> None:
        run = self._run
        for stored in requests:
            await run.log.hold(record_of(run))
            run.log.close_request(Claim(stored.id, "superseded", None))
            self._close(stored)

    def _close(self, stored: StoredApproval) -> None:
        self._run.state.drop_request(stored.id)
        if self._pending:
            self._pending.pop(stored.id, None)

    async def _open_requests(self) -> dict[str, StoredApproval]:
        if self._pending is None:
            log, found = self._run.log, []
            if log.durable:
                found = await log.store.approvals.pending(
                    user_id=log.owner.user_id or "", session_id=log.id, decider=None
                )
            self._pending = {stored.id: stored for stored in found}
        return self._pending


def _may_overlap(one: Tool, other: Tool, listed: Collection[str]) -> bool:
    """Whether two tools can have the same effect, because either consults an agent.

    What that agent gets from a toolset or an MCP server could be any tool that is not `listed`.
    """
    if _writers(one) & _writers(other):
        return True
    pair = (one, other)
    gains = [bool(t._agent and any(map(may_gain_tools, t._agent.spec.involved()))) for t in pair]
    return any(gains) and all(
        _writers(tool) and (open_ended or tool.name not in listed)
        for tool, open_ended in zip(pair, gains, strict=True)
    )


def _writers(tool: Tool) -> set[str]:
    """The tools that are not safe to repeat, of `tool` and those of any agent that it consults."""
    agents = tool._agent.spec.involved() if tool._agent else ()
    tools = (tool, *(each for agent in agents for each in agent.tools.values()))
    return {each.name for each in tools if not (each.read_only or each.idempotent)}


def _holds_for_doubt(stored: StoredApproval) -> bool:
    return stored.reason == REASONS["doubt"]


def _left_after(claim: Claim, asked: list[str], now: list[str]) -> list[str]:
    """What still holds a call once it is decided. A user's word never replaces that of staff."""
    if claim.status == "approved":
        return []
    # Text that was read after the call was made cannot have steered it.
    left = {*asked, *(why for why in now if why != "untrusted")} - {"confirm"}
    return _in_order([why for why in left if why != "doubt" or why not in asked])


def _in_order(reasons: Sequence[str]) -> list[str]:
    return [why for why in REASONS if why in reasons]
