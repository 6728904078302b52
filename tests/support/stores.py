"""Fresh stores of every kind. Import the fixtures that you need, and theirs, into a conftest."""

import contextlib
import json
import uuid

import pytest

from shirube.store import Store, tenants
from tests.support import needs

VAULT_KEY = "a-vault-key-that-only-the-tests-use"


@contextlib.contextmanager
def postgres_url(service="POSTGRES"):
    """The URL of a schema that does not exist yet. It is dropped afterwards, with its tenants."""
    server = needs.service(service)
    import psycopg

    schema = f"test_{uuid.uuid4().hex}"
    url = f"{server}{'&' if '?' in server else '?'}options=-csearch_path%3D{schema}"
    try:
        yield url
    finally:
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
            for found, label in connection.execute(tenants._SCHEMA_LABELS).fetchall():
                if found == tenants._schema(url, json.loads(label)):
                    connection.execute(f"DROP SCHEMA {found} CASCADE")


@contextlib.contextmanager
def fresh_location(kind, tmp_path, monkeypatch):
    if kind in ("postgres", "pgbouncer"):
        monkeypatch.setenv("SHIRUBE_VAULT_KEY", VAULT_KEY)
        with postgres_url(kind.upper()) as url:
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


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def any_location(request, tmp_path, monkeypatch):
    """As `location`, and also through PgBouncer in transaction mode."""
    with fresh_location(request.param, tmp_path, monkeypatch) as location:
        yield location
