"""Runs a suite: every trial of every case, a few at a time."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from shirube._concurrency import settle
from shirube._observers import log
from shirube._options import check_number
from shirube.agent import Agent
from shirube.agent.isolation import tool_names
from shirube.errors import ConfigError
from shirube.evals.case import Case
from shirube.evals.checks import Called
from shirube.evals.files import check_writable
from shirube.evals.judge import Judged
from shirube.evals.metering import Budget, Meter, OverBudget
from shirube.evals.models import Models
from shirube.evals.playing import Setup, play
from shirube.evals.recording import Recording
from shirube.evals.report import Report
from shirube.evals.scratch import ScratchAgents
from shirube.evals.tool_calls import wrap_tool
from shirube.evals.trial import Trial


async def evaluate(
    agent: Agent[Any],
    cases: Case | Iterable[Case],
    *,
    trials: int = 1,
    live: Collection[str] = (),
    deps: Any = None,
    concurrency: int = 4,
    max_cost_usd: float | None = None,
    record: str | os.PathLike[str] | None = None,
    replay: str | os.PathLike[str] | None = None,
    ignore: Sequence[str | re.Pattern[str]] = (),
    on_trial: Callable[[Trial], object] | None = None,
    abort_signal: asyncio.Event | None = None,
) -> Report:
    """Play each case, and grade it. Each trial has a fresh session and memory.

    Args:
        trials: How many times each case is played.
        live: The names of tools that may really run though they are not `read_only`.
        deps: The runs' `deps=`.
        concurrency: How many trials are under way at once.
        max_cost_usd: No further model call is made once the suite has cost this much.
        record: A folder in which to keep the models' replies, in a file for each case.
        replay: Such a folder, whose replies are given in place of any model's.
        ignore: Patterns for the parts of requests that may differ in a replay, such as the date.
        on_trial: Called with each finished trial.
        abort_signal: Set it to stop, and get a report of the trials that have finished.

    Raises:
        ConfigError: An option is impossible, or two cases have one name.
    """
    if not isinstance(agent, Agent):
        raise ConfigError(f"evaluate takes an Agent, not {type(agent).__name__}.")
    listed = _listed(cases)
    check_number("trials", trials, least=1, whole=True)
    check_number("concurrency", concurrency, least=1, whole=True)
    if max_cost_usd is not None:
        check_number("max_cost_usd", max_cost_usd, above=True)
    if isinstance(live, str) or not isinstance(live, Iterable):
        raise ConfigError('live= takes a list of tools\' names, such as live=["refund"].')
    if record is not None and replay is not None:
        raise ConfigError("Either record or replay, not both.")
    names = frozenset(getattr(each, "name", getattr(each, "__name__", each)) for each in live)
    setup = Setup(ScratchAgents(agent, wrap_tool), Models(agent), names, deps)
    _prepare_models(listed, setup.models)
    unconfirmed = _check_forbidden(agent, listed)
    suite = _Suite(setup, listed, trials, on_trial, _patterns(ignore))
    if replay is not None:
        suite.replay_from(Path(replay))
    elif max_cost_usd is not None:
        suite.budget = Budget(max_cost_usd)
    if record is not None:
        suite.record_to(Path(record))
    created_at = datetime.now(UTC).isoformat(timespec="seconds")
    await suite.run(concurrency, abort_signal)
    for name in () if suite.stopped else sorted(unconfirmed - suite.offered):
        log.warning("not_called(%r) tested nothing, since no such tool was ever offered.", name)
    finished = [trial for each in suite.finished.values() for _, trial in sorted(each.items())]
    outcomes: dict[str, list[bool]] = {case.name: [] for case in listed}
    for trial in finished:
        if trial.status != "error":
            outcomes[trial.case].append(trial.passed)
    return Report(outcomes, finished, agent.name, created_at, suite.stopped)


class _Suite:
    def __init__(
        self,
        setup: Setup,
        cases: list[Case],
        trials: int,
        on_trial: Callable[[Trial], object] | None,
        ignore: list[re.Pattern[str]],
    ) -> None:
        self._setup, self._cases, self._trials = setup, cases, trials
        self._on_trial, self._ignore = on_trial, ignore
        self._recordings: dict[str, Recording] = {}
        self._replays = False
        self.budget: Budget | None = None
        self.offered: set[str] = set()
        self.finished: dict[str, dict[int, Trial]] = {case.name: {} for case in cases}

    @property
    def stopped(self) -> Literal["aborted", "budget"] | None:
        if all(len(each) == self._trials for each in self.finished.values()):
            return None
        return "budget" if self.budget and self.budget.is_spent else "aborted"

    def record_to(self, folder: Path) -> None:
        self._recordings = {case.name: Recording(folder, case.name) for case in self._cases}
        for recording in self._recordings.values():
            check_writable(recording.path)

    def replay_from(self, folder: Path) -> None:
        if not folder.is_dir():
            raise ConfigError(f"There is no folder of recordings at {folder}. Record first.")
        self._recordings = {case.name: Recording(folder, case.name) for case in self._cases}
        self._replays = True
        for recording in self._recordings.values():
            recording.load()

    async def run(self, concurrency: int, abort_signal: asyncio.Event | None) -> None:
        # Round by round, so that a suite which stops early has tried as many cases as it could.
        jobs = ((case, number + 1) for number in range(self._trials) for case in self._cases)
        count = min(concurrency, self._trials * len(self._cases))
        workers = [asyncio.create_task(self._work(jobs, abort_signal)) for _ in range(count)]
        aborted = asyncio.create_task((abort_signal or asyncio.Event()).wait())
        try:
            running: set[asyncio.Task[Any]] = set(workers)
            while running and not aborted.done():
                done, _ = await asyncio.wait({*running, aborted}, return_when="FIRST_COMPLETED")
                for worker in done & running:
                    running.remove(worker)
                    worker.result()
        finally:
            for task in (*workers, aborted):
                task.cancel()
            await asyncio.gather(*workers, aborted, return_exceptions=True)
            await self._setup.agents.close()
            for name, recording in () if self._replays else self._recordings.items():
                if self.finished[name]:
                    recording.save([*self.finished[name]])

    async def _work(self, jobs: Iterator[tuple[Case, int]], abort: asyncio.Event | None) -> None:
        for case, number in jobs:
            if abort and abort.is_set():
                return
            recording = self._recordings.get(case.name)
            meter = Meter(number, self.budget, recording, self._replays, self._ignore, self.offered)
            try:
                trial = await play(self._setup, case, meter)
            except OverBudget:
                return
            self.finished[case.name][number] = trial
            if self._on_trial:
                await settle(self._on_trial(trial))


def _listed(cases: Case | Iterable[Case]) -> list[Case]:
    listed = list(cases) if isinstance(cases, Iterable) else [cases]
    if not listed or not all(isinstance(case, Case) for case in listed):
        raise ConfigError("evaluate takes one or more cases. To read files, pass load(path).")
    [(name, count)] = Counter(case.name for case in listed).most_common(1)
    if count > 1:
        raise ConfigError(f"{count} cases are named {name!r}. Each needs a name of its own.")
    return listed


def _patterns(ignore: Sequence[str | re.Pattern[str]]) -> list[re.Pattern[str]]:
    try:
        listed = [ignore] if isinstance(ignore, str | re.Pattern) else ignore
        return [re.compile(each) for each in listed]
    except (re.error, TypeError) as error:
        raise ConfigError(f"ignore= takes regular expressions: {error}.") from None


def _prepare_models(cases: list[Case], models: Models) -> None:
    """Find a model that cannot be used before any case has cost money."""
    for case in cases:
        if case.user:
            models.prepare(case.user.model)
        for check in case.expect:
            if isinstance(check, Judged):
                models.prepare(check.model)


def _check_forbidden(agent: Agent[Any], cases: list[Case]) -> set[str]:
    """Warn of each `not_called` that cannot fail. Returns the names that only a run can confirm."""
    forbidden: dict[str, set[str]] = {}
    for check in (check for case in cases for check in case.expect):
        if isinstance(check, Called) and check.count == 0:
            forbidden.setdefault(check.name, set()).update(check.arguments)
    known, unconfirmed = tool_names(agent._spec), set()
    for name, arguments in sorted(forbidden.items()):
        tools = [each.tools[name] for each in agent._spec.involved() if name in each.tools]
        if known is None and not tools:
            unconfirmed.add(name)
        elif known is not None and name not in known:
            log.warning("not_called(%r) cannot fail, since the agent has no such tool.", name)
        schemas = [each.parameters for each in tools]
        if schemas and all(each.get("additionalProperties") is False for each in schemas):
            for argument in sorted(
                arguments.difference(*(s.get("properties", ()) for s in schemas))
            ):
                log.warning(
                    "not_called(%r) cannot fail, since the tool has no argument %r.", name, argument
                )
    return unconfirmed
