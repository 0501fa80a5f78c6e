"""Contracts: what a step accepts or returns, held against JSON data without coercion."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from culpable._contracts.breach import SAVED, Breach
from culpable._model import Json
from culpable._model.text import shortened
from culpable._model.values.marks import marks_in
from culpable._model.values.paths import Location, value_at

_MOST_BREACHES = 20
_LOST = {"cut", "redacted"}
_UNSEEN = _LOST | {"cycle", "iterator", "bytes"}


class Examined(NamedTuple):
    """What a contract found in a value."""

    breaches: list[Breach]
    unseen: set[str]
    """The kinds of placeholder, or other reasons, that left a part of the value unchecked."""


class Contract:
    """What a step's input or output must be.

    Args:
        declared: Any type that pydantic can validate, or a JSON Schema.
        implied: It comes from a function's annotation, and not from `accepts=` or `returns=`.

    Raises:
        TypeError: If `declared` is neither.
    """

    def __init__(self, declared: Any, implied: bool = False) -> None:
        self.declared = declared
        self.implied = implied
        self._validate: Callable[[Json, object], Iterable[Breach]]
        self.schema: Callable[[], Mapping[str, Any]]
        """Return the contract as a JSON Schema."""
        # Each of these libraries is slow to import, and an application may use neither.
        if isinstance(declared, Mapping):
            from culpable._contracts.by_schema import validator_of

            self._validate = validator_of(declared)
            self.schema = lambda: declared
        else:
            from culpable._contracts.by_type import TypeValidator

            self._validate = validator = TypeValidator(declared)
            self.schema = validator.schema

    def __reduce__(self) -> tuple[Any, ...]:
        return Contract, (self.declared, self.implied)

    def __repr__(self) -> str:
        return f"Contract({self.declared!r})"

    def examine(self, value: Json, live: object) -> Examined:
        """Hold a snapshot to this contract. An exception in a user's validator propagates.

        Args:
            value: The snapshot.
            live: The object that it was taken of, or `SAVED` if that is gone.
        """
        found: dict[Location, Breach] = {}
        unseen: set[str] = set()
        for breach in self._validate(value, live):
            reasons = _reasons_to_doubt(breach, value)
            if reasons:
                unseen |= reasons
            elif breach.location in found:
                found[breach.location] = _either(found[breach.location], breach)
            elif len(found) < _MOST_BREACHES:
                found[breach.location] = breach
        if live is SAVED and not found and not unseen:
            # A placeholder is a string, and may pass as one. Something that is no string shows
            # whether the contract looks there at all.
            lost = marks_in(value) & _LOST
            if lost and any(self._validate(_without_placeholders(value), SAVED)):
                unseen = lost
        return Examined(list(found.values()), unseen)


def _either(earlier: Breach, later: Breach) -> Breach:
    """Return one breach for two at the same place, which come from two members of a union."""
    if later.expected in earlier.expected:
        return earlier
    return earlier._replace(
        expected=shortened(f"{earlier.expected} or {later.expected}", 400),
        quotes_validator=earlier.quotes_validator or later.quotes_validator,
    )


def _without_placeholders(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_placeholders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_placeholders(item) for item in value]
    if marks_in(value) & _LOST:
        return [[]]
    return value


def _reasons_to_doubt(breach: Breach, value: Json) -> set[str]:
    """Return why a breach may be none, such as the kinds of placeholder that stand at its place."""
    if breach.unseen:
        return {breach.unseen}
    if breach.missing:
        holder = value_at(value, breach.location[:-1])
        if not isinstance(holder, dict):
            return set()
        return marks_in(list(holder)) & {"cut"}
    got = value_at(value, breach.location)
    marks = marks_in([got, *breach.location[-1:]])
    if isinstance(got, dict | list):
        return marks & _LOST
    if breach.wants_instance:
        return marks & (_UNSEEN | {"object"})
    return marks & _UNSEEN
