"""Lays each deviation of a run on the step where it first appears, which makes it a departure."""

from collections.abc import Container, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from culpable._model import Check, Json, Run, Step
from culpable._model.graph.order import BEGINNING, end_of, start_of
from culpable._model.graph.origin import origin_of
from culpable._model.graph.traverse import reached_from
from culpable._model.run import has_returned, is_traced, read_by, received_by
from culpable._model.text import one_line
from culpable._model.values.changes import keys_in
from culpable._model.values.paths import path_of
from culpable._scores.baseline.learnt import AgentRules, BaselineRules
from culpable._scores.baseline.lookups import (
    CHOICE,
    CONSTANT,
    NEXT,
    ROUTE,
    against_labels,
    route_from,
)
from culpable._scores.baseline.norms import Norm
from culpable._scores.baseline.order import (
    AFTER,
    INSIDE,
    CallDeviation,
    StepSequence,
    chooser_of,
    deviations_of_order,
    has_own_input,
)
from culpable._scores.baseline.rules import RelationDeviation
from culpable._scores.baseline.sources import (
    ARGUMENT,
    SOURCE,
    arguments_of,
    field_at,
    fields_of,
    relations_of,
)
from culpable._scores.baseline.values import (
    ValueDeviation,
    deviations_in,
    follows_from_input,
    is_in,
)

DEPARTURE = "departure"
_RUN_INPUT = -1
_MOST_FOLLOWED = 32
_SIZES = ("scale", "sign", "length")
"""The families of rules whose deviations may be no more than a large request."""
_EXACT = ("type", "field", "empty", "word", SOURCE, ARGUMENT)
"""The families of rules whose deviations a large request does not explain."""


class Departure(NamedTuple):
    """One way in which a run differs from the good ones."""

    step: int
    """Who answers for it: a step's index, or `_RUN_INPUT`."""
    moment: int
    """When it showed: the `start_of` a step, or its `end_of`."""
    family: str
    """That of the rule."""
    reason: str | None
    """`None` if the step only passed on something unusual, which excuses those after it too."""
    consumer: Step | None = None
    is_unseen_edit: bool = False
    """Code that is no step changed the value, so it is not the run's input that is at fault."""


def departures_in(run: Run, rules: BaselineRules, bad: bool, has_sign: bool) -> list[Departure]:
    """Return the first departure of each step that nothing unusual had reached before.

    Departures of the run's input, and new fields, seldom do harm. They count only if no step
    departs in another way, and the run has no other sign.

    Args:
        run: The run.
        rules: What was learnt from the good runs.
        bad: The run is known to be bad, so that rules count which are too weak to warn.
        has_sign: A detector found a sign in the run.
    """
    grave, slight = [], []
    for departure in _Comparison(run, rules, bad).departures():
        if departure.family == "key":
            slight.append(departure)
        elif departure.step == _RUN_INPUT:
            slight.append(departure)
            grave.append(departure._replace(reason=None))  # It still excuses the steps after it.
        else:
            grave.append(departure)
    first = _first_of_each_step(grave, run)
    if first or has_sign:
        return first
    return _first_of_each_step(slight, run)


def check_of(departure: Departure) -> Check:
    """Return a departure as a sign."""
    consumer = departure.consumer
    return Check(
        name=DEPARTURE,
        category=DEPARTURE,
        status="fail",
        method="sign",
        step=None if departure.step == _RUN_INPUT else departure.step,
        consumer=consumer.agent if consumer else None,
        consumer_step=consumer.index if consumer else None,
        assumed=departure.is_unseen_edit,
        reason=one_line(departure.reason or ""),
    )


