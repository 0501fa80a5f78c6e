"""The three questions of trajectory analysis, and the shape of their answers."""

from collections.abc import Sequence

from culpable._evidence.trajectory.windows import Window, told_to
from culpable._judging.prompt import RECORDED_TEXT, delimited
from culpable._judging.session import Request
from culpable._judging.truncate import cut
from culpable._model import Json, Run, Signal
from culpable._model.run import result_of
from culpable._values.messages import content_of, latest, role_of, without_metadata

_STEP = {"type": "integer"}
_STEP_OR_NONE = {"type": ["integer", "null"]}
# A small model may never close a string. Servers that enforce the schema stop it here.
_TEXT = {"type": "string", "maxLength": 600}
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
    "failure_step": (_STEP_OR_NONE, "where the failure finally shows."),
    "subtasks": (
        _list(_object(result=_TEXT, first=_STEP, last=_STEP, rests_on=_STEP_OR_NONE), 4),
        "stretches of work. `result` is what it tried and found, in a few words. `first` and "
        "`last` are its steps. `rests_on` is the last step of the subtask it builds on.",
    ),
    "uses": (
        _list(_object(step=_STEP, source=_STEP), 6),
        "where a step relied on an earlier step's output, and the record does not say so.",
    ),
    "mistakes": (
        _list(
            _object(
                what=_TEXT,
                quotes=_list(_TEXT, 2),
                step=_STEP,
                inherited_from=_STEP_OR_NONE,
                corrected_at=_STEP_OR_NONE,
            ),
            6,
        ),
        "steps whose work is wrong, invented, unfounded or against their instructions, earliest "
        "first. `what` is one sentence. `quotes` are a few exact words that show it, and that it "
        "contradicts. `inherited_from` is the step that it took the mistake from, `corrected_at` "
        "the one that put it right, or null.",
    ),
    "retries": (
        _list(_object(what=_TEXT, steps=_list(_STEP, 12)), 3),
        "groups of steps that tried the same thing again and never got further.",
    ),
    "reason": (_TEXT, "which mistake was decisive, and why."),
    "decisive_step": (_STEP_OR_NONE, "its step."),
    "fault_of": (
        {"type": "string", "enum": ["step", "user"]},
        '"step", or "user" if that step only believed wrong words of the user\'s.',
    ),
}

_JOINED = ["mistakes", "retries", "reason", "decisive_step", "fault_of"]

_DECISIVE = """\
The decisive step is the earliest one that made a mistake of its own which the failure really came \
from: had it been done right, the run would have succeeded. Pass over slips that were mended or \
changed nothing. Blame whoever wrote the faulty code, call, plan or claim, or made up data, and \
not who ran it, repeated it or failed to catch it. A sound attempt that the world defeated is no \
mistake; what was then done about it may be."""

_READ = "A run of a multi-agent application went wrong. Read its steps and find out why."
_POINTERS = " Text such as <as in step 3> stands for something shown there."
_FLAGS = ' "flags" are leads that simple code found, and are often harmless.'

_JOIN = """\
A run of a multi-agent application went wrong. It was read in parts, and below are the notes on \
each. Join them: a mistake may be inherited or corrected in another part, and retries may span \
several. Use only the step numbers in the notes."""

_COMPARE = """\
A run of a multi-agent application went wrong. Check the suspects against its steps, and name the \
decisive one."""

_PARTS = {
    "author": "the mistake began in it",
    "obeyed": "it did as it was wrongly told",
    "forwarded": "it passed on another's mistake",
    "tripped": "it failed on bad input",
    "user": "it was misled by the user's own words, and could not have known",
    "none": "it did nothing wrong",
}

_COMPARE_ANSWER = f"""\
Reply with one JSON object.
"suspects": each one's `part`: {"; ".join(f'"{part}" if {when}' for part, when in _PARTS.items())}.
"reason": one sentence on what the decisive step did wrong, and what followed.
"decisive_step": that suspect, or null if none is at fault."""


class Prompts:
    """Words the questions about one run."""

    def __init__(self, run: Run, signals: Sequence[Signal], max_chars: int) -> None:
        self._run = run
        case = {
            "request": _request_of(run),
            "result": without_metadata(latest(result_of(run))),
            "error": run.error,
            "signals": [[each.kind, each.value] for each in signals if each.kind != "failed"],
        }
        case = {key: value for key, value in case.items() if value not in (None, [])}
        self._case = cut(case, min(max_chars // 6, _CASE_CHARS))
        longest, _ = self._findings(_READ + _POINTERS + _FLAGS, self._about(), list(_FIELDS))
        self.room = max(max_chars - len(longest) - 200, max_chars // 3, 300)
        """How many characters of steps fit in one question."""

    def read(self, window: Window, *, is_whole: bool, is_last: bool, edges_known: bool) -> Request:
        left_out = {
            "failure_step": not is_last,
            "uses": edges_known,
            "subtasks": edges_known and is_whole,
        }
        steps = f"Steps {window.first} to {window.last}{'' if is_last else ', with more to come'}"
        return self._findings(
            _READ + _how_to_read(window.entries),
            f"{self._about(is_last)}\n\n{steps}:\n{delimited('steps', window.entries)}",
            [name for name in _FIELDS if not left_out.get(name)],
        )

    def join(self, notes: Json) -> Request:
        recorded = f"{self._about()}\n\nThe notes:\n{delimited('notes', notes)}"
        return self._findings(_JOIN, recorded, _JOINED)

    def compare(self, suspects: list[Json], entries: list[Json]) -> Request:
        steps = [each["step"] for each in suspects]
        part = {"type": "string", "enum": list(_PARTS)}
        parts = [
            f"{_COMPARE}{_how_to_read(entries)} {_DECISIVE}",
            RECORDED_TEXT,
            self._about(True),
            f"The steps:\n{delimited('steps', entries)}",
            f"The suspects:\n{delimited('suspects', suspects)}",
            _COMPARE_ANSWER,
        ]
        return "\n\n".join(parts), _object(
            suspects=_list(_object(step=_STEP, part=part), len(steps)),
            reason=_TEXT,
            decisive_step=_STEP_OR_NONE | {"enum": [*steps, None]},
        )

    def _about(self, shows_last_step: bool = False) -> str:
        case, last = self._case, self._run.steps[-1]
        if shows_last_step and "result" in case and result_of(self._run) == last.output:
            case = case | {"result": f"<output of step {last.index}>"}
        return f"The run:\n{delimited('run', case)}"

    @staticmethod
    def _findings(task: str, recorded: str, names: list[str]) -> Request:
        keys = "\n".join(f'"{name}": {_FIELDS[name][1]}' for name in names)
        answer = f"Reply with one JSON object. Be brief. A list may be empty.\n{keys}"
        prompt = "\n\n".join([task, RECORDED_TEXT, recorded, _DECISIVE, answer])
        return prompt, _object(**{name: _FIELDS[name][0] for name in names})


def _how_to_read(entries: Sequence[Json]) -> str:
    return _POINTERS + _FLAGS * any("flags" in entry for entry in entries)


def _request_of(run: Run) -> Json:
    """In a chat, the user goes on saying what they want."""
    told = (each for step in run.steps if run.transcript for each in told_to(step))
    asked = [content_of(each) for each in told if role_of(each) == "user"]
    return asked if len(asked) > 1 else without_metadata(run.input)
