"""Keeps guards from being dropped: after a fault of ours, or where two recorders meet."""

from collections.abc import Mapping

from culpable import Monitor
from culpable._adapt import Recording, RuleViolation, agents_of
from culpable._adapt.specs import Spec, laid_over


def any_requires(agents: Mapping[str, Spec]) -> bool:
    return any(spec.requires for spec in agents.values())


def with_requires_of(agents: Mapping[str, Spec], others: Mapping[str, Spec]) -> dict[str, Spec]:
    """A copy of `agents`, in which each step also has the `requires` that `others` give it."""
    merged = dict(agents)
    for name, other in others.items():
        if other.requires:
            spec = merged.get(name) or Spec(name=name)
            merged[name] = laid_over(spec, Spec(requires=other.requires))
    return merged


def refuse_unheld(name: str, wanted: Spec | None, held: Spec | None, why: str) -> None:
    """Raise if a step is `wanted` to meet a precondition that the spec it is `held` to lacks."""
    if wanted and not set(wanted.requires) <= set(held.requires if held else ()):
        raise RuleViolation(None, name, f"{name} has requires=, which cannot be enforced: {why}")


def refuse_guards_of(monitor: Monitor, recording: Recording) -> None:
    """Raise if a monitor has guards that do not hold in the run which its adapter is joining."""
    if recording.replay:
        return
    why = (
        "its monitor is not that of the run under way. "
        "Move it to the agents= of watch, CallbackHandler or Runner"
    )
    for name, spec in agents_of(monitor).items():
        held = recording.overlay.agents.get(name) if recording.overlay else None
        refuse_unheld(name, spec, held, why)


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
