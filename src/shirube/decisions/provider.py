"""Decisions on Shirube's own loop, with any provider."""

import json
import sys
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack, overload

from shirube.agent.options import Fields
from shirube.agent.resolving import listed_once, resolve
from shirube.agent.service import AgentSpec, Hooks, RunHandle, start
from shirube.decisions.choices import Choices, T
from shirube.decisions.errors import SessionError, SimpleAgentError, out_of_turns
from shirube.decisions.files import Files
from shirube.decisions.options import (
    PathLike,
    SimpleAgentQueryOptions,
    SimpleAgentRunnerConfig,
    checking_config,
    starting_directory,
    with_directories,
)
from shirube.decisions.progress import Thinking, ToolUse
from shirube.decisions.runner import SimpleAgentRunner, not_a_choice
from shirube.errors import ConfigError, MaxTurnsError, OutputValidationError
from shirube.events import RunCompleted, TextStreamed, ToolStarted
from shirube.guardrails import Pii, Security, find_pii
from shirube.history import mark
from shirube.messages import Message
from shirube.model.output import Output
from shirube.model.retry import Retry
from shirube.providers import ModelReply, Provider, Schema
from shirube.store import Store
from shirube.tracing import Tracing

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from shirube.routing import ModelRouter


class ProviderRunnerConfig(SimpleAgentRunnerConfig, total=False):
    """The keywords of every runner, and these, which mean what they do for an `Agent`.

    Only `security` has another default: personal data and secrets are masked, and nothing is
    refused, because the text to be judged may well quote an attack.
    """

    api_key: str | None
    base_url: str | None
    provider: Provider | None
    fallback: Provider | str | Sequence[Provider | str] | None
    model_router: "ModelRouter | Fields | None"
    retry: Retry | Fields | None
    temperature: float | None
    max_tokens: int | None
    reasoning_effort: str | None
    max_cost_usd: float | None
    security: bool | Security | Fields
    store: Store | PathLike | None
    tracing: bool | Tracing | Fields | None


class SimpleProviderRunner(SimpleAgentRunner[T]):
    """Decides with any model that an `Agent` can use, held to the choices by a schema.

    Args:
        valid_responses: A sequence of strings, a `Literal` or an `Enum`.
        **config: See `ProviderRunnerConfig`.
    """

    _repairs_replies = True  # In the same run, so that one budget and one record cover it.
    _keywords = tuple(ProviderRunnerConfig.__annotations__)

    @overload
    def __init__(
        self, valid_responses: "TypeForm[T]", **config: Unpack[ProviderRunnerConfig]
    ) -> None: ...
    @overload
    def __init__(
        self, valid_responses: Sequence[T], **config: Unpack[ProviderRunnerConfig]
    ) -> None: ...
    def __init__(self, valid_responses: Any, **config: Unpack[ProviderRunnerConfig]) -> None:
        super().__init__(valid_responses, **config)  # type: ignore[call-overload]
        shared = SimpleAgentRunnerConfig.__annotations__
        options: Any = {"security": _security_for(self._choices), "mcp": False}
        options |= {name: value for name, value in config.items() if name not in shared}
        options |= {"model": self.model, "max_turns": self.max_turns or sys.maxsize}
        options |= {"timeout": None, "output_retries": 1}  # The query holds the deadline.
        with checking_config():
            if self.fallback_model:
                if options.get("fallback"):
                    raise ConfigError("Give fallback_model= or fallback=, not both.")
                options["fallback"] = self.fallback_model
            spec = resolve(
                listed_once({"name": "decision", "instructions": self.instructions, **options})
            )
        self._spec = replace(spec, output=_OneOf(self._choices))

    async def execute_agent(self, prompt: str, options: SimpleAgentQueryOptions) -> list[Message]:
        """One run of the loop, its repair turn included."""
        replies: list[ModelReply] = []
        hooks = Hooks(on_after_model=(lambda _, reply: replies.append(reply),))
        spec = replace(self._spec_for(options), hooks=hooks)
        named = {"run_id": options.session_id} if spec.store.persistent else {}
        run = start(spec, options.with_context(prompt), named)
        failure: SimpleAgentError
        choice = None
        try:
            choice = await self._follow(run)
        except OutputValidationError:
            pass  # The query raises for this, as it does for every backend.
        except MaxTurnsError as error:
            # After a demand for a repair, it did reply, and only had no turn left for that.
            if not any(mark(message, "repair") for message in run.messages):
                failure = out_of_turns(spec.max_turns)
                failure.partial, failure.messages = error.partial, run.messages
                raise failure from None
        if (
            replies
            and replies[-1].finish == "length"
            and not replies[-1].text.rstrip().endswith("}")
        ):
            # "approve" may have been about to go on: ", if the tests pass".
            failure = SessionError("The reply was cut off before its end. Raise max_tokens=.")
            failure.messages = run.messages
            raise failure
        *earlier, last = run.messages
        # A choice may look like personal data, and so be masked in the message's text.
        extra = {**(last.extra or {}), "choice": choice, "cost_usd": run.cost_usd}
        return [*earlier, replace(last, extra=extra)]

    def extract_response(self, messages: list[Message]) -> str:
        """The choice that the loop found, or else the last reply."""
        replies = [message.text for message in messages if message.role == "assistant"]
        choice: str | None = (messages[-1].extra or {}).get("choice")
        return choice or self._choices.read(replies[-1] if replies else "")

    def _spec_for(self, options: SimpleAgentQueryOptions) -> AgentSpec:
        if not (roots := options.allowed_directories):
            return self._spec
        first = starting_directory(roots, self.working_directory)
        files = Files(roots, first, hide_secrets=self._spec.rails.security.secret_leak)
        return replace(
            self._spec,
            instructions=with_directories(self.instructions, roots, first),
            tools={each.name: each for each in files.tools()},
        )

    async def _follow(self, run: RunHandle) -> str | None:
        """Report the run's progress, and return its choice."""
        choice = None
        async with aclosing(run.events()) as events:
            async for event in events:
                if isinstance(event, TextStreamed):  # A whole text: the run does not stream.
                    await self.emit_progress(Thinking(event.delta))
                elif isinstance(event, ToolStarted):
                    await self.emit_progress(ToolUse(event.name, _arguments_of(event)))
                elif isinstance(event, RunCompleted) and event.result.finish_reason != "blocked":
                    choice = event.result.output_parsed
        return choice if isinstance(choice, str) else None


