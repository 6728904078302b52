"""What is particular to `FileSession`."""

import json
import random
import time

import pytest

from shirube.errors import StoreError
from shirube.sessions import FileSession
from shirube.store.records import Owner, VaultEntry
from tests.store.samples import child, hear, said, texts


@pytest.fixture
async def session(tmp_path):
    session = FileSession("chat", tmp_path / "chat.json")
    await session.append(said("Zoë", "two\nlines"))
    return session


def test_the_file_is_readable_json(session):
    assert '      "content": "Zoë"\n' in session.path.read_text("utf-8")
    document = json.loads(session.path.read_bytes())
    assert (document["format"], document["id"], len(document["messages"])) == (1, "chat", 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
async def test_a_file_saved_on_windows_opens(session, encoding):
    text = session.path.read_text("utf-8")
    session.path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    await session.append(said("more"))
    assert texts(await session.get_history()) == ["Zoë", "two\nlines", "more"]


async def test_a_persons_additions_and_permissions_are_kept(session):
    first = {"role": "user", "content": "hi", "comment": "typed by hand"}
    session.path.write_text(json.dumps({"title": "Mine", "messages": [first]}))
    session.path.chmod(0o640)
    await session.append(said("more"))
    document = json.loads(session.path.read_bytes())
    assert (document["title"], document["messages"][0]) == ("Mine", first)
    assert session.path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b'{"messages": [\n{"role": "us', "cut short.*line 2"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"messages": [],}', "not valid JSON.*line 1"),
        ('{"messages": ["Zoë"]}'.encode("cp1252"), "Save it as UTF-8"),
        (b'{"name": "package"}', "not a session"),
        (b"[]", "not a session"),
        (b'{"format": 2}', "newer release"),
        (b'{"id": "other", "messages": []}', "holds the session 'other'"),
        (b'{"messages": [{"role": "user"}, {"content": "x"}]}', "message 2"),
        (b'{"messages": [{"role": "user"}], "messages": []}', "appears twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_damage_is_reported_and_never_overwritten(session, content, cause):
    session.path.write_bytes(content)
    for attempt in (session.get_history(), session.append(said("more"))):
        with pytest.raises(StoreError, match=cause):
            await attempt
    assert session.path.read_bytes() == content


async def test_a_kill_during_a_save_leaves_a_whole_file(tmp_path):
    body = """
        session = FileSession("chat", sys.argv[1])
        async with session.lock():
            while True:
                await session.append(said("x" * 200_000, "end"))
                print("saved")
    """
    rng = random.Random(4)
    for attempt in range(4):
        path = tmp_path / f"{attempt}.json"
        with child(body, path) as writer:
            assert [hear(writer) for _ in range(3)] == ["saved"] * 3
            time.sleep(rng.uniform(0, 0.02))
        history = await FileSession("chat", path).get_history()
        assert len(history) >= 6
        assert history[-1].text == "end"


async def test_a_full_disk_leaves_the_file_as_it_was(session):
    before = session.path.read_bytes()
    body = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))
        try:
            await FileSession("chat", sys.argv[1]).append(said("x" * 2**22))
        except StoreError as error:
            print(error)
    """
    with child(body, session.path) as writer:
        assert "could not be written" in hear(writer)
    assert session.path.read_bytes() == before
    assert not list(session.path.parent.glob(".*"))


async def test_the_vault_outlasts_the_process_and_clear_erases_it(session):
    owner, entries = Owner("zebedee"), {"p": VaultEntry("ada@example.com", True)}
    await session._vault.save(owner, entries)
    body = """
        print(await FileSession("chat", sys.argv[1])._vault.load(Owner("zebedee"), ["p"]))
    """
    with child(body, session.path) as reader:
        assert "ada@example.com" in hear(reader)
    await session.clear()
    assert await session._vault.load(owner, entries) == {}
    assert not session.path.exists()
    assert not any(b"zebedee" in file.read_bytes() for file in session.path.parent.iterdir())
