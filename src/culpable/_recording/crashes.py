"""The check that lays a crash on whoever wrote the value that it tripped over."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from culpable._graph.crash import Operand, multiplied_text, trip_in
from culpable._graph.origin import ASSUMED, origin_of
from culpable._model import Check, Json, Problem, Step
from culpable._values.paths import value_at

_OUTPUTS_SEARCHED = 20


class Crash(NamedTuple):
    error: BaseException
    step: Step | None
    """The step that raised it, or `None` for the code between the steps."""
    operands: list[Operand]
    state_keys: Container[str] | None


def crash_check(crash: Crash, steps: Sequence[Step], run_input: Json) -> Check | None:
    """A value from the run's input makes no check: whoever takes raw input must be ready for it."""
    error, step, operands, state_keys = crash
    if step and (trip := trip_in(step.input, error, operands, state_keys)):
        origin = origin_of(steps, run_input, step, trip.location, trip.problem.missing)
        if origin.step is None:
            return None
        if not trip.problem.missing:
            writer = steps[origin.step]
            if earlier := multiplied_text(writer.input, value_at(step.input, trip.location)):
                source = origin_of(steps, run_input, writer, earlier.location, missing=False)
                if source.step is not None and source.observed:
                    return _check(
                        source.step, writer, earlier.problem, "; it was multiplied as text"
                    )
        return _check(origin.step, step, trip.problem, "" if origin.observed else ASSUMED)
    inner = steps[0 if step is None else step.index + 1 :]
    called = [each for each in inner if each.parent == (step and step.index)]
    for each in reversed(called[-_OUTPUTS_SEARCHED:]):
        gave = each.ending == "returned" and each.latency_ms is not None and each.kind != "model"
        if gave and (trip := trip_in(each.output, error, operands, None)):
            return _check(each.index, step, trip.problem, "")
    return None


def _check(writer: int, reader: Step | None, problem: Problem, note: str) -> Check:
    return Check(
        name="unusable_value",
        category="unusable_value",
        method="error",
        status="fail",
        step=writer,
        consumer=reader.agent if reader else None,
        consumer_step=reader.index if reader else None,
        problems=(problem,),
        reason=f"{problem}{note}",
    )
