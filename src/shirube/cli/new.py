"""`shirube new`: writes a project, which is a copy of `examples/support`."""

import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument

from shirube.cli import output
from shirube.errors import ConfigError, ShirubeError

# What using the example in a clone leaves in its folder.
_LEFT_BY_USE = shutil.ignore_patterns("__pycache__", ".*_cache", ".venv", "*.db*")


def new(
    name: Annotated[str, Argument(metavar="NAME", help="The folder to write, new or empty.")],
) -> None:
    """Write a support desk to start from: an agent, help articles, a page, evals and tests."""
    if not name.strip():
        raise ConfigError("Name the project's folder, as in: shirube new my-desk")
    folder = Path(name).expanduser()
    try:
        if folder.exists() and (not folder.is_dir() or any(map(_is_content, folder.iterdir()))):
            raise ConfigError(f"{folder} exists, and is not an empty folder. Choose another name.")
        _copy(_template(), folder)
    except OSError as error:
        raise ShirubeError(f"Cannot write {folder}: {error.strerror}.") from None
    output.note(f"Wrote a support desk in {folder}. Its README.md says what is where. Next:")
    output.note(f"  cd {shlex.quote(str(folder))}")
    if not find_spec("uvicorn"):
        output.note("  pip install 'shirube-ai[serve]'")
    output.note("  shirube dev agent.py --page index.html")


def _is_content(path: Path) -> bool:
    """A project often starts as a folder with a repository or an environment in it."""
    return path.name not in (".git", ".venv", "venv", ".DS_Store")


def _template() -> Path:
    """A wheel has the example beside this file. An editable install reads it from the clone."""
    packaged = Path(__file__).with_name("template")
    return packaged if packaged.is_dir() else Path(__file__).parents[3] / "examples/support"


def _copy(source: Path, target: Path) -> None:
    """Not `copytree`, which would copy the permissions of a read-only install."""
    target.mkdir(parents=True, exist_ok=True)
    names = {path.name for path in source.iterdir()}
    for name in names - _LEFT_BY_USE(source, list(names)):
        (_copy if (source / name).is_dir() else shutil.copyfile)(source / name, target / name)
