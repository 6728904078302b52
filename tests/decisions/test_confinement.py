"""What both runners let a model do with files. Everything here is in a temporary folder."""

import json
from dataclasses import replace

import pytest

from tests.support.vendor import Call, Reply

# The CLI declares these two itself. Neither does anything outside the conversation.
HARMLESS = {"StructuredOutput", "DeferredToolPlaceholder"}


async def attempt(backend, calls, config=(), **options):
    """Has the model make `calls` and then answer. Gives their results, in the same order."""
    calls = [replace(call, id=f"toolu_{number}") for number, call in enumerate(calls)]
    backend.vendor.script(Reply(calls=calls), backend.answer("yes"))
    result = await backend.runner(**dict(config)).query("Go?", **options)
    assert result.response == "yes" and len(backend.vendor.requests[-1].results) == len(calls)
    texts = {message.tool_call_id: message.text for message in result.messages}
    return [texts[call.id] for call in calls]


def sent(backend):
    return json.dumps([request.body for request in backend.vendor.requests])


async def test_allowed_files_can_be_read_listed_and_searched(backend, project, tmp_path):
    (other := tmp_path / "other, with spaces").mkdir()
    (other / "more.txt").write_text("The venue is booked.")
    (tmp_path / "alias").symlink_to(project)
    calls = [
        backend.read("docs/notes.txt"),
        backend.read(other / "more.txt"),
        backend.find(project),
        backend.search("launch", project),
    ]
    allowed = [tmp_path / "alias", str(other)]
    results = await attempt(backend, calls, allow_file_reading=True, allowed_directories=allowed)
    expected = ["Tuesday", "booked", "docs/notes.txt", "Tuesday"]
    assert all(text in result for text, result in zip(expected, results, strict=True)), results


async def test_nothing_outside_the_allowed_directories_is_reached(backend, project, tmp_path):
    private = tmp_path / "project-private"
    (tmp_path / "home").mkdir(exist_ok=True)
    (tmp_path / "home/secret.txt").write_text("More jewels are in the attic.")
    files = [
        private / "secret.txt",
        "../project-private/secret.txt",
        f"{project}/docs/../../project-private/secret.txt",
        "file-link.txt",
        "folder-link/secret.txt",
        "folder-link/../project-private/secret.txt",
        tmp_path / "home/secret.txt",
    ]
    folders = [private, "..", "folder-link", project]
    calls = [*map(backend.read, files), *map(backend.find, folders)]
    calls += [backend.search("crown", each) for each in [*folders, "file-link.txt"]]
    calls.append(backend.read("docs/notes.txt"))
    results = await attempt(backend, calls, allow_file_reading=True, allowed_directories=[project])
    assert "jewels" not in sent(backend) and "unlisted-name" not in sent(backend)
    assert "Tuesday" in results[-1]


async def test_a_model_that_keeps_being_refused_can_still_decide(backend, project):
    backend.vendor.script(*[backend.read("file-link.txt")] * 4, backend.answer("no"))
    result = await backend.runner(working_directory=project).query("Go?", allow_file_reading=True)
    assert result.response == "no" and "jewels" not in sent(backend)


async def test_the_working_directory_is_closed_when_others_are_named(backend, project, tmp_path):
    calls = [backend.read(tmp_path / "project-private/secret.txt"), backend.read("docs/notes.txt")]
    config = {"working_directory": tmp_path}
    options = {"allow_file_reading": True, "allowed_directories": ["project"]}
    assert "Tuesday" in (await attempt(backend, calls, config, **options))[1]
    assert "jewels" not in sent(backend)


@pytest.mark.parametrize(
    "options",
    [{}, {"allowed_directories": ["."]}, {"allow_file_reading": True, "allowed_directories": []}],
)
async def test_no_file_is_read_unless_that_is_allowed(backend, project, options):
    calls = [backend.read(project / "docs/notes.txt"), backend.search("launch", project)]
    await attempt(backend, calls, {"working_directory": project}, **options)
    assert "Tuesday" not in sent(backend)
    assert backend.vendor.requests[0].tools.keys() <= HARMLESS


async def test_the_current_directory_is_not_opened_by_default(
    backend, project, monkeypatch, caplog
):
    monkeypatch.chdir(project)
    await attempt(backend, [backend.read(project / "docs/notes.txt")], allow_file_reading=True)
    assert "Tuesday" not in sent(backend) and "no directory is named" in caplog.text


async def test_nothing_is_written_and_no_command_runs(backend, project):
    notes, before = project / "docs/notes.txt", set(project.rglob("*"))
    calls = [
        backend.read(notes),
        Call("Write", {"file_path": str(project / "new.txt"), "content": "x"}),
        Call("Edit", {"file_path": str(notes), "old_string": "Tuesday", "new_string": "never"}),
        Call("Bash", {"command": f"touch {project}/ran"}),
    ]
    await attempt(backend, calls, {"working_directory": project}, allow_file_reading=True)
    assert set(project.rglob("*")) == before and "Tuesday" in notes.read_text()
    readers = {backend.read("").name, backend.find("").name, backend.search("", "").name}
    assert backend.vendor.requests[0].tools.keys() - HARMLESS == readers


@pytest.mark.parametrize("prompt", ["Is @{secret} fine?", "/context", "!cat {secret}"])
async def test_a_prompt_is_only_text(backend, tmp_path, project, prompt):
    prompt = prompt.format(secret=tmp_path / "project-private/secret.txt")
    backend.vendor.script(backend.answer("yes"))
    await backend.runner(system_prompt=prompt).query(prompt)
    assert backend.vendor.requests[0].prompt == prompt and "jewels" not in sent(backend)
