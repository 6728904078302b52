"""A run as the store's `runs` table keeps it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pydantic_core import to_json

from shirube.errors import AbortError
from shirube.history import mark
from shirube.messages import Content, Message
from shirube.runtime.run import Run
from shirube.runtime.session_log import BoundLog
from shirube.runtime.steps import Finish
from shirube.store.records import RunRecord

_PREVIEW = 200


def fingerprint(prompt: Content) -> str:
    """Tells a retry from a clash of ids. The prompt is masked, so this gives no value away."""
    content = prompt if isinstance(prompt, str) else Message("user", prompt).to_dict()["content"]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def metadata_json(metadata: Mapping[str, Any]) -> str:
    return to_json(dict(metadata), bytes_mode="base64", fallback=str).decode()


def masked_metadata(run: Run) -> dict[str, Any]:
    if not run.request.metadata:
        return {}
    text = metadata_json(run.request.metadata)
    masked: dict[str, Any] = json.loads(run.guard.mask(text, in_json=True))
    return masked


def record_of(run: Run, **outcome: Any) -> RunRecord:
    """The record of a run that is under way or, given its `outcome`, over."""
    prompt, decision = run.state.prompt, run.request.decision
    preview = f"[{decision.claim.status}: {decision.request.tool}]" if decision else run.prompt
    return RunRecord(
        id=run.id,
        user_id=run.request.user_id,
        session_id=run.log.id,
        agent=run.entry.name,
        started_at=run.started_at,
        fingerprint=fingerprint(prompt) if prompt and not decision else "",
        prompt=preview[:_PREVIEW],
        **outcome,
    )


def final_record(run: Run, ending: Finish | BaseException) -> RunRecord | None:
    log, state = run.log, run.state
    finish = ending if isinstance(ending, Finish) else None
    if not log.keeps_record or (finish and finish.replayed):
        return None
    details: dict[str, Any] = {
        "agent_name": state.agent.name,
        "path": [agent.name for agent in state.path],
        "complexity": state.complexity,
        "guardrails": [asdict(verdict) for verdict in run.verdicts if verdict.action != "allow"],
        "metadata": masked_metadata(run),
        "approvals": [request.id for request in state.approvals],
        "setups": run.sent.setups,
    }
    if finish:
        details["finish_reason"] = finish.reason
        if log.messages and (citations := mark(log.messages[-1], "citations")) is not None:
            details["citations"] = sum(bool(each["passage"]) for each in citations)
    if run.sent.unstored:
        details["unstored"] = run.sent.unstored
    if isinstance(log, BoundLog) and log.store.persistent:
        # A bound session's messages are not in the store, so the record keeps a copy.
        details["messages"] = [message.to_dict() for message in log.messages[log.window.start :]]
    # A user who presses Stop has met no fault, so that must not count among the errors.
    was_stopped = isinstance(ending, AbortError) and run.control.interrupted
    failed = "failed" if isinstance(ending, Exception) and not was_stopped else "cancelled"
    return record_of(
        run,
        status="completed" if finish else failed,
        duration_ms=run.span.trace.duration_ms,
        model=state.model,
        turns=state.turns,
        usage=state.totals.usage,
        cost_usd=state.cost_usd(),
        output=finish.masked if finish else "",
        error=run.span.trace.error,
        first_seq=log.window.start,
        traces=run.recorder.traces,
        details=details,
    )
