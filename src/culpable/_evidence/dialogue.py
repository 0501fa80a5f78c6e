"""A run read as a conversation: what each step said, and whose code it ran."""

import re
from dataclasses import dataclass

from culpable._evidence import words
from culpable._model import Json, Run, Step
from culpable._model.graph.episode import role_of
from culpable._model.patterns import lazy_pattern
from culpable._model.values.marks import marks_in
from culpable._model.values.media import without_media
from culpable._model.values.messages import is_history, is_message, is_result, latest, text_of
from culpable._model.values.tool_errors import error_in, error_in_report, exit_status

_CODE = lazy_pattern(r"```(?:python|py|bash|sh|shell|sql|js|javascript)\b", re.IGNORECASE)
_BLANK = lazy_pattern(r"[:\n]\s*(?:\[\]|\{\}|None|null)\s*\Z|:\s*\Z")
_PEOPLE = frozenset({"human", "user", "system"})
_LOOK_BACK = 8
_REQUEST_CHARS = 80
_MOST_READ = 20_000


@dataclass(frozen=True)
class Utterance:
    """What one step said."""

    step: Step
    text: str
    speaks: bool
    """It is an agent's own words, not a person's, a tool's, a program's or a piece of data."""
    author: int
    """Who answers for it: the step itself, or the one whose program it ran."""
    error: str | None
    sets_task: bool
    """It hands the request on word for word, so it is a brief or a plan and no attempt at it."""

    @property
    def index(self) -> int:
        return self.step.index

    @property
    def has_code(self) -> bool:
        return _CODE.search(self.text) is not None

    @property
    def ran_program(self) -> bool:
        return self.author != self.index

    @property
    def printed_nothing(self) -> bool:
        return self.ran_program and not self.error and bool(_BLANK.search(self.text[-40:]))


def utterances_of(run: Run) -> list[Utterance]:
    """One utterance for each step of a run, in order."""
    request = without_media(text_of(latest(run.input))).strip()[:_REQUEST_CHARS]
    turns: list[Utterance] = []
    for step in run.steps:
        turns.append(_utterance(step, request, turns[-_LOOK_BACK:]))
    return turns


def _utterance(step: Step, request: str, recent: list[Utterance]) -> Utterance:
    output = latest(step.output)
    text = without_media(text_of(output))
    if len(text) > _MOST_READ:
        text = f"{text[: _MOST_READ // 2]}\n{text[-_MOST_READ // 2 :]}"
    is_report = exit_status(text) is not None
    author = step.index
    if is_report:
        author = next((turn.index for turn in reversed(recent) if turn.has_code), author)
    is_agent = role_of(step) != "tool" and not is_person(step)
    runs_programs = is_report or words.NO_PROGRAM.search(text, 0, 120) is not None
    repeats_request = len(request) > _REQUEST_CHARS // 2 and request in text
    return Utterance(
        step=step,
        text=text,
        speaks=is_agent and not runs_programs and _is_prose(output),
        author=author,
        error=step.error or error_in(step.output) or error_in_report(text),
        sets_task=repeats_request and not _CODE.search(text),
    )


def is_person(step: Step) -> bool:
    """Whether a step is a message of the chat roles that no agent writes."""
    return step.agent in _PEOPLE


def _is_prose(output: Json) -> bool:
    if isinstance(output, dict) and not is_message(output):
        return any(isinstance(item, str) or _is_prose(item) for item in output.values())
    if isinstance(output, list):
        return is_history(output) and _is_prose(output[-1])
    if isinstance(output, dict):
        return not is_result(output)
    return isinstance(output, str) and not (output.endswith(">") and marks_in(output[:20]))
