"""What becomes of signs. They warn, and one that earns it is the likely cause of a bad run."""

from collections.abc import Iterator, Sequence

from culpable._attribution.rule.causal_order import earliest_first, has_path
from culpable._attribution.rule.nominees import Nominee
from culpable._attribution.rule.set_aside import Hearing
from culpable._model import Check, Run
from culpable._model.graph.order import Order
from culpable._model.graph.reach import ResultPaths
from culpable._model.methods import QUOTED, SLIP, USUAL, finished_review, traits_of
from culpable._model.run import is_tool
from culpable._model.workers import worker_of


def without_signs(nominees: Sequence[Nominee]) -> list[Nominee]:
    """Return the nominees that accuse. An error that was set aside stays, as a bystander."""
    kept = []
    for nominee in nominees:
        is_excused_error = nominee.excuse and traits_of(nominee.check).is_error
        if not nominee.is_sign or is_excused_error:
            kept.append(nominee)
    return kept


def likely_cause(
    signs: Sequence[Nominee], run: Run, checks: Sequence[Check], order: Order
) -> Nominee | None:
    """Return the earliest of these signs that has earned its way to the cause of a bad run."""
    if not signs or finished_review(checks):
        return None  # A judge is shown the signs, and this one found no harm in them.
    paths, hearing = ResultPaths(run), Hearing(run)
    earned = []
    for sign in _unopposed(signs, run, checks):
        if _is_harmless(sign.check):
            continue
        is_on_a_path = has_path(sign, paths) or _gave_an_empty_update(sign.check, run)
        if is_on_a_path and hearing.were_keys_heard(sign.check):
            earned.append(sign)
    return next(iter(earliest_first(earned, run, order)), None)


def _unopposed(signs: Sequence[Nominee], run: Run, checks: Sequence[Check]) -> Iterator[Nominee]:
    """Yield the signs against which no other check speaks."""
    passed_by_a_judge = set()
    quoted_by_the_user = set()  # The workers that introduced or dropped a value in the comment.
    usual = set()
    for check in checks:
        traits = traits_of(check)
        if traits.clears_signs and check.status == "pass":
            passed_by_a_judge.add(check.step)
        elif traits is QUOTED:
            quoted_by_the_user.add(_accused_worker(check, run))
        elif traits is USUAL:
            usual.add((check.step, check.category))
    for sign in signs:
        check = sign.check
        comment_points_elsewhere = quoted_by_the_user - {_accused_worker(check, run)}
        is_usual = (check.step, check.category or check.name) in usual
        if not (check.step in passed_by_a_judge or comment_points_elsewhere or is_usual):
            yield sign


def _accused_worker(check: Check, run: Run) -> int | None:
    if check.step is None:
        return None
    return worker_of(run, run.steps[check.step]).index


def _gave_an_empty_update(sign: Check, run: Run) -> bool:
    """Return whether a step added nothing to a state, which leaves no path to follow."""
    if sign.step is None:
        return False
    step = run.steps[sign.step]
    return step.output == {} and isinstance(step.input, dict) and not is_tool(step)


def _is_harmless(sign: Check) -> bool:
    """Return whether the run got past it, or a judge said that it did no harm.

    A tool that said no on purpose did its job, however little the user likes that. An adapter's
    `tool_result` is a sign only where another call then worked.
    """
    if sign.recovered or sign.name == "tool_result" or sign.category == "tool_refusal":
        return True
    return traits_of(sign) is SLIP
