"""Who wrote a field that a step received.

The search starts at the consumer and goes back one handoff at a time. It finds the step that gave
the value, and then goes on from that step if the step had only copied it from its own input.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeAlias

from culpable._model import Json, Step
from culpable._model.graph.traverse import leading_to
from culpable._model.run import is_traced
from culpable._model.text import is_misspelling
from culpable._model.values.changes import REMOVED
from culpable._model.values.paths import Location, opened, places_in, same, value_at

_STEPS_SEARCHED = 500
_PLACES_SEARCHED = 50
_STEPS_BEHIND_A_ROUTER = 8
_LONGEST_COMMON_TEXT = 3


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
        if self.step is None:
            return " (it was changed in code that no step recorded)"
        return " (the producer is assumed from the order of steps)"


Traced: TypeAlias = dict[tuple[int, Location, bool], Origin]
"""What earlier searches in one run found, so that a long chain of copies is walked once."""


class _Wanted(NamedTuple):
    """The offending field, or a container around it."""

    value: Json
    key: str | None
    """The nearest key above it."""
    rest: Location
    """The way from `value` down to the offending field."""


def origin_of(
    steps: Sequence[Step],
    run_input: Json,
    consumer: Step,
    location: Location,
    missing: bool,
    traced: Traced | None = None,
) -> Origin:
    """Return the step that wrote a field of the consumer's input, past any that only copied it.

    Args:
        steps: The run's steps so far.
        run_input: All that came from outside the run.
        consumer: The step that received the field.
        location: Where the field stands in the consumer's input.
        missing: Whether the field is absent. Whoever built the object then answers for that.
        traced: The findings of earlier searches in this run, to which this one adds.
    """
    search = _Search(steps, run_input, {} if traced is None else traced)
    if missing:
        return search.origin_of_missing_field(consumer, location)
    return search.origin_of_value(consumer, location)


@dataclass
class _Search:
    steps: Sequence[Step]
    run_input: Json
    traced: Traced

    def origin_of_value(
        self, consumer: Step, location: Location, adding_is_copying: bool = False
    ) -> Origin:
        """Follow a value back to its writer.

        With `adding_is_copying`, a step that only added keys to an object is not its writer.
        """
        visited = []
        while (consumer.index, location, adding_is_copying) not in self.traced:
            visited.append((consumer.index, location, adding_is_copying))
            chain = _chain_to(consumer.input, location)
            field = chain[-1]
            giver = self._giver(consumer, chain)
            if isinstance(giver, Origin):
                origin = giver
                break
            if giver.index == consumer.parent:
                consumer, location = giver, _location_in(giver.input, chain)
                continue
            writer = self._writer_inside(giver, field)
            if writer.state and _has(writer.state, field):
                writer = self._last_to_change(writer, field) or writer
            if adding_is_copying:
                source = _extended_from(writer, field)
            else:
                source = _copied_from(writer, field)
            if source is None:
                origin = Origin(writer.index)
                break
            consumer, location = writer, source
        else:
            origin = self.traced[consumer.index, location, adding_is_copying]
        # The first is left out: steps past a run's limit all have the same index.
        self.traced.update(dict.fromkeys(visited[1:], origin))
        if origin.step is not None:
            writer = self.steps[origin.step]
            if writer.kind == "model" and writer.parent is not None:
                return Origin(writer.parent, origin.observed)  # It speaks for its agent.
        return origin

    def origin_of_missing_field(self, consumer: Step, location: Location) -> Origin:
        """Find who removed a field or misspelt it, or else who should have written it."""
        around, name = location[:-1], str(location[-1])
        for step in self._changers_before(consumer):
            if any(at.key == name and at.value == REMOVED for at in places_in(step.changed)):
                return Origin(step.index)

        previous = list(self._previous(consumer))
        in_graph = bool(previous) and all(map(is_traced, previous))
        holder = value_at(consumer.input, around)
        if isinstance(holder, dict) and not in_graph:
            for key in holder:
                if is_misspelling(key, name):
                    origin = self.origin_of_value(consumer, (*around, key))
                    if origin.step is not None and origin.observed:
                        return origin

        if not around:
            guess = self._silent_step(consumer, in_graph)
            if guess is None and in_graph:
                # Nobody builds a graph's state. The likeliest to have left a key out wrote least.
                guess = min(previous, key=lambda step: (len(step.writes or ()), step.agent))
            if guess is not None:
                return Origin(guess.index, observed=False)

        builder = self.origin_of_value(consumer, around, adding_is_copying=True)
        if builder.step is not None or not builder.observed:
            return builder
        # An object that steps only added to may have been meant to gain the field on the way.
        last_to_add = self.origin_of_value(consumer, around)
        if last_to_add.step is None:
            return last_to_add
        return Origin(last_to_add.step, observed=False)

    def _silent_step(self, consumer: Step, in_graph: bool) -> Step | None:
        """Return the latest step on the way to `consumer` that neither routed nor gave a field."""
        earlier = self._earlier_siblings(consumer)
        if not in_graph:
            if any(step.changed for step in earlier):
                idle = [step for step in earlier if _left_untouched(step, consumer.input)]
                if len(idle) == 1:
                    return idle[0]
            earlier = earlier[:1]
        silent = [step for step in earlier if step.output == {} and not step.goto]
        if not silent:
            return None
        since = self.steps[silent[-1].index : consumer.index + 1]
        handoffs = [(before, step.index) for step in since for before in step.after]
        upstream = leading_to([consumer.index], handoffs)
        return next((step for step in silent if step.index in upstream), None)

    def _giver(self, consumer: Step, chain: list[_Wanted]) -> Step | Origin:
        """Return the sibling that gave a value, or the parent that received it.

        An `Origin` ends the search: the value is the run's input, or no step was seen to give it.
        """
        for wanted in chain:
            giver = self._seen_to_give(consumer, wanted, needs_its_key=True)
            if giver is not None:
                return giver

        previous = list(self._previous(consumer))
        # The code between two children is their parent's own, unless they are a graph's nodes.
        in_parents_code = consumer.parent is not None and not any(map(is_traced, previous))
        if self._is_unseen_edit(consumer, chain, previous):
            if in_parents_code:
                return Origin(consumer.parent)
            return Origin(None, observed=False)
        # A bare `None` or 0 that a step returned counts, but only after one under the right key.
        giver = self._seen_to_give(consumer, chain[-1], needs_its_key=False)
        if giver is not None:
            return giver
        if in_parents_code or not previous:
            return Origin(consumer.parent)
        guess = min(previous, key=lambda step: step.agent)
        return Origin(guess.index, observed=False)

    def _seen_to_give(
        self, consumer: Step, wanted: _Wanted, needs_its_key: bool
    ) -> Step | Origin | None:
        for step in self._previous(consumer):
            if _has(step.output, wanted, needs_its_key):
                return step
        if needs_its_key:
            changer = self._last_to_change(consumer, wanted)
            if changer is not None:
                return changer
        earlier = self._earlier_siblings(consumer)
        # A graph's state is the last write of each key. Elsewhere what was given is intact.
        for step in earlier:
            if is_traced(step) and _has(step.output, wanted, needs_its_key):
                return step
        if _has(self._input_around(consumer), wanted, needs_its_key):
            if consumer.parent is None:
                return Origin(None)
            return self.steps[consumer.parent]
        for step in earlier:
            if not is_traced(step) and _has(step.output, wanted, needs_its_key):
                return step
        return None

    def _is_unseen_edit(self, consumer: Step, chain: list[_Wanted], previous: list[Step]) -> bool:
        """Whether a field that no step wrote is in a value that the run has held in another state.

        Then it was changed between the steps, or by a step through a global or a closure. The step
        that happened to run last is no likelier to have done that than any other.
        """
        if not previous or any(_is_made_from(chain[-1].value, step.output) for step in previous):
            return False
        location = chain[0].rest
        if location and any(location[0] in (step.writes or ()) for step in previous):
            return False  # A reducer has made it of what that node wrote.
        sources = [self._input_around(consumer)]
        for step in self._earlier_siblings(consumer)[:_PLACES_SEARCHED]:
            sources.append(step.output)
            if step.agent != consumer.agent:  # Its earlier calls had like values, not the same one.
                sources.append(step.input)
        for source in sources:
            for before in islice(places_in(source), _PLACES_SEARCHED):
                if any(_is_edited(before.value, now.value, now.rest) for now in chain):
                    return True
        return False

    def _writer_inside(self, step: Step, field: _Wanted) -> Step:
        """Return the agent or tool inside `step` whose value it passed on, or else `step`."""
        for child in reversed(self.steps[step.index + 1 : step.index + 1 + _STEPS_SEARCHED]):
            is_worker = child.parent == step.index and child.kind in ("agent", "tool")
            if is_worker and _has(child.output, field):
                inner = self._writer_inside(child, field)
                if _copied_from(step, field) is None or _copied_from(inner, field) is None:
                    return inner
        return step

    def _last_to_change(self, consumer: Step, wanted: _Wanted) -> Step | None:
        """Return the last step before `consumer` that put the value into shared state."""
        for step in self._changers_before(consumer):
            if any(_has(change, wanted, needs_its_key=True) for change in step.changed.values()):
                return step
        return None

    def _changers_before(self, consumer: Step) -> Iterator[Step]:
        """Yield the steps that changed something in place before `consumer`, latest first."""
        first = max(0, consumer.index - _STEPS_SEARCHED)
        for step in reversed(self.steps[first : consumer.index]):
            if step.changed and not self._is_inside(consumer, step):
                yield step

    def _is_inside(self, inner: Step, outer: Step) -> bool:
        parent = inner.parent
        while parent is not None and parent > outer.index:
            parent = self.steps[parent].parent
        return parent == outer.index

    def _input_around(self, consumer: Step) -> Json:
        if consumer.parent is None:
            return self.run_input
        return self.steps[consumer.parent].input

    def _previous(self, consumer: Step) -> Iterator[Step]:
        """Yield the steps just before `consumer`, looking past those that gave it no value."""
        for index in consumer.after:
            step = self.steps[index]
            if _only_routed(step, consumer) or step.ending in ("raised", "paused", "refused"):
                yield from islice(self._previous(step), _STEPS_BEHIND_A_ROUTER)
            else:
                yield step

    def _earlier_siblings(self, consumer: Step) -> list[Step]:
        """Return the earlier steps of the same parent that have an output, latest first."""
        first = 0 if consumer.parent is None else consumer.parent + 1
        siblings: list[Step] = []
        for index in reversed(range(first, consumer.index)):
            step = self.steps[index]
            if step.parent == consumer.parent and step.kind != "router" and _has_output(step):
                siblings.append(step)
                if len(siblings) == _STEPS_SEARCHED:
                    break
        return siblings


def _has_output(step: Step) -> bool:
    has_returned = step.ending == "returned" and step.latency_ms is not None
    return has_returned or step.output is not None


def _only_routed(step: Step, consumer: Step) -> bool:
    """Whether a step chose the way to `consumer`, and sent it nothing, as a `Send` would."""
    if step.kind == "router" and not _has(step.output, _Wanted(consumer.input, "arg", ())):
        return True
    return bool(step.goto) and step.writes == ()


def _left_untouched(step: Step, mapping: Json) -> bool:
    """Whether a step seems to have had a shared mapping before it grew, and gave nothing."""
    if step.changed or step.output or not isinstance(step.input, dict):
        return False
    return isinstance(mapping, dict) and step.input.keys() <= mapping.keys()


def _is_edited(before: Json, now: Json, location: Location) -> bool:
    """Whether `now` is `before` with the part at `location` overwritten, removed or appended."""
    if not location:  # An object is traced as a whole when it lacks a field.
        return _has_lost_keys(before, now)
    at, rest = location[0], location[1:]
    if isinstance(before, list) and isinstance(now, list) and isinstance(at, int) and before:
        if at >= len(before):
            return now[: len(before)] == before and isinstance(now[at], dict)
        is_same_holder = len(before) <= len(now)
    elif isinstance(before, dict) and isinstance(now, dict):
        is_same_holder = at in before and before.keys() <= now.keys()
    else:
        is_same_holder = False
    if not is_same_holder:
        return False
    old, new = value_at(before, (at,)), value_at(now, (at,))
    if rest or (isinstance(old, dict) and isinstance(new, dict)):
        return _is_edited(old, new, rest)
    # To fill in a blank is how code passes on what the last step returned.
    return old not in (None, "", [], {}) and not same(old, new)


def _has_lost_keys(before: Json, now: Json) -> bool:
    if not (isinstance(before, dict) and isinstance(now, dict) and now):
        return False
    return now.keys() < before.keys() and all(before[key] == now[key] for key in now)


def _is_made_from(value: Json, output: Json) -> bool:
    """Whether a text or a number is a step's output, or a part of it, in another case or type."""
    if type(value) not in (str, int, float):
        return False
    text = str(value).strip().lower()
    if type(output) in (str, int, float) and str(output).strip().lower() == text:
        return True
    return len(text) > 2 and text in str(output).lower()


