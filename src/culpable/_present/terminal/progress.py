"""How far a long job has come, on standard error."""

import sys
import time

_QUIET_SECONDS = 2.0
_EVERY_ON_A_TERMINAL = 0.2
_EVERY_IN_A_LOG = 10.0


class Progress:
    """One line that a terminal rewrites, or now and then a line in a log. Short jobs show none."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._started = time.monotonic()
        self._next = self._started + (_QUIET_SECONDS if self._is_terminal else _EVERY_IN_A_LOG)
        self._shown = 0

    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def show(self, text: str) -> None:
        now = time.monotonic()
        line = f"culpable: {text} after {now - self._started:.0f} s"
        if self._is_terminal:
            print(f"\r{line:<{self._shown}}\r", end="", file=sys.stderr, flush=True)
            self._shown, self._next = len(line), now + _EVERY_ON_A_TERMINAL
        else:
            print(line, file=sys.stderr, flush=True)
            self._next = now + _EVERY_IN_A_LOG

    def clear(self) -> None:
        if self._shown:
            print(f"\r{'':<{self._shown}}\r", end="", file=sys.stderr, flush=True)
            self._shown = 0
