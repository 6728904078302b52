"""What every decision runner shares: checks, the deadline, validation and the repair turn."""

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Unpack, overload

from shirube._concurrency import off_loop, settle
from shirube._deadline import Deadline
from shirube._observers import log, notify
from shirube._options import check_number, refuse_unknown
from shirube._secrets import strip_secrets
from shirube.decisions import errors
from shirube.decisions.choices import Choices, T
from shirube.decisions.options import (
    PathLike,
    SimpleAgentQueryOptions,
    SimpleAgentRunnerConfig,
    checking_config,
    directory_from,
    optional_text,
    path_from,
    readable_directories,
)
from shirube.decisions.progress import ProgressEvent, ResponseDetected, Started, Validating
from shirube.errors import AbortError, ConfigError, RunTimeoutError
from shirube.messages import Message

if TYPE_CHECKING:
    from typing_extensions import TypeForm

_LONGEST_QUOTE = 200


@dataclass(frozen=True, slots=True)
class SimpleAgentResult(Generic[T]):
    """A decision.

    Attributes:
        response: The choice, exactly as you gave it: a string, or the member of your `Enum`.
        messages: The conversation that led to it.
        session_id: The query's id.
        duration_ms: How long the query took.
        cost_usd: Its cost at list prices, or `None` if that is unknown.
    """

    response: T
    messages: list[Message] = field(repr=False)
    session_id: str
    duration_ms: float
    cost_usd: float | None


