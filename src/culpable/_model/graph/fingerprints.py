"""Which failed runs have the same cause. The log, scores, cases and `verify` all group by this."""

import re
from typing import NamedTuple

from culpable._model import Problem, Verdict
from culpable._model.text import one_line, shortened
from culpable._model.values.paths import digest
from culpable._model.verdict import labels_of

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
    rule: str = ""
    """The sentence of the agent's prompt that was broken. It stands in for category and field."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The key as it is hashed and saved, in which `rule` is left out if there is none."""
        return tuple(self) if self.rule else self[:-1]

    def __str__(self) -> str:
        place = self.agent or self.kind
        if self.consumer and self.consumer != place:
            place += f" -> {self.consumer}"
        if self.rule:
            return one_line(f'{place}, rule "{shortened(self.rule, 200)}"')
        what = " in ".join(filter(None, (self.category, self.field)))
        return one_line(f"{place}: {what}" if what else place)


def key_of(verdict: Verdict) -> CauseKey:
    """Returns the key of a verdict's cause, which is that of `unexplained` if it has none."""
    cause = verdict.cause
    if cause is None:
        return CauseKey()
    agent, consumer = labels_of(cause)
    rule = " ".join((cause.rule or "").split())
    if rule:
        # A judge words and categorises one mistake differently from run to run.
        return CauseKey("step", shortened(agent or "", 200), rule=rule)
    path = min(map(field_of, cause.problems), default="")
    parts = (cause.kind, agent, consumer, cause.category, path)
    return CauseKey(*(shortened(part or "", 200) for part in parts))


def fingerprint_of(key: CauseKey) -> str:
    """Returns a short name for a key. Alerts are written against it, so it must never change."""
    return UNEXPLAINED if key.kind == UNEXPLAINED else digest(list(key.parts))[:12]


def fingerprint_in(verdict: Verdict) -> str | None:
    """Returns the fingerprint of a run's cause, or `None` if the run is not known to be bad."""
    return fingerprint_of(key_of(verdict)) if verdict.status in FAILED else None


def field_of(problem: Problem) -> str:
    """Returns the path of a problem's field, with `[]` for any item of a list."""
    return shortened(_INDEX.sub("[]", problem.path), 200)
