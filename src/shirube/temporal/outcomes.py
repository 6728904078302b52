"""How a run ended, on its way from the worker to the client through the store.

The run's record has nearly all of a result. An outcome is the rest, as JSON: either `error`, or
the `output` as the user may see it, its `finish_reason` and, if there is no typed value, the reason
as `unparsed`.
"""

import itertools
from typing import Any

from shirube import errors
from shirube.agent.service import AgentSpec, SessionView, describe_request, vault_owner
from shirube.approvals import ApprovalRequest
from shirube.errors import OutputValidationError, PartialRun, ShirubeError, StoreError
from shirube.guardrails.placeholders import Placeholders, UnknownPlaceholder, placeholders_in
from shirube.guardrails.typed import number_fields, restored
from shirube.history import paired
from shirube.messages import Message
from shirube.model.output import Output
from shirube.results import RunResult
from shirube.store.records import RunRecord
from shirube.traces import Verdict

_ERRORS = {
    kind.code: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, ShirubeError) and "code" in vars(kind)
}


def of_result(result: RunResult[Any]) -> dict[str, Any]:
    # A takeover that withholds the answer changes the result after its record has been written.
    outcome = {"output": result.output, "finish_reason": result.finish_reason}
    try:
        _ = result.output_parsed
    except Exception as reason:
        return {**outcome, "unparsed": of_error(reason)["error"]}
    return outcome


def of_error(error: Exception) -> dict[str, Any]:
    """Another library's error has not been masked, so only the worker's log has its text."""
    if not isinstance(error, ShirubeError):
        error = ShirubeError(f"The run failed with {type(error).__name__}. See the worker's log.")
    plain = str | int | float | None
    fields = {name: value for name, value in vars(error).items() if isinstance(value, plain)}
    return {"error": {"code": error.code, "message": str(error), "fields": fields}}


def error_from(stored: dict[str, Any]) -> ShirubeError:
    error = _ERRORS.get(stored["code"], ShirubeError)(stored["message"])
    vars(error).update(stored.get("fields", {}))
    return error


async def result_from(spec: AgentSpec, run_id: str, outcome: dict[str, Any]) -> RunResult[Any]:
    """The result, read back. No guardrail, hook, tool or model is called, so it needs no `deps`."""
    record = await spec.store.runs.get(run_id)
    if record is None:
        raise erased(run_id)
    details = record.details
    unparsed, messages = outcome.get("unparsed"), await _messages(spec, record)
    view = SessionView(spec, record.user_id, record.session_id, tool_details=True)
    answered = messages and messages[-1].run_id == run_id
    return RunResult(
        output=outcome["output"],
        agent_name=details["agent_name"],
        handoffs=[f"{giver}->{taker}" for giver, taker in itertools.pairwise(details["path"])],
        model=record.model,
        complexity=details["complexity"],
        usage=record.usage,
        turns=record.turns,
        duration_ms=record.duration_ms,
        run_id=run_id,
        guardrails=[Verdict(**verdict) for verdict in details["guardrails"]],
        traces=list(record.traces),
        messages=messages,
        approvals=await _approvals(spec, record),
        finish_reason=outcome.get("finish_reason") or details.get("finish_reason", "stop"),
        _events=(),
        _parsed=error_from(unparsed) if unparsed else await _parsed(spec, record),
        _cost=lambda: record.cost_usd,
        _citations=tuple(await view.citations(messages[-1])) if answered else (),
    )


async def partial_of(spec: AgentSpec, run_id: str) -> PartialRun | None:
    record = await spec.store.runs.get(run_id)
    if record is None:
        return None
    messages = await _messages(spec, record)
    return PartialRun(run_id, messages, record.usage, list(record.traces), record.turns)


def cancelled(run_id: str) -> errors.AbortError:
    return errors.AbortError(f"The run {run_id!r} was cancelled. Start it again to resume it.")


def erased(run_id: str) -> StoreError:
    return StoreError(
        f"The store has no background run {run_id!r}. Either it has been erased, or the client "
        "and the worker do not share one store."
    )


async def _messages(spec: AgentSpec, record: RunRecord) -> list[Message]:
    if "messages" in record.details:
        return paired([Message.from_dict(message) for message in record.details["messages"]])
    place = (record.user_id, record.session_id, record.first_seq, record.end_seq)
    return paired(await spec.store.sessions.read(*place))


async def _approvals(spec: AgentSpec, record: RunRecord) -> list[ApprovalRequest]:
    found = [await spec.store.approvals.get(id) for id in record.details["approvals"]]
    return [await describe_request(spec, stored) for stored in found if stored]


async def _parsed(spec: AgentSpec, record: RunRecord) -> Any:
    output = spec.output or spec.agent_named(record.details["agent_name"]).output
    if output is None:
        return None
    try:
        return output.parse(await _restored(spec, record, output))
    except (ValueError, UnknownPlaceholder) as problem:
        return OutputValidationError(
            f"The worker's answer does not fit the output= of this process's agent. {problem}",
            raw=record.output,
        )


async def _restored(spec: AgentSpec, record: RunRecord, output: Output) -> str:
    if not (wanted := set(placeholders_in(record.output))):
        return record.output
    vault, owner = spec.store._vault, vault_owner(record.user_id, record.session_id)
    placeholders = Placeholders(await vault.key(), owner)
    placeholders.learn(await vault.load(owner, wanted))
    fields = number_fields(record.output, placeholders, output.strings_for_numbers)
    return restored(record.output, fields, placeholders)
