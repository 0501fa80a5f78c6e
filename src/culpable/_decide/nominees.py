"""Who stands accused, and in which order."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from culpable._graph.order import BEGINNING, Order, ancestors, end_of, start_of
from culpable._graph.result_path import ResultPaths, wrote_nothing
from culpable._model import Cause, Check, Run
from culpable._model.methods import ACCEPTS, RETURNS, traits_of
from culpable._model.run import raised_by
from culpable._model.verdict import Excuse
from culpable._model.workers import name_of_worker, worker_of
from culpable._text import kind_of_error
from culpable._values.guardrails import tripped_guardrail

_SOURCES = ("replay", "code", "model")
_BASES: dict[str, Literal["replayed", "observed", "judged"]] = {
    "replay": "replayed",
    "code": "observed",
    "model": "judged",
}


class Nominee(NamedTuple):
    check: Check
    excuse: Excuse | None = None
    """Why it is a bystander."""
    note: str = ""
    """The same in words."""
    confirmed: Check | None = None
    """The repair of it that mended the run."""

    @property
    def is_sign(self) -> bool:
        return traits_of(self.check).is_sign and not self.confirmed

    @property
    def source(self) -> str:
        sources = [self.check.source, self.confirmed.source if self.confirmed else "model"]
        return min(sources, key=_SOURCES.index)


def nominate(run: Run, checks: Sequence[Check]) -> list[Nominee]:
    """Return every failure, before the rule has weighed it: failed checks and steps' own errors."""
    failed = [each for each in checks if each.status == "fail" and _accuses(each)]
    failed = _without_wrong_tripwires(failed, run)
    # A detector has found this error to be no more than a sign.
    graded = {each.step for each in checks if _grades_an_error(each)}
    failed += [
        Check(
            name="error",
            status="fail",
            step=step.index,
            method="error",
            category=kind_of_error(step.error),
            reason=step.error,
        )
        for step in run.steps
        if step.error is not None and raised_by(step) is not None and step.index not in graded
    ]
    return [Nominee(check) for check in failed]


def _without_wrong_tripwires(failed: list[Check], run: Run) -> list[Check]:
    """A guardrail's tripwire is no evidence if the guardrail was itself wrong to trip."""

    def is_against_a_guardrail(check: Check) -> bool:
        return check.step is not None and bool(tripped_guardrail(run.steps[check.step]))

    wrong = set()
    for check in failed:
        if (
            check.step is not None
            and is_against_a_guardrail(check)
            and not traits_of(check).is_sign
        ):
            wrong.add(run.steps[check.step].agent)
    return [
        check
        for check in failed
        if check.method != "check" or check.name not in wrong or is_against_a_guardrail(check)
    ]


def _grades_an_error(check: Check) -> bool:
    traits = traits_of(check)
    is_about_a_raised_error = traits.is_error and check.name != "tool_result"
    return check.status == "fail" and traits.is_sign and is_about_a_raised_error


def _accuses(check: Check) -> bool:
    return traits_of(check).rank is not None


def in_causal_order(
    nominees: Sequence[Nominee], run: Run, order: Order
) -> tuple[list[Nominee], list[Nominee]]:
    """The survivors and the bystanders, earliest first. Each step stands once in all."""
    survivors = ordered([each for each in nominees if not each.excuse], run, order)
    accused = {_party(each) for each in survivors}
    cleared = [each for each in nominees if _party(each) not in accused]
    return _heard_first(survivors, run), ordered(cleared, run, order)


def _heard_first(nominees: list[Nominee], run: Run) -> list[Nominee]:
    """Those with no path to the result go last, but stay ahead of the steps that called them."""
    if len(nominees) < 2:
        return nominees
    paths = ResultPaths(run)
    blank = {
        n.check.step
        for n in nominees
        if n.check.step is None or wrote_nothing(run.steps[n.check.step])
    }
    heard = {n.check.step: at for at, n in enumerate(nominees) if _has_path(n, paths)}
    guessed = {n.check.step for n in nominees if n.check.assumed}
    if heard.keys() <= blank | guessed:
        # Work that was never done leaves no path. It yields only to work that is seen to have one.
        heard |= {n.check.step: at for at, n in enumerate(nominees) if n.check.step in blank}

    def place(nominee: Nominee) -> tuple[int, bool]:
        if (index := nominee.check.step) is None or index in heard:
            return heard[index], True
        callers = (heard[step.index] for step in ancestors(run, index) if step.index in heard)
        return min(callers, default=len(nominees) + (index not in blank)), False

    return sorted(nominees, key=place)


