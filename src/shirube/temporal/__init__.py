"""Background runs on Temporal, which outlive the process that started them and any one worker.

Only ids pass through Temporal. Prompts, results and errors stay in the store, which the client and
the workers must share. It needs the `temporal` extra.
"""

from shirube.temporal.client import RunHandle, get_run, start_run
from shirube.temporal.worker import create_worker

__all__ = ["RunHandle", "create_worker", "get_run", "start_run"]
