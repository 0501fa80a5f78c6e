"""Puts nominees in the order of cause and effect, which no race between threads can change."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from culpable._attribution.rule.nominees import SOURCES, Nominee
from culpable._model import Check, Json, Run
from culpable._model.graph.order import BEGINNING, Order, ancestors, end_of, start_of
from culpable._model.graph.reach import ResultPaths, wrote_nothing
from culpable._model.methods import traits_of


def in_causal_order(
    nominees: Sequence[Nominee], run: Run, order: Order
) -> tuple[list[Nominee], list[Nominee]]:
    """Return the survivors and the bystanders, earliest first. Each step stands once in all."""
    survivors = earliest_first([each for each in nominees if not each.excuse], run, order)
    accused = {each.party for each in survivors}
    cleared = [each for each in nominees if each.party not in accused]
    return _heard_first(survivors, run), earliest_first(cleared, run, order)


def earliest_first(nominees: Sequence[Nominee], run: Run, order: Order) -> list[Nominee]:
    """Return the leading nominee of each step, in the order in which the failures happened."""
    if len(nominees) < 2:
        return list(nominees)
    by_moment: dict[int, list[Nominee]] = defaultdict(list)
    for nominee in nominees:
        by_moment[_moment(nominee.check, run)].append(nominee)
    leading: dict[object, Nominee] = {}
    for nominee in order.sorted(by_moment, key=lambda each: _tie_breaker(each, run)):
        leading.setdefault(nominee.party, nominee)
    return list(leading.values())


def has_path(nominee: Nominee, paths: ResultPaths) -> bool:
    """Return whether a failure flowed to the result, or could have done so unseen."""
    check, traits = nominee.check, traits_of(nominee.check)
    if check.step is None or nominee.confirmed or traits.subject == "steps" or traits.always_heard:
        return True
    if paths.has_path(check.step):
        return True
    return check.consumer_step is not None and paths.has_path(check.consumer_step)


def _heard_first(nominees: list[Nominee], run: Run) -> list[Nominee]:
    """Move those with no path to the result to the end, but ahead of the steps that called them."""
    if len(nominees) < 2:
        return nominees
    paths = ResultPaths(run)
    place_of = {nominee.check.step: place for place, nominee in enumerate(nominees)}
    heard = {nominee.check.step for nominee in nominees if has_path(nominee, paths)}
    assumed = {nominee.check.step for nominee in nominees if nominee.check.assumed}
    blank = {index for index in place_of if index is None or wrote_nothing(run.steps[index])}
    if heard <= blank | assumed:
        # Work that was never done leaves no path. It yields only to work that is seen to have one.
        heard |= blank

    def new_place(nominee: Nominee) -> tuple[int, bool]:
        index = nominee.check.step
        if index is None or index in heard:
            return place_of[index], True
        callers = [place_of[step.index] for step in ancestors(run, index) if step.index in heard]
        if callers:
            return min(callers), False
        if index in blank:
            return len(nominees), False
        return len(nominees) + 1, False

    return sorted(nominees, key=new_place)


def _moment(check: Check, run: Run) -> int:
    """Return when a failure happened, which is mostly at the end of the accused step."""
    if check.step is None:
        return BEGINNING
    consumer = check.consumer_step
    if consumer is not None:
        callers = [step.index for step in ancestors(run, consumer)]
        if check.step in callers:
            return start_of(consumer)  # A parent's bad argument comes before what its child does.
    return end_of(check.step)


def _tie_breaker(nominee: Nominee, run: Run) -> tuple[Any, ...]:
    """Order parallel failures by the strength of the evidence, then by name, then by input."""
    check = nominee.check
    label, received = "", None
    if check.step is not None:
        step = run.steps[check.step]
        label, received = step.label, step.input
    return (
        SOURCES.index(nominee.source),
        label,
        traits_of(check).rank,
        check.consumer is None,
        check.consumer or "",
        _ByContent(received),
    )


class _ByContent:
    """Orders equal nominees, such as two items of a `Send`, by what their steps received."""

    def __init__(self, value: Json) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByContent) and self._value == other._value

    def __lt__(self, other: "_ByContent") -> bool:
        return json.dumps(self._value, sort_keys=True) < json.dumps(other._value, sort_keys=True)
