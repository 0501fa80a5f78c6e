"""Who wrote a field that a step received."""

import functools
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

from culpable._model import Json, Step
from culpable._model.graph.traverse import leading_to
from culpable._model.run import is_traced
from culpable._model.text import is_misspelling
from culpable._model.values.changes import REMOVED
from culpable._model.values.paths import Location, opened, places_in, same, value_at

_ASSUMED = " (the producer is assumed from the order of steps)"
_UNSEEN = " (it was changed in code that no step recorded)"

_STEPS_SEARCHED = 500
_EDITS_SEARCHED = 50


class Origin(NamedTuple):
    """Who wrote a value."""

    step: int | None
    """`None` is the run's input or, if it is not `observed`, code that we did not see."""
    observed: bool = True

    @property
    def note(self) -> str:
        """What to add to a check's reason, for its reader. The rule reads `Check.assumed`."""
        if self.observed:
            return ""
        return _UNSEEN if self.step is None else _ASSUMED


Traced: TypeAlias = dict[tuple[int, Location, bool], Origin]
"""What earlier searches in one run found, so that a long chain of copies is walked once."""


def origin_of(
    steps: Sequence[Step],
    run_input: Json,
    consumer: Step,
    location: Location,
    missing: bool,
    traced: Traced | None = None,
) -> Origin:
    """The step that wrote what stands at `location` of the consumer's input, past any that copied.

    A missing field is laid at the door of whoever built the object that lacks it.
    """
    trace = functools.partial(_trace, steps, run_input, consumer, {} if traced is None else traced)
    if not missing:
        return trace(location, extended=False)
    if remover := _changer(steps, consumer, _Wanted(REMOVED, str(location[-1]), ()), exact=True):
        return Origin(remover.index)
    previous = list(_previous(steps, consumer))
    is_state = bool(previous) and all(map(is_traced, previous))
    holder = value_at(consumer.input, location[:-1])
    if isinstance(holder, dict) and not is_state:
        for key in holder:
            if is_misspelling(key, str(location[-1])):
                origin = trace((*location[:-1], key), extended=False)
                if origin.step is not None and origin.observed:
                    return origin
    if len(location) == 1 and (silent := _silent(steps, consumer, is_state)):
        return Origin(silent.index, observed=False)
    if len(location) == 1 and is_state:
        # Nobody builds a graph's state. The likeliest to have left a key out wrote least.
        guess = min(previous, key=lambda step: (len(step.writes or ()), step.agent))
        return Origin(guess.index, observed=False)
    builder = trace(location[:-1], extended=True)
    if builder.step is not None or not builder.observed:
        return builder
    # An object that steps only added to may have been meant to gain the field on the way.
    last = trace(location[:-1], extended=False)
    return last if last.step is None else last._replace(observed=False)


def _silent(steps: Sequence[Step], consumer: Step, in_graph: bool) -> Step | None:
    """The latest step on the way to `consumer` that neither routed nor gave any field."""
    earlier = list(islice(_earlier_siblings(steps, consumer), _STEPS_SEARCHED))
    if not in_graph and any(step.changed for step in earlier):
        idle = [s for s in earlier if not (s.changed or s.output) and _shares_input(s, consumer)]
        if len(idle) == 1:
            return idle[0]
    silent = [s for s in earlier[: None if in_graph else 1] if s.output == {} and not s.goto]
    if not silent:
        return None
    since = steps[silent[-1].index : consumer.index + 1]
    upstream = leading_to([consumer.index], ((i, step.index) for step in since for i in step.after))
    return next((step for step in silent if step.index in upstream), None)


def _shares_input(step: Step, later: Step) -> bool:
    """Whether a step seems to have had the mapping that a later one got, before it grew."""
    one, other = step.input, later.input
    return isinstance(one, dict) and isinstance(other, dict) and one.keys() <= other.keys()


