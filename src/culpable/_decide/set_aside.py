"""The nominees that did not matter: expected, recovered, unheard, or in a run that ended well."""

import re
from collections.abc import Sequence

from culpable._decide.expected import is_expected
from culpable._decide.kept_work import KeptWork
from culpable._decide.nominees import Nominee
from culpable._decide.recovery import replaceable, replacements
from culpable._graph.order import Order
from culpable._graph.reach import reaching
from culpable._model import Check, Run, Step
from culpable._model.methods import TOOL_ERROR_SIGN, traits_of


def set_aside(
    nominees: Sequence[Nominee], run: Run, checks: Sequence[Check], order: Order, ended_well: bool
) -> list[Nominee]:
    replaced = replacements(nominees, run, checks, order)
    heard = reaching(run)
    kept = KeptWork(run)

    def excused(nominee: Nominee) -> Nominee:
        check = nominee.check
        if is_expected(check, run):
            return Nominee(check, "expected", "expected: the application says that it is normal")
        if traits_of(check) is TOOL_ERROR_SIGN and check.related:
            return _recovered(check, run.steps[check.related[-1]])
        for step in replaceable(run, check) if traits_of(check).recoverable else ():
            later = replaced.get(step.index)
            if later and not kept.still_stands(step, later, check):
                return _recovered(check, later)
        if _unheard(check, run, heard):
            return Nominee(check, "unheard", "unheard: nothing it wrote reached the result")
        if (
            ended_well
            and not nominee.is_sign
            and not (check.step is not None and run.steps[check.step].effects)
        ):
            return Nominee(check, "good_outcome", "the outcome was good")
        return nominee

    return list(map(excused, nominees))


def _recovered(check: Check, by: Step) -> Nominee:
    return Nominee(check, "recovered", f"recovered: {by.label} (step {by.index}) replaced its work")


def _unheard(check: Check, run: Run, heard: set[int]) -> bool:
    parties = {check.step, check.consumer_step} - {None}
    if check.step is not None and check.problems and not _fields_heard(check, run, heard):
        parties = {check.consumer_step} - {None} or parties
    traits = traits_of(check)
    fatal = run.error is not None and traits.may_end_run and run.error_from is None
    return bool(parties) and parties.isdisjoint(heard) and not traits.always_heard and not fatal


def _fields_heard(check: Check, run: Run, heard: set[int]) -> bool:
    """Whether the very fields that broke a contract may have reached the result."""
    assert check.step is not None
    producer = run.steps[check.step]
    fields = {re.split(r"[.\[]", problem.path)[0] for problem in check.problems}
    if run.output_keys is None or not fields.issubset(producer.writes or ()) or producer.effects:
        return True
    readers = (e.target for e in run.edges if e.source == check.step and fields & set(e.fields))
    return bool(fields.intersection(run.output_keys)) or not heard.isdisjoint(readers)
