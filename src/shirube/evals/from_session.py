"""Makes a case of a stored conversation. The vault is never opened."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from shirube._observers import log
from shirube._options import check_id
from shirube._scanning import view_of
from shirube.agent import Agent, service
from shirube.errors import ConfigError
from shirube.evals import checks
from shirube.evals.case import Case, Decide
from shirube.evals.checks import Called, Check
from shirube.evals.made_up import MadeUp
from shirube.evals.matching import matches, plain
from shirube.evals.trial import Call
from shirube.guardrails.pii import find_pii
from shirube.guardrails.placeholders import find_placeholders, kind_of
from shirube.guardrails.public import is_shared_contact
from shirube.guardrails.runner import unfenced
from shirube.history import is_from_runtime, mark, paired
from shirube.messages import Message, ToolCall
from shirube.store import ratings
from shirube.tools import Tool

NAMES_NOTE = (
    "Detected personal data has been replaced with made-up values. Names, street addresses and "
    "the like are not detected, so read this case before you share it."
)
_BUILT_IN = {"transfer_to_human", "search_knowledge", "search_tools", "search_conversation"}
_APPROVED = {"approved": True, "confirmed": True, "resolved": True, "denied": False}


@dataclass(slots=True)
class Exchange:
    """A message or a decision, and what the agent did about it."""

    turn: str | Decide
    calls: list[Call] = field(default_factory=list)
    handoffs: list[str] = field(default_factory=list)
    answer: str = ""
    escalated: bool = False


def built_in_tools(agent: Agent[Any]) -> set[str]:
    """Shirube's own tools. They act on the run itself, so a recorded result cannot stand in."""
    return _BUILT_IN - {name for each in agent._spec.involved() for name in each.tools}


def file_name(session_id: str, user_id: str | None) -> str:
    """The same for a conversation every time, though it names no user."""
    digest = hashlib.sha256(json.dumps([user_id, session_id]).encode()).hexdigest()[:8]
    words = "session" if find_pii(session_id) else re.sub(r"[^a-z0-9_]+", "-", session_id.lower())
    return f"{words[:40]}-{digest}".lstrip("-")


async def case_from_session(
    agent: Agent[Any], session_id: str, user_id: str | None, name: str | None
) -> Case:
    case, _ = await read_session(agent, session_id, user_id, name)
    log.warning("Case %r: %s", case.name, " ".join(case.notes))
    return case


async def read_session(
    agent: Agent[Any],
    session_id: str,
    user_id: str | None,
    name: str | None = None,
    *,
    from_start: bool = False,
) -> tuple[Case, list[Exchange]]:
    """Unless `from_start`, the case begins late enough to reach an answer that was rated down."""
    check_id("session_id", session_id)
    spec = agent._spec
    messages = paired(await service.read_session(spec, user_id, session_id))
    first = next((m for m in messages if _is_prompt(m)), None)
    if first is None:
        whose = f"The user {user_id!r} has no session" if user_id else "There is no session"
        advice = "" if user_id else " If it is a user's, give their id."
        raise ConfigError(f"{whose} {session_id!r} in {agent.store!r}.{advice}")
    record = await agent.store.runs.get(first.run_id) if first.run_id else None
    metadata = json.dumps(record.details.get("metadata", {}) if record else {}, ensure_ascii=False)
    instructions = [each.instructions for each in spec.involved()]
    disliked = await ratings.rated_down(agent.store._db, user_id or "", session_id)
    prompts = _prompts_of(messages, {rating.run_id for rating in disliked})
    comments = [rating.comment for rating in disliked if rating.comment]
    stand_ins = _StandIns(messages, [session_id, user_id or "", metadata, *comments], instructions)
    tools = {name: tool for each in spec.involved() for name, tool in each.tools.items()}
    reader = _Reader(tools, built_in_tools(agent), stand_ins)
    start = 0 if from_start or not prompts else _start_for(messages, max(prompts.values()))
    if start:
        reader.notes["The case begins after what staff or the app said earlier."] = None
    exchanges = reader.read(messages[start:])
    for rating in disliked:
        if rating.run_id in prompts:
            note = _rating_note(messages[prompts[rating.run_id]].text, rating.comment)
            reader.notes[stand_ins.put(note)] = None
    if not exchanges:
        raise ConfigError(f"The session {session_id!r} has no message with text.")
    calls = [call for exchange in exchanges for call in exchange.calls]
    case = Case(
        name or stand_ins.put(session_id),
        [exchange.turn for exchange in exchanges],
        tools=_stubs(calls),
        expect=[*_expectations(exchanges, tools)],
        approve=_approvals(reader.decisions) or None,
        user_id=user_id and stand_ins.put(user_id),
        metadata=json.loads(stand_ins.put(metadata)),
        notes=[NAMES_NOTE, *reader.notes, *stand_ins.notes()],
    )
    return case, exchanges


