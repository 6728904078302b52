"""All that Temporal is ever told about a run."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from shirube._options import import_extra
from shirube.agent import Agent
from shirube.errors import ConfigError

TASK_QUEUE = "shirube"
WORKFLOW = "ShirubeRun"
ACTIVITY = "shirube_run"
ESCALATED = "escalated"  # The type of the error by which the activity says "try again later".


@dataclass(frozen=True)
class RunJob:
    """The workflow's argument, and its activity's. Times are seconds."""

    agent: str
    run_id: str
    max_attempts: int
    heartbeat_timeout: float
    attempt_timeout: float
    tenant: str | None = None


def workflow_id(run_id: str, tenant: str | None = None) -> str:
    """Two tenants may use one run id. No run id can make the root's look like a tenant's."""
    if tenant is None:
        return f"shirube-{run_id}"
    return f"shirube.{hashlib.sha256(json.dumps(tenant).encode()).hexdigest()[:32]}-{run_id}"


def check_agent(agent: Agent[Any]) -> None:
    """Raise unless `agent` can run on Temporal here."""
    import_extra("temporalio", "temporal")
    if not isinstance(agent, Agent):
        raise ConfigError(f"Expected an Agent, not a {type(agent).__name__}.")
    if not agent.store.persistent:
        raise ConfigError(
            f"The agent {agent.name!r} keeps its state in this process's memory, which a worker "
            "cannot read. Give it a store= that the client and every worker share."
        )
