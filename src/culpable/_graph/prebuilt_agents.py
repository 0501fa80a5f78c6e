"""Which steps are a framework's plumbing, and the worker that each of them counts with.

Every prebuilt agent has the same inner nodes, so a row under such a name would mix the workers.
"""

from culpable._model import Cause, Run, Verdict
from culpable._model.verdict import labels_of


class Workers:
    """The prebuilt agent that each plumbing step of a run belongs to."""

    def __init__(self, run: Run) -> None:
        self._steps = run.steps
        self.plumbing: dict[int, int] = {}
        """The worker's index, by that of each step of its plumbing."""
        for step in run.steps:
            if step.parent is None or step.kind == "tool":
                continue
            if step.parent in self.plumbing if step.kind == "model" else step.plumbing:
                self.plumbing[step.index] = self.plumbing.get(step.parent, step.parent)

    def owner(self, index: int | None) -> int | None:
        """The step that this one counts with, which is mostly itself."""
        return None if index is None else self.plumbing.get(index, index)

    def name(self, index: int) -> str:
        return self._steps[self.plumbing.get(index, index)].label

    def named(self, agent: str | None, index: int | None) -> str | None:
        """`agent`, with its owner, or the worker's name if its step is plumbing."""
        if index is None or not 0 <= index < len(self._steps):
            return agent
        return self.name(index) if index in self.plumbing or self._steps[index].owner else agent

    def ends(self, cause: Cause, verdict: Verdict) -> tuple[str | None, str | None]:
        """A cause's agent and consumer."""
        if not self.plumbing:
            return labels_of(cause)
        target = _consumer_step(cause, verdict) if cause.consumer else None
        return self.named(cause.agent, cause.step), self.named(cause.consumer, target)


def _consumer_step(cause: Cause, verdict: Verdict) -> int | None:
    for check in verdict.checks:
        is_same = (check.status, check.step, check.consumer) == ("fail", cause.step, cause.consumer)
        if is_same and check.consumer_step is not None:
            return check.consumer_step
    later = verdict.run.steps[0 if cause.step is None else cause.step + 1 :]
    return next((step.index for step in later if step.agent == cause.consumer), None)
