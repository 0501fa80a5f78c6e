"""What becomes of signs. They warn, and one that earns it is the likely cause of a bad run."""

from collections.abc import Sequence

from culpable._attribution.rule.causal_order import earliest_first, has_path
from culpable._attribution.rule.nominees import Nominee
from culpable._attribution.rule.set_aside import Hearing
from culpable._model import Check, Run
from culpable._model.graph.order import Order
from culpable._model.graph.result_path import ResultPaths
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


def standing_signs(nominees: Sequence[Nominee], run: Run, order: Order) -> list[Nominee]:
    """Return the signs that were not set aside, earliest first, and one for each step."""
    return earliest_first(_standing(nominees), run, order)


def likely_cause(
    nominees: Sequence[Nominee], run: Run, checks: Sequence[Check], order: Order
) -> Nominee | None:
    """Return the earliest sign that has earned its way to the cause of a bad run."""
    signs = _standing(nominees)
    if not signs or finished_review(checks):
        return None  # A judge is shown the signs, and this one found no harm in them.
    paths, hearing = ResultPaths(run), Hearing(run)
    against = _EvidenceAgainstSigns(run, checks)
    earned = []
    for sign in signs:
        check = sign.check
        if _is_harmless(check) or against.was_cleared(check):
            continue
        is_on_a_path = has_path(sign, paths) or _gave_an_empty_update(check, run)
        if not is_on_a_path or not hearing.were_keys_heard(check):
            continue
        if against.comment_points_elsewhere(check) or against.is_usual(check):
            continue
        earned.append(sign)
    return next(iter(earliest_first(earned, run, order)), None)


def _standing(nominees: Sequence[Nominee]) -> list[Nominee]:
    return [each for each in nominees if each.is_sign and not each.excuse]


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


class _EvidenceAgainstSigns:
    """The checks that speak against taking a sign for the cause."""

    def __init__(self, run: Run, checks: Sequence[Check]) -> None:
        self._run = run
        self._cleared = set()
        self._pointed_at = set()
        self._usual = set()
        for check in checks:
            if traits_of(check).clears_signs and check.status == "pass":
                self._cleared.add(check.step)
            elif traits_of(check) is QUOTED:
                self._pointed_at.add(self._worker(check))
            elif traits_of(check) is USUAL:
                self._usual.add((check.step, check.category))

    def was_cleared(self, sign: Check) -> bool:
        """Return whether a judge examined the step, and passed it."""
        return sign.step in self._cleared

    def comment_points_elsewhere(self, sign: Check) -> bool:
        """Return whether another step introduced or dropped a value that the user quotes."""
        return bool(self._pointed_at - {self._worker(sign)})

    def is_usual(self, sign: Check) -> bool:
        """Return whether the agent often shows this sign in runs that nobody minds."""
        return (sign.step, sign.category or sign.name) in self._usual

    def _worker(self, check: Check) -> int | None:
        if check.step is None:
            return None
        return worker_of(self._run, self._run.steps[check.step]).index
