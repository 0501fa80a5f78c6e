"""The progress of a long job, on standard error."""

import sys
import time
from typing import Self

from rich.live import Live

from culpable._io.present.terminal.console import console_on, literal

_QUIET_SECONDS = 2.0
_EVERY_ON_A_TERMINAL = 0.2
_EVERY_IN_A_LOG = 10.0


class Progress:
    """One line that a terminal rewrites, or now and then a line in a log. Short jobs show none."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._started = time.monotonic()
        self._next = self._started + (_QUIET_SECONDS if self._is_terminal else _EVERY_IN_A_LOG)
        self._live: Live | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def show(self, text: str) -> None:
        """Shows `text` and the time so far, unless the last line is too recent."""
        if (now := time.monotonic()) < self._next:
            return
        self._next = now + (_EVERY_ON_A_TERMINAL if self._is_terminal else _EVERY_IN_A_LOG)
        line = f"culpable: {text} after {now - self._started:.0f} s"
        if not self._is_terminal:
            print(line, file=sys.stderr, flush=True)
            return
        if self._live is None:
            console = console_on(sys.stderr)
            console.soft_wrap = True  # Warnings are printed above the line, and stay whole.
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        self._live.update(literal(line), refresh=True)

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None
