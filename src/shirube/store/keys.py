"""The vault's secret: where it comes from, and the keys that are derived from it.

A store keeps a record of its secret: a value to recognise it by and, once it has been rotated, the
first secret's hashing key, encrypted. That key never changes, so neither do placeholders.
"""

import contextlib
import functools
import hashlib
import hmac
import os
import secrets
from collections.abc import Callable
from pathlib import Path

from shirube.errors import ConfigError, StoreError
from shirube.store import locations, tenants
from shirube.store.database import Statement
from shirube.store.vault import KeyMismatch
from shirube.store.workers import Connection

VARIABLE = "SHIRUBE_VAULT_KEY"
NEW_VARIABLE = "SHIRUBE_NEW_VAULT_KEY"

READ_CHECK = Statement("SELECT value FROM shirube WHERE name = 'vault_key_check'")
SET_CHECK = "INSERT INTO shirube (name, value) VALUES ('vault_key_check', ?) ON CONFLICT DO NOTHING"
_NONCE_BYTES = 12
_HASHING = "the hashing key"
_MAKE_ONE = "python -c 'import secrets; print(secrets.token_urlsafe(32))'"


class Keys:
    """Separate keys for hashing and for encrypting, and a value to recognise the secret by.

    Attributes:
        record: What the store keeps of them.
    """

    def __init__(self, secret: str) -> None:
        root = _utf8(secret)
        if len(root) < 32:
            root = _stretched(root)
        self.hashing = hmac.digest(root, b"hashing", "sha256")
        self.check = self.record = hmac.digest(root, b"check", "sha256")[:16].hex()
        self._sealing = hmac.digest(root, b"sealing", "sha256")

    def accepts(self, record: str) -> bool:
        """Whether a store's `record` is of this secret."""
        return record.partition(" ")[0] == self.check

    def adopt(self, record: str) -> None:
        """Take the hashing key from a record that this secret accepts."""
        self.record = record
        if wrapped := record.partition(" ")[2]:
            self.hashing = bytes.fromhex(self.unseal(bytes.fromhex(wrapped), _HASHING))

    def successor(self, secret: str) -> "Keys":
        """Keys that encrypt with a new secret, and hash as these do."""
        new = Keys(secret)
        new.adopt(f"{new.check} {new.seal(self.hashing.hex(), _HASHING).hex()}")
        return new

    def seal(self, text: str, bound_to: str) -> bytes:
        """A nonce, then `text` under AES-256-GCM with `bound_to` as associated data."""
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce = os.urandom(_NONCE_BYTES)
        return nonce + AESGCM(self._sealing).encrypt(nonce, _utf8(text), _utf8(bound_to))

    def unseal(self, sealed: bytes, bound_to: str) -> str:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce, rest = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        try:
            plain = AESGCM(self._sealing).decrypt(nonce, rest, _utf8(bound_to))
        except (InvalidTag, ValueError, TypeError):
            raise KeyMismatch(
                "A value in the vault could not be decrypted: it is damaged, or was moved from "
                "another user or store. Restore a backup."
            ) from None
        return plain.decode("utf-8", "surrogatepass")


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def key_file(store_path: str) -> Path:
    """Where the secret of a SQLite store and its tenants is kept when the variable is not set."""
    return Path(f"{tenants.root_file(Path(store_path).resolve())}.key")


def unlock(connection: Connection, location: str) -> Keys:
    """The keys of a store. The first secret that it is used with is its own until a rotation."""
    name = locations.describe(location)
    if locations.is_postgres(location) and not _variable(VARIABLE):
        raise ConfigError(
            f"The store {name} needs {VARIABLE}, the same in every process, to encrypt personal "
            "data. For a store copied from SQLite, set it to the text of the .key file. For a new "
            f"one, make a key with: {_MAKE_ONE}"
        )
    for _ in range(2):  # A rotation may end between the reading of the record and of the files.
        # Read before the file is: whoever wrote a record had made the file already.
        record = _record(connection) or _first_record(connection, location)
        known, source = _secrets(location, may_create=False)
        for keys in map(Keys, known):
            if keys.accepts(record):
                keys.adopt(record)
                return keys
    raise StoreError(
        f"The vault key in {source} is wrong: the store {name} was encrypted with another. Set "
        f"{VARIABLE} to the key that the store was first used with or, if it has been rotated, "
        "to the new one."
    )


def require_record(keys: Keys, error: Callable[[], Exception]) -> Statement:
    """Fails unless the store still uses `keys`. It goes after the writes that depend on that."""
    return Statement(f"{READ_CHECK.sql} AND value = ?", (keys.record,), required=True, error=error)


