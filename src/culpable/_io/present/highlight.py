"""Chooses the two payloads that show a fault, and marks the offending fields in them."""

from collections.abc import Iterator, Sequence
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

    def value(self, run: Run) -> Json:
        return self._error(run) or self._shared(run) or getattr(self._owner(run), self.part)

    def title(self, run: Run) -> str:
        if self.step is None:
            return "the run raised" if self._error(run) else f"the run's {self.part}"
        return f"{run.steps[self.step].label} (step {self.step}) {self.verb(run)}"

    def verb(self, run: Run) -> str:
        if self._shared(run):
            return "found on self" if self.part == "input" else "changed"
        if self.part == "input":
            return "received"
        return "raised" if self._error(run) else "sent"

    def _owner(self, run: Run) -> Run | Step:
        return run if self.step is None else run.steps[self.step]

    def _shared(self, run: Run) -> Json:
        """Shared state, where the step took or gave nothing else."""
        step = self._owner(run)
        if not isinstance(step, Step) or getattr(step, self.part) is not None or self._error(run):
            return None
        return step.state if self.part == "input" else step.changed

    def _error(self, run: Run) -> str | None:
        owner = self._owner(run)
        return owner.error if self.part == "output" and owner.output is None else None


Sides = tuple[Side, Side]


def of_cause(cause: Cause, verdict: Verdict) -> Sides:
    """The two ends of a handoff, or the input and output of a step, that is a cause."""
    run = verdict.run
    failed = [check for check in verdict.checks if check.status == "fail"]
    alike = [c for c in failed if (c.step, c.consumer) == (cause.step, cause.consumer)]
    check = next((c for c in alike if c.reason == cause.reason), alike[0] if alike else None)
    target = check.consumer_step if check else None
    left, right = _sides(run, cause.step, target, cause.consumer, cause.problems)
    if check and traits_of(check) is RETURNS:
        return _passed_on(run, right, _targets(run, cause.step)) or (left, right)
    return left, right


def of_check(check: Check, run: Run) -> Sides:
    return _sides(run, check.step, check.consumer_step, check.consumer, check.problems)


def of_step(index: int, verdict: Verdict) -> Sides:
    """A step's input and output, with every field marked that a check objected to."""
    step = verdict.run.steps[index]
    received: list[FieldMark] = []
    sent: list[FieldMark] = []
    for check in verdict.checks:
        if check.problems and index in (check.step, check.consumer_step):
            for side in of_check(check, verdict.run):
                if side.step == index:
                    (received if side.part == "input" else sent).extend(side.marks)
    return Side(step.index, "input", tuple(received)), Side(step.index, "output", tuple(sent))


def of_handoff(producer: str | None, consumer: str, verdict: Verdict) -> Sides | None:
    """A handoff between two agents: one that failed, if the run has any."""
    run = verdict.run
    senders, receivers = _counted_as(producer, run), _counted_as(consumer, run)

    def is_meant(source: int | None, target: int) -> bool:
        return (producer is None if source is None else source in senders) and target in receivers

    for check in verdict.checks:
        if check.status != "fail":
            continue
        if check.consumer_step is not None:
            if is_meant(check.step, check.consumer_step):
                return of_check(check, run)
        elif traits_of(check) is RETURNS:
            targets = [each for each in _targets(run, check.step) if is_meant(check.step, each)]
            sender = _sides(run, check.step, None, None, check.problems)[1]
            if targets:
                return _passed_on(run, sender, targets) or (sender, Side(targets[0], "input"))
    pairs: list[tuple[int | None, int]] = [(edge.source, edge.target) for edge in run.edges]
    pairs += [(step.parent, step.index) for step in run.steps]
    pair = next((pair for pair in pairs if is_meant(*pair)), None)
    return pair and _sides(run, *pair, None, ())


def of_agent(name: str, verdict: Verdict) -> Sides | None:
    """One of an agent's steps: one that failed, if it has any."""
    steps = [verdict.run.steps[index] for index in sorted(_counted_as(name, verdict.run))]
    failed = {check.step for check in verdict.checks if check.status == "fail"}
    steps.sort(key=lambda step: step.index not in failed and step.error is None)
    return of_step(steps[0].index, verdict) if steps else None


