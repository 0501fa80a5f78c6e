"""Warning, once each, of a spec that matches nothing and of a check that crashes."""

import difflib
from collections.abc import Hashable, Iterable, Mapping

from culpable._logs import log_fault
from culpable._model import Run, Verdict
from culpable._model.run import names_of_step
from culpable._recording.callee import decorated_names
from culpable._spec import WILDCARD, Spec
from culpable._text import shortened, unknown_name

_MOST_REMEMBERED = 4096


class BlindSpots:
    """What one monitor has already warned of, or has found to be in order."""

    def __init__(self) -> None:
        self._settled: set[Hashable] = {WILDCARD}

    def settle(self, names: Iterable[str]) -> None:
        self._settled.update(names)

    def warn_of_unmatched(self, agents: Mapping[str, Spec], run: Run) -> None:
        """A decorated function that this run did not call is a branch not taken, and no mistake."""
        if self._settled.issuperset(agents) or not run.steps:
            return
        seen = {name for step in run.steps for name in names_of_step(step)}.union(run.agents)
        used = {id(spec) for name, spec in agents.items() if name in seen}
        unclaimed, decorated = seen.difference(agents), decorated_names()
        for name, spec in agents.items():
            if self._is_new(name) and id(spec) not in used:
                used.add(id(spec))
                if name not in decorated or difflib.get_close_matches(name, unclaimed, 1, 0.85):
                    labels = {step.label for step in run.steps}.union(run.agents)
                    said = unknown_name("agent", name, labels, "has run, so its spec is unused")
                    log_fault(run.id, shortened(f"agents=: {said}", 500))

    def warn_of_crashes(self, verdict: Verdict) -> None:
        for check in verdict.checks if verdict.gaps else ():
            if check.status == "error" and check.source == "code":
                steps = verdict.run.steps
                whose = verdict.run.name if check.step is None else steps[check.step].label
                if self._is_new((whose, check.name)):
                    log_fault(verdict.run.id, f"{whose} is not being checked: {check.reason}")

    def _is_new(self, key: Hashable) -> bool:
        is_new = key not in self._settled and len(self._settled) < _MOST_REMEMBERED
        if is_new:
            self._settled.add(key)
        return is_new
