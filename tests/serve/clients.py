"""What the tests of the three protocols share."""

import asyncio
import base64
import contextlib
import json
import subprocess
from pathlib import Path

import pytest

from shirube import Knowledge
from tests.support import needs

MODULES = needs.ROOT / "tests/node/node_modules"
PHOTO = bytes(range(256)) * 16_000  # 4 MB, as from a phone.
PHOTO_DATA = base64.b64encode(PHOTO).decode()


@contextlib.asynccontextmanager
async def node_client(script, package, url):
    """Gives a function that sends the script a line of JSON, and returns its reply."""
    node, pipe = needs.program("node"), subprocess.PIPE
    if not (MODULES / package).exists():
        pytest.skip("needs `npm install --ignore-scripts --prefix tests/node`")
    command = [node, Path(__file__).with_name(script), MODULES, url]
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)

    async def exchange(**fields):
        process.stdin.write(f"{json.dumps(fields)}\n".encode())
        async with asyncio.timeout(40):
            return json.loads(await process.stdout.readline())

    try:
        yield exchange
    finally:
        process.kill()
        await process.communicate()


def help_centre(folder):
    """One document, with an address, that answers "How long do returns take?"."""
    (folder / "returns.md").write_text("# Returns\n\nReturns take 30 days.\n")
    return Knowledge(folder, url=lambda source: f"https://shop.example/{source}")
