"""What an adapter needs to enforce `requires` and `retries`."""

from culpable._contracts.spec import guarded_specs, refuse_guards
from culpable._model.errors import RepeatedAction, RuleViolation
from culpable._recording.guard import Guard
from culpable._recording.guarded_call import GUARDS
from culpable._recording.tries import FEEDBACK, Tries, takes_feedback

__all__ = [
    "FEEDBACK",
    "GUARDS",
    "Guard",
    "RepeatedAction",
    "RuleViolation",
    "Tries",
    "guarded_specs",
    "refuse_guards",
    "takes_feedback",
]
