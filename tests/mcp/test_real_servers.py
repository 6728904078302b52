"""The client against the protocol's own reference servers, over stdio."""

import json

from shirube import Agent, Image, McpServer
from shirube.testing import call
from tests.mcp.peers import agent_calling, node_script, outcomes
from tests.support.vendor import FORMATS, Call, FakeVendor

PNG = b"\x89PNG\r\n\x1a\n" + bytes(3_000_000)


def real(name, *args, **options):
    node, script = node_script(f"@modelcontextprotocol/server-{name}")
    return McpServer(name, command=node, args=[script, *args], **options)


async def test_server_everything():
    agent, provider = agent_calling(
        call("everything__echo", message="héllo"),
        call("everything__get-sum", a=2, b=3),
        call("everything__get-tiny-image"),
        call("everything__get-structured-content", location="Chicago"),
        call("everything__get-resource-links", count=1),
        call("everything__get-sum", a="two", b=3),
        mcp=[real("everything", "stdio")],
    )
    async with agent:
        await agent.run("Go.")
    request = provider.requests[-1]
    echo, total, image, weather, links, slip = (m for m in request.messages if m.role == "tool")
    assert echo.text == "Echo: héllo"
    assert "is 5" in total.text
    assert [part.data[:4] for part in image.content if isinstance(part, Image)] == [b"\x89PNG"]
    assert json.loads(weather.text).keys() == {"temperature", "conditions", "humidity"}
    assert "](demo://" in links.text
    assert "Invalid arguments. a: must meet" in slip.text
    # It can only be run as a task, so every call would fail.
    assert "everything__simulate-research-query" not in [each.name for each in request.tools]


async def test_server_filesystem(tmp_path):
    folder, note = tmp_path / "allowed", str(tmp_path / "allowed/note.txt")
    folder.mkdir()
    (folder / "big.png").write_bytes(PNG)
    (tmp_path / "outside.txt").write_text("private")
    agent, provider = agent_calling(
        call("filesystem__write_file", path=note, content="one\ntwo"),
        call("filesystem__read_text_file", path=note, head=None),
        call("filesystem__read_text_file", path=str(tmp_path / "outside.txt")),
        call("filesystem__read_media_file", path=str(folder / "big.png")),
        mcp=[real("filesystem", folder)],
    )
    await agent.run("Go.")
    _, read, outside, picture = (m for m in provider.requests[-1].messages if m.role == "tool")
    assert read.text == "one\ntwo"
    assert "Access denied" in json.loads(outside.text)["error"]
    assert list(picture.content) == [Image(PNG)]


async def test_every_vendor_accepts_the_real_schemas_and_an_image(tmp_path):
    servers = [real("everything", "stdio"), real("filesystem", tmp_path)]
    with FakeVendor() as vendor:
        for format in FORMATS:
            vendor.script(Call("everything__get-tiny-image", {}), "A logo.")
            result = await Agent("a", provider=vendor.provider(format), mcp=servers).run("Go.")
            statuses = [event.status for event in result.events if event.type == "tool.completed"]
            assert (result.output, statuses, vendor.rejected) == ("A logo.", ["ok"], [])


async def test_the_filesystem_is_not_written_without_approval(tmp_path):
    events = await outcomes(
        call("filesystem__write_file", path=str(tmp_path / "note.txt"), content="x"),
        call("filesystem__list_directory", path=str(tmp_path)),
        mcp=[real("filesystem", tmp_path, require_approval=["write_*"])],
    )
    assert [event.status for event in events] == ["denied", "ok"]
    assert not list(tmp_path.iterdir())
