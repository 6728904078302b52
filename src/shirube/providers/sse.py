"""Server-sent events, from bytes that may be split anywhere. Only CR and LF end a line."""


class EventSplitter:
    """Finds each event's data. Names, ids and comments are skipped: no format needs them."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: bytes | None = None
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that `chunk` completes."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and chunk[-1] not in b"\r\n" else None
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished = []
        if rest:
            self._unfinished.append(rest)

        events, data = [], self._data
        for line in lines:
            if not line:
                if data:
                    events.append(data)
                data = None
            elif line[:5] == b"data:":
                data = line[5:].strip() if data is None else b"%b\n%b" % (data, line[5:].strip())
        self._data = data
        return events
