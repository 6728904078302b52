"""The one way in which a tool is run, whoever asks: a model, an approver or an MCP client."""

import asyncio
import hashlib
import inspect
import json
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import to_json

from shirube._concurrency import off_loop, settle
from shirube._secrets import REDACTED
from shirube.context import RunContext
from shirube.errors import GuardrailTripwireError, OutcomeUnknownError, ShirubeError
from shirube.guardrails.placeholders import UnknownPlaceholder
from shirube.guardrails.runner import Blocked, GuardrailRunner
from shirube.messages import Content, Document, Image, ToolCall, is_text_file
from shirube.runtime.plugins import log
from shirube.tools import Tool
from shirube.tools.results import cut, encode_error, encode_result
from shirube.tools.validation import describe_invalid

_LONGEST_ERROR = 4000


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
Permit = Callable[[Checked], Awaitable[Outcome | None]]


class Gate:
    """Restore, validate, rails, approval, execute, cap, mask, result rails: always in that order.

    Args:
        scope: What idempotency keys are unique within.
        look_up: Fetches from the vault the placeholders that the screen wants.
    """

    __slots__ = ("_look_up", "_scope", "_screen")

    def __init__(
        self, screen: GuardrailRunner, scope: str, look_up: Callable[[], Awaitable[None]]
    ) -> None:
        self._screen, self._scope, self._look_up = screen, scope, look_up

    async def call(
        self, tool: Tool, call: ToolCall, permit: Permit, *, ruled_on: bool = False
    ) -> Outcome:
        """Rails may still block a call that a person has `ruled_on`, but no longer change it."""
        try:
            checked = await self._check(tool, call, ruled_on)
        except (ValueError, UnknownPlaceholder) as error:
            return self.refuse("invalid", f"Invalid arguments. {describe_invalid(error)}")
        except Blocked as blocked:
            return self.refuse("blocked", blocked.reason)
        except GuardrailTripwireError as error:
            return self.refuse("blocked", "A guardrail stopped this call.")._replace(tripwire=error)
        except _PolicyFailed as error:
            return self.refuse("denied", str(error))
        return await permit(checked) or await self._execute(checked)

    def refuse(self, status: str, message: str) -> Outcome:
        return Outcome(status, encode_error(self._screen.scrub(cut(message, _LONGEST_ERROR))))

    async def _check(self, tool: Tool, call: ToolCall, ruled_on: bool) -> Checked:
        screen, text = self._screen, call.arguments.strip() or "{}"
        if tool.reveal_pii:
            screen.notice(text)
            if screen.placeholders.wanted:
                await self._look_up()
            text = screen.placeholders.restore(text, in_json=True)
        arguments = _validate(tool, text)
        if screen.checks_arguments:
            validated = to_json(arguments, by_alias=True, fallback=str).decode()
            redacted = await screen.arguments(tool.name, validated)
            if redacted != validated and not ruled_on:
                text, arguments = redacted, _validate(tool, redacted)
        needs_approval = tool.require_approval
        if callable(needs_approval):
            try:
                needs_approval = await settle(_ask_rule(needs_approval, arguments))
            except Exception as error:
                self._log(f"The approval rule of {tool.name!r}", error)
                raise _PolicyFailed(f"Not run: its approval rule raised {error!r}.") from None
        return Checked(tool, call, arguments, text, bool(needs_approval))

    async def _execute(self, checked: Checked) -> Outcome:
        tool, limit = checked.tool, None
        try:
            running = tool._execute(checked.arguments, self._context_for(checked))
            if tool.timeout is None:
                value = await running
            else:
                async with asyncio.timeout(tool.timeout) as limit:
                    value = await running
            if isinstance(value, Iterator):  # A generator does its work only now.
                value = await off_loop(list, value)
        except OutcomeUnknownError as error:
            status, problem = "unknown", f"Outcome unknown: {error}"
        except Exception as error:
            status, problem = "error", str(error) or type(error).__name__
            if limit and limit.expired():
                status, problem = "unknown", f"Outcome unknown: timed out after {tool.timeout:g} s."
            elif not isinstance(error, ShirubeError):
                self._log(f"The tool {tool.name!r}", error)
        else:
            return await self._release(tool, "ok", *encode_result(value, tool.max_result_chars))
        # An error can quote a stranger's text as well as a result can.
        problem = encode_error(self._screen.scrub(cut(problem, _LONGEST_ERROR)))
        return await self._release(tool, status, problem, True, ())

    async def _release(
        self,
        tool: Tool,
        status: str,
        text: str,
        is_json: bool,
        attachments: tuple[Image | Document, ...],
    ) -> Outcome:
        withheld, markers = "blocked" if status == "ok" else status, text.count(REDACTED)
        try:
            text = await self._screen.result(
                tool.name, text, untrusted=tool.untrusted, in_json=is_json
            )
            parts = [await self._release_part(tool, part) for part in attachments]
        except Blocked as blocked:
            ran = "" if "tool ran" in blocked.reason else " (The tool ran. Its result is withheld.)"
            return self.refuse(withheld, blocked.reason + ran)
        except GuardrailTripwireError as error:
            outcome = self.refuse(withheld, "The tool ran, but a guardrail withheld its result.")
            return outcome._replace(tripwire=error)
        marks = {"untrusted": True} if tool.untrusted else {}
        if text.count(REDACTED) > markers:
            marks["redacted"] = True
        return Outcome(status, [text, *parts] if parts and text else parts or text, marks)

    async def _release_part(self, tool: Tool, part: Image | Document) -> Image | Document:
        if isinstance(part, Document):
            part = replace(part, name=self._screen.mask(part.name))
        if not is_text_file(part):
            return part
        text = cut(part.data.decode(errors="replace"), tool.max_result_chars)
        text = await self._screen.result(tool.name, text, untrusted=tool.untrusted)
        return replace(part, data=text.encode())

    def _log(self, who: str, error: Exception) -> None:
        """The model reads only the message, and whoever wrote the code needs more."""
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        where, said = f"{frame.f_code.co_filename}:{line}", cut(str(error), _LONGEST_ERROR)
        log.warning(
            "%s raised %s at %s: %r", who, type(error).__name__, where, self._screen.scrub(said)
        )

    def _context_for(self, checked: Checked) -> RunContext:
        context = self._screen.context
        if not checked.tool._wants_context:
            return context
        arguments = identity(checked.arguments)
        call = json.dumps([context.user_id, self._scope, checked.tool.name, arguments])
        return replace(context, idempotency_key=hashlib.sha256(call.encode()).hexdigest()[:32])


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
