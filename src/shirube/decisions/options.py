"""What a runner and a query are given, and the checks on it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias, TypedDict
from uuid import uuid4

from shirube.decisions.errors import InvalidConfigError
from shirube.decisions.progress import ProgressEvent
from shirube.errors import ConfigError

PathLike: TypeAlias = str | os.PathLike[str]


class SimpleAgentRunnerConfig(TypedDict, total=False):
    """The keywords that every runner takes.

    Attributes:
        system_prompt: How to decide. The choices are added to it.
        max_turns: Model replies in one query, the repair turn included, or `None`. Default 10.
        timeout: Seconds for a whole query, or `None`. Default 300.
        model: The model's name.
        fallback_model: The model to try when that one fails.
        working_directory: Where relative paths start. When a query allows file reading and names
            no directories, this is the one that can be read.
        cyrus_home: Where a backend keeps its own state, if it has any.
        on_progress: Called with each `ProgressEvent`. If it raises, that is logged.
    """

    system_prompt: str | None
    max_turns: int | None
    timeout: float | None
    model: str | None
    fallback_model: str | None
    working_directory: PathLike | None
    cyrus_home: PathLike | None
    on_progress: Callable[[ProgressEvent], object] | None


@dataclass(frozen=True, slots=True)
class SimpleAgentQueryOptions:
    """One query's options, as `execute_agent` gets them.

    Attributes:
        context: The text that the question is about.
        allow_file_reading: Whether the caller allowed files to be read.
        allowed_directories: The only places that may be read, with links resolved. It is empty
            unless reading is allowed.
        max_turns: How many model replies the query has left, or `None` for no limit.
        session_id: A UUID that names the query in its events and its result.
    """

    context: str | None = None
    allow_file_reading: bool = False
    allowed_directories: tuple[Path, ...] = ()
    max_turns: int | None = None
    session_id: str = field(default_factory=lambda: str(uuid4()))

    def with_context(self, prompt: str) -> str:
        """The context, a blank line, and `prompt`."""
        return f"{self.context}\n\n{prompt}" if self.context else prompt


@contextmanager
def checking_config() -> Iterator[None]:
    """Lets the checks that an agent uses raise a runner's own kind of error."""
    try:
        yield
    except ConfigError as error:
        raise InvalidConfigError(str(error)) from None


def optional_text(name: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise ConfigError(f"{name} must be text, not {type(value).__name__}.")


def path_from(name: str, value: object, start: Path | None = None) -> Path:
    # An empty path, as from an unset variable, would mean the current directory.
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise ConfigError(f"{name} must be a path, not {value!r}.")
    return Path(os.path.realpath((start or Path()) / Path(value).expanduser()))


def directory_from(name: str, value: object, start: Path | None = None) -> Path:
    path = path_from(name, value, start)
    if not path.is_dir():
        raise ConfigError(f"{name} names {path}, which is not a directory.")
    return path


def readable_directories(
    allowed: Sequence[PathLike] | None, working: Path | None
) -> tuple[Path, ...]:
    """Those that were named or, if none were, the working directory."""
    if allowed is None:
        return (working,) if working else ()
    if not isinstance(allowed, list | tuple):
        raise ConfigError("allowed_directories takes a list. Write allowed_directories=[...].")
    return tuple(directory_from("allowed_directories", each, working) for each in allowed)


def starting_directory(readable: Sequence[Path], working: Path | None) -> Path:
    """Where the model's relative paths start: always somewhere that it may read."""
    return working if working and any(map(working.is_relative_to, readable)) else readable[0]


def with_directories(instructions: str, readable: Sequence[Path], start: Path) -> str:
    places = ", ".join(map(str, readable))
    return f"You may read files in: {places}\nRelative paths start at: {start}\n\n{instructions}"
