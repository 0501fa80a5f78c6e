"""The report: one HTML file that holds its own styles, script and data, in a fixed size."""

import base64
import contextlib
import hashlib
import heapq
import html
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from importlib.resources import files
from string import Template
from typing import IO, NamedTuple

from culpable._io.present.html.figures import Figure, RunKey, figures_of, headline_of, text
from culpable._io.present.html.pipeline import Ends, control_in, pipeline_of
from culpable._io.present.html.run_data import DETAILS, Detail, RunData, line_of
from culpable._io.present.html.values import Full, Values, script_safe, size_of
from culpable._io.present.units import first_few
from culpable._model import Verdict
from culpable._model.scores import Drift, Scores

_DATA_BYTES = 9_700_000
_SCRIPTS = "elements values search payload graph overview runs inspector place main"
_MOST_RUNS = 5000
_FAILED = ("attributed", "unexplained")
_LEADING = 30
"""So many of the runs that figures cite come first, failed or not."""
_LEAST = 100_000
"""The bytes that a run may take however many others wait."""
_LEAST_FOR_A_FAILURE = 16_000
"""Fewer, since a failure that was cut is worth more than one that is absent."""
_LIST_SHARE = 0.2
"""The part of the page that the list of runs may take."""
_MOST_SPOOLED = 200_000_000
_MISSES = 20
"""After so many runs in a row that do not fit, the page counts as full."""


class Scored(NamedTuple):
    """Some runs' scores, and the way back to the runs."""

    scores: Scores
    fetch: Callable[[Collection[str]], Iterable[Verdict]]
    """Gives the verdicts on the runs with some ids, if it finds them."""
    paths: str | None
    """Where they are, as words for a shell. `None` if only their scorecard was saved."""


class Shortlist:
    """The ids of the latest runs, with room for every failed one first."""

    def __init__(self) -> None:
        self._heap: list[tuple[tuple[bool, float, int], str]] = []
        self._seen = 0

    def note(self, verdict: Verdict) -> Verdict:
        self._seen += 1
        worth = verdict.status in _FAILED, verdict.run.started_at or 0, self._seen
        heapq.heappush(self._heap, (worth, verdict.run.id))
        if len(self._heap) > _MOST_RUNS:
            heapq.heappop(self._heap)
        return verdict

    def runs(self) -> list[RunKey]:
        return [RunKey(run_id) for _, run_id in sorted(self._heap, reverse=True)]


