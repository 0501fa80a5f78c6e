"""How a rerun differs from its record: in its result, and in what it asks its tools to do."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, takewhile, zip_longest
from typing import Literal

from culpable._model import Check, Json, Run, Step
from culpable._model.graph.order import ancestors
from culpable._model.methods import REQUIRES, traits_of
from culpable._model.run import is_tool, result_of
from culpable._model.text import quoted
from culpable._model.values.marks import marks_in
from culpable._model.values.messages import (
    ENVELOPE,
    is_call,
    is_completion,
    is_message,
    messages_of,
)
from culpable._model.values.paths import Location, digest, path_of
from culpable._replay.recorded_run import RecordedRun

ChangeKind = Literal["arguments", "blocked", "dropped", "added", "repeated", "unknown"]

_DIFFERENCES_SHOWN = 3
_LONGEST_VALUE = 60
_LEAD_IN = 20
_ABSENT = object()
# `messages_of` reads these keys of a message, or they differ between a stream and a whole reply.
_READ_OR_INCIDENTAL = ENVELOPE | {
    "id",
    "type",
    "role",
    "name",
    "content",
    "status",
    "arguments",
    "tool_calls",
    "tool_call_chunks",
    "chunk_position",
}


@dataclass(frozen=True, kw_only=True)
class ChangedCall:
    """A call of a tool, or of a step with effects, that a rerun made differently."""

    kind: ChangeKind
    """`repeated` is one more call with the same arguments. `blocked` is the same call, which a
    guard now stops. With `unknown`, the record has lost the arguments that differ."""
    recorded: Step
    """The recorded call. For one that was added, the last recorded call of that name."""
    today: Step | None
    is_action: bool
    """`False` for a tool with `effects=False`, which really ran."""
    text: str


def has_same_result(old: Run, new: Run, *, is_stream: bool = False) -> bool:
    """Whether two runs ended alike and said the same.

    With `is_stream`, a result is a list of chunks, and it does not matter where they were cut.
    """
    results = [result_of(old), result_of(new)]
    if is_stream:
        results = [joined(each) for each in results]
    return old.error == new.error and digest(_meaning(results[0])) == digest(_meaning(results[1]))


def joined(chunks: Json) -> Json:
    """Return a list of texts as one text, and anything else as it is."""
    if isinstance(chunks, list) and all(isinstance(each, str) for each in chunks):
        return "".join(chunks)
    return chunks


def blocks_in(run: Run) -> dict[int, Check]:
    """Return the precondition that failed, by the index of each step that a guard blocked."""
    blocks: dict[int, Check] = {}
    for check in run.checks:
        is_block = traits_of(check) is REQUIRES and check.status == "fail"
        if is_block and check.consumer_step is not None:
            blocks.setdefault(check.consumer_step, check)
    return blocks


def changed_calls(original: RecordedRun, new: Run) -> list[ChangedCall]:
    """Return how the calls of tools and actions in `new` differ from the recorded ones.

    Their order does not count. A tool that the record does not know is left out, since a rerun
    stops there unless a repair answers for it.
    """
    old = original.run
    today: dict[str, list[Step]] = defaultdict(list)
    for step in new.steps:
        if step.ending != "paused" and (recorded := original.calls_like(step)):
            today[recorded[0].label].append(step)
    then: dict[str, list[Step]] = defaultdict(list)
    for step in old.steps:
        if step.ending != "paused":
            then[step.label].append(step)
    # Today's code has the last word on which steps are actions.
    latest = {label: today.get(label, steps)[0] for label, steps in then.items()}
    actions = {label for label, step in latest.items() if original.danger_of(step)}
    inside_old = _steps_inside(old, [step for label in actions for step in then[label]])
    inside_new = _steps_inside(new, [step for label in actions for step in today[label]])

    blocks = blocks_in(new)
    changes: list[ChangedCall] = []
    for label, step in latest.items():
        if label in actions or is_tool(step):
            before = [each for each in then[label] if each.index not in inside_old]
            now = [each for each in today[label] if each.index not in inside_new]
            if before:
                changes += _changes_of_one_tool(old, before, now, label in actions, blocks)
    return sorted(changes, key=lambda each: each.recorded.index)


def _steps_inside(run: Run, outer: list[Step]) -> set[int]:
    """Return the index of each step that lies within one of `outer`."""
    parents = {step.index for step in outer}
    inside: set[int] = set()
    for step in run.steps:
        if step.parent in parents or step.parent in inside:
            inside.add(step.index)
    return inside


def _changes_of_one_tool(
    old: Run, before: list[Step], now: list[Step], is_action: bool, blocks: Mapping[int, Check]
) -> Iterator[ChangedCall]:
    keys = _keys_read(before)
    unmatched: dict[str, list[Step]] = defaultdict(list)
    for step in sorted(before, key=lambda step: _may_be_left_out(step, old), reverse=True):
        unmatched[digest(_arguments(step, keys))].append(step)
    new_calls = []
    for step in sorted(now, key=lambda step: step.index in blocks):
        alike = unmatched.get(digest(_arguments(step, keys)))
        if not alike:
            new_calls.append(step)
            continue
        same = alike.pop()
        if step.index in blocks and not _may_be_left_out(same, old):
            text = f"{same.label} is now blocked by {blocks[step.index].name}"
            yield ChangedCall(
                kind="blocked", recorded=same, today=step, is_action=is_action, text=text
            )
    lost_calls = [step for steps in unmatched.values() for step in steps]
    lost_calls.sort(key=lambda step: (_may_be_left_out(step, old), step.index))
    new_calls.sort(key=lambda step: step.ending == "refused")

    kind: ChangeKind
    for lost, new in zip_longest(lost_calls, new_calls):
        if new is None:
            if _may_be_left_out(lost, old):
                continue
            kind, text = "dropped", f"is no longer called with {_shown(_arguments(lost, keys))}"
        elif lost is None:
            if new.ending in ("refused", "raised"):
                continue
            given = _arguments(new, keys)
            if digest(given) in unmatched:
                kind, text = "repeated", f"is now called once more with {_shown(given)}"
            else:
                kind, text = "added", f"is now also called with {_shown(given)}"
        elif lost.ending == new.ending == "refused":  # Its schema kept both from acting.
            continue
        elif told := _told(lost, _arguments(lost, keys), _arguments(new, keys)):
            kind, text = "arguments", f"is now called with {told}"
            if new.index in blocks:
                text += f", and is blocked by {blocks[new.index].name}"
        else:
            kind, text = "unknown", "may have other arguments, but the record has lost them"
        recorded = lost or before[-1]
        yield ChangedCall(
            kind=kind,
            recorded=recorded,
            today=new,
            is_action=is_action,
            text=f"{recorded.label} {text}",
        )


def _may_be_left_out(step: Step, run: Run) -> bool:
    """Whether a recorded call failed, or was in a step that began again after a pause."""
    if step.ending != "returned":
        return True
    return any(outer.ending == "paused" for outer in ancestors(run, step.index))


def _keys_read(steps: list[Step]) -> set[str] | None:
    """Return the keys of a graph's state that a node read, or `None` if it may be all."""
    keys: set[str] = set()
    for step in steps:
        if step.reads is None:
            return None
        keys.update(step.reads)
    return keys


