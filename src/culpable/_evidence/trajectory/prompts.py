"""The three questions of trajectory analysis, and the shape of their answers."""

from collections.abc import Sequence
from typing import TypeAlias

from culpable._evidence.trajectory.windows import Window
from culpable._judging.prompt import RECORDED_TEXT, delimited
from culpable._judging.truncate import cut
from culpable._model import Json, Run, Signal
from culpable._model.run import result_of
from culpable._values.messages import latest, without_metadata

Request: TypeAlias = tuple[str, Json]

_STEP = {"type": "integer"}
_STEP_OR_NONE = {"type": ["integer", "null"]}
# A small model may never close a string. Servers that enforce the schema stop it here.
_TEXT = {"type": "string", "maxLength": 400}
_CASE_CHARS = 3000


def _object(**fields: Json) -> Json:
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def _list(item: Json, most: int) -> Json:
    return {"type": "array", "items": item, "maxItems": most}


_FIELDS = {
    "failure_step": (_STEP_OR_NONE, "the step in which the failure finally shows."),
    "subtasks": (
        _list(_object(result=_TEXT, first=_STEP, last=_STEP, rests_on=_STEP_OR_NONE), 4),
        "up to 4 stretches of work. `result` is what it tried and found, in a few words. `first` "
        "and `last` are its steps. `rests_on` is the last step of the subtask it builds on.",
    ),
    "uses": (
        _list(_object(step=_STEP, source=_STEP), 6),
        'up to 6 cases, not yet listed under "uses", where a step relied on an earlier '
        "step's output.",
    ),
    "mistakes": (
        _list(
            _object(
                what=_TEXT, step=_STEP, inherited_from=_STEP_OR_NONE, corrected_at=_STEP_OR_NONE
            ),
            6,
        ),
        "up to 6 steps whose output is wrong, invented, unfounded or not what was asked, earliest "
        "first. `what` is one sentence. `inherited_from` is the earlier step that it took the "
        "mistake from, or null if it made it. `corrected_at` is the later step that put it right, "
        "or null.",
    ),
    "retries": (
        _list(_object(what=_TEXT, steps=_list(_STEP, 12)), 3),
        "up to 3 groups of steps that tried the same thing again and never got further. Leave out "
        "retries that worked in the end.",
    ),
}

_READ = """\
A run of a multi-agent application went wrong. Read its steps and report on them. Text such as \
<as in step 3> stands for something shown there. "flags" come from simple code and may be wrong."""

_JOIN = """\
A run of a multi-agent application went wrong. It was read in parts, and below are the notes on \
each. Join them: a mistake may be inherited or corrected in another part, and retries may span \
several. Use only the step numbers in the notes."""

_MEND = """\
A run of a multi-agent application went wrong, and step {step} is suspected. Suppose that this \
step alone had been done right, and that all later steps then did their usual work on the better \
input."""

_MEND_ANSWER = """\
Reply with one JSON object:
"reason": one sentence on what step {step} did wrong, if anything, and what followed from it.
"would_succeed": true if mending only step {step} would have saved the run.
"part": "author" if the mistake began in step {step}, "obeyed" if it did as it was wrongly told, \
"forwarded" if it passed on another's mistake, "tripped" if it failed on bad input."""

_MEND_SCHEMA = _object(
    reason=_TEXT | {"maxLength": 600},
    would_succeed={"type": "boolean"},
    part={"type": "string", "enum": ["author", "obeyed", "forwarded", "tripped"]},
)


class Prompts:
    """Words the questions about one run."""

    def __init__(self, run: Run, signals: Sequence[Signal], max_chars: int) -> None:
        case = {
            "request": without_metadata(run.input),
            "result": without_metadata(latest(result_of(run))),
            "error": run.error,
            "signals": [[each.kind, each.value] for each in signals if each.kind != "failed"],
        }
        case = {key: value for key, value in case.items() if value not in (None, [])}
        self._case = "The run:\n" + delimited("run", cut(case, min(max_chars // 6, _CASE_CHARS)))
        wording = len(self._findings(_READ, "", list(_FIELDS))[0]) + 200
        self.room = max(max_chars - wording, max_chars // 3, 300)
        """How many characters of steps fit in one question."""

    def read(self, window: Window, *, is_last: bool, edges_known: bool) -> Request:
        left_out = {"failure_step": not is_last, "uses": edges_known}
        steps = f"Steps {window.first} to {window.last}{'' if is_last else ', with more to come'}"
        return self._findings(
            _READ,
            f"{steps}:\n{delimited('steps', window.entries)}",
            [name for name in _FIELDS if not left_out.get(name)],
        )

    def join(self, notes: Json) -> Request:
        notes = f"The notes:\n{delimited('notes', notes)}"
        return self._findings(_JOIN, notes, ["uses", "mistakes", "retries"])

    def mend(self, step: int, evidence: Json) -> Request:
        parts = [
            _MEND.format(step=step),
            RECORDED_TEXT,
            self._case,
            f"The suspect, and what came of it:\n{delimited('suspect', evidence)}",
            _MEND_ANSWER.format(step=step),
        ]
        return "\n\n".join(parts), _MEND_SCHEMA

    def _findings(self, task: str, recorded: str, names: list[str]) -> Request:
        keys = "\n".join(f'"{name}": {_FIELDS[name][1]}' for name in names)
        answer = f"Reply with one JSON object on one line. Be brief. A list may be empty.\n{keys}"
        prompt = "\n\n".join([task, RECORDED_TEXT, self._case, recorded, answer])
        return prompt, _object(**{name: _FIELDS[name][0] for name in names})
