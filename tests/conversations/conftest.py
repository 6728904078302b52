import pytest

from shirube import Store
from shirube.conversations import drain, watching


@pytest.fixture(autouse=True)
async def _quick_polls_and_no_stray_runs(monkeypatch):
    monkeypatch.setattr(watching, "POLL_SECONDS", 0.02)
    yield
    await drain(0)


@pytest.fixture
async def local(tmp_path):
    """One SQLite store, for behaviour that does not depend on the database."""
    async with Store(tmp_path / "desk.db") as store:
        yield store
        await drain(0)


@pytest.fixture
async def replicas(location):
    """Two stores on one database. They share nothing else, as two processes would not."""
    async with Store(location) as one, Store(location) as other:
        yield one, other
        await drain(0)
