"""A run as the store's `runs` table keeps it, and the way back to what each model call was sent."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from pydantic_core import to_json

from shirube.errors import ShirubeError
from shirube.messages import Content, Message
from shirube.runtime.history import exchange_starts, paired
from shirube.runtime.prompting import with_recalled
from shirube.runtime.run import Run
from shirube.store import Store
from shirube.store.records import RunRecord
from shirube.traces import Trace

_PREVIEW = 200


def fingerprint(prompt: Content) -> str:
    """Tells a retry from a clash of ids. The prompt is masked, so this gives no value away."""
    content = prompt if isinstance(prompt, str) else Message("user", prompt).to_dict()["content"]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def metadata_json(metadata: Mapping[str, Any]) -> str:
    return to_json(dict(metadata), bytes_mode="base64", fallback=str).decode()


def masked_metadata(run: Run) -> dict[str, Any]:
    if not run.context.metadata or not hasattr(run, "screen"):
        return {}
    text = metadata_json(run.context.metadata)
    masked: dict[str, Any] = json.loads(run.screen.mask(text, in_json=True))
    return masked


def record_of(run: Run, **outcome: Any) -> RunRecord:
    """The record of a run that is under way or, given its `outcome`, over."""
    prompt = run.prompt if isinstance(run.prompt, str) else Message("user", run.prompt).text
    if ruling := run.request.ruling:
        prompt = f"[{ruling.claim.status}: {ruling.approval.tool}]"
    return RunRecord(
        run.id,
        run.context.user_id,
        run.conversation.id,
        run.entry.name,
        run.started_at,
        fingerprint(run.prompt) if run.prompt and not ruling else "",
        prompt[:_PREVIEW],
        **outcome,
    )


def final_record(run: Run, error: BaseException | None) -> RunRecord | None:
    conversation = run.conversation
    if not conversation.keeps_record or run.replayed:
        return None
    details: dict[str, Any] = {
        "agent_name": run.agent.name,
        "path": run.path,
        "complexity": run.complexity,
        "guardrails": [asdict(verdict) for verdict in run.verdicts if verdict.action != "allow"],
        "metadata": masked_metadata(run),
        "approvals": [request.id for request in run.deferred],
        "setups": run.setups,
    }
    if conversation.bound and conversation.store.persistent:
        # The store has no other sight of this session.
        details["messages"] = [message.to_dict() for message in conversation.messages]
    failed = "failed" if isinstance(error, Exception) else "cancelled"
    return record_of(
        run,
        status=failed if error else "completed",
        duration_ms=run.span.trace.duration_ms,
        model=run.model,
        turns=run.turns,
        usage=run.bill.usage,
        cost_usd=run.bill.cost_usd(),
        output=run.ending.masked if run.ending and not error else "",
        error=run.span.trace.error,
        first_seq=conversation.window.start,
        traces=run.recorder.traces,
        details=details,
    )


def describe_failure(run: Run, error: BaseException) -> str:
    if not isinstance(error, Exception):
        return "cancelled: The run was cancelled, or its consumer left."
    code = error.code if isinstance(error, ShirubeError) else type(error).__name__
    return run.scrub(f"{code}: {error}")


class Sent(NamedTuple):
    instructions: str
    tools: list[str]
    messages: list[Message]


async def sent_to_model(store: Store, record: RunRecord, trace: Trace) -> Sent | None:
    """What the `model.call` in `trace` was sent, or `None` if that was not recorded."""
    if "setup" not in trace.data:
        return None
    setup, (start, end) = record.details["setups"][trace.data["setup"]], trace.data["messages"]
    if "messages" in record.details:
        kept = record.details["messages"][: max(0, end - record.first_seq)]
        messages = [Message.from_dict(message) for message in kept]
    else:
        messages = paired(await store.sessions.read(record.user_id, record.session_id, start, end))
    if "prompt" in setup and (starts := exchange_starts(messages)):
        messages[starts[-1]] = Message("user", setup["prompt"])
    if setup["recalled"]:
        messages = with_recalled(messages, Message("user", setup["recalled"]))
    return Sent(setup["instructions"], setup["tools"], messages)
