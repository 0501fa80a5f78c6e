"""`score --by`: how the runs fared under each value of one of the application's own keys."""

from collections import Counter, defaultdict

from culpable._model import Verdict
from culpable._model.errors import InputError
from culpable._model.metadata import text_of
from culpable._model.scores import GroupCause, GroupScore
from culpable._model.text import quoted
from culpable._model.verdict import key_of
from culpable._scores.counts import Occurrences, Results
from culpable._scores.figures import score_of

_MOST_VALUES = 100_000
_CAUSES_KEPT = 5

_Result = tuple[str, str | None, str]
"""A verdict's status, its fingerprint, and the name of its cause."""


class Groups:
    """Counts verdicts by the value that their runs have under `key`."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.keys_seen: set[str] = set()
        self._counts: dict[str | None, Counter[_Result]] = defaultdict(Counter)

    def add(self, verdict: Verdict) -> None:
        metadata = verdict.run.metadata
        self.keys_seen.update(metadata)
        value = None
        if self.key in metadata:
            value = text_of(metadata[self.key])
        self._counts[value][verdict.status, verdict.fingerprint, str(key_of(verdict))] += 1
        if len(self._counts) > _MOST_VALUES:
            raise InputError(f"--by {quoted(self.key)} has more than {_MOST_VALUES:,} values")

    def merge(self, other: "Groups") -> None:
        self.keys_seen |= other.keys_seen
        for value, counts in other._counts.items():
            self._counts[value] += counts

    def scores(self) -> list[GroupScore]:
        """Return each value's score, by value. The runs that lack the key come last."""
        values = sorted(self._counts, key=lambda value: (value is None, value))
        return [_score_of(value, self._counts[value]) for value in values]


def _score_of(value: str | None, counts: Counter[_Result]) -> GroupScore:
    passed = 0
    causes = []
    for (status, fingerprint, name), count in counts.items():
        if status == "passed":
            passed += count
        elif fingerprint is not None:
            causes.append(GroupCause(fingerprint=fingerprint, name=name, count=count))
    causes.sort(key=lambda each: (-each.count, each.name))
    failed = sum(each.count for each in causes)
    score = score_of(Results(Occurrences(passed), Occurrences(failed)))
    return GroupScore(
        value=value,
        runs=counts.total(),
        passed=passed,
        failed=failed,
        unchecked=counts.total() - passed - failed,
        rate=score.rate,
        interval=score.interval,
        causes=tuple(causes[:_CAUSES_KEPT]),
    )
