"""The installed `shirube` program, on pipes or on a real terminal."""

import contextlib
import io
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pexpect

PROGRAM = str(Path(sysconfig.get_path("scripts"), "shirube"))
PATIENCE = 90
# What the command itself may send to a terminal: colours, and readline's paste mode.
OWN_ESCAPES = re.compile(r"\x1b\[[\d;]*m|\x1b\[\?2004[hl]\r?")


def shirube(*words, stdin=b"", code=0, **variables):
    """Run a command with pipes for its three streams, and check how it exits."""
    done = subprocess.run(
        [PROGRAM, *words],
        input=stdin,
        capture_output=True,
        env=os.environ | variables,
        timeout=PATIENCE,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr or "SHIRUBE_TRACEBACK" in variables
    return done


def refusal(*words, code=2, **options):
    """The one line with which a command fails."""
    done = shirube(*words, code=code, **options)
    [line] = done.stderr.splitlines()
    assert line.startswith("Error: ") and not done.stdout
    return line


@contextlib.contextmanager
def started(*words, **variables):
    """A command that is left running. It does not outlast the block."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | variables
    with subprocess.Popen([PROGRAM, *words], text=True, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal(pexpect.spawn):
    """A shell command on a real terminal. `shirube` in it is the program under test."""

    def __init__(self, command, columns=100):
        environment = os.environ | {"PATH": f"{Path(PROGRAM).parent}:{os.environ['PATH']}"}
        super().__init__(
            "/bin/sh",
            ["-c", command if "|" in command else f"exec {command}"],
            env=environment,
            encoding="utf-8",
            timeout=PATIENCE,
            dimensions=(40, columns),
        )
        self.logfile_read = self._seen = io.StringIO()

    @property
    def shown(self):
        return OWN_ESCAPES.sub("", self._seen.getvalue()).replace("\r\n", "\n")

    def say(self, text):
        """Type a line at the chat's prompt."""
        self.expect_exact("> ")
        self.sendline(text)

    def finish(self, code=0):
        self.expect(pexpect.EOF)
        self.close()
        assert self.exitstatus == code and "Traceback" not in self.shown, self.shown
        return self.shown


def on_terminal(command, code=0, columns=100):
    with Terminal(command, columns) as terminal:
        return terminal.finish(code)


def assert_inert(text):
    """`text` shows `shop.NASTY`, and no part of it has taken effect."""
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", text), repr(text)
    assert "[bold red]x[/oops] :smile:" in text


def refunds():
    file = Path("refunds.txt")
    return file.read_text(encoding="utf-8").splitlines() if file.exists() else []
