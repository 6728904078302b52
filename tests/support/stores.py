"""Fresh stores of every kind. Import the fixtures that you need, and theirs, into a conftest."""

import contextlib
import uuid

import pytest

from shirube.store import Store
from tests.support import needs

VAULT_KEY = "a-vault-key-that-only-the-tests-use"


@contextlib.contextmanager
def postgres_url():
    """The URL of a schema that does not exist yet. It is dropped afterwards."""
    server = needs.service("POSTGRES")
    import psycopg

    schema = f"test_{uuid.uuid4().hex}"
    try:
        yield f"{server}{'&' if '?' in server else '?'}options=-csearch_path%3D{schema}"
    finally:
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


@contextlib.contextmanager
def fresh_location(kind, tmp_path, monkeypatch):
    if kind == "postgres":
        monkeypatch.setenv("SHIRUBE_VAULT_KEY", VAULT_KEY)
        with postgres_url() as url:
            yield url
    else:
        yield str(tmp_path / "store.db") if kind == "sqlite" else None


@pytest.fixture(params=["sqlite", "memory", "postgres"])
async def store(request, tmp_path, monkeypatch):
    """An empty store of each kind."""
    with fresh_location(request.param, tmp_path, monkeypatch) as location:
        store = Store(location)
        yield store
        await store.close()


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path, monkeypatch):
    """The path or URL of an empty store that processes can share. They inherit its vault key."""
    with fresh_location(request.param, tmp_path, monkeypatch) as location:
        yield location
