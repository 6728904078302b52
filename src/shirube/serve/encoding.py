"""What `/ag-ui`, `/vercel` and `/v1` share: one reading of an answer, which each only encodes.

An answer arrives as the updates of `docs/serving.md`, from a run or from a conversation's feed.
`Relay` works out what they mean, and tells an `Encoder`. There is no I/O here.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from shirube.serve.replies import Citation

Data: TypeAlias = Mapping[str, Any]


class Encoder:
    """Writes an answer in one protocol. What a protocol has no words for, it leaves as it is."""

    def text(self, delta: str) -> None:
        """More of the reply that the model is writing."""

    def reset_text(self) -> None:
        """That reply is void."""

    def end_reply(self) -> None:
        """That reply is whole."""

    def cite(self, citations: Sequence[Citation]) -> None:
        """The markers of the reply that has just ended."""

    def call(self, id: str, name: str, arguments: str) -> None:
        """A tool is called. No other call in the client's thread has this `id`."""

    def result(self, call_id: str, content: str, status: str) -> None:
        """A call's result. After `pending` another may come, in this answer or a later one."""

    def handoff(self, agent: str) -> None:
        """Another agent speaks from here on."""

    def custom(self, name: str, value: object) -> None:
        """Something that no protocol has an event for."""


class Relay:
    """Passes one answer's updates to an encoder.

    Some models reuse their call ids in each reply, so a client never gets one unchecked. And a
    decision's run makes its call afresh, while the client is waiting on the original.

    Args:
        name_call: Given the model's id for a call, returns the id that the client is to know.

    Attributes:
        resumes: Set it to the client's id for the call that the next `tool.started` makes afresh.
    """

    def __init__(self, encoder: Encoder, name_call: Callable[[str], str]) -> None:
        self._encoder, self._name_call = encoder, name_call
        self._names: dict[str, str] = {}
        self.resumes: str | None = None

    def name_of(self, call_id: str) -> str | None:
        """The client's id for the latest call that the model gave this id."""
        return self._names.get(call_id)

    def tell(self, type: str, data: Data) -> None:
        encoder = self._encoder
        match type:
            case "text.streamed":
                encoder.text(data["delta"])
            case "text.reset":
                encoder.reset_text()
            case "model.called":
                encoder.end_reply()
            case "tool.started" if self.resumes:
                self._names[data["call_id"]], self.resumes = self.resumes, None
            case "tool.started":
                name = self._names[data["call_id"]] = self._name_call(data["call_id"])
                encoder.call(name, data["name"], data["arguments"])
            case "tool.completed" if data["call_id"] in self._names:
                encoder.result(self._names[data["call_id"]], data["result"], data["status"])
            case "handoff.started":
                encoder.handoff(data["to_agent"])
            case "guardrail.triggered" | "memory.updated" | "graph.updated":
                encoder.custom(type, data)
            case "run.completed":
                encoder.end_reply()
                if citations := data["result"]["citations"]:
                    encoder.cite(citations)
