"""One way in which a value breaks a contract, as a validator reports it."""

from typing import NamedTuple

from culpable._model import Json, Problem
from culpable._model.text import shortened
from culpable._model.values.marks import REDACTED
from culpable._model.values.paths import Location, path_of, value_at

SAVED = object()
"""Stands for the live value where there is only its snapshot."""
CONVERTED = "converted"
"""As `Breach.unseen`: the value does not fit, but a validator may have made it so."""


class Breach(NamedTuple):
    """A place in a value, and what the contract expected there."""

    location: Location
    expected: str
    missing: bool = False
    quotes_validator: bool = False
    """`expected` holds the message of a user's validator, which may quote the value."""
    wants_instance: bool = False
    """It asks for an object of a class, which no JSON data is."""
    unseen: str = ""
    """If set, this is no breach, but the reason why a part of the value was not checked."""

    def problem(self, shown: Json) -> Problem:
        """Return this breach as a `Problem` that quotes `shown`, a redacted snapshot."""
        path, expected = path_of(self.location), self.expected
        if self.missing:
            return Problem(path=path, expected=expected, got=None, missing=True)
        got = value_at(shown, self.location)
        if got == REDACTED and self.quotes_validator:
            expected = "a valid value"
        return Problem(path=path, expected=expected, got=_abridged(got, depth=2))


def _abridged(value: Json, depth: int) -> Json:
    if isinstance(value, str):
        return shortened(value, 200)
    if not isinstance(value, dict | list) or not value:
        return value
    if not depth:
        return "..."
    if isinstance(value, dict):
        return {key: _abridged(value[key], depth - 1) for key in list(value)[:8]}
    items = [_abridged(item, depth - 1) for item in value[:8]]
    if len(value) > 8:
        items.append("...")
    return items
