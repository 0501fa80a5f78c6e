"""What a user's next message says about the answer before it. The cues are English."""

import re
from typing import NamedTuple

from culpable._model import Json, Run
from culpable._model.values.messages import is_message, role_of

_RETRY_SECONDS = 60
_REPHRASE_SECONDS = 600
CONVERSATION_SECONDS = 3600
_KEPT_CHARACTERS = 1000

_HUMAN = r"(?:human|person|operator|representative|supervisor|manager)"
_LIVE = rf"(?:real |live |actual )?(?:{_HUMAN}|agent)"
_ESCALATION = re.compile(
    rf"\b(?:speak|talk|chat)(?:ing)? (?:to|with) (?:an? |your )?(?:{_LIVE}|someone)\b(?! resour)"
    rf"|\b(?:get|give|connect|transfer|put) me (?:through )?(?:to |with )?(?:an? |your ){_LIVE}\b"
    r"|\bi (?:want|need) (?:an? |your )(?:human|real person|live agent|representative)\b"
    r"(?![- ](?:read|resour))"
    rf"|^\W*(?:{_HUMAN}|live agent)(?:,? please)?\W*$|\bescalate (?:this|my)\b"
)
_CONFUSION = re.compile(
    r"\bi (?:still )?(?:don'?t|do not) (?:understand|get it|follow)"
    r"|\bi(?:'m| am) (?:still )?confused|\bwhat (?:do you mean|are you talking about)"
    r"|\b(?:makes no|doesn'?t make|does not make) sense|\bnot what i (?:asked|meant|wanted|said)"
    r"|\byou (?:misunderstood|didn'?t (?:answer|understand))"
    r"|\b(?:doesn'?t|does not) answer my|^\W*(?:huh|what)\s*\?+\W*$"
)
_REPHRASING = re.compile(r"\b(?:i meant?|let me rephrase|in other words|to be clear|i asked)\b")
_FILLER = re.compile(
    "a|an|the|i|me|my|we|our|you|your|it|its|is|are|was|were|be|am|do|does|did|can|could|would"
    "|will|should|to|of|for|in|on|at|with|and|or|how|what|when|where|which|why|who|that|this|there"
    "|please|want|need|like|know|tell|get|have|has|about|again|just|so|any|some|way|possible|."
)
_REQUEST_KEYS = ("question", "query", "message", "ticket", "text", "prompt", "input", "content")


class UserTurn(NamedTuple):
    """The little that is kept of a run to compare the next one with."""

    run_id: str
    request: str
    started_at: float
    ended_at: float
    repeats: tuple[str, ...] = ()
    """How it repeated the turn before: as a `retry`, a `rephrase`, or in turn both."""


def turn_of(run: Run) -> UserTurn:
    start = run.started_at or 0.0
    request = _request_in(run.input)[:_KEPT_CHARACTERS]
    return UserTurn(run.id, request, start, start + (run.latency_ms or 0) / 1000)


def cues_in(turn: UserTurn) -> list[str]:
    text = turn.request.lower().replace("\u2019", "'")
    patterns = {"escalation": _ESCALATION, "confusion": _CONFUSION}
    return [kind for kind, pattern in patterns.items() if pattern.search(text)]


def reactions(earlier: UserTurn, later: UserTurn) -> list[str]:
    """The kinds of signal that `later` gives about `earlier`."""
    wait = later.started_at - earlier.ended_at
    if wait > CONVERSATION_SECONDS:
        return []
    kinds = cues_in(later)
    before, after = _words(earlier.request), _words(later.request)
    if before == after:
        # "yes" may well be said twice.
        return kinds + ["retry"] * (wait <= _RETRY_SECONDS and len(after) > 2)
    return kinds + ["rephrase"] * (wait <= _REPHRASE_SECONDS and _rephrases(earlier, later))


def _rephrases(earlier: UserTurn, later: UserTurn) -> bool:
    before, after = _topics(earlier.request), _topics(later.request)
    if _REPHRASING.search(later.request.lower()):
        return bool(before & after)
    # Another order number or city makes it another question.
    particulars = _particulars(earlier.request), _particulars(later.request)
    if particulars[0] - particulars[1] and particulars[1] - particulars[0]:
        return False
    shared = len(before & after)
    return shared >= min(2, len(before), len(after)) > 0 and shared / len(before | after) >= 0.4


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _topics(text: str) -> set[str]:
    words = (word for word in _words(text) if not _FILLER.fullmatch(word))
    return {re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word) for word in words}


def _particulars(text: str) -> set[str]:
    return set(re.findall(r"\w*\d\w*|(?<=[a-z,] )[A-Z]\w+", text))


def _request_in(value: Json) -> str:
    """What the user last said, in a run's input."""
    if isinstance(value, list):
        if len(value) == 2 and value[0] in ("user", "human"):
            return _request_in(value[1])
        return next(filter(None, map(_request_in, reversed(value))), "")
    if not isinstance(value, dict):
        return value if isinstance(value, str) else ""
    if is_message(value) and role_of(value) != "user":
        return ""
    for key in (*_REQUEST_KEYS, "messages"):
        if text := _request_in(value.get(key)):
            return text
    return max(map(_request_in, value.values()), key=len, default="")