def _chain_to(value: Json, location: Location) -> list[_Wanted]:
    """Return an input, each container on the way to one of its fields, and that field."""
    chain = [_Wanted(value, None, location)]
    for depth, at in enumerate(location, 1):
        holder = opened(value)
        if isinstance(holder, str):  # A placeholder hides the rest.
            break
        try:
            value = holder[at]
        except (KeyError, IndexError, TypeError):
            break
        key = at if isinstance(at, str) else chain[-1].key
        chain.append(_Wanted(value, key, location[depth:]))
    return chain


def _copied_from(step: Step, field: _Wanted) -> Location | None:
    """Return where in its input a step found a value that it passed on."""
    if same(step.input, step.output):
        return _find(step.input, field)
    for location, key, value in places_in(step.input, into_text=True):
        has_its_key = key is not None and key == field.key
        # A router that fans out hands the items of a list on under a name of its own.
        is_dealt_out = step.kind == "router" and location and isinstance(location[-1], int)
        is_container = isinstance(value, dict | list) and value
        if (has_its_key or is_dealt_out or is_container) and same(value, field.value):
            return location
    return None


def _extended_from(step: Step, holder: _Wanted) -> Location | None:
    """Return where in its input a step found an object that it passed on with all of its keys."""
    if isinstance(holder.value, dict) and not is_traced(step):
        for location, _, value in islice(places_in(step.input, into_text=True), _PLACES_SEARCHED):
            if isinstance(value, dict) and value and value.keys() <= holder.value.keys():
                return location
    return _copied_from(step, holder)


def _location_in(whole: Json, chain: list[_Wanted]) -> Location:
    """Return where the field stands in `whole`, going by the largest container that is there."""
    for wanted in chain:
        location = _find(whole, wanted)
        if location is not None:
            return location + wanted.rest
    return ()


def _has(whole: Json, wanted: _Wanted, needs_its_key: bool = False) -> bool:
    return _find(whole, wanted, needs_its_key) is not None


def _find(whole: Json, wanted: _Wanted, needs_its_key: bool = False) -> Location | None:
    """Return where a value stands in `whole`.

    A common value, such as 0 or "ok", counts only under its own key. Unless it `needs_its_key`, it
    also counts if it is `whole` itself.
    """
    value = wanted.value
    if isinstance(value, str):
        is_distinctive = len(value) > _LONGEST_COMMON_TEXT
    else:
        is_distinctive = isinstance(value, dict | list) and len(value) > 0
    for location, key, found in places_in(whole, into_text=True):
        is_in_place = wanted.key in (key, None) or not (location or needs_its_key)
        if (is_distinctive or is_in_place) and same(found, value):
            return location
    return None
