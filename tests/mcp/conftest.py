import functools

import pytest

from shirube import mcp
from tests.mcp.peers import Plain


@pytest.fixture(autouse=True)
async def _nothing_left_configured():
    yield
    mcp.configure()
    await mcp.close()


@pytest.fixture
def plain(tmp_path):
    """Makes a `Plain` server from its name, its quirks and the options of `McpServer`."""
    return functools.partial(Plain, tmp_path)
