"""Folds a Chat Completions stream, in any server's dialect, into a plain completion."""

import itertools
import json
from typing import Any

from shirube.providers.encoding import Json, dumps, loads
from shirube.providers.reasoning_tags import AnswerFilter
from shirube.providers.wire import Outgoing

_MOST_REPEATS = 8


def text_in(content: Any) -> str:
    """The text of a message's content, which a few servers send as a list of parts."""
    if not content or isinstance(content, str):
        return content or ""
    return "".join(part["text"] for part in content if part["type"] == "text")


def has_reasoning(message: Json) -> bool:
    """Whether the server gives reasoning in a field of its own, in a message or a delta."""
    return bool(message.get("reasoning_content") or message.get("reasoning"))


class Events:
    """Folds chunks into a completion."""

    def __init__(self, sent: Outgoing) -> None:
        self.ended = False
        traits, learned = sent.target.traits, sent.target.reasons_untagged
        untagged = traits.reasons_untagged if learned is None else learned
        self._answer = AnswerFilter(sent.request.instructions, untagged=untagged)
        # Prose where JSON was asked for may be reasoning, if the model is an open one.
        self._suspects_prose = bool(sent.request.output) and not (traits.openai or traits.claude)
        self._last: Json = {}
        self._error: Json | None = None
        self._usage: Json | None = None
        self._reason: str | None = None
        self._text: list[str] = []
        self._other: list[Json] = []

    def feed(self, data: bytes) -> str | None:
        """Take one event's data, and return any text that it adds to the answer."""
        if data == b"[DONE]":
            self.ended = True
            return None
        chunk = loads(data)
        if chunk.get("error"):
            self._error, self.ended = chunk, True
            return None
        if usage := chunk.get("usage") or ("x_groq" in chunk and chunk["x_groq"].get("usage")):
            self._usage = usage  # Counts are cumulative wherever they repeat.
        if not (choices := chunk.get("choices")):
            return None
        self._last, choice = chunk, choices[0]
        self._reason = choice.get("finish_reason") or self._reason
        delta = choice.get("delta") or {}
        text: str | None = delta.pop("content", None)
        if delta:
            self._other.append(delta)
            if self._answer.untagged and has_reasoning(delta):
                self._answer.untagged = False
        if not text:
            return None
        text = text if isinstance(text, str) else text_in(text)
        self._text.append(text)
        if self._suspects_prose and text.strip():
            self._answer.untagged |= text.lstrip()[0] not in "{[`"
            self._suspects_prose = False
        return self._answer.feed(text)

    def body(self) -> Json | None:
        """The completion or the error, or `None` if the stream stopped short of either."""
        # Some servers send no `[DONE]`.
        if self._error or not (self.ended or self._reason):
            return self._error
        if not self._last:
            raise ValueError("the stream held no reply")
        message: Json = {"content": "".join(self._text)}
        for name in ("refusal", "reasoning_content", "reasoning"):
            pieces = (delta.get(name) for delta in self._other)
            message[name] = "".join(piece for piece in pieces if isinstance(piece, str))
        message["tool_calls"] = _join_calls(self._pieces("tool_calls"))
        message["reasoning_details"] = _join_details(self._pieces("reasoning_details"))
        extras = (delta.get("extra_content") for delta in reversed(self._other))
        message["extra_content"] = next(filter(None, extras), None)
        choice = {"message": message, "finish_reason": self._reason}
        return self._last | {"choices": [choice], "usage": self._usage}

    def _pieces(self, name: str) -> list[Json]:
        return [piece for delta in self._other for piece in delta.get(name) or ()]


def _join_calls(pieces: list[Json]) -> list[Json]:
    calls: list[Json] = []
    by_index: dict[int | None, Json] = {}
    by_id: dict[tuple[int | None, str], Json] = {}
    for piece in pieces:
        index, call_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        call = by_index.get(index)
        # Some servers put every call at index 0. Then a new id, or failing that a name after
        # whole arguments, starts the next call.
        if call and call_id and call["id"] and call_id != call["id"]:
            call = by_id.get((index, call_id)) or (None if function.get("name") else call)
        elif call and not call_id and function.get("name") and _is_whole(call["pieces"]):
            call = None if function.get("arguments") and not _restates(function, call) else call
        if call is None:
            call = by_id[index, call_id or ""] = {"id": None, "function": {}, "pieces": []}
            calls.append(call)
        by_index[index] = call
        call["id"] = call["id"] or call_id
        call["extra_content"] = piece.get("extra_content") or call.get("extra_content")
        call["function"]["name"] = call["function"].get("name") or function.get("name")
        if arguments := function.get("arguments"):
            call["pieces"].append(
                arguments if type(arguments) is str else dumps(arguments).decode()
            )
    for call in calls:
        call["function"]["arguments"] = _join_arguments(call["pieces"])
    return calls


def _restates(function: Json, call: Json) -> bool:
    """Whether a piece with no id gives the call's arguments again, or in place of `{}`."""
    if function["name"] != call["function"]["name"]:
        return False
    return _join_arguments(call["pieces"]) in ("{}", function["arguments"])


def _join_arguments(pieces: list[str]) -> str:
    """Most servers send fragments. Some send `{}` first, all so far each time, or all again."""
    if len(pieces) < 2 or _is_whole(pieces):
        return "".join(pieces)
    pieces = pieces[1:] if pieces[0].strip() == "{}" else pieces
    if all(later.startswith(earlier) for earlier, later in itertools.pairwise(pieces)):
        return pieces[-1]
    if pieces[-1].startswith("".join(pieces[:-1])) and _is_whole(pieces[-1:]):
        return pieces[-1]
    return _said_once("".join(pieces))


def _said_once(text: str) -> str:
    """The one value that the text repeats. Values that differ are left for the model to mend."""
    decoder, rest = json.JSONDecoder(), text.strip()
    values: dict[str, str] = {}
    for _ in range(_MOST_REPEATS):
        try:
            value, end = decoder.raw_decode(rest)
        except (ValueError, RecursionError):
            break
        if value != {}:
            values[json.dumps(value, sort_keys=True)] = rest[:end]
        rest = rest[end:].lstrip()
    return next(iter(values.values())) if len(values) == 1 and not rest else text


def _is_whole(pieces: list[str]) -> bool:
    try:
        return bool(pieces and pieces[-1].rstrip().endswith("}")) and (
            loads("".join(pieces).encode()) is not None
        )
    except ValueError:
        return False


def _join_details(pieces: list[Json]) -> list[Json]:
    details: list[Json] = []
    for piece in pieces:
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
            piece.get("type", "")
        )
        if field and details and all(details[-1].get(k) == piece.get(k) for k in ("type", "index")):
            text = (details[-1].get(field) or "") + (piece.get(field) or "")
            details[-1] |= {key: value for key, value in piece.items() if value} | {field: text}
        else:
            details.append(piece)
    return details
