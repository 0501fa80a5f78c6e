"""The outermost call of a runnable or a graph: how it begins, resumes and ends its run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from culpable import Run, Verdict
from culpable._adapt import (
    LiveRun,
    Position,
    attach,
    descends_from,
    is_control_flow,
    is_failure,
    is_refused_resume,
    start_of,
)
from culpable._adapt.specs import Spec
from culpable_adapters.langchain.caller import Caller
from culpable_adapters.langchain.invocation import Invocation


def may_resume(input: Any) -> bool:
    """Whether a graph takes this input as an order to go on from its checkpoint."""
    return input is None or descends_from(input, "Command")


def data_in(input: Any) -> Any:
    """A graph's input as data: for a `Command`, its update or its resume value."""
    if not descends_from(input, "Command"):
        return input
    if input.resume is None:
        return input.update
    return {"resume": input.resume}


def resume(live: LiveRun, input: Any, specs: Mapping[str, Spec]) -> Run | None:
    """Carry on the run that is paused on the thread, and return it."""
    # A command that only routes begins a new turn, unless a run is paused on the thread.
    only_routes = input is not None and getattr(input, "resume", True) is None and input.goto
    return live.resume(specs, required=not only_routes)


def leaves_paused(error: BaseException | None) -> bool:
    """Whether an interrupted graph is still waiting after its call has ended in `error`."""
    if error is None or not is_failure(error):
        return True
    return is_control_flow(error) or is_refused_resume(error)


class Ending(NamedTuple):
    """How a call ended. The error of a call that leaves its run paused is not the run's."""

    live: LiveRun
    output: Any
    error: BaseException | None
    is_paused: bool

    def verdict(self) -> Verdict:
        if self.is_paused:
            return self._attached(self.live.end(self.output, None, True))
        return self.live.end(self.output, self.error)

    async def averdict(self) -> Verdict:
        if self.is_paused:
            return self._attached(await self.live.aend(self.output, None, True))
        return await self.live.aend(self.output, self.error)

    def _attached(self, verdict: Verdict) -> Verdict:
        if self.error is None or is_control_flow(self.error):
            return verdict
        return attach(verdict, self.error)  # The graph has refused to resume.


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
        """Carry on the run that is paused on the thread, if there is one."""
        if not self.live.recording.off:
            self._earlier = resume(self.live, input, specs)
            self._first = len(self.live.recording.steps)

    def start(self) -> Position:
        """The position of the call, which is after the steps from before a pause."""
        here = start_of(self.live.recording)
        outer = [step.index for step in self.live.recording.steps if step.parent is None]
        return here.after(here.enter(), outer[-1:])

    def note_end(self, invocation: Invocation, output: Any, error: BaseException | None) -> None:
        """Note the call's output, and the steps that it came from."""
        self._output = output
        if error is not None:
            return
        if invocation.arranges == "Graph" and Caller().was_interrupted():
            self.is_at_breakpoint = True
        last = invocation.last()
        if last:
            self.live.recording.set(output_from=last)

    def is_waiting(self) -> bool:
        """Whether the graph is interrupted, and none of its steps is still running."""
        steps = self.live.recording.steps
        while self._settled < len(steps) and steps[self._settled].latency_ms is not None:
            if self._settled >= self._first and steps[self._settled].ending == "paused":
                self._has_met_pause = True
            self._settled += 1
        return self.is_at_breakpoint or (self._has_met_pause and self._settled == len(steps))

    def ending(self, error: BaseException | None) -> Ending:
        steps = self.live.recording.steps[self._first :]
        if error is not None and self._earlier and not steps:  # The graph has refused to resume.
            return Ending(self.live, self._earlier.output, error, is_paused=True)
        is_interrupted = (
            self.is_at_breakpoint
            or any(step.ending == "paused" for step in steps)
            or (error is not None and is_control_flow(error))
        )
        return Ending(self.live, self._output, error, is_interrupted and leaves_paused(error))
