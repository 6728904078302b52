"""Where a store's tenants are kept: a folder or a schema for each, named by a hash of its name.

So a name is never part of a path or of SQL. It is kept as a label, in a file of the folder or as
the schema's comment, which appears and goes together with the tenant.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shirube.errors import ConfigError, StoreError
from shirube.store import locations
from shirube.store.database import Statement

if TYPE_CHECKING:
    from shirube.store.workers import Connection

MAX_NAME_CHARS = 256

_FOLDER, _DATABASE, _LABEL, _DROPPED = ".tenants", "store.db", "name.json", ".dropped"
_HASH = "[0-9a-f]{32}"
_SCHEMA_LABELS = """
SELECT nspname, description FROM pg_namespace JOIN pg_description
    ON objoid = pg_namespace.oid AND classoid = 'pg_namespace'::regclass
WHERE nspname LIKE 'tenant%'"""


@dataclass(eq=False, slots=True)
class Tenant:
    """What this process knows of a tenant.

    Attributes:
        location: Its path or URL, or `None` if it is in memory.
        exists: Whether it was there at its last use.
        may_create: Whether the program has asked for it by name since its last use. Without this,
            a background worker or a run under way would bring back a tenant that was dropped.
    """

    name: str
    location: str | None
    exists: bool = False
    may_create: bool = False

    def found(self) -> None:
        self.exists, self.may_create = True, False

    def label_to_create(self) -> str:
        """The label to give it, now that it proves to be missing."""
        if not self.may_create:
            raise StoreError(
                f"The tenant {self.name!r} has been dropped. To start an empty one with that name, "
                "call store.tenant() again."
            )
        return json.dumps(self.name)


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME_CHARS:
        raise ConfigError(
            f"A tenant's name is text that is not blank, of at most {MAX_NAME_CHARS} characters, "
            f"not {name!r:.80}."
        )


def locate(root: str | None, name: str) -> str | None:
    """The location of a tenant of the store at `root`."""
    if root is None:
        return None
    if locations.is_postgres(root):
        return locations.with_schema(root, _schema(root, name))
    return str(_folder(root) / _hash(name) / _DATABASE)


def root_file(path: Path) -> Path:
    """The SQLite file of which `path` is a tenant, or else `path`."""
    folder = path.parent.parent
    if path.name == _DATABASE and folder.suffix == _FOLDER and re.match(_HASH, path.parent.name):
        return folder.with_suffix("")
    return path


def is_tenant(location: str) -> bool:
    """Whether `location` is one that `locate` gives."""
    if locations.is_postgres(location):
        return bool(re.fullmatch(f"tenant_{_HASH}", locations.search_path(location)[0]))
    path = Path(location).resolve()
    return root_file(path) != path


def names(connection: Connection, root: str) -> list[str]:
    """The tenants of the store at `root`, in order."""
    if not locations.is_postgres(root):
        return sorted(_names_in(_folder(root)))
    found = []
    for schema, label in connection.read(Statement(_SCHEMA_LABELS))[0]:
        with contextlib.suppress(ValueError):  # Another program's schema and comment.
            if schema == _schema(root, name := json.loads(label)):
                found.append(name)
    return sorted(found)


def create_folder(database: Path, label: str) -> None:
    """Make the folder of a tenant's `database`. It appears whole, and one process's wins."""
    folder = database.parent
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix="."))
    try:
        with (draft / _LABEL).open("w") as file:
            file.write(label)
            file.flush()
            os.fsync(file.fileno())
        (draft / _DATABASE).touch(0o600)
        draft.rename(folder)
    except OSError:
        shutil.rmtree(draft)
        if not database.exists():
            raise


def drop(connection: Connection, location: str) -> bool:
    """Delete the tenant at `location`, given the root's connection. False if there was none."""
    if locations.is_postgres(location):
        schema = locations.search_path(location)[0]
        found, _ = connection.write(
            Statement("SELECT 1 FROM pg_namespace WHERE nspname = ?", (schema,)),
            Statement(f"DROP SCHEMA IF EXISTS {schema} CASCADE"),
        )
        return bool(found)
    folder, existed = Path(location).parent, False
    try:
        # One rename takes the database and its log away together.
        with contextlib.suppress(FileNotFoundError):
            folder.rename(folder.with_name(f".{os.urandom(8).hex()}{_DROPPED}"))
            existed = True
        for dropped in folder.parent.glob(f".*{_DROPPED}"):  # With any that a kill has left.
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(dropped)
    except OSError as error:
        raise StoreError(f"The folder {folder} could not be deleted ({error}).") from error
    return existed


def _names_in(folder: Path) -> list[str]:
    found = []
    for label in folder.glob(f"[!.]*/{_LABEL}"):
        try:
            found.append(json.loads(label.read_bytes()))
        except FileNotFoundError:  # Dropped just now.
            continue
        except (OSError, ValueError) as error:
            raise StoreError(
                f"The name of a tenant could not be read from {label} ({error}). "
                "It must hold that name as a JSON string."
            ) from error
    return found


def _folder(root: str) -> Path:
    return Path(f"{Path(root).resolve()}{_FOLDER}")


def _schema(root: str, name: str) -> str:
    return f"tenant_{_hash([locations.search_path(root)[0], name])}"


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
