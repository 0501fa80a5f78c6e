"""Whether a value says nothing."""

from culpable._model import Json


def is_blank(value: Json) -> bool:
    """Whether a value is `None`, whitespace, or a list or mapping that holds nothing else.

    `0` and `False` are answers, so they are not blank.
    """
    if isinstance(value, str):
        return not value or value.isspace()
    if isinstance(value, dict):
        return all(map(is_blank, value.values()))
    if isinstance(value, list):
        return all(map(is_blank, value))
    return value is None
