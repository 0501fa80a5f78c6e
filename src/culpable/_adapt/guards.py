"""What an adapter needs to enforce `requires` and `retries`."""

from collections.abc import Mapping

from culpable._contracts.spec import Spec, guarded_specs, refuse_guards
from culpable._model.errors import RepeatedAction, RuleViolation
from culpable._monitor.monitor import Monitor
from culpable._recording.callee import has_guarded_functions
from culpable._recording.guard import GUARDS, Guard
from culpable._recording.tries import FEEDBACK, Tries, takes_feedback

__all__ = [
    "FEEDBACK",
    "GUARDS",
    "Guard",
    "RepeatedAction",
    "RuleViolation",
    "Tries",
    "guarded_specs",
    "may_meet_a_guard",
    "refuse_guards",
    "takes_feedback",
]


def may_meet_a_guard(monitor: Monitor, agents: Mapping[str, Spec]) -> bool:
    """Whether a run has to be followed even if its monitor is off. `agents` are the adapter's."""
    if not guarded_specs:
        return False
    specs = list(agents.values())
    if overlay := monitor._config.overlay:
        specs += overlay.agents.values()
    return any(spec.is_guarded for spec in specs) or has_guarded_functions()