class _Comparison:
    """Compares each part of one run with the rules."""

    def __init__(self, run: Run, rules: BaselineRules, bad: bool) -> None:
        self._run = run
        self._rules = rules
        self._bad = bad
        self._sequence = StepSequence(run)
        self._steps = [(step, rules.of_agent(step)) for step in self._sequence.steps]

    def departures(self) -> Iterator[Departure]:
        yield from self._of_run_input()
        for step, rules in self._steps:
            if has_own_input(step, self._run):
                yield from self._of_input(step, rules)
            if has_returned(step):
                yield from self._of_output(step, rules)
                if step.changed:
                    yield from self._of_changes(step, rules)
        for deviation, step, chooser in self._deviations_of_calls():
            if deviation.rule.speaks(self._bad, deviation.is_unseen):
                family = deviation.rule.family
                moment = end_of(step.index) if family in (AFTER, INSIDE) else start_of(step.index)
                consumer = None if step is chooser else step
                yield Departure(chooser.index, moment, family, deviation.reason, consumer)

    def _deviations(
        self, value: Json, norm: Norm | None, step: Step | None
    ) -> Iterator[ValueDeviation]:
        """Yield the deviations that count in a value of a step, or in the run's input."""
        if norm is None:
            return
        for deviation in deviations_in(value, norm):
            if not deviation.rule.speaks(self._bad, deviation.is_unseen):
                continue
            is_about_a_key = deviation.is_missing or deviation.is_new_key
            if step and is_about_a_key:
                inputs = self._inputs_before(step, value)
                if follows_from_input(deviation, value, norm, inputs):
                    continue
            yield deviation

    def _inputs_before(self, step: Step, value: Json) -> list[Json]:
        """Return what the run and its latest steps had received when `value` was made."""
        last = step.index - 1 if value is step.input else step.index
        inputs = [earlier.input for earlier in self._sequence.steps if earlier.index <= last]
        return [self._run.input, *inputs[-_MOST_FOLLOWED:]]

    def _of_run_input(self) -> Iterator[Departure]:
        if self._run.input is None:
            return
        deviations = self._deviations(self._run.input, self._rules.run_input, None)
        for deviation in islice(deviations, _MOST_FOLLOWED):
            if _is_a_new_request(deviation):
                continue
            reason = _unless_users_choose(deviation, deviation.reason("the input"))
            for step in self._readers(deviation):
                family = deviation.rule.family
                yield Departure(_RUN_INPUT, start_of(step.index), family, reason, step)

    def _readers(self, deviation: ValueDeviation) -> list[Step]:
        """Return the first steps that received a deviating part of the input, or missed it."""
        steps = self._sequence.steps
        if deviation.is_missing:
            return steps[:1]
        return [step for step in steps[:_MOST_FOLLOWED] if is_in(read_by(step), deviation)]

    def _of_input(self, step: Step, rules: AgentRules) -> Iterator[Departure]:
        run, start = self._run, start_of(step.index)
        for deviation in self._deviations(step.input, rules.input, step):
            family = deviation.rule.family
            origin = origin_of(run.steps, run.input, step, deviation.location, deviation.is_missing)
            if origin.step is None and _is_a_new_request(deviation):
                continue
            reason = deviation.reason(f"the input of {step.label}")
            if origin.step is None and not origin.observed:
                reason += origin.note
                yield Departure(_RUN_INPUT, start, family, reason, step, is_unseen_edit=True)
            elif not origin.observed:  # Code that is no step made it, so it first appears here.
                if deviation.location:
                    reason = f"in its input, {reason}"
                yield Departure(step.index, start, family, reason)
            elif origin.step is None:
                kept = _unless_users_choose(deviation, reason)
                yield Departure(_RUN_INPUT, start, family, kept, step)
            elif origin.step == step.parent or step.kind == "tool":
                yield Departure(origin.step, start, family, reason, step)
            if not deviation.is_new_key:
                yield Departure(step.index, start, family, None)
                return

    def _of_output(self, step: Step, rules: AgentRules) -> Iterator[Departure]:
        end = end_of(step.index)
        for deviation in self._deviations(step.output, self._rules.of_output(step), step):
            family = deviation.rule.family
            is_copied = is_in(step.input, deviation, anywhere=family in _SIZES)
            if is_copied or _is_worked_out(deviation, step, rules):
                yield Departure(step.index, end, family, None)
                continue
            yield Departure(step.index, end, family, deviation.reason("the output"))
            if not deviation.is_new_key:
                return
        if not (rules.sources or rules.lookups):
            return
        for broken in self._deviations_from_input(step, rules):
            if broken.rule.speaks(self._bad, broken.is_unseen):
                yield Departure(step.index, end, broken.rule.family, broken.reason)
                return

    def _deviations_from_input(self, step: Step, rules: AgentRules) -> Iterator[RelationDeviation]:
        """Yield the ways in which a step's output or route does not follow from its input."""
        relations = relations_of(step, rules.reads)
        yield from relations.deviations(rules.sources, "the output")
        for (question, path), lookups in rules.lookups.items():
            if question == ROUTE and step.goto:
                route = route_from(step)
                yield from against_labels(lookups, relations.given, "the route is", route)
            elif question == CHOICE or (question == CONSTANT and self._bad):
                result = field_at(step.output, path)
                if result is None or relations.has_source(path, rules.sources.get(path, ())):
                    continue
                labels = relations.given if question == CHOICE else {}
                yield from against_labels(lookups, labels, f"{path or 'the output'} is", result)

    def _of_changes(self, step: Step, rules: AgentRules) -> Iterator[Departure]:
        """Yield the departures in what a step wrote in place."""
        given, end = received_by(step), end_of(step.index)
        for deviation in self._deviations(step.changed, rules.changes, step):
            family = deviation.rule.family
            if deviation.is_missing and deviation.location[-1] in dict(keys_in({"": given})):
                continue  # A key that it set to the value that was there is not on record.
            if is_in(given, deviation, anywhere=family in _SIZES):
                yield Departure(step.index, end, family, None)
                continue
            yield Departure(step.index, end, family, deviation.reason("what it wrote"))
            if not deviation.is_new_key:
                return

    def _deviations_of_calls(self) -> Iterator[CallDeviation]:
        """Yield the deviations in tools' arguments, in the order of steps and in what came next."""
        run, sequence = self._run, self._sequence
        for step, rules in self._steps:
            if rules.arguments and step.index in sequence.tools_before:
                relations = arguments_of(step, sequence.tools_before[step.index])
                for deviation in relations.deviations(rules.arguments, "the argument"):
                    yield CallDeviation(deviation, step, chooser_of(run, step, deviation.value))
        order_rules = {step.index: rules.order for step, rules in self._steps}
        yield from deviations_of_order(sequence, order_rules)
        for step, rules in self._steps:
            lookups = rules.lookups.get((NEXT, ""))
            if not lookups or step.goto or not has_returned(step):
                continue
            following = sequence.next_to.get(step.index)
            if following is None or following.aliases:  # The baseline has it under an older name.
                continue
            labels, subject = fields_of(step.output), f"the step after {step.label} is"
            for deviation in against_labels(lookups, labels, subject, following.label):
                yield CallDeviation(deviation, following, chooser_of(run, following))


