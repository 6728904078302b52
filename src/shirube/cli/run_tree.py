"""A stored run as a tree: each model call, and under it the tools and handoffs it asked for."""

from shirube.agent.service import sent_to_model
from shirube.cli.drawing import Branch
from shirube.cli.text import count, dollars, duration, fields, line, moment
from shirube.model.cost import Charge, price
from shirube.store import Store
from shirube.store.records import RunRecord
from shirube.traces import Trace
from shirube.usage import Usage

_GLIMPSE = 300


async def of(record: RunRecord, store: Store | None) -> Branch:
    """With a `store` to read it from, each model call also has what it was sent."""
    root = Branch(record.id, fields(record.status, moment(record.started_at)), "bold")
    who = record.user_id and f"user {record.user_id}"
    about = fields(f"agent {record.agent}", who, f"session {record.session_id}")
    root.branches.extend([Branch(about), Branch(f"prompt: {record.prompt}")])

    printer, turns = root, 0
    for trace in record.traces:
        if trace.name == "run":
            continue
        timing = f"at {duration(max(trace.started_at - record.started_at, 0) * 1000)}"
        timing = fields(timing, trace.duration_ms and f"took {duration(trace.duration_ms)}")
        if trace.name == "model.call":
            purpose = trace.data.get("purpose")
            branch = printer = _model_call(trace, purpose or f"turn {turns + 1}", timing)
            turns += not (purpose or trace.error)
            if store:
                branch.branches.extend(await _sent(store, record, trace))
        else:
            branch = _step(trace, timing)
        if trace.error:
            branch.branches.append(Branch(line(trace.error, _GLIMPSE), style="red"))
        (printer if trace.name in ("tool.call", "handoff") else root).branches.append(branch)

    if record.error:
        root.branches.append(Branch(f"error: {record.error}", style="red"))
    elif record.status == "running":
        root.branches.append(Branch("Its steps are stored when it ends.", style="dim"))
        return root
    else:
        root.branches.append(Branch(f"answer: {line(record.output, _GLIMPSE)}"))
    cost = "cost unknown" if record.cost_usd is None else dollars(record.cost_usd)
    total = count(record.turns, "turn"), duration(record.duration_ms), _tokens(record.usage), cost
    root.branches.append(Branch(f"total: {fields(*total)}", style="bold"))
    return root


def _model_call(trace: Trace, title: str, timing: str) -> Branch:
    data, spent = trace.data, ""
    if "input_tokens" in data:
        charge = Charge.from_trace(data)
        cost = price(charge)
        spent = fields(_tokens(charge.usage), cost is not None and dollars(cost))
    attempt = data.get("attempt", 1)
    label = fields(
        f"{title}: {data.get('model')}",
        data.get("fallback") and "fallback",
        attempt > 1 and f"attempt {attempt}",
    )
    return Branch(label, fields(timing, spent), "red" if trace.error else "cyan")


def _step(trace: Trace, timing: str) -> Branch:
    data = trace.data
    match trace.name:
        case "tool.call":
            label = f"tool {data.get('tool')} {line(data.get('arguments', ''), _GLIMPSE)}"
            said = [Branch(line(data["result"], _GLIMPSE))] if data.get("status") == "ok" else []
            return Branch(label, fields(data.get("status"), timing), "green", said)
        case "handoff":
            return Branch(f"handoff {data.get('agent')} → {data.get('to')}", timing, "magenta")
        case "guardrail":
            label = f"guardrail {data.get('name')}: {data.get('action')} {data.get('stage')}"
            return Branch(label, fields(data.get("reason"), timing), "yellow")
    details = (f"{name} {value}" for name, value in data.items())
    return Branch(trace.name, fields(*details, timing))


async def _sent(store: Store, record: RunRecord, trace: Trace) -> list[Branch]:
    if not (sent := await sent_to_model(store, record, trace)):
        return []
    parts = [f"instructions: {sent.instructions}", f"tools: {', '.join(sent.tools) or 'none'}"]
    for message in sent.messages:
        calls = (f"{call.name} {call.arguments}" for call in message.tool_calls)
        parts.append(f"{message.role}: {fields(message.text, *calls)}")
    return [Branch("sent", branches=[Branch(part) for part in parts])]


def _tokens(usage: Usage) -> str:
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out{reasoning}"
