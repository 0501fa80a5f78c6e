"""Links a judged cause to the change of a prompt after which it began."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from culpable._io.present.prompts import system_prompts
from culpable._io.present.units import moment
from culpable._model import Verdict
from culpable._model.text import counted
from culpable._model.verdict import key_of

_MOST_AGENTS = 200
_MOST_VERSIONS = 100
_LEAST_EXPECTED = 2
"""How many of the earlier runs would have had the cause, had it been as common as it is now."""
_LEAST_RISE = 5


@dataclass
class Version:
    """The runs in which an agent had one prompt."""

    text: str
    first: float
    last: float
    runs: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    """How many have each fingerprint, of those in which a judge blamed this agent."""


class PromptChange(NamedTuple):
    """The two prompts of an agent, between which a cause began or became much more common."""

    agent: str
    fingerprint: str
    before: Version
    after: Version

    def __str__(self) -> str:
        before, after = (
            f"{each.causes[self.fingerprint]:,} of {counted(each.runs, 'run')}"
            for each in (self.before, self.after)
        )
        when = moment(self.after.first)
        return f"since the prompt of {self.agent} changed ({when} UTC): {after}, was {before}"


class PromptHistory:
    """The prompts that each agent has had. Runs may be added in any order."""

    def __init__(self) -> None:
        self._versions: dict[str, dict[str, Version]] = {}

    def add(self, verdict: Verdict) -> None:
        started = verdict.run.started_at
        # A run that nobody judged does not show that the cause was absent.
        is_judged = any(check.source == "model" and check.answered for check in verdict.checks)
        if started is None or not is_judged:
            return
        for agent, text in system_prompts(verdict.run).items():
            version = Version(text, started, started, runs=1)
            cause = verdict.cause
            if cause and cause.basis == "judged" and key_of(verdict).agent == agent:
                version.causes[verdict.fingerprint or ""] = 1
            self._count(agent, version)

    def merge(self, other: "PromptHistory") -> None:
        for agent, versions in other._versions.items():
            for version in versions.values():
                self._count(agent, version)

    def _count(self, agent: str, seen: Version) -> None:
        if agent not in self._versions and len(self._versions) >= _MOST_AGENTS:
            return
        versions = self._versions.setdefault(agent, {})
        known = versions.get(seen.text)
        if known is not None:
            known.first = min(known.first, seen.first)
            known.last = max(known.last, seen.last)
            known.runs += seen.runs
            known.causes += seen.causes
        elif len(versions) < _MOST_VERSIONS:
            versions[seen.text] = seen

    def change_behind(self, fingerprint: str) -> PromptChange | None:
        """Return the latest change of a prompt with which a cause rose, if there is one."""
        for agent, versions in self._versions.items():
            if len(versions) >= _MOST_VERSIONS:  # Its prompt is filled in afresh for each run.
                continue
            in_order = sorted(versions.values(), key=lambda each: each.first)
            for before, after in reversed(list(pairwise(in_order))):
                if _replaced(before, after) and _rose(fingerprint, before, after):
                    return PromptChange(agent, fingerprint, before, after)
        return None


def _replaced(before: Version, after: Version) -> bool:
    """Whether one prompt gave way to the other, perhaps in a rollout, and is not still in use."""
    return before.last <= (after.first + after.last) / 2


def _rose(fingerprint: str, before: Version, after: Version) -> bool:
    expected = before.runs * after.causes[fingerprint] / after.runs
    return expected >= max(_LEAST_EXPECTED, _LEAST_RISE * before.causes[fingerprint])
