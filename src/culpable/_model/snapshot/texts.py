"""A text as a snapshot shows it. A long one is searched for secrets only once in a process."""

from collections.abc import Sequence

from culpable._model.patterns import lazy_pattern
from culpable._model.snapshot.in_text import may_hold_secrets, without_secrets
from culpable._model.snapshot.unnamed import unnamed
from culpable._model.values.marks import mark

SHORT = 256
"""A text up to this length is never cut, and is searched more quickly than it is looked up."""

_SHORTEST_MEDIA = 4096
_DATA_URL = lazy_pattern(r"data:[\w/+.-]{0,100};base64,")
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"


def is_plain(text: str) -> bool:
    """Whether a text is short, and is sure to stand in a snapshot as it is."""
    return len(text) <= SHORT and text.isascii() and not may_hold_secrets(text)


def cut(text: str, room: int) -> str:
    """Return the first `room` characters of a text, and a placeholder if there are more."""
    if len(text) <= room:
        return text
    return text[:room] + mark("cut", f"{len(text) - room} more characters")


def cut_and_redacted(text: str, room: int) -> tuple[str, Sequence[str]]:
    """Return a text, cut to `room` and without the usual secrets, and those secrets.

    Long texts that are equal give the very same string, for as long as it is remembered.
    """
    if len(text) <= SHORT:
        return _searched(text)
    remembered = unnamed.searched
    key = text if len(text) <= room else (text, room)
    found: tuple[str, Sequence[str]] | None = remembered.get(key)
    if found is None:
        shown = cut(text, room)
        found = (shown, ()) if is_only_media(text) else _searched(shown)
        size = len(text) if found[0] is text else len(text) + len(shown)
        remembered.put(key, found, size)
    return found


def _searched(text: str) -> tuple[str, Sequence[str]]:
    if may_hold_secrets(text):
        return without_secrets(text)
    return text, ()


def is_only_media(text: str) -> bool:
    """Whether all of a text is base64, in which chance alone would spell the start of a key.

    To go by its two ends, as `is_encoded` does, would let a secret in the middle through.
    """
    if len(text) < _SHORTEST_MEDIA or " " in text or not text.isascii():
        return False
    header = _DATA_URL.match(text)
    start = header.end() if header else 0
    other_characters = text[start:].rstrip("=").encode().translate(None, _BASE64)
    return not other_characters and text not in unnamed.from_environment