def replace_record(old: Keys, new: Keys) -> Statement:
    return Statement(
        "UPDATE shirube SET value = ? WHERE name = 'vault_key_check' AND value = ?",
        (new.record, old.record),
        required=True,
        error=lambda: StoreError("Another process is rotating this store's key. Let it finish."),
    )


def next_secret(connection: Connection, location: str) -> str:
    """The secret to rotate to. If the key is in a file, this one is put safely beside it first."""
    current, new = _variable(VARIABLE), _variable(NEW_VARIABLE)
    if current and new in ("", current):
        raise ConfigError(
            f"Set {NEW_VARIABLE} to a new key, and leave the present one in {VARIABLE}. "
            f"Make a key with: {_MAKE_ONE}"
        )
    unlock(connection, location)
    if current:
        return new
    file = _next_file(location)
    secret = _from_file(file, create_with=new or new_secret())
    if new and new != secret:
        raise ConfigError(
            f"A rotation to the key in {file} is unfinished. Unset {NEW_VARIABLE} to finish it."
        )
    return secret


def promote(location: str, secret: str) -> str:
    """End a rotation to `secret`, and say what is left for the operator to do."""
    if _variable(VARIABLE):
        return (
            f"Wherever the store is used, set {VARIABLE} to the new key and unset {NEW_VARIABLE}. "
            "Older backups still need the old key."
        )
    file, next_file = key_file(location), _next_file(location)
    try:
        if next_file.exists() and _from_file(next_file) == secret:
            next_file.replace(file)
    except OSError as error:
        raise StoreError(f"{next_file} could not be renamed ({error}). Rotate again.") from error
    return f"The new key is in {file}. Back it up. Older backups still need the old key."


def _record(connection: Connection) -> str | None:
    [rows] = connection.read(READ_CHECK)
    return rows[0][0] if rows else None


def _first_record(connection: Connection, location: str) -> str:
    if connection.parent:
        record = unlock(connection.parent, location).record
    else:
        record = Keys(_secrets(location, may_create=True)[0][0]).record
    _, [(kept,)] = connection.write(Statement(SET_CHECK, (record,)), READ_CHECK, durable=True)
    return str(kept)


def _secrets(location: str, *, may_create: bool) -> tuple[list[str], str]:
    """The present secret, then any that a rotation leads to; and where they come from."""
    if secret := _variable(VARIABLE):
        return [secret, *filter(None, [_variable(NEW_VARIABLE)])], VARIABLE
    file, upcoming = key_file(location), []
    with contextlib.suppress(StoreError):  # Read first, since it is renamed to the other.
        upcoming.append(_from_file(_next_file(location)))
    return [_from_file(file, new_secret() if may_create else None), *upcoming], str(file)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _next_file(location: str) -> Path:
    return Path(f"{key_file(location)}.new")


def _from_file(file: Path, create_with: str | None = None) -> str:
    try:
        if create_with and not file.exists():
            _create(file, create_with)
        secret = file.read_text("utf-8-sig").strip()
    except FileNotFoundError:
        raise StoreError(
            f"The vault key is missing: there is no {file}, and {VARIABLE} is not set. Put the "
            "file back, or set the variable to the key that the store was first used with."
        ) from None
    except (OSError, UnicodeError) as error:
        raise StoreError(
            f"The vault key {file} could not be made or read ({error}). "
            f"Mend that, or set {VARIABLE}."
        ) from error
    if not secret:
        raise StoreError(f"The vault key {file} is empty. Restore it, or set {VARIABLE}.")
    return secret


def _create(file: Path, secret: str) -> None:
    """A link appears whole or not at all, and fails if another process has made one first."""
    import tempfile

    handle, draft = tempfile.mkstemp(dir=file.parent, prefix=f"{file.name}.")
    try:
        with os.fdopen(handle, "w", encoding="utf-8") as stream:
            stream.write(secret + "\n")
            stream.flush()
            os.fsync(handle)
        os.link(draft, file)
        if os.name == "posix":  # The name must outlast a power cut, as what it encrypts will.
            folder = os.open(file.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except FileExistsError:
        pass
    finally:
        Path(draft).unlink()


@functools.lru_cache(2)
def _stretched(secret: bytes) -> bytes:
    """A short secret was chosen by a person, so guessing is made slow."""
    return hashlib.scrypt(secret, salt=b"shirube vault", n=2**14, r=8, p=1)


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
