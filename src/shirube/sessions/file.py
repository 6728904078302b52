"""A conversation in a JSON file that people can read and edit.

A small SQLite store beside the file holds its vault, and the lease by which processes take turns.
It is closed after each run, or every idle session would keep threads and open files.
"""

import contextlib
import json
import os
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any

from shirube._concurrency import off_loop
from shirube._options import check_stored_id
from shirube.errors import ConfigError, StoreError
from shirube.messages import Message
from shirube.sessions.protocol import MessageLike, to_append
from shirube.sessions.stored import HeldLease
from shirube.store import erasure
from shirube.store.leases import SessionLease
from shirube.store.locations import expand_home
from shirube.store.store import resolve_store
from shirube.store.vault import Vault

FORMAT = 1
_LEASE = "file"  # Not the id: whoever opens this file must take turns, under whatever id.


class FileSession:
    """A conversation in a JSON file, which is replaced whole at each write.

    Personal data in the file is masked. Unless the agent has a store, the real values are kept
    encrypted in `PATH.vault`, and their key in `PATH.vault.key`.

    Args:
        id: The conversation's name.
        path: The file. It and its folder are created when first needed.
    """

    def __init__(self, id: str, path: str | os.PathLike[str]) -> None:
        self.id = check_stored_id("A session's id", id)
        if not isinstance(path, str | os.PathLike) or not Path(path).name or "\0" in str(path):
            raise ConfigError(f"A FileSession needs the path of a file, not {path!r}.")
        self.path = Path(os.path.realpath(expand_home(path)))
        self._sidecar = resolve_store(f"{self.path}.vault")
        self._held = HeldLease(self._sidecar, None, _LEASE)
        self._draft = self.path.with_name(f".{self.path.name}.draft")

    def __repr__(self) -> str:
        return f"FileSession({self.id!r}, {str(self.path)!r})"

    @property
    def _vault(self) -> Vault:
        """The real values behind the file's placeholders."""
        return self._sidecar._vault

    async def get_history(self) -> list[Message]:
        """Every message, oldest first. Raises `StoreError` if the file is damaged."""
        history: list[Message] = await off_loop(lambda: self._read()[1])
        return history

    async def append(self, messages: Iterable[MessageLike]) -> None:
        """Add messages to the end. A damaged file raises `StoreError`, and is left as it is."""
        added = [message.to_dict() for message in to_append(messages)]

        def extend() -> None:
            document, _ = self._read()
            self._replace({**document, "messages": [*document["messages"], *added]})

        async with self._lease() as lease:
            await lease.while_held(extend)

    async def clear(self) -> None:
        """Delete the file, and erase the values in its vault."""
        async with self._lease() as lease:
            await lease.while_held(self._delete)
            await self._sidecar._db.submit(erasure.empty_vault)

    @contextlib.asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        """Keep other runs, in any process, out of this file for the length of an `async with`."""
        async with self._sidecar, self._held.lock():
            yield

    @contextlib.asynccontextmanager
    async def _lease(self) -> AsyncIterator[SessionLease]:
        async with (
            contextlib.nullcontext() if self._held.locked else self._sidecar,
            self._held.lease() as lease,
        ):
            yield lease

    def _read(self) -> tuple[dict[str, Any], list[Message]]:
        """The file's JSON, with whatever else a person has added to it, and its messages."""
        new = {"format": FORMAT, "id": self.id, "messages": []}
        try:
            if not (content := self.path.read_bytes()):
                raise self._refusal("is empty, so it may have been cut short")
            document = json.loads(content, object_pairs_hook=_without_repeats)
        except FileNotFoundError:
            return new, []
        except OSError as error:
            raise self._refusal(f"could not be read ({error})", "Check the path") from error
        except UnicodeError as error:
            raise self._refusal(f"is not Unicode text ({error})", "Save it as UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise self._refusal(f"is not valid JSON, or is cut short ({error})") from None
        self._check(document)
        messages = []
        for number, item in enumerate(document["messages"], 1):
            try:
                messages.append(Message.from_dict(item))
            except ValueError as error:
                raise self._refusal(f"is damaged at message {number} ({error})") from None
        return {**new, **document}, messages

    def _check(self, document: Any) -> None:
        version = document.get("format", FORMAT) if isinstance(document, dict) else FORMAT
        if isinstance(version, int | float) and version > FORMAT:
            raise self._refusal(f"is from a newer release (format {version})", "Upgrade Shirube")
        if version != FORMAT:
            raise self._refusal(f'has {version!r} as its "format", where {FORMAT} belongs')
        if not isinstance(document, dict) or not isinstance(document.get("messages"), list):
            raise self._refusal('is not a session: it has no list of "messages"', "Check the path")
        if document.get("id", self.id) != self.id:
            raise self._refusal(
                f"holds the session {document['id']!r}, not {self.id!r}",
                "Give each session a file of its own",
            )

    def _replace(self, document: dict[str, Any]) -> None:
        text = json.dumps(document, ensure_ascii=False, indent=2, default=str) + "\n"
        try:
            # Only the lease's holder gets here, so one name serves, and a crash leaves no litter.
            self._draft.unlink(missing_ok=True)
            self._draft.touch(0o600, exist_ok=False)
            with self._draft.open("wb") as draft:
                # A lone surrogate comes out as its JSON escape.
                draft.write(text.encode("utf-8", "backslashreplace"))
                draft.flush()
                os.fsync(draft.fileno())
            with contextlib.suppress(FileNotFoundError):
                self._draft.chmod(self.path.stat().st_mode)
            self._draft.replace(self.path)
        except OSError as error:
            with contextlib.suppress(OSError):
                self._draft.unlink()
            advice = "Check the disk's space and the folder's permissions"
            raise self._refusal(f"could not be written ({error})", advice) from error
        _sync_folder(self.path.parent)

    def _delete(self) -> None:
        try:
            self._draft.unlink(missing_ok=True)
            self.path.unlink(missing_ok=True)
        except OSError as error:
            raise self._refusal(f"could not be deleted ({error})", "Check the path") from error

    def _refusal(
        self, what: str, advice: str = "Mend it, or delete it to start anew"
    ) -> StoreError:
        return StoreError(f"The session file {self.path} {what}. It is unchanged. {advice}.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON lets the last of two equal keys win, and the next write would then lose the first."""
    values = dict(pairs)
    if len(values) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} appears twice in one object")
            seen.add(key)
    return values


def _sync_folder(folder: Path) -> None:
    """Make a rename outlast a power cut, on systems that let a folder be synced."""
    with contextlib.suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
