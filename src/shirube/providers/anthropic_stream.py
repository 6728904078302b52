"""Folds an Anthropic stream into a plain message."""

from collections import defaultdict

from shirube.providers.encoding import Json, loads
from shirube.providers.wire import Outgoing

# For each kind of delta: its field, and the field of the block that it adds to.
_DELTAS = {
    "text_delta": ("text", "text"),
    "input_json_delta": ("partial_json", "input"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
}


class Events:
    """Folds events into a message. A call's input stays text, since it may have been cut off."""

    def __init__(self, sent: Outgoing) -> None:
        self.ended = False
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def feed(self, data: bytes) -> str | None:
        """Take one event's data, and return any text that it adds to the answer."""
        event = {} if data == b"[DONE]" else loads(data)
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            if fields := _DELTAS.get(delta["type"]):
                piece: str = delta[fields[0]]
                self._pieces[event["index"], fields[1]].append(piece)
                return piece if fields[1] == "text" else None
        elif kind == "content_block_start":
            block = self._blocks[event["index"]] = event["content_block"]
            if block["type"] == "text" and block.get("text"):
                piece = str(block["text"])
                self._pieces[event["index"], "text"].append(piece)
                return piece
        elif kind == "message_start":
            self._message = event["message"]
            self._usage = self._message.get("usage") or {}
        elif kind == "message_delta":
            self._message |= event["delta"]
            self._usage |= {name: n for name, n in (event.get("usage") or {}).items() if n}
        elif kind == "message_stop":
            self.ended = True
        elif kind == "error" or event.get("error"):
            self._message, self.ended = {"error": event.get("error") or event}, True
        return None

    def body(self) -> Json | None:
        """The message or the error, or `None` if the stream stopped short of either."""
        if not self.ended:
            return None
        for (index, field), pieces in self._pieces.items():
            if joined := "".join(pieces):
                self._blocks[index][field] = joined
        return self._message | {"content": list(self._blocks.values()), "usage": self._usage}
