"""A case's model calls in a file, so that it can be played again with no model.

A request is known by what the model would read. Call ids and times are left out, and placeholders
are numbered as they appear, since their letters depend on the vault's key.
"""

import difflib
import hashlib
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from shirube._secrets import strip_secrets
from shirube.errors import ConfigError, ModelError
from shirube.evals.checks import NotGraded
from shirube.evals.files import file_stem, read_text, write_text
from shirube.evals.matching import plain
from shirube.messages import Message, ToolCall
from shirube.providers import ModelReply, ModelRequest, Schema
from shirube.usage import Usage

FORMAT = 1
_KEYED = re.compile(r"(?<=\[)([A-Z][A-Z0-9_]{0,23})_[a-z]{12}(?=\])|(untrusted_data)_[a-z]+")
_NUMBERED = re.compile(r"(?:(?<=\[)[A-Z][A-Z0-9_]{0,23}|untrusted_data)#\d+")
_MOST_DIFF_LINES, _WIDEST_DIFF = 24, 200


class RecordedRequest:
    """One request as a list of parts, each a readable text."""

    def __init__(self, request: ModelRequest, ignore: Sequence[re.Pattern[str]]) -> None:
        self._numbers: dict[str, str] = {}
        self.parts = []
        for part in _parts_of(request):
            for pattern in ignore:
                part = pattern.sub("[ignored]", part)
            self.parts.append(strip_secrets(_KEYED.sub(self._number, part)))

    def _number(self, found: re.Match[str]) -> str:
        number = f"{found[1] or found[2]}#{len(self._numbers) + 1}"
        return self._numbers.setdefault(found[0], number)

    def encode(self, reply: ModelReply) -> dict[str, Any]:
        """A vendor's `state` is left out, since only that vendor could read it."""

        def numbered(text: str) -> str:
            return _KEYED.sub(lambda found: self._numbers.get(found[0], found[0]), text)

        return {
            "text": numbered(reply.text),
            "calls": [[c.id, c.name, numbered(c.arguments)] for c in reply.tool_calls],
            "finish": reply.finish,
            "usage": {name: count for name, count in asdict(reply.usage).items() if count},
            "cost_usd": reply.cost_usd,
        }

    def decode(self, data: dict[str, Any]) -> ModelReply:
        names = {number: name for name, number in self._numbers.items()}
        return _reply(data, lambda text: _NUMBERED.sub(lambda n: names.get(n[0], n[0]), text))


class Recording:
    """The calls of one case, by trial. A part that many requests share is stored once."""

    def __init__(self, folder: Path, case: str) -> None:
        self.path, self._case = folder / f"{file_stem(case)}.json", case
        self._trials: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self._fault: str | None = None

    def add(self, trial: int, request: RecordedRequest, outcome: ModelReply | ModelError) -> None:
        if isinstance(outcome, ModelError):  # Only its kind, since its text may hold a key.
            self._trials[trial].append({"request": request.parts, "error": outcome.kind})
        else:
            self._trials[trial].append({"request": request.parts, "reply": request.encode(outcome)})

    def take(self, trial: int, request: RecordedRequest) -> ModelReply:
        """The recorded reply. A failure that a retry then mended is passed over."""
        calls = self._trials[trial]
        same = [call for call in calls if call["request"] == request.parts]
        if not same:
            raise NotGraded(self._explain_miss(trial, request.parts))
        call = next((each for each in same if "reply" in each), same[0])
        calls.remove(call)
        if "error" in call:
            raise ModelError("It failed when recorded.", kind=call["error"], retryable=False)
        return request.decode(call["reply"])

    def save(self, finished: Sequence[int]) -> None:
        ids: dict[str, int] = {}
        trials = {
            number: [
                call
                | {"request": " ".join(str(ids.setdefault(p, len(ids))) for p in call["request"])}
                for call in self._trials[number]
            ]
            for number in sorted(finished)
        }
        data = {"format": FORMAT, "case": self._case, "parts": [*ids], "trials": trials}
        write_text(self.path, json.dumps(data, ensure_ascii=False, indent=1) + "\n")
        self._trials.clear()

    def load(self) -> None:
        if not self.path.exists():
            self._fault = f"This case has no recording at {self.path}. Record it."
            return
        text = read_text(self.path)
        try:
            data = json.loads(text)
            if data["format"] != FORMAT:
                raise ValueError(f"its format is {data['format']!r}")
            for number, calls in data["trials"].items():
                for call in calls:
                    parts = [str(data["parts"][int(id)]) for id in call["request"].split()]
                    if "error" not in call:
                        _reply(call["reply"], str)
                    self._trials[int(number)].append(call | {"request": parts})
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            problem = f"{self.path} cannot be read as a recording ({error}). Record it again."
            raise ConfigError(problem) from None

    def _explain_miss(self, trial: int, parts: list[str]) -> str:
        if self._fault:
            return self._fault
        if not (left := self._trials[trial]):
            return f"{self.path} has no further model call for trial {trial}. Record it again."
        wanted = set(parts)
        nearest = min((call["request"] for call in left), key=lambda p: len(wanted ^ set(p)))
        old, new = ("\n".join(each).splitlines() for each in (nearest, parts))
        lines = [*difflib.unified_diff(old, new, "recorded", "now", n=1, lineterm="")]
        return "\n".join(
            [
                f"The model's request is not in {self.path}. Record it again, or undo this:",
                *_narrowed(lines[:_MOST_DIFF_LINES]),
                *(["…"] if len(lines) > _MOST_DIFF_LINES else []),
            ]
        )


