"""`shirube store tenants`, `drop-tenant` and `rotate-key`."""

import json

from shirube import Agent
from shirube.sessions import FileSession
from shirube.testing import ScriptedProvider
from tests.cli.program import refusal, shirube
from tests.store.samples import fill, say


async def test_tenants_are_listed_pruned_and_dropped(agent):
    for name in ("Acme Ltd", "\x1b[2J"):
        await fill(agent.store.tenant(name), "ada", "apple")
    lines = shirube("store", "tenants", "shop.py").stdout.splitlines()
    [(odd, _), (_, location)] = (line.split("\t") for line in lines)
    assert odd == r"'\x1b[2J'"
    assert "apple@example.com" in shirube("users", "export", "ada", "--store", location).stdout

    assert "has no tenant 'acme'" in refusal("store", "drop-tenant", "acme", "shop.py", "--yes")
    assert "add --yes" in refusal("store", "drop-tenant", "Acme Ltd", "shop.py")
    shirube("store", "drop-tenant", "Acme Ltd", "shop.py", "--yes")
    assert await agent.store.tenants() == ["\x1b[2J"]
    await say(agent.store.tenant("\x1b[2J"), "Old news", session="idle")
    words = "store", "prune", "shop.py", "--older-than", "0s", "--tenants", "--yes", "--json"
    assert json.loads(shirube(*words).stdout)["messages"] == 1


async def test_a_rotation_covers_an_agents_store_and_its_session_file(agent, folder):
    (folder / "filed.py").write_text(
        "from shirube import Agent\n"
        "from shirube.sessions import FileSession\n"
        "from shirube.testing import ScriptedProvider\n"
        "agent = Agent('a', provider=ScriptedProvider([]), store='shop.db',"
        " session=FileSession('c', 'c.json'))"
    )
    await fill(agent.store, "ada", "apple")
    session = FileSession("c", "c.json")
    async with Agent("a", provider=ScriptedProvider(["Hi."]), session=session) as filed:
        await filed.run("I am bob@example.com", user_id="bob")
        files = [folder / "shop.db.key", folder / "c.json.vault.key"]
        before = {file.read_text() for file in files}
        said = shirube("store", "rotate-key", "filed.py", "--yes").stdout
        assert "2 values" in said and "1 value " in said
        assert not before & {file.read_text() for file in files}
        assert [*(await filed.export("bob"))["vault"].values()] == ["bob@example.com"]
    assert [*(await agent.export("ada"))["vault"].values()] == ["apple@example.com"]
