"""`shirube new`, from this clone and from a wheel."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.cli.program import refusal, shirube
from tests.support import needs

EXAMPLE = needs.ROOT / "examples/support"


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def python(*words, cwd, **variables):
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


def test_a_wheel_writes_the_example_without_its_store_and_the_tests_pass(tmp_path):
    pytest.importorskip("hatchling")
    clone, site = tmp_path / "clone", tmp_path / "site"
    for name in ("src", "examples/support"):
        shutil.copytree(needs.ROOT / name, clone / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(needs.ROOT / name, clone)
    (clone / "examples/support/desk.db.key").write_text("Left by make desk.")
    python("-m", "hatchling", "build", "--target", "wheel", cwd=clone)
    with zipfile.ZipFile(next(clone.glob("dist/*.whl"))) as wheel:
        assert not [name for name in wheel.namelist() if ".db" in name]
        wheel.extractall(site)

    python("-m", "shirube", "new", "my desk", cwd=tmp_path, PYTHONPATH=str(site))
    shirube("new", str(tmp_path / "from-clone"))
    written = files(tmp_path / "my desk")
    assert written == files(tmp_path / "from-clone")
    assert {".gitignore", "agent.py", "help/returns.md"} <= set(written)
    assert all(text == (EXAMPLE / name).read_bytes() for name, text in written.items())
    alone = {"PYTHONPATH": str(site), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert " passed" in python("-m", "pytest", cwd=tmp_path / "my desk", **alone)


def test_a_folder_with_only_a_repository_and_an_environment_is_used():
    for name in (".git", ".venv"):
        Path("desk", name).mkdir(parents=True)
    shirube("new", "desk")
    assert Path("desk/agent.py").is_file()


def test_nothing_is_overwritten(folder):
    before = files(folder)
    for name in (".", "shop.py"):
        assert "not an empty folder" in refusal("new", name)
    assert "Cannot write shop.py/desk" in refusal("new", "shop.py/desk", code=1)
    assert files(folder) == before
