"""Pictures, sound and files that are encoded as text, and so must not be read as text."""

import re

_SHORTEST = 512
_BASE64 = "[A-Za-z0-9+/_=-]"
_OPENING = re.compile(rf"(?:data:[\w/+.;=-]{{0,100}},)?{_BASE64}{{{_SHORTEST}}}")
_ENCODED = re.compile(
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
    return _ENCODED.sub(" ", text)