def _has_path(nominee: Nominee, paths: ResultPaths) -> bool:
    check, traits = nominee.check, traits_of(nominee.check)
    if check.step is None or nominee.confirmed or traits.subject == "steps" or traits.always_heard:
        return True
    return any(paths.has_path(i) for i in (check.step, check.consumer_step) if i is not None)


def ordered(nominees: Sequence[Nominee], run: Run, order: Order) -> list[Nominee]:
    if len(nominees) < 2:
        return list(nominees)
    at: dict[int, list[Nominee]] = defaultdict(list)
    for nominee in nominees:
        at[_moment(nominee.check, run)].append(nominee)
    first: dict[object, Nominee] = {}
    for nominee in order.sorted(at, key=lambda each: _rank(each, run)):
        first.setdefault(_party(nominee), nominee)
    return list(first.values())


def _party(nominee: Nominee) -> object:
    return nominee.check.consumer if nominee.check.step is None else nominee.check.step


def _moment(check: Check, run: Run) -> int:
    if check.step is None:
        return BEGINNING
    consumer = check.consumer_step
    if consumer is not None and any(s.index == check.step for s in ancestors(run, consumer)):
        return start_of(consumer)  # A parent's bad argument comes before what its child does.
    return end_of(check.step)


class _ByContent:
    """Orders equal nominees, such as two items of a `Send`, by what their steps received."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByContent) and self._value == other._value

    def __lt__(self, other: "_ByContent") -> bool:
        return json.dumps(self._value, sort_keys=True) < json.dumps(other._value, sort_keys=True)


def _rank(nominee: Nominee, run: Run) -> tuple[Any, ...]:
    check = nominee.check
    step = None if check.step is None else run.steps[check.step]
    return (
        _SOURCES.index(nominee.source),
        step.label if step else "",
        traits_of(check).rank,
        check.consumer is None,
        check.consumer or "",
        _ByContent(step and step.input),
    )


def cause_of(nominee: Nominee, run: Run) -> Cause:
    """Return a nominee as a verdict gives it. It names the worker, and points at the exact step."""
    check, confirmed = nominee.check, nominee.confirmed
    agent, owner = _worker_at(run, check.step)
    consumer, consumer_owner = check.consumer, None
    if check.consumer_step is not None:
        consumer, consumer_owner = _worker_at(run, check.consumer_step)
    related, note = check.related, nominee.note
    if confirmed:
        related = related or confirmed.related
        if confirmed is not check:
            note = note or confirmed.reason
    return Cause(
        kind=_kind_of(check),
        agent=agent,
        consumer=consumer,
        step=check.step,
        category=check.category or check.name,
        reason=check.reason,
        basis=_BASES[nominee.source],
        problems=check.problems,
        related=related,
        evidence=check.evidence,
        rule=check.rule,
        advice=check.advice,
        excuse=nominee.excuse,
        note=note,
        owner=owner,
        consumer_owner=consumer_owner,
    )


def _kind_of(check: Check) -> Literal["step", "handoff", "input"]:
    if check.step is None:
        # An edit that no step was seen to make is a broken handoff from nobody that we can name.
        return "handoff" if check.assumed else "input"
    if check.consumer is not None or traits_of(check) in (ACCEPTS, RETURNS):
        return "handoff"
    return "step"


def _worker_at(run: Run, index: int | None) -> tuple[str | None, str | None]:
    """Return the name and the owner of the agent that answers for a step."""
    if index is None:
        return None, None
    worker = worker_of(run, run.steps[index])
    if worker.owner:
        return worker.agent, worker.owner
    return name_of_worker(run, worker), None
