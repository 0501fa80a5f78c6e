"""Which failed runs have the same cause. The log, scores, cases and `verify` all group by this."""

import hashlib
import json
import re
from typing import NamedTuple

from culpable._model.evidence import Problem
from culpable._model.text import one_line, shortened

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


def fingerprint_of(key: CauseKey) -> str:
    """Returns a short name for a key. Alerts are written against it, so it must never change."""
    if key.kind == UNEXPLAINED:
        return UNEXPLAINED
    return hashlib.sha256(json.dumps(key.parts).encode()).hexdigest()[:12]


def field_of(problem: Problem) -> str:
    """Returns the path of a problem's field, with `[]` for any item of a list."""
    return shortened(_INDEX.sub("[]", problem.path), 200)
