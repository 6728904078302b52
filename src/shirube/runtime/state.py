"""What a conversation and a run have come to, as their messages say. There is no I/O here.

Every change to that state is made in this file. A live run and a resumed one both get theirs by
passing each message to `RunState.apply`, so the two cannot disagree.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from shirube.approvals import ApprovalRequest
from shirube.history import is_from_runtime, starts_exchange
from shirube.messages import Content, Message
from shirube.model.cost import Charge, UsageTotals
from shirube.runtime.spec import AgentSpec
from shirube.store.records import Window
from shirube.tools import Tool


class HistoryState:
    """What earlier messages have left unsettled, whichever run wrote them.

    A tool is in doubt from when a call of it has an unknown outcome. The doubt is settled in three
    steps: a run calls the tool again and is held, that run's answer warns the user, and the user
    then sends a new message.

    Attributes:
        in_doubt: The names of the tools that are in doubt.
        open_requests: The tool of each request that the model believes to be pending, by its id.
    """

    __slots__ = ("_held", "_marked", "_warned", "in_doubt", "open_requests")

    def __init__(self, window: Window) -> None:
        self.in_doubt = set(window.doubts)
        self.open_requests = dict(window.requests)
        self._held: dict[str, str | None] = {}  # By tool: the run in which it was held.
        self._warned: set[str] = set()
        self._marked: list[Message] = []  # Those about which `has` can be asked.

    def apply(self, message: Message) -> None:
        if message.extra and "rewound" in message.extra:
            # A rewind undoes no side effect, so a doubt stays. A rewound warning does not count.
            if _leaves_doubt(message.extra):
                self._apply_result(message.name or "", None, {"status": "unknown"})
            return
        if self._warned and _is_new_prompt(message):
            self.in_doubt -= self._warned
            self._warned = set()
        if not (marks := message.extra):
            return
        if "untrusted" in marks or "redacted" in marks or "cut_short" in marks:
            self._marked.append(message)
        if message.role == "tool":
            self._apply_result(message.name or "", message.run_id, marks)
        elif "notice" in marks:
            self.open_requests.pop(marks["notice"], None)
        elif self._held and marks.get("final"):
            # The user never saw an answer that was blocked or silenced, so it warned nobody.
            if not (marks.get("blocked") or marks.get("finish") == "escalated"):
                self._warned |= {tool for tool, run in self._held.items() if run == message.run_id}
            self._held = {}

    def has(self, mark: str) -> bool:
        """Whether a message in the context window is `untrusted`, `redacted` or `cut_short`."""
        marked = self._marked
        return bool(marked) and any(each.extra and each.extra.get(mark) for each in marked)

    def leave_window(self, dropped: Sequence[Message]) -> None:
        gone = set(map(id, dropped))
        self._marked = [message for message in self._marked if id(message) not in gone]

    def _apply_result(self, tool: str, run_id: str | None, marks: Any) -> None:
        if marks.get("doubted"):
            self._held |= dict.fromkeys(marks.get("doubts") or [tool], run_id)
        if _leaves_doubt(marks):
            self.in_doubt.add(tool)
            self._held.pop(tool, None)
            self._warned.discard(tool)
        if request_id := marks.get("approval"):
            self.open_requests[request_id] = tool


def _leaves_doubt(marks: Any) -> bool:
    return marks.get("status") == "unknown" and "read_only" not in marks


def _is_new_prompt(message: Message) -> bool:
    marks = message.extra or ()
    fresh = "retry" not in marks and "queued" not in marks
    return message.role == "user" and fresh and not is_from_runtime(message)


def moved_window(
    window: Window, dropped: Sequence[Message], first: Message, *, budget: int
) -> Window:
    """`window` once `dropped` have left it. It carries all that they still have to say."""
    state = HistoryState(window)
    for message in (*dropped, first):
        state.apply(message)
    return Window(
        start=window.start + len(dropped),
        doubts=tuple(sorted(state.in_doubt)),
        budget=budget,
        requests=state.open_requests,
        system=(*window.system, *(message for message in dropped if message.role == "system")),
    )


class RunState:
    """One run's progress.

    Attributes:
        history: What the whole conversation has left unsettled.
        agent: The active agent.
        path: The agents that have had the run, the active one last.
        prompt: What the run is answering, masked.
        said: The user's messages in this run.
        rewritten: By the id of one of those, what a specialist's input guardrails made of it.
        repairs: How many times the model has been asked for valid output.
        invalid_streak: How many replies in a row have had an invalid call.
        at_limit: Whether the model has been told that its turns are used up.
        deferred: The ids of the requests on which this run's calls wait.
        acted_with: The tools that this attempt has started and that are not safe to repeat.
    """

    def __init__(self, run_id: str, entry: AgentSpec) -> None:
        self._run_id = run_id
        self.history = HistoryState(_START)
        self.agent, self.path = entry, [entry]
        self.prompt: Content = ""
        self.said: list[Message] = []
        self.rewritten: dict[int, Message] = {}
        self.turns = self.repairs = self.invalid_streak = 0
        self.at_limit = False
        self.deferred: list[str] = []
        self.acted_with: set[str] = set()
        self.model: str | None = None
        self.complexity: str | None = None
        self.totals = UsageTotals()
        self._requests: dict[str, ApprovalRequest] = {}
        self._unpriced = False
        self._reply_had_invalid_call = False
        # How much of `totals` and `turns` the messages already record.
        self._marked_charges = self._marked_turns = 0

    @property
    def approvals(self) -> list[ApprovalRequest]:
        """The `deferred` requests, with their real arguments."""
        return [self._requests[id] for id in self.deferred if id in self._requests]

    def cost_usd(self) -> float | None:
        return None if self._unpriced else self.totals.cost_usd()

    def cost_so_far(self) -> Callable[[], float | None]:
        """Prices the calls made until now, when asked. It holds no agent, so it can be pickled."""
        if self._unpriced:
            return _unknown_cost
        totals = UsageTotals()
        totals.charges += self.totals.charges
        return totals.cost_usd

    def load(self, window: Window, messages: Iterable[Message]) -> None:
        """Take in a stored history. What an earlier attempt at this run spent is counted too."""
        self.history = history = HistoryState(window)
        for message in messages:
            if message.run_id == self._run_id:
                self._restore_spending(message)
                self.apply(message)
            elif message.extra or history._warned:  # Any other would change nothing.
                history.apply(message)

    def apply(self, message: Message) -> None:
        """Take in one more message."""
        self.history.apply(message)
        if message.run_id != self._run_id:
            return
        marks = message.extra or {}
        if message.role == "assistant":
            if not self._reply_had_invalid_call:
                self.invalid_streak = 0
            self._reply_had_invalid_call = False
        elif message.role == "tool":
            if marks.get("status") == "invalid" and not self._reply_had_invalid_call:
                self._reply_had_invalid_call = True
                self.invalid_streak += 1
            if "approval" in marks and marks["approval"] not in self.deferred:
                self.deferred.append(marks["approval"])
        elif "repair" in marks:
            self.repairs += 1
        elif "limit" in marks:
            self.at_limit = True
        elif starts_exchange(message) and "notice" not in marks:
            self.said = [message] if "retry" in marks else [*self.said, message]

    def start(self, prompt: Content) -> None:
        self.prompt = prompt

    def route(self, complexity: str) -> None:
        self.complexity = complexity

    def hand_off(self, specialist: AgentSpec) -> None:
        self.agent = specialist
        self.path.append(specialist)

    def rewrite(self, said: Message, content: Content) -> None:
        self.rewritten[id(said)] = replace(said, content=content)
        if said is self.said[-1]:
            self.prompt = content

    def leave_window(self, dropped: Sequence[Message]) -> None:
        self.history.leave_window(dropped)
        # A model that cannot see what this run has already done might do it again.
        own = (message for message in dropped if message.run_id == self._run_id)
        self.history.in_doubt |= {call.name for message in own for call in message.tool_calls}

    def know_request(self, request: ApprovalRequest) -> None:
        self._requests[request.id] = request

    def drop_request(self, request_id: str) -> None:
        self._requests.pop(request_id, None)

    def start_tool(self, tool: Tool) -> None:
        if not (tool.read_only or tool.idempotent):
            self.acted_with.add(tool.name)

    def count_turn(self, model: str, *, unpriced: bool = False) -> None:
        self.turns += 1
        self.model = model
        self._unpriced |= unpriced

    def pay(self, charge: Charge) -> None:
        self.totals.add(charge)

    def absorb(self, consulted: "RunState", marks: dict[str, Any]) -> None:
        """Pay for an agent that this run has consulted, and say so in its result's `marks`."""
        charges, at = consulted.totals.charges, self._marked_charges
        self.totals.charges[at:at] = charges
        self._marked_charges += len(charges)
        self._unpriced |= consulted._unpriced
        marks["consulted"] = [*marks.get("consulted", ()), *(each.to_json() for each in charges)]

    def spending_marks(self) -> dict[str, Any]:
        """What has been spent since the last reply, for the next one to record."""
        charges = self.totals.charges[self._marked_charges :]
        marks: dict[str, Any] = {"charges": [charge.to_json() for charge in charges]}
        if (turns := self.turns - self._marked_turns) != bool(charges):
            marks["turns"] = turns
        if self.turns > 1:
            marks["turn"] = self.turns
        if self.complexity:
            marks["complexity"] = self.complexity
        if self._unpriced:
            marks["unpriced"] = True
        self._marked_charges, self._marked_turns = len(self.totals.charges), self.turns
        return marks

    def _restore_spending(self, message: Message) -> None:
        """The reverse of `spending_marks` and `absorb`."""
        marks = message.extra or {}
        for row in marks.get("consulted", ()):
            self.pay(Charge.from_json(row))
            self._marked_charges += 1
        if message.role != "assistant" or "charges" not in marks:
            return
        for row in marks["charges"]:
            self.pay(charge := Charge.from_json(row))
            self.model = charge.model
        self.turns += marks.get("turns", bool(marks["charges"]))
        self.complexity = marks.get("complexity")
        self._unpriced |= "unpriced" in marks
        self._marked_charges, self._marked_turns = len(self.totals.charges), self.turns


def _unknown_cost() -> None:
    return None


_START = Window()