def _is_worked_out(deviation: ValueDeviation, step: Step, rules: AgentRules) -> bool:
    """Whether a deviating field of a step's output comes from its input in the usual way."""
    if deviation.rule.family == "type":
        return False
    path = path_of(deviation.location)
    return relations_of(step, rules.reads).has_source(path, rules.sources.get(path, ()))


def _is_a_new_request(deviation: ValueDeviation) -> bool:
    """Whether the run's input is only new text, where the good runs had few and short."""
    return deviation.rule.family == "word" and not deviation.location


def _unless_users_choose(deviation: ValueDeviation, reason: str) -> str | None:
    """Return the reason against the run's input, or `None` if only its size is unusual.

    People write at any length, and a number that stands alone may be an id.
    """
    family = deviation.rule.family
    if family == "length" or (family in _SIZES and not deviation.location):
        return None
    return reason


def _first_of_each_step(found: list[Departure], run: Run) -> list[Departure]:
    """Return each step's first departure, unless something unusual had reached it by then."""
    accusing = [each for each in found if each.reason]
    if len(found) < 2:
        return accusing
    links = list(_links(run))

    def moments_after(sources: Iterable[Departure]) -> Container[int]:
        moments = {each.moment for each in sources}
        return reached_from([target for source, target in links if source in moments], links)

    # An amount or a text that is merely large explains no malformed or altered value after it.
    faults = [each for each in found if each.reason or each.family not in _SIZES]
    after_any, after_a_fault = moments_after(found), moments_after(faults)
    first: dict[int, Departure] = {}
    charged: set[tuple[str, str]] = set()
    for departure in accusing:
        agent = "" if departure.step == _RUN_INPUT else run.steps[departure.step].label
        excused = after_a_fault if departure.family in _EXACT else after_any
        # A second try that departs as the first did must not pass for having mended it.
        if (agent, departure.family) in charged or departure.moment not in excused:
            first.setdefault(departure.step, departure)
            charged.add((agent, departure.family))
    return list(first.values())


def _links(run: Run) -> Iterator[tuple[int, int]]:
    """Yield the pairs of moments between which data or a choice of route passed."""
    for step in run.steps:
        start, end = start_of(step.index), end_of(step.index)
        yield start, end
        if step.parent is None:
            yield BEGINNING, start
        else:
            yield start_of(step.parent), start
            yield end, end_of(step.parent)
        for index in step.after:
            # Within an agent, its model reads each result, though no edge shows that.
            if run.steps[index].goto or (step.parent is not None and not is_traced(step)):
                yield end_of(index), start
    for edge in run.edges:
        if edge.source < edge.target and run.steps[edge.target].parent != edge.source:
            yield end_of(edge.source), start_of(edge.target)
