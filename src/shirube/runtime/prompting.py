"""Builds what a model is sent: instructions, tools, recalled notes and the window of history."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from shirube._concurrency import settle
from shirube.errors import ConfigError
from shirube.messages import Message
from shirube.model.chain import Question
from shirube.providers import ModelRequest
from shirube.runtime import history
from shirube.runtime.run import Run
from shirube.runtime.toolsets import equip
from shirube.traces import Trace

_ABOUT_PLACEHOLDERS = (
    "\n\nPersonal data appears as placeholders of the form [KIND_letters]. Treat each as the real "
    "value: copy it exactly into tool calls and answers, where it is filled in for you."
)
_FILE_LEFT_OUT = "[A file was attached here, but it could not be read.]"


async def prepare_agent(run: Run) -> None:
    """Once for each agent of a run, so that the start of its requests stays the same."""
    agent, screen = run.agent, run.screen
    text = agent.instructions
    if not isinstance(text, str):
        text = await settle(text(run.context))
        if not isinstance(text, str):
            raise ConfigError(f"The instructions of {agent.name!r} returned {text!r}, not text.")

    def skipped(reason: str) -> None:
        with run.recorder.span("mcp.skipped", {}) as trace:
            trace.error = run.scrub(reason)

    run.equipment = await equip(agent, screen.rails.masks_pii, skipped)
    run.instructions = screen.instructions(text)


async def question_for(run: Run) -> Question:
    if run.instructions is None:
        await prepare_agent(run)
    placeholders = run.screen.placeholders
    if placeholders.wanted:
        await run.look_up()  # Now, because a stream is checked with no chance to wait.
    agent, output = run.agent, run.output
    instructions = (run.instructions or "") + (_ABOUT_PLACEHOLDERS if placeholders.entries else "")

    def request(model: str) -> ModelRequest:
        return ModelRequest(
            model,
            instructions,
            _messages(run),
            run.equipment.declarations,
            not run.repairs,
            output.schema if output and not run.deferred else None,
            agent.temperature,
            agent.max_tokens,
            agent.reasoning_effort,
            agent.models.retry.idle_timeout,
        )

    def trace(data: dict[str, Any]) -> AbstractContextManager[Trace]:
        data.update(agent=agent.name, turn=run.turns + 1, stream=run.request.stream)
        if agent.max_tokens:
            data["max_tokens"] = agent.max_tokens
        if run.conversation.keeps_record:
            data.update(messages=run.conversation.span, setup=_setup(run, instructions))
        span = run.recorder.span("model.call", data)
        if (mirror := run.recorder.mirror) and mirror.content:
            mirror.describe(span.trace, instructions, input=_messages(run))
        return span

    tier = run.complexity or "moderate"
    return Question(
        request,
        tier,
        run.request.stream,
        trace,
        run.scrub,
        lambda kind: _mend(run, kind),
        run.failed_targets,
    )


def with_recalled(messages: list[Message], recalled: Message) -> list[Message]:
    """Just before the latest prompt: all that comes earlier stays as the vendor has cached it."""
    at = max(history.exchange_starts(messages), default=0)
    return [*messages[:at], recalled, *messages[at:]]


def _messages(run: Run) -> list[Message]:
    messages = list(run.conversation.messages)
    if run.rewritten_prompt:
        messages = [run.rewritten_prompt if each is run.opening else each for each in messages]
    return with_recalled(messages, run.recalled) if run.recalled else messages


def _setup(run: Run, instructions: str) -> int:
    """The index, in the run's record, of all that this call is sent besides the history."""
    setup = {
        "instructions": instructions,
        "tools": [declaration.name for declaration in run.equipment.declarations],
        "recalled": run.recalled.text if run.recalled else "",
    }
    if run.rewritten_prompt:
        setup["prompt"] = run.rewritten_prompt.text
    if setup not in run.setups:
        run.setups.append(setup)
    return run.setups.index(setup)


def _mend(run: Run, kind: str) -> bool:
    if kind == "context_overflow":
        return _shorten(run)
    return kind == "bad_request" and _drop_refused_files(run)


def _drop_refused_files(run: Run) -> bool:
    """History is append-only, so a corrupt file or an expired URL would fail every later turn."""
    messages = run.conversation.messages
    refused = history.suspect_files(messages, run.id)
    for index in refused:
        message = messages[index]
        messages[index] = replace(message, content=f"{message.text}\n{_FILE_LEFT_OUT}".strip())
    if refused:
        run.recorder.note("history.trim", {"dropped": len(refused), "reason": "refused files"})
    return bool(refused)


def _shorten(run: Run) -> bool:
    """After an overflow there is one more try, so only a quarter of earlier history is kept."""
    if run.shortened:
        return False
    run.shortened, messages = True, run.conversation.messages
    earlier = next(index for index, message in enumerate(messages) if message is run.opening)
    dropped = run.conversation.fit(sum(map(history.tokens, messages[:earlier])) // 4, run.opening)
    if dropped:
        run.recorder.note("history.trim", {"dropped": dropped, "reason": "overflow"})
    return dropped > 0
