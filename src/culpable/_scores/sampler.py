"""Draws the sample of good runs from a stream.

Most runs that are drawn are dropped again as more come, so they wait unexamined while they fit.
"""

import marshal
from collections import defaultdict

from culpable._model import Run
from culpable._scores.habits import Habits, Sample, stratum_of
from culpable._scores.observe import habits_of

_BYTES_WAITING = 3_000_000
_BYTES_A_STEP = 400


class Sampler:
    """Gives the `Sample` of the runs that were added."""

    def __init__(self) -> None:
        self._sample = Sample()
        self._waiting: dict[str, list[Run]] = defaultdict(list)
        self._bytes: dict[str, int] = defaultdict(int)

    def add(self, run: Run) -> None:
        sample = self._sample
        if (number := stratum_of(run.id)) < sample.lowest:
            return
        stratum = str(number)
        self._waiting[stratum].append(run)
        self._bytes[stratum] += _size_of(run)
        if stratum not in sample.strata:
            sample.strata[stratum] = Habits()
        sample.strata[stratum].runs += 1
        sample.thin()
        for dropped in self._waiting.keys() - sample.strata.keys():
            del self._waiting[dropped], self._bytes[dropped]
        if sum(self._bytes.values()) > _BYTES_WAITING:
            self._examine()

    def finished(self) -> Sample:
        self._examine()
        return self._sample

    def _examine(self) -> None:
        for stratum, runs in self._waiting.items():
            self._sample.strata[stratum].merge(habits_of(runs))
        self._waiting.clear()
        self._bytes.clear()


def _size_of(run: Run) -> int:
    values = [run.input, run.output, *((step.input, step.output) for step in run.steps)]
    try:
        return len(marshal.dumps(values)) + _BYTES_A_STEP * len(run.steps)
    except ValueError:  # A run that was built by hand may hold anything.
        return _BYTES_WAITING