def _trace(
    steps: Sequence[Step],
    run_input: Json,
    consumer: Step,
    traced: Traced,
    location: Location,
    extended: bool,
) -> Origin:
    """With `extended`, a step that only added to an object counts as having copied it."""
    way = []
    while (origin := traced.get(key := (consumer.index, location, extended))) is None:
        way.append(key)
        wanted = _enclosing(consumer.input, location)
        holder = _holder(steps, run_input, consumer, wanted)
        if isinstance(holder, Origin):
            origin = holder
            break
        if holder.index == consumer.parent:
            consumer, location = holder, _locate(holder.input, wanted) or ()
            continue
        writer = _innermost(steps, holder, wanted[-1])
        if writer.state and _find(writer.state, wanted[-1]) is not None:
            writer = _changer(steps, writer, wanted[-1]) or writer
        source = (_extended_from if extended else _copied_from)(writer, wanted[-1])
        if source is None:
            origin = Origin(writer.index)
            break
        consumer, location = writer, source
    # The first is left out: steps past a run's limit all have the same index.
    traced.update(dict.fromkeys(way[1:], origin))
    return _speaker(steps, origin)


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
            holder = opened(value)
            value = (None if isinstance(holder, str) else holder)[at]  # type: ignore[index]
        except (KeyError, IndexError, TypeError):  # Behind a placeholder.
            break
        chain.append(_Wanted(value, at if isinstance(at, str) else chain[-1].key, location[depth:]))
    return chain


def _holder(
    steps: Sequence[Step], run_input: Json, consumer: Step, chain: list[_Wanted]
) -> Step | Origin:
    """The sibling that returned the value, or the parent that received it."""
    previous = list(_previous(steps, consumer))
    parent = None if consumer.parent is None else steps[consumer.parent]
    given = parent.input if parent else run_input
    earlier: list[Step] | None = None
    field = chain[-1]
    # A bare `None` or 0 that a step returned counts, but only after one under the right key.
    for wanted, keyed in [*((each, True) for each in chain), (field, False)]:
        if not keyed and _is_unseen_edit(consumer, chain, given, previous, earlier or ()):
            return _enclosing_step(parent, previous) or Origin(None, observed=False)
        for step in previous:
            if _find(step.output, wanted, keyed) is not None:
                return step
        if keyed and (changer := _changer(steps, consumer, wanted)):
            return changer
        if earlier is None:
            earlier = list(islice(_earlier_siblings(steps, consumer), _STEPS_SEARCHED))
        # A graph's state is the last write of each key. Elsewhere what was given is intact.
        for step in earlier:
            if is_traced(step) and _find(step.output, wanted, keyed) is not None:
                return step
        if _find(given, wanted, keyed) is not None:
            return parent or Origin(None)
        for step in earlier:
            if not is_traced(step) and _find(step.output, wanted, keyed) is not None:
                return step
    if enclosing := _enclosing_step(parent, previous):
        return enclosing
    guess = min(previous, key=lambda step: step.agent, default=parent)
    return Origin(guess.index, observed=False) if guess else Origin(None)


def _enclosing_step(parent: Step | None, previous: Sequence[Step]) -> Origin | None:
    """The parent as an origin, if the code between its children is its own and no graph's."""
    if parent is None or any(map(is_traced, previous)):
        return None
    return Origin(parent.index)


def _is_unseen_edit(
    consumer: Step,
    chain: list[_Wanted],
    given: Json,
    previous: Sequence[Step],
    earlier: Sequence[Step],
) -> bool:
    """Whether a field that no step wrote is in a value that the run has held in another state.

    Then it was changed between the steps, or by a step through a global or a closure, and the step
    that happened to run last is no likelier to have done it than any other.
    """
    value = chain[-1].value
    if not previous or any(_is_made_from(value, step.output) for step in previous):
        return False
    state_key = chain[0].rest[:1]
    if any(key in (step.writes or ()) for step in previous for key in state_key):
        return False  # A reducer has made it of what that node wrote.
    sources = [given]
    for step in earlier[:_EDITS_SEARCHED]:
        sources.append(step.output)
        if step.agent != consumer.agent:  # Its earlier calls had like values, not the same one.
            sources.append(step.input)
    for source in sources:
        for _, _, before in islice(places_in(source), _EDITS_SEARCHED):
            if any(_is_edited(before, each.value, each.rest) for each in chain):
                return True
    return False


