"""What a command says on standard error: its messages, and the progress of a long job."""

import sys
import time
from typing import Any, Self

from culpable._model.text import one_line

_QUIET_SECONDS = 2.0
_EVERY_ON_A_TERMINAL = 0.2
_EVERY_IN_A_LOG = 10.0


def tell(message: str) -> None:
    print(f"culpable: {one_line(message)}", file=sys.stderr, flush=True)


class Progress:
    """One line that a terminal rewrites, or now and then a line in a log. Short jobs show none."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._started = time.monotonic()
        self._next = self._started + (_QUIET_SECONDS if self._is_terminal else _EVERY_IN_A_LOG)
        self._live: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def show(self, text: str) -> None:
        """Show `text` and the time so far, unless the last line is too recent."""
        now = time.monotonic()
        if now < self._next:
            return
        text += f" after {now - self._started:.0f} s"
        if not self._is_terminal:
            self._next = now + _EVERY_IN_A_LOG
            tell(text)
            return
        from culpable._io.present.terminal import console  # Rich is slow to import.

        self._next = now + _EVERY_ON_A_TERMINAL
        self._live = self._live or console.live_line(sys.stderr)
        self._live.update(console.literal(f"culpable: {text}"), refresh=True)

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None
