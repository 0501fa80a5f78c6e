"""Whether the developer has said, with `expected=`, that a failure is normal."""

from culpable._model import Check, Run
from culpable._model.graph.order import ancestors
from culpable._model.methods import REQUIRES, traits_of
from culpable._model.run import is_tool
from culpable._model.text import kind_of_error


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


def ended_as_expected(run: Run) -> bool:
    """Return whether the exception that a run raised is normal."""
    return kind_of_error(run.error or "") in _normal_in(run, run.error_from)


def _normal_in(run: Run, index: int | None) -> set[str]:
    """Return what is expected in the whole run, in a step, and in the steps around it."""
    normal = set(run.expected)
    if index is not None:
        for step in (run.steps[index], *ancestors(run, index)):
            normal.update(step.expected)
    return normal
