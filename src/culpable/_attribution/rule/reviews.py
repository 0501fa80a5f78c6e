"""The words in which one step turns down another's work, and asks for it again."""

import re

from culpable._model import Step
from culpable._model.patterns import lazy_pattern
from culpable._model.values.messages import leaves


def _any_of(words: str) -> re.Pattern[str]:
    return lazy_pattern(rf"(?<![a-z])(?:{'|'.join(words.split())})(?![a-z])")


_REVIEWER = lazy_pattern(
    r"review|critic|critiq|check|valid|verif|judge|grade|eval|lint|audit|inspect|test|feedback"
    r"|reflect|approv|(?<![a-z])qa(?![a-z])"
)
_ACCEPTS = _any_of(r"ok okay approved? accept\w* pass(?:ed|es)? valid good success\w* correct done")
_REFUSES = _any_of(r"reject\w* revise revision retry redo fail(?:ed|s)? invalid")
_FEEDBACK = _any_of(
    r"feedback critiques? criticism reviews? errors? issues problems objections? corrections?"
    r" complaints? violations?"
)
_OBJECTS = _any_of(
    r"\w*errors? \w*exception traceback invalid malformed fail(?:ed|s|ure)? reject(?:ed)? revise"
    r" rewrite redo retry again fix wrong incorrect feedback expected not\svalid"
    r" too\s(?:long|short)"
)
_NO_FAULTS = _any_of(
    r"(?:no|zero|0|without)\s(?:\w+\s)?(?:errors?|failures?|issues|problems|failed)"
)
_BY_TRY = _any_of(r"attempts? tr(?:y|ies) retr(?:y|ies) rounds? iterations? temperature seed calls")
_LONGEST = 2000


def is_reviewer(name: str) -> bool:
    """Whether a step's name says that it reviews others' work."""
    return _REVIEWER.search(name.lower()) is not None


def is_feedback_key(key: str) -> bool:
    """Whether a key's name says that it holds a review or an error."""
    return _FEEDBACK.search(key.lower()) is not None


def varies_by_try(key: str) -> bool:
    """Whether a value under this key may differ between two tries at one request."""
    return _BY_TRY.search(key.lower()) is not None


def objects(text: str) -> bool:
    """Whether a text says that something was wrong, or asks for it again."""
    return _OBJECTS.search(_NO_FAULTS.sub("", text[-_LONGEST:].lower())) is not None


def is_rejection(review: Step) -> bool:
    """Whether a step turned down what it was given: it raised, or its output says so."""
    if review.error:
        return True
    by_reviewer = is_reviewer(review.label)
    has_objection = False
    for key, leaf in leaves(review.changed or review.output):
        key = key.lower()
        if isinstance(leaf, bool):
            if _REFUSES.search(key):
                return leaf
            if _ACCEPTS.search(key) or (by_reviewer and not key):
                return not leaf
        elif isinstance(leaf, str) and leaf:
            is_a_ruling = by_reviewer or len(leaf.split()) == 1
            is_feedback = by_reviewer and is_feedback_key(key)
            has_objection |= is_a_ruling and objects(leaf)
            has_objection |= is_feedback and not _ACCEPTS.search(leaf.lower())
    return has_objection