def _is_edited(before: Json, now: Json, location: Location) -> bool:
    """Whether `now` is `before` with the part at `location` overwritten, removed or appended."""
    if not location:
        # An object is traced as a whole when it lacks a field.
        return isinstance(before, dict) and isinstance(now, dict) and _has_lost_keys(before, now)
    at, rest = location[0], location[1:]
    if isinstance(before, list) and isinstance(now, list) and isinstance(at, int) and before:
        if at >= len(before):
            return now[: len(before)] == before and isinstance(now[at], dict)
        is_same_holder = len(before) <= len(now)
    elif isinstance(before, dict) and isinstance(now, dict) and at in before:
        is_same_holder = before.keys() <= now.keys()
    else:
        return False
    if not is_same_holder:
        return False
    old, new = value_at(before, (at,)), value_at(now, (at,))
    if rest or (isinstance(old, dict) and isinstance(new, dict)):
        return _is_edited(old, new, rest)
    # To fill in a blank is how code passes on what the last step returned.
    return old not in (None, "", [], {}) and not same(old, new)


def _has_lost_keys(before: dict[str, Json], now: dict[str, Json]) -> bool:
    return bool(now) and now.keys() < before.keys() and all(before[k] == now[k] for k in now)


def _is_made_from(value: Json, output: Json) -> bool:
    """Whether a text or a number is a step's output, or a part of it, in another case or type."""
    if type(value) not in (str, int, float):
        return False
    text = str(value).strip().lower()
    if type(output) in (str, int, float) and str(output).strip().lower() == text:
        return True
    return len(text) > 2 and text in str(output).lower()


def _changer(
    steps: Sequence[Step], consumer: Step, wanted: _Wanted, exact: bool = False
) -> Step | None:
    """The last step before `consumer` to put the value in place. With `exact`, under its key."""
    for step in reversed(steps[max(0, consumer.index - _STEPS_SEARCHED) : consumer.index]):
        if not step.changed or not _ended_before(step, consumer, steps):
            continue
        if exact:
            places = places_in(step.changed)
            if any(key == wanted.key and value == wanted.value for _, key, value in places):
                return step
        elif any(_find(each, wanted, keyed=True) is not None for each in step.changed.values()):
            return step
    return None


def _ended_before(step: Step, later: Step, steps: Sequence[Step]) -> bool:
    parent = later.parent
    while parent is not None and parent > step.index:
        parent = steps[parent].parent
    return parent != step.index


def _previous(steps: Sequence[Step], consumer: Step) -> Iterator[Step]:
    for index in consumer.after:
        step = steps[index]
        chose_only = (
            step.kind == "router" and _find(step.output, _Wanted(consumer.input, "arg", ())) is None
        )
        chose_only = chose_only or bool(step.goto and step.writes == ())
        if chose_only or step.ending in ("raised", "paused", "refused"):
            yield from islice(_previous(steps, step), 8)
        else:
            yield step


def _earlier_siblings(steps: Sequence[Step], consumer: Step) -> Iterator[Step]:
    for index in range(consumer.index - 1, -1 if consumer.parent is None else consumer.parent, -1):
        step = steps[index]
        if step.parent == consumer.parent and step.kind != "router" and _has_output(step):
            yield step


def _has_output(step: Step) -> bool:
    returned = step.ending == "returned" and step.latency_ms is not None
    return returned or step.output is not None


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
    if same(step.input, step.output):
        return _find(step.input, field)
    for location, key, value in places_in(step.input, into_text=True):
        # A router that fans out hands the items of a list on under a name of its own.
        dealt = step.kind == "router" and bool(location) and isinstance(location[-1], int)
        named = dealt or (key is not None and key == field.key)
        if (named or (isinstance(value, dict | list) and value)) and same(value, field.value):
            return location
    return None


def _extended_from(step: Step, holder: _Wanted) -> Location | None:
    """Where in its input the step found the object that it passed on with all of its keys."""
    if isinstance(holder.value, dict) and not is_traced(step):
        for location, _, value in islice(places_in(step.input, into_text=True), 50):
            if isinstance(value, dict) and value and value.keys() <= holder.value.keys():
                return location
    return _copied_from(step, holder)


def _locate(value: Json, chain: list[_Wanted]) -> Location | None:
    for wanted in chain:
        if (found := _find(value, wanted)) is not None:
            return found + wanted.rest
    return None


def _find(whole: Json, wanted: _Wanted, keyed: bool = False) -> Location | None:
    # A common value, such as 0 or "ok", counts only under the same key or as the whole.
    value = wanted.value
    distinctive = isinstance(value, dict | list | str) and len(value) > 3 * isinstance(value, str)
    for location, key, found in places_in(whole, into_text=True):
        placed = wanted.key in (key, None) or not (location or keyed)
        if (distinctive or placed) and same(found, value):
            return location
    return None
