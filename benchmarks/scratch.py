"""Stores that last for one benchmark, and an environment with none of the user's keys."""

import contextlib
import os
import tempfile
import uuid
from pathlib import Path

from shirube.store import Store
from shirube.store.database import Statement


def isolate():
    for name in [name for name in os.environ if name.endswith(("_API_KEY", "_BASE_URL"))]:
        del os.environ[name]
    os.environ.update(
        SHIRUBE_VAULT_KEY=uuid.uuid4().hex, NO_PROXY="127.0.0.1", no_proxy="127.0.0.1"
    )


@contextlib.asynccontextmanager
async def fresh_store(postgres):
    if not postgres:
        with tempfile.TemporaryDirectory() as folder:
            async with Store(Path(folder, "store.db")) as store:
                yield store
        return
    schema = f"benchmark_{uuid.uuid4().hex}"
    async with Store(f"{postgres}?options=-csearch_path%3D{schema}") as store:
        try:
            yield store
        finally:
            await store._db.write(Statement(f"DROP SCHEMA {schema} CASCADE"))
