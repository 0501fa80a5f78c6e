"""Chooses the two payloads that show a fault, and marks the offending fields in them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from culpable._io.present.payload import FieldMark
from culpable._model import Cause, Check, Json, Problem, Run, Step, Verdict
from culpable._model.methods import RETURNS, traits_of
from culpable._model.run import names_of_step
from culpable._model.values.paths import Location, holds, location_of, places_in, same, value_at
from culpable._model.workers import Workers

_TARGETS_SEARCHED = 20


class Side(NamedTuple):
    """The input or the output of a step or of the run, with the fields to mark in it."""

    step: int | None
    """`None` is the run itself."""
    part: Literal["input", "output"]
    marks: tuple[FieldMark, ...] = ()

    def verb_and_value(self, run: Run) -> tuple[str, Json]:
        """Return what the step did and with what. For no value, an error or shared state stands."""
        owner = run if self.step is None else run.steps[self.step]
        if self.part == "input":
            if owner.input is None and isinstance(owner, Step) and owner.state:
                return "found on self", owner.state
            return "received", owner.input
        if owner.output is None and owner.error:
            return "raised", owner.error
        if owner.output is None and isinstance(owner, Step) and owner.changed:
            return "changed", owner.changed
        return "sent", owner.output

    def value(self, run: Run) -> Json:
        return self.verb_and_value(run)[1]

    def title(self, run: Run) -> str:
        verb, _ = self.verb_and_value(run)
        if self.step is not None:
            return f"{run.steps[self.step].label} (step {self.step}) {verb}"
        if verb == "raised":
            return "the run raised"
        return f"the run's {self.part}"

    def with_problems(self, problems: Sequence[Problem], run: Run) -> "Side":
        return self._replace(marks=_marks(problems, self.value(run)))


Sides = tuple[Side, Side]

ENDS = Side(None, "input"), Side(None, "output")


def of_verdict(verdict: Verdict) -> Sides:
    """The payloads around the cause, or else at both ends of the run."""
    if verdict.cause:
        return of_cause(verdict.cause, verdict)
    return ENDS


def of_cause(cause: Cause, verdict: Verdict) -> Sides:
    """The two ends of a handoff, or the input and output of a step, that is a cause."""
    run = verdict.run
    failed = [check for check in verdict.checks if check.status == "fail"]
    at_the_cause = [c for c in failed if (c.step, c.consumer) == (cause.step, cause.consumer)]
    if not at_the_cause:
        return _sides(run, cause.step, None, cause.consumer, cause.problems)
    check = min(at_the_cause, key=lambda check: check.reason != cause.reason)
    left, right = _sides(run, cause.step, check.consumer_step, cause.consumer, cause.problems)
    if traits_of(check) is RETURNS:
        return _passed_on(run, right, _targets(run, cause.step)) or (left, right)
    return left, right


def _of_check(check: Check, run: Run) -> Sides:
    return _sides(run, check.step, check.consumer_step, check.consumer, check.problems)


def of_step(index: int, verdict: Verdict) -> Sides:
    """A step's input and output, with every field marked that a check objected to."""
    marks: dict[str, tuple[FieldMark, ...]] = {"input": (), "output": ()}
    for check in verdict.checks:
        if check.problems and index in (check.step, check.consumer_step):
            for side in _of_check(check, verdict.run):
                if side.step == index:
                    marks[side.part] += side.marks
    return Side(index, "input", marks["input"]), Side(index, "output", marks["output"])


def of_handoff(producer: str | None, consumer: str, verdict: Verdict) -> Sides | None:
    """A handoff between two agents: one that failed, if the run has any."""
    run = verdict.run
    senders: Collection[int | None] = [None]
    if producer is not None:
        senders = _counted_as(producer, run)
    receivers = _counted_as(consumer, run)
    for check in verdict.checks:
        if check.status != "fail" or check.step not in senders:
            continue
        if check.consumer_step in receivers:
            return _of_check(check, run)
        if check.consumer_step is None and traits_of(check) is RETURNS:
            targets = [target for target in _targets(run, check.step) if target in receivers]
            sender = Side(check.step, "output").with_problems(check.problems, run)
            if targets:
                return _passed_on(run, sender, targets) or (sender, Side(targets[0], "input"))
    edges = [(edge.source, edge.target) for edge in run.edges]
    calls = [(step.parent, step.index) for step in run.steps]
    for source, target in (*edges, *calls):
        if source in senders and target in receivers:
            return _sides(run, source, target, None, ())
    return None


def of_agent(name: str, verdict: Verdict) -> Sides | None:
    """One of an agent's steps: one that failed, if it has any."""
    steps = _counted_as(name, verdict.run)
    if not steps:
        return None
    failed = {check.step for check in verdict.checks if check.status == "fail"}
    failed.update(step.index for step in verdict.run.steps if step.error is not None)
    return of_step(min(steps & failed or steps), verdict)


