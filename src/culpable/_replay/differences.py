"""How a rerun differs from its record: in its result, and in what it asks its tools to do."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from os.path import commonprefix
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


@dataclass(frozen=True)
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
    then, now = result_of(old), result_of(new)
    if is_stream:
        then, now = joined(then), joined(now)
    return old.error == new.error and digest(_meaning(then)) == digest(_meaning(now))


def joined(chunks: Json) -> Json:
    """Return a list of texts as one text, and anything else as it is."""
    if isinstance(chunks, list) and all(isinstance(chunk, str) for chunk in chunks):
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
    then: dict[str, list[Step]] = defaultdict(list)
    for step in old.steps:
        if step.ending != "paused":
            then[step.label].append(step)
    now: dict[str, list[Step]] = defaultdict(list)
    for step in new.steps:
        recorded = original.calls_like(step)
        if recorded and step.ending != "paused":
            now[recorded[0].label].append(step)
    # Today's code has the last word on which steps are actions.
    latest = {label: now.get(label, steps)[0] for label, steps in then.items()}
    actions = {label for label, step in latest.items() if original.danger_of(step)}
    inside_old = _steps_inside(old, [step for label in actions for step in then[label]])
    inside_new = _steps_inside(new, [step for label in actions for step in now[label]])

    blocks = blocks_in(new)
    changes: list[ChangedCall] = []
    for label, step in latest.items():
        old_calls = [call for call in then[label] if call.index not in inside_old]
        new_calls = [call for call in now[label] if call.index not in inside_new]
        if old_calls and (label in actions or is_tool(step)):
            changes += _RecordedTool(old, old_calls, label in actions).changes_in(new_calls, blocks)
    return sorted(changes, key=lambda change: change.recorded.index)


def _steps_inside(run: Run, outer: list[Step]) -> set[int]:
    """Return the index of each step that lies within one of `outer`."""
    parents = {step.index for step in outer}
    inside: set[int] = set()
    for step in run.steps:
        if step.parent in parents or step.parent in inside:
            inside.add(step.index)
    return inside


class _RecordedTool:
    """The recorded calls of one tool or action."""

    def __init__(self, run: Run, calls: list[Step], is_action: bool) -> None:
        self._calls = calls
        self._is_action = is_action
        self._optional = {call.index for call in calls if _may_be_left_out(call, run)}
        self._keys_read: set[str] | None = None
        """Of a node, the keys of the state that it read. `None` if that may be all."""
        if all(call.reads is not None for call in calls):
            self._keys_read = {key for call in calls for key in call.reads or ()}

    def changes_in(self, calls: list[Step], blocks: Mapping[int, Check]) -> Iterator[ChangedCall]:
        """Yield how today's calls differ. Equal calls are paired first, and the rest in turn."""
        unpaired: dict[str, list[Step]] = defaultdict(list)
        for call in sorted(self._calls, key=lambda call: call.index not in self._optional):
            unpaired[digest(self._arguments(call))].append(call)
        extra = []
        for call in sorted(calls, key=lambda call: call.index in blocks):
            equal = unpaired.get(digest(self._arguments(call)))
            if not equal:
                extra.append(call)
                continue
            recorded = equal.pop()
            if call.index in blocks and recorded.index not in self._optional:
                text = f"is now blocked by {blocks[call.index].name}"
                yield self._change("blocked", recorded, call, text)

        missing = [call for equal in unpaired.values() for call in equal]
        missing.sort(key=lambda call: (call.index in self._optional, call.index))
        extra.sort(key=lambda call: call.ending == "refused")
        for recorded, call in zip(missing, extra, strict=False):
            if not recorded.ending == call.ending == "refused":  # A schema kept both from acting.
                yield self._other_arguments(recorded, call, blocks.get(call.index))
        for recorded in missing[len(extra) :]:
            if recorded.index not in self._optional:
                text = f"is no longer called with {_shown(self._arguments(recorded))}"
                yield self._change("dropped", recorded, None, text)
        for call in extra[len(missing) :]:
            if call.ending in ("refused", "raised"):
                continue
            given, last = self._arguments(call), self._calls[-1]
            if digest(given) in unpaired:
                text = f"is now called once more with {_shown(given)}"
                yield self._change("repeated", last, call, text)
            else:
                yield self._change("added", last, call, f"is now also called with {_shown(given)}")

    def _other_arguments(self, recorded: Step, call: Step, block: Check | None) -> ChangedCall:
        told = _told(recorded, self._arguments(recorded), self._arguments(call))
        if not told:
            text = "may have other arguments, but the record has lost them"
            return self._change("unknown", recorded, call, text)
        blocked = f", and is blocked by {block.name}" if block else ""
        return self._change("arguments", recorded, call, f"is now called with {told}{blocked}")

    def _change(
        self, kind: ChangeKind, recorded: Step, today: Step | None, text: str
    ) -> ChangedCall:
        return ChangedCall(kind, recorded, today, self._is_action, f"{recorded.label} {text}")

    def _arguments(self, call: Step) -> Json:
        given = call.input
        if isinstance(given, dict) and given.keys() == {call.argument}:
            given = given[call.argument]
        if isinstance(given, dict) and self._keys_read is not None:
            given = {key: value for key, value in given.items() if key in self._keys_read}
        return _meaning(given)


def _may_be_left_out(step: Step, run: Run) -> bool:
    """Whether a recorded call failed, or was in a step that began again after a pause."""
    if step.ending != "returned":
        return True
    return any(outer.ending == "paused" for outer in ancestors(run, step.index))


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
    parts: list[str] = []
    for location, was, now in _differences(old, new, ()):
        if isinstance(was, str) and marks_in(was):
            continue
        if len(parts) == _DIFFERENCES_SHOWN:
            parts.append("and more")
            break
        if isinstance(was, str) and isinstance(now, str):
            was, now = _from_first_difference(was, now)
        name = f"{path_of(location)}=" if location else ""
        parts.append(f"{name}{_shown(now)} (was {_shown(was)})")
    return ", ".join(parts)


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
    start = len(commonprefix([old, new])) - _LEAD_IN  # noqa: RUF071 (They are no paths.)
    if start <= 0 or max(len(old), len(new)) < _LONGEST_VALUE:
        return old, new
    return f"...{old[start:]}", f"...{new[start:]}"


def _shown(value: Json) -> str:
    if value is _ABSENT:
        return "absent"
    return quoted(value, 2 * _LONGEST_VALUE if isinstance(value, dict) else _LONGEST_VALUE)
