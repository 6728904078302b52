"""`shirube eval`: run a suite, make cases of stored conversations, or replay those."""

from __future__ import annotations

import asyncio
import contextlib
import datetime
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Argument, Option, Typer
from typer.core import TyperGroup

from shirube._concurrency import run_blocking
from shirube.agent import Agent
from shirube.cli import loading, options, output
from shirube.cli.failures import Exit
from shirube.cli.text import escaped
from shirube.errors import ConfigError

if TYPE_CHECKING:
    from shirube.evals import Comparison, Report, StoredSession

T = TypeVar("T")

# An agent cannot be built without a key, even if it will never be sent.
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")


class RunsByDefault(TyperGroup):
    """`shirube eval desk.py cases` is short for `shirube eval run desk.py cases`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        named = not args or args[0].isidentifier() or args[0] in ctx.help_option_names
        return super().parse_args(ctx, (args or ["--help"]) if named else ["run", *args])


class Rating(StrEnum):
    UP = "up"
    DOWN = "down"


app = Typer(help="Test an agent with cases: shirube eval AGENT CASES.")

_Concurrency = Annotated[int, Option(min=1, metavar="N", help="How many to play at once.")]
_MaxCost = Annotated[
    float | None, Option("--max-cost", metavar="USD", help="Stop once this much has been spent.")
]
_Rating = Annotated[Rating | None, Option(help="Only those with a message rated so.")]
_Status = Annotated[
    str | None,
    Option("--status", metavar="STATUS", help="failed, escalated, or one such as with_staff."),
]
_Since = Annotated[
    str | None, Option(metavar="DATE", help="Only those last used on or after this day, in UTC.")
]
_Until = Annotated[str | None, Option(metavar="DATE", help="The same, on or before.")]
_Limit = Annotated[int, Option(min=1, metavar="N", help="At most this many, the latest.")]


@app.command()
def run(
    agent: options.AgentName,
    cases: Annotated[Path, Argument(metavar="CASES", help="A YAML file, or a folder of them.")],
    trials: Annotated[int, Option(min=1, metavar="N", help="Plays of each case.")] = 1,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", help="An earlier report. Fail only if worse than it.")
    ] = None,
    min_pass_rate: Annotated[
        float | None, Option(min=0, max=1, metavar="RATE", help="Fail below this, such as 0.9.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this case. May be repeated.")
    ] = None,
    live: Annotated[
        list[str] | None, Option(metavar="TOOL", help="Let this tool really run. May be repeated.")
    ] = None,
    concurrency: _Concurrency = 4,
    max_cost: _MaxCost = None,
    record: Annotated[
        Path | None, Option(metavar="FOLDER", help="Keep the models' replies here.")
    ] = None,
    replay: Annotated[
        Path | None, Option(metavar="FOLDER", help="Use recorded replies, with no model or key.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="REGEX", help="What may differ from the recording.")
    ] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Write the report as JSON.")
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write it as JUnit XML.")] = None,
    deps: options.Deps = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
) -> None:
    """Play and grade cases. Ctrl-C keeps the trials that have finished.

    The exit status is 0 if every trial passes or, given --baseline or --min-pass-rate, if those
    hold. It is 1 otherwise, and whenever a trial could not be graded or the money ran out.
    """
    from shirube import evals
    from shirube.evals.files import check_writable, write_text

    chosen = evals.load(cases)
    if unknown := set(only or ()) - {case.name for case in chosen}:
        raise ConfigError(f"{cases} has no case named {unknown.pop()!r}.")
    chosen = [case for case in chosen if not only or case.name in only]
    before = evals.Report.load(baseline) if baseline else None
    if before and not any(before.outcomes.get(case.name) for case in chosen):
        raise ConfigError(f"{baseline} has none of these cases, so it cannot be their baseline.")
    for path in filter(None, (out, junit)):
        check_writable(path)
    for name in _KEYS if replay else ():
        os.environ[name] = os.environ.get(name) or "unused-in-a-replay"
    loaded, given = loading.load_agent(agent), loading.load_deps(deps)
    with loading.closing(loaded), _progress(len(chosen) * trials, quiet) as advance:
        report = _until_interrupted(
            lambda abort: evals.evaluate(
                loaded,
                chosen,
                trials=trials,
                live=live or (),
                deps=given,
                concurrency=concurrency,
                max_cost_usd=max_cost,
                record=record,
                replay=replay,
                ignore=ignore or (),
                on_trial=lambda trial: advance(trial.passed),
                abort_signal=abort,
            )
        )
    comparison = None
    with contextlib.suppress(ConfigError):  # The suite stopped before any case that they share.
        comparison = evals.compare(before, report) if before else None
    try:
        if out:
            report.save(out)
        if junit:
            write_text(junit, report.to_junit())
    finally:  # What was paid for is shown, even if it cannot be saved.
        if as_json:
            output.write_json(
                report.to_dict() | {"comparison": comparison and comparison.to_dict()}
            )
        else:
            output.write(escaped(f"{report}\n\n{comparison}" if comparison else str(report)) + "\n")
    raise typer.Exit(_exit_code(report, comparison, min_pass_rate))


def _exit_code(report: Report, comparison: Comparison | None, least: float | None) -> Exit:
    if report.stopped == "aborted":
        return Exit.INTERRUPTED
    if least is None:
        least = 0 if comparison else 1
    worse = comparison and comparison.verdict == "worse"
    bad = worse or report.stopped or report.errors or round(report.pass_rate, 9) < least
    return Exit.FAILED if bad else Exit.DONE


@app.command()
def add(
    agent: options.AgentName,
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Where to write the cases.")],
    session: options.OfSession = None,
    user: options.OfUser = None,
    rating: _Rating = None,
    status: _Status = None,
    since: _Since = None,
    until: _Until = None,
    limit: _Limit = 50,
) -> None:
    """Make a case of each stored conversation that matches. No file is overwritten."""
    from shirube.evals.from_session import NAMES_NOTE, file_name, read_session

    if folder.suffix.lower() in (".yaml", ".yml") and not folder.is_dir():
        raise ConfigError(f"Each case gets a file of its own, so name a folder, not {folder}.")
    loaded, added = loading.load_agent(agent), 0
    with loading.closing(loaded):
        picked = _pick(loaded, session, user, rating, status, since, until, limit)
        for each in picked:
            name = file_name(*each)
            if (path := folder / f"{name}.yaml").exists():
                output.note(f"{path} is there already.")
                continue
            try:
                case, _ = run_blocking(read_session(loaded, *each, name=name))
            except ConfigError as error:
                if session is not None:
                    raise
                output.note(str(error), "yellow")
                continue
            case.save(path)
            added += 1
            output.write(escaped(f"{path}\n"))
            for note in case.notes[1:]:
                output.note(f"  {note}", "yellow")
    if added:
        output.note(NAMES_NOTE.replace("this case before you share it", "each case"), "yellow")


@app.command()
def replay(
    agent: options.AgentName,
    session: options.OfSession = None,
    user: options.OfUser = None,
    rating: _Rating = None,
    status: _Status = None,
    since: _Since = None,
    until: _Until = None,
    limit: _Limit = 50,
    answers: Annotated[bool, Option("--answers", help="Count other wording too.")] = False,
    concurrency: _Concurrency = 4,
    max_cost: _MaxCost = None,
    deps: options.Deps = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
) -> None:
    """Play stored conversations to the agent as it is now, and show where each first diverges."""
    from shirube import evals

    loaded, given, interrupted = loading.load_agent(agent), loading.load_deps(deps), False

    async def play(abort: asyncio.Event) -> list[evals.Replayed]:
        nonlocal interrupted
        replayed = await evals.replay(
            loaded,
            picked,
            answers=answers,
            on_session=lambda each: advance(each.status == "same"),
            deps=given,
            concurrency=concurrency,
            max_cost_usd=max_cost,
            abort_signal=abort,
        )
        interrupted = abort.is_set()
        return replayed

    with loading.closing(loaded):
        picked = _pick(loaded, session, user, rating, status, since, until, limit)
        with _progress(len(picked), quiet) as advance:
            replayed = _until_interrupted(play)
    others = [each for each in replayed if each.status != "same"]
    if as_json:
        output.write_json([each.to_dict() for each in replayed])
    else:
        total = f"{len(replayed) - len(others)} of {len(replayed)} went the same way."
        output.write(escaped("\n".join([*map(str, others), total])) + "\n")
    raise typer.Exit(Exit.INTERRUPTED if interrupted else Exit.FAILED if others else Exit.DONE)


def _pick(
    agent: Agent[Any],
    session: str | None,
    user: str | None,
    rating: Rating | None,
    status: str | None,
    since: str | None,
    until: str | None,
    limit: int,
) -> list[StoredSession]:
    from shirube.evals import StoredSession, find_sessions

    if not agent._spec.session:
        loading.existing_store(agent.store)
    if session is not None:
        if rating or status or since or until:
            raise ConfigError("--session names one conversation, so it takes only --user.")
        return [StoredSession(session, user)]
    found = run_blocking(
        find_sessions(
            agent,
            user_id=user,
            rating=None if rating is None else 1 if rating is Rating.UP else -1,
            status=status,
            since=_when("--since", since),
            until=_when("--until", until),
            limit=limit,
        )
    )
    if not found:
        output.note(f"No conversation of {agent.name!r} matches.", "yellow")
    return found


def _when(option: str, text: str | None) -> datetime.date | None:
    for kind in (datetime.date, datetime.datetime) if text is not None else ():
        with contextlib.suppress(ValueError):
            return kind.fromisoformat(text or "")
    if text is not None:
        raise ConfigError(f"{option} takes a date such as 2026-03-01, or a time, not {text!r}.")
    return None


def _until_interrupted(work: Callable[[asyncio.Event], Awaitable[T]]) -> T:
    """The first Ctrl-C or SIGTERM sets the event. A second has its usual effect."""

    async def main() -> T:
        loop, abort = asyncio.get_running_loop(), asyncio.Event()

        def restore() -> None:
            for number, handler in usual.items():
                signal.signal(number, handler)

        def stop(*_: object) -> None:
            restore()
            loop.call_soon_threadsafe(abort.set)

        usual = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            return await work(abort)
        finally:
            restore()

    with output.prints_aside():
        return run_blocking(main())


@contextlib.contextmanager
def _progress(total: int, quiet: bool) -> Iterator[Callable[[bool], None]]:
    """A function to call with whether each one went well."""
    if quiet or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    failed = 0

    def advance(passed: bool) -> None:
        nonlocal failed
        failed += not passed
        bar.update(task, advance=1, description=f"{failed} failed" if failed else "")

    console = Console(stderr=True)
    with progress.Progress(*columns, "{task.description}", console=console, transient=True) as bar:
        task = bar.add_task("", total=total)
        yield advance
