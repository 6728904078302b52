"""AWS's binary event stream, in which Bedrock's InvokeModel wraps Anthropic's events.

A frame is its length, its headers' length and a CRC of those two; the headers; the payload; and a
CRC of all that. It is read here so that an API key needs no botocore.
"""

import base64
import re
import struct
import zlib

from shirube.providers.encoding import dumps, loads

_PRELUDE = struct.Struct(">III")
_CRC_BYTES = 4
# A header is its name, the type 7 for a string, two bytes of length, and the value.
_FAILURE = re.compile(rb":(?:exception-type|error-code)\x07(..)", re.DOTALL)
_STATUSES = {
    "validationException": 400,
    "modelTimeoutException": 408,
    "throttlingException": 429,
    "serviceUnavailableException": 503,
}


class FrameSplitter:
    """Finds the Anthropic event in each frame. An exception becomes an `error` event."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that `chunk` completes. Raises `ValueError` if one is damaged."""
        buffer, events = self._buffer, []
        buffer += chunk
        while len(buffer) >= _PRELUDE.size:
            size, headers_size, crc = _PRELUDE.unpack_from(buffer)
            if zlib.crc32(buffer[:8]) != crc or size < _PRELUDE.size + headers_size + _CRC_BYTES:
                raise ValueError("it is not an AWS event stream")
            if len(buffer) < size:
                break
            frame = bytes(buffer[: size - _CRC_BYTES])
            if zlib.crc32(frame) != int.from_bytes(buffer[len(frame) : size]):
                raise ValueError("a frame of its stream is damaged")
            del buffer[:size]
            start = _PRELUDE.size + headers_size
            if event := _event(frame[_PRELUDE.size : start], frame[start:]):
                events.append(event)
        return events


def _event(headers: bytes, payload: bytes) -> bytes:
    content = loads(payload or b"{}")
    if failure := _FAILURE.search(headers):
        name = headers[failure.end() :][: int.from_bytes(failure[1])].decode()
        message = content.get("message") or content.get("Message") or name
        error = {"type": name, "message": message, "code": _STATUSES.get(name, 500)}
        return dumps({"type": "error", "error": error})
    return base64.b64decode(content.get("bytes", ""))
