"""llama.cpp's real server, with a tiny model. Import the `llama` fixture; it gives the base URL."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from tests.support import needs

MODEL = "smollm2"
FIRST_START = 900  # It installs llama.cpp and converts the weights.


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    if running := os.environ.get("SHIRUBE_TEST_LLAMA"):
        yield running.rstrip("/").removesuffix("/v1")
        return
    yield from _serve(needs.shared("tools/local-model"), tmp_path_factory)


@pytest.fixture(scope="module")
def alternating_llama(tmp_path_factory):
    """A server whose chat template refuses two turns in a row from one role."""
    folder = tmp_path_factory.mktemp("alternating")
    # The launcher reads its template from beside itself.
    shutil.copy(Path(__file__).with_name("alternating.jinja"), folder / "chatml-tools.jinja")
    yield from _serve(shutil.copy(needs.shared("tools/local-model"), folder), tmp_path_factory)


def _serve(launcher, tmp_path_factory):
    command = [needs.program("uv"), "run", "--quiet", "--script", launcher]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("llama") / "log"
    greedy = os.environ | {"LLAMA_ARG_TOP_K": "1"}  # For the API that has no temperature.
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, str(port)], stdout=output, stderr=output, env=greedy, start_new_session=True
        )
    try:
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + FIRST_START
        while not _is_ready(url):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield url
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _is_ready(url):
    try:
        with urllib.request.urlopen(f"{url}/health", timeout=5):
            return True
    except OSError:
        return False
