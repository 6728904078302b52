"""The vault's secret: where it comes from, and the keys that are derived from it."""

import functools
import hashlib
import hmac
import os
import secrets
from pathlib import Path

from shirube.errors import ConfigError, StoreError
from shirube.store.database import Statement
from shirube.store.workers import Connection

VARIABLE = "SHIRUBE_VAULT_KEY"

READ_CHECK = Statement("SELECT value FROM shirube WHERE name = 'vault_key_check'")
SET_CHECK = "INSERT INTO shirube (name, value) VALUES ('vault_key_check', ?) ON CONFLICT DO NOTHING"
_NONCE_BYTES = 12


class Keys:
    """Separate keys for hashing and for encrypting, and a value to recognise the secret by."""

    def __init__(self, secret: str) -> None:
        root = _utf8(secret)
        if len(root) < 32:
            root = _stretched(root)
        self.hashing = hmac.digest(root, b"hashing", "sha256")
        self.check = hmac.digest(root, b"check", "sha256")[:16].hex()
        self._sealing = hmac.digest(root, b"sealing", "sha256")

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
            raise StoreError(
                "A value in the vault could not be decrypted: it is damaged, or was moved from "
                "another user or store. Restore a backup."
            ) from None
        return plain.decode("utf-8", "surrogatepass")


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def key_file(store_path: str) -> Path:
    """Where a SQLite store's secret is kept when the variable is not set."""
    return Path(f"{Path(store_path).resolve()}.key")


def unlock(connection: Connection, name: str, *, has_file: bool) -> Keys:
    """The keys of the store `name`. The first secret that it is used with is its own for good."""
    secret, source = os.environ.get(VARIABLE, "").strip(), VARIABLE
    if not secret and not has_file:
        raise ConfigError(
            f"The store {name} needs {VARIABLE}, the same in every process, to encrypt personal "
            "data. For a store copied from SQLite, set it to the text of the .key file. For a new "
            "one, make a key with: python -c 'import secrets; print(secrets.token_urlsafe(32))'"
        )
    # Read before the file is: whoever wrote a check had made the file already.
    [check] = connection.read(READ_CHECK)
    if not secret:
        file = key_file(name)
        secret, source = _from_file(file, may_create=not check), str(file)
    keys = Keys(secret)
    if not check:
        _, check = connection.write(Statement(SET_CHECK, (keys.check,)), READ_CHECK, durable=True)
    if check[0][0] != keys.check:
        raise StoreError(
            f"The vault key in {source} is wrong: the store {name} was encrypted with another. "
            f"Set {VARIABLE} to the key that the store was first used with."
        )
    return keys


def _from_file(file: Path, *, may_create: bool) -> str:
    try:
        if may_create and not file.exists():
            _create(file)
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


def _create(file: Path) -> None:
    """A link appears whole or not at all, and fails if another process has made one first."""
    import tempfile

    handle, draft = tempfile.mkstemp(dir=file.parent, prefix=f"{file.name}.")
    try:
        with os.fdopen(handle, "w") as stream:
            stream.write(new_secret() + "\n")
            stream.flush()
            os.fsync(handle)
        os.link(draft, file)
    except FileExistsError:
        pass
    finally:
        Path(draft).unlink()


@functools.lru_cache(1)
def _stretched(secret: bytes) -> bytes:
    """A short secret was chosen by a person, so guessing is made slow."""
    return hashlib.scrypt(secret, salt=b"shirube vault", n=2**14, r=8, p=1)


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