class SimpleAgentRunner(ABC, Generic[T]):
    """Asks an agent for exactly one of a fixed set of answers. Queries may run concurrently.

    For another backend, write `execute_agent` and `extract_response`. Each keyword is an attribute
    of the same name, and `instructions` is the system prompt with the choices added.

    Args:
        valid_responses: A sequence of strings, a `Literal` or an `Enum`.
        **config: See `SimpleAgentRunnerConfig`.

    Raises:
        InvalidConfigError: An option is misspelt or impossible.
    """

    _repairs_replies: ClassVar[bool] = False  # Whether the backend gives the repair turn itself.
    _keywords: ClassVar[Sequence[str]] = tuple(SimpleAgentRunnerConfig.__annotations__)

    @overload
    def __init__(
        self, valid_responses: "TypeForm[T]", **config: Unpack[SimpleAgentRunnerConfig]
    ) -> None: ...
    @overload
    def __init__(
        self, valid_responses: Sequence[T], **config: Unpack[SimpleAgentRunnerConfig]
    ) -> None: ...
    def __init__(self, valid_responses: Any, **config: Unpack[SimpleAgentRunnerConfig]) -> None:
        with checking_config():
            if "timeout_ms" in config:  # Merely renamed, 30000 would be eight hours.
                raise ConfigError("There is no timeout_ms=. Give timeout= in seconds.")
            refuse_unknown(type(self).__name__, config, self._keywords)
            self._choices: Choices[T] = Choices(valid_responses)
            self.system_prompt = optional_text("system_prompt", config.get("system_prompt"))
            self.model = optional_text("model", config.get("model"))
            self.fallback_model = optional_text("fallback_model", config.get("fallback_model"))
            self.max_turns, self.timeout = config.get("max_turns", 10), config.get("timeout", 300)
            if self.max_turns is not None:
                check_number("max_turns", self.max_turns, least=1, whole=True)
            if self.timeout is not None:
                check_number("timeout", self.timeout, above=True)
            working, home = config.get("working_directory"), config.get("cyrus_home")
            self.working_directory = (
                None if working is None else directory_from("working_directory", working)
            )
            self.cyrus_home = None if home is None else path_from("cyrus_home", home)
            self.on_progress = config.get("on_progress")
            if not (self.on_progress is None or callable(self.on_progress)):
                raise ConfigError("on_progress must be a function that takes an event.")
        self.valid_responses = tuple(self._choices.by_text.values())
        demand = f"Answer with exactly one of these, and nothing else: {self._choices.listed}"
        self.instructions = f"{self.system_prompt}\n\n{demand}" if self.system_prompt else demand

    @abstractmethod
    async def execute_agent(self, prompt: str, options: SimpleAgentQueryOptions) -> list[Message]:
        """Run the agent once on `options.with_context(prompt)`, and return the conversation.

        A timeout or an abort cancels this. To report a cost, give a message
        `extra={"cost_usd": ...}`. An exception reaches the caller as a `SessionError`.
        """

    @abstractmethod
    def extract_response(self, messages: list[Message]) -> str:
        """The agent's final reply, or `""` if there was none. It needs no cleaning."""

    async def emit_progress(self, event: ProgressEvent) -> None:
        """Tell `on_progress`. Call this from `execute_agent`, with `Thinking` and `ToolUse`."""
        if self.on_progress is not None:
            await notify([self.on_progress], strip_secrets, event)

    async def query(
        self,
        prompt: str,
        *,
        context: str | None = None,
        allow_file_reading: bool = False,
        allowed_directories: Sequence[PathLike] | None = None,
        abort_signal: asyncio.Event | threading.Event | None = None,
    ) -> SimpleAgentResult[T]:
        """Ask for a decision.

        Args:
            prompt: The question.
            context: The text that it is about, such as a diff or a ticket.
            allow_file_reading: Let the agent read, list and search files.
            allowed_directories: The only places where it may. By default, `working_directory`.
            abort_signal: Set it to stop the query with `AbortedError`.

        Raises:
            SimpleAgentError: There is no decision. Its class and `code` say why.
        """
        began = time.perf_counter()
        with checking_config():
            if not isinstance(prompt, str) or not prompt.strip():
                raise ConfigError(f"The prompt must be text that is not blank, not {prompt!r}.")
            if abort_signal is not None and not hasattr(abort_signal, "is_set"):
                raise ConfigError("abort_signal must be an asyncio.Event or a threading.Event.")
            options = self._options(context, allow_file_reading, allowed_directories)
        messages: list[Message] = []
        deadline = Deadline(self.timeout, abort_signal)
        try:
            with deadline:
                response = await self._decide(prompt, options, messages)
        except errors.SimpleAgentError as error:
            error.messages = [*messages, *error.messages]
            raise
        except Exception as error:
            raise self._explain(error, messages, late=deadline.remaining <= 0) from error
        duration_ms = (time.perf_counter() - began) * 1000
        return SimpleAgentResult(
            response, messages, options.session_id, duration_ms, _cost_of(messages)
        )

    def _options(
        self, context: str | None, reading: bool, allowed: Sequence[PathLike] | None
    ) -> SimpleAgentQueryOptions:
        if not isinstance(reading, bool):  # The text "false" must not allow it.
            raise ConfigError(f"allow_file_reading must be True or False, not {reading!r}.")
        readable = readable_directories(allowed, self.working_directory) if reading else ()
        if reading and not readable:
            log.warning(
                "allow_file_reading is on, but no directory is named, so no file can be read. "
                "Give allowed_directories= or working_directory=."
            )
        context = optional_text("context", context)
        return SimpleAgentQueryOptions(context, reading, readable, self.max_turns)

    async def _decide(
        self, prompt: str, options: SimpleAgentQueryOptions, messages: list[Message]
    ) -> T:
        choices = self._choices
        await self.emit_progress(Started(options.session_id))
        reply = await self._attempt(prompt, options, messages)
        used = sum(getattr(message, "role", None) == "assistant" for message in messages)
        left = None if self.max_turns is None else max(self.max_turns - used, 0)
        if choices.match(reply) is None and not self._repairs_replies and left != 0:
            again = f"{prompt}\n\nYou replied:\n{reply}\n\n{not_a_choice(choices)}"
            reply = await self._attempt(again, replace(options, max_turns=left), messages)
        if (text := choices.match(reply)) is None:
            raise errors.InvalidResponseError(
                f"The agent replied {reply[:_LONGEST_QUOTE]!r}, which is not one of "
                f"{choices.listed}. Make the question clearer, or add a choice for this case.",
                received_response=reply,
                valid_responses=choices.texts,
            )
        return choices.by_text[text]

    async def _attempt(
        self, prompt: str, options: SimpleAgentQueryOptions, messages: list[Message]
    ) -> str:
        said = list(await off_loop(self.execute_agent, prompt, options))
        messages += said
        reply: str = await settle(self.extract_response(said)) if said else ""
        if not reply or reply.isspace():
            raise errors.NoResponseError(
                "The agent finished without a reply. Ask again, or try another model."
            )
        await self.emit_progress(ResponseDetected(reply))
        await self.emit_progress(Validating(reply))
        return reply

    def _explain(
        self, error: Exception, messages: list[Message], *, late: bool
    ) -> errors.SimpleAgentError:
        failure: errors.SimpleAgentError
        if isinstance(error, RunTimeoutError) and self.timeout and late:  # Not a backend's own.
            failure = errors.SimpleAgentTimeoutError(
                f"There was no decision in {self.timeout:g} s. Raise timeout= to allow longer.",
                timeout_ms=round(self.timeout * 1000, 3),
            )
        elif isinstance(error, AbortError):
            failure = errors.AbortedError("The query was aborted by its abort_signal.")
        elif isinstance(error, ConfigError):
            failure = errors.InvalidConfigError(str(error))
        else:
            problem = strip_secrets(str(error) or type(error).__name__)
            failure = errors.SessionError(f"The agent failed. {problem}", cause=error)
        failure.partial = partial = getattr(error, "partial", None)
        failure.messages = [*messages, *(partial.messages if partial else ())]
        return failure


def not_a_choice(choices: Choices[T]) -> str:
    return f"That is not one of the allowed answers. Give exactly one of these: {choices.listed}"


def _cost_of(messages: list[Message]) -> float | None:
    extras = (getattr(message, "extra", None) or {} for message in messages)
    costs = [extra["cost_usd"] for extra in extras if "cost_usd" in extra]
    return sum(costs) if costs and None not in costs else None
