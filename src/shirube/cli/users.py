"""`shirube users`: what is kept about one person."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Typer

from shirube._concurrency import run_blocking
from shirube._options import check_id
from shirube.agent import Agent
from shirube.cli import loading, options, output, reading
from shirube.store import Store

app = Typer(help="Export or erase all that is kept about a user.")

_User = Annotated[str, Argument(metavar="USER", help="The user's id.")]


@app.command()
def export(
    user: _User, agent: options.StoreOwner = None, store: options.StoreLocation = None
) -> None:
    """Print all of a user's data as JSON, with the real value of each placeholder."""
    with _holder_of(user, agent, store) as holder:
        if not _knows(holder, user):
            output.note(_nothing_about(holder, user), "yellow")
        with output.prints_aside():
            data = run_blocking(holder.export(user))
    output.write_json(data)


@app.command()
def forget(
    user: _User,
    agent: options.StoreOwner = None,
    store: options.StoreLocation = None,
    yes: options.Yes = False,
) -> None:
    """Erase a user's sessions, runs, approvals, vault, memory and graph.

    With AGENT, this also reaches a memory, graph or session that it keeps outside its store.
    """
    with _holder_of(user, agent, store) as holder, output.prints_aside():
        where = loading.name_of(loading.store_of(holder))
        reading.confirm(f"erase {user!r} from {where}, for good", yes)
        known = _knows(holder, user)
        run_blocking(holder.forget(user))
    output.note(f"Erased {user!r} from {where}." if known else _nothing_about(holder, user))


@contextlib.contextmanager
def _holder_of(user: str, agent: str | None, store: str | None) -> Iterator[Agent[Any] | Store]:
    check_id("USER", user)
    holder = loading.choose(agent, store)
    if isinstance(holder, Agent) and holder.store.persistent:
        loading.existing_store(holder.store)
    with loading.closing(holder):
        yield holder


def _knows(holder: Agent[Any] | Store, user: str) -> bool:
    return run_blocking(loading.store_of(holder).users(limit=1, prefix=user)) == [user]


def _nothing_about(holder: Agent[Any] | Store, user: str) -> str:
    return f"The store in {loading.name_of(loading.store_of(holder))} had nothing about {user!r}."
