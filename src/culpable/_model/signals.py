"""What users said or did about a run, and whether that makes it a bad one."""

from collections.abc import Sequence
from dataclasses import dataclass

from culpable._model.record import Json, Record

_UNEASE = ("retry", "rephrase", "confusion")
FROM_USERS = ("rating", "comment", "escalation", *_UNEASE)
_FEEDBACK = ("rating", "comment", "escalation", "failed")


@dataclass(frozen=True, kw_only=True)
class Signal(Record):
    """What a user said or did about a run, or what its result shows.

    `retry`, `rephrase`, `escalation` and `confusion` are found in the background, from the next
    message on the run's thread. If that message goes to another process, the two are compared only
    when it shows escalation or confusion. The run itself gives `unfinished` if it raised or was
    cancelled, `empty` if its result is blank, and `tool_error` if a tool failed. A failed rubric
    with the category `hallucination` or `missing_evidence` gives a signal of that kind.

    Args:
        kind: Such as `rating`, `comment`, `escalation`, or `failed` for a run that is known to be
            bad.
        value: Of a rating, a number from 0 to 1. Of a comment, its text.

    Example:
        monitor.diagnose(run, signals=[Signal(kind="rating", value=0)])
    """

    kind: str
    value: Json = None

    def __post_init__(self) -> None:
        is_a_share = isinstance(self.value, int | float) and 0 <= self.value <= 1
        if self.kind == "rating" and not is_a_share:
            raise ValueError(
                f"A rating runs from 0 to 1, not {self.value!r}. "
                "For one to five stars, pass (stars - 1) / 4."
            )


def is_feedback(signal: Signal) -> bool:
    """Whether a person gave this signal on purpose, so that it cannot be worked out again."""
    return signal.kind in _FEEDBACK


def added_up(earlier: Sequence[Signal], later: Sequence[Signal]) -> tuple[Signal, ...]:
    """Join two views of one run's signals: all of `earlier`, and then what only `later` has."""
    only_later = list(later)
    for signal in earlier:
        if signal in only_later:
            only_later.remove(signal)
    return (*earlier, *only_later)


def last_rating(signals: Sequence[Signal]) -> float | None:
    """Return the rating that stands. A user may change their mind, so that is the last."""
    for signal in reversed(signals):
        if signal.kind == "rating":
            return float(signal.value)
    return None


def complaint_in(signals: Sequence[Signal]) -> str | None:
    """Return why the signals make a run bad, or `None` if they do not."""
    kinds = {signal.kind for signal in signals}
    if "failed" in kinds:
        return "the run is known to have failed"
    if "escalation" in kinds:
        return _low_rating(signals) or "the user asked for a human"
    return _low_rating(signals) or _unease(signals)


def is_dissatisfied(signals: Sequence[Signal]) -> bool:
    """Whether the user's rating or behaviour shows that they disliked the result."""
    return bool(_low_rating(signals) or _unease(signals))


def comments_in(signals: Sequence[Signal]) -> str:
    """Return all that the user wrote about a run."""
    texts = (each.value for each in signals if each.kind == "comment")
    return "\n".join(each for each in texts if isinstance(each, str)).strip()


def _low_rating(signals: Sequence[Signal]) -> str | None:
    rating = last_rating(signals)
    if rating is None or rating >= 0.5:
        return None
    return f"the user rated it {rating:g} of 1"


def _unease(signals: Sequence[Signal]) -> str | None:
    shown = [kind for kind in _UNEASE if any(each.kind == kind for each in signals)]
    if len(shown) < 2:
        return None
    return f"the user's behaviour shows {' and '.join(shown)}"
