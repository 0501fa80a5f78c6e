"""Whether what a guard blocked, or had tried again, was made good."""

from collections.abc import Sequence

from culpable._model import Check, Run, Step
from culpable._model.graph.order import ancestors
from culpable._model.methods import REQUIRES, RETRY, RETURNS, traits_of


class Guarded:
    """The blocks and the retries of one run."""

    def __init__(self, run: Run, checks: Sequence[Check]) -> None:
        self._run = run
        self._next_try: dict[int | None, int] = {}
        self._failed: set[int | None] = set()
        for check in checks:
            if traits_of(check) is RETRY:
                self._next_try[check.step] = check.related[0]
            elif check.status == "fail" and _is_on_an_output(check):
                self._failed.add(check.step)

    def decides(self, check: Check) -> bool:
        """Whether a failure is a block, or lies in an answer that was turned down."""
        return traits_of(check) is REQUIRES or self._try_at_fault(check) is not None

    def made_good_by(self, check: Check) -> Step | None:
        """Return the later step that did rightly what was blocked or turned down, if one did."""
        if traits_of(check) is REQUIRES:
            return self._allowed_later(check)
        step = self._try_at_fault(check)
        while step is not None:
            if step.index in self._next_try:
                step = self._run.steps[self._next_try[step.index]]
            elif step.ending == "paused":
                step = self._resumed(step)
            elif step.ending == "returned" and step.index not in self._failed:
                return step
            else:
                break
        return None

    def _try_at_fault(self, check: Check) -> Step | None:
        """Return the try that was turned down, if it or a model call within it is accused."""
        if check.step is None or not self._next_try or not traits_of(check).recoverable:
            return None
        accused = self._run.steps[check.step]
        around = ancestors(self._run, accused.index) if accused.kind == "model" else ()
        return next((step for step in (accused, *around) if step.index in self._next_try), None)

    def _resumed(self, paused: Step) -> Step | None:
        later = self._run.steps[paused.index + 1 :]
        return next((step for step in later if step.label == paused.label), None)

    def _allowed_later(self, check: Check) -> Step | None:
        steps = self._run.steps
        if check.consumer_step is None:
            return None
        blocked = steps[check.consumer_step]
        # A call that was asked for in the same reply as the blocked one is no second thought.
        has_asked_again = check.step is None or steps[check.step].kind != "model"
        for step in steps[blocked.index + 1 :]:
            has_asked_again = has_asked_again or step.kind == "model"
            if has_asked_again and step.label == blocked.label and step.ending == "returned":
                return step
        return None


def _is_on_an_output(check: Check) -> bool:
    return check.method == "check" or traits_of(check) is RETURNS
