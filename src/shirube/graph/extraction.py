"""Turns a batch of texts into findings: by model, by rules, or by the user's own function."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from typing import Any

from shirube._concurrency import settle
from shirube.errors import ConfigError, ModelError
from shirube.graph import recall
from shirube.graph.findings import checked
from shirube.graph.telemetry import GraphTelemetry
from shirube.graph.values import Finding
from shirube.model.chain import FallbackChain
from shirube.store.graph import UserGraph
from shirube.traces import Trace

BATCH_TURNS = 20
BATCH_CHARS = 12_000

Outcome = list[Finding] | Exception
"""What came of one turn."""

# Asking again would not help with these, though the model is there.
_UNUSABLE = frozenset({"refusal", "truncated", "context_overflow"})


async def by_function(function: Callable[[str], Any], texts: Sequence[str]) -> list[Outcome]:
    """Call `function` on each text. One that fails does not fail the others."""
    outcomes: list[Outcome] = []
    for text in texts:
        try:
            if inspect.iscoroutinefunction(function):
                items = await function(text)
            else:
                items = await settle(await _in_thread(function, text))
            outcomes.append([*filter(None, map(checked, items or ()))])
        except Exception as error:
            outcomes.append(error)
    return outcomes


async def by_rules(texts: Sequence[str], single_valued: Collection[str]) -> list[Outcome]:
    """Apply the rules, off the loop that MCP connections share."""
    outcomes: list[Outcome] = await _in_thread(
        lambda: [_apply_rules(text, single_valued) for text in texts]
    )
    return outcomes


async def by_model(
    models: FallbackChain,
    graph: UserGraph,
    texts: Sequence[str],
    single_valued: Collection[str],
    telemetry: GraphTelemetry,
    trace: Trace,
) -> list[Outcome]:
    """Ask the model once. The rules take over if its reply is unusable, but not if it is down."""
    from shirube.graph import prompting

    shown = [text[:BATCH_CHARS] for text in texts]
    question = prompting.question(shown, await recall.relevant(graph, "\n".join(shown)))
    try:
        reply = await models.ask(prompting.INSTRUCTIONS, question, prompting.output().schema)
        telemetry.count(model_calls=1, usage=reply.usage)
        trace.data.update(
            input_tokens=reply.usage.input_tokens, output_tokens=reply.usage.output_tokens
        )
        found = prompting.read_answer(reply.text, shown)
    except (ValueError, ConfigError, ModelError) as error:
        if isinstance(error, ModelError) and error.kind not in _UNUSABLE:
            raise
        trace.data["extractor"] = "rules"
        trace.error = telemetry.problem(
            "The model was of no use, so the rules read its batch", error, fallbacks=1
        )
        return await by_rules(texts, single_valued)
    outcomes: list[Outcome] = []
    for text, findings in zip(texts, found, strict=True):
        # A turn too long for one call is a batch of its own, and the rules read all of it.
        is_long = len(text) > BATCH_CHARS
        extra = await _in_thread(_apply_rules, text, single_valued) if is_long else []
        outcomes.append([*filter(None, map(checked, findings)), *extra])
    return outcomes


def _apply_rules(text: str, single_valued: Collection[str]) -> list[Finding]:
    from shirube.graph.rules import extract

    return [*filter(None, map(checked, extract(text, single_valued)))]


async def _in_thread(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function in a daemon thread. A pool's thread would hold up the process's exit."""
    result: Future[Any] = Future()

    def call() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(function(*args))
            except StopIteration:  # No future can carry this one.
                result.set_exception(RuntimeError("the extractor raised StopIteration"))
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=call, name="shirube-graph", daemon=True).start()
    return await asyncio.wrap_future(result)
