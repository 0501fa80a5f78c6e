"""What makes a run bad, which failures are expected, and what it takes for a run to pass."""

from collections.abc import Sequence

from culpable._model import Check, Json, Run, Signal, Step
from culpable._model.graph.order import ancestors
from culpable._model.methods import OUTCOME, REQUIRES, finished_review, traits_of
from culpable._model.run import is_tool, result_of
from culpable._model.signals import complaint_in
from culpable._model.text import kind_of_error
from culpable._model.values.blank import is_blank
from culpable._model.values.messages import latest


def symptom_of(run: Run, checks: Sequence[Check], signals: Sequence[Signal]) -> str | None:
    """Return why the run is bad, or `None` if nothing says that it is."""
    if run.error is not None and not _ended_as_expected(run):
        return f"the run raised {run.error}"
    for check in checks:
        if check.status == "fail" and traits_of(check) is OUTCOME:
            return f"the outcome check failed: {check.reason}"
    if not signals:
        return None
    return complaint_in(signals)


def is_expected(check: Check, run: Run) -> bool:
    """Return whether a failure's category, or its exception, is normal where it happened."""
    traits = traits_of(check)
    failing = check.step
    if traits.tripped or traits is REQUIRES:
        failing = check.consumer_step
    names = {check.category or check.name}
    if traits.is_error or traits.tripped:
        error = run.error if failing is None else run.steps[failing].error
        if error:
            names.add(kind_of_error(error))
    if traits.is_error and failing is not None and is_tool(run.steps[failing]):
        names.add("tool_error")
    normal = _normal_in(run, check.step) | _normal_in(run, failing)
    return not names.isdisjoint(normal)


def _ended_as_expected(run: Run) -> bool:
    """Return whether the exception that a run raised is normal."""
    return kind_of_error(run.error or "") in _normal_in(run, run.error_from)


def _normal_in(run: Run, index: int | None) -> set[str]:
    """Return what is expected in the whole run, in a step, and in the steps around it."""
    normal = set(run.expected)
    if index is not None:
        for step in (run.steps[index], *ancestors(run, index)):
            normal.update(step.expected)
    return normal


def is_result_checked(run: Run, checks: Sequence[Check]) -> bool:
    """Return whether the outcome check, the review or a check on its writer covers the result.

    A contract that came from an annotation does not count, since nobody asked for it.
    """
    checked = set()
    for check in checks:
        traits = traits_of(check)
        if traits is OUTCOME:
            return True
        if not traits.option or check.implied:
            continue
        # A check on a handoff belongs to the consumer, which asked for it.
        holder = check.consumer_step if traits.subject == "handoff" else check.step
        if holder is not None:
            checked.add(holder)
    if finished_review(checks):
        return True
    if not checked or run.ending != "returned":
        return False

    writers = _final_writers(run)
    if not checked.isdisjoint(writers):
        return True
    return any(_was_passed_on(run.steps[index], writers, run) for index in checked)


def _final_writers(run: Run) -> set[int]:
    """Return the steps that wrote the result last, and the steps around them."""
    writers: set[int] = set()
    later_keys: set[str] = set()
    for index in sorted(run.output_from, reverse=True):
        step = run.steps[index]
        keys = set(step.writes or ())
        if run.output_keys is not None:
            keys.intersection_update(run.output_keys)
        # Every speaker of a chat adds to one list, and only the last one gives the answer.
        if keys and keys <= later_keys and not _ran_beside(step, writers, run):
            continue
        later_keys |= keys
        writers.add(index)
        writers.update(outer.index for outer in ancestors(run, index))
    return writers


def _ran_beside(step: Step, others: set[int], run: Run) -> bool:
    """Return whether a step is a branch of the same fan-out as one of the others."""
    return any(run.steps[index].after == step.after for index in others)


def _was_passed_on(step: Step, writers: set[int], run: Run) -> bool:
    """Return whether a step's output became the result, or its caller's part of it, unchanged."""
    if step.kind == "router" or is_blank(step.output):
        return False
    result = latest(result_of(run))
    forms = [result]
    if run.output_keys is not None:
        forms += _values_of(result)
    for caller in ancestors(run, step.index):
        if caller.index in writers:
            gave = latest(caller.output)
            if run.output_keys is None:
                forms += [gave, *_values_of(gave)]
            break
    return latest(step.output) in forms


def _values_of(value: Json) -> list[Json]:
    if isinstance(value, dict):
        return list(value.values())
    return []
