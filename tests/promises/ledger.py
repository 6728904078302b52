"""What each customer has asked for and allowed, kept apart from the runtime's own state."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Action(NamedTuple):
    """A call, by what it does. A release may rename its tool, but its `kind` stays."""

    kind: str
    order: int

    @classmethod
    def of(cls, request):
        return cls(request.tool.partition("_v")[0], request.arguments["order"])

    @property
    def done(self):
        return f"done {self.kind} {self.order};"


class Wish(NamedTuple):
    """What the model does about one prompt."""

    prompt: str
    actions: tuple[Action, ...]
    first: str | None  # A transfer that comes before them.


@dataclass
class Doubt:
    """A call with an unknown outcome. It is `held`, then the user is warned, then it is settled."""

    turn: int
    held: bool = False
    warned_in_step: int | None = None


@dataclass
class Customer:
    """One user of one tenant. All have the same session id.

    Attributes:
        asked: The calls that the model has made in this step, and in which of its turns.
        allowed: The calls that a person has allowed in this step, and by which request.
        finished: Each run's calls whose result was saved.
        unsaved: The receipts of this step's effects, which the history may or may not get.
        requests: Every request that has been listed, by id.
        used: The requests whose call has started.
        sent: The ids of the messages that `send` accepted.
        answer_taken_back: A message that may have shared its answer with one that was rewound.
        interruptions: How often a run has been told to end. A reply begun before one is void.
        fences: How often a run has lost its right to speak. A reply begun before is never shown.
    """

    tenant: str
    user: str
    contact: dict
    wishes: list[Wish] = field(default_factory=list)
    asked: list[tuple[Action, int]] = field(default_factory=list)
    allowed: list[tuple[Action, str | None]] = field(default_factory=list)
    finished: set[tuple[str, Action]] = field(default_factory=set)
    unsaved: dict[str, tuple[str, Action]] = field(default_factory=dict)
    doubts: dict[str, Doubt] = field(default_factory=dict)
    requests: dict = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    runs: dict[str, Wish] = field(default_factory=dict)
    sent: list[str] = field(default_factory=list)
    answer_taken_back: str | None = None
    interruptions: int = 0
    fences: int = 0
    escalated: bool = False
    forgotten: bool = False

    def __str__(self):
        return f"{self.tenant}/{self.user}"

    def objection(self, action, run_id, *, needs_person):
        """Why `action` may not start now, if it may not. Otherwise its permission is used up."""
        for grant in self.allowed:
            if grant[0] == action and grant[1] not in self.used:
                self.allowed.remove(grant)
                self.used |= {grant[1]} - {None}
                return None
        if needs_person:
            return "nobody allowed it, or it has run already"
        call = next((call for call in self.asked if call[0] == action), None)
        if call is None:
            return "no reply that still stands asks for it"
        self.asked.remove(call)
        if self.escalated:
            return "staff have the conversation"
        if action.kind in self.doubts and self.doubts[action.kind].turn < call[1]:
            return "an earlier call is in doubt"
        return "this run has done it already" if (run_id, action) in self.finished else None

    def call_again(self, kind, *, renamed):
        """After a rename, any tool may be the one in doubt."""
        for doubted, doubt in self.doubts.items():
            doubt.held |= renamed or doubted == kind

    def hear_answer(self, step):
        for doubt in self.doubts.values():
            if doubt.held and doubt.warned_in_step is None:
                doubt.warned_in_step = step

    def write_anew(self, step):
        """A new message settles each doubt of which an earlier answer gave warning."""
        self.doubts = {
            kind: doubt
            for kind, doubt in self.doubts.items()
            if doubt.warned_in_step in (None, step)
        }

    def interrupt(self):
        """Calls that run together may have begun. `ship` waits its turn, so it has not."""
        self.interruptions += 1
        self.asked = [call for call in self.asked if call[0].kind != "ship"]

    def fence(self):
        self.interrupt()
        self.fences += 1

    def erase(self):
        self.fence()
        self.escalated = False
        for kept in (self.finished, self.unsaved, self.doubts, self.runs, self.sent):
            kept.clear()
