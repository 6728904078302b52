"""Every test starts in a folder that holds `shop.py`."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.cli import shop

_NOT_A_USERS = [
    *("SHIRUBE_STORE", "SHIRUBE_TRACEBACK", "SHIRUBE_MCP_TOKEN", "NO_COLOR", "COLUMNS"),
    *("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, tmp_path_factory, monkeypatch):
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in _NOT_A_USERS:
        monkeypatch.delenv(name, raising=False)
    if sys.dont_write_bytecode:  # Then it is kept out of the source tree.
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("INPUTRC", os.devnull)
    return tmp_path


@pytest.fixture
async def agent(folder):
    """The agent of `shop.py` in this process, to fill the store that a command will read."""
    async with shop.build(folder / "shop.db") as agent:
        yield agent
