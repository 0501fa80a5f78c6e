"""Whether a step got anywhere, or only repeated itself, had a setback or gave up."""

import re
from collections.abc import Sequence

from culpable._evidence import words
from culpable._evidence.detectors.scan import preceding, text_leaves
from culpable._model import Json, Step
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_tool, read_by
from culpable._model.values.media import without_media
from culpable._model.values.messages import VOLATILE, has_fresh_id, latest, leaves
from culpable._model.values.tool_errors import error_in

_NEW_ON_EACH_TRY = lazy_pattern(
    r"\b(?:attempt|try|retry|round|iteration|poll)[ #:=]{0,3}\d+"
    r"|\b(?:call|toolu|req|msg|chatcmpl)[_-]\w{6,}"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*|\b0x[0-9a-f]{8,}",
    re.IGNORECASE,
)
_FIGURE = lazy_pattern(r"\d+(?:[.,]\d+)*")
_LONGEST_COMPARED = 2000
_LONGEST_STATUS = 400
_FEW_WORDS = 8


def nothing_new(before: Json, after: Json, key: str = "") -> bool:
    """Whether two values are equal, but for fresh ids, times, counters and a repeated message."""
    if before is after:
        return True
    kind = type(after)
    if kind is not type(before):
        return False
    if kind is str:
        return _is_same_text(before, after)
    if kind is dict:
        return _is_same_mapping(before, after)
    if kind is list:
        return _is_same_list(before, after)
    if before == after:
        return True
    return kind is int and words.COUNTER_KEY.search(key) is not None


def _is_same_text(before: str, after: str) -> bool:
    if before == after:
        return True
    are_comparable = abs(len(before) - len(after)) < 20 and len(after) < _LONGEST_COMPARED
    if not are_comparable or not _NEW_ON_EACH_TRY.search(after):
        return False
    return _NEW_ON_EACH_TRY.sub("", before) == _NEW_ON_EACH_TRY.sub("", after)


def _is_same_mapping(before: dict[str, Json], after: dict[str, Json]) -> bool:
    if before.keys() != after.keys():
        return False
    for key, item in after.items():
        if key in VOLATILE or nothing_new(before[key], item, key):
            continue
        if key != "id" or not has_fresh_id(after):
            return False
    return True


def _is_same_list(before: list[Json], after: list[Json]) -> bool:
    if len(after) == len(before):
        return all(map(nothing_new, reversed(before), reversed(after)))
    # Only the ends are compared, or a long loop would take quadratic time.
    return 0 < len(before) < len(after) and nothing_new(before[-1], after[-1])


def is_reworded(before: Json, after: Json) -> bool:
    """Whether two outputs give the same figures in a few words, or share most of their words."""
    one, other = _prose(before), _prose(after)
    figures = set(_FIGURE.findall(one))
    if not one.strip() or not other.strip() or figures != set(_FIGURE.findall(other)):
        return False
    stems, other_stems = stems_of(one), stems_of(other)
    if figures and max(len(stems), len(other_stems)) <= _FEW_WORDS:
        return True
    return len(stems & other_stems) > len(stems | other_stems) / 2


def _prose(output: Json) -> str:
    return "\n".join(map(without_media, text_leaves(latest(output))))


def stems_of(text: str) -> set[str]:
    """The first four letters of each long word. Together they stand for a text's topic."""
    long_words = re.findall(r"[^\W\d_]{4,}", without_media(text).lower())
    return {word[:4] for word in long_words}


def has_grown(before: Json, after: Json) -> bool:
    """Whether `after` is a state or a history that carries on from `before`."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, item in after.items():
            if isinstance(item, (dict, list)) and has_grown(before.get(key, []), item):
                return True
        return False
    return isinstance(before, list) and isinstance(after, list) and len(after) > len(before)


def is_setback(step: Step) -> bool:
    """Whether a step failed, found nothing, turned work down or is still waiting."""
    if step.error or error_in(step.output):
        return True
    for key, leaf in leaves(latest(step.output)):
        if leaf is False and words.APPROVAL_KEY.fullmatch(key):
            return True
        if isinstance(leaf, str) and len(leaf) < _LONGEST_STATUS and words.SETBACK.search(leaf):
            return True
        if key == "content" and error_in(leaf):
            return True
    return False


def gives_up(output: Json) -> bool:
    """Whether a text in an output opens by saying that the work could not be done."""
    texts = text_leaves(latest(output))
    return any(words.GIVES_UP.search(text, 0, _LONGEST_STATUS) for text in texts)


def was_given_nothing(step: Step, empty_handed: Sequence[Step]) -> bool:
    """Whether a step had read the empty output of one of the last few `empty_handed` steps."""
    given = read_by(step)
    for earlier in preceding(empty_handed, step.index, most=4):
        empty = earlier.output
        if empty is None or earlier.label == step.label:
            continue
        if given == empty:
            return True
        if isinstance(given, dict) and not is_tool(step) and _holds_empty(given, empty):
            return True
    return False


def _holds_empty(state: dict[str, Json], output: Json) -> bool:
    """Whether a state holds an output whole, or one of its keys that is empty."""
    if output in state.values():
        return True
    if not isinstance(output, dict):
        return False
    return any(not item and key in state and state[key] == item for key, item in output.items())
