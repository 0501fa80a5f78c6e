"""Reasons to suspect a step that are too weak to accuse it."""

import re
from collections.abc import Iterator, Sequence

from culpable._evidence import words
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.detectors.wording import gives_up
from culpable._evidence.dialogue import Utterance
from culpable._model.graph.episode import producers_of, role_of
from culpable._model.patterns import lazy_pattern
from culpable._model.text import quoted
from culpable._model.values.marks import marks_in
from culpable._model.values.messages import latest, text_of
from culpable._model.workers import worker_of

_DENIED_WITHIN = 30
_QUOTED_AFTER = 60
_ASSERTED_VALUE = lazy_pattern(
    words.BEFORE_AN_ASSERTED_VALUE
    + r"(?:(?<=[\"“`*])([^\"”`*\n:]{2,80})(?=[\"”`]|\*\*)"  # quoted or stressed
    + r"|(-?\d[\d,]*(?:\.\d+)?)(?!\w)|([A-Z][a-z]+(?: [A-Z][a-z]+)+))"  # a number or a name
)
_NUMBERING = lazy_pattern(
    r"^[ \t#*]*\d+[.)] |\bstep \d+|\bexit ?code:? \d+", re.IGNORECASE | re.MULTILINE
)
_CLOSING_TURNS = 3
_CLOSING_CHARS = 800
_MOST_VALUES = 12
_MOST_WORDS = 8
_LONGEST_DECLARED = 60
_CURT = 120


def inventions(scan: Scan) -> Iterator[Finding]:
    """Finds the agents that say that they assumed, simulated or made up data."""
    for turn in scan.utterances:
        if turn.sets_task:
            continue
        said = _said(words.INVENTS, turn)
        if said:
            yield Finding(turn.index, f"it says {said}")


def unsupported_claims(scan: Scan) -> Iterator[Finding]:
    """Finds claims to have looked something up, made before any source had given anything."""
    run = scan.run
    informed: set[int | None] = {edge.target for edge in run.edges if edge.observed}
    informed.update(step.parent for step in run.steps if step.kind != "model")
    for turn in scan.utterances:
        if turn.error or turn.printed_nothing or turn.sets_task:
            continue
        if turn.ran_program or turn.index in informed or _is_data(turn):
            return
        said = _said(words.LOOKED_IT_UP, turn)
        if said and not turn.has_code:
            yield Finding(turn.index, f"it says {said}, but no tool had given a result")


def unrecovered_errors(scan: Scan) -> Iterator[Finding]:
    """Finds errors after which the agent that reported them never did better."""
    open_errors: dict[str, Utterance] = {}
    for turn in scan.utterances:
        if not turn.error:
            open_errors.pop(turn.step.agent, None)
        elif turn.step.error_from is None:
            open_errors.setdefault(turn.step.agent, turn)
    for turn in open_errors.values():
        # A tool's own error already counts against it.
        if turn.ran_program or role_of(turn.step) != "tool":
            yield Finding(turn.author, turn.error or "")


def _said(pattern: re.Pattern[str], turn: Utterance) -> str | None:
    """The agent's first words that match a pattern and are not denied, as a quotation."""
    if not turn.speaks:
        return None
    for found in pattern.finditer(turn.text):
        start = found.start()
        if not words.DENIAL.search(turn.text, max(0, start - _DENIED_WITHIN), start):
            line = turn.text[start : found.end() + _QUOTED_AFTER].partition("\n")[0]
            return quoted(line)
    return None


def _is_data(turn: Utterance) -> bool:
    if role_of(turn.step) == "tool":
        return True
    return not turn.speaks and not isinstance(turn.step.output, str)


def commitment(scan: Scan) -> Iterator[Finding]:
    """Finds the first of several agents to assert the value that another gave as the answer."""
    run = scan.run
    if run.error or gives_up(run.output):
        return
    spoken = [turn for turn in scan.utterances if turn.speaks or turn.ran_program]
    speakers = {worker_of(run, turn.step).label for turn in spoken if not turn.step.plumbing}
    if len(speakers) < 2:
        return  # An agent that repeats itself has misled nobody.
    said = [
        (turn, _NUMBERING.sub(" ", turn.text))
        for turn in spoken
        if not turn.sets_task and not turn.error and not turn.step.goto
    ]
    request = text_of(latest(run.input))
    for closing, text in reversed(said[-_CLOSING_TURNS:]):
        if closing.has_code:
            return
        for value in _values_given_as_answer(text):
            if _standing_alone(value).search(request):
                continue
            first = _first_to_state(value, said)
            if first is None:
                continue
            if first.index not in producers_of(run):
                reason = f"the first to give {quoted(value)}, as the final answer does"
                yield Finding(first.author, reason)
            return


def _standing_alone(value: str, lead: str = "") -> re.Pattern[str]:
    return re.compile(rf"{lead}(?<![\w.,]){re.escape(value)}(?!\w|[.,]\d)")


def _first_to_state(value: str, said: Sequence[tuple[Utterance, str]]) -> Utterance | None:
    """The first turn to assert the value, rather than mention it among others."""
    anywhere = _standing_alone(value)
    asserted = _standing_alone(value, words.BEFORE_AN_ASSERTED_VALUE)
    for turn, text in said:
        pattern = anywhere if len(text) < _CURT else asserted
        if value in text and pattern.search(text):
            return turn
    return None


def _values_given_as_answer(text: str) -> list[str]:
    """The values that a closing message asserts, the likeliest to be its answer first."""
    values = []
    closing = text[-_CLOSING_CHARS:]
    declared = words.DECLARES_AN_ANSWER.findall(text)
    if declared:
        closing = f": {declared[-1]}"
        if len(declared[-1]) < _LONGEST_DECLARED:
            values.append(declared[-1])
    for stressed, number, name in reversed(_ASSERTED_VALUE.findall(closing)):
        values.append(stressed or number or name)
    trimmed = (value.strip(" *`\"'.,") for value in values)
    return list(dict.fromkeys(filter(_is_value, trimmed)))[:_MOST_VALUES]


def _is_value(text: str) -> bool:
    """Whether a text is no sentence, and no keyword such as the one that ends a conversation."""
    is_keyword = text.isalpha() and text.isupper()
    return 0 < len(text.split()) <= _MOST_WORDS and not is_keyword and not marks_in(text)
