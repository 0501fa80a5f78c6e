"""Whether a step that failed only tripped over a departure, which is then the cause."""

import builtins
from collections.abc import Sequence

from culpable._baseline.departures import Departure, check_of
from culpable._baseline.values import MALFORMED, is_in
from culpable._decide import decide
from culpable._graph.crash import MAY_BE_OVER_A_VALUE
from culpable._model import Cause, Check, Run, evolve
from culpable._model.methods import traits_of
from culpable._scores.observe import SOURCE
from culpable._values.paths import places_in, same


def with_trips(departures: Sequence[Departure], run: Run, checks: Sequence[Check]) -> list[Check]:
    """The departures as signs. One that the run's cause follows from is a fault instead."""
    signs = list(map(check_of, departures))
    cause = decide(run, checks).cause if departures else None
    if cause is None or cause.step is None:
        return signs
    for place, departure in enumerate(departures):
        if departure.step != cause.step and _explains(departure, cause, run, checks):
            victim = run.steps[cause.step]
            signs[place] = evolve(
                signs[place], method="fault", consumer=victim.agent, consumer_step=victim.index
            )
            break
    return signs


def _explains(departure: Departure, cause: Cause, run: Run, checks: Sequence[Check]) -> bool:
    assert cause.step is not None
    victim, oddity = run.steps[cause.step], departure.oddity
    charges = [c for c in checks if c.status == "fail" and c.step == victim.index]
    is_malformed = oddity is not None and oddity.rule.family in MALFORMED
    if any(each.method == "loop" for each in charges):
        # A step whose work is never usable is called again and again.
        return is_malformed and _is_tried_in(cause.related, departure.step, run)
    if departure.step > victim.index:
        return False
    if oddity is None:
        lapse, failed = departure.lapse, victim.error or cause.category == "tool_error"
        if not (lapse and lapse.rule.family == SOURCE and failed):
            return False
        is_telling = isinstance(lapse.value, str)  # An id that was changed, and then not found.
        return is_telling and any(same(p.value, lapse.value) for p in places_in(victim.input))
    kind = getattr(builtins, cause.category or "", None)
    tripped = any(traits_of(each).tripped for each in charges) or (
        isinstance(kind, type) and issubclass(kind, MAY_BE_OVER_A_VALUE)
    )
    if not (tripped and is_malformed):
        return False
    if oddity.is_missing:
        key = str(oddity.location[-1])
        return repr(key) in cause.reason or any(p.path == key for p in cause.problems)
    return is_in(victim.input, oddity)


def _is_tried_in(loop: Sequence[int], index: int, run: Run) -> bool:
    """Whether a step is in a loop, or is the first try, which may come before the repeating."""
    if not loop or not 0 <= index <= max(loop):
        return False
    if index >= min(loop):
        return True
    label = run.steps[index].label
    return next((s.index for s in run.steps[index + 1 :] if s.label == label), None) in loop
