"""Whether the developer has said that something is normal."""

from culpable._graph.order import ancestors
from culpable._model import Check, Run
from culpable._model.methods import traits_of
from culpable._model.run import is_tool
from culpable._text import kind_of_error


def is_expected(check: Check, run: Run) -> bool:
    """Whether a failure's category, or the exception behind it, is normal where it happened."""
    traits = traits_of(check)
    failing = check.consumer_step if traits.tripped else check.step
    names = {check.category or check.name}
    if traits.is_error or traits.tripped:
        step = None if failing is None else run.steps[failing]
        if error := step.error if step else run.error:
            names.add(kind_of_error(error))
        if step and is_tool(step) and traits.is_error:
            names.add("tool_error")
    return any(not names.isdisjoint(_normal_in(run, index)) for index in (check.step, failing))


def ended_as_expected(run: Run) -> bool:
    """Whether the exception that a run raised is normal."""
    return kind_of_error(run.error or "") in _normal_in(run, run.error_from)


def _normal_in(run: Run, index: int | None) -> set[str]:
    around = () if index is None else (run.steps[index], *ancestors(run, index))
    return set(run.expected).union(*(step.expected for step in around))
