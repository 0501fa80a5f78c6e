"""What users said or did about a run, and whether that makes it a bad one."""

from collections.abc import Sequence
from dataclasses import dataclass

from culpable._model.record import Json, Record

_UNEASE = ("retry", "rephrase", "confusion")
FROM_USERS = ("rating", "comment", "escalation", *_UNEASE)


@dataclass(frozen=True, kw_only=True)
class Signal(Record):
    """What a user said or did about a run, or what its result shows.

    A `rating` runs from 0 to 1 and a `comment` is text. `failed` says the run is known to be bad.
    """

    kind: str
    value: Json = None

    def __post_init__(self) -> None:
        if self.kind == "rating" and not (
            isinstance(self.value, int | float) and 0 <= self.value <= 1
        ):
            raise ValueError(
                f"A rating runs from 0 to 1, not {self.value!r}. "
                "For one to five stars, pass (stars - 1) / 4."
            )


def complaint_in(signals: Sequence[Signal]) -> str | None:
    """Why the signals make a run bad, or `None` if they do not."""
    kinds = {signal.kind for signal in signals}
    if "failed" in kinds:
        return "the run is known to have failed"
    asked = "the user asked for a human" if "escalation" in kinds else None
    return _low_rating(signals) or asked or _unease(signals)


def is_dissatisfied(signals: Sequence[Signal]) -> bool:
    """Whether the user's rating or behaviour shows that they disliked the result."""
    return bool(_low_rating(signals) or _unease(signals))


def comments_in(signals: Sequence[Signal]) -> str:
    """All that the user wrote about a run."""
    texts = (each.value for each in signals if each.kind == "comment")
    return "\n".join(each for each in texts if isinstance(each, str)).strip()


def _low_rating(signals: Sequence[Signal]) -> str | None:
    # A user may change their mind, so the last rating stands.
    rating = next((each.value for each in reversed(signals) if each.kind == "rating"), 1)
    return f"the user rated it {rating:g} of 1" if rating < 0.5 else None


def _unease(signals: Sequence[Signal]) -> str | None:
    shown = [kind for kind in _UNEASE if any(each.kind == kind for each in signals)]
    return f"the user's behaviour shows {' and '.join(shown)}" if len(shown) >= 2 else None
