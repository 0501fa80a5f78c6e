"""Whether what a guard blocked, or had tried again, was made good."""

from collections.abc import Sequence

from culpable._model import Check, Run, Step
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
        """Whether a failure is one that a guard acted on."""
        is_retried = check.step in self._next_try and _is_on_an_output(check)
        return is_retried or traits_of(check) is REQUIRES

    def made_good_by(self, check: Check) -> Step | None:
        """Return the later step that did rightly what was blocked or turned down, if one did."""
        if traits_of(check) is REQUIRES:
            return self._allowed_later(check)
        last = self._next_try[check.step]
        while last in self._next_try:
            last = self._next_try[last]
        step = self._run.steps[last]
        if step.ending == "returned" and last not in self._failed:
            return step
        return None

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
