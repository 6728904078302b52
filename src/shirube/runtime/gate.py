"""The one way in which a tool is run, whoever asks: a model, an approver or an MCP client."""

import copy
import hashlib
import inspect
import json
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import to_json

from shirube._concurrency import settle
from shirube._observers import log
from shirube._secrets import REDACTED
from shirube.context import RunContext
from shirube.errors import ConfigError, GuardrailTripwireError, OutcomeUnknownError, ShirubeError
from shirube.guardrails.placeholders import UnknownPlaceholder
from shirube.guardrails.runner import Blocked, GuardrailRunner
from shirube.messages import Content, Document, Image, ToolCall, is_text_file
from shirube.middleware.types import ToolInvocation
from shirube.runtime.middleware import Methods, wrap
from shirube.tools import Tool
from shirube.tools.execution import errors_in, execute
from shirube.tools.results import cut, encode_error, encode_result
from shirube.tools.validation import describe_invalid

_LONGEST_ERROR = 4000
_IMMUTABLE = frozenset({str, int, float, bool, type(None)})


class Outcome(NamedTuple):
    """What came of a call. `content` is masked, and `status` is as on `ToolCompleted`.

    `marks` go into the result's `extra`. `tripwire` ends the run, once the result is recorded.
    """

    status: str
    content: Content
    marks: Mapping[str, Any] = {}
    tripwire: GuardrailTripwireError | None = None


class Checked(NamedTuple):
    """A call that has passed validation and the rails. `arguments` are what would execute."""

    tool: Tool
    call: ToolCall
    arguments: Any
    text: str
    needs_approval: bool


# Returns `None` to let a call run, or else the outcome that takes its place.
CheckApproval = Callable[[Checked], Awaitable[Outcome | None]]


