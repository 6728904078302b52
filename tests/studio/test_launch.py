"""Starting and ending the studio."""

import json
import signal
import socket
import subprocess
import sys
import urllib.request

import pytest
from yarl import URL

from shirube import Agent, ConfigError, StoreError
from shirube.store import Store
from shirube.studio import launch
from shirube.testing import ScriptedProvider

PROGRAM = """
import signal, webbrowser
from shirube import Agent
from shirube.studio import launch
from shirube.testing import Reply, ScriptedProvider

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
webbrowser.open = lambda url: print(url, flush=True)
launch(Agent("slow", provider=ScriptedProvider([Reply("Late.", delay=600)]), store="store.db"))
"""


async def test_it_prints_and_opens_its_address_and_ctrl_c_ends_it_in_mid_turn(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=tmp_path, **pipes) as process:
        try:
            printed, _, opened = (process.stdout.readline() for _ in range(3))
            url = URL(printed.split()[-1])
            assert url == URL(opened.strip()) and url.host == "127.0.0.1"
            turn = urllib.request.Request(
                f"{url.origin()}/api/chat",
                json.dumps({"session_id": "s", "prompt": "Hello"}).encode(),
                {"Authorization": f"Bearer {url.query['token']}"},
            )
            with urllib.request.urlopen(turn) as events:
                assert json.loads(events.readline())["type"] == "run.started"
                process.send_signal(signal.SIGINT)
                _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, errors) == (0, "")
    async with Store(tmp_path / "store.db") as store:
        assert [run.status for run in await store.runs.list()] == ["cancelled"]


@pytest.mark.parametrize("given", [str, Store])
def test_a_missing_store_is_not_created(tmp_path, given):
    with pytest.raises(ConfigError, match="no store at .*typo.db"):
        launch(store=given(tmp_path / "typo.db"), open_browser=False)
    assert not [*tmp_path.iterdir()]


def test_a_file_that_is_no_store_is_refused_and_left_alone(tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("Not a database. " * 20)
    with pytest.raises(StoreError, match="notes.txt"):
        launch(store=file, open_browser=False)
    assert file.read_text() == "Not a database. " * 20


def test_what_to_show_must_be_clear(tmp_path):
    agent = Agent("plain", provider=ScriptedProvider([]))
    for arguments, cause in [
        ({}, "needs an agent"),
        ({"agent": "desk.db"}, "store="),
        ({"agent": agent, "store": tmp_path / "other.db"}, "not both"),
        ({"agent": agent, "port": 70_000}, "port"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            launch(**arguments, open_browser=False)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=f"port {port}"):
            launch(store=Store(), port=port, open_browser=False)


def test_it_needs_no_extra():
    program = "import sys, shirube.studio; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "shirube.serve.conversations" in loaded
    assert not {"starlette", "uvicorn", "ag_ui"} & {*loaded}
