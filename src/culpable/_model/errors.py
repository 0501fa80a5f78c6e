"""The errors that culpable raises on purpose."""

import asyncio
from collections.abc import Sequence

from culpable._model.evidence import Problem
from culpable._model.text import one_line


class HandoffViolation(ValueError):
    """A step was stopped: by its `requires`, or in strict mode by a contract or a check.

    It is a `ValueError`, so that LangGraph's default retry policy does not retry it.

    Args:
        producer: The agent that wrote the value.
        consumer: The agent that was to receive it.
        problems: Each way in which it breaks the contract. It is empty if a guard or a check
            stopped the step, and the message then has the reason.

    Example:
        try:
            Monitor(strict=True).run(support, ticket)
        except HandoffViolation as error:
            print(error.producer, error)
    """

    def __init__(
        self, producer: str | None, consumer: str | None, problems: Sequence[Problem]
    ) -> None:
        super().__init__(producer, consumer, tuple(problems))
        self.producer = producer
        """The agent that wrote the offending field; `None` if it came from the run's input."""
        self.consumer = consumer
        """`None` for a broken `returns`, which stops the run before anyone receives the value."""
        self.problems = tuple(problems)
        self._labels = producer, consumer

    def __str__(self) -> str:
        start, end = self._labels
        start = start or "input"
        place = f"{start} -> {end}" if end else f"the output of {start}"
        return f"{one_line(place)}: {summary_of(self.problems)}"


class RuleViolation(HandoffViolation):
    """A precondition or a check stopped a step. It has a `reason` in place of `problems`."""

    is_final = False
    """The model that asked for the step is not to be told, as it has been told often enough."""

    def __init__(self, producer: str | None, consumer: str | None, reason: str) -> None:
        super().__init__(producer, consumer, ())
        self.args = producer, consumer, reason
        self.reason = reason

    def __str__(self) -> str:
        return one_line(self.reason)


class RepeatedAction(RuleViolation):
    """A later try of a step asked for an action that an earlier one has taken."""

    earlier: tuple[object, ...] = ()
    """The action's result, if it was asked for with the same arguments."""


def labelled(
    error: HandoffViolation, producer: str | None, consumer: str | None
) -> HandoffViolation:
    """Return `error`, with these labels for its producer and consumer in its message."""
    error._labels = producer, consumer
    return error


class InputError(ValueError):
    """A file or an argument cannot be used. The message is one line that says where and why."""


def summary_of(problems: Sequence[Problem]) -> str:
    """Return the first three problems in one line, with a count of the rest."""
    parts = [str(problem) for problem in problems[:3]]
    if len(problems) > 3:
        parts.append(f"and {len(problems) - 3} more")
    return "; ".join(parts)


def is_failure(error: BaseException) -> bool:
    """Whether an exception says that work went wrong, and not that it was stopped."""
    return not isinstance(
        error, asyncio.CancelledError | GeneratorExit | KeyboardInterrupt | SystemExit
    )


def subclasses(base: type) -> list[type]:
    """Return a type, and every loaded one that derives from it."""
    found: dict[type, None] = {}
    waiting = [base]
    while waiting:
        kind = waiting.pop()
        if kind not in found:
            found[kind] = None
            waiting += type.__subclasses__(kind)
    return list(found)
