"""Learns rules from an application's good runs, and finds where one run departs from them.

| module | job |
|---|---|
| `sample` | counting what agents do in some of the good runs |
| `rules` | how much evidence a rule needs, to warn and to accuse |
| `norms`, `values` | the rules for a value; the deviations from them |
| `sources`, `lookups`, `order` | one kind of habit each: how it is counted, learnt and broken |
| `learnt` | all the rules of one baseline |
| `departures` | laying each deviation on the step where it first appears |
| `suggest` | writing the rules out as contracts and checks |
"""

from culpable._model import Check, Gap, Run, evolve
from culpable._model.errors import InputError
from culpable._model.text import counted, error_text, one_line, shortened
from culpable._runtime.logs import log_fault
from culpable._scores.baseline.departures import check_of, departures_in
from culpable._scores.baseline.learnt import BaselineRules
from culpable._scores.baseline.order import names_in_a_baseline
from culpable._scores.baseline.rules import FEWEST_RUNS
from culpable._scores.baseline.sample import Sample
from culpable._scores.tally import Tally

__all__ = ["Baseline"]


class Baseline:
    """Compares runs with a scorecard's good runs, for the diagnosis. Threads may share it."""

    def __init__(self, tally: Tally, sample: Sample) -> None:
        try:
            self.rules = BaselineRules(tally, sample.whole())
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise InputError(f"the scorecard's counts are damaged: {error_text(error)}") from None
        self.shortage = _shortage(self.rules.runs, tally.runs)
        """Why nothing was learnt, if that is so."""

    def applied(self, run: Run, checks: list[Check], bad: bool) -> list[Check]:
        """Return the checks with usual signs as hints, and for a `bad` run its departures."""
        checks = [self._graded(check, run) for check in checks]
        if not bad:
            return checks
        has_sign = any(check.method == "sign" for check in checks)
        return checks + self._departures(run, bad=True, has_sign=has_sign)

    def warnings(self, run: Run) -> list[Check]:
        """Return the departures of a run that is not known to be bad."""
        return self._departures(run, bad=False, has_sign=False)

    def gap_for(self, run: Run) -> Gap | None:
        """Return the reason why this run cannot be compared, if there is one."""
        if self.shortage:
            return Gap(name="baseline", reason=self.shortage)
        if not run.steps:
            return None
        known = self.rules.agents
        for step in run.steps:
            if step.kind != "model" and not known.isdisjoint(names_in_a_baseline(step)):
                return None
        theirs = shortened(", ".join(sorted(known)), 200) or "none"
        reason = f"the run and the baseline have no agent in common; the baseline has {theirs}"
        return Gap(name="baseline", reason=one_line(reason))

    def _graded(self, check: Check, run: Run) -> Check:
        if check.method != "sign" or check.step is None:
            return check
        rules = self.rules.of_agent(run.steps[check.step])
        if (check.category or check.name) in rules.usual_signs:
            return evolve(check, method="hint")
        return check

    def _departures(self, run: Run, bad: bool, has_sign: bool) -> list[Check]:
        if self.gap_for(run):
            return []
        try:
            return list(map(check_of, departures_in(run, self.rules, bad, has_sign)))
        except Exception as error:  # Recorded data takes any shape, and detectors may still tell.
            log_fault(run.id, f"comparing the run with the baseline raised {error_text(error)}")
            return []


def _shortage(good: int, total: int) -> str | None:
    if good >= FEWEST_RUNS:
        return None
    found = f"{'is' if good == 1 else 'are'} {counted(good, 'good run')}"
    if total > good:
        found += f" among {total:,}"
    return f"too few runs to learn from: there {found}, and it takes {FEWEST_RUNS}"
