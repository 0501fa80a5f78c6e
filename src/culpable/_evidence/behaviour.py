"""What a user's next message says about the answer before it. The cues are English."""

from typing import NamedTuple

from culpable._model import Json, Run
from culpable._model.patterns import lazy_pattern
from culpable._model.values.messages import is_message, role_of

_RETRY_SECONDS = 60
_REPHRASE_SECONDS = 600
CONVERSATION_SECONDS = 3600
_KEPT_CHARACTERS = 1000

_HUMAN = r"(?:human|person|operator|representative|supervisor|manager)"
_LIVE = rf"(?:real |live |actual )?(?:{_HUMAN}|agent)"
# Each cue has two patterns: for a phrase anywhere, and for a whole message.
_ESCALATION = lazy_pattern(
    rf"\b(?:(?:speak|talk|chat)(?:ing)? (?:to|with) (?:an? |your )?(?:{_LIVE}|someone)\b(?! resour)"
    rf"|(?:get|give|connect|transfer|put) me (?:through )?(?:to |with )?(?:an? |your ){_LIVE}\b"
    r"|i (?:want|need) (?:an? |your )(?:human|real person|live agent|representative)\b"
    r"(?![- ](?:read|resour))"
    r"|escalate (?:this|my)\b)"
)
_ONLY_ESCALATION = lazy_pattern(rf"\W*(?:{_HUMAN}|live agent)(?:,? please)?\W*")
_CONFUSION = lazy_pattern(
    r"\b(?:i (?:still )?(?:don'?t|do not) (?:understand|get it|follow)"
    r"|i(?:'m| am) (?:still )?confused|what (?:do you mean|are you talking about)"
    r"|(?:makes no|doesn'?t make|does not make) sense|not what i (?:asked|meant|wanted|said)"
    r"|you (?:misunderstood|didn'?t (?:answer|understand))"
    r"|(?:doesn'?t|does not) answer my)"
)
_ONLY_CONFUSION = lazy_pattern(r"\W*(?:huh|what)\s*\?\W*")
_REPHRASING = lazy_pattern(r"\b(?:i meant?|let me rephrase|in other words|to be clear|i asked)\b")
_WORD = lazy_pattern(r"\w+")
_ENDING = lazy_pattern(r"(?<=\w{3})(?:ing|ed|es|e|s)\b")
_PARTICULAR = lazy_pattern(r"\w*\d\w*|(?<=[a-z,] )[A-Z]\w+")
_FILLER_TEXT = (
    "an the me my we our you your it its is are was were be am do does did can could would "
    "will should to of for in on at with and or how what when where which why who that this there "
    "please want need like know tell get have has about again just so any some way possible"
)
_FILLER = frozenset(_FILLER_TEXT.split())
_REQUEST_KEYS = ("question", "query", "message", "ticket", "text", "prompt", "input", "content")


class UserTurn(NamedTuple):
    """The little that is kept of a run to compare the next one with."""

    run_id: str
    request: str
    topics: str
    """The stems of the request's words, less those that any request has, with spaces between."""
    cues: tuple[str, ...]
    """The signals that its words give about the turn before: `escalation` and `confusion`."""
    started_at: float
    ended_at: float
    repeats: tuple[str, ...] = ()
    """How it repeated the turn before: as a `retry`, a `rephrase`, or in turn both."""


def turn_of(run: Run) -> UserTurn:
    """Return what the user last said in a run, and when."""
    start = run.started_at or 0.0
    end = start + (run.latency_ms or 0) / 1000
    request = _request_in(run.input)[:_KEPT_CHARACTERS]
    return UserTurn(run.id, request, _topics(request), _cues(request), start, end)


def reactions(earlier: UserTurn, later: UserTurn) -> list[str]:
    """Return the kinds of signal that `later` gives about `earlier`."""
    wait = later.started_at - earlier.ended_at
    if wait > CONVERSATION_SECONDS:
        return []
    kinds = list(later.cues)
    if earlier.topics == later.topics and _words(earlier.request) == _words(later.request):
        if wait <= _RETRY_SECONDS and len(_words(later.request)) > 2:  # "yes" may be said twice.
            kinds.append("retry")
    elif wait <= _REPHRASE_SECONDS and _rephrases(earlier, later):
        kinds.append("rephrase")
    return kinds


def _cues(request: str) -> tuple[str, ...]:
    text = request.lower().replace("\u2019", "'")
    cues = []
    if _ESCALATION.search(text) or _ONLY_ESCALATION.fullmatch(text):
        cues.append("escalation")
    if _CONFUSION.search(text) or _ONLY_CONFUSION.fullmatch(text):
        cues.append("confusion")
    return tuple(cues)


def _rephrases(earlier: UserTurn, later: UserTurn) -> bool:
    before, after = set(earlier.topics.split()), set(later.topics.split())
    shared = len(before & after)
    if not shared:
        return False
    if _REPHRASING.search(later.request.lower()):
        return True
    if shared < min(2, len(before), len(after)) or shared / len(before | after) < 0.4:
        return False
    # Another order number or city makes it another question.
    named_before = set(_PARTICULAR.findall(earlier.request))
    named_after = set(_PARTICULAR.findall(later.request))
    return named_before <= named_after or named_after <= named_before


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _topics(request: str) -> str:
    words = [word for word in _words(request) if len(word) > 1 and word not in _FILLER]
    return _ENDING.sub("", " ".join(words))


def _request_in(value: Json) -> str:
    """Return what the user last said, in a run's input."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        if len(value) == 2 and value[0] in ("user", "human"):
            return _request_in(value[1])
        return next(filter(None, map(_request_in, reversed(value))), "")
    if not isinstance(value, dict) or (is_message(value) and role_of(value) != "user"):
        return ""
    for key in (*_REQUEST_KEYS, "messages"):
        if key in value:
            text = _request_in(value[key])
            if text:
                return text
    return max(map(_request_in, value.values()), key=len, default="")
