"""A Temporal worker for a set of agents."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from shirube._options import check_number
from shirube.agent import Agent
from shirube.context import RunContext
from shirube.errors import ConfigError
from shirube.temporal.job import TASK_QUEUE, check_agent

if TYPE_CHECKING:
    from temporalio.client import Client
    from temporalio.worker import Worker


def create_worker(
    client: "Client",
    agents: Agent[Any] | Iterable[Agent[Any]],
    *,
    deps: Callable[[RunContext], Any] | None = None,
    task_queue: str = TASK_QUEUE,
    max_runs: int = 100,
    drain_timeout: float = 25,
    **options: Any,
) -> "Worker":
    """A worker that does the runs of `agents`. Use it with `async with`, or await its `run()`.

    Args:
        client: A connected Temporal client.
        agents: Those that runs begin with. Every worker on a task queue needs the same ones.
            One on a root store also does its tenants' runs, as `replace(store=)` of itself.
        deps: Given a `RunContext` with the run's ids and metadata, returns `ctx.deps`. It is called
            once for each attempt.
        task_queue: Where `start_run` puts its runs.
        max_runs: How many runs this worker does at once. The rest wait in Temporal.
        drain_timeout: Seconds that runs get at shutdown, before they pass to another worker.
        **options: Further keywords for Temporal's `Worker`.

    Raises:
        ConfigError: An agent has no shared store, or two have the same name.
    """
    by_name: dict[str, Agent[Any]] = {}
    for agent in agents if isinstance(agents, Iterable) else [agents]:
        check_agent(agent)
        if by_name.setdefault(agent.name, agent) is not agent:
            raise ConfigError(f"Two agents are named {agent.name!r}. A run finds its own by name.")
    if not by_name:
        raise ConfigError("A worker needs at least one agent.")
    if not (deps is None or callable(deps)):
        raise ConfigError("deps must be a function that takes a RunContext.")
    check_number("max_runs", max_runs, least=1, whole=True)
    check_number("drain_timeout", drain_timeout)

    from temporalio.worker import Worker

    from shirube.temporal.activity import RunActivity
    from shirube.temporal.workflow import RunWorkflow

    defaults: dict[str, Any] = {
        "max_concurrent_activities": max_runs,
        "graceful_shutdown_timeout": timedelta(seconds=drain_timeout),
        # Left alone, Temporal holds heartbeats back so long that a cancelled run would go on.
        "max_heartbeat_throttle_interval": timedelta(seconds=1),
        # A workflow cached on a worker that has died waits ten seconds for it. This one is short.
        "max_cached_workflows": 0,
    }
    return Worker(
        client,
        task_queue=task_queue,
        workflows=[RunWorkflow, *options.pop("workflows", ())],
        activities=[RunActivity(by_name, deps).run, *options.pop("activities", ())],
        **(defaults | options),
    )
