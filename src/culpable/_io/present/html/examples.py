"""The runs that a page carries: which are wanted most, and how they share a fixed size."""

import heapq
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from typing import IO, NamedTuple

from culpable._io.present.html.figures import Figure, RunKey
from culpable._io.present.html.run_data import LESS, WHOLE, Detail, details_of, line_of
from culpable._io.present.html.values import Full, Values, script_safe, size_of
from culpable._model import Run, Verdict
from culpable._model.workers import Workers

_MOST_RUNS = 5000
_FAILED = ("attributed", "unexplained")
_LEADING = 30
"""So many of the runs that figures cite come first, failed or not."""
_LEAST = 100_000
"""The bytes that a run may take however many others wait."""
_LEAST_FOR_A_FAILURE = 16_000
"""Fewer, since a failure that was cut is worth more than one that is absent."""
_LIST_SHARE = 0.2
_MOST_SPOOLED = 200_000_000
_MISSES = 20
"""After so many runs in a row that do not fit, the page counts as full."""


class Shortlist:
    """The ids of the latest runs, with room for every failed one first."""

    def __init__(self) -> None:
        self._heap: list[tuple[bool, float, int, str]] = []
        self._seen = 0

    def note(self, verdict: Verdict) -> Verdict:
        self._seen += 1
        entry = verdict.status in _FAILED, verdict.run.started_at or 0, self._seen, verdict.run.id
        (heapq.heappush if self._seen <= _MOST_RUNS else heapq.heappushpop)(self._heap, entry)
        return verdict

    def ids(self) -> list[str]:
        return [entry[-1] for entry in sorted(self._heap, reverse=True)]


class _Need(IntEnum):
    """Why a run is wanted. Room goes to each kind in turn."""

    LEADING = auto()
    FAILED = auto()
    CITED = auto()
    WARNED = auto()
    ANY = auto()


class _Found(NamedTuple):
    key: RunKey
    rank: tuple[_Need, int]
    started_at: float
    line: str
    offset: int | None
    """Where its verdict waits in the spool."""


