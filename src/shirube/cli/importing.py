"""From `file.py`, `file.py:name` or `module:name` to the user's module, and the thing named."""

import contextlib
import difflib
import functools
import importlib
import importlib.util
import itertools
import re
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from shirube.cli import output
from shirube.cli.failures import located
from shirube.errors import ConfigError
from shirube.store.locations import hide_password

_FORMS = re.compile(
    r"(?P<file>.+\.py)(?::(?P<name>\w+))?|(?P<module>\w+(?:\.\w+)*):(?P<of>\w+)", re.IGNORECASE
)


def is_reference(text: str) -> bool:
    return bool(_FORMS.fullmatch(text))


def module_and_name(reference: str) -> tuple[ModuleType, str | None]:
    form = _FORMS.fullmatch(reference)
    if not form:
        raise ConfigError(
            f"{hide_password(reference)!r} is not of the form file.py, file.py:name or module:name."
        )
    if form["module"]:
        return _import_module(form["module"]), form["of"]
    path = Path(form["file"]).expanduser()
    if not path.is_file():
        others = [str(other) for other in path.parent.glob("*.py") if other.is_file()]
        raise ConfigError(f"There is no file {path}.{_suggestion(str(path), others)}")
    return _import_file(path.resolve()), form["name"]


def attribute(module: ModuleType, name: str) -> object:
    if not hasattr(module, name):
        raise ConfigError(f"{title(module)} has no {name!r}.{_suggestion(name, dir(module))}")
    return getattr(module, name)


def named(reference: str) -> object:
    """What `file.py:name` or `module:name` refers to."""
    module, name = module_and_name(reference)
    if name is None:
        raise ConfigError(f"Say what to take from {reference}, as in {reference}:name.")
    return attribute(module, name)


def title(module: ModuleType) -> str:
    file = Path(getattr(module, "__file__", None) or "")
    return file.name if file.stem not in ("", "__init__") else module.__name__


@contextlib.contextmanager
def users_code(source: str) -> Iterator[None]:
    """Whatever goes wrong inside is a mistake in the user's files, and is reported by its line."""
    with output.prints_aside():
        try:
            yield
        except SystemExit as error:
            advice = "Put what runs as a script under `if __name__ == '__main__':`."
            raise ConfigError(f"{located(error, source)}. {advice}") from error
        except Exception as error:
            raise ConfigError(located(error, source)) from error


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    with users_code(name):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # The module exists, but something that it imports does not.
    raise ConfigError(f"There is no module {name!r}, in this folder or installed.")


@functools.cache
def _import_file(path: Path) -> ModuleType:
    """As `python file.py` would, but not as `__main__`, and within its package if it has one."""
    packages = [*itertools.takewhile(lambda up: (up / "__init__.py").is_file(), path.parents)]
    top = packages[-1] if packages else path
    parts = path.with_suffix("").relative_to(top.parent).parts
    if path.suffix == ".py" and all(map(str.isidentifier, parts)) and not _hides_another(top):
        name = ".".join(parts).removesuffix(".__init__")
        sys.path[:0] = dict.fromkeys([str(top.parent), str(path.parent)])
        if packages or name in sys.modules:
            with users_code(path.name):
                return importlib.import_module(name)
    else:  # A file such as mcp.py or email.py must not take the place of the real module.
        name = "_shirube_" + re.sub(r"\W", "_", str(path))
        sys.path.append(str(path.parent))
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with users_code(path.name):
        loader.exec_module(module)
    return module


def _hides_another(top: Path) -> bool:
    if top.stem == "__main__":
        return True
    spec = importlib.util.find_spec(top.stem)
    return bool(spec and spec.origin and not Path(spec.origin).resolve().is_relative_to(top))


def _suggestion(given: str, known: list[str]) -> str:
    near = difflib.get_close_matches(given, known, n=1, cutoff=0.75)
    return f" Did you mean {near[0]}?" if near else ""
