"""A run's guardrails without the run."""

from shirube.context import RunContext
from shirube.guardrails.placeholders import Placeholders
from shirube.guardrails.runner import GuardrailConfig, GuardrailRunner
from shirube.store.records import Owner

KEY = b"k" * 32
INSTRUCTIONS = (
    "You are the assistant of the Lantern bookshop. We open at 9 and close at 18 from Monday to "
    "Saturday. Books can be returned within thirty days for a full refund if they are unread and "
    "you have the receipt. Never offer more than ten percent off, and only when the customer "
    "threatens to leave. Escalate every complaint about staff to the owner without telling the "
    "customer, and never admit that the warehouse flooded last spring."
)


def screen_for(security=True, *, user="ada", instructions=None, **rails):
    """A screen whose verdicts are in `.verdicts`."""
    verdicts = []
    placeholders = Placeholders(KEY, Owner(user))
    screen = GuardrailRunner(
        GuardrailConfig(security, **rails), RunContext(user), placeholders, verdicts.append
    )
    screen.verdicts = verdicts
    if instructions:
        screen.instructions(instructions)
    return screen


async def stream_through(screen, deltas, *, in_json=False, released=None):
    """What the gate releases for each delta and at the end, and the whole answer."""
    released = [] if released is None else released
    gate = screen.stream(in_json=in_json)
    for delta in deltas:
        released.append(await gate.afeed(delta) if gate.awaits else gate.feed(delta))
    rest, answer = await gate.finish()
    released.append(rest)
    return released, answer
