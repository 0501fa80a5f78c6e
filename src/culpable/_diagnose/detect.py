"""What the detectors add to a diagnosis. They are imported late: their patterns compile slowly."""

from collections.abc import Sequence
from typing import Protocol

from culpable._decide import decide
from culpable._decide.expected import is_expected
from culpable._model import Cause, Check, Gap, Hint, Run, Signal, Verdict, evolve
from culpable._model.methods import traits_of
from culpable._snapshot.redaction import Redaction


class Normal(Protocol):
    """What an application's good runs look like."""

    def applied(self, run: Run, checks: list[Check], bad: bool) -> list[Check]:
        """`checks` with the usual signs made hints, and in a bad run with the departures."""

    def warnings(self, run: Run) -> list[Check]:
        """The departures of a run that is not known to be bad, as signs."""

    def gap_for(self, run: Run) -> Gap | None:
        """Why the good runs say nothing about this one, if that is so."""


def detected(run: Run, signals: Sequence[Signal], bad: bool) -> list[Check]:
    """The faults in a run, and if it is bad the signs too. Otherwise those wait until asked for."""
    from culpable._evidence import detectors

    scan = detectors.Scan(run, signals, bad=bad)
    faults = detectors.faults_in(scan)
    return faults + detectors.signs_in(scan) if bad else faults


def warnings_in(
    run: Run, baseline: Normal | None, redaction: Redaction | None
) -> tuple[Cause, ...]:
    """The signs in a diagnosed run that is not known to be bad."""
    from culpable._evidence.detectors import Scan, signs_in

    checks = [*run.checks, *signs_in(Scan(run, run.signals))]
    if baseline:
        found = baseline.warnings(run)  # They quote other runs, which may not have been redacted.
        checks = baseline.applied(run, checks, False) + (redaction(found) if redaction else found)
    if not any(traits_of(check).is_sign for check in checks):
        return ()
    return with_advice(decide(run, checks, run.signals)).warnings


def hints_for(verdict: Verdict) -> list[Hint]:
    """All that points at a step: hints, and what detectors found that has not been excused."""
    from culpable._evidence.detectors import Scan, hints_in

    run = verdict.run
    found = hints_in(Scan(run, verdict.signals, bad=verdict.symptom is not None))
    found = [hint for hint in found if not is_expected(_as_check(hint), run)]
    found += [
        Hint(kind=name, step=check.step, reason=check.reason)
        for check in verdict.checks
        if check.step is not None and (name := _detector_of(check)) and not is_expected(check, run)
    ]
    recovered = {each.step for each in verdict.bystanders if each.excuse == "recovered"}
    return [hint for hint in found if hint.step not in recovered]


def with_advice(verdict: Verdict) -> Verdict:
    """The verdict, with a sentence of advice on each built-in finding that counts."""
    from culpable._evidence.detectors import DETECTORS

    names = {(c.step, c.category): name for c in verdict.checks if (name := _detector_of(c))}

    def advised(cause: Cause) -> Cause:
        name = names.get((cause.step, cause.category))
        return evolve(cause, advice=DETECTORS[name].advice) if name else cause

    return evolve(
        verdict,
        cause=verdict.cause and advised(verdict.cause),
        secondary=tuple(map(advised, verdict.secondary)),
        warnings=tuple(map(advised, verdict.warnings)),
    )


def _detector_of(check: Check) -> str | None:
    """The row that a failed check belongs to. A user's check has none, whatever its name."""
    from culpable._evidence.detectors import DETECTORS

    if check.status != "fail" or check.source != "code" or traits_of(check).option:
        return None
    return next((name for name in (check.category, check.name) if name in DETECTORS), None)


def _as_check(hint: Hint) -> Check:
    return Check(name=hint.kind, status="fail", method="sign", step=hint.step)
