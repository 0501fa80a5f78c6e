"""What the detectors add to a diagnosis. They are imported late: their patterns compile slowly."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from culpable._attribution.rule import decide
from culpable._attribution.rule.status import is_expected
from culpable._model import Cause, Check, Gap, Hint, Run, Signal, Verdict, evolve
from culpable._model.methods import QUOTED, USUAL, traits_of
from culpable._model.snapshot.redaction import Redaction
from culpable._model.workers import label_at

# A sign is usual for an agent if that many of its recent good runs show it, and that share of them.
_USUAL_RUNS = 5
_USUAL_SHARE = 0.05


class Normal(Protocol):
    """What an application's good runs look like. `_scores/baseline/` implements it."""

    def applied(self, run: Run, checks: list[Check], bad: bool) -> list[Check]:
        """Return `checks` with the usual signs made hints, and in a bad run with the departures."""

    def warnings(self, run: Run) -> list[Check]:
        """Return the departures of a run that is not known to be bad, as signs."""

    def gap_for(self, run: Run) -> Gap | None:
        """Return why the good runs say nothing about this one, if that is so."""


class Detection:
    """The detectors' work on one run. Faults and signs share what has been read of it.

    Args:
        run: The run.
        signals: What its user did or said about it.
        bad: Whether it is known to have gone wrong.
        baseline: What good runs look like, for `warnings`.
        redaction: What hides the secrets in `warnings`.
    """

    def __init__(
        self,
        run: Run,
        signals: Sequence[Signal],
        bad: bool,
        baseline: Normal | None = None,
        redaction: Redaction | None = None,
    ) -> None:
        import culpable._evidence.detectors as detectors

        self._detectors = detectors
        self._scan = detectors.Scan(run, signals, bad=bad)
        self._baseline = baseline
        self._redaction = redaction

    def checks(self) -> list[Check]:
        """Return the faults and, in a bad run, the signs. Otherwise those wait until read."""
        checks = self._detectors.faults_in(self._scan)
        if self._scan.bad:
            checks += self._detectors.signs_in(self._scan)
        return checks

    def warnings(self, verdict: Verdict) -> tuple[Cause, ...]:
        """Return the signs in a run that is not known to be bad, given its verdict without them."""
        run = self._scan.run
        signs = self._detectors.signs_in(self._scan)
        checks = [*verdict.checks, *signs]
        if self._baseline:
            departures = self._baseline.warnings(run)
            if self._redaction:  # They quote other runs, which may not have been redacted.
                departures = self._redaction(departures)
            checks = self._baseline.applied(run, checks, False) + departures
        if signs or self._baseline:
            if not any(traits_of(check).is_sign for check in checks):
                return ()
            verdict = decide(run, checks, verdict.signals)
        if not verdict.warnings:
            return ()
        return with_advice(verdict).warnings

    def pointed_at_by_comment(self) -> list[Check]:
        """Return a check on each step that introduced or dropped a value which the user quotes."""
        from culpable._evidence.detectors.complaints import dropped_values, quoted_values

        return [
            _hint("quoted", finding.step, finding.reason)
            for finding in (*quoted_values(self._scan), *dropped_values(self._scan))
        ]

    def hints(self, verdict: Verdict) -> list[Hint]:
        """Return all that points at a step: hints, and what detectors found that is not excused."""
        run = verdict.run
        hints = self._detectors.hints_in(self._scan.graded_as(bad=verdict.symptom is not None))
        hints = [hint for hint in hints if not is_expected(_as_sign(hint), run)]
        for check in verdict.checks:
            detector = _detector_of(check)
            if detector and check.step is not None and not is_expected(check, run):
                hints.append(Hint(kind=detector, step=check.step, reason=check.reason))
        recovered = {each.step for each in verdict.bystanders if each.excuse == "recovered"}
        return [hint for hint in hints if hint.step not in recovered]


def detected(run: Run, signals: Sequence[Signal], bad: bool) -> list[Check]:
    """Return the faults in a run and, if it is bad, the signs."""
    return Detection(run, signals, bad).checks()


def usual_signs(verdict: Verdict, recent: Iterable[Verdict]) -> list[Check]:
    """Return a check for each sign in a run that its agent often shows in other, good runs."""
    run = verdict.run
    runs_with_agent: Counter[str] = Counter()
    runs_with_sign: Counter[tuple[str, str | None]] = Counter()
    for other in recent:
        is_good = other.status in ("passed", "unchecked")
        if not is_good or other.run.id == run.id or other.run.name != run.name:
            continue
        runs_with_agent.update({label_at(other.run, step.index) for step in other.run.steps})
        shown = {(sign.step, sign.category) for sign in other.warnings}
        runs_with_sign.update(
            {(label_at(other.run, step), category) for step, category in shown if step is not None}
        )

    usual = []
    for sign in verdict.checks:
        if sign.method != "sign" or sign.step is None:
            continue
        agent, category = label_at(run, sign.step), sign.category or sign.name
        seen, runs = runs_with_sign[agent, category], runs_with_agent[agent]
        if seen >= max(_USUAL_RUNS, _USUAL_SHARE * runs):
            reason = f"{category} is usual for {agent}: it shows in {seen} of {runs} recent runs"
            usual.append(_hint("usual", sign.step, reason, category))
    return usual


def with_advice(verdict: Verdict) -> Verdict:
    """Return the verdict with a sentence of advice on each built-in finding that counts."""
    from culpable._evidence.detectors import DETECTORS

    advice = {}
    for check in verdict.checks:
        detector = _detector_of(check)
        if detector:
            advice[check.step, check.category] = DETECTORS[detector].advice

    def advised(cause: Cause) -> Cause:
        if (cause.step, cause.category) not in advice:
            return cause
        return evolve(cause, advice=advice[cause.step, cause.category])

    return evolve(
        verdict,
        cause=verdict.cause and advised(verdict.cause),
        secondary=tuple(map(advised, verdict.secondary)),
        warnings=tuple(map(advised, verdict.warnings)),
    )


def _detector_of(check: Check) -> str | None:
    """Return the detector that a failed check came from. A user's has none, whatever its name."""
    from culpable._evidence.detectors import DETECTORS

    traits = traits_of(check)
    if check.status != "fail" or check.source != "code" or traits.option:
        return None
    if traits in (QUOTED, USUAL):
        return None  # They only speak of other findings.
    for name in (check.category, check.name):
        if name in DETECTORS:
            return name
    return None


def _hint(name: str, step: int | None, reason: str, category: str | None = None) -> Check:
    """Return a check that accuses nobody, but that the rule weighs against a sign."""
    return Check(
        name=name, status="fail", method="hint", step=step, reason=reason, category=category
    )


def _as_sign(hint: Hint) -> Check:
    return Check(name=hint.kind, status="fail", method="sign", step=hint.step)
