"""From the arguments of a run to a checked request."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from shirube._documents import checked_part, decoded_part
from shirube._options import check_id, refuse_unknown
from shirube.agent.options import RunOptions
from shirube.errors import ConfigError
from shirube.messages import Content, Message
from shirube.runtime.arguments import check_metadata, check_prompt
from shirube.runtime.spec import AgentSpec, RunRequest

_KEYWORDS = dict.fromkeys(RunOptions.__annotations__)
_ROLES = frozenset({"system", "user", "assistant", "tool"})
_CONTENT, _TIME = (str, list, tuple), (type(None), datetime, str)


def request_for(
    spec: AgentSpec, prompt: Content, options: Mapping[str, Any], stream: bool = False
) -> RunRequest:
    checked = check_options(options)
    if checked.get("history") and (checked.get("session_id") or spec.session):
        raise ConfigError(
            "history= cannot be used with a session, which has its own. Drop one of the two."
        )
    stream = stream or options.get("on_event") is not None
    return RunRequest(prompt=check_prompt(prompt), stream=stream, **checked)


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    refuse_unknown("run()", options, _KEYWORDS)
    checked = {name: value for name, value in options.items() if value is not None}
    for name, value in checked.items():
        if name.endswith("_id"):
            check_id(name, value)
        elif name == "approval" and not (value == "defer" or callable(value)):
            raise ConfigError(f'approval must be "defer" or a function, not {value!r}.')
        elif name == "on_event" and not callable(value):
            raise ConfigError("on_event must be a function that takes an event.")
        elif name == "abort_signal" and not hasattr(value, "is_set"):
            raise ConfigError("abort_signal must be an asyncio.Event or a threading.Event.")
        elif name == "finish_tools" and not isinstance(value, bool):
            raise ConfigError("finish_tools must be True or False.")
        elif name == "metadata":
            check_metadata(value)
    if "history" in checked:
        checked["history"] = _history(checked["history"])
    return checked


def _history(history: Any) -> list[Message]:
    if not isinstance(history, list | tuple):
        raise ConfigError("history must be a list of Message, or of dicts with role and content.")
    # A caller sends the same messages again with each turn.
    return [
        each if type(each) is Message and "checked" in each._memo else _checked(each)
        for each in history
    ]


def _checked(given: Any) -> Message:
    try:
        message = given if isinstance(given, Message) else Message.from_dict(given)
    except ValueError as error:
        raise ConfigError(f"history cannot be read: {error}.") from None
    if message.role not in _ROLES:
        raise ConfigError(f"history has the role {message.role!r}. Use one of {sorted(_ROLES)}.")
    if not isinstance(message.content, _CONTENT) or not isinstance(message.created_at, _TIME):
        raise ConfigError(
            "In history, a message's content is text or a list, and its created_at a datetime."
        )
    if isinstance(message.content, str):
        message._memo["checked"] = True
        return message
    # What a run returned can always be passed back, whatever file it accepted or a tool gave it.
    check = decoded_part if message.run_id else checked_part
    parts = [check(part) for part in message.content]
    return message if parts == list(message.content) else replace(message, content=parts)