def of_field(
    producer: str | None, field: str, value: Json, note: str, verdict: Verdict
) -> Sides | None:
    """A handoff of `field`, by preference one in which it holds `value`. `[]` is any item."""
    run = verdict.run
    senders = [Side(None, "input")]
    if producer is not None:
        senders = [Side(step.index, "output") for step in run.steps if _is_named(step, producer)]
    with_the_field, with_the_value = [], []
    for sender in senders:
        sent = sender.value(run)
        for location in _matching(sent, field.split("[]"), ()):
            with_the_field.append(sender._replace(marks=(FieldMark(location, note),)))
            if holds(sent, location) and same(value_at(sent, location), value):
                with_the_value.append(with_the_field[-1])
    if not with_the_field:
        return None
    sender = (with_the_value or with_the_field)[0]
    targets = _targets(run, sender.step)
    if targets:
        return _passed_on(run, sender, targets) or (sender, Side(targets[0], "input"))
    if sender.step is None and run.steps:
        return sender, Side(0, "input")
    return Side(sender.step, "input"), sender


def _is_named(step: Step, name: str) -> bool:
    return name == step.label or name in names_of_step(step)


def _counted_as(name: str, run: Run) -> set[int]:
    """An agent's steps, and those of its plumbing."""
    workers = Workers(run)
    found = set()
    for step in run.steps:
        worker = run.steps[workers.plumbing.get(step.index, step.index)]
        if _is_named(worker, name) or workers.name(step.index) == name:
            found.add(step.index)
    return found


def _targets(run: Run, source: int | None) -> list[int]:
    return [edge.target for edge in run.edges if edge.source == source]


def _passed_on(run: Run, sender: Side, targets: Sequence[int]) -> Sides | None:
    """`sender` beside the first of `targets` that received a field marked in it."""
    for target in targets[:_TARGETS_SEARCHED]:
        marks = _mirrored(sender.marks, sender.value(run), run.steps[target].input)
        if marks:
            return sender, Side(target, "input", marks)
    return None


def _matching(value: Json, parts: list[str], start: Location) -> Iterator[Location]:
    """Yield the locations of a field, whose path was split at each `[]`."""
    location = location_of(parts[0].removeprefix("."), value)
    items = value_at(value, location)
    if len(parts) == 1:
        yield start + location
    elif isinstance(items, list):
        for number, item in enumerate(items):
            yield from _matching(item, parts[1:], (*start, *location, number))


def _sides(
    run: Run,
    source: int | None,
    target: int | None,
    consumer: str | None,
    problems: Sequence[Problem],
) -> Sides:
    """Both ends of a handoff, with `problems` marked. Without a `target`, `consumer` names it."""
    if target is None and consumer is not None:
        later = run.steps[0 if source is None else source + 1 :]
        target = next((step.index for step in later if _is_named(step, consumer)), None)
    received, sent = Side(source, "input"), Side(source, "output")
    # What a child returns to its caller is not in the caller's input.
    if target is None or (source is not None and _inside(run, source, target)):
        return received, sent.with_problems(problems, run)
    if target == source:
        return received.with_problems(problems, run), sent
    given = run.steps[target].input
    marks = _marks(problems, given)
    sender = sent
    if source is None or _inside(run, target, source):  # A parent has no output yet.
        sender = received
    sender = sender._replace(marks=_mirrored(marks, given, sender.value(run)))
    return sender, Side(target, "input", marks)


def _inside(run: Run, inner: int, outer: int) -> bool:
    parent = run.steps[inner].parent
    while parent is not None and parent > outer:
        parent = run.steps[parent].parent
    return parent == outer


def _marks(problems: Sequence[Problem], value: Json) -> tuple[FieldMark, ...]:
    return tuple(FieldMark(location_of(p.path, value), f"expected {p.expected}") for p in problems)


def _mirrored(marks: Sequence[FieldMark], marked: Json, other: Json) -> tuple[FieldMark, ...]:
    """The marks of one payload of a handoff, for the other payload."""
    found = (_at_other_end(mark.location, marked, other) for mark in marks)
    return tuple(FieldMark(location) for location in found if location is not None)


def _at_other_end(location: Location, marked: Json, other: Json) -> Location | None:
    """The same field in a handoff's other payload, under any name and at any depth."""
    # The largest piece that arrived unchanged tells which of several equal values is meant.
    for depth in range(len(location) + 1):
        piece = location[:depth]
        if not holds(marked, piece):
            # A graph's node sends an update, which is only a part of the state that the next gets.
            if isinstance(value_at(other, location[:-1]), dict) and not holds(other, location):
                return location
            return None
        counterpart = _counterpart(other, value_at(marked, piece), piece)
        if counterpart is not None:
            return counterpart + location[depth:]
    return None


def _counterpart(whole: Json, wanted: Json, like: Location) -> Location | None:
    """Where `wanted` stands in `whole`: under the same key if it can, or in one place only."""
    found = [place.location for place in places_in(whole) if same(place.value, wanted)]
    if like in found:
        return like
    for location in found:
        if location[-1:] == like[-1:] or len(found) == 1:
            return location
    return None
