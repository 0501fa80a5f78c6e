"""Whether a value holds anything that the one before it did not."""

import re
from collections.abc import Iterable

from culpable._evidence import words
from culpable._evidence.detectors.wording import stems_of
from culpable._model import Json, Step
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_tool, read_by
from culpable._model.values.media import without_media
from culpable._model.values.messages import VOLATILE, has_fresh_id, latest, leaves

_FRESH = lazy_pattern(
    r"\b(?:attempt|try|retry|round|iteration|poll)[ #:=]{0,3}\d+"
    r"|\b(?:call|toolu|req|msg|chatcmpl)[_-]\w{6,}"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*|\b0x[0-9a-f]{8,}",
    re.IGNORECASE,
)
"""The parts of a text that differ on each try."""
_FIGURE = lazy_pattern(r"\d+(?:[.,]\d+)*")
_SHORT = 2000
_FEW_WORDS = 8
_MOST_WORDS = 0.5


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
    if abs(len(before) - len(after)) >= 20 or len(after) >= _SHORT or not _FRESH.search(after):
        return False
    return _FRESH.sub("", before) == _FRESH.sub("", after)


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
    topics, other_topics = stems_of(one), stems_of(other)
    if figures and max(len(topics), len(other_topics)) <= _FEW_WORDS:
        return True
    return len(topics & other_topics) > _MOST_WORDS * len(topics | other_topics)


def _prose(output: Json) -> str:
    texts = (leaf for _, leaf in leaves(latest(output)) if isinstance(leaf, str))
    return "\n".join(map(without_media, texts))


def has_grown(before: Json, after: Json) -> bool:
    """Whether `after` is a state or a history that carries on from `before`."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, item in after.items():
            if isinstance(item, (dict, list)) and has_grown(before.get(key, []), item):
                return True
        return False
    return isinstance(before, list) and isinstance(after, list) and len(after) > len(before)


def was_handed(step: Step, empty_handed: Iterable[Step]) -> bool:
    """Whether a step that gave nothing had read the nothing that one of these others gave."""
    given = read_by(step)
    for earlier in empty_handed:
        output = earlier.output
        if output is None or earlier.label == step.label:
            continue
        if given == output:
            return True
        if isinstance(given, dict) and not is_tool(step):
            if output in given.values():
                return True
            if isinstance(output, dict) and any(_has_empty(given, k, v) for k, v in output.items()):
                return True
    return False


def _has_empty(given: dict[str, Json], key: str, value: Json) -> bool:
    return not value and key in given and given[key] == value
