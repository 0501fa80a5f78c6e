"""The refusal to replay a graph whose steps cannot be held back."""

from typing import Any

from culpable import Run, Step
from culpable._adapt import Recording
from culpable_adapters._steering import Unsteerable


class RefusedTarget:
    """A replay's target that runs nothing, and gives the reason as a gap."""

    is_async = is_stream = False
    replayable = True  # It runs nothing, and its own reason is the one to give.
    agents = ()

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def play(self, run: Run, recording: Recording) -> Any:
        raise Unsteerable(self._reason)

    def check_route(self, step: Step, to: str) -> None:
        """No route is taken, so none is wrong."""
