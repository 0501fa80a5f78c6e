"""A run written out for a judge, in windows that each fit a question. Nothing is left out.

Each thing is said once: a history shows only what it gained, and text that the window already holds
becomes a pointer to its step.
"""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from culpable._model import Json, Run, Step
from culpable._model.run import read_by
from culpable._model.values.messages import is_history, is_message, role_of, without_metadata

_WORTH_A_POINTER = 60
_SOURCES_SHOWN = 12
_PART_OVERHEAD = 80


@dataclass
class Window:
    entries: list[dict[str, Json]] = field(default_factory=list)
    size: int = 0

    @property
    def first(self) -> int:
        return int(self.entries[0]["step"])

    @property
    def last(self) -> int:
        return int(self.entries[-1]["step"])


def windows_of(run: Run, flags: Mapping[int, Sequence[str]], room: int) -> list[Window]:
    windows, shown = [Window()], _Shown()
    for entry in _entries(run, flags):
        short = shown.shorten(entry)
        if windows[-1].entries and windows[-1].size + _size(short) > room:
            windows.append(Window())
            shown = _Shown()
            short = shown.shorten(entry)
        for number, part in enumerate(_parts(short, room)):
            if number:
                windows.append(Window())
                shown = _Shown()
            windows[-1].entries.append(part)
            windows[-1].size += _size(part)
    return windows


def _entries(run: Run, flags: Mapping[int, Sequence[str]]) -> Iterator[dict[str, Json]]:
    sources: dict[int, list[int]] = {}
    for edge in () if run.transcript else run.edges:
        if edge.observed:
            sources.setdefault(edge.target, []).append(edge.source)
    histories: dict[tuple[str, str], list[Json]] = {}
    for step in run.steps:
        given: Json
        if run.transcript and step.kind != "tool":
            given = told_to(step) or None  # All else that it saw is an earlier step.
        elif step.index and step.input == run.steps[step.index - 1].output and step.input:
            given = f"<output of step {step.index - 1}>"
        else:
            given = _gained(read_by(step), histories, (step.agent, "input"))
        entry = {
            "step": step.index,
            "agent": step.label,
            "kind": None if step.kind == "agent" else step.kind,
            "inside": step.parent,
            "uses": sources.get(step.index, [])[-_SOURCES_SHOWN:] or None,
            "input": given,
            "output": _gained(step.output, histories, (step.agent, "output")),
            "state": _gained(step.state, histories, (step.label, "state")),
            "changed": step.changed,
            "goto": list(step.goto) or None,
            "error": None if step.error == step.output else step.error,
            "flags": flags.get(step.index),
        }
        yield {key: value for key, value in entry.items() if value is not None}


def told_to(step: Step) -> list[Json]:
    """In a chat, what the user and the system said since the last reply."""
    history = step.input if is_history(step.input) else []
    since = itertools.takewhile(
        lambda each: is_message(each) and role_of(each) in ("user", "system", "tool"),
        reversed(history),
    )
    return [each for each in since if role_of(each) != "tool"][::-1]


def _gained(value: Json, histories: dict[tuple[str, str], list[Json]], at: tuple[str, str]) -> Json:
    """`value`, with each conversation cut down to what came since this agent last saw it."""
    if isinstance(value, dict) and not is_message(value):
        return {
            key: _gained(item, histories, (at[0], f"{at[1]}.{key}")) for key, item in value.items()
        }
    if not is_history(value):
        return without_metadata(value)
    before, histories[at] = histories.get(at, []), value
    if len(before) > 1 and before[0] == value[0]:
        for known in range(min(len(before), len(value)), 1, -1):
            if value[known - 1] == before[-1]:
                return [
                    f"<the {known} messages that it had before>",
                    *without_metadata(value[known:]),
                ]
    return without_metadata(value)


class _Shown:
    """The text that a window holds so far, and the step that each piece is in."""

    def __init__(self) -> None:
        self._steps: dict[str, int] = {}

    def shorten(self, entry: dict[str, Json]) -> dict[str, Json]:
        return {
            key: self._value(value, entry["step"]) if key in ("input", "output") else value
            for key, value in entry.items()
        }

    def _value(self, value: Json, step: int) -> Json:
        if not isinstance(value, str | list | dict):
            return value
        text = value if isinstance(value, str) else _json(value)
        if len(text) < _WORTH_A_POINTER:
            return value
        if text in self._steps:
            return f"<as in step {self._steps[text]}>"
        short: Json
        if isinstance(value, str):
            short = "\n".join(self._lines(value, step))
        elif isinstance(value, list):
            short = [self._value(item, step) for item in value]
        else:
            short = {key: self._value(item, step) for key, item in value.items()}
        self._steps.setdefault(text, step)
        return short

    def _lines(self, text: str, step: int) -> Iterator[str]:
        lines = text.split("\n")
        start = 0
        while start < len(lines):
            source, end = self._steps.get(lines[start], step), start + 1
            while (
                source != step
                and end < len(lines)
                and (self._steps.get(lines[end]) == source or not lines[end].strip())
            ):
                end += 1
            if source != step and sum(map(len, lines[start:end])) >= _WORTH_A_POINTER:
                yield f"<{end - start} lines from step {source}>"
            else:
                yield from lines[start:end]
            start = end
        for line in lines:
            if line.strip():
                self._steps.setdefault(line, step)


def _parts(entry: dict[str, Json], room: int) -> Iterator[dict[str, Json]]:
    if _size(entry) <= room:
        yield entry
        return
    text, number = _json(entry), 1
    while text:
        length = limit = max(room - _PART_OVERHEAD - len(entry["agent"]), _PART_OVERHEAD)
        while (size := _size(text[:length])) > limit:  # Escaping makes it longer.
            length = min(length * limit // size, length - 1)
        yield {
            "step": entry["step"],
            "agent": entry["agent"],
            "part": number,
            "text": text[:length],
        }
        text, number = text[length:], number + 1


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _size(value: Json) -> int:
    return len(_json(value)) + 2
