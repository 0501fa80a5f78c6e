"""Reading labelled cases: questions whose right answers are known."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from culpable._judging.question import Question
from culpable._model import Json
from culpable._model.errors import InputError
from culpable._text import quoted

_LABELS = {"pass": True, "true": True, "fail": False, "false": False}
_SUFFIXES = (".jsonl", ".ndjson", ".json")
_BETWEEN = re.compile(r"[\s\ufeff\x1a]*")


@dataclass(frozen=True)
class Labelled:
    name: str
    question: Question
    should_pass: bool


def read_labelled(paths: Sequence[Path]) -> list[Labelled]:
    """The cases in files of JSON lines or JSON arrays, and in folders of those."""
    cases = []
    for file in (file for path in paths for file in _files_in(path)):
        for place, data in _entries_in(file):
            try:
                cases.append(_case(data, place))
            except ValueError as error:
                raise InputError(f"{place}: {error}") from None
    if not cases:
        raise InputError(f"There are no cases in {', '.join(map(str, paths))}")
    return cases


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES and file.is_file() and file.name[0] != "."
    )


def _entries_in(file: Path) -> Iterator[tuple[str, Json]]:
    text = _text_of(file)
    decoder = json.JSONDecoder()
    line, counted, end = 1, 0, 0
    while (start := _BETWEEN.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            data, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file}:{line}: this is not JSON: {error}") from None
        if isinstance(data, list):
            yield from ((f"{file}, case {place}", each) for place, each in enumerate(data, 1))
        else:
            yield f"{file}:{line}", data


def _text_of(file: Path) -> str:
    try:
        raw = file.read_bytes()
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}:{line}: this is not UTF-8. Save the file as UTF-8.") from None


def _case(data: Json, place: str) -> Labelled:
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
    return Labelled(str(given.get("id", place)), question, _LABELS[label])