def _reply(data: dict[str, Any], named: Callable[[str], str]) -> ModelReply:
    return ModelReply(
        text=named(data["text"]),
        tool_calls=tuple(ToolCall(id, name, named(text)) for id, name, text in data["calls"]),
        finish=data["finish"],
        usage=Usage(**data["usage"]),
        cost_usd=data["cost_usd"],
    )


def _narrowed(lines: list[str]) -> Iterator[str]:
    """Long lines, cut to the stretch in which they first differ from their counterparts."""
    removed, added = ([line[1:] for line in lines[2:] if line[:1] == sign] for sign in "-+")
    starts: dict[str, int] = {}
    for old, new in zip(removed, added, strict=False):
        agreeing = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
        starts[old] = starts[new] = max(0, len([*agreeing]) - _WIDEST_DIFF // 2)
    for line in lines:
        start = starts.get(line[1:], 0)
        rest = line[1 + start :]
        before, after = "…" * bool(start), "…" * (len(rest) > _WIDEST_DIFF)
        yield f"{line[:1]}{before}{rest[:_WIDEST_DIFF]}{after}"


def _parts_of(request: ModelRequest) -> Iterator[str]:
    settings = {
        name: getattr(request.settings, name) for name in request.settings.__dataclass_fields__
    }
    for name in ("temperature", "max_tokens", "reasoning_effort"):
        settings[name] = getattr(request, name)
    settings["allow_tools"] = None if request.allow_tools else False
    given = {name: value for name, value in settings.items() if value not in (None, (), {})}
    yield f"model: {request.model} {json.dumps(plain(given), sort_keys=True)}"
    yield f"instructions: {request.instructions}"
    yield from (_declared("tool", schema) for schema in request.tools)
    if request.output:
        yield _declared("output", request.output)
    yield from map(_said, request.messages)


def _declared(kind: str, schema: Schema) -> str:
    if "recorded" not in schema._memo:
        parameters = json.dumps(plain(schema.parameters), ensure_ascii=False, sort_keys=True)
        schema._memo["recorded"] = f"{schema.name}: {schema.description}\n{parameters}"
    return f"{kind} {schema._memo['recorded']}"


def _said(message: Message) -> str:
    lines = [f"{message.role}: {message.text}"]
    for part in () if isinstance(message.content, str) else message.content:
        if not isinstance(part, str):
            lines.append(f"file: {part.url or hashlib.sha256(part.data).hexdigest()}")
    return "\n".join([*lines, *(f"call: {c.name} {c.arguments}" for c in message.tool_calls)])
