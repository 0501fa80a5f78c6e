"""Which failed runs have the same cause. The log, scores, cases and `verify` all group by this."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from culpable._graph.prebuilt_agents import Workers
from culpable._model import Problem, Verdict
from culpable._text import one_line, shortened
from culpable._values.paths import digest

UNEXPLAINED = "unexplained"
FAILED = ("attributed", UNEXPLAINED)

_INDEX = re.compile(r"\[\d+\]")


class CauseKey(NamedTuple):
    """What stays of a cause from run to run: no value, wording, step index or version."""

    kind: str = UNEXPLAINED
    agent: str = ""
    consumer: str = ""
    category: str = ""
    field: str = ""

    def __str__(self) -> str:
        place = " -> ".join(filter(None, (self.agent or self.kind, self.consumer)))
        what = " in ".join(filter(None, (self.category, self.field)))
        return one_line(f"{place}: {what}" if what else place)


def key_of(verdict: Verdict, workers: Workers | None = None) -> CauseKey:
    if (cause := verdict.cause) is None:
        return CauseKey()
    agent, consumer = (workers or Workers(verdict.run)).ends(cause, verdict)
    path = min(map(field_of, cause.problems), default="")
    parts = (cause.kind, agent, consumer, cause.category, path)
    return CauseKey(*(shortened(part or "", 200) for part in parts))


def fingerprint_of(key: Sequence[str]) -> str:
    """A short name for a key. Alerts are written against it, so it must never change."""
    return UNEXPLAINED if key[0] == UNEXPLAINED else digest(list(key))[:12]


def fingerprint_in(verdict: Verdict) -> str | None:
    """The fingerprint of a run's cause, or `None` if the run is not known to be bad."""
    return fingerprint_of(key_of(verdict)) if verdict.status in FAILED else None


def field_of(problem: Problem) -> str:
    """The path of a problem's field, with `[]` for any item of a list."""
    return shortened(_INDEX.sub("[]", problem.path), 200)
