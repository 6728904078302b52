"""The list of commands, and the one place where a failure becomes a line and an exit code."""

import signal
import sys
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from shirube.cli import (
    approvals,
    check,
    decide,
    dev,
    escalations,
    knowledge,
    new,
    output,
    runs,
    servers,
    store,
    talk,
    users,
)
from shirube.cli import eval as evals
from shirube.cli.failures import Exit, report


class _HelpsByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args or ["--help"])


class _ListsByDefault(TyperGroup):
    """`shirube runs desk.py` is short for `shirube runs list desk.py`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # A bare word cannot name an agent, so treat it as a command: a typo gets a suggestion.
        named = args and (
            args[0].isidentifier() or args[0] in (*self.commands, *ctx.help_option_names)
        )
        return super().parse_args(ctx, args if named else ["list", *args])


app = typer.Typer(
    cls=_HelpsByDefault,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Plain help needs no import of rich.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(new.new)
app.command()(dev.dev)
app.command()(talk.run)
app.command()(talk.chat)
app.command()(check.check)
app.command()(decide.decide)
app.command()(servers.studio)
app.command()(servers.serve)
app.add_typer(evals.app, name="eval", cls=evals.RunsByDefault)
app.add_typer(runs.app, name="runs", cls=_ListsByDefault)
app.add_typer(approvals.app, name="approvals", cls=_ListsByDefault)
app.add_typer(escalations.app, name="escalations", cls=_ListsByDefault)
app.add_typer(knowledge.app, name="knowledge", cls=_HelpsByDefault)
app.add_typer(users.app, name="users", cls=_HelpsByDefault)
app.add_typer(store.app, name="store", cls=_HelpsByDefault)
app.add_typer(servers.mcp_app, name="mcp", cls=_HelpsByDefault)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.write(f"shirube {version('shirube-ai')}\n")
        raise typer.Exit


@app.callback()
def _shirube(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Run, inspect and serve Shirube agents.

    \b
    AGENT is file.py, file.py:name or module:name. The name is that of an Agent,
    or of a function that returns one. Start with:
      shirube new my-desk
    """


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit."""
    output.set_up()
    try:
        code = app(prog_name="shirube", standalone_mode=False, windows_expand_args=False)
    except (KeyboardInterrupt, typer.Abort):
        code = Exit.INTERRUPTED
    except Exception as error:
        code = report(error)
    # Python waits for a sync tool that is still running. Ctrl-C must end that without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(int(code or Exit.DONE))
