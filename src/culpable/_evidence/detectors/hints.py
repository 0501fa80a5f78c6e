"""Reasons to suspect a step that are too weak to accuse it. They read a run as a conversation."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from culpable._evidence import words
from culpable._evidence.detectors.progress import gives_up
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._model import Json, Step
from culpable._model.graph.episode import producers_of, role_of_step
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_person
from culpable._model.text import quoted
from culpable._model.values.marks import marks_in
from culpable._model.values.media import without_media
from culpable._model.values.messages import is_history, is_message, is_result, latest, text_of
from culpable._model.values.tool_errors import error_in, error_in_report, exit_status
from culpable._model.workers import worker_of

_CODE = lazy_pattern(r"```(?:python|py|bash|sh|shell|sql|js|javascript)\b", re.IGNORECASE)
_NO_OUTPUT = lazy_pattern(r"[:\n]\s*(?:\[\]|\{\}|None|null)\s*\Z|:\s*\Z")
_RECENT_TURNS = 8
_REQUEST_CHARS = 80
_MOST_READ = 20_000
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


class _Turn(NamedTuple):
    """What one step said."""

    step: Step
    text: str
    speaks: bool
    """It is an agent's own words, not a person's, a tool's, a program's or a piece of data."""
    author: int
    """Who answers for it: the step itself, or the one whose program it ran."""
    error: str | None
    has_code: bool
    sets_task: bool
    """It hands the request on word for word, so it is a brief or a plan and no attempt at it."""

    @property
    def ran_program(self) -> bool:
        return self.author != self.step.index


def _turns(scan: Scan) -> list[_Turn]:
    """One turn for each step of a run, in order."""
    request = without_media(text_of(latest(scan.run.input))).strip()[:_REQUEST_CHARS]
    turns: list[_Turn] = []
    for step in scan.run.steps:
        output = latest(step.output)
        text = without_media(text_of(output))
        if len(text) > _MOST_READ:
            text = f"{text[: _MOST_READ // 2]}\n{text[-_MOST_READ // 2 :]}"
        is_report = exit_status(text) is not None
        coders = [turn.step.index for turn in turns[-_RECENT_TURNS:] if turn.has_code]
        is_agent = role_of_step(step) != "tool" and not is_person(step)
        runs_programs = is_report or words.NO_PROGRAM.search(text, 0, 120)
        has_code = _CODE.search(text) is not None
        turn = _Turn(
            step=step,
            text=text,
            speaks=is_agent and not runs_programs and _is_prose(output),
            author=coders[-1] if is_report and coders else step.index,
            error=step.error or error_in(step.output) or error_in_report(text),
            has_code=has_code,
            sets_task=len(request) > _REQUEST_CHARS // 2 and request in text and not has_code,
        )
        turns.append(turn)
    return turns


def _is_prose(output: Json) -> bool:
    if isinstance(output, dict) and not is_message(output):
        return any(isinstance(item, str) or _is_prose(item) for item in output.values())
    if isinstance(output, list):
        return is_history(output) and _is_prose(output[-1])
    if isinstance(output, dict):
        return not is_result(output)
    return isinstance(output, str) and not (output.endswith(">") and marks_in(output[:20]))


def inventions(scan: Scan) -> Iterator[Finding]:
    """Find the agents that say that they assumed, simulated or made up data."""
    for turn in scan.once(_turns):
        said = _admission(words.ADMITS_INVENTING, turn)
        if said:
            yield Finding(turn.step.index, f"it says {said}")


def unsupported_claims(scan: Scan) -> Iterator[Finding]:
    """Find claims to have looked something up, made before any source had given anything."""
    run = scan.run
    informed: set[int | None] = {edge.target for edge in run.edges if edge.observed}
    informed.update(step.parent for step in run.steps if step.kind != "model")
    for turn in scan.once(_turns):
        printed_nothing = turn.ran_program and _NO_OUTPUT.search(turn.text[-40:])
        if turn.error or printed_nothing or turn.sets_task:
            continue
        is_data = not turn.speaks and not isinstance(turn.step.output, str)
        is_a_source = is_data or turn.ran_program or role_of_step(turn.step) == "tool"
        if is_a_source or turn.step.index in informed:
            return
        said = _admission(words.LOOKED_IT_UP, turn)
        if said and not turn.has_code:
            yield Finding(turn.step.index, f"it says {said}, but no tool had given a result")


def unrecovered_errors(scan: Scan) -> Iterator[Finding]:
    """Find errors after which the agent that reported them never did better."""
    open_errors: dict[str, _Turn] = {}
    for turn in scan.once(_turns):
        if not turn.error:
            open_errors.pop(turn.step.agent, None)
        elif turn.step.error_from is None:
            open_errors.setdefault(turn.step.agent, turn)
    for turn in open_errors.values():
        # A tool's own error already counts against it.
        if turn.ran_program or role_of_step(turn.step) != "tool":
            yield Finding(turn.author, turn.error or "")


def _admission(pattern: re.Pattern[str], turn: _Turn) -> str | None:
    """The agent's first words that match a pattern and are not denied, as a quotation."""
    if not turn.speaks or turn.sets_task:
        return None
    for found in pattern.finditer(turn.text):
        start = found.start()
        if not words.DENIAL.search(turn.text, max(0, start - _DENIED_WITHIN), start):
            line = turn.text[start : found.end() + _QUOTED_AFTER].partition("\n")[0]
            return quoted(line)
    return None


def commitment(scan: Scan) -> Iterator[Finding]:
    """Find the first of several agents to assert the value that another gave as the answer."""
    run = scan.run
    if run.error or gives_up(run.output):
        return
    spoken = [turn for turn in scan.once(_turns) if turn.speaks or turn.ran_program]
    speakers = {worker_of(run, turn.step).label for turn in spoken if not turn.step.plumbing}
    if len(speakers) < 2:
        return  # An agent that repeats itself has misled nobody.
    attempts = [
        turn._replace(text=_NUMBERING.sub(" ", turn.text))
        for turn in spoken
        if not turn.sets_task and not turn.error and not turn.step.goto
    ]
    request = text_of(latest(run.input))
    for closing in reversed(attempts[-_CLOSING_TURNS:]):
        if closing.has_code:
            return
        for value in _values_given_as_answer(closing.text):
            if _standing_alone(value).search(request):
                continue
            first = _first_to_state(value, attempts)
            if first is None:
                continue
            if first.step.index not in producers_of(run):
                reason = f"the first to give {quoted(value)}, as the final answer does"
                yield Finding(first.author, reason)
            return


def _standing_alone(value: str, lead: str = "") -> re.Pattern[str]:
    return re.compile(rf"{lead}(?<![\w.,]){re.escape(value)}(?!\w|[.,]\d)")


def _first_to_state(value: str, turns: Sequence[_Turn]) -> _Turn | None:
    """The first turn to assert the value, rather than mention it among others."""
    anywhere = _standing_alone(value)
    asserted = _standing_alone(value, words.BEFORE_AN_ASSERTED_VALUE)
    for turn in turns:
        pattern = anywhere if len(turn.text) < _CURT else asserted
        if value in turn.text and pattern.search(turn.text):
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
