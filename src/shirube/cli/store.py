"""`shirube store`: pruning and copying."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from shirube._concurrency import run_blocking
from shirube.cli import importing, loading, options, output, reading
from shirube.cli.text import count
from shirube.errors import ConfigError
from shirube.store import Store, copy_store
from shirube.store.locations import hide_password, is_postgres
from shirube.store.store import resolve_store

app = Typer(help="Delete old data, or copy a store to PostgreSQL.")

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 7 * 86_400}
# Not `m`: someone who means months would lose all but the last few minutes.
_SHORT = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week"}


@app.command()
def prune(
    older_than: Annotated[str, Option(metavar="AGE", help="Such as 90d, 12w, 36h or 30min.")],
    agent: options.StoreOwner = None,
    store: options.StoreLocation = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> None:
    """Delete what is older than an age, and count the rows by table.

    A session that is in use, or has an approval pending, is kept.
    """
    number, unit = _age(older_than)
    with loading.open_store(agent, store) as opened:
        where = loading.name_of(opened)
        reading.confirm(f"delete all that is older than {count(number, unit)} from {where}", yes)
        rows = run_blocking(opened.prune(number * _SECONDS[unit]))
    if as_json:
        output.write_json(rows)
    else:
        output.write(f"Deleted {_summary(rows)}.\n")


@app.command()
def copy(
    source: Annotated[str, Argument(metavar="SOURCE", help="A SQLite file, a URL or an agent.")],
    target: Annotated[str, Argument(metavar="TARGET", help="An empty database, or a new file.")],
) -> None:
    """Copy a whole store, such as a SQLite file into PostgreSQL.

    \b
      shirube store copy agent.db postgresql://db.example.com/agents

    Stop the agents that write to SOURCE first. If the copy fails, TARGET stays empty.
    """
    from shirube.cli.drawing import progress_bar

    is_agent = importing.is_reference(source)
    old = loading.existing_store(loading.load_agent(source).store if is_agent else source)
    new = _target(target)
    with loading.closing(old), loading.closing(new), progress_bar("Copying") as advance:
        report = run_blocking(copy_store(old, new, advance))
    output.write(f"Copied {_summary(report.rows)}.\n")
    output.note(report.advice, "yellow")


def _age(text: str) -> tuple[int, str]:
    if found := re.fullmatch(r"([0-9]{1,9}) *([a-z]+)", text.strip().lower()):
        unit = _SHORT.get(found[2], found[2].removesuffix("s"))
        if unit in _SECONDS:
            return int(found[1]), unit
    raise ConfigError(
        f"--older-than takes a whole number and one of {', '.join(_SHORT)}, as in 90d, "
        f"not {text!r}."
    )


def _target(location: str) -> Store:
    """A URL with a slip in it would otherwise be taken for a path, and be created."""
    if not is_postgres(location) and re.match(r"[\w+]{2,}:|[^/\\]*@|postgres(ql)?/", location):
        shown = hide_password(re.sub(r".*@", "…@", location))
        raise ConfigError(f"{shown!r} looks like a URL. One for a store begins postgresql://.")
    store = resolve_store(location)
    if store.location and not is_postgres(location) and not Path(store.location).parent.is_dir():
        raise ConfigError(f"There is no folder {Path(store.location).parent} to copy into.")
    return store


def _summary(rows: dict[str, int]) -> str:
    tables = ", ".join(f"{table} {number:,}" for table, number in rows.items() if number)
    return count(sum(rows.values()), "row") + (tables and f": {tables}")
