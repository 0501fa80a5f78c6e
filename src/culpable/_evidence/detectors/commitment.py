"""The step that first stated what the run went on to give as its answer."""

import re
from collections.abc import Iterator, Sequence

from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.detectors.wording import gives_up
from culpable._evidence.dialogue import Utterance
from culpable._graph.episode import producers_of
from culpable._text import quoted
from culpable._values.marks import marks_in
from culpable._values.messages import latest, text_of

_DECLARED = re.compile(r"\banswer\W{0,4}(?: is|:)[\s*:`\"']*([^\n]{1,200})", re.IGNORECASE)
_ASSERTING = (
    r"(?:\b(?:is|are|was|were|be|as|of|within|takes?|costs?|has|have)\b|[:=]|\*\*)"
    r"[\s*:`\"'“$\\({\[]{0,12}(?:(?:approximately|about|indeed|the|boxed\W|text\w*\W)[\s*\"]{0,4})?"
)
_VALUE = re.compile(
    _ASSERTING + r"(?:(?<=[\"“`*])([^\"”`*\n:]{2,80})(?=[\"”`]|\*\*)"  # quoted or stressed
    r"|(-?\d[\d,]*(?:\.\d+)?)(?!\w)|([A-Z][a-z]+(?: [A-Z][a-z]+)+))"  # a number or a name
)
_NUMBERING = re.compile(
    r"^[ \t#*]*\d+[.)] |\bstep \d+|\bexit ?code:? \d+", re.IGNORECASE | re.MULTILINE
)
_CLOSING_TURNS = 3
_CLOSING_CHARS = 800
_MOST_VALUES = 12
_MOST_WORDS = 8
_CURT = 120


def commitment(scan: Scan) -> Iterator[Finding]:
    run, turns = scan.run, scan.utterances
    if run.error or gives_up(run.output):
        return
    spoken = [turn for turn in turns if turn.speaks or turn.ran_program]
    said = [
        (turn, _NUMBERING.sub(" ", turn.text))
        for turn in spoken
        if not turn.sets_task and not turn.error and not turn.step.goto
    ]
    asked = text_of(latest(run.input))
    for closing, text in reversed(said[-_CLOSING_TURNS:]):
        if closing.has_code:
            return
        for value in _values(text):
            if _whole(value).search(asked) or not (first := _first_to_state(value, said)):
                continue
            if first.index not in producers_of(run):
                reason = f"the first to give {quoted(value)}, as the final answer does"
                yield Finding(first.author, reason)
            return


def _whole(value: str, lead: str = "") -> re.Pattern[str]:
    return re.compile(rf"{lead}(?<![\w.,]){re.escape(value)}(?!\w|[.,]\d)")


def _first_to_state(value: str, said: Sequence[tuple[Utterance, str]]) -> Utterance | None:
    """The first to assert the value, rather than mention it among others."""
    anywhere, asserted = _whole(value), _whole(value, _ASSERTING)
    for turn, text in said:
        if value in text and (anywhere if len(text) < _CURT else asserted).search(text):
            return turn
    return None


def _values(text: str) -> list[str]:
    """What a closing message gives as its answer, the likeliest first."""
    declared = [found[1] for found in _DECLARED.finditer(text)][-1:]
    closing = f": {declared[0]}" if declared else text[-_CLOSING_CHARS:]
    asserted = [next(filter(None, found.groups())) for found in _VALUE.finditer(closing)]
    values = [value for value in declared if len(value) < 60] + asserted[::-1]
    trimmed = (value.strip(" *`\"'.,") for value in values)
    return list(dict.fromkeys(value for value in trimmed if _is_value(value)))[:_MOST_VALUES]


def _is_value(text: str) -> bool:
    """Not a sentence, and not a keyword such as the one that ends a conversation."""
    keyword = text.isalpha() and text.isupper()
    return 0 < len(text.split()) <= _MOST_WORDS and not keyword and not marks_in(text)
