"""Divides files into shares that can be read apart, and give the runs that one reader would.

Files depend on each other in two ways. A trace may go on in another file, so those files stay
together. A stored run may be revised in another file, so every share is told of the revisions.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from culpable._io.formats import own
from culpable._io.formats.problems import Problems
from culpable._io.formats.reader import FileReader, Found, found_in
from culpable._io.formats.sources import Source
from culpable._io.formats.spans.span import Piece
from culpable._io.formats.spans.traces import Origin, Traces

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

    revisions: own.Revisions
    traces: set[str | None]


class _TraceIds(Traces):
    """Keeps only the ids of the traces that it is given."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[str | None] = set()

    def _hold(self, piece: Piece, origin: Origin) -> None:
        self.ids.add(piece.trace)


def dependencies_of(path: str) -> FileDependencies:
    """A file's dependencies. Its problems are reported later, when its share is read."""
    source, traces = Source(path), _TraceIds()
    with contextlib.ExitStack() as cleanup:
        revisions = own.latest_revisions([source], cleanup)
        if not own.begins_a_store_line(source.head()):
            for _ in FileReader(
                source, 0, Problems(lambda _: None), dict(revisions), traces
            ).read():
                pass
    if traces.pages:
        traces.ids.add("")  # Whether the last page is there shows only with all of them.
    return FileDependencies(revisions, traces.ids)


def divided(
    files: list[NumberedFile], dependencies: Iterable[FileDependencies]
) -> tuple[list[list[NumberedFile]], Latest]:
    """The shares of files, those with spans last, and the latest revision of each run."""
    latest: dict[str, tuple[float, int]] = {}
    shares: list[list[NumberedFile]] = []
    traces_in: dict[NumberedFile, set[str | None]] = {}
    for number, (revisions, traces) in enumerate(dependencies):
        for run_id, revision in revisions.items():
            if run_id not in latest or revision > latest[run_id][0]:
                latest[run_id] = revision, number
        if traces:
            traces_in[files[number]] = traces
        else:
            shares.append([files[number]])
    return [*shares, *_joined_by_traces(traces_in)], latest


def _joined_by_traces(
    traces_in: dict[NumberedFile, set[str | None]],
) -> Iterator[list[NumberedFile]]:
    """The groups of files that share a trace, directly or through other files."""
    files_with: dict[str | None, list[NumberedFile]] = {}
    for file, traces in traces_in.items():
        for trace in traces:
            files_with.setdefault(trace, []).append(file)
    if None in files_with:  # A span that names no trace may belong to any.
        yield list(traces_in)
        return
    for first in list(traces_in):
        group, waiting = [], [first]
        while waiting:
            file = waiting.pop()
            if file in traces_in:
                group.append(file)
                for trace in traces_in.pop(file):
                    waiting += files_with.pop(trace, ())
        if group:
            yield sorted(group)


def read_share(
    share: list[NumberedFile], latest: Latest, problems: Problems
) -> Iterator[tuple[str, Found]]:
    """The runs in a share's files, less those whose latest revision is in another share."""
    numbers = {file.number for file in share}
    revisions = {
        run_id: revision if number in numbers else own.TAKEN
        for run_id, (revision, number) in latest.items()
    }
    return found_in([Source(file.path, file.name) for file in share], revisions, problems)
