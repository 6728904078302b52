"""`shirube decide`: one of a fixed set of answers, for scripts."""

from typing import Annotated

from typer import Argument, Option

from shirube._concurrency import run_blocking
from shirube.cli import output, reading
from shirube.cli.failures import Exit
from shirube.cli.text import escaped
from shirube.errors import ConfigError


def decide(
    question: Annotated[str, Argument(metavar="QUESTION", help="Piped input is its context.")],
    choices: Annotated[list[str], Argument(metavar="CHOICE", help="Two or more answers.")],
    model: Annotated[
        str | None,
        Option(
            "--model", "-m", metavar="NAME", help="As for an agent. Default: chosen by routing."
        ),
    ] = None,
    base_url: Annotated[
        str | None, Option(metavar="URL", help="The address of a compatible server.")
    ] = None,
    instructions: Annotated[str | None, Option(metavar="TEXT", help="How to decide.")] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="When to give up.")] = 300,
    expect: Annotated[
        str | None, Option(metavar="CHOICE", help="Exit with 4 if the choice is another.")
    ] = None,
) -> Exit:
    """Ask a model to pick one choice, and print it.

    \b
      shirube decide "Is a tomato a fruit?" yes no
      git diff | shirube decide "Does this change the API?" yes no --expect no
    """
    from shirube import decisions

    if len(choices) < 2:
        raise ConfigError('Give two or more choices, as in: shirube decide "Is it spam?" yes no')
    if expect is not None and expect not in choices:
        raise ConfigError(f"--expect {expect!r} is not one of the choices: {', '.join(choices)}.")
    context = reading.piped_text() or None
    with output.prints_aside():
        choice: str = run_blocking(
            decisions.decide(
                question,
                choices,
                context=context,
                model=model,
                base_url=base_url,
                system_prompt=instructions,
                timeout=timeout,
            )
        )
    output.write(escaped(choice) + "\n")
    return Exit.DONE if expect in (None, choice) else Exit.OTHER_CHOICE
