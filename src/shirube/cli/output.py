"""Standard output is for what was asked for. Progress, questions and errors go aside, to stderr."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Iterator
from typing import Literal, TextIO

import typer

from shirube.cli.text import as_json, escaped
from shirube.errors import ShirubeError

PIPE_CLOSED = 141  # What a shell reports for a program that SIGPIPE has ended.

Tone = Literal["plain", "dim", "red", "yellow"]


def set_up() -> None:
    # Reopened in this order, closed streams get their descriptors 0, 1 and 2 back.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.lastResort = _LogAside()  # Used only if the agent sets up no logging of its own.


def show_log(name: str) -> None:
    """Show a logger's INFO records. uvicorn writes no access log unless it finds a handler."""
    logger = logging.getLogger(name)
    logger.setLevel(logging.INFO)
    if not logger.hasHandlers():
        logger.addHandler(_LogAside())


def write(text: str) -> None:
    """Write text that has been through `cli.text`. If the reader has left, exit quietly."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(PIPE_CLOSED) from None
        raise ShirubeError(f"The output could not be written: {error.strerror}.") from None


def write_json(value: object) -> None:
    write(as_json(value, indent=2 if sys.stdout.isatty() else None) + "\n")


def write_aside(text: str) -> None:
    """Write to standard error. That nobody reads the progress is no reason to stop a run."""
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        _discard(sys.stderr)


def note(text: str, tone: Tone = "plain", end: str = "\n") -> None:
    text = escaped(text)
    plain = tone == "plain" or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if not plain and sys.stderr.isatty():
        text = typer.style(text, dim=True) if tone == "dim" else typer.style(text, fg=tone)
    write_aside(text + end)


@contextlib.contextmanager
def prints_aside() -> Iterator[None]:
    """Keeps what the user's code and its subprocesses print out of a piped answer."""
    if sys.stdout.isatty():
        yield
        return
    stdout, pipe = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        os.dup2(pipe, 1)
        os.close(pipe)


def _discard(stream: TextIO) -> None:
    """Or Python would fail again, aloud, when it flushes the stream at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    stream.flush()


class _LogAside(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record), "yellow" if record.levelno >= logging.WARNING else "plain")
