"""The ways in which steps were not called as they normally are, and who called them."""

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from culpable._baseline.conduct import Conduct
from culpable._baseline.portrait import Portrait, names_in_a_baseline
from culpable._baseline.work import Lapse, mismatch, underived
from culpable._graph.order import ancestors
from culpable._graph.traverse import reached_from
from culpable._model import Run, Step
from culpable._scores import observe
from culpable._scores.relations import arguments_of, fields_of
from culpable._scores.sequence import StepSequence, has_returned, is_own

_PLACE = attrgetter(
    "agent", "owner", "aliases", "kind", "plumbing", "parent", "after", "goto", "ending", "error"
)
_ORDERS_KEPT = 256
_LONGEST_KEPT = 100


class Misstep(NamedTuple):
    """A lapse in when a step was called, or with what."""

    lapse: Lapse
    step: Step
    """Where it shows."""
    chooser: Step
    """The step that answers for it."""


def missteps_in(sequence: StepSequence, portrait: Portrait) -> Iterator[Misstep]:
    run = sequence.run
    for call, earlier in sequence.calls():
        if (conduct := portrait.conduct_of(call)) and conduct.arguments:
            for lapse in underived(arguments_of(call, earlier), conduct.arguments, "the argument"):
                yield Misstep(lapse, call, _chooser(run, call))
    structure = (run.ending, *map(_PLACE, run.steps))
    if structure not in portrait.usual_orders:
        yield from (found := list(_out_of_order(sequence, portrait)))
        has_room = len(portrait.usual_orders) < _ORDERS_KEPT and len(run.steps) <= _LONGEST_KEPT
        if has_room and not found and not any(step.error for step in run.steps):
            portrait.usual_orders.add(structure)
    for step in sequence.steps:
        conduct = portrait.conduct_of(step)
        if conduct and (lookups := conduct.lookups.get((observe.NEXT, ""))):
            following = sequence.next_to.get(step.index)
            if following and has_returned(step) and not (step.goto or following.aliases):
                subject = f"the step after {step.label} is"
                for lapse in mismatch(lookups, fields_of(step.output), subject, following.label):
                    yield Misstep(lapse, following, _chooser(run, following))


def _out_of_order(sequence: StepSequence, portrait: Portrait) -> Iterator[Misstep]:
    names = {name for step in sequence.steps for name in names_in_a_baseline(step)}
    for steps in sequence.by_agent.values():
        if (conduct := portrait.conduct_of(steps[0])) is None:
            continue
        returned = list(filter(has_returned, steps))
        yield from _too_early(sequence, steps[0], conduct, names)
        if returned:
            yield from _left_out(sequence, returned[-1], conduct, names)
        if len(returned) > 1 and (rule := conduct.order[observe.ONCE].get(observe.ONCE)):
            again = returned[1]
            reason = f"{again.label} ran {len(returned)} times; {rule.evidence} it ran once"
            lapse = Lapse(rule, reason, not rule.broken)
            yield Misstep(lapse, again, _chooser(sequence.run, again))


def _too_early(
    sequence: StepSequence, step: Step, conduct: Conduct, names: set[str]
) -> Iterator[Misstep]:
    run = sequence.run
    for name, rule in conduct.order[observe.BEFORE].items():
        other = sequence.by_agent.get(name)
        if name not in names or (other and _waited_for(run, other[0], step)):
            reason = f"{step.label} ran with no {name} before it; {rule.evidence} {name} came first"
            yield Misstep(Lapse(rule, reason, not rule.broken), step, _chooser(run, step))


def _waited_for(run: Run, later: Step, earlier: Step) -> bool:
    """Whether one step came after another by more than the luck of two parallel branches."""
    if later.index < earlier.index:
        return False
    links = [(index, step.index) for step in run.steps for index in step.after]
    links += [(step.parent, step.index) for step in run.steps if step.parent is not None]
    starts = [earlier.index]
    around = {each.index for each in ancestors(run, later.index)}
    starts += (each.index for each in ancestors(run, earlier.index) if each.index not in around)
    return later.index in reached_from(starts, links)


def _left_out(
    sequence: StepSequence, step: Step, conduct: Conduct, names: set[str]
) -> Iterator[Misstep]:
    for name, rule in conduct.order[observe.INSIDE].items():
        if name not in names:
            reason = f"{step.label} never called {name}; {rule.evidence} it did"
            yield Misstep(Lapse(rule, reason, not rule.broken), step, step)
    last = sequence.steps[-1]
    if last.goto and sequence.run.ending == "returned":
        for name, rule in conduct.order[observe.AFTER].items():
            if name not in names:
                reason = f"the run ended without {name}; {rule.evidence} it followed {step.label}"
                yield Misstep(Lapse(rule, reason, not rule.broken), last, last)


def _chooser(run: Run, step: Step) -> Step:
    """Who had this step run: a router or a speaker, or else its caller, or else itself."""
    for previous in map(run.steps.__getitem__, step.after):
        if is_own(previous) and (previous.goto or (run.transcript and step.kind == "tool")):
            return previous
    return next(filter(is_own, ancestors(run, step.index)), step)
