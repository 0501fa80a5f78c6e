"""Whether a run is bad."""

from collections.abc import Sequence

from culpable._attribution.rule.expected import ended_as_expected
from culpable._model import Check, Run, Signal
from culpable._model.methods import OUTCOME, traits_of
from culpable._model.signals import complaint_in


def symptom_of(run: Run, checks: Sequence[Check], signals: Sequence[Signal]) -> str | None:
    """Return why the run is bad, or `None` if nothing says that it is."""
    if run.error is not None and not ended_as_expected(run):
        return f"the run raised {run.error}"
    for check in checks:
        if check.status == "fail" and traits_of(check) is OUTCOME:
            return f"the outcome check failed: {check.reason}"
    if not signals:
        return None
    return complaint_in(signals)
