"""Puts what is expected on a run's record, where any later diagnosis will find it."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from culpable._contracts.spec import Expected, Spec, names_of
from culpable._model import Run, evolve
from culpable._model.errors import subclasses
from culpable._model.text import kind_of_error


def with_expected(run: Run, specs: Sequence[Spec | None], of_monitor: Sequence[Expected]) -> Run:
    """Return the run with `expected` set on it and on its steps.

    A record names only an exception's own type, so the subclasses that occur are spelled out.
    """
    if not of_monitor and not any(map(attrgetter("expected"), filter(None, specs))):
        return run
    raised = {kind_of_error(each) for each in (run.error, *(s.error for s in run.steps)) if each}
    steps = []
    for step, spec in zip(run.steps, specs, strict=True):
        if spec and spec.expected:
            step = evolve(step, expected=_spelled_out(step.expected, spec.expected, raised))
        steps.append(step)
    return evolve(run, steps=tuple(steps), expected=_spelled_out(run.expected, of_monitor, raised))


def _spelled_out(
    known: Iterable[str], expected: Sequence[Expected], raised: set[str]
) -> tuple[str, ...]:
    bases = [each for each in expected if isinstance(each, type)] if raised else []
    occurring = {kind.__name__ for base in bases for kind in subclasses(base)} & raised
    return tuple(dict.fromkeys((*known, *names_of(expected), *sorted(occurring))))
