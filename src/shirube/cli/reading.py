"""What the user pipes in, and what they type in answer to a question."""

import asyncio
import contextlib
import io
import os
import sys
import threading
from collections.abc import Iterator
from typing import TextIO

from shirube._concurrency import run_blocking
from shirube.cli import output
from shirube.errors import ConfigError, ShirubeError

MOST_CHARACTERS = 10_000_000
_PATIENCE_SECONDS = 3
_POLL_SECONDS = 0.02
_WAITING = "Waiting for standard input to end. If nothing is meant to come, add: < /dev/null"


def is_typed() -> bool:
    return sys.stdin.isatty()


def piped_text() -> str:
    """All of standard input, or nothing if that is a terminal."""
    if is_typed():
        return ""
    # A program that starts us may leave the pipe open and never write, which looks like a hang.
    reminder = threading.Timer(_PATIENCE_SECONDS, output.note, [_WAITING, "dim"])
    reminder.start()
    try:
        with _decoding():
            return _checked(_stdin().read(MOST_CHARACTERS + 1))
    finally:
        reminder.cancel()


def piped_lines() -> Iterator[str]:
    """Each line of standard input, as soon as it has come."""
    stdin = _stdin()
    with _decoding():
        while text := stdin.readline(MOST_CHARACTERS + 1):
            yield _checked(text)


def can_ask() -> bool:
    """Whether a person would see a question and could answer it, even with input from a pipe."""
    if not sys.stderr.isatty():
        return False
    if sys.platform == "win32":
        return is_typed()
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


async def ask(question: str) -> str:
    """The answer in lower case, or nothing for Ctrl-D. The wait can be cancelled."""
    answer = ""
    try:
        answer = await _typed_after(question)
    finally:
        if not answer.endswith("\n"):
            output.note("")
    return answer.strip().lower()


def confirm(action: str, yes: bool) -> None:
    """Go on only with `--yes`, or with the consent of the person at the terminal."""
    if yes:
        return
    if not can_ask():
        raise ConfigError(f"This would {action}. There is no terminal to ask on, so add --yes.")
    if run_blocking(ask(f"This will {action}. Go on? [y/N] ")) not in ("y", "yes"):
        raise ShirubeError("That was not confirmed, so nothing was changed.")


async def _typed_after(question: str) -> str:
    if sys.platform == "win32":
        output.note(question, end="")
        return await asyncio.to_thread(sys.stdin.readline)
    import select
    import termios

    terminal = os.open("/dev/tty", os.O_RDONLY)
    try:
        termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed earlier is no answer.
        output.note(question, end="")
        # A thread could not be cancelled, and not every event loop can watch /dev/tty.
        while not select.select([terminal], [], [], 0)[0]:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        return os.read(terminal, 4096).decode(errors="replace")
    finally:
        os.close(terminal)


def _stdin() -> TextIO:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    return sys.stdin


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise _not_text("is not UTF-8 text") from None


def _checked(text: str) -> str:
    if "\0" in text:
        raise _not_text("has NUL bytes, so it is not UTF-8 text")
    if len(text) > MOST_CHARACTERS:
        raise ConfigError(f"Standard input has over {MOST_CHARACTERS:,} characters. Send less.")
    return text.rstrip().lstrip("\n")


def _not_text(fault: str) -> ConfigError:
    return ConfigError(
        f"Standard input {fault}. Save it as UTF-8, or convert it on the way, as with: "
        "iconv -f UTF-16 -t UTF-8"
    )
