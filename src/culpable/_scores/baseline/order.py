"""Finds the steps that were not called as in the good runs, and who chose to call them."""

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from culpable._model import Json, Run, Step
from culpable._model.graph.order import ancestors
from culpable._model.graph.traverse import reached_from
from culpable._model.run import has_returned, is_tool, speaker_of
from culpable._model.values.messages import calls_in
from culpable._model.values.paths import places_in
from culpable._scores.baseline.habits.counts import AFTER, BEFORE, INSIDE, NEXT, ONCE
from culpable._scores.baseline.habits.relations import arguments_of, fields_of
from culpable._scores.baseline.habits.sequence import StepSequence, is_own
from culpable._scores.baseline.learnt import AgentRules, BaselineRules, names_in_a_baseline
from culpable._scores.baseline.relations import RelationDeviation, against_labels, without_source
from culpable._scores.baseline.rules import Rule

_PLACE = attrgetter(
    "agent", "owner", "aliases", "kind", "plumbing", "parent", "after", "goto", "ending", "error"
)
_ORDERS_KEPT = 256
_LONGEST_KEPT = 100


class CallDeviation(NamedTuple):
    """A deviation in when a step was called, or with what."""

    deviation: RelationDeviation
    step: Step
    """Where it shows."""
    chooser: Step
    """The step that answers for it."""


def deviations_of_calls(sequence: StepSequence, rules: BaselineRules) -> Iterator[CallDeviation]:
    """Yield the deviations in tools' arguments, in the order of steps and in what came next."""
    yield from _of_arguments(sequence, rules)
    yield from _of_order(sequence, rules)
    yield from _of_next_steps(sequence, rules)


def _of_arguments(sequence: StepSequence, rules: BaselineRules) -> Iterator[CallDeviation]:
    for call, earlier in sequence.calls():
        own = rules.of_agent(call)
        if not (own and own.arguments):
            continue
        for deviation in without_source(arguments_of(call, earlier), own.arguments, "the argument"):
            yield CallDeviation(deviation, call, _chooser(sequence.run, call, deviation.value))


def _of_next_steps(sequence: StepSequence, rules: BaselineRules) -> Iterator[CallDeviation]:
    for step in sequence.steps:
        own = rules.of_agent(step)
        lookups = own.lookups.get((NEXT, "")) if own else None
        if not lookups or step.goto or not has_returned(step):
            continue
        following = sequence.next_to.get(step.index)
        if following is None or following.aliases:  # The baseline has it under an older name.
            continue
        subject = f"the step after {step.label} is"
        for deviation in against_labels(lookups, fields_of(step.output), subject, following.label):
            yield CallDeviation(deviation, following, _chooser(sequence.run, following))


def _of_order(sequence: StepSequence, rules: BaselineRules) -> list[CallDeviation]:
    run = sequence.run
    structure = (run.ending, *map(_PLACE, run.steps))
    if structure in rules.usual_orders:
        return []
    found: list[CallDeviation] = []
    names = {name for step in sequence.steps for name in names_in_a_baseline(step)}
    for steps in sequence.by_agent.values():
        own = rules.of_agent(steps[0])
        if own is None:
            continue
        found += _too_early(sequence, steps[0], own, names)
        returned = list(filter(has_returned, steps))
        if returned:
            found += _left_out(sequence, returned[-1], own, names)
            found += _repeated(run, returned, own)
    has_room = len(rules.usual_orders) < _ORDERS_KEPT and len(run.steps) <= _LONGEST_KEPT
    if has_room and not found and not any(step.error for step in run.steps):
        rules.usual_orders.add(structure)
    return found


def _broken(rule: Rule, now: str, usually: str) -> RelationDeviation:
    return RelationDeviation(rule, f"{now}; {rule.evidence} {usually}", not rule.broken)


def _too_early(
    sequence: StepSequence, step: Step, rules: AgentRules, names: set[str]
) -> Iterator[CallDeviation]:
    run = sequence.run
    for name, rule in rules.order.get(BEFORE, {}).items():
        others = sequence.by_agent.get(name)
        if name not in names or (others and _waited_for(run, others[0], step)):
            now = f"{step.label} ran with no {name} before it"
            yield CallDeviation(_broken(rule, now, f"{name} came first"), step, _chooser(run, step))


def _waited_for(run: Run, later: Step, earlier: Step) -> bool:
    """Whether a step came after another by more than the luck of parallel branches."""
    if later.index < earlier.index:
        return False
    links = [(index, step.index) for step in run.steps for index in step.after]
    links += [(step.parent, step.index) for step in run.steps if step.parent is not None]
    around_both = {each.index for each in ancestors(run, later.index)}
    starts = [earlier.index]
    starts += (s.index for s in ancestors(run, earlier.index) if s.index not in around_both)
    return later.index in reached_from(starts, links)


def _left_out(
    sequence: StepSequence, step: Step, rules: AgentRules, names: set[str]
) -> Iterator[CallDeviation]:
    for name, rule in rules.order.get(INSIDE, {}).items():
        if name not in names:
            deviation = _broken(rule, f"{step.label} never called {name}", "it did")
            yield CallDeviation(deviation, step, step)
    last = sequence.steps[-1]
    if not last.goto or sequence.run.ending != "returned":
        return  # Nobody is seen to have chosen to end the run.
    for name, rule in rules.order.get(AFTER, {}).items():
        if name not in names:
            deviation = _broken(rule, f"the run ended without {name}", f"it followed {step.label}")
            yield CallDeviation(deviation, last, last)


def _repeated(run: Run, returned: list[Step], rules: AgentRules) -> Iterator[CallDeviation]:
    rule = rules.order.get(ONCE, {}).get(ONCE)
    if rule and len(returned) > 1:
        again = returned[1]
        deviation = _broken(rule, f"{again.label} ran {len(returned)} times", "it ran once")
        yield CallDeviation(deviation, again, _chooser(run, again))


def _chooser(run: Run, step: Step, argument: Json = None) -> Step:
    """Return who had this step run: a model, a router or a speaker, its caller, or else itself.

    With an `argument`, a model answers for the call only if it asked for that value.
    """
    model = _model_that_asked_for(run, step, argument)
    if model is not None:
        return speaker_of(run, model)
    for index in step.after:
        previous = run.steps[index]
        if is_own(previous) and (previous.goto or (run.transcript and step.kind == "tool")):
            return previous
    return next(filter(is_own, ancestors(run, step.index)), step)


def _model_that_asked_for(run: Run, tool: Step, argument: Json) -> Step | None:
    """Return the latest model call that asked for this tool, unless its requests were all met."""
    if not is_tool(tool):
        return None
    already_run = 0
    for earlier in reversed(run.steps[: tool.index]):
        if is_tool(earlier) and earlier.agent == tool.agent:
            already_run += 1
        if earlier.kind != "model":
            continue
        calls = [call for call in calls_in(earlier.output) if call["name"] == tool.agent]
        if not calls:
            continue
        values = [place.value for call in calls for place in places_in(call["arguments"])]
        is_its_call = len(calls) > already_run and (argument is None or argument in values)
        return earlier if is_its_call else None
    return None