# Not one union: mypy infers nothing from a `Literal` that is matched against one.
@overload
async def decide(
    question: str,
    choices: "TypeForm[T]",
    *,
    context: str | None = None,
    **model_options: Unpack[ProviderRunnerConfig],
) -> T: ...
@overload
async def decide(
    question: str,
    choices: Sequence[T],
    *,
    context: str | None = None,
    **model_options: Unpack[ProviderRunnerConfig],
) -> T: ...
async def decide(
    question: str,
    choices: Any,
    *,
    context: str | None = None,
    **model_options: Unpack[ProviderRunnerConfig],
) -> Any:
    """Ask a model for one of `choices`, such as `await decide("Is this spam?", ["yes", "no"])`.

    Args:
        question: What to decide.
        choices: A sequence of strings, a `Literal` or an `Enum`.
        context: The text that the question is about.
        **model_options: `model`, `provider` and the rest of `ProviderRunnerConfig`.

    Raises:
        SimpleAgentError: There is no decision. Its class and `code` say why.
    """
    runner: SimpleProviderRunner[Any] = SimpleProviderRunner(choices, **model_options)
    return (await runner.query(question, context=context)).response


class _OneOf(Output):
    """Asks for JSON, and also takes the bare choice from a model that ignores schemas."""

    def __init__(self, choices: Choices[Any]) -> None:
        self._choices = choices
        self.schema = Schema("answer", "", choices.schema)

    def parse(self, text: str) -> str | None:
        choice = self._choices.match(text)
        if choice is None and text.strip():
            raise ValueError(not_a_choice(self._choices))
        return choice


def _security_for(choices: Choices[Any]) -> Security:
    """Only a choice can come out, so no rail needs to refuse anything.

    A kind of data that the choices hold stays unmasked: the schema has their real values, and the
    model could not tell which of those a placeholder stands for.
    """
    offered = {span.kind for span in find_pii(choices.listed)}
    return Security(
        jailbreak=False,
        prompt_injection=False,
        system_prompt_leak=False,
        pii=Pii(kinds=dict.fromkeys(offered, False)),
        max_input_chars=None,
    )


def _arguments_of(event: ToolStarted) -> dict[str, Any]:
    try:
        arguments = json.loads(event.arguments)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}
