"""Pictures, sound and files that are encoded as text, and so must not be read as text."""

from culpable._model.patterns import lazy_pattern

_SHORTEST = 512
_SEPARATORS = " ,|\t;.\u3002"
_BASE64 = "[A-Za-z0-9+/_=-]"
_OPENING = lazy_pattern(rf"(?:data:[\w/+.;=-]{{0,100}},)?{_BASE64}{{{_SHORTEST}}}")
_ENCODED = lazy_pattern(
    rf"(?<!{_BASE64})(?:{_BASE64}{{{_SHORTEST},}}+"
    r"|(?:[A-Za-z0-9+/]{76}\r?\n){8,}+[A-Za-z0-9+/=]*+)"  # MIME wraps its lines.
)


def is_encoded(text: str) -> bool:
    """Whether a text is one long data URL or run of base64, going by its two ends."""
    if len(text) < _SHORTEST or not _OPENING.match(text):
        return False
    return " " not in text[-_SHORTEST:]


def without_media(text: str) -> str:
    """The text with a space in the place of each long run of base64."""
    if len(text) < _SHORTEST:
        return text
    if is_encoded(text):
        return " "
    if not has_a_long_word(text, _SHORTEST):
        return text
    return _ENCODED.sub(" ", text)


def has_a_long_word(text: str, length: int) -> bool:
    """Whether some stretch of a text of that length has no separator in it.

    This leaps through prose and tables, where a pattern would try each character.
    """
    start = 0
    while start + length <= len(text):
        for separator in _SEPARATORS:
            last = text.rfind(separator, start, start + length)
            if last >= 0:
                break
        else:
            return True
        start = last + 1
    return False
