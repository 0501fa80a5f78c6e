"""Reads labelled cases: questions whose right answers are known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from culpable._evidence.judging.question import Question
from culpable._io.formats.records import records_in
from culpable._io.formats.sources import Source, Unreadable, files_in
from culpable._model import Json
from culpable._model.errors import InputError
from culpable._model.text import quoted

_LABELS = {"pass": True, "true": True, "fail": False, "false": False}


@dataclass(frozen=True)
class LabelledCase:
    """A question for a judge, with its right answer."""

    name: str
    question: Question
    should_pass: bool


def read_labelled(paths: Sequence[Path]) -> list[LabelledCase]:
    """The cases in files of JSON lines or JSON arrays, and in folders of those."""
    cases = []
    for file in map(Path, files_in(paths)):
        for place, data in _entries_in(file):
            try:
                cases.append(_case(data, place))
            except ValueError as error:
                raise InputError(f"{place}: {error}") from None
    if not cases:
        raise InputError(f"There are no cases in {', '.join(map(str, paths))}")
    return cases


def _entries_in(file: Path) -> Iterator[tuple[str, Json]]:
    """Each value in a file with its place, which is the id of a case that has none."""
    try:
        for record in records_in(Source(str(file)).chunks()):
            line = f"{file}:{record.line}"
            if record.is_misencoded:
                raise InputError(f"{line}: this is not UTF-8. Save the file as UTF-8.")
            if record.fault:
                raise InputError(f"{line}: this is not JSON ({record.fault})")
            if record.item:
                yield f"{file}, case {record.item}", record.value
            else:
                yield line, record.value
    except Unreadable as error:
        raise InputError(f"Cannot read {file}: {error}") from None


def _case(data: Json, place: str) -> LabelledCase:
    if not isinstance(data, dict):
        raise ValueError(f"a case is a JSON object, not {quoted(data, 40)}")
    for key in ("rubric", "output", "expected"):
        if key not in data:
            raise ValueError(f"a case needs {key!r}")
    label = str(data["expected"]).strip().lower()
    if label not in _LABELS:
        raise ValueError(f"'expected' is {quoted(data['expected'], 40)}, not 'pass' or 'fail'")
    # Only a question's own fields get through, so the judge never sees the label or its reason.
    given = {key: value for key, value in data.items() if value is not None}
    kind = str(given.get("kind", "step")).strip().lower()
    question = Question.from_dict({"agent": "agent", **given, "kind": kind})
    if not question.rubric.strip():
        raise ValueError("the rubric is empty")
    return LabelledCase(str(given.get("id", place)), question, _LABELS[label])