def _is_prompt(message: Message) -> bool:
    return message.role == "user" and not (is_from_runtime(message) or mark(message, "retry"))


def _interruption(message: Message) -> Any:
    """The kind of notice, if this message tells of staff or of an event that the app sent."""
    return mark(message, "entry") and mark(message, "notice")


def _prompts_of(messages: Sequence[Message], runs: set[str | None]) -> dict[str | None, int]:
    """For each of these runs, the position of the last prompt before its answer."""
    found, prompt = {}, None
    for at, message in enumerate(messages):
        if _is_prompt(message):
            prompt = at
        elif message.role == "assistant" and message.run_id in runs and prompt is not None:
            found[message.run_id] = prompt
    return found


def _start_for(messages: Sequence[Message], prompt: int) -> int:
    """The earliest position from which a case gets to that prompt without being ended."""
    last = max((at for at in range(prompt) if _interruption(messages[at])), default=None)
    if last is None:
        return 0
    return next(at for at in range(last, prompt + 1) if _is_prompt(messages[at]))


def _rating_note(prompt: str, comment: str | None) -> str:
    saying = f', saying "{comment}"' if comment else ""
    return (
        f'The user rated down the answer to "{prompt}"{saying}. '
        "The case accepts what the agent did, so put in `expect` what it should have done."
    )


