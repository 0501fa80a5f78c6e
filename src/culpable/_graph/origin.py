"""Who wrote a field that a step received."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

from culpable._model import Json, Step

Location: TypeAlias = tuple[str | int, ...]

_STEPS_SEARCHED = 500
_VALUES_SEARCHED = 20_000


class Origin(NamedTuple):
    step: int | None
    """`None` is the run's input."""
    observed: bool = True


def origin_of(
    steps: Sequence[Step], run_input: Json, consumer: Step, location: Location, missing: bool
) -> Origin:
    """The step that wrote what stands at `location` of the consumer's input, past any that copied.

    A missing field is laid at the door of whoever built the object that lacks it.
    """
    if not missing:
        return _traced(steps, run_input, consumer, location, _copied_from)
    previous = list(_previous(steps, consumer))
    if len(location) == 1 and previous and all(step.writes is not None for step in previous):
        # Nobody builds a graph's state. The likeliest to have left a key out wrote least.
        guess = min(previous, key=lambda step: (len(step.writes or ()), step.agent))
        return Origin(guess.index, observed=False)
    builder = _traced(steps, run_input, consumer, location[:-1], _extended_from)
    # An object that every step only added to may have been meant to gain the field on the way.
    if builder.step is None:
        return _traced(steps, run_input, consumer, location[:-1], _copied_from)
    return builder


def _traced(
    steps: Sequence[Step],
    run_input: Json,
    consumer: Step,
    location: Location,
    source_in: "Callable[[Step, _Wanted], Location | None]",
) -> Origin:
    while True:
        wanted = _enclosing(consumer.input, location)
        holder = _holder(steps, run_input, consumer, wanted)
        if isinstance(holder, Origin):
            return _speaker(steps, holder)
        if holder.index == consumer.parent:
            consumer, location = holder, _locate(holder.input, wanted) or ()
            continue
        writer = _innermost(steps, holder, wanted[-1])
        copied_from = source_in(writer, wanted[-1])
        if copied_from is None:
            return _speaker(steps, Origin(writer.index))
        consumer, location = writer, copied_from


def _speaker(steps: Sequence[Step], origin: Origin) -> Origin:
    """A model call speaks for the agent that made it."""
    step = None if origin.step is None else steps[origin.step]
    is_inner_model = step and step.kind == "model" and step.parent is not None
    return origin._replace(step=step.parent) if step and is_inner_model else origin


class _Wanted(NamedTuple):
    value: Json
    key: str | None
    rest: Location
    """The way from `value` down to the offending field."""


def _enclosing(value: Json, location: Location) -> list[_Wanted]:
    """The input, each container on the way to the field, and the field."""
    chain = [_Wanted(value, None, location)]
    for depth, at in enumerate(location, 1):
        try:
            value = value[at] if isinstance(value, dict | list) else value[None]  # type: ignore[index]
        except (KeyError, IndexError, TypeError):  # Behind a placeholder.
            break
        chain.append(_Wanted(value, at if isinstance(at, str) else chain[-1].key, location[depth:]))
    return chain


def _holder(
    steps: Sequence[Step], run_input: Json, consumer: Step, chain: list[_Wanted]
) -> Step | Origin:
    """The sibling that returned the value, or the parent that received it."""
    previous = list(_previous(steps, consumer))
    earlier = list(islice(_earlier_siblings(steps, consumer), _STEPS_SEARCHED))
    parent = None if consumer.parent is None else steps[consumer.parent]
    given = parent.input if parent else run_input
    # A graph's state is the last write of each key. Elsewhere what the scope was given is intact.
    first = previous + [step for step in earlier if step.writes is not None]
    for wanted in chain:
        for step in first:
            if _find(step.output, wanted) is not None:
                return step
        if _find(given, wanted) is not None:
            return parent or Origin(None)
        for step in earlier:
            if step.writes is None and _find(step.output, wanted) is not None:
                return step
    guess = min(previous, key=lambda step: step.agent, default=parent)
    return Origin(guess.index, observed=False) if guess else Origin(None)


def _previous(steps: Sequence[Step], consumer: Step) -> Iterator[Step]:
    for index in consumer.after:
        step = steps[index]
        chose_only = (
            step.kind == "router" and _find(step.output, _Wanted(consumer.input, "arg", ())) is None
        )
        if chose_only or step.ending in ("raised", "paused", "refused"):
            yield from islice(_previous(steps, step), 8)
        else:
            yield step


def _earlier_siblings(steps: Sequence[Step], consumer: Step) -> Iterator[Step]:
    for index in range(consumer.index - 1, -1 if consumer.parent is None else consumer.parent, -1):
        step = steps[index]
        if step.parent == consumer.parent and step.kind != "router" and step.output is not None:
            yield step


def _innermost(steps: Sequence[Step], step: Step, field: _Wanted) -> Step:
    """The agent inside `step` whose value it passed on, if any."""
    for index in range(min(len(steps) - 1, step.index + _STEPS_SEARCHED), step.index, -1):
        child = steps[index]
        inside = child.parent == step.index and child.kind in ("agent", "tool")
        if inside and _find(child.output, field) is not None:
            inner = _innermost(steps, child, field)
            if _copied_from(step, field) is None or _copied_from(inner, field) is None:
                return inner
    return step


def _copied_from(step: Step, field: _Wanted) -> Location | None:
    if _same(step.input, step.output):
        return _find(step.input, field)
    for location, key, value in _values(step.input):
        # A router that fans out hands the items of a list on under a name of its own.
        dealt = step.kind == "router" and bool(location) and isinstance(location[-1], int)
        named = dealt or (key is not None and key == field.key)
        if (named or (isinstance(value, dict | list) and value)) and _same(value, field.value):
            return location
    return None


def _extended_from(step: Step, holder: _Wanted) -> Location | None:
    """Where in its input the step found the object that it passed on with all of its keys."""
    if isinstance(holder.value, dict) and step.writes is None:
        for location, _, value in islice(_values(step.input), 50):
            if isinstance(value, dict) and value and value.keys() <= holder.value.keys():
                return location
    return _copied_from(step, holder)


def _locate(value: Json, chain: list[_Wanted]) -> Location | None:
    for wanted in chain:
        if (found := _find(value, wanted)) is not None:
            return found + wanted.rest
    return None


def _find(whole: Json, wanted: _Wanted) -> Location | None:
    # A common value, such as 0 or "ok", counts only under the same key or as the whole.
    value = wanted.value
    distinctive = isinstance(value, dict | list | str) and len(value) > 3 * isinstance(value, str)
    for location, key, found in _values(whole):
        placed = not location or wanted.key in (key, None)
        if (distinctive or placed) and _same(found, value):
            return location
    return None


def _values(whole: Json) -> Iterator[tuple[Location, str | None, Json]]:
    waiting: deque[tuple[Location, str | None, Json]] = deque([((), None, whole)])
    for _ in range(_VALUES_SEARCHED):
        if not waiting:
            return
        location, key, value = entry = waiting.popleft()
        yield entry
        if isinstance(value, dict):
            waiting += (((*location, at), at, item) for at, item in value.items())
        elif isinstance(value, list):
            waiting += (((*location, at), key, item) for at, item in enumerate(value))


def _same(one: Json, other: Json) -> bool:
    """Equal, where `1`, `1.0` and `True` are not."""
    if type(one) is not type(other) or one != other:
        return False
    if isinstance(one, dict):
        return all(_same(item, other[key]) for key, item in one.items())
    return not isinstance(one, list) or all(map(_same, one, other))
