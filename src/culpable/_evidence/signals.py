"""The signals that nobody has to send: those in a run's result, and in the user's next message."""

from collections.abc import Sequence
from typing import NamedTuple

from culpable._evidence import words
from culpable._model import Check, Json, Run, Signal
from culpable._model.methods import TOOL_ERROR, TOOL_ERROR_SIGN, traits_of
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_tool, result_of
from culpable._model.values.blank import is_blank
from culpable._model.values.messages import is_message, role_of

ANSWER_FAULTS = ("hallucination", "missing_evidence", "unfinished")
"""The categories of a judged outcome that are signals too."""
_RETRY_SECONDS = 60
_REPHRASE_SECONDS = 600
CONVERSATION_SECONDS = 3600
_KEPT_CHARACTERS = 1000
_WORD = lazy_pattern(r"\w+")
_ENDING = lazy_pattern(r"(?<=\w{3})(?:ing|ed|es|e|s)\b")
_PARTICULAR = lazy_pattern(r"\w*\d\w*|(?<=[a-z,] )[A-Z]\w+")
_REQUEST_KEYS = ("question", "query", "message", "ticket", "text", "prompt", "input", "content")


def result_signals(run: Run, checks: Sequence[Check]) -> list[Signal]:
    """The signals in a run's own result: it is unfinished or empty, or a tool failed."""
    kinds: dict[str, Json] = {}
    if run.ending in ("raised", "cancelled"):
        kinds["unfinished"] = None
    elif _is_empty(run):
        kinds["empty"] = None
    for step in run.steps:
        if step.kind == "tool" and step.error is not None:
            kinds.setdefault("tool_error", step.agent)
    for check in checks:
        if check.status != "fail":
            continue
        if traits_of(check) in (TOOL_ERROR, TOOL_ERROR_SIGN) and check.step is not None:
            if is_tool(run.steps[check.step]):
                kinds.setdefault("tool_error", run.steps[check.step].agent)
        elif check.category in ANSWER_FAULTS and check.source == "model":
            kinds.setdefault(check.category, check.reason)
    return [Signal(kind=kind, value=value) for kind, value in kinds.items()]


def _is_empty(run: Run) -> bool:
    """Whether a run's result is blank. A function that returns `None` may just have no result."""
    result = result_of(run)
    if isinstance(result, dict | list) and not run.output_keys:
        return not result  # `{"errors": []}` is an answer.
    return result is not None and is_blank(result)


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
    if earlier.topics == later.topics and _words_in(earlier.request) == _words_in(later.request):
        if wait <= _RETRY_SECONDS and len(_words_in(later.request)) > 2:  # "yes" may be said twice.
            kinds.append("retry")
    elif wait <= _REPHRASE_SECONDS and _rephrases(earlier, later):
        kinds.append("rephrase")
    return kinds


def _cues(request: str) -> tuple[str, ...]:
    text = request.lower().replace("\u2019", "'")
    cues = []
    if words.ESCALATION.search(text) or words.ONLY_ESCALATION.fullmatch(text):
        cues.append("escalation")
    if words.CONFUSION.search(text) or words.ONLY_CONFUSION.fullmatch(text):
        cues.append("confusion")
    return tuple(cues)


def _rephrases(earlier: UserTurn, later: UserTurn) -> bool:
    before, after = set(earlier.topics.split()), set(later.topics.split())
    shared = len(before & after)
    if not shared:
        return False
    if words.REPHRASING.search(later.request.lower()):
        return True
    if shared < min(2, len(before), len(after)) or shared / len(before | after) < 0.4:
        return False
    # Another order number or city makes it another question.
    named_before = set(_PARTICULAR.findall(earlier.request))
    named_after = set(_PARTICULAR.findall(later.request))
    return named_before <= named_after or named_after <= named_before


def _words_in(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _topics(request: str) -> str:
    telling = [w for w in _words_in(request) if len(w) > 1 and w not in words.IN_ANY_REQUEST]
    return _ENDING.sub("", " ".join(telling))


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
