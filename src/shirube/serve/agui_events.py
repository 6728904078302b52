"""Writes one AG-UI run: keeps its events in the order that clients insist on. No I/O.

Events are plain dicts, since a stream makes one for every word. The tests hold them to the
protocol's own models, and to its client.
"""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from shirube.serve.encoding import Encoder
from shirube.serve.inputs import DecisionBody
from shirube.serve.limiter import Emit
from shirube.serve.replies import Approval, Citation

_ANSWER_SCHEMA = DecisionBody.model_json_schema()


class Writer(Encoder):
    def __init__(
        self, emit: Emit, thread_id: str, run_id: str, earlier: Callable[[], list[dict[str, Any]]]
    ) -> None:
        """`earlier` gives the messages that the client had before this run."""
        self._emit, self._earlier = emit, earlier
        self._ids = {"threadId": thread_id, "runId": run_id}
        self._written: list[dict[str, Any]] = []  # What the client has added to those since.
        self._reply: dict[str, Any] | None = None  # The latest model call's message.
        self._deltas: list[str] | None = None  # Its text, while that is still coming.
        self._step: str | None = None
        self._last_text_id: str | None = None
        self._unanswered: dict[str, None] = {}  # The calls that were deferred, in order.
        self.answered_by_client: set[str] = set()

    def start(self) -> None:
        self._emit({"type": "RUN_STARTED", **self._ids})

    def text(self, delta: str) -> None:
        if not delta:
            return
        if self._deltas is None:
            self._deltas = []
            id = self._last_text_id = self._new_reply()["id"]
            self._emit({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"})
        assert self._reply
        self._deltas.append(delta)
        self._emit({"type": "TEXT_MESSAGE_CONTENT", "messageId": self._reply["id"], "delta": delta})

    def end_reply(self) -> None:
        """A model call is over."""
        if self._deltas is None:
            self._reply = None  # It had no text, so what came before is not its own.
        self._end_text()

    def reset_text(self) -> None:
        """AG-UI cannot take text back, but it can replace the whole list of messages."""
        self._end_text()
        self._written = [each for each in self._written if each is not self._reply]
        self._reply = None
        self._emit({"type": "MESSAGES_SNAPSHOT", "messages": self._earlier() + self._written})

    def cite(self, citations: Sequence[Citation]) -> None:
        self.custom("citations", {"messageId": self._last_text_id, "citations": citations})

    def call(self, id: str, name: str, arguments: str) -> None:
        self._end_text()
        reply = self._reply or self._new_reply()
        function = {"name": name, "arguments": arguments}
        reply.setdefault("toolCalls", []).append(
            {"id": id, "type": "function", "function": function}
        )
        self._emit_call(id, name, arguments, parentMessageId=reply["id"])

    def reveal(self, request: Approval) -> None:
        """Send an external call again, with the arguments that `tool_details=False` left out."""
        self._emit_call(request["call_id"], request["tool"], json.dumps(request["arguments"]))

    def result(self, call_id: str, content: str, status: str) -> None:
        """A deferred call has no result until its interrupt is resumed."""
        self._reply = None
        if status == "pending":
            self._unanswered[call_id] = None
            return
        if call_id in self.answered_by_client:
            return
        id, message = _new_id(), {"role": "tool", "toolCallId": call_id, "content": content}
        self._written.append({"id": id, **message})
        self._emit({"type": "TOOL_CALL_RESULT", "messageId": id, **message})

    def handoff(self, agent: str) -> None:
        self._begin_step(agent)

    def custom(self, name: str, value: object) -> None:
        self._emit({"type": "CUSTOM", "name": name, "value": value})

    def finish(self, waiting: Iterable[Approval]) -> None:
        """Each request's `call_id` must be the client's. An external call gets no result."""
        self._begin_step(None)
        requests = {each["id"]: each for each in waiting}.values()
        interrupts = [_interrupt(each) for each in requests if each["kind"] != "external"]
        external = [each["call_id"] for each in requests if each["kind"] == "external"]
        awaited = {each["call_id"] for each in requests}
        for call_id in self._unanswered:
            if call_id not in awaited:  # Such as a repeat of a call that already waits.
                self.result(call_id, '{"status": "pending"}', "ok")
        outcome: dict[str, Any] = {"type": "success"}
        if interrupts:
            outcome = {"type": "interrupt", "interrupts": interrupts}
        elif external:
            outcome["pendingToolCallIds"] = external
        self._emit({"type": "RUN_FINISHED", **self._ids, "outcome": outcome})

    def _begin_step(self, name: str | None) -> None:
        self._end_text()
        if self._step:
            self._emit({"type": "STEP_FINISHED", "stepName": self._step})
        if name:
            self._emit({"type": "STEP_STARTED", "stepName": name})
        self._step = name

    def _emit_call(self, id: str, name: str, arguments: str, **fields: str) -> None:
        self._emit({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": name, **fields})
        self._emit({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments})
        self._emit({"type": "TOOL_CALL_END", "toolCallId": id})

    def _new_reply(self) -> dict[str, Any]:
        self._reply = {"id": _new_id(), "role": "assistant"}
        self._written.append(self._reply)
        return self._reply

    def _end_text(self) -> None:
        if self._reply and self._deltas is not None:
            self._reply["content"], self._deltas = "".join(self._deltas), None
            self._emit({"type": "TEXT_MESSAGE_END", "messageId": self._reply["id"]})


def _interrupt(approval: Approval) -> dict[str, Any]:
    return {
        "id": approval["id"],
        "reason": "tool_call",
        "message": approval["reason"],
        "toolCallId": approval["call_id"],
        "responseSchema": _ANSWER_SCHEMA,
        "expiresAt": approval["expires_at"],
        "metadata": {
            "tool": approval["tool"],
            "arguments": approval["arguments"],
            "canDecide": approval["can_decide"],
            "kind": approval["kind"],
        },
    }


def _new_id() -> str:
    return f"msg_{os.urandom(12).hex()}"
