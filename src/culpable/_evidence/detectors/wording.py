"""What a step's words say, such as a setback or giving up. `words.py` has the lists."""

import re

from culpable._evidence import words
from culpable._model import Json, Step
from culpable._model.values.media import without_media
from culpable._model.values.messages import latest, leaves
from culpable._model.values.tool_errors import error_in

_SHORT = 400


def is_setback(step: Step) -> bool:
    """Whether a step failed, found nothing, turned work down or is still waiting."""
    if step.error or error_in(step.output):
        return True
    for key, leaf in leaves(latest(step.output)):
        if leaf is False and words.APPROVAL_KEY.fullmatch(key):
            return True
        if isinstance(leaf, str) and len(leaf) < _SHORT and words.SETBACK.search(leaf):
            return True
        if key == "content" and error_in(leaf):
            return True
    return False


def gives_up(value: Json) -> bool:
    """Whether a text in an output opens by saying that the work could not be done."""
    if isinstance(value, str):
        return words.GIVES_UP.search(value, 0, _SHORT) is not None
    return any(gives_up(leaf) for _, leaf in leaves(latest(value)) if isinstance(leaf, str))


def stems_of(text: str) -> set[str]:
    """Return the first four letters of each long word. Together they stand for a text's topic."""
    long_words = re.findall(r"[^\W\d_]{4,}", without_media(text).lower())
    return {word[:4] for word in long_words}
