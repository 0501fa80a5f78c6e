"""The tries of a step that has `retries`, and the actions that they must not repeat."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from culpable._model import Check, Step
from culpable._model.errors import RuleViolation
from culpable._recording.call_queue import CallQueue

if TYPE_CHECKING:
    from culpable._evidence.judging.session import JudgeSession

FEEDBACK = "feedback"


def takes_feedback(function: Callable[..., Any]) -> bool:
    """Whether a function has a parameter for the reasons why it has to try again."""
    try:
        return FEEDBACK in inspect.signature(function).parameters
    except (TypeError, ValueError):  # Some builtins have no signature.
        return False


class Action(NamedTuple):
    """A tool, or a step with effects, that ran to its end within a try."""

    step: Step
    output: object
    """What it returned, itself and not its snapshot."""


class Tries:
    """One call's tries. Each is a step of its own."""

    def __init__(self, retries: int) -> None:
        self.left = retries
        self.failures: list[Check] = []
        """The checks that the try before this one failed."""
        self.carries_on = False
        """Each try has the conversation of those before it, and so knows what they did."""
        self.actions: list[Action] = []
        """Those of every try."""
        self._earlier: list[Action] = []
        """Those of earlier tries that this one has not asked for again."""

    @property
    def feedback(self) -> str:
        """The reasons why the last try was turned down, one to a line."""
        return "\n".join(dict.fromkeys(check.reason for check in self.failures))

    @property
    def message(self) -> str:
        """The same, worded for a model."""
        return (
            f"Your answer was not accepted:\n{self.feedback}\n"
            "Give a corrected answer. Do not repeat any action that you have already taken."
        )

    def start_again(self, failures: list[Check]) -> None:
        self.left -= 1
        self.failures = failures
        self._earlier = self.actions.copy()

    def take_same(self, step: Step) -> Action | None:
        """Return the earlier try's action that `step` would repeat exactly."""
        for place, action in enumerate(self._earlier):
            if action.step.label == step.label and action.step.input == step.input:
                return action if self.carries_on else self._earlier.pop(place)
        return None

    def would_act_twice(self, step: Step) -> bool:
        """Whether `step` would do with other arguments what an earlier try has done."""
        if self.carries_on or not step.effects:
            return False
        return any(action.step.label == step.label for action in self._earlier)


@dataclass
class RunGuards:
    """What the guards of one run share. Steps are known by their indexes."""

    queue: CallQueue
    tries: dict[int, Tries] = field(default_factory=dict)
    halted: dict[int, RuleViolation] = field(default_factory=dict)
    """The steps in which a model has asked too often for what was blocked."""
    checked: set[int] = field(default_factory=set)
    """The steps whose `checks` have run already."""
    sessions: list["JudgeSession"] = field(default_factory=list)