class Gate:
    """Restore, validate, guardrails, approval, `wrap_tool`, execute, cap, mask, result guardrails.

    The order is always that one.

    Args:
        scope: What idempotency keys are unique within.
        wrappers: The `wrap_tool` methods of middleware, the outermost first.
    """

    __slots__ = ("_guard", "_scope", "_wrappers")

    def __init__(self, guard: GuardrailRunner, scope: str, wrappers: Methods = ()) -> None:
        self._guard, self._scope, self._wrappers = guard, scope, wrappers

    async def call(
        self,
        tool: Tool,
        call: ToolCall,
        check_approval: CheckApproval,
        on_start: Callable[[], None] = lambda: None,
        *,
        decided: bool = False,
    ) -> Outcome:
        """Guardrails may still block a call that a person has `decided`, but no longer change it.

        `on_start` is called, perhaps on another thread, if and when the tool's own code begins.
        """
        try:
            checked = await self._check(tool, call, decided=decided)
        except (ValueError, UnknownPlaceholder) as error:
            return self.refuse("invalid", f"Invalid arguments. {describe_invalid(error)}")
        except Blocked as blocked:
            return self.refuse("blocked", blocked.reason)
        except GuardrailTripwireError as error:
            return self.refuse("blocked", "A guardrail stopped this call.")._replace(tripwire=error)
        except _PolicyFailed as error:
            return self.refuse("denied", str(error))
        return await check_approval(checked) or await self._execute(checked, on_start)

    def refuse(self, status: str, message: str) -> Outcome:
        return Outcome(status, encode_error(self._guard.scrub(cut(message, _LONGEST_ERROR))))

    async def _check(self, tool: Tool, call: ToolCall, *, decided: bool) -> Checked:
        guard, text = self._guard, call.arguments.strip() or "{}"
        if tool.reveal_pii:
            guard.notice(text)
            await guard.look_up()
            text = guard.placeholders.restore(text, in_json=True)
        arguments = _validate(tool, text)
        if guard.checks_arguments:
            validated = to_json(arguments, by_alias=True, fallback=str).decode()
            redacted = await guard.arguments(tool.name, validated)
            if redacted != validated and not decided:
                text, arguments = redacted, _validate(tool, redacted)
        needs_approval = tool.require_approval
        if callable(needs_approval):
            try:
                needs_approval = await settle(_ask_rule(needs_approval, arguments))
            except Exception as error:
                self._log(f"The approval rule of {tool.name!r}", error)
                raise _PolicyFailed(f"Not run: its approval rule raised {error!r}.") from None
        return Checked(tool, call, arguments, text, needs_approval=bool(needs_approval))

    async def _execute(self, checked: Checked, on_start: Callable[[], None]) -> Outcome:
        tool, context = checked.tool, self._context_for(checked)
        try:
            if self._wrappers:
                value = await _Wrapped(checked, context, on_start).through(self._wrappers)
            else:
                value = await execute(tool, checked.arguments, context, on_start)
        except OutcomeUnknownError as error:
            status, problem = "unknown", f"Outcome unknown: {error}"
        except Exception as error:
            said = (str(each) or type(each).__name__ for each in errors_in(error))
            status, problem = "error", "\n".join(said)
            if not isinstance(error, ShirubeError):
                self._log(f"The tool {tool.name!r}", error)
        else:
            text, is_json, attachments = encode_result(value, tool.max_result_chars)
            return await self._release(tool, "ok", text, is_json=is_json, attachments=attachments)
        # An error can quote a stranger's text as well as a result can.
        problem = encode_error(self._guard.scrub(cut(problem, _LONGEST_ERROR)))
        return await self._release(tool, status, problem, is_json=True, attachments=())

    async def _release(
        self,
        tool: Tool,
        status: str,
        text: str,
        *,
        is_json: bool,
        attachments: tuple[Image | Document, ...],
    ) -> Outcome:
        withheld, markers = "blocked" if status == "ok" else status, text.count(REDACTED)
        public = tool.public and status == "ok"
        try:
            text = await self._guard.result(
                tool.name, text, untrusted=tool.untrusted, in_json=is_json, public=public
            )
            parts = []
            for part in attachments:
                parts.append(await self._release_part(tool, part))
        except Blocked as blocked:
            ran = "" if "tool ran" in blocked.reason else " (The tool ran. Its result is withheld.)"
            return self.refuse(withheld, blocked.reason + ran)
        except GuardrailTripwireError as error:
            outcome = self.refuse(withheld, "The tool ran, but a guardrail withheld its result.")
            return outcome._replace(tripwire=error)
        marks = {"untrusted": True} if tool.untrusted else {}
        if public:
            marks["public"] = True
        if text.count(REDACTED) > markers:
            marks["redacted"] = True
        return Outcome(status, [text, *parts] if parts and text else parts or text, marks)

    async def _release_part(self, tool: Tool, part: Image | Document) -> Image | Document:
        if isinstance(part, Document):
            part = replace(part, name=self._guard.mask(part.name))
        if not is_text_file(part):
            return part
        text = cut(part.data.decode(errors="replace"), tool.max_result_chars)
        text = await self._guard.result(
            tool.name, text, untrusted=tool.untrusted, public=tool.public
        )
        return replace(part, data=text.encode())

    def _log(self, who: str, error: Exception) -> None:
        """The model reads only the message, and whoever wrote the code needs more."""
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        where, said = f"{frame.f_code.co_filename}:{line}", cut(str(error), _LONGEST_ERROR)
        log.warning(
            "%s raised %s at %s: %r", who, type(error).__name__, where, self._guard.scrub(said)
        )

    def _context_for(self, checked: Checked) -> RunContext:
        context = self._guard.context
        if not (checked.tool._wants_context or self._wrappers):
            return context
        arguments = identity(checked.arguments)
        call = json.dumps([context.user_id, self._scope, checked.tool.name, arguments])
        return replace(context, idempotency_key=hashlib.sha256(call.encode()).hexdigest()[:32])


