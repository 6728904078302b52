"""Writes one message of the AI SDK's UI message stream, in version 7. No I/O."""

import json
import mimetypes
import os
from collections.abc import Sequence
from typing import Any

from shirube.approvals import ApprovalRequest
from shirube.serve.encoding import Encoder
from shirube.serve.exchanges import ExchangeResult
from shirube.serve.limiter import Emit
from shirube.serve.replies import Citation

_FINISH_REASONS = {
    "stop": "stop",
    "length": "length",
    "blocked": "content-filter",
    "stopped": "interrupted",
}


class MessageWriter(Encoder):
    """Each model call is a step, except that a step stays open while one of its calls waits.

    That is because `sendAutomaticallyWhen` looks only at a message's last step, and the agent goes
    on to say something, such as "Please confirm", after a call that waits.
    """

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._step: list[dict[str, Any]] = []  # Its chunks, without those of the unfinished text.
        self._step_is_over = False
        self._text_id: str | None = None
        self._deltas: list[str] = []
        self._waiting: dict[str, None] = {}  # The calls that were deferred, in order.

    def start(self, message_id: str | None) -> None:
        self._emit({"type": "start"} | ({"messageId": message_id} if message_id else {}))
        self._emit({"type": "start-step"})

    def text(self, delta: str) -> None:
        if self._text_id is None:
            self._next_step()
            self._text_id = f"text_{os.urandom(6).hex()}"
            self._emit({"type": "text-start", "id": self._text_id})
        self._deltas.append(delta)
        self._emit({"type": "text-delta", "id": self._text_id, "delta": delta})

    def reset_text(self) -> None:
        """The client can only drop a whole step, so the rest of the step is sent again."""
        self._text_id, self._deltas = None, []
        for chunk in ({"type": "reset-step"}, *self._step):
            self._emit(chunk)

    def end_reply(self) -> None:
        if id := self._text_id:
            whole = {"type": "text-delta", "id": id, "delta": "".join(self._deltas)}
            self._step += [{"type": "text-start", "id": id}, whole]
            self._write({"type": "text-end", "id": id})
            self._text_id, self._deltas = None, []

    def cite(self, citations: Sequence[Citation]) -> None:
        for citation in citations:
            if not (passage := citation["passage"]):
                continue
            source: dict[str, Any] = {
                "sourceId": citation["marker"],
                "title": passage["title"] or passage["source"],
                "providerMetadata": {"shirube": citation},
            }
            if passage["url"]:
                self._write({"type": "source-url", "url": passage["url"], **source})
            else:
                media_type = mimetypes.guess_type(passage["source"])[0] or "text/plain"
                file = {"mediaType": media_type, "filename": passage["source"]}
                self._write({"type": "source-document", **file, **source})

    def call(self, id: str, name: str, arguments: str) -> None:
        self.end_reply()
        self._next_step()
        self._write(_input(id, name, _parsed(arguments)))

    def result(self, call_id: str, content: str, status: str) -> None:
        self._step_is_over = True
        self._waiting.pop(call_id, None)
        call = {"toolCallId": call_id}
        if status == "pending":
            self._waiting[call_id] = None
        elif status == "ok":
            self._write({"type": "tool-output-available", **call, "output": _parsed(content)})
        elif status in ("denied", "withdrawn"):
            self._write({"type": "tool-output-denied", **call})
        else:
            self._write({"type": "tool-output-error", **call, "errorText": status})

    def handoff(self, agent: str) -> None:
        self.custom("handoff", {"agent": agent})

    def custom(self, name: str, value: object) -> None:
        self._write({"type": f"data-{name.partition('.')[0]}", "data": value})

    def finish(self, ending: ExchangeResult) -> None:
        """Only now is the client asked for anything, so a replay never has it run a tool twice."""
        self.end_reply()
        requests = {ending.calls.get(request.id): request for request in ending.pending}
        reason = _FINISH_REASONS[ending.reason]
        for call_id in list(self._waiting):
            request = requests.get(call_id)
            if request and request.decider == "user":
                self._ask(call_id, request)
                reason = "tool-calls" if reason == "stop" else reason
            else:  # Left without an output, it would hold up `sendAutomaticallyWhen`.
                self.result(call_id, '{"status": "pending"}', "ok")
        self._emit({"type": "finish-step"})
        metadata = {"status": ending.status, "pending": [it.to_dict() for it in ending.pending]}
        self._emit({"type": "finish", "finishReason": reason, "messageMetadata": metadata})

    def _ask(self, call_id: str, request: ApprovalRequest) -> None:
        call = _input(call_id, request.tool, request.to_dict()["arguments"])
        if request.kind == "external":  # The client sends `toolMetadata` back with the output.
            self._emit(
                call | {"providerExecuted": False, "toolMetadata": {"requestId": request.id}}
            )
            return
        self._emit(call)  # With `tool_details=False`, it had no arguments the first time.
        approval = {"approvalId": request.id, "toolCallId": call_id, "reason": request.reason}
        self._emit({"type": "tool-approval-request", **approval})

    def _next_step(self) -> None:
        if self._step_is_over and self._step and not self._waiting:
            self._emit({"type": "finish-step"})
            self._emit({"type": "start-step"})
            self._step = []
        self._step_is_over = False

    def _write(self, chunk: dict[str, Any]) -> None:
        self._step.append(chunk)
        self._emit(chunk)


def _input(call_id: str, tool: str, arguments: object) -> dict[str, Any]:
    """`providerExecuted` keeps the client's `onToolCall` away from a tool that the server runs."""
    call = {"toolCallId": call_id, "toolName": tool, "input": arguments}
    return {"type": "tool-input-available", **call, "providerExecuted": True}


def _parsed(text: str) -> object:
    """An object or a list as such, and anything else as the text that it is."""
    if not text.startswith(("{", "[")):
        return text
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)  # A browser can parse neither NaN nor Infinity.
    except (ValueError, RecursionError):
        return text
    return value
