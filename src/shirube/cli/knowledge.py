"""`shirube knowledge`: indexing documents, searching them, and finding what they lack."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer
from typer import Exit as Exiting

from shirube._concurrency import run_blocking
from shirube.cli import importing, loading, options, output
from shirube.cli.failures import Exit
from shirube.cli.text import count, escaped, fields, line
from shirube.errors import ConfigError
from shirube.store import Store

if TYPE_CHECKING:
    from shirube.knowledge import Knowledge

app = Typer(help="Index an agent's documents, search them, or list what they do not answer.")

_Source = Annotated[
    str, Argument(metavar="AGENT|FOLDER", help="An agent that has knowledge, or a folder.")
]
_FolderStore = Annotated[
    str | None,
    Option("--store", metavar="FILE|URL", help="A FOLDER's store. Default: $SHIRUBE_STORE."),
]
_Name = Annotated[str | None, Option(help="A FOLDER's index. Default: its path, as written.")]
_Embedder = Annotated[
    str | None, Option(metavar="MODEL", help="For a FOLDER: an ONNX model's hub id or folder.")
]


@app.command()
def sync(
    source: _Source,
    store: _FolderStore = None,
    name: _Name = None,
    embedder: _Embedder = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 on any problem.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Index the files that have changed, and remove those that are gone.

    \b
      shirube knowledge sync agent.py
      shirube knowledge sync help/ --store desk.db
    """
    from shirube.cli.drawing import progress_bar

    with _opened(source, store, name, embedder) as knowledge, progress_bar("Syncing") as advance:
        report = run_blocking(knowledge.sync(advance))
    if as_json:
        output.write_json(dataclasses.asdict(report))
    else:
        for problem in report.problems:
            output.note(line(problem), "yellow")
        output.write(
            f"Added {len(report.added):,}, updated {len(report.updated):,}, removed "
            f"{len(report.removed):,}. {count(len(report.problems), 'problem')}.\n"
        )
    if not knowledge.store.persistent:
        output.note("The index was in memory, so nothing is kept. Give it a store.", "yellow")
    if strict and report.problems:
        raise Exiting(Exit.FAILED)


@app.command()
def search(
    source: _Source,
    query: Annotated[str, Argument(metavar="QUERY", help="A question, in quotes.")],
    store: _FolderStore = None,
    name: _Name = None,
    embedder: _Embedder = None,
    audience: Annotated[
        list[str] | None, Option(metavar="NAME", help="Also read this audience's documents.")
    ] = None,
    limit: Annotated[int, Option("--limit", "-n", min=1, help="How many passages.")] = 5,
    as_json: options.AsJson = False,
) -> None:
    """Show the passages that a question finds. An index that is empty is synced first."""
    with _opened(source, store, name, embedder) as knowledge:
        if not run_blocking(knowledge._base.entries()):
            for problem in run_blocking(knowledge.sync()).problems:
                output.note(line(problem), "yellow")
        found = run_blocking(knowledge.search(query, limit=limit, audience=audience))
    if as_json:
        return output.write_json([*map(dataclasses.asdict, found)])
    for number, each in enumerate(found, 1):
        where = fields(each.source, each.heading, each.page and f"page {each.page}", each.url)
        output.write(f"[{number}] {where} · {each.score:.2f}\n{escaped(each.text)}\n\n")
    if not found:
        output.note("No passage matches.")
    return None


@app.command()
def gaps(
    agent: options.StoreOwner = None,
    store: options.StoreLocation = None,
    runs: Annotated[int, Option(min=1, help="How many of the latest runs to read.")] = 10_000,
    limit: Annotated[int, Option("--limit", "-n", min=1, help="How many groups.")] = 50,
    as_json: options.AsJson = False,
) -> None:
    """List the questions whose answers cited nothing or were rated down, the commonest first."""
    from shirube.cli.drawing import Column, table
    from shirube.knowledge import find_gaps

    holder = loading.choose(agent, store)
    opened = loading.existing_store(loading.store_of(holder))
    with loading.closing(opened):
        name = None if isinstance(holder, Store) else holder.name
        found = run_blocking(find_gaps(opened, agent=name, runs=runs))[:limit]
    if as_json:
        output.write_json([{"count": len(g.run_ids), **dataclasses.asdict(g)} for g in found])
    elif found:
        numbers = [Column(title, "right") for title in ("ASKED", "UNCITED", "RATED DOWN")]
        table(
            [*numbers, Column("LATEST RUN", spare=1), Column("QUESTION")],
            [(len(g.run_ids), g.uncited, g.rated_down, g.run_ids[0], g.question) for g in found],
        )
    else:
        output.note("No answer went without a citation, or was rated down.")


@contextlib.contextmanager
def _opened(
    source: str, store: str | None, name: str | None, embedder: str | None
) -> Iterator["Knowledge"]:
    from shirube.knowledge import Knowledge

    knowledge: Knowledge | None
    if Path(source).is_dir() or not importing.is_reference(source):
        store = store or os.environ.get(loading.STORE_VARIABLE) or None
        knowledge = Knowledge(source, store, embedder, name=name)
    elif store or name or embedder:
        raise ConfigError("--store, --name and --embedder go with a folder. An agent has its own.")
    elif (knowledge := loading.load_agent(source).knowledge) is None:
        raise ConfigError(f'{source} has no knowledge. Give its agent knowledge="help/".')
    with loading.closing(knowledge.store), output.prints_aside():
        yield knowledge
