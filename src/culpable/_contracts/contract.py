"""A contract, and what it finds in a value."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from culpable._model import Json, Problem
from culpable._text import shortened
from culpable._values.marks import REDACTED, marks_in

Location: TypeAlias = tuple[str | int, ...]

_MOST_BREACHES = 20
_LOST = {"cut", "redacted"}
_UNSEEN = _LOST | {"cycle", "iterator", "bytes"}


class Breach(NamedTuple):
    location: Location
    expected: str
    missing: bool = False

    def problem(self, shown: Json) -> Problem:
        """This breach, quoting `shown`: the snapshot that is fit for a log."""
        path = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in self.location)
        got = None if self.missing else value_at(shown, self.location)
        # A validator's own message may quote the secret.
        hidden = got == REDACTED and self.expected.startswith("a value that passes")
        return Problem(
            path=path.removeprefix("."),
            expected="a valid value" if hidden else self.expected,
            got=_abridged(got, 2),
            missing=self.missing,
        )


class Examined(NamedTuple):
    breaches: list[Breach]
    unseen: set[str]
    """The kinds of placeholder that kept a part of the value from being checked."""


class Contract:
    """Anything that pydantic can validate, or a JSON Schema."""

    def __init__(self, declared: Any) -> None:
        self.declared = declared
        self._validate: Callable[[Json], Iterable[Breach]]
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

    def examine(self, value: Json, saved: bool) -> Examined:
        """May raise, since a model's validators are the user's code."""
        found: dict[Location, Breach] = {}
        unseen: set[str] = set()
        for breach in self._validate(value):
            if hidden := _hiding(value, breach):
                unseen |= hidden
            elif earlier := found.get(breach.location):  # Another member of a union.
                if breach.expected not in earlier.expected:
                    expected = shortened(f"{earlier.expected} or {breach.expected}", 400)
                    found[breach.location] = earlier._replace(expected=expected)
            elif len(found) < _MOST_BREACHES:
                found[breach.location] = breach
        # A placeholder is a string, and may pass as one. Something that is no string shows
        # whether the contract looks there at all.
        lost = marks_in(value) & _LOST if saved and not found and not unseen else None
        if lost and any(self._validate(_without_placeholders(value))):
            unseen = lost
        return Examined(list(found.values()), unseen)


def value_at(value: Json, location: Location) -> Json:
    """What stands at `location`, or the placeholder that hides it."""
    for at in location:
        if not isinstance(value, dict | list):
            break
        try:
            value = value[at]  # type: ignore[index]
        except (KeyError, IndexError, TypeError):
            return None
    return value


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
    return marks & (_UNSEEN | {"object"} if breach.expected.startswith("an instance") else _UNSEEN)


def _abridged(value: Json, depth: int) -> Json:
    if isinstance(value, str):
        return shortened(value, 200)
    if not isinstance(value, dict | list) or not value:
        return value
    if not depth:
        return "..."
    if isinstance(value, dict):
        return {key: _abridged(value[key], depth - 1) for key in list(value)[:8]}
    return [_abridged(item, depth - 1) for item in value[:8]] + ["..."] * (len(value) > 8)
