"""The guardrails that users write, and what they are given and return."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from shirube.context import RunContext
from shirube.errors import ConfigError

Stage: TypeAlias = Literal["input", "output", "tool"]
Action: TypeAlias = Literal["allow", "redact", "block"]


@dataclass(frozen=True, slots=True)
class GuardrailCheck:
    """What a guardrail is asked about.

    Attributes:
        text: The prompt as it was typed, the answer as the user would see it, a tool's JSON
            arguments with real values, or a tool's result with personal data masked.
        context: The run that the text belongs to.
        tool: The tool's name, for a tool guardrail.
        part: Which of the four kinds of text this is.
    """

    text: str = field(repr=False)
    context: RunContext = field(default_factory=RunContext)
    tool: str | None = None
    part: Literal["prompt", "answer", "arguments", "result"] = "prompt"


@dataclass(frozen=True, slots=True)
class GuardrailResult:
    """A guardrail's decision. `allow()`, `redact()` and `block()` make one.

    Attributes:
        action: What to do with the text.
        tripwire_triggered: Whether to end the run with `GuardrailTripwireError`.
        text: For `redact`, the text to go on with.
        reason: Why. After a block without the tripwire, it is the answer or the tool's error.
    """

    action: Action
    tripwire_triggered: bool = False
    text: str | None = field(default=None, repr=False)
    reason: str | None = None

    def __post_init__(self) -> None:
        if self.action not in ("allow", "redact", "block"):
            raise ConfigError("A guardrail's action is 'allow', 'redact' or 'block'.")
        if self.action == "redact" and not isinstance(self.text, str):
            raise ConfigError("A guardrail that redacts must give the new text, as redact(text).")


Check: TypeAlias = Callable[[GuardrailCheck], GuardrailResult | Awaitable[GuardrailResult]]


@dataclass(frozen=True, slots=True)
class Guardrail:
    """A named check on one stage of a run.

    Attributes:
        name: What verdicts, events and errors call it.
        stage: `input` for prompts, `output` for answers, `tool` for arguments and results.
        run: The check. A sync one runs in a thread, so it may block. If it raises, the run ends.
        incremental: For an output guardrail: check each sentence as it ends, so that a stream
            need not wait for the whole answer.
    """

    name: str
    stage: Stage
    run: Check
    incremental: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ConfigError(f"A guardrail needs a name, not {self.name!r}.")
        if self.stage not in get_args(Stage):
            raise ConfigError(
                f"The stage of guardrail {self.name!r} must be 'input', 'output' or 'tool', "
                f"not {self.stage!r}."
            )
        if not callable(self.run):
            raise ConfigError(f"Guardrail {self.name!r} needs a function to run, not {self.run!r}.")
        if self.incremental and self.stage != "output":
            raise ConfigError(
                f"Guardrail {self.name!r} cannot be incremental: only output streams."
            )


def guardrail(
    stage: Stage, *, name: str | None = None, incremental: bool = False
) -> Callable[[Check], Guardrail]:
    """Make a function into a `Guardrail`, which takes its name unless `name` is given."""
    if callable(stage):
        raise ConfigError('A guardrail needs its stage, as in @guardrail(stage="output").')

    def decorate(run: Check) -> Guardrail:
        return Guardrail(name or getattr(run, "__name__", "guardrail"), stage, run, incremental)

    return decorate


def describe_exception(error: Exception) -> str:
    """What a check raised, and where. Its message is left out, since it may quote the text."""
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"raised {type(error).__name__} in {frame.name}(), line {frame.lineno}"


def allow() -> GuardrailResult:
    """Let the text through unchanged."""
    return GuardrailResult("allow")


def redact(text: str, reason: str | None = None) -> GuardrailResult:
    """Go on with `text` in place of what was checked."""
    return GuardrailResult("redact", text=text, reason=reason)


def block(reason: str | None = None, tripwire: bool = True) -> GuardrailResult:
    """Stop the text.

    With the tripwire, the run raises `GuardrailTripwireError`. Without it, `reason` becomes the
    answer or, in a tool guardrail, the tool's error.
    """
    return GuardrailResult("block", tripwire, reason=reason)
