"""The environment variables that fill in what the code leaves unset."""

import os

from culpable._model.errors import InputError

_YES = ("1", "true", "yes", "on")
_NO = ("", "0", "false", "no", "off")


def text(name: str) -> str | None:
    return os.environ.get(f"CULPABLE_{name}", "").strip() or None


def flag(name: str) -> bool:
    value = (text(name) or "").lower()
    if value not in _YES + _NO:
        raise InputError(f"CULPABLE_{name} is {value!r}, expected 1, 0, true or false")
    return value in _YES
