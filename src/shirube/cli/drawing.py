"""Tables, trees and progress bars. rich is only ever given `Text`, so it never reads markup."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from shirube.cli import output
from shirube.cli.text import line

_GAP = 2
_LEAST_FOR_LAST = 14
_UNWRAPPED = 10**6


@dataclass(frozen=True, slots=True)
class Column:
    """`spare` ranks the columns that a narrow terminal does without: the highest goes first."""

    title: str
    justify: Literal["left", "right"] = "left"
    spare: int = 0


@dataclass(frozen=True, slots=True)
class Branch:
    label: str
    detail: str = ""
    style: str = ""
    branches: list["Branch"] = field(default_factory=list)


def table(columns: Sequence[Column], rows: Sequence[Sequence[object]]) -> None:
    """In a pipe, every column with a tab between. In a terminal, only the last is ever cut."""
    cells = [[line(cell) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        output.write("".join("\t".join(row) + "\n" for row in cells))
        return
    cells.insert(0, [column.title for column in columns])
    widths = {at: max(cell_len(row[at]) for row in cells) + _GAP for at in range(len(columns) - 1)}
    console = _console()
    spares = sorted((at for at in widths if columns[at].spare), key=lambda at: columns[at].spare)
    while spares and console.width - sum(widths.values()) < _LEAST_FOR_LAST:
        del widths[spares.pop()]
    left = max(console.width - sum(widths.values()), _LEAST_FOR_LAST)
    console.width = sum(widths.values()) + left  # An id that wraps can be copied. A cut one cannot.

    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for at in widths:
        drawn.add_column(columns[at].title, justify=columns[at].justify, no_wrap=True)
    drawn.add_column(columns[-1].title, no_wrap=True, max_width=left)
    for row in cells[1:]:
        drawn.add_row(*(Text(row[at]) for at in (*widths, -1)))
    _print(console, drawn)


def tree(root: Branch) -> None:
    def grown(branch: Branch) -> Tree:
        label = Text(line(branch.label), branch.style, overflow="fold")
        if branch.detail:
            label = Text.assemble(label, "  ", (line(branch.detail), "dim"), overflow="fold")
        drawn = Tree(label, guide_style="dim")
        drawn.children = [grown(each) for each in branch.branches]
        return drawn

    _print(_console(), grown(root))


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of how much is done, and of how much. It draws only on a terminal."""
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _console() -> Console:
    return Console() if sys.stdout.isatty() else Console(width=_UNWRAPPED, force_terminal=False)


def _print(console: Console, drawn: RenderableType) -> None:
    with console.capture() as captured:
        console.print(drawn)
    output.write(captured.get())
