"""Runs the Claude Agent SDK's real CLI where it can reach nothing but a fake of the Messages API.

The SDK hands the CLI this process's whole environment, so `Sandbox.entered` replaces that with a
made-up one. The CLI and the fake's socket are in a network namespace that has only loopback. Where
the system gives no such namespace, the tests skip.
"""

import importlib.util
import os
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest

from tests.support import needs
from tests.support.vendor import KEY, FakeVendor

# Brings loopback up, hands a listening socket out of the namespace, and stays until told to go.
_KEEPER = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
channel, listener = socket.socket(fileno=0), socket.create_server(("127.0.0.1", 0))
socket.send_fds(channel, [b"."], [listener.fileno()])
channel.recv(1)
"""
_SWITCHED_OFF = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_TELEMETRY",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
)


class Sandbox(ExitStack):
    """`vendor` is the fake, and `cli` the program to give as `cli_path`."""

    def __init__(self, folder):
        super().__init__()
        bundled = Path(importlib.util.find_spec("claude_agent_sdk").origin).with_name("_bundled")
        listener, prefix = self._namespace()
        with mock.patch("socket.create_server", return_value=listener):
            self.vendor = self.enter_context(FakeVendor(strict=False))
        self.cli, self._pids = folder / "claude", folder / "pids"
        self.cli.write_text(
            f"#!/bin/sh\necho $$ >> {shlex.quote(str(self._pids))}\n"
            f'exec {shlex.join([*prefix, str(bundled / "claude")])} "$@"\n'
        )
        self.cli.chmod(0o755)

    @contextmanager
    def entered(self, home):
        self.vendor.reset()
        self._pids.write_text("")
        home.mkdir()
        environment = dict.fromkeys(_SWITCHED_OFF, "1") | {
            "PATH": os.defpath,
            "HOME": str(home),
            "TMPDIR": str(home),
            "CLAUDE_CONFIG_DIR": str(home / ".claude"),
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.vendor.url,
        }
        with mock.patch.dict(os.environ, environment, clear=True):
            yield self

    @property
    def started(self):
        """The process id of each CLI so far."""
        return [int(pid) for pid in self._pids.read_text().split()]

    @property
    def running(self):
        return [pid for pid in self.started if _exists(pid)]

    def _namespace(self):
        unshare, nsenter = needs.program("unshare"), needs.program("nsenter")
        ours, theirs = socket.socketpair()
        with theirs:
            command = [unshare, "--map-root-user", "--net", sys.executable, "-I", "-c", _KEEPER]
            keeper = self.enter_context(subprocess.Popen(command, stdin=theirs, env={}))
        _, sockets, _, _ = socket.recv_fds(self.enter_context(ours), 1, 1)
        if not sockets:
            self.close()
            pytest.skip("needs `unshare --map-root-user --net` to be allowed")
        prefix = [nsenter, f"--target={keeper.pid}", "--user", "--net", "--preserve-credentials"]
        return socket.socket(fileno=sockets[0]), prefix


def _exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
