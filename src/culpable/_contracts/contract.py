"""A contract, and what it finds in a value."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from culpable._contracts.breach import SAVED, Breach
from culpable._model import Json
from culpable._text import shortened
from culpable._values.marks import marks_in
from culpable._values.paths import Location, value_at

_MOST_BREACHES = 20
_LOST = {"cut", "redacted"}
_UNSEEN = _LOST | {"cycle", "iterator", "bytes"}


class Examined(NamedTuple):
    breaches: list[Breach]
    unseen: set[str]
    """The kinds of placeholder, or other reasons, that left a part of the value unchecked."""


class Contract:
    """Anything that pydantic can validate, or a JSON Schema."""

    def __init__(self, declared: Any) -> None:
        self.declared = declared
        self._validate: Callable[[Json, object], Iterable[Breach]]
        self.schema: Callable[[], Mapping[str, Any]]
        if isinstance(declared, Mapping):
            from culpable._contracts.by_schema import validator_of

            self._validate, self.schema = validator_of(declared), lambda: declared
        else:
            from culpable._contracts.by_type import TypeValidator

            self._validate = validator = TypeValidator(declared)
            self.schema = validator.schema

    def __reduce__(self) -> tuple[Any, ...]:
        return Contract, (self.declared,)

    def __repr__(self) -> str:
        return f"Contract({self.declared!r})"

    def examine(self, value: Json, live: object) -> Examined:
        """`live` is what `value` was taken of, or `SAVED`. A user's validator may raise."""
        found: dict[Location, Breach] = {}
        unseen: set[str] = set()
        for breach in self._validate(value, live):
            if breach.unseen:
                unseen.add(breach.unseen)
            elif hidden := _hiding(value, breach):
                unseen |= hidden
            elif earlier := found.get(breach.location):  # Another member of a union.
                if breach.expected not in earlier.expected:
                    expected = shortened(f"{earlier.expected} or {breach.expected}", 400)
                    quotes = earlier.quotes_validator or breach.quotes_validator
                    found[breach.location] = earlier._replace(
                        expected=expected, quotes_validator=quotes
                    )
            elif len(found) < _MOST_BREACHES:
                found[breach.location] = breach
        # A placeholder is a string, and may pass as one. Something that is no string shows
        # whether the contract looks there at all.
        lost = marks_in(value) & _LOST if live is SAVED and not found and not unseen else None
        if lost and any(self._validate(_without_placeholders(value), SAVED)):
            unseen = lost
        return Examined(list(found.values()), unseen)


def _without_placeholders(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_placeholders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_placeholders(item) for item in value]
    return [[]] if marks_in(value) & _LOST else value


def _hiding(value: Json, breach: Breach) -> set[str]:
    if breach.missing:
        holder = value_at(value, breach.location[:-1])
        return marks_in(list(holder) if isinstance(holder, dict) else None) & {"cut"}
    got = value_at(value, breach.location)
    marks = marks_in([got, breach.location[-1] if breach.location else None])
    if isinstance(got, dict | list):
        return marks & _LOST
    return marks & (_UNSEEN | {"object"} if breach.wants_instance else _UNSEEN)
