"""Plays stored conversations to a changed agent, and finds where each first goes differently."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from shirube.agent import Agent
from shirube.errors import ConfigError
from shirube.evals.case import Case, Decide
from shirube.evals.evaluation import evaluate
from shirube.evals.from_session import Exchange, built_in_tools, read_session
from shirube.evals.matching import matches
from shirube.evals.sessions import StoredSession
from shirube.evals.trial import Call, Failure, Trial, shown
from shirube.results import RunResult


@dataclass(frozen=True, slots=True)
class Replayed:
    """How one stored conversation went when it was played again.

    Attributes:
        status: `same`, `diverged`, or `not played` if the replay stopped or failed before its end.
        turn: The turn at which it first diverged, counting from 1.
        prompt: What the user said in that turn.
        recorded: What the agent did then.
        now: What it does now.
    """

    session_id: str
    user_id: str | None
    status: Literal["same", "diverged", "not played"]
    turn: int | None = None
    prompt: str | None = None
    recorded: str | None = None
    now: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON values."""
        return asdict(self)

    def __str__(self) -> str:
        name = self.session_id + (f" of {self.user_id}" if self.user_id else "")
        if self.status != "diverged":
            return f"{name}: {self.status}" + (f". {self.now}" if self.now else "")
        return (
            f"{name}: diverged at turn {self.turn}, {shown(self.prompt)}\n"
            f"  recorded: {self.recorded}\n  now:      {self.now}"
        )


class _Follower:
    """Compares each turn as it ends. After one differs, the user's later words no longer apply."""

    def __init__(self, exchanges: list[Exchange], answers: bool, built_in: set[str]) -> None:
        self.exchanges, self._answers, self._built_in = exchanges, answers, built_in
        self.turn = self._runs = 0
        self._seen: dict[int, Call] = {}

    def __call__(self, trial: Trial) -> Failure | None:
        then = self.exchanges[self.turn]
        new = [call for call in trial.calls if id(call) not in self._seen]
        calls = [c for c in new if not (c.nested or c.name in self._built_in)]
        runs = trial.results[self._runs :]
        if differs := self._compare(then, calls, runs, trial):
            return differs
        self._seen |= {id(call): call for call in new}
        self.turn, self._runs = self.turn + 1, len(trial.results)
        return None

    def _compare(
        self, then: Exchange, calls: list[Call], runs: Sequence[RunResult[Any]], trial: Trial
    ) -> Failure | None:
        missing, extra = [], calls
        for old in then.calls:
            same = (new for new in extra if _same(old, new))
            if found := next(same, None):
                extra = [call for call in extra if call is not found]
            else:
                missing.append(old)
        if missing or extra:
            return Failure(_doing(missing, then.answer), _doing(extra, trial.output))
        handoffs = [each.rpartition("->")[2] for run in runs for each in run.handoffs]
        if (handoffs, trial.escalated) != (then.handoffs, then.escalated):
            return Failure(
                _passing(then.handoffs, then.escalated), _passing(handoffs, trial.escalated)
            )
        if self._answers and then.answer and (now := runs[-1].output) != then.answer:
            return Failure(_doing([], then.answer), _doing([], now))
        return None


def _same(old: Call, new: Call) -> bool:
    return (old.name, old.status) == (new.name, new.status) and matches(
        old.arguments, new.arguments
    )


def _doing(calls: list[Call], answer: str) -> str:
    return f"called {', '.join(map(str, calls))}" if calls else f"answered {shown(answer)}"


def _passing(handoffs: list[str], escalated: bool) -> str:
    steps = [f"handed off to {name}" for name in handoffs] + ["asked for a person"] * escalated
    return ", ".join(steps) or "kept the conversation"


async def replay(
    agent: Agent[Any],
    sessions: Iterable[StoredSession | tuple[str, str | None] | str],
    *,
    source: Agent[Any] | None = None,
    answers: bool = False,
    on_session: Callable[[Replayed], object] | None = None,
    **options: Any,
) -> list[Replayed]:
    """Play stored conversations to `agent`, with each tool answered from the record.

    A conversation diverges at the first turn whose calls, handoffs or escalation differ.

    Args:
        sessions: From `find_sessions`; or `(session_id, user_id)`, or the id of one with no user.
        source: The agent whose store has them, if that is not `agent`.
        answers: Whether other wording also counts, which suits only a model that never varies.
        on_session: Called with each as it finishes.
        **options: `deps`, `concurrency`, `max_cost_usd` and `abort_signal`, as for `evaluate`.
    """
    if unknown := options.keys() - {"deps", "concurrency", "max_cost_usd", "abort_signal"}:
        raise ConfigError(f"replay has no option {unknown.pop()!r}.")
    if isinstance(sessions, str | StoredSession):
        sessions = [sessions]
    named = [StoredSession(s) if isinstance(s, str) else StoredSession(*s) for s in sessions]
    replayed = [Replayed(*session, "not played") for session in named]
    followers: dict[int, _Follower] = {}
    cases: list[Case] = []
    for index, session in enumerate(named):
        try:
            case, exchanges = await read_session(
                source or agent, *session, name=str(index), from_start=True
            )
        except ConfigError as error:
            replayed[index] = replace(replayed[index], now=str(error))
            continue
        followers[index] = _Follower(exchanges, answers, built_in_tools(agent))
        cases.append(replace(case, expect=(), _after_turn=followers[index]))

    def finished(trial: Trial) -> None:
        index = int(trial.case)
        replayed[index] = _outcome(replayed[index], followers[index], trial)
        if on_session:
            on_session(replayed[index])

    if cases:
        await evaluate(agent, cases, on_trial=finished, **options)
    return replayed


def _outcome(blank: Replayed, follower: _Follower, trial: Trial) -> Replayed:
    if not trial.failures:
        return replace(blank, now=trial.error) if trial.error else replace(blank, status="same")
    turn, failure = follower.exchanges[follower.turn].turn, trial.failures[-1]
    if isinstance(turn, Decide):
        turn = f"[{turn.tool} was {'approved' if turn.approved else 'denied'}]"
    return replace(
        blank,
        status="diverged",
        turn=follower.turn + 1,
        prompt=turn,
        recorded=failure.expected,
        now=failure.happened,
    )
