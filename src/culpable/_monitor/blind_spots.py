"""Warns, once each, of a spec that matches nothing and of a check that crashes."""

import difflib
from collections.abc import Hashable, Iterable, Mapping

from culpable._contracts.spec import WILDCARD, Spec
from culpable._model import Run, Verdict
from culpable._model.methods import REQUIRES, traits_of
from culpable._model.run import names_of_step
from culpable._model.text import shortened, unknown_name
from culpable._recording.callee import decorated_names
from culpable._runtime.logs import log_fault

_MOST_REMEMBERED = 4096


class BlindSpots:
    """What one monitor has already warned of, or has found to be in order."""

    def __init__(self) -> None:
        self._settled: set[Hashable] = {WILDCARD}

    def settle(self, names: Iterable[str]) -> None:
        """Never warn that these names match no agent."""
        self._settled.update(names)

    def warn_of_unmatched(self, agents: Mapping[str, Spec], run: Run) -> None:
        """Warn of each spec whose name is that of no step in a run."""
        if self._settled.issuperset(agents) or not run.steps:
            return
        seen = {name for step in run.steps for name in names_of_step(step)}.union(run.agents)
        used = {id(spec) for name, spec in agents.items() if name in seen}
        unclaimed = seen.difference(agents)
        decorated = decorated_names()
        for name, spec in agents.items():
            if not self._is_new(name) or id(spec) in used:
                continue
            used.add(id(spec))  # One spec may go by several names.
            if name in decorated and not difflib.get_close_matches(name, unclaimed, cutoff=0.85):
                continue  # A function that this run did not call is a branch not taken.
            labels = {step.label for step in run.steps}.union(run.agents)
            said = unknown_name("agent", name, labels, "has run, so its spec is unused")
            log_fault(run.id, shortened(f"agents=: {said}", 500))

    def warn_of_crashes(self, verdict: Verdict) -> None:
        """Warn of each of the application's checks that raised."""
        run = verdict.run
        for check in verdict.checks:
            if check.status != "error" or check.source != "code":
                continue
            whose = run.name if check.step is None else run.steps[check.step].label
            if not self._is_new((whose, check.name)):
                continue
            if traits_of(check) is REQUIRES:
                log_fault(run.id, f"a guard gave no answer, so it blocked a step: {check.reason}")
            else:
                log_fault(run.id, f"{whose} is not being checked: {check.reason}")

    def _is_new(self, key: Hashable) -> bool:
        is_new = key not in self._settled and len(self._settled) < _MOST_REMEMBERED
        if is_new:
            self._settled.add(key)
        return is_new
