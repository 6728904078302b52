"""Exit codes, and any exception as one line that names its cause."""

import os
import sysconfig
import traceback
from enum import IntEnum
from pathlib import Path

from shirube._secrets import strip_secrets
from shirube.cli import output
from shirube.cli.text import escaped, line
from shirube.errors import ConfigError, ShirubeError

_SHIRUBE = str(Path(__file__).parents[1]) + os.sep
_LONGEST = 2000


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    MISUSED = 2
    AWAITING_APPROVAL = 3
    OTHER_CHOICE = 4
    INTERRUPTED = 130
    PIPE_CLOSED = output.PIPE_CLOSED


def report(error: Exception) -> Exit:
    """Tell the user what went wrong. Returns the code to exit with."""
    if os.environ.get("SHIRUBE_TRACEBACK"):
        output.write_aside(escaped(strip_secrets("".join(traceback.format_exception(error)))))
    code = Exit.MISUSED if isinstance(error, ConfigError) else Exit.FAILED
    # A usage error. Its class is click's or typer's own, depending on the release of typer.
    if hasattr(error, "format_message"):
        context = getattr(error, "ctx", None)
        text = error.format_message().rstrip(".")
        text += "" if text.endswith(("?", "?)")) else "."
        text += f" See: {context.command_path if context else 'shirube'} --help"
        code = Exit.MISUSED
    elif isinstance(error, ShirubeError):
        text = str(error)
    else:
        text = f"{located(error)} (Set SHIRUBE_TRACEBACK=1 for the traceback.)"
    output.note(f"Error: {line(strip_secrets(text), _LONGEST)}", "red")
    return code


def located(error: BaseException, otherwise: str = "") -> str:
    """The error, after the file and line of the user's own code that led to it."""
    kind = type(error).__name__
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{_short(error.filename)}:{error.lineno}: {kind}: {error.msg}"
    what = str(error) if isinstance(error, ShirubeError) else f"{kind}: {error}".removesuffix(": ")
    python, *packages = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_SHIRUBE, "<"))
    ]
    own = [frame for frame in frames if not frame.filename.startswith((python, *packages))]
    # An agent may itself be an installed package.
    own = own or [frame for frame in frames if frame.name == "<module>"]
    where = f"{_short(own[-1].filename)}:{own[-1].lineno}" if own else otherwise
    return f"{where}: {what}" if where else what


def _short(filename: str) -> str:
    return filename.removeprefix(str(Path.cwd()) + os.sep)
