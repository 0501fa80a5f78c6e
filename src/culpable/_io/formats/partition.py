"""Divides files into shares that can be read apart, and give the runs that one reader would.

Files depend on each other in two ways. A trace may go on in another file, so those files stay
together. A stored run may be revised in another file, so every share is told of the revisions.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from culpable._io.formats import own
from culpable._io.formats.problems import Problems
from culpable._io.formats.reader import FileReader, Found, found_in
from culpable._io.formats.sources import Source
from culpable._io.formats.spans.pages import Page
from culpable._io.formats.spans.traces import Traces, trace_ids

Latest: TypeAlias = Mapping[str, tuple[float, int]]
"""For each revised run, its latest revision and the number of the first file that holds it."""


class NumberedFile(NamedTuple):
    """A file, and its place among those that a command reads."""

    number: int
    path: str
    name: str
    """As the user knows it, where `path` was made absolute for another machine."""


class FileDependencies(NamedTuple):
    """The revised runs and the traces in a file, which other files may hold too."""

    revisions: dict[str, float]
    traces: set[str | None]


class _TraceIds(Traces):
    def __init__(self) -> None:
        super().__init__()
        self.found: set[str | None] = set()

    def note_page(self, page: Page) -> None:
        self.found.add("")  # Whether the last page is there shows only with all of them.

    def take(self, data: dict[str, Any], file: int, place: str, page: Page | None) -> bool:
        ids = trace_ids(data)
        self.found.update(ids or ())
        return ids is not None


def dependencies_of(path: str) -> FileDependencies:
    """A file's dependencies. Its problems are reported later, when its share is read."""
    source, spans = Source(path), _TraceIds()
    with contextlib.ExitStack() as cleanup:
        revisions = own.Revisions([source], cleanup)
        dependencies = FileDependencies(dict(revisions.latest), spans.found)
        if not own.is_torn_store_line(source.head()):
            for _ in FileReader(source, 0, Problems(lambda _: None), revisions, spans).read():
                pass
    return dependencies


def divided(
    entries: list[NumberedFile], dependencies: Iterable[FileDependencies]
) -> tuple[list[list[NumberedFile]], Latest]:
    """The shares of files, those with spans last, and the latest revision of each run."""
    latest: dict[str, tuple[float, int]] = {}
    first_with: dict[str | None, int] = {}
    leader = list(range(len(entries)))
    with_spans = set()

    def root(number: int) -> int:
        while leader[number] != number:
            leader[number] = leader[leader[number]]
            number = leader[number]
        return number

    def join(one: int, other: int) -> None:
        low, high = sorted((root(one), root(other)))
        leader[high] = low

    for number, (revisions, traces) in enumerate(dependencies):
        for run_id, revision in revisions.items():
            if revision > latest.get(run_id, (0, 0))[0]:
                latest[run_id] = revision, number
        for trace in traces:
            with_spans.add(number)
            join(number, first_with.setdefault(trace, number))
    if None in first_with:  # A span that names no trace may belong to any.
        for number in with_spans:
            join(number, first_with[None])
    shares: dict[int, list[NumberedFile]] = defaultdict(list)
    for number, entry in enumerate(entries):
        shares[root(number)].append(entry)
    return [shares[at] for at in sorted(shares, key=lambda at: (at in with_spans, at))], latest


def _revisions_for(share: list[NumberedFile], latest: Latest) -> own.Revisions:
    mine = {entry.number for entry in share}
    revisions = own.Revisions([], contextlib.ExitStack())
    revisions.latest = {
        run_id: revision if number in mine else float("inf")
        for run_id, (revision, number) in latest.items()
    }
    return revisions


def read_share(
    share: list[NumberedFile], latest: Latest, problems: Problems
) -> Iterator[tuple[str, Found]]:
    sources = [Source(entry.path) for entry in share]
    for source, entry in zip(sources, share, strict=True):
        source.name = Source(entry.name).name
    return found_in(sources, _revisions_for(share, latest), problems)
