"""The nominees that did not matter: expected, recovered, unheard, or in a run that ended well."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from culpable._attribution.rule.nominees import Nominee
from culpable._attribution.rule.recovery import (
    Recovery,
)
from culpable._attribution.rule.status import is_expected
from culpable._model import Check, Edge, Run, Step
from culpable._model.graph.order import Order, ancestors
from culpable._model.graph.reach import reaching
from culpable._model.methods import (
    REQUIRES,
    outcome_status,
    passed_review,
    traits_of,
)
from culpable._model.run import is_tool
from culpable._model.workers import label_at, worker_of


def set_aside(
    nominees: Sequence[Nominee], run: Run, checks: Sequence[Check], order: Order, is_bad: bool
) -> list[Nominee]:
    """Return the nominees, with an excuse on each one that did not matter.

    Args:
        nominees: Every failure in the run.
        run: The run.
        checks: All its checks, which tell whether a later try was sound.
        order: The order of its steps.
        is_bad: Whether the run has a symptom.
    """
    recovery = Recovery(nominees, run, checks, order)
    hearing = Hearing(run)
    ended_well = not is_bad and outcome_status(checks) == "pass"
    did_no_harm = ended_well or (not is_bad and passed_review(checks))

    def weighed(nominee: Nominee) -> Nominee:
        check, traits = nominee.check, traits_of(nominee.check)
        if is_expected(check, run):
            return Nominee(check, "expected", "expected: the application says that it is normal")
        later = recovery.made_good_by(check)
        if later is not None and traits is REQUIRES:
            note = f"recovered: it was blocked, and {later.label} then ran as step {later.index}"
            return Nominee(check, "recovered", note)
        if later is not None:
            who = f"{label_at(run, later.index)} (step {later.index})"
            return Nominee(check, "recovered", f"recovered: {who} replaced its work")
        if did_no_harm and traits is REQUIRES:
            return Nominee(check, "good_outcome", "it was blocked, and the run's result passed")
        if traits.harms_by_acting and hearing.may_have_acted(check):
            return nominee  # A wrong refund does harm, whatever the result says.
        if hearing.is_unheard(check):
            return Nominee(check, "unheard", "unheard: nothing it wrote reached the result")
        has_effects = check.step is not None and run.steps[check.step].effects
        if ended_well and not nominee.is_sign and not has_effects:
            return Nominee(check, "good_outcome", "the outcome was good")
        return nominee

    return [weighed(nominee) for nominee in nominees]


class Hearing:
    """Tells whether a failure in a run can have reached its result, or the world."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._heard = reaching(run)

    @cached_property
    def _edges_from(self) -> dict[int, list[Edge]]:
        edges = defaultdict(list)
        for edge in self._run.edges:
            edges[edge.source].append(edge)
        return edges

    @cached_property
    def _acting_tools(self) -> list[Step]:
        return [step for step in self._run.steps if is_tool(step) and step.effects is not False]

    @cached_property
    def _callers_of_acting_tools(self) -> set[int | None]:
        return {tool.parent for tool in self._acting_tools}

    @cached_property
    def _around_acting_tools(self) -> set[int]:
        around = set()
        for tool in self._acting_tools:
            around.add(tool.index)
            around.update(outer.index for outer in ancestors(self._run, tool.index))
        return around

    def may_have_acted(self, check: Check) -> bool:
        """Return whether the accused's worker ran a tool that is not known to only read.

        In a graph, the tool that an agent asks for may run in a node that its output went to.
        """
        if check.step is None:
            return False
        worker = worker_of(self._run, self._run.steps[check.step]).index
        if worker in self._around_acting_tools:
            return True
        readers = (edge.target for edge in self._edges_from[worker])
        return not self._callers_of_acting_tools.isdisjoint(readers)

    def is_unheard(self, check: Check) -> bool:
        """Return whether a failure provably had no part in the result."""
        traits = traits_of(check)
        died_in_no_step = self._run.error is not None and self._run.error_from is None
        if traits.always_heard or (died_in_no_step and traits.may_end_run):
            return False
        parties = {check.step, check.consumer_step} - {None}
        if check.consumer_step is not None and not self.were_keys_heard(check):
            parties = {check.consumer_step}
        return bool(parties) and parties.isdisjoint(self._heard)

    def were_keys_heard(self, check: Check) -> bool:
        """Return whether the state keys that a check objects to may have reached the result."""
        run = self._run
        keys = {re.split(r"[.\[]", problem.path)[0] for problem in check.problems}
        if check.key is not None:
            keys.add(check.key)
        if not keys or check.step is None or run.output_keys is None:
            return True
        producer = run.steps[check.step]
        if producer.effects or not keys.issubset(producer.writes or ()):
            return True
        if keys.intersection(run.output_keys):
            return True
        for edge in self._edges_from[check.step]:
            if edge.target in self._heard and keys.intersection(edge.fields):
                return True
        # What a node of an inner graph wrote leaves that graph by no edge of its own.
        return producer.parent is not None and check.consumer_step is None