def page_of(
    now: Scored, shortlist: Shortlist, baseline: Scored | None, drift: Sequence[Drift]
) -> str:
    """Return the page's HTML."""
    figures, left_out = figures_of(now.scores, baseline.scores if baseline else None, drift)
    with tempfile.TemporaryFile() as spool:
        runs = _Runs(figures, shortlist, spool)
        runs.collect(now, is_baseline=False)
        if baseline:
            runs.collect(baseline, is_baseline=True)
        name = first_few([text(name, 40) for name, _ in runs.names.most_common(4)], 3) or "Runs"
        ids: dict[str, int] = {}
        report = {
            "name": name,
            "runs": now.scores.runs,
            "statuses": now.scores.statuses,
            "paths": now.paths,
            "baseline": baseline and {"runs": baseline.scores.runs, "paths": baseline.paths},
            "leader": headline_of(now.scores),
            "leftOut": left_out,
            "figures": [figure.to_json(ids) for figure in figures],
            "ids": list(ids),
            "pipeline": pipeline_of(figures, runs.control),
        }
        data = script_safe(report)
        listed = runs.to_json(_DATA_BYTES - size_of(data))
    style = _asset("report.css")
    script = "\n".join(['"use strict";', *(_asset(f"{part}.js") for part in _SCRIPTS.split())])
    return Template(_asset("report.html")).substitute(
        title=html.escape(name),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=data,
        runs=listed,
        values=runs.values.to_json(),
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(content: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()


class _Need(IntEnum):
    """Why a run is wanted. Room goes to each kind in turn."""

    LEADING = auto()
    FAILED = auto()
    CITED = auto()
    WARNED = auto()
    ANY = auto()


@dataclass
class _Entry:
    """A run that the page may list, and may also hold."""

    key: RunKey
    need: _Need
    rank: int
    started_at: float
    line: str
    offset: int | None = None
    """Where its verdict waits in the spool, if that had room."""
    details: str = "null"


class _Runs:
    """The runs of one page. They wait in `spool` until it is known which are wanted most."""

    def __init__(self, figures: Sequence[Figure], shortlist: Shortlist, spool: IO[bytes]) -> None:
        cited = _cited(figures)
        self._cited = len(cited)
        wanted = dict.fromkeys([*cited, *shortlist.runs()])
        self._ranks = {key: rank for rank, key in enumerate(wanted)}
        self._citing: dict[RunKey, dict[int, Figure]] = defaultdict(dict)
        for number, figure in enumerate(figures):
            for group in figure.groups:
                for key in group.runs():
                    self._citing[key][number] = figure
        self._spool = spool
        self._entries: list[_Entry] = []
        self._room = 0
        self.values = Values()
        self.names: Counter[str] = Counter()
        self.control: set[Ends] = set()

    def collect(self, source: Scored, *, is_baseline: bool) -> None:
        """Fetch the runs that are wanted of today's, or of the baseline's."""
        ids = {key.id for key in self._ranks if key.is_baseline == is_baseline}
        for verdict in source.fetch(ids):
            key, line = RunKey(verdict.run.id, is_baseline), line_of(verdict)
            rank = self._ranks.pop(key, None)
            if rank is None:  # Another run had this id.
                continue
            if is_baseline:
                line["isBaseline"] = True
            else:
                self.names[verdict.run.name] += 1
                self.control.update(control_in(verdict.run))
            need = self._need_for(key, rank, verdict)
            entry = _Entry(key, need, rank, verdict.run.started_at or 0, script_safe(line))
            if need <= _Need.CITED or self._spool.tell() < _MOST_SPOOLED:
                entry.offset = self._spool.tell()
                pickle.dump(verdict, self._spool)
            self._entries.append(entry)

    def _need_for(self, key: RunKey, rank: int, verdict: Verdict) -> _Need:
        if rank < min(self._cited, _LEADING):
            return _Need.LEADING
        if verdict.status in _FAILED and not key.is_baseline:
            return _Need.FAILED
        if rank < self._cited:
            return _Need.CITED
        if verdict.warnings:
            return _Need.WARNED
        return _Need.ANY

    def to_json(self, room: int) -> str:
        """Each run's line and details, latest first. With `values`, they fit in `room` bytes."""
        listed, size = {}, 0
        for entry in sorted(self._entries, key=lambda entry: (entry.need, entry.rank)):
            if size < room * _LIST_SHARE:
                size += size_of(f"[{entry.line},null]")
                listed[entry.key] = entry
        self._room = room - size
        spooled = [entry for entry in listed.values() if entry.offset is not None]
        self._share_out([entry for entry in spooled if entry.need <= _Need.FAILED])
        for need in (_Need.CITED, _Need.WARNED, _Need.ANY):
            self._share_out([entry for entry in spooled if entry.need == need])
        latest_first = sorted(self._entries, key=lambda entry: entry.started_at)[::-1]
        pairs = (f"[{entry.line},{entry.details}]" for entry in latest_first if entry.key in listed)
        return f"[{','.join(pairs)}]"

    def _share_out(self, entries: list[_Entry]) -> None:
        """Take whole each run that fits an equal share. Larger ones divide what that leaves."""
        while entries:
            share, tried = self._room // len(entries), len(entries)
            entries = [entry for entry in entries if not self._take(entry, DETAILS[:1], share)]
            if len(entries) > 0.9 * tried:
                break
        misses = 0
        for number, entry in enumerate(entries):
            least = _LEAST_FOR_A_FAILURE if entry.need == _Need.FAILED else _LEAST
            misses += 1
            if self._take(entry, DETAILS, max(self._room // (len(entries) - number), least)):
                misses = 0
            if misses == _MISSES:
                break

    def _take(self, entry: _Entry, details: Sequence[Detail], share: int) -> bool:
        """Add a run in the first of `details` that fits, if any does."""
        self._spool.seek(entry.offset or 0)
        verdict, values = pickle.load(self._spool), self.values
        for detail in details:
            with contextlib.suppress(Full), values.within(min(share, self._room)):
                data = RunData(verdict, values, detail)
                held = data.to_json(self._citing[entry.key], entry.key.is_baseline)
                entry.details = values.spend(script_safe(held))
                self._room -= values.spent
                return True
        return False


def _cited(figures: Sequence[Figure]) -> list[RunKey]:
    """The runs that figures cite. Every figure gets its first run before any gets a second."""
    cited = []
    for order, figure in enumerate(sorted(figures, key=lambda figure: figure.kind != "overall")):
        for number, group in enumerate(figure.groups):
            # The groups of these two stand side by side. In the others, earlier ones matter more.
            delay = 0 if figure.kind in ("drift", "overall") else number
            cited += [(delay + 2 * place, order, key) for place, key in enumerate(group.runs())]
    return list(dict.fromkeys(key for _, _, key in sorted(cited)))[:_MOST_RUNS]
