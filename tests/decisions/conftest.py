"""`backend` is each runner in turn, with a fake vendor behind it and that runner's way to act."""

import pytest

from shirube.decisions import SimpleClaudeRunner, SimpleProviderRunner
from tests.decisions.sandbox import Sandbox
from tests.support.vendor import Call, FakeVendor


class OnProvider:
    def __init__(self, vendor):
        self.vendor = vendor

    def runner(self, choices=("yes", "no"), **config):
        defaults = {"model": "claude-sonnet-5-5", "retry": {"base_delay": 0}}
        provider = self.vendor.provider("anthropic")
        return SimpleProviderRunner(choices, provider=provider, **defaults | config)

    def answer(self, choice):
        return f'{{"value": "{choice}"}}'

    def schema_in(self, request):
        return request.native_schema

    def read(self, path):
        return Call("read_file", {"path": str(path)})

    def find(self, directory):
        return Call("list_files", {"directory": str(directory)})

    def search(self, text, directory):
        return Call("search_files", {"text": text, "directory": str(directory)})

    @property
    def running(self):
        return []


class OnClaude:
    def __init__(self, sandbox):
        self.sandbox, self.vendor = sandbox, sandbox.vendor

    def runner(self, choices=("yes", "no"), **config):
        defaults = {"model": "claude-sonnet-5-5", "cli_path": self.sandbox.cli}
        return SimpleClaudeRunner(choices, **defaults | config)

    def answer(self, choice):
        return Call("StructuredOutput", {"value": choice})

    def schema_in(self, request):
        return request.tools["StructuredOutput"]

    def read(self, path):
        return Call("Read", {"file_path": str(path)})

    def find(self, directory):
        return Call("Glob", {"pattern": "**/*", "path": str(directory)})

    def search(self, text, directory):
        return Call("Grep", {"pattern": text, "path": str(directory), "output_mode": "content"})

    @property
    def running(self):
        return self.sandbox.running


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    pytest.importorskip("claude_agent_sdk")  # Now, so that no query's deadline pays for it.
    with Sandbox(tmp_path_factory.mktemp("sandbox")) as sandbox:
        yield sandbox


@pytest.fixture
def claude(sandbox, tmp_path):
    with sandbox.entered(tmp_path / "home"):
        yield OnClaude(sandbox)
        assert not sandbox.running


@pytest.fixture
def provider():
    with FakeVendor() as vendor:
        yield OnProvider(vendor)
        assert not vendor.rejected


@pytest.fixture(params=["provider", "claude"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def project(tmp_path):
    """A folder to allow. Beside it is one to keep out of, whose name begins the same way."""
    project, private = tmp_path / "project", tmp_path / "project-private"
    (project / "docs").mkdir(parents=True)
    (project / "docs/notes.txt").write_text("The launch is on Tuesday.\n")
    private.mkdir()
    (private / "secret.txt").write_text("The crown jewels are under the stairs.")
    (private / "unlisted-name.txt").touch()
    (project / "file-link.txt").symlink_to(private / "secret.txt")
    (project / "folder-link").symlink_to(private)
    return project
