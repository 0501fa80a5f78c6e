"""A text as a snapshot shows it. A long one is searched for secrets only once in a process."""

from collections.abc import Sequence
from typing import Any

from culpable._model.patterns import lazy_pattern
from culpable._model.snapshot.in_text import has_clue, may_hold_secrets, without_secrets
from culpable._model.snapshot.secrets import VALUE_KEYS, is_secret
from culpable._model.snapshot.unnamed import unnamed
from culpable._model.values.marks import mark

SHORT = 256
"""A text up to this length is never cut, and is searched more quickly than it is looked up."""

_SHORTEST_MEDIA = 4096
_DATA_URL = lazy_pattern(r"data:[\w/+.-]{0,100};base64,")
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_LONGEST_KEY = 64
_MOST_KEYS = 8192

harmless_keys: set[str] = set()
"""The keys that `is_harmless_key` has passed, so that all of a dict's can be tested in one call."""


def is_harmless_key(key: Any) -> bool:
    """Whether a key can stand in a snapshot as it is, and does not say that its value is secret."""
    if key in harmless_keys:
        return True
    if type(key) is not str or len(key) > _LONGEST_KEY or not key.isprintable():
        return False
    if is_secret(key) or key in VALUE_KEYS or may_hold_secrets(key):
        return False
    if len(harmless_keys) > _MOST_KEYS:
        harmless_keys.clear()
    harmless_keys.add(key)
    return True


def is_plain(text: str) -> bool:
    """Whether a text is short, and is sure to stand in a snapshot as it is."""
    return len(text) <= SHORT and text.isascii() and not has_clue(text)


def are_plain(texts: list[str]) -> bool:
    """Whether none of these texts has a secret or a lone surrogate."""
    joined = "\n".join(texts)  # One search of all is several times quicker than one of each.
    if not joined.isascii():
        try:
            joined.encode()
        except UnicodeEncodeError:
            return False
    if not has_clue(joined):
        return True
    return all(cut_and_redacted(text, len(text))[0] == text for text in texts)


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
