"""`shirube escalations`: conversations in which a person has been asked for."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from shirube._concurrency import run_blocking
from shirube.cli import loading, options, output
from shirube.cli.text import escaped, line
from shirube.errors import ConfigError
from shirube.store.feed import ESCALATED

if TYPE_CHECKING:
    from shirube.conversations import Conversation, ConversationInfo, TranscriptMessage

app = Typer(
    help="""List, read and answer the conversations that wait for a person.

    \b
      shirube escalations agent.py
      shirube escalations read SESSION agent.py
      shirube escalations reply SESSION "Your refund is on its way." agent.py
      shirube escalations hand-back SESSION agent.py
    """
)

_MOST = 1000

_Session = Annotated[str, Argument(metavar="SESSION", help="As `shirube escalations` lists it.")]
_Whose = Annotated[
    str | None,
    Option("--user", "-u", metavar="ID", help="Whose it is, if several users have that session."),
]
_By = Annotated[str | None, Option(metavar="NAME", help="Who you are. Default: your login name.")]


@app.command("list")
def list_escalations(
    agent: options.AgentName, user: options.OfUser = None, as_json: options.AsJson = False
) -> None:
    """List them, the longest wait first. This is the default, so `list` can be left out."""
    loaded = loading.load_agent(agent)
    loading.existing_store(loaded.store)
    with loading.closing(loaded):
        found = run_blocking(loaded.conversations(user_id=user, status=ESCALATED, limit=_MOST))
    if as_json:
        output.write_json([info.to_dict() for info in found])
    elif found:
        output.write("".join(map(_row, found)))
    else:
        output.note("Nobody is waiting for staff.")


@app.command()
def read(
    session: _Session,
    agent: options.AgentName,
    user: _Whose = None,
    by: _By = None,
    as_json: options.AsJson = False,
) -> None:
    """Print a conversation as its user sees it. The read is put on record."""
    with _escalated(agent, session, user) as chat:
        transcript = run_blocking(chat.read(by=_staff(by), limit=_MOST))
    if as_json:
        output.write_json(transcript.to_dict())
    else:
        output.write("".join(map(_said, transcript.messages)))


@app.command()
def reply(
    session: _Session,
    text: Annotated[str, Argument(metavar="TEXT", help="What to tell the user.")],
    agent: options.AgentName,
    user: _Whose = None,
    by: _By = None,
    force: Annotated[bool, Option("--force", help="Replace a colleague who has it.")] = False,
) -> None:
    """Take a conversation over, if you have not yet, and write to its user."""
    if not text.strip():
        raise ConfigError("TEXT is empty.")
    with _escalated(agent, session, user) as chat:
        run_blocking(chat.take_over(by=_staff(by), force=force, escalated_only=True))
        run_blocking(chat.reply(text, by=_staff(by)))
    output.note("Sent. The agent is silent until you run `shirube escalations hand-back`.")


@app.command()
def hand_back(
    session: _Session,
    agent: options.AgentName,
    user: _Whose = None,
    by: _By = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="For the model alone.")] = None,
) -> None:
    """Give a conversation back to the agent, or call off a request that nobody has taken."""
    with _escalated(agent, session, user) as chat:
        run_blocking(chat.hand_back(by=_staff(by), note=note))
    output.note("The agent has the conversation again.")


@contextlib.contextmanager
def _escalated(agent: str, session: str, user: str | None) -> Iterator["Conversation"]:
    """It starts no run: what the agent has to answer is left to the process that serves it."""
    loaded = loading.load_agent(agent)
    loading.existing_store(loaded.store)
    with loading.closing(loaded):
        queue = run_blocking(loaded.conversations(user_id=user, status=ESCALATED, limit=10**6))
        owners = [info.user_id for info in queue if info.id == session]
        if not owners:
            raise ConfigError(f"{session!r} is not escalated. `shirube escalations` lists what is.")
        if len(owners) > 1:
            raise ConfigError(f"{len(owners)} users have a session {session!r}. Add --user ID.")
        yield loaded.conversation(session, user_id=owners[0], revive=False)


def _staff(by: str | None) -> str:
    if name := by or options.login_name():
        return name
    raise ConfigError("Say who you are, with --by NAME.")


def _row(info: "ConversationInfo") -> str:
    minutes, seconds = divmod(int(info.waited or 0), 60)
    state = f"with {info.staff}" if info.staff else "waiting"
    columns = info.id, info.user_id or "-", state, f"{minutes}m{seconds:02}s", info.reason or "-"
    return "\t".join(map(line, columns)) + "\n"


def _said(message: "TranscriptMessage") -> str:
    """Later lines are indented, so that no message can pass for someone else's."""
    who = f"staff {message.author}" if message.role == "staff" else message.role
    files = [f"[{file['media_type']}]" for file in message.attachments]
    text = escaped(" ".join([message.text, *files]).strip()).replace("\n", "\n  ")
    return f"{line(who)}: {text}\n"
