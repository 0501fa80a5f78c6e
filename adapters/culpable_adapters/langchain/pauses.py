"""When a graph's call carries on a paused run, and when it leaves that run paused."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from culpable import Run, Verdict
from culpable._adapt import LiveRun, attach, is_failure
from culpable._adapt.specs import Spec
from culpable._adapt.values import descends_from, is_control_flow, is_refused_resume


def may_resume(input: Any) -> bool:
    """Whether a graph takes this input as an order to go on from its checkpoint."""
    return input is None or descends_from(input, "Command")


def data_in(input: Any) -> Any:
    """A graph's input as data: for a `Command`, its update or its resume value."""
    if descends_from(input, "Command"):
        return input.update if input.resume is None else {"resume": input.resume}
    return input


def resume(live: LiveRun, input: Any, specs: Mapping[str, Spec]) -> Run | None:
    """Carries on the run that is paused on the thread, and returns it."""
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
        is_refusal = self.error is not None and not is_control_flow(self.error)
        return attach(verdict, self.error if is_refusal else None)
