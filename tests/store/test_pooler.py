"""Through PgBouncer in transaction mode, where other clients share the server's sessions."""

import asyncio
import contextlib

import pytest

from shirube.store import Store
from shirube.store.database import Statement
from tests.store.samples import say, texts
from tests.support import needs
from tests.support.stores import postgres_url

SETTINGS = (
    "SELECT current_setting('search_path'), current_setting('lock_timeout'),"
    " current_setting('transaction_isolation'),"
    " current_setting('idle_in_transaction_session_timeout')"
)


async def test_other_clients_keep_their_settings():
    import psycopg

    with postgres_url("PGBOUNCER") as url, contextlib.ExitStack() as stack:
        async with Store(url) as store:
            stores = [store, store.tenant("acme")] * 15
            await asyncio.gather(*(say(it, "hi", session=str(n)) for n, it in enumerate(stores)))
            await store.users()
            with psycopg.connect(needs.service("POSTGRES")) as direct:
                untouched = direct.execute(SETTINGS).fetchall()
            for _ in range(8):  # Each stays in its transaction, so they see the whole pool.
                other = stack.enter_context(psycopg.connect(needs.service("PGBOUNCER")))
                assert other.execute(SETTINGS).fetchall() == untouched


@pytest.mark.parametrize(
    "options",
    [
        "-c%20search_path%3D{}",
        "--search-path%3D{},public",
        "-csearch_path=%22{}%22,%5C%20public&application_name=shop",
    ],
)
async def test_a_schema_may_be_named_in_any_way_that_postgres_accepts(options):
    with postgres_url("PGBOUNCER") as url:
        server, schema = url.split("-csearch_path%3D")
        async with Store(server + options.format(schema)) as store, Store(url) as plain:
            await say(store.tenant("acme"), "theirs")
            await say(store, "hi")
            assert texts(await plain.sessions.read("ada", "chat")) == ["hi"]
            assert await plain.tenants() == ["acme"]


async def test_other_options_still_reach_the_server():
    with postgres_url() as url:
        async with Store(f"{url}%20-cwork_mem%3D7MB") as store:
            for each in (store, store.tenant("acme")):
                assert await each._db.read(Statement("SHOW work_mem")) == [[("7MB",)]]
