"""Help, usage errors and exits."""

import re
import subprocess
import sys
from importlib.metadata import version

import typer.main

from shirube.cli.app import app
from tests.cli.program import PROGRAM, refusal, shirube
from tests.support import needs


def commands(group, *path):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, *path, name)
        else:
            yield " ".join((*path, name)), command


def test_help_lists_the_commands_and_loads_nothing_heavy():
    done = shirube(PYTHONPROFILEIMPORTTIME="1")
    for name in ("run", "chat", "decide", "runs", "approvals", "users", "store", "mcp", "studio"):
        assert re.search(rf"^  {name} +\w", done.stdout, re.MULTILINE)
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "typer" in loaded
    heavy = {"aiohttp", "pydantic", "rich", "starlette", "uvicorn", "mcp", "genai_prices"}
    assert not loaded & heavy


def test_every_command_and_option_has_help_and_is_in_the_manual():
    manual = (needs.ROOT / "docs/cli.md").read_text(encoding="utf-8")
    for name, command in commands(typer.main.get_command(app)):
        assert command.help and f"shirube {name.removesuffix(' list')}" in manual
        for parameter in command.params:
            assert parameter.help, (name, parameter.name)
            assert not parameter.opts[0].startswith("--") or parameter.opts[0] in manual


def test_a_group_that_lists_by_default_still_has_its_help():
    assert "shirube runs show last" in shirube("runs", "-h").stdout


def test_a_mistyped_command_is_not_taken_for_an_agent():
    assert "No such command 'shwo'" in refusal("runs", "shwo", "last")


def test_python_can_run_the_package():
    done = subprocess.run([sys.executable, "-m", "shirube", "--version"], capture_output=True)
    assert done.stdout.decode() == f"shirube {version('shirube-ai')}\n"


def test_a_usage_error_is_one_line_that_points_to_the_help():
    line = refusal("run", "shop.py", "--jsn")
    assert "--jsn" in line and line.endswith("See: shirube run --help")


def test_closed_streams_do_not_stop_a_run(folder):
    script = f"exec '{PROGRAM}' run shop.py Hello <&- 2>&-"
    done = subprocess.run(["/bin/sh", "-c", script], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"Echo: Hello\n")