class _StandIns:
    """Replaces placeholders, and the personal data of an agent that does not mask."""

    def __init__(
        self, messages: Sequence[Message], ids: list[str], instructions: list[Any]
    ) -> None:
        given = [m.text for m in messages if m.role in ("user", "tool") and not mark(m, "public")]
        said = [m.text for m in messages if m.role == "assistant" or mark(m, "public")]
        self._given = "\n".join([*given, *ids])
        self._arguments = "\n".join(c.arguments for m in messages for c in m.tool_calls)
        everything = "\n".join([self._given, self._arguments, *said])
        self._made_up = MadeUp(lambda value: value in everything)
        own = "\n".join(text for text in instructions if isinstance(text, str))
        self._unmasked = {
            value: kind
            for text in (*given, *ids)
            for start, end, kind in find_pii(view_of(text, in_json=True))
            if (value := text[start:end]) not in own and not is_shared_contact(kind, value)
        }
        longest_first = sorted(self._unmasked, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def put(self, text: str) -> str:
        value_for = self._made_up.value_for
        text = self._pattern.sub(lambda found: self._like(found[0]), text)
        pieces, done = list[str](), 0
        for start, end, placeholder in find_placeholders(view_of(text, in_json=True)):
            pieces += text[done:start], value_for(kind_of(placeholder), placeholder)
            done = end
        return "".join(pieces) + text[done:]

    def _like(self, value: str) -> str:
        """Bare digits may be a number in JSON, so they must stay bare."""
        made = self._made_up.value_for(self._unmasked[value], value)
        return "".join(filter(str.isdigit, made)) if value.isdigit() else made

    def notes(self) -> Iterator[str]:
        if kinds := ", ".join(sorted(self._made_up.unknown_kinds)):
            yield f"The stand-ins for {kinds} are only labels. Replace them if a tool checks them."
        for original, value in self._made_up.values.items():
            if original in self._arguments and original not in self._given:
                yield f"{value} came from outside this conversation. Add it to a turn or a stub."


class _Reader:
    """Reads a session's messages as exchanges.

    Attributes:
        decisions: For each tool, each call that may have been put to someone, and what they said.
    """

    def __init__(self, tools: dict[str, Tool], built_in: set[str], stand_ins: _StandIns) -> None:
        self._tools, self._built_in, self._put = tools, built_in, stand_ins.put
        self._exchanges: list[Exchange] = []
        self._calls: Iterator[ToolCall] = iter(())
        self._requests: dict[str, str] = {}
        self._deciding = self._unanswered = False
        self.decisions: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.notes: dict[str, None] = {}

    def read(self, messages: Sequence[Message]) -> list[Exchange]:
        for message in messages:
            if message.role == "user":
                if self._exchanges and (why := self._ends_at(message)):
                    self.notes[f"The case ends where {why}."] = None
                    break
                self._user(message)
            elif message.role == "assistant" and self._exchanges:
                exchange, self._unanswered = self._exchanges[-1], False
                self._calls, exchange.answer = iter(message.tool_calls), self._put(message.text)
            elif message.role == "tool" and self._exchanges:
                self._result(next(self._calls), message)
        return self._exchanges

    def _ends_at(self, message: Message) -> str | None:
        """A case has no way to play what staff or the app said in a conversation."""
        kind = _interruption(message)
        if self._exchanges[-1].escalated or (kind and kind != "event"):
            return "a person was asked for"
        return "the app sent an event" if kind else None

    def _user(self, message: Message) -> None:
        if tool := self._requests.get(mark(message, "notice")):
            # The first release marked no outcome.
            outcome = mark(message, "outcome") or message.text.rstrip(".").rpartition(" ")[2]
            if outcome in _APPROVED:
                self._exchanges.append(Exchange(Decide(tool, _APPROVED[outcome])))
                self._deciding = True
        elif _is_prompt(message):
            if not isinstance(message.content, str):
                self.notes["Attached files are left out."] = None
            text = self._put(message.text)
            if self._unanswered and mark(message, "entry"):  # The agent answered them together.
                self._exchanges[-1].turn = f"{self._exchanges[-1].turn}\n{text}"
            elif text.strip():
                self._exchanges.append(Exchange(text))
                self._unanswered = True

    def _result(self, made: ToolCall, message: Message) -> None:
        exchange, status = self._exchanges[-1], mark(message, "status") or "ok"
        decided, self._deciding = self._deciding, False
        if specialist := mark(message, "handoff"):
            exchange.handoffs.append(specialist)
            return
        if made.name in self._built_in:
            exchange.escalated |= made.name == "transfer_to_human" and status == "ok"
            return
        is_transfer = made.name.startswith("transfer_to_") and made.name not in self._tools
        withheld = status == "blocked" and "tool ran" in message.text
        if (
            status == "invalid"
            or (decided and status == "denied")
            or (status == "blocked" and not withheld)
        ):
            return
        if is_transfer and status == "denied":
            return
        call = Call(made.name, self._arguments(made))
        if status in ("pending", "denied"):
            call.status = "pending" if status == "pending" else "denied"
        else:
            call.status = "ok" if status == "ok" else "error"
            call.result = _value(self._put(unfenced(message.text)), is_error=status != "ok")
        if status == "pending":
            self._requests[mark(message, "approval")] = made.name
        if not decided or status == "pending":
            decision = {"pending": "defer", "denied": False}.get(status, True)
            entries, tool = self.decisions[made.name], self._tools.get(made.name)
            if status in ("pending", "denied") and tool and not tool.require_approval:
                # What holds this call did not yet hold an earlier one like it.
                entries[:] = [
                    e for e in entries if e != {"arguments": call.arguments, "result": True}
                ]
            entries.append({"arguments": call.arguments, "result": decision})
        exchange.calls.append(call)

    def _arguments(self, call: ToolCall) -> dict[str, Any]:
        """Those that the model gave, in the form in which the tool got them."""
        text = self._put(call.arguments.strip() or "{}")
        try:
            given = json.loads(text)
        except ValueError:
            return {}
        given = given if isinstance(given, dict) else {}
        try:
            validated = self._tools[call.name]._validate(text)
        except Exception:  # The tool is remote, has changed, or refuses a made-up value.
            return dict(given)
        names = getattr(validated, "model_fields_set", given)
        return {name: plain(value) for name, value in dict(validated).items() if name in names}


def _value(text: str, *, is_error: bool) -> Any:
    """JSON is easier to read and edit as YAML, so long as the model is sent the same text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if is_error:
        return value.get("error", text) if isinstance(value, dict) else text
    return value if isinstance(value, dict | list) and to_json(value).decode() == text else text


def _stubs(calls: list[Call]) -> dict[str, list[dict[str, Any]]]:
    stubs = defaultdict(list)
    for call in calls:
        if call.status in ("ok", "error"):
            key = "result" if call.status == "ok" else "error"
            stubs[call.name].append({"arguments": call.arguments, key: call.result})
    return dict(stubs)


def _approvals(decisions: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    rules = {}
    for tool, entries in decisions.items():
        results = {entry["result"] for entry in entries}
        if results != {True}:
            rules[tool] = results.pop() if len(results) == 1 else entries
    return rules


def _expectations(exchanges: list[Exchange], tools: dict[str, Tool]) -> Iterator[Check]:
    """A side effect is expected as often as it happened. A look-up may be repeated."""
    calls = [call for exchange in exchanges for call in exchange.calls]
    held = {call.name for call in calls if call.status in ("pending", "denied")}
    by_name = defaultdict(list)
    for call in calls:
        by_name[call.name].append(call.arguments)
    distinct = {(c.name, json.dumps(c.arguments, sort_keys=True)): c for c in calls}
    for call in distinct.values():
        check = Called(call.name, call.arguments)
        tool = tools.get(call.name)
        if tool and not (tool.read_only or tool.idempotent or call.name in held):
            check = check.times(sum(matches(call.arguments, each) for each in by_name[call.name]))
        yield check
    handoffs = Counter(name for exchange in exchanges for name in exchange.handoffs)
    yield from map(checks.handed_off, handoffs)
    if exchanges[-1].escalated:
        yield checks.escalated()
