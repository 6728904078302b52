"""What a run's page works out from its record: whose each step is, its cost, and what it found."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from shirube.citations import citations_of
from shirube.knowledge.markers import Markers
from shirube.messages import Message
from shirube.model.cost import Charge, price
from shirube.store import Store
from shirube.store.records import RunRecord
from shirube.traces import Trace

# A record keeps a call's context as one text. These find each source's part of it.
_PARTS = {
    "memory.search": re.compile(r"^Relevant memory:\n.*?</memory>", re.MULTILINE | re.DOTALL),
    "graph.read": re.compile(r"^Known facts \(.*?</graph_facts>", re.MULTILINE | re.DOTALL),
}
_PASSAGE = re.compile(
    r"^(\[\d+\]) ([^\n]*)\n(.*?)(?=\n\n\[\d+\] |\n</untrusted_data_|\Z)", re.MULTILINE | re.DOTALL
)


def steps_of(record: RunRecord) -> list[dict[str, Any]]:
    """Each trace, with its `depth` among consulted agents, its cost and what it `recalled`.

    A model call has `cost_usd`. A `run` has `total_usd`, of the calls that lie within it.
    """
    traces = record.traces
    steps: list[dict[str, Any]] = [{**asdict(trace), "cost_usd": None} for trace in traces]
    costs: dict[int, list[float | None]] = {}
    for at, (trace, runs) in enumerate(zip(traces, _enclosing_runs(traces), strict=True)):
        steps[at]["depth"] = max(len(runs) - 1, 0)
        if trace.name == "model.call" and "input_tokens" in trace.data:
            # At today's list prices. Only the run's total was recorded.
            steps[at]["cost_usd"] = cost = price(Charge.from_trace(trace.data))
            for run in runs:
                costs.setdefault(run, []).append(cost)
        elif part := _PARTS.get(trace.name):
            found = part.search(_context_after(record, at))
            steps[at]["recalled"] = found[0] if found else ""
    for run, calls in costs.items():
        steps[run]["total_usd"] = None if None in calls else sum(filter(None, calls))
    attempts = [step for step in steps if step["name"] == "run" and not step["depth"]]
    if len(attempts) == 1:
        attempts[0]["total_usd"] = record.cost_usd
    else:
        for number, step in enumerate(attempts, 1):
            step["attempt"] = number
    return steps


def _enclosing_runs(traces: Sequence[Trace]) -> list[list[int]]:
    """For each trace, the places of the `run` traces that it lies within, the outermost first.

    A run's traces are adjacent. A consulted agent's are added when it ends, and an earlier
    attempt's come before all.
    """
    found, runs = [], list[int]()
    for at, trace in enumerate(traces):
        if trace.name == "run":
            while runs and not _consulted_by(traces[runs[-1] : at], trace):
                runs.pop()
            runs.append(at)
        while len(runs) > 1 and trace.started_at > _end(traces[runs[-1]]):
            runs.pop()
        found.append([*runs])
    return found


def _consulted_by(caller: Sequence[Trace], run: Trace) -> bool:
    return _end(run) <= _end(caller[0]) and any(
        trace.name == "tool.call" and trace.started_at <= run.started_at <= _end(trace)
        for trace in caller
    )


def _end(trace: Trace) -> float:
    return trace.started_at + trace.duration_ms / 1000


def _context_after(record: RunRecord, at: int) -> str:
    """The context of the first model call that was made after a step."""
    calls = (it for it in record.traces[at:] if "setup" in it.data and "purpose" not in it.data)
    call = next(calls, None)
    return record.details["setups"][call.data["setup"]]["recalled"] if call else ""


async def passages_of(store: Store, record: RunRecord) -> dict[str, Any] | None:
    """The passages that a run was given and its answer's citations, if it had knowledge."""
    searched = any(trace.name == "knowledge.search" for trace in record.traces)
    if not (searched or "citations" in record.details):
        return None
    given = {}
    for setup in record.details.get("setups", ()):
        context = setup["recalled"]
        for part in _PARTS.values():
            context = part.sub("", context)
        for marker, name, text in _PASSAGE.findall(context):
            given[marker] = {"marker": marker, "name": name, "text": text.strip()}

    own = [message for message in await _messages(store, record) if message.run_id == record.id]
    markers = Markers(0)
    markers.read(own)
    for marker, it in markers.passages.items():
        name = " > ".join(dict.fromkeys(filter(None, (it.title, it.heading))))
        given[marker] = {"marker": marker, "name": name, "text": it.text, "source": it.source}
    citations = [citation for message in own for citation in citations_of(message)]
    return {
        "passages": sorted(given.values(), key=lambda it: int(it["marker"][1:-1])),
        "citations": [
            {"marker": it.marker, "known": bool(it.passage), "problems": it.problems}
            for it in citations
        ],
    }


async def _messages(store: Store, record: RunRecord) -> list[Message]:
    if "messages" in record.details:  # A bound session's.
        return [*map(Message.from_dict, record.details["messages"])]
    key = (record.user_id, record.session_id)
    return await store.sessions.read(*key, record.first_seq, record.end_seq)
