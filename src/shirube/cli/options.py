"""The arguments, options and defaults that several commands share."""

import getpass
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option


def login_name() -> str | None:
    """The default of `--by`."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


class Approval(StrEnum):
    ASK = "ask"
    DEFER = "defer"
    DENY = "deny"


AgentName = Annotated[str, Argument(metavar="AGENT", help="file.py, file.py:name or module:name.")]
StoreOwner = Annotated[
    str | None, Argument(metavar="AGENT", help="The agent whose store to use, such as agent.py.")
]
StoreLocation = Annotated[
    str | None,
    Option(
        "--store",
        metavar="FILE|URL",
        help="A SQLite file or postgresql:// URL, in place of AGENT. Default: $SHIRUBE_STORE.",
    ),
]
User = Annotated[
    str | None,
    Option("--user", "-u", metavar="ID", help="Whom to serve. Memory and the graph need this."),
]
Session = Annotated[
    str | None, Option("--session", "-s", metavar="ID", help="The conversation to continue.")
]
OfUser = Annotated[str | None, Option("--user", "-u", metavar="ID", help="Only this user's.")]
OfSession = Annotated[
    str | None, Option("--session", "-s", metavar="ID", help="Only this conversation's.")
]
ApprovalMode = Annotated[
    Approval | None,
    Option(
        "--approval",
        help="What to do with a call that needs approval. Default: ask on a terminal; "
        "otherwise defer, or deny if the agent has no store.",
    ),
]
Deps = Annotated[
    str | None,
    Option("--deps", metavar="FILE:NAME", help="ctx.deps, or a function that returns it."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")]
