"""What an application's good runs look like, and how one run departs from that."""

from culpable._baseline.departures import check_of, departures_in
from culpable._baseline.portrait import Portrait, names_in_a_baseline
from culpable._baseline.rules import FEWEST_RUNS
from culpable._baseline.trips import with_trips
from culpable._logs import log_fault
from culpable._model import Check, Gap, Run, evolve
from culpable._model.errors import InputError
from culpable._scores import Scorecard, scorecard_of
from culpable._text import counted, error_text, one_line, shortened

__all__ = ["Baseline", "baseline_from"]


class Baseline:
    """The `Normal` of a scorecard's good runs. Threads may share it."""

    def __init__(self, card: Scorecard) -> None:
        try:
            self.portrait = Portrait(card._tally)
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise InputError(f"the scorecard's counts are damaged: {error_text(error)}") from None
        self.shortage = None
        """Why nothing was learnt, if that is so."""
        if (good := self.portrait.runs) < FEWEST_RUNS:
            among = f" among {card.runs:,}" * (card.runs > good)
            self.shortage = (
                f"too few runs to learn from: there {'is' if good == 1 else 'are'} "
                f"{counted(good, 'good run')}{among}, and it takes {FEWEST_RUNS}"
            )

    def applied(self, run: Run, checks: list[Check], bad: bool) -> list[Check]:
        checks = [self._graded(check, run) for check in checks]
        return checks + self._departures(run, checks) if bad else checks

    def warnings(self, run: Run) -> list[Check]:
        return self._departures(run, None)

    def gap_for(self, run: Run) -> Gap | None:
        if self.shortage:
            return Gap(name="baseline", reason=self.shortage)
        known = self.portrait.agents
        for step in run.steps:
            if step.kind != "model" and not known.isdisjoint(names_in_a_baseline(step)):
                return None
        theirs = shortened(", ".join(sorted(known)), 200) or "none"
        reason = f"the run and the baseline have no agent in common; the baseline has {theirs}"
        return Gap(name="baseline", reason=one_line(reason)) if run.steps else None

    def _graded(self, check: Check, run: Run) -> Check:
        if check.method != "sign" or check.step is None:
            return check
        conduct = self.portrait.conduct_of(run.steps[check.step])
        is_usual = conduct and (check.category or check.name) in conduct.usual_signs
        return evolve(check, method="hint") if is_usual else check

    def _departures(self, run: Run, checks: list[Check] | None) -> list[Check]:
        """`checks` are those of a bad run, and `None` for any other."""
        if self.gap_for(run):
            return []
        try:
            if checks is None:
                return list(map(check_of, departures_in(run, self.portrait, False, False)))
            has_sign = any(each.method == "sign" for each in checks)
            return with_trips(departures_in(run, self.portrait, True, has_sign), run, checks)
        except Exception as error:  # Recorded data takes any shape, and detectors may still tell.
            log_fault(run.id, f"comparing the run with the baseline raised {error_text(error)}")
            return []


def baseline_from(source: object) -> Baseline:
    """The baseline that `Monitor(baseline=source)` means."""
    if isinstance(source, Baseline):
        return source
    try:
        baseline = Baseline(scorecard_of(source))
    except InputError as error:
        raise InputError(f"baseline: {error}") from None
    except TypeError as error:
        raise TypeError(f"baseline takes a Scorecard, or what score takes, and {error}") from None
    if baseline.shortage:
        log_fault(None, f"baseline: {baseline.shortage}")
    return baseline
