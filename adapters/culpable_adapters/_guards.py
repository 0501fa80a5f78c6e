"""A fault of ours is a gap, unless it could let a step run past its guard."""

from collections.abc import Mapping

from culpable._adapt import Recording, RuleViolation, Spec


def any_requires(agents: Mapping[str, Spec]) -> bool:
    return any(spec.requires for spec in agents.values())


def add_fault_or_stop(
    recording: Recording | None, what: str, error: Exception, has_requires: bool
) -> None:
    """Note a fault after which steps may run unseen, and raise if one of them may have a guard.

    Args:
        recording: The run, unless the fault has kept it from beginning.
        what: What was not recorded.
        error: The fault.
        has_requires: Whether the adapter knows of a step with `requires`. The run's monitor may
            know of others.
    """
    if recording:
        recording.add_fault(what, error)
        if recording.overlay and any_requires(recording.overlay.agents):
            has_requires = True
    if has_requires:
        keyword = "requires"
    elif recording and recording.guards and recording.guards.tries:
        keyword = "retries"  # A later try could repeat an action.
    else:
        return
    reason = f"a fault in culpable would leave {keyword}= unchecked: {type(error).__name__}"
    raise RuleViolation(None, None, reason) from error