class Examples:
    """The runs of one page. They wait in `spool` until it is known which are wanted most."""

    def __init__(self, figures: Sequence[Figure], shortlist: Shortlist, spool: IO[bytes]) -> None:
        cited = _cited(figures)
        self._cited = len(cited)
        keys = dict.fromkeys([*cited, *(RunKey(each) for each in shortlist.ids())])
        self._ranks = {key: rank for rank, key in enumerate(keys)}
        self._citing: dict[RunKey, dict[int, Figure]] = defaultdict(dict)
        for number, figure in enumerate(figures):
            for key in (key for group in figure.groups for key in group.runs()):
                self._citing[key][number] = figure
        self._spool = spool
        self._found: list[_Found] = []
        self._details: dict[RunKey, str] = {}
        self._room = 0
        self.values = Values()
        self.names: Counter[str] = Counter()
        self.control: set[tuple[str | None, str]] = set()
        """Who calls or routes to whom, from `None` at the start. A scorecard has only handoffs."""

    def wanted(self, *, of_baseline: bool) -> set[str]:
        return {key.id for key in self._ranks if key.is_baseline == of_baseline}

    def collect(self, verdicts: Iterable[Verdict], *, of_baseline: bool) -> None:
        for verdict in verdicts:
            key = RunKey(verdict.run.id, of_baseline)
            if (place := self._ranks.pop(key, None)) is None:
                continue
            if not of_baseline:
                self.names[verdict.run.name] += 1
                self.control.update(_control(verdict.run))
            rank, offset = (self._need_for(key, place, verdict), place), self._spool.tell()
            has_room = rank[0] <= _Need.CITED or offset < _MOST_SPOOLED
            if has_room:
                pickle.dump(verdict, self._spool)
            line = script_safe(line_of(verdict) | ({"isBaseline": True} if of_baseline else {}))
            started_at = verdict.run.started_at or 0
            self._found.append(_Found(key, rank, started_at, line, offset if has_room else None))

    def _need_for(self, key: RunKey, place: int, verdict: Verdict) -> _Need:
        if place < min(self._cited, _LEADING):
            return _Need.LEADING
        if verdict.status in _FAILED and not key.is_baseline:
            return _Need.FAILED
        if place < self._cited:
            return _Need.CITED
        return _Need.WARNED if verdict.warnings else _Need.ANY

    def to_json(self, room: int) -> str:
        """Each run's line and details, latest first. With `values`, they fit in `room` bytes."""
        listed = []
        self._room = room
        for each in sorted(self._found, key=lambda each: each.rank):
            if room - self._room < room * _LIST_SHARE:
                self._room -= size_of(f"[{each.line},null]")
                listed.append(each)
        spooled = [each for each in listed if each.offset is not None]
        self._share_out([each for each in spooled if each.rank[0] <= _Need.FAILED])
        for need in (_Need.CITED, _Need.WARNED, _Need.ANY):
            self._share_out([each for each in spooled if each.rank[0] == need])
        kept = {each.key for each in listed}
        latest = sorted(self._found, key=lambda each: each.started_at)[::-1]
        pairs = (f"[{e.line},{self._details.get(e.key, 'null')}]" for e in latest if e.key in kept)
        return f"[{','.join(pairs)}]"

    def _share_out(self, runs: list[_Found]) -> None:
        """Takes whole each run that fits an equal share. Larger ones divide what that leaves."""
        while runs:
            share, tried = self._room // len(runs), len(runs)
            runs = [each for each in runs if not self._take(each, [WHOLE], share)]
            if len(runs) > 0.9 * tried:
                break
        misses = 0
        for number, each in enumerate(runs):
            least = _LEAST_FOR_A_FAILURE if each.rank[0] == _Need.FAILED else _LEAST
            share = max(self._room // (len(runs) - number), least)
            misses = 0 if self._take(each, [WHOLE, *LESS], share) else misses + 1
            if misses == _MISSES:
                break

    def _take(self, found: _Found, details: Sequence[Detail], share: int) -> bool:
        """Adds a run in the first of `details` that fits, if any does."""
        self._spool.seek(found.offset or 0)
        verdict, key, values = pickle.load(self._spool), found.key, self.values
        share = min(share, self._room)
        for detail in details:
            values.room = share
            try:
                data = details_of(
                    verdict, self._citing[key], values, detail, is_baseline=key.is_baseline
                )
                self._details[key] = values.spend(script_safe(data))
            except Full:
                values.take_back()
            else:
                values.keep()
                self._room -= share - values.room
                return True
        return False


def _cited(figures: Sequence[Figure]) -> list[RunKey]:
    """The runs that figures cite. Every figure gets its first run before any gets a second."""
    cited = [
        (number * (figure.kind not in ("drift", "overall")) + 2 * place, order, key)
        for order, figure in enumerate(sorted(figures, key=lambda each: each.kind != "overall"))
        for number, group in enumerate(group for group in figure.groups if group.ids)
        for place, key in enumerate(group.runs())
    ]
    return list(dict.fromkeys(key for *_, key in sorted(cited)))[:_MOST_RUNS]


def _control(run: Run) -> Iterator[tuple[str | None, str]]:
    # What comes back from a step inside it is not how a step was reached.
    fed = {edge.target for edge in run.edges if edge.source < edge.target}
    workers = Workers(run)
    for step in run.steps:
        if step.index in workers.plumbing:
            continue
        name = workers.name(step.index)
        earlier = [run.steps[index] for index in step.after]
        if step.parent is not None and not any(each.parent == step.parent for each in earlier):
            yield workers.name(step.parent), name
        elif not earlier and step.index not in fed:
            yield None, name
        for each in earlier:
            is_next_round = each.index in workers.plumbing and workers.name(each.index) == name
            if not is_next_round and (each.goto or step.index not in fed):
                yield workers.name(each.index), name
