"""A reply that its reader takes as bytes, lines or text, and so leaves unparsed."""

import contextlib
import json
from typing import Any

from culpable_adapters.openai.replies import Reply


class RawBody:
    """Gives `reply` what the bytes of a response spell: server-sent events, or one JSON object."""

    def __init__(self, reply: Reply, has_events: bool) -> None:
        self._reply = reply
        self._has_events = has_events
        self._unread: list[bytes] = []
        self._data: list[bytes] = []

    def take(self, chunk: bytes) -> bool:
        """Take the next bytes, and return whether the reply's last event has come."""
        self._unread.append(chunk)
        if not self._has_events or b"\n" not in chunk:
            return False
        *lines, rest = b"".join(self._unread).split(b"\n")
        self._unread = [rest]
        return any(self._take_line(line.rstrip(b"\r")) for line in lines)

    def finish(self) -> None:
        if self._has_events:
            self.take(b"\n\n")
        else:
            self._reply.take_whole(json.loads(b"".join(self._unread)))

    def _take_line(self, line: bytes) -> bool:
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        if line or not self._data:
            return False
        data, self._data = b"\n".join(self._data), []
        event: Any = None
        with contextlib.suppress(ValueError):  # Such as `[DONE]`.
            event = json.loads(data)
        if isinstance(event, dict) and event.get("error"):  # The client would have raised.
            self._reply.note_error(event["error"])
            return True
        return isinstance(event, dict) and self._reply.take_event(event)
