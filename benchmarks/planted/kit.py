"""Hands a pipeline its agents, with one case's fault and decoy in them and its checks on them."""

import functools
import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from culpable import Step, agent
from planted.faults import FAULTS
from planted.jobs import JOBS, Facts

Condition = Literal["all checks", "half removed", "a tenth flipped", "no checks"]
DECOYS = ("none", "loud bystander", "recovered error")


@dataclass
class Kit:
    seed: str
    condition: Condition
    decoy: str
    fault: str | None = None
    site: str | None = None
    specs: dict[str, Any] = field(default_factory=dict)
    view: Callable[[Step], Step] = lambda step: step
    """Gives a check the facts that a step received and wrote, as its input and its output."""
    _has_stumbled: bool = False

    def job(self, name: str, **spec: Any) -> Callable[[Facts], Any]:
        work, check, accepts = JOBS[name]
        return self.agent(name, work, check, accepts=accepts, **spec)

    def agent(
        self, name: str, work: Callable[[Facts], Any], check: Callable[[Step], bool], **spec: Any
    ) -> Callable[[Facts], Any]:
        if self.fault and name == self.site:
            work = FAULTS[self.fault].spoil(work)
        if name == "analytics" and self.decoy == "loud bystander":
            work = _miscount

        def worker(facts: Facts) -> Any:
            if name == "price" and self.decoy == "recovered error" and not self._has_stumbled:
                self._has_stumbled = True
                raise ConnectionError("reset by peer")
            return work(facts)

        if self._is_removed(name, "contract"):
            spec["accepts"] = None
        self.specs[name] = agent(name=name, checks=self._checks(name, check), **spec)
        worker.__name__ = name
        return worker

    def _checks(self, name: str, check: Callable[[Step], bool]) -> list[Callable[[Step], bool]]:
        @functools.wraps(check)
        def reliable(step: Step) -> bool:
            return check(self.view(step))

        def unreliable(step: Step) -> bool:
            step = self.view(step)
            # By agent and by what it gave, since parallel steps are numbered in no fixed order.
            flipped = self._draw(name, json.dumps(_without_ids(step.output))) < 0.1
            return check(step) != flipped

        if self._is_removed(name, "check"):
            return []
        return [unreliable if self.condition == "a tenth flipped" else reliable]

    def _is_removed(self, *about: str) -> bool:
        is_drawn = self.condition == "half removed" and self._draw(*about) < 0.5
        return is_drawn or self.condition == "no checks"

    def _draw(self, *about: str) -> float:
        return random.Random(" ".join((self.seed, *about))).random()


def _miscount(_facts: Facts) -> Facts:
    return {"words": -1}


def _without_ids(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_ids(item) for key, item in value.items() if key != "id"}
    return [_without_ids(item) for item in value] if isinstance(value, list) else value
