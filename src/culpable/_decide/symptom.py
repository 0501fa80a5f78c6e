"""Whether a run is bad."""

from collections.abc import Sequence

from culpable._model import Check, Run, Signal

_UNEASE = ("retry", "rephrase", "confusion")


def symptom_of(run: Run, checks: Sequence[Check], signals: Sequence[Signal]) -> str | None:
    """Why the run is bad, or `None` if nothing says that it is."""
    if run.error is not None:
        return f"the run raised {run.error}"
    for check in checks:
        if check.method == "outcome" and check.status == "fail":
            return f"the outcome check failed: {check.reason}"
    return complaint_in(signals) if signals else None


def complaint_in(signals: Sequence[Signal]) -> str | None:
    kinds = {signal.kind for signal in signals}
    # A user may change their mind, so the last rating stands.
    rating = next((each.value for each in reversed(signals) if each.kind == "rating"), 1)
    if "failed" in kinds:
        return "the run is known to have failed"
    if rating < 0.5:
        return f"the user rated it {rating:g} of 1"
    if "escalation" in kinds:
        return "the user asked for a human"
    unease = [kind for kind in _UNEASE if kind in kinds]
    return f"the user's behaviour shows {' and '.join(unease)}" if len(unease) >= 2 else None


def outcome_passed(checks: Sequence[Check]) -> bool:
    return any(check.method == "outcome" and check.status == "pass" for check in checks)
