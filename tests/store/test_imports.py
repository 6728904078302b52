"""What a program with no store pays for the store's existence."""

import subprocess
import sys

PLAIN_RUN = """
import sys
from shirube import Agent
from shirube.testing import ScriptedProvider

Agent("support", "Be brief.", provider=ScriptedProvider(["Hello."])).run_sync("I'm ada@example.com")
print(*sys.modules)
"""


def test_a_run_with_no_store_loads_no_sql_worker_or_encryption():
    run = subprocess.run([sys.executable, "-c", PLAIN_RUN], capture_output=True, check=True)
    loaded = set(run.stdout.decode().split())
    assert not loaded & {"sqlite3", "psycopg", "cryptography"}
    light = {"store", "locations", "process", "records", "turns", "vault", "memory_vault"}
    assert {name.split(".")[2] for name in loaded if name.startswith("shirube.store.")} <= light