def of_field(
    producer: str | None, field: str, value: Json, note: str, verdict: Verdict
) -> Sides | None:
    """A handoff of `field`, by preference one in which it holds `value`. `[]` is any item."""
    run = verdict.run
    senders = [Side(step.index, "output") for step in run.steps if _is_named(step, producer)]
    found = []
    for sender in [Side(None, "input")] if producer is None else senders:
        sent = sender.value(run)
        for location in _matching(sent, field.split("[]"), ()):
            has_it = holds(sent, location) and same(value_at(sent, location), value)
            found.append((not has_it, sender, location))
    if not found:
        return None
    _, sender, location = min(found, key=lambda each: each[0])
    sender = sender._replace(marks=(FieldMark(location, note),))
    targets = _targets(run, sender.step)
    if both := _passed_on(run, sender, targets):
        return both
    if targets or (sender.step is None and run.steps):
        return sender, Side(targets[0] if targets else 0, "input")
    return Side(sender.step, "input"), sender


def _is_named(step: Step, name: str | None) -> bool:
    return name == step.label or name in names_of_step(step)


def _counted_as(name: str | None, run: Run) -> set[int]:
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
        mirrored = (
            _at_other_end(mark, sender.value(run), run.steps[target].input) for mark in sender.marks
        )
        if marks := tuple(filter(None, mirrored)):
            return sender, Side(target, "input", marks)
    return None


def _matching(value: Json, parts: list[str], start: Location) -> Iterator[Location]:
    location = location_of(parts[0].removeprefix("."), value)
    if len(parts) == 1:
        yield start + location
    elif isinstance(items := value_at(value, location), list):
        for number, item in enumerate(items):
            yield from _matching(item, parts[1:], (*start, *location, number))


def _sides(
    run: Run,
    source: int | None,
    target: int | None,
    consumer: str | None,
    problems: Sequence[Problem],
) -> Sides:
    if target is None and consumer is not None:
        later = run.steps[0 if source is None else source + 1 :]
        target = next((step.index for step in later if _is_named(step, consumer)), None)
    if target is None or target == source:
        judged = Side(source, "output" if target is None else "input")
        judged = judged._replace(marks=_marks(judged.value(run), problems))
        if target is None:
            return Side(source, "input"), judged
        return judged, Side(source, "output")
    if source is not None and _inside(run, source, target):
        # A child returned the value to its caller, so it is not in the caller's input.
        returned = Side(source, "output")
        return Side(source, "input"), returned._replace(marks=_marks(returned.value(run), problems))
    given = run.steps[target].input
    marks = _marks(given, problems)
    # A parent hands a value to its child before it has any output.
    sender = Side(source, "input" if source is None or _inside(run, target, source) else "output")
    mirrored = (_at_other_end(mark, given, sender.value(run)) for mark in marks)
    return sender._replace(marks=tuple(filter(None, mirrored))), Side(target, "input", marks)


def _inside(run: Run, inner: int, outer: int) -> bool:
    parent = run.steps[inner].parent
    while parent is not None and parent > outer:
        parent = run.steps[parent].parent
    return parent == outer


def _marks(value: Json, problems: Sequence[Problem]) -> tuple[FieldMark, ...]:
    return tuple(
        FieldMark(location_of(each.path, value), f"expected {each.expected}") for each in problems
    )


def _at_other_end(mark: FieldMark, marked: Json, other: Json) -> FieldMark | None:
    """The same field in a handoff's other payload, under any name and at any depth."""
    location = mark.location
    missing = not holds(marked, location)
    held = location[:-1] if missing else location
    # The largest piece that arrived unchanged tells which of several equal values is meant.
    for piece in (held[:depth] for depth in range(len(held) + 1) if holds(marked, held[:depth])):
        if (found := _counterpart(other, value_at(marked, piece), piece)) is not None:
            return FieldMark(found + location[len(piece) :])
    # A graph's node sends an update, which is only a part of the state that the next receives.
    if missing and isinstance(value_at(other, held), dict) and not holds(other, location):
        return FieldMark(location)
    return None


def _counterpart(whole: Json, wanted: Json, like: Location) -> Location | None:
    """Where `wanted` stands in `whole`: under the same key if it can, or in one place only."""
    found = [place.location for place in places_in(whole) if same(place.value, wanted)]
    for alike in (
        [each for each in found if each == like],
        [each for each in found if each[-1:] == like[-1:]],
        found if len(found) == 1 else [],
    ):
        if alike:
            return alike[0]
    return None
