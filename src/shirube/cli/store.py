"""`shirube store`: pruning, copying, tenants and the vault's key."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from shirube._concurrency import run_blocking
from shirube.agent import Agent
from shirube.cli import importing, loading, options, output, reading
from shirube.cli.text import count, escaped
from shirube.errors import ConfigError
from shirube.store import Store, copy_store
from shirube.store.locations import hide_password, is_postgres
from shirube.store.store import resolve_store

app = Typer(help="Delete old data, copy a store, rotate its key, or list and drop tenants.")

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 7 * 86_400}
# Not `m`: someone who means months would lose all but the last few minutes.
_SHORT = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week"}


@app.command()
def prune(
    older_than: Annotated[str, Option(metavar="AGE", help="Such as 90d, 12w, 36h or 30min.")],
    agent: options.StoreOwner = None,
    store: options.StoreLocation = None,
    with_tenants: Annotated[bool, Option("--tenants", help="Prune every tenant too.")] = False,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> None:
    """Delete what is older than an age, and count the rows by table.

    A session that is in use, or has an approval pending, is kept.
    """
    number, unit = _age(older_than)
    with loading.open_store(agent, store) as opened:
        names = run_blocking(opened.tenants()) if with_tenants else []
        where = loading.name_of(opened) + (f" and {count(len(names), 'tenant')}" if names else "")
        reading.confirm(f"delete all that is older than {count(number, unit)} from {where}", yes)
        rows: Counter[str] = Counter()
        for each in (opened, *map(opened._tenant, names)):
            rows.update(run_blocking(each.prune(number * _SECONDS[unit])))
    if as_json:
        output.write_json(dict(rows))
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


@app.command()
def rotate_key(
    agent: options.StoreOwner = None, store: options.StoreLocation = None, yes: options.Yes = False
) -> None:
    """Encrypt a store and its tenants again, with a new key.

    If the key is in a .key file, a new one is made. If it is in SHIRUBE_VAULT_KEY, put the new one
    in SHIRUBE_NEW_VAULT_KEY first, here and on every replica. If this is interrupted, nothing is
    lost: run it again.
    """
    for each in _encrypted_stores(loading.choose(agent, store)):
        with loading.closing(each):
            where = loading.name_of(each)
            reading.confirm(f"encrypt {where} with a new key", yes)
            report = run_blocking(each.rotate_key())
        where += f" and {count(report.tenants, 'tenant')}" if report.tenants else ""
        output.write(f"Encrypted {count(report.values, 'value')} again, in {escaped(where)}.\n")
        if report.damaged:
            output.note(f"Left {count(report.damaged, 'damaged value')} as found.", "yellow")
        output.note(report.advice, "yellow")


@app.command()
def tenants(
    agent: options.StoreOwner = None,
    store: options.StoreLocation = None,
    as_json: options.AsJson = False,
) -> None:
    """List a store's tenants, each with the location that --store takes."""
    with loading.open_store(agent, store) as opened:
        names = run_blocking(opened.tenants())
    found = {name: loading.name_of(opened._tenant(name)) for name in names}
    if as_json:
        output.write_json([{"name": name, "location": where} for name, where in found.items()])
    elif found:
        for name, where in found.items():
            output.write(f"{name if name.isprintable() else repr(name)}\t{escaped(where)}\n")
    else:
        output.note("The store has no tenants.")


@app.command()
def drop_tenant(
    name: Annotated[str, Argument(metavar="NAME", help="The tenant's name.")],
    agent: options.StoreOwner = None,
    store: options.StoreLocation = None,
    yes: options.Yes = False,
) -> None:
    """Delete a tenant, with all of its data."""
    with loading.open_store(agent, store) as opened:
        where = loading.name_of(opened)
        if name not in run_blocking(opened.tenants()):
            raise ConfigError(f"{where} has no tenant {name!r}. See: shirube store tenants")
        reading.confirm(f"delete the tenant {name!r} and all of its data from {where}", yes)
        run_blocking(opened.drop_tenant(name))
    output.write(f"Dropped the tenant {name!r}.\n")


def _encrypted_stores(holder: Agent[Any] | Store) -> list[Store]:
    """An agent's store, and the vault beside its `FileSession`."""
    session = None if isinstance(holder, Store) else holder._spec.session
    main, sidecar = loading.store_of(holder), session.sidecar if session else None
    if sidecar is None or not Path(sidecar.location or "").is_file():
        return [loading.existing_store(main)]
    return [loading.existing_store(main), sidecar] if main.persistent else [sidecar]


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
