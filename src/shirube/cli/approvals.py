"""`shirube approvals`: calls that wait for a decision."""

import json
import sys
from datetime import UTC, datetime
from typing import Annotated, Any

from typer import Argument, Option, Typer

from shirube._concurrency import run_blocking
from shirube.agent import Agent
from shirube.agent.service import kind_of, reasons_of
from shirube.cli import loading, options, output
from shirube.cli.answering import answering, conclude, failures_as_json, talking_to
from shirube.cli.failures import Exit
from shirube.cli.printer import RunPrinter, approval_mode
from shirube.cli.text import as_json as json_text
from shirube.cli.text import fields, line, moment
from shirube.errors import ConfigError, ShirubeError
from shirube.store.records import Closed, StoredApproval

app = Typer(
    help="""List and answer the calls that wait for staff or for their user.

    \b
      shirube approvals agent.py
      shirube approvals approve ID agent.py
    """
)

_Id = Annotated[str, Argument(metavar="ID", help="As `shirube approvals` lists it.")]
_By = Annotated[str | None, Option(metavar="NAME", help="Who decided. Default: your login name.")]


@app.command("list")
def list_approvals(
    agent: options.StoreOwner = None,
    store: options.StoreLocation = None,
    user: options.OfUser = None,
    session: options.OfSession = None,
    decided: Annotated[
        bool, Option("--decided", help="List the store's last 50 decisions instead.")
    ] = False,
    for_users: Annotated[
        bool, Option("--for-users", help="List the calls that wait for their user, not for staff.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """List pending calls, oldest first. This is the default, so `list` can be left out.

    With AGENT, the arguments have their real values. With --store, personal data stays masked.
    """
    if decided and (user or session):
        raise ConfigError("--decided cannot be combined with --user or --session.")
    holder = loading.choose(agent, store)
    opened = loading.existing_store(loading.store_of(holder))
    which: Any = {"user_id": user, "session_id": session}
    which["decider"] = "user" if for_users else "staff"
    with loading.closing(opened):
        if decided:
            found = [*map(_stored_json, run_blocking(opened.approvals.decided(50)))]
        elif isinstance(holder, Agent):
            requests = run_blocking(holder.pending_approvals(**which))
            found = [request.to_dict() for request in requests]
        else:
            stored = run_blocking(opened.approvals.pending(**which))
            found = [*map(_stored_json, stored)]
    if as_json:
        output.write_json(found)
    elif found:
        output.write(("\n" if sys.stdout.isatty() else "").join(map(_entry, found)))
    else:
        output.note("Nothing has been decided yet." if decided else "Nothing awaits approval.")


@app.command()
def approve(
    id: _Id,
    agent: options.AgentName,
    by: _By = None,
    deps: options.Deps = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
) -> Exit:
    """Run a pending call, once, and print what the agent tells its user."""
    return _decide(id, agent, "approved", by, None, deps, as_json, quiet)


@app.command()
def deny(
    id: _Id,
    agent: options.AgentName,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why. The model is told.")] = None,
    by: _By = None,
    deps: options.Deps = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
) -> Exit:
    """Refuse a pending call, and print what the agent tells its user."""
    return _decide(id, agent, "denied", by, reason, deps, as_json, quiet)


@app.command()
def confirm(
    id: _Id,
    agent: options.AgentName,
    user: options.User = None,
    deps: options.Deps = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
) -> Exit:
    """Confirm a call as the user who asked for it, and print what the agent tells them."""
    return _decide(id, agent, "confirmed", user, None, deps, as_json, quiet)


@app.command()
def withdraw(id: _Id, agent: options.AgentName, by: _By = None) -> None:
    """Close a pending call. No model is called."""
    loaded = loading.load_agent(agent)
    with loading.closing(loading.existing_store(loaded.store)):
        run_blocking(loaded.withdraw(id, by=by or options.login_name()))
    output.note("Withdrawn.")


def _decide(
    id: str,
    agent: str,
    answer: Closed,
    by: str | None,
    reason: str | None,
    deps: str | None,
    as_json: bool,
    quiet: bool,
) -> Exit:
    with failures_as_json(as_json):
        loaded = loading.load_agent(agent)
        loading.existing_store(loaded.store)
        given = {"deps": loading.load_deps(deps)} if deps else {}
    by = by if answer == "confirmed" else by or options.login_name()
    printer = RunPrinter(loaded, approval_mode(None, loaded), quiet=quiet, silent=as_json)
    with talking_to(loaded):
        with failures_as_json(as_json):
            result = printer.take(answering(loaded, id, answer, given, by=by, reason=reason))
        code = conclude(result, agent, deps, as_json)
    # The run succeeds even if the approved call failed, and the exit code must show that failure.
    call = printer.calls[0] if printer.calls and answer != "denied" else None
    if call and call.status not in ("ok", "pending"):
        raise ShirubeError(f"{call.name} was {answer}, and ended as {call.status}: {call.result}")
    return code


def _stored_json(stored: StoredApproval) -> dict[str, Any]:
    """The fields of `ApprovalRequest.to_dict`, and those of the decision if there is one."""
    names = ["id", "tool", "user_id", "session_id", "reason", "call_id", "decider"]
    data = {name: getattr(stored, name) for name in names} | {"kind": kind_of(reasons_of(stored))}
    data.update(arguments=json.loads(stored.arguments), expires_at=_iso(stored.expires_at))
    if stored.decided_at is not None:
        data.update(status=stored.status, decided_by=stored.decided_by, note=stored.note)
        data.update(decided_at=_iso(stored.decided_at))
    return data


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _entry(data: dict[str, Any]) -> str:
    """Not a table, since arguments are never cut: an approver must see all that they allow."""
    id, tool, user = line(data["id"]), line(data["tool"]), line(data["user_id"] or "-")
    arguments = json_text(data["arguments"])
    when = moment(datetime.fromisoformat(data.get("decided_at", data["expires_at"])).timestamp())
    if "status" in data:
        by = data["decided_by"] and f"by {data['decided_by']}"
        state = fields(f"{data['status']} {when}", by, data["note"])
    else:
        state = fields(f"expires {when}", data["reason"])
    if sys.stdout.isatty():
        return f"{id}  user {user}\n  {tool} {arguments}\n  {state}\n"
    return f"{id}\t{user}\t{tool}\t{arguments}\t{state}\n"
