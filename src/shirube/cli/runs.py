"""`shirube runs`: the runs in a store."""

from dataclasses import asdict
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option, Typer

from shirube._concurrency import run_blocking
from shirube.agent.service import sent_to_model
from shirube.cli import loading, options, output
from shirube.cli.text import dollars, duration, moment
from shirube.errors import ShirubeError
from shirube.store import Store
from shirube.store.records import RunRecord
from shirube.traces import Trace

app = Typer(
    help="""List runs, or draw one with its times, tokens and cost.

    \b
      shirube runs agent.py --status failed
      shirube runs show last --store agent.db
    """
)


class Status(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


@app.command("list")
def list_runs(
    agent: options.StoreOwner = None,
    store: options.StoreLocation = None,
    user: options.OfUser = None,
    session: options.OfSession = None,
    started_by: Annotated[
        str | None, Option(metavar="NAME", help="Only those begun by the agent of this name.")
    ] = None,
    status: Annotated[Status | None, Option(help="Only those in this state.")] = None,
    min_cost: Annotated[
        float | None, Option(metavar="USD", help="Only those that cost at least this.")
    ] = None,
    before: Annotated[
        str | None, Option(metavar="ID", help="Only those older than this run: the next page.")
    ] = None,
    limit: Annotated[
        int, Option("--limit", "-n", metavar="N", min=1, max=10**6, help="The most to list.")
    ] = 20,
    as_json: options.AsJson = False,
) -> None:
    """List runs, newest first. This is the default, so `list` can be left out."""
    with loading.open_store(agent, store) as opened:
        listing = opened.runs.list(
            user_id=user,
            session_id=session,
            agent=started_by,
            status=status and status.value,
            min_cost=min_cost,
            before=None if before is None else _find(opened, before),
            limit=limit,
        )
        records = run_blocking(listing)
    if as_json:
        output.write_json([_json(record, "traces", "details") for record in records])
    elif records:
        _table(records)
    else:
        output.note(f"No runs found in {loading.name_of(opened)}.")


@app.command()
def show(
    id: Annotated[str, Argument(metavar="ID", help="A run's id, the start of one, or `last`.")],
    agent: options.StoreOwner = None,
    store: options.StoreLocation = None,
    sent: Annotated[bool, Option("--sent", help="Add what each model call was sent.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Draw one run as a tree, with times, tokens and cost. Personal data is masked."""
    from shirube.cli import drawing, run_tree

    with loading.open_store(agent, store) as opened:
        record = _find(opened, id)
        if as_json:
            data = _json(record)
            if sent:
                for trace, entry in zip(record.traces, data["traces"], strict=True):
                    if trace.name == "model.call":
                        entry["sent"] = run_blocking(_sent_json(opened, record, trace))
            output.write_json(data)
        else:
            drawing.tree(run_blocking(run_tree.of(record, opened if sent else None)))


def _find(store: Store, id: str) -> RunRecord:
    if not (record := run_blocking(store.runs.get(run_blocking(_whole_id(store, id))))):
        raise ShirubeError(
            f"There is no run {id!r} in {loading.name_of(store)}. `shirube runs` lists them."
        )
    return record


async def _whole_id(store: Store, given: str) -> str:
    """The id that `given` stands for. A run of that very id comes first."""
    ids = await store.runs._ids_beginning(given, limit=2)
    if given in ids:
        return given
    if given == "last":
        ids = [newest.id for newest in await store.runs.list(limit=1)]
    if len(ids) > 1:
        raise ShirubeError(f"Both {ids[0]} and {ids[1]} begin with {given!r}. Give more of the id.")
    return ids[0] if ids else given


def _json(record: RunRecord, *without: str) -> dict[str, Any]:
    hidden = {"fingerprint", "first_seq", "end_seq", *without}
    data = {name: value for name, value in asdict(record).items() if name not in hidden}
    data["usage"]["total_tokens"] = record.usage.total_tokens
    return data


async def _sent_json(store: Store, record: RunRecord, call: Trace) -> dict[str, Any] | None:
    if not (sent := await sent_to_model(store, record, call)):
        return None
    messages = [message.to_dict() for message in sent.messages]
    return {"instructions": sent.instructions, "tools": sent.tools, "messages": messages}


def _table(records: list[RunRecord]) -> None:
    from shirube.cli.drawing import Column, table

    columns = [
        Column("ID"),
        Column("Started", spare=2),
        Column("Status"),
        Column("Agent", spare=5),
        Column("User", spare=3),
        Column("Turns", "right", spare=1),
        Column("Tokens", "right", spare=6),
        Column("Cost", "right"),
        Column("Time", "right", spare=4),
        Column("Prompt"),
    ]
    rows = [
        (
            *(run.id, moment(run.started_at), run.status, run.agent, run.user_id or "-"),
            *(run.turns, run.usage.total_tokens),
            "-" if run.cost_usd is None else dollars(run.cost_usd),
            *(duration(run.duration_ms), run.prompt),
        )
        for run in records
    ]
    table(columns, rows)
