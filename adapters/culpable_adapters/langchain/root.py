"""The outermost call that a callback handler hears of, which is the run."""

from collections.abc import Mapping
from typing import Any

from culpable import Run
from culpable._adapt import LiveRun, Position, start_of
from culpable._adapt.specs import Spec
from culpable._adapt.values import is_control_flow
from culpable_adapters.langchain.caller import Caller
from culpable_adapters.langchain.invocation import Invocation
from culpable_adapters.langchain.pauses import Ending, leaves_paused, resume


class Root:
    """A run that is recorded from callbacks. If it is a graph's, it may be paused and resumed."""

    def __init__(self, live: LiveRun) -> None:
        self.live = live
        self.is_at_breakpoint = False
        """The graph has stopped between two nodes, so that no step shows the pause."""
        self._earlier: Run | None = None
        self._first = 0
        """The index of this call's first step."""
        self._output: Any = None
        self._settled = 0
        """How many steps `is_waiting` has seen end, so that it looks at each once."""
        self._has_met_pause = False

    def resume(self, input: Any, specs: Mapping[str, Spec]) -> None:
        """Carries on the run that is paused on the thread, if there is one."""
        if not self.live.recording.off:
            self._earlier = resume(self.live, input, specs)
            self._first = len(self.live.recording.steps)

    def start(self) -> Position:
        """The position of the call, which is after the steps from before a pause."""
        here = start_of(self.live.recording)
        outer = [step.index for step in self.live.recording.steps if step.parent is None]
        return here.after(here.enter(), outer[-1:])

    def note_end(self, invocation: Invocation, output: Any, error: BaseException | None) -> None:
        self._output = output
        if error is None:
            self.is_at_breakpoint |= invocation.arranges == "Graph" and Caller().was_interrupted()
            if last := invocation.last():
                self.live.recording.set(output_from=last)

    def is_waiting(self) -> bool:
        """Whether the graph is interrupted, and none of its steps is still running."""
        steps = self.live.recording.steps
        while self._settled < len(steps) and steps[self._settled].latency_ms is not None:
            if self._settled >= self._first and steps[self._settled].ending == "paused":
                self._has_met_pause = True
            self._settled += 1
        return self.is_at_breakpoint or (self._has_met_pause and self._settled == len(steps))

    def _has_paused_step(self) -> bool:
        return any(step.ending == "paused" for step in self.live.recording.steps[self._first :])

    def ending(self, error: BaseException | None) -> Ending:
        if error is not None and self._earlier and len(self.live.recording.steps) == self._first:
            return Ending(self.live, self._earlier.output, error, True)  # It refused to go on.
        is_interrupted = self.is_at_breakpoint or self._has_paused_step()
        is_interrupted |= error is not None and is_control_flow(error)
        return Ending(self.live, self._output, error, is_interrupted and leaves_paused(error))
