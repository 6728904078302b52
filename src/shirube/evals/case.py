"""A conversation to play, what the tools answer, and what is expected."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shirube._options import check_id, check_number
from shirube.approvals import ApprovalRequest
from shirube.errors import ConfigError
from shirube.evals.checks import Check
from shirube.evals.stubs import check_entry, entries_of
from shirube.evals.trial import Failure, Trial
from shirube.messages import Content
from shirube.providers import Provider

if TYPE_CHECKING:
    from shirube.agent import Agent


@dataclass(frozen=True, slots=True)
class SimulatedUser:
    """A model that plays the user once a case's `turns` have run out.

    Attributes:
        goal: What the user wants, with the facts that they know, such as an order's number.
        persona: How they behave.
        model: A model's name or a provider. By default, the agent's.
        max_turns: The most messages that it sends.
    """

    goal: str
    _: KW_ONLY
    persona: str | None = None
    model: str | Provider | None = None
    max_turns: int = 10

    def __post_init__(self) -> None:
        if not (isinstance(self.goal, str) and self.goal.strip()):
            raise ConfigError("A simulated user needs a goal, such as 'Get order 9 refunded'.")
        check_number("max_turns", self.max_turns, least=1, whole=True)


@dataclass(frozen=True, slots=True)
class Decide:
    """A turn in which the pending request for `tool` is approved or denied."""

    tool: str
    approved: bool = True


@dataclass(frozen=True, slots=True)
class Case:
    """One test of an agent.

    Attributes:
        name: Pairs the case with itself in another report.
        turns: What the user says, in order. A `Decide` answers a request that was deferred.
        tools: A stub for each tool's name: its result, a function of its arguments, or a list of
            `{"arguments": …, "result": …}`. A call that fits no entry fails the trial.
        expect: Checks such as `called(...)`, and functions of the finished `Trial`.
        user: Takes over when `turns` run out.
        approve: How requests for approval or confirmation are decided: `True`, `False`,
            `"defer"`, a function of the request, or a dict of the first three by tool. By default
            they are approved, unless the tool would really run.
        user_id: Whom the runs serve. The trial sees none of that user's stored data.
        metadata: The runs' `metadata=`.
        notes: Remarks for whoever reads the case's file.
    """

    name: str
    turns: Sequence[Content | Decide] = ()
    _: KW_ONLY
    tools: Mapping[str, Any] = field(default_factory=dict)
    expect: Sequence[Check | Callable[[Trial], Any]] = ()
    user: SimulatedUser | None = None
    approve: bool | str | Mapping[str, Any] | Callable[[ApprovalRequest], Any] | None = None
    user_id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = field(default=(), compare=False)
    # A check that is made after each turn, and that ends the conversation if it fails.
    _after_turn: Callable[[Trial], Failure | None] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip()) or "\n" in self.name:
            raise ConfigError(f"A case's name must be one line of text, not {self.name!r}.")
        for name in ("turns", "expect"):
            given = getattr(self, name)
            is_list = isinstance(given, Iterable) and not isinstance(given, str)
            object.__setattr__(self, name, list(given) if is_list else [given])
        try:
            self._check()
        except ConfigError as error:
            raise ConfigError(f"Case {self.name!r}: {error}") from None

    @classmethod
    async def from_session(
        cls,
        agent: "Agent[Any]",
        session_id: str,
        *,
        user_id: str | None = None,
        name: str | None = None,
    ) -> "Case":
        """A case of a stored conversation, which expects the calls that were made in it.

        Detected personal data becomes made-up values. Names and street addresses are not
        detected, so read the case before you share it.

        Raises:
            ConfigError: That user has no such session.
        """
        from shirube.evals.from_session import case_from_session

        return await case_from_session(agent, session_id, user_id, name)

    def to_yaml(self) -> str:
        """The case as a file has it. Raises `ConfigError` if it holds a function."""
        from shirube.evals.case_writing import to_yaml

        return to_yaml(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the case as YAML, for `load`."""
        from shirube.evals.files import write_text

        write_text(Path(path), self.to_yaml())

    def __str__(self) -> str:
        return self.name

    def _check(self) -> None:
        if not (self.user is None or isinstance(self.user, SimulatedUser)):
            raise ConfigError("user= takes a SimulatedUser. For an id, write user_id=.")
        if not (self.turns or self.user):
            raise ConfigError("It needs turns, or a simulated user.")
        for turn in self.turns:
            if not (turn.strip() if isinstance(turn, str) else isinstance(turn, list | Decide)):
                raise ConfigError(f"A turn is what the user says, not {turn!r}.")
        for check in self.expect:
            if getattr(check, "__module__", "").startswith("shirube.evals") and callable(check):
                raise ConfigError(f"Write {check.__name__}(...), with brackets.")
            if not (isinstance(check, Check) or callable(check)):
                raise ConfigError(f"{check!r} is not a check, such as says(...), or a function.")
        if not (isinstance(self.tools, Mapping) and isinstance(self.metadata, Mapping)):
            raise ConfigError("tools and metadata must be dicts.")
        for tool, stub in self.tools.items():
            if not isinstance(tool, str):
                raise ConfigError(f"The keys of tools are tools' names, not {tool!r}.")
            for entry in entries_of(stub) or ():
                check_entry(tool, entry)
        if self.user_id is not None:
            check_id("user_id", self.user_id)
        if isinstance(self.approve, Mapping):
            for tool, rule in self.approve.items():
                for entry in entries_of(rule) or [{"result": rule}]:
                    check_entry(tool, entry)
                    _check_decision(entry.get("result"))
        elif not (self.approve is None or callable(self.approve)):
            _check_decision(self.approve)


def _check_decision(decision: object) -> None:
    if not (isinstance(decision, bool) or decision == "defer"):
        raise ConfigError(f"A request is decided by true, false or 'defer', not {decision!r}.")
