"""The store's contract also holds through a transaction pooler, and for a tenant."""

import pytest

from shirube.store import Store
from tests.support.stores import fresh_location


@pytest.fixture(params=["sqlite", "memory", "postgres", "pgbouncer", "sqlite-tenant"])
async def store(request, tmp_path, monkeypatch):
    kind, _, tenant = request.param.partition("-")
    with fresh_location(kind, tmp_path, monkeypatch) as location:
        async with Store(location) as root:
            yield root.tenant(tenant) if tenant else root


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def location(request, tmp_path, monkeypatch):
    with fresh_location(request.param, tmp_path, monkeypatch) as location:
        yield location