class _Wrapped:
    """One call on its way through `wrap_tool`, which can neither change it nor hide its effect."""

    def __init__(self, checked: Checked, context: RunContext, on_start: Callable[[], None]) -> None:
        self._checked, self._context, self._on_start = checked, context, on_start
        self._given, self._expected = _copies(dict(checked.arguments))
        self._calls = self._started = self._ended = 0
        self._returned = self._over = False
        self._doubt: OutcomeUnknownError | None = None

    async def through(self, wrappers: Methods) -> Any:
        tool = self._checked.tool
        invocation = ToolInvocation(tool, self._given, self._checked.call.id)
        try:
            value = await wrap(wrappers, self._context, self._next)(invocation)
        except Exception as error:
            self._raise_if_in_doubt(error)
            raise
        finally:
            self._over = True
        self._raise_if_in_doubt(None)
        return value

    async def _next(self, call: ToolInvocation) -> Any:
        tool = self._checked.tool
        unchanged = isinstance(call, ToolInvocation) and call.tool is tool
        if not (unchanged and _equal(dict(call.arguments), self._expected)):
            raise ConfigError(f"wrap_tool cannot change a call, so {tool.name!r} was not run.")
        if self._over or (self._calls and not (tool.read_only or tool.idempotent)):
            raise ConfigError(
                f"{tool.name!r} was not run again. wrap_tool may call next() only before it "
                "returns, and more than once only for a tool that is read_only or idempotent."
            )
        self._calls += 1
        try:
            value = await execute(tool, self._checked.arguments, self._context, self._start)
        except OutcomeUnknownError as error:
            self._doubt = error
            raise
        except Exception:
            self._ended += 1
            raise
        self._ended, self._returned = self._ended + 1, True
        return value

    def _start(self) -> None:
        self._started += 1
        self._on_start()

    def _raise_if_in_doubt(self, error: Exception | None) -> None:
        """An unknown outcome must reach the model as that, or it might repeat the call."""
        tool = self._checked.tool
        if tool.read_only or tool.idempotent:
            return
        if self._doubt:
            raise self._doubt from None
        if self._started > self._ended:
            raise OutcomeUnknownError("middleware gave up on the call while it ran.") from None
        if error and self._returned:
            raise OutcomeUnknownError(f"the tool ran, and then middleware raised {error!r}.")


def _copies(arguments: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A copy for middleware, and one to compare it with. The tool may change the originals."""
    given, expected = dict(arguments), dict(arguments)
    for name, value in arguments.items():
        if type(value) not in _IMMUTABLE:
            with suppress(Exception):  # A validator may give anything, such as an open file.
                given[name], expected[name] = copy.deepcopy(value), copy.deepcopy(value)
            if not _equal(given[name], expected[name]):  # It can be compared only by identity.
                expected[name] = given[name]
    return given, expected


def _equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except Exception:  # As with arrays.
        return False


def identity(arguments: Any) -> str:
    """The same for validated arguments that differed only in order, spacing or stated defaults."""
    return to_json(_in_order(dict(arguments)), bytes_mode="hex", fallback=str).decode()


def _in_order(value: Any) -> Any:
    if isinstance(value, set | frozenset):  # Its order differs between processes.
        return sorted(to_json(item, fallback=str).decode() for item in value)
    if isinstance(value, Mapping):
        return {str(key): _in_order(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [_in_order(item) for item in value]
    if hasattr(value, "get_secret_value"):  # All secrets would otherwise look alike.
        return value.get_secret_value()
    return _in_order(dict(value)) if hasattr(type(value), "model_fields") else value


class _PolicyFailed(Exception):
    pass


def _ask_rule(rule: Callable[..., Any], arguments: Any) -> Any:
    """An approval rule is given only the arguments that it names."""
    given, named = dict(arguments), inspect.signature(rule).parameters
    if all(each.kind is not each.VAR_KEYWORD for each in named.values()):
        given = {name: value for name, value in given.items() if name in named}
    return rule(**given)


def _validate(tool: Tool, text: str) -> Any:
    try:
        return tool._validate(text)
    except ValueError:
        raise
    except Exception as error:  # Pydantic lets a validator's other exceptions through.
        raise ValueError(f"{type(error).__name__}: {error}") from None