def _arguments(step: Step, keys: set[str] | None) -> Json:
    given = step.input
    if isinstance(given, dict) and given.keys() == {step.argument}:
        given = given[step.argument]
    if isinstance(given, dict) and keys is not None:
        given = {key: value for key, value in given.items() if key in keys}
    return _meaning(given)


def _meaning(value: Json) -> Json:
    """Return `value` without what differs between two equal answers: ids, usage, and 1.0 for 1."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, list):
        return [_meaning(item) for item in value]
    if not isinstance(value, dict):
        return value
    if is_completion(value):
        return _meaning(value["choices"])
    if is_message(value):
        return _meaning_of_message(value)
    if is_call(value) and "id" in value:
        return {key: _meaning(item) for key, item in value.items() if key not in ("id", "call_id")}
    return {key: _meaning(item) for key, item in value.items()}


def _meaning_of_message(message: dict[str, Json]) -> Json:
    meaning = {
        key: item for key, item in message.items() if item and key not in _READ_OR_INCIDENTAL
    }
    for each in messages_of([message]):
        meaning["role"] = each["role"]
        meaning.setdefault("content", []).append(each["content"])
        for call in each.get("tool_calls", ()):
            meaning.setdefault("calls", []).append({call["name"]: call["arguments"]})
    extras = message.get("additional_kwargs")
    if isinstance(extras, dict) and extras.get("refusal"):
        meaning["refusal"] = extras["refusal"]
    return {key: _meaning(item) for key, item in meaning.items()}


def _told(recorded: Step, old: Json, new: Json) -> str:
    """Return the first differences between two calls' arguments, where the record shows them."""
    if old is None and recorded.started_at is None:  # A trace with no content.
        return ""
    known = (each for each in _differences(old, new, ()) if not _is_lost(each[1]))
    found = list(islice(known, _DIFFERENCES_SHOWN + 1))
    parts = []
    for location, was, now in found[:_DIFFERENCES_SHOWN]:
        if isinstance(was, str) and isinstance(now, str):
            was, now = _from_first_difference(was, now)
        name = f"{path_of(location)}=" if location else ""
        parts.append(f"{name}{_shown(now)} (was {_shown(was)})")
    if len(found) > _DIFFERENCES_SHOWN:
        parts.append("and more")
    return ", ".join(parts)


def _is_lost(value: Json) -> bool:
    return isinstance(value, str) and bool(marks_in(value))


def _differences(old: Json, new: Json, at: Location) -> Iterator[tuple[Location, Json, Json]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), (*at, key))
    elif isinstance(old, list) and isinstance(new, list):
        for place, (was, now) in enumerate(zip_longest(old, new, fillvalue=_ABSENT)):
            yield from _differences(was, now, (*at, place))
    elif type(old) is not type(new) or old != new:
        yield at, old, new


def _from_first_difference(old: str, new: str) -> tuple[str, str]:
    """Return two long texts without most of their common start, so that the difference shows."""
    common = takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
    start = sum(1 for _ in common) - _LEAD_IN
    if start <= 0 or max(len(old), len(new)) < _LONGEST_VALUE:
        return old, new
    return f"...{old[start:]}", f"...{new[start:]}"


def _shown(value: Json) -> str:
    if value is _ABSENT:
        return "absent"
    return quoted(value, 2 * _LONGEST_VALUE if isinstance(value, dict) else _LONGEST_VALUE)
