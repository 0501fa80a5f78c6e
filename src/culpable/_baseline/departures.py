"""Lays each departure of a run on the step where it first appears."""

from collections.abc import Container, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from culpable._baseline.order import missteps_in
from culpable._baseline.portrait import Portrait
from culpable._baseline.values import MALFORMED, Oddity, is_in
from culpable._baseline.work import Lapse, is_derived, lapses_in
from culpable._graph.order import BEGINNING, end_of, start_of
from culpable._graph.origin import origin_of
from culpable._graph.traverse import reached_from
from culpable._model import Check, Run, Step
from culpable._model.run import is_traced, read_by, received_by
from culpable._scores.observe import AFTER, ARGUMENT, INSIDE, MENTION, SOURCE, has_own_input
from culpable._scores.relations import relations_of
from culpable._scores.sequence import StepSequence, has_returned
from culpable._text import one_line
from culpable._values.changes import keys_in
from culpable._values.paths import path_of

DEPARTURE = "departure"
_INPUT = -1
_AT_THE_END = (AFTER, INSIDE)
_MOST_FOLLOWED = 32
_SIZES = ("scale", "sign", "length")
_EXACT = (*MALFORMED, SOURCE, ARGUMENT, MENTION)


class Departure(NamedTuple):
    """One way in which a run differs from the good ones."""

    step: int
    """Who answers for it."""
    moment: int
    """When it showed, as in `Order`."""
    reason: str | None
    """`None` if the step only passed on something unusual, which excuses those after it too."""
    consumer: Step | None = None
    oddity: Oddity | None = None
    lapse: Lapse | None = None

    @property
    def family(self) -> str:
        broken = self.oddity or self.lapse
        return broken.rule.family if broken else ""


def departures_in(run: Run, portrait: Portrait, bad: bool, is_explained: bool) -> list[Departure]:
    """The steps' departures, or else those of the input and the new fields.

    The latter seldom do harm, so they also give way to another sign if the run `is_explained`.
    """
    found = list(_all_in(run, portrait, bad))
    grave = [
        each._replace(reason=None) if each.step == _INPUT else each
        for each in found
        if each.family != "key"
    ]
    if (first := _first_of(grave, run)) or is_explained:
        return first
    return _first_of([each for each in found if each.family == "key" or each.step == _INPUT], run)


def check_of(departure: Departure) -> Check:
    consumer = departure.consumer
    return Check(
        name=DEPARTURE,
        category=DEPARTURE,
        status="fail",
        method="sign",
        step=None if departure.step == _INPUT else departure.step,
        consumer=consumer.agent if consumer else None,
        consumer_step=consumer.index if consumer else None,
        reason=one_line(departure.reason or ""),
    )


def _all_in(run: Run, portrait: Portrait, bad: bool) -> Iterator[Departure]:
    sequence = StepSequence(run)
    if run.input is not None:
        oddities = portrait.oddities(run.input, portrait.run_input, bad)
        for oddity in islice(oddities, _MOST_FOLLOWED):
            for step in () if _is_a_request(oddity) else _readers(sequence, oddity):
                reason = _of_the_input(oddity, oddity.reason("the input"))
                yield Departure(_INPUT, start_of(step.index), reason, step, oddity)
    for step in sequence.steps:
        norm = portrait.input_of(step)
        if (oddities := portrait.oddities(step.input, norm, bad)) and has_own_input(step, run):
            yield from _in_input(run, step, oddities)
        if has_returned(step):
            yield from _in_output(step, portrait, bad)
            yield from _in_changes(step, portrait, bad) if step.changed else ()
    for lapse, step, chooser in missteps_in(sequence, portrait):
        if lapse.rule.speaks(bad, lapse.is_unseen):
            consumer = None if step is chooser else step
            moment = (end_of if lapse.rule.family in _AT_THE_END else start_of)(step.index)
            yield Departure(chooser.index, moment, lapse.reason, consumer, lapse=lapse)


def _readers(sequence: StepSequence, oddity: Oddity) -> list[Step]:
    """The first steps that received an odd part of the run's input, or may have missed it."""
    if oddity.is_missing:
        return sequence.steps[:1]
    return [step for step in sequence.steps[:_MOST_FOLLOWED] if is_in(read_by(step), oddity)]


def _is_a_request(oddity: Oddity) -> bool:
    """Whether the run's input is only new text, as the good runs may have had few and short."""
    return oddity.rule.family == "word" and not oddity.location


