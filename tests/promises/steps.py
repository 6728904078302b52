"""Draws a step: an operation, alone or with something going wrong in the middle of it."""

import asyncio
import contextlib
import itertools
from unittest import mock

from shirube.conversations import drain
from shirube.errors import AbortError, ModelError, StoreError
from shirube.store.postgres import PostgresConnection
from shirube.store.sqlite import SqliteConnection
from tests.promises import operations as ops
from tests.promises.world import Pause

# Each table gives the weight of an operation.
STARTING_RUNS = {ops.prompt: 10, ops.send: 8, ops.decide: 10, ops.retry: 6, ops.notify: 2}
OTHERS = {ops.plain_prompt: 2, ops.expire: 1, ops.trim: 2, ops.rewind: 2, ops.trespass: 1.5}
OTHERS |= {ops.rename_tool: 1.5, ops.rename_agent: 1, ops.escalate: 0.4, ops.take_over: 0.4}
OTHERS |= {ops.clear: 0.2, ops.delete: 0.2, ops.forget: 0.3, ops.stop: 0.2}
INTERRUPTING = {ops.abort: 5, ops.stop: 4, ops.send: 4, ops.notify: 1, ops.lose_lease: 4}
INTERRUPTING |= {ops.take_over: 3, ops.escalate: 1, ops.rewind: 2}
INTERRUPTING |= {ops.forget: 1, ops.clear: 0.5, ops.delete: 0.5}


async def take_step(world):
    """Returns the customer whose step it was, once all that it started has ended."""
    draw = world.draw
    customer = world.begin_step()
    operation = _pick(world, STARTING_RUNS | OTHERS)
    if customer.escalated and draw.random() < 0.6:
        operation = draw.choice([ops.take_over, ops.reply, ops.hand_back, ops.hand_back])
    world.log.append(f"{world.step}. {customer}: {operation.__name__}")
    trouble = draw.random() if operation in STARTING_RUNS else 1
    world.unknown_outcomes = draw.random() < 0.2
    if trouble < 0.45:
        await _interrupted(world, customer, operation)
    elif trouble < 0.62:
        await _with_failed_writes(world, customer, operation)
    elif trouble < 0.7:
        await _with_a_model_error(world, customer, operation)
    else:
        await operation(world, customer)
    world.pause = None
    await _settle(world, customer)
    return customer


def _pick(world, usual):
    weights = [weight * (world.emphasis[each] + 0.05) for each, weight in usual.items()]
    return world.draw.choices(list(usual), weights)[0]


async def _settle(world, customer):
    await drain()
    await world.doubt_unsaved_effects(customer)
    chat = world.chat(customer)
    await chat.wait()
    await drain()
    await world.doubt_unsaved_effects(customer)
    customer.escalated = (await chat.read(limit=1)).status != "idle"


async def _to_the_end(world, customer, operation):
    await operation(world, customer)
    await drain()


async def _interrupted(world, customer, operation):
    """Hold the run in the model, a tool or memory, and do something else meanwhile."""
    draw = world.draw
    pause = world.pause = Pause(draw.choice(["model", "tool"]), draw.randrange(4))
    if world.remembers and draw.random() < 0.25:
        pause.place, pause.patience = "memory", 100
    first = asyncio.create_task(_to_the_end(world, customer, operation))
    reached = asyncio.create_task(pause.reached.wait())
    await asyncio.wait([first, reached], return_when=asyncio.FIRST_COMPLETED)
    reached.cancel()
    if first.done():
        await first
        return
    world.is_disturbed = True
    other = draw.choices(list(INTERRUPTING), list(INTERRUPTING.values()))[0]
    if pause.place == "memory" and draw.random() < 0.5:
        other = ops.forget
    world.note(f"in the {pause.place}: {other.__name__}")
    second = asyncio.create_task(other(world, customer))
    await asyncio.wait([second], timeout=0.1 if other is ops.rewind else None)  # It waits for runs.
    pause.released.set()
    await second
    ends_runs = other not in (ops.send, ops.notify)
    with contextlib.suppress(*((AbortError, StoreError) if ends_runs else ())):
        await first


async def _with_a_model_error(world, customer, operation):
    world.model_errors = {world.draw.randint(1, 3): world.draw.choice(["auth", "context_overflow"])}
    world.note(f"model errors: {world.model_errors}")
    with contextlib.suppress(ModelError):
        await operation(world, customer)


async def _with_failed_writes(world, customer, operation):
    """One write is lost, or is made and its reply lost, or all are lost as if the process died."""
    kind, at = world.draw.choice(["lost", "unconfirmed", "died"]), world.draw.randrange(6)
    world.note(f"write {at}: {kind}")
    writes, failed, loop = itertools.count(), asyncio.Event(), asyncio.get_running_loop()

    def failing(write):
        def wrapper(connection, *statements, **options):
            number = next(writes)
            if number < at or (number > at and kind != "died"):
                return write(connection, *statements, **options)
            if kind == "unconfirmed":
                write(connection, *statements, **options)
            loop.call_soon_threadsafe(failed.set)
            raise StoreError("The database went away.")

        return wrapper

    world.is_disturbed = True
    with contextlib.ExitStack() as patches:
        for each in (SqliteConnection, PostgresConnection):
            patches.enter_context(mock.patch.object(each, "write", failing(each.write)))
        with contextlib.suppress(StoreError):
            await operation(world, customer)
        waits = [asyncio.create_task(drain()), asyncio.create_task(failed.wait())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        await drain(0.05)
        for task in waits:
            task.cancel()
    await world.pass_time(customer, "sessions", "held_until")
