"""Whether a value holds anything that the one before it did not."""

import re

from culpable._evidence.detectors.wording import stems_of
from culpable._model import Json
from culpable._values.messages import VOLATILE, has_fresh_id, latest, leaves

TRIES = re.compile(r"attempt|retr(?:y|ies)|tries|round|iter|revision|loop|poll", re.IGNORECASE)
_COUNTER = re.compile(rf"{TRIES.pattern}|count|step|turn|remaining|calls|hops|^n$", re.IGNORECASE)
_FRESH = re.compile(
    r"\b(?:attempt|try|retry|round|iteration|poll)[ #:=]{0,3}\d+"
    r"|\b(?:call|toolu|req|msg|chatcmpl)[_-]\w{6,}"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*|\b0x[0-9a-f]{8,}",
    re.IGNORECASE,
)
_SHORT = 2000
_FIGURE = re.compile(r"\d+(?:[.,]\d+)*")
_FEW_WORDS = 8
_MOST_WORDS = 0.5


def nothing_new(before: Json, after: Json, key: str = "") -> bool:
    """Equal, but for fresh ids, times, counters, and a history that grew by a repeat."""
    if before is after:
        return True
    kind = type(after)
    if kind is not type(before):
        return False
    if kind is str:
        return bool(before == after) or (
            abs(len(before) - len(after)) < 20
            and len(after) < _SHORT
            and _FRESH.search(after) is not None
            and _FRESH.sub("", before) == _FRESH.sub("", after)
        )
    if kind is dict:
        if before.keys() != after.keys():
            return False
        for name, item in after.items():
            if not (
                name in VOLATILE
                or nothing_new(before[name], item, name)
                or (name == "id" and has_fresh_id(after))
            ):
                return False
        return True
    if kind is list:
        added = len(after) - len(before)
        if added == 0:
            return all(map(nothing_new, reversed(before), reversed(after)))
        # Only the ends are compared, or a long loop would take quadratic time.
        return added > 0 and bool(before) and nothing_new(before[-1], after[-1])
    return bool(before == after) or (kind is int and _COUNTER.search(key) is not None)


def is_reworded(before: Json, after: Json) -> bool:
    """Whether two outputs give the same figures in a few words, or share most of their words."""
    one, other = _prose(before), _prose(after)
    figures = set(_FIGURE.findall(one))
    if figures != set(_FIGURE.findall(other)) or not (one and other):
        return False
    topics = stems_of(one, 4), stems_of(other, 4)
    is_curt = bool(figures) and max(map(len, topics)) <= _FEW_WORDS
    return is_curt or len(topics[0] & topics[1]) > _MOST_WORDS * len(topics[0] | topics[1])


def _prose(output: Json) -> str:
    return "\n".join(leaf for _, leaf in leaves(latest(output)) if isinstance(leaf, str))


def has_grown(before: Json, after: Json) -> bool:
    """Whether `after` is a state or a history that carries on from `before`."""
    if isinstance(before, dict) and isinstance(after, dict):
        return any(has_grown(before.get(key, []), item) for key, item in after.items())
    return isinstance(before, list) and isinstance(after, list) and len(after) > len(before)