def _of_the_input(oddity: Oddity, reason: str) -> str | None:
    """People write at any length, and a number that stands alone may be an id."""
    is_free = oddity.rule.family == "length" or (
        oddity.rule.family in _SIZES and not oddity.location
    )
    return None if is_free else reason


def _in_input(run: Run, step: Step, oddities: Iterable[Oddity]) -> Iterator[Departure]:
    start = start_of(step.index)
    for oddity in oddities:
        origin = origin_of(run.steps, run.input, step, oddity.location, oddity.is_missing)
        if origin.step is None and _is_a_request(oddity):
            continue
        reason = oddity.reason(f"the input of {step.label}")
        if not origin.observed:  # Code that is no step made it, so this is where it first appears.
            received = f"in its input, {reason}" if oddity.location else reason
            yield Departure(step.index, start, received, None, oddity)
        elif origin.step is None:
            yield Departure(_INPUT, start, _of_the_input(oddity, reason), step, oddity)
        elif run.steps[origin.step].index == step.parent or step.kind == "tool":
            yield Departure(origin.step, start, reason, step, oddity)
        if oddity.rule.family != "key":
            yield Departure(step.index, start, None, None, oddity)
            return


def _in_output(step: Step, portrait: Portrait, bad: bool) -> Iterator[Departure]:
    norm, conduct, at = portrait.output_of(step), portrait.conduct_of(step), step.index
    oddities = portrait.oddities(step.output, norm, bad)
    if not (oddities or (conduct and conduct.has_relations)):
        return
    relations = relations_of(step, conduct.reads if conduct else ())
    for oddity in oddities:
        path = path_of(oddity.location)
        ways = conduct.sources.get(path, {}) if conduct and oddity.rule.family != "type" else {}
        is_copied = is_in(step.input, oddity, anywhere=oddity.rule.family in _SIZES)
        is_faithful = is_copied or is_derived(relations, path, ways)
        reason = None if is_faithful else oddity.reason("the output")
        yield Departure(at, end_of(at), reason, None, oddity)
        if reason and oddity.rule.family != "key":
            return
    for lapse in lapses_in(step, relations, conduct, bad) if conduct else ():
        if lapse.rule.speaks(bad, lapse.is_unseen):
            yield Departure(at, end_of(at), lapse.reason, lapse=lapse)
            return


def _in_changes(step: Step, portrait: Portrait, bad: bool) -> Iterator[Departure]:
    """What it wrote in place. A key that it set to the value that was there is not on record."""
    given = received_by(step)
    for oddity in portrait.oddities(step.changed, portrait.changes_of(step), bad):
        if oddity.is_missing and oddity.location[-1] in dict(keys_in({"": given})):
            continue
        is_copied = is_in(given, oddity, anywhere=oddity.rule.family in _SIZES)
        reason = None if is_copied else oddity.reason("what it wrote")
        yield Departure(step.index, end_of(step.index), reason, None, oddity)
        if reason and oddity.rule.family != "key":
            return


def _first_of(found: list[Departure], run: Run) -> list[Departure]:
    """For each step its first departure, unless something unusual had reached it by then."""
    if len(found) < 2:
        return [each for each in found if each.reason]
    links = list(_links(run))

    def after(sources: Iterable[Departure]) -> Container[int]:
        moments = {each.moment for each in sources}
        return reached_from([target for source, target in links if source in moments], links)

    # An amount or a text that is merely large explains no malformed or altered value after it.
    unusual = after(found)
    spoilt = after(each for each in found if each.reason or each.family not in _SIZES)
    first: dict[int, Departure] = {}
    charged: set[tuple[str, str]] = set()
    for each in filter(lambda each: each.reason, found):
        charge = "" if each.step == _INPUT else run.steps[each.step].label, each.family
        # A second try that departs as the first did must not pass for having mended it.
        if charge in charged or each.moment not in (spoilt if each.family in _EXACT else unusual):
            first.setdefault(each.step, each)
            charged.add(charge)
    return list(first.values())


def _links(run: Run) -> Iterator[tuple[int, int]]:
    """The pairs of moments between which data or a choice of route passed."""
    for step in run.steps:
        start, end = start_of(step.index), end_of(step.index)
        yield start, end
        yield BEGINNING if step.parent is None else start_of(step.parent), start
        if step.parent is not None:
            yield end, end_of(step.parent)
        for index in step.after:
            # Within an agent, its model reads each result, though no edge shows that.
            if run.steps[index].goto or (step.parent is not None and not is_traced(step)):
                yield end_of(index), start
    for edge in run.edges:
        if edge.source < edge.target and run.steps[edge.target].parent != edge.source:
            yield end_of(edge.source), start_of(edge.target)
