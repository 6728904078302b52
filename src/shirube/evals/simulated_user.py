"""What a simulated user says next. It knows only what a real one would have read."""

import re

from shirube.evals.case import SimulatedUser
from shirube.evals.checks import NotGraded
from shirube.evals.models import Models
from shirube.evals.trial import Said, Trial

_JOB = (
    "You play a customer who is chatting with a company's assistant. Write only the customer's "
    "next message, in a sentence or two. Use only the facts that you are given, and say so if you "
    "are asked for one that you lack. Once your goal is met, or clearly cannot be, write only "
    "[DONE]."
)
_DONE = re.compile(r"\[DONE\]|\A\W*DONE\W*\Z")
_SPEAKERS = {"user": "You", "assistant": "Assistant"}


async def next_message(user: SimulatedUser, trial: Trial, models: Models) -> tuple[str, bool]:
    """The message, which may be empty if it is the last, and whether it is."""
    said = [f"{_SPEAKERS[s.role]}: {s.text}" for s in trial.steps if isinstance(s, Said)]
    parts = [
        f"Your goal: {user.goal}",
        f"Who you are: {user.persona}" if user.persona else "",
        "The chat so far:\n" + "\n".join(said) if said else "",
        f"Write your {'next' if said else 'first'} message.",
    ]
    reply = await models.ask("simulated user", user.model, _JOB, "\n\n".join(filter(None, parts)))
    text, done = _DONE.subn("", reply.strip())
    text = text.removeprefix("You:").strip()
    if not text and not (done and said):
        raise NotGraded("The simulated user had nothing to say.")
    return text, bool(done)
