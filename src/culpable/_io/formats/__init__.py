"""Reads runs from the store, and from the traces that other tools export."""

import contextlib
import functools
import heapq
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from culpable._io.formats.problems import OnProblem
from culpable._io.formats.sources import Path
from culpable._model import Run, Verdict
from culpable._model.verdict import MOST_TURNS, run_in, with_earlier_turns

if TYPE_CHECKING:
    from culpable._io.formats.spans.finished import Finished

__all__ = ["on_its_thread", "read", "read_verdicts"]


def read(*paths: "Path | Finished", on_problem: OnProblem | None = None) -> Iterator[Run]:
    """Return an iterator over the runs in stores, traces and chat logs.

    Args:
        *paths: Files, folders, `-` (standard input) or fsspec URLs. Finished OpenTelemetry spans,
            or a list of them, may stand in place of a path.
        on_problem: Is given a `ValueError` for each record that cannot be read, which names the
            file, the place and the cause. Without it, the record is skipped with a warning.

    Raises:
        ValueError: If a path does not exist, or if nothing at all can be read.

    Example:
        for run in read("runs/", "trace.json"):
            print(Monitor().diagnose(run))

    Files:
        The format is told from the content. A file may hold one document, several, a list or JSON
        Lines, in UTF-8 or UTF-16. In a folder, all `.json`, `.jsonl` and `.ndjson` files are read,
        with or without `.gz`, except hidden ones. A record may have 128,000,000 characters and 200
        levels of nesting. Past 128,000,000 bytes, a gzip file may unpack to 200 times its size. A
        file is given up if its first 1,000 records are bad.

    Traces:
        Spans may come in any order, twice or across files. They join by their trace id, which
        becomes the run's id, so their runs come only after all input has been read. If an export
        has several pages, save them all, or the run has a gap.

        Agents, nodes, routers, named chains, retrievers, tools and model calls become steps.
        Templates, parsers and HTTP spans do not, unless one holds an error that no step shows.
        GenAI messages that were sent as OTLP logs are not read.

    Chats:
        Each reply and each answered tool call is a step, and a result that begins with `Error:` is
        an error. In a very long chat, a reply's input has the first 4 and the last 200 messages.
        What the user says after the last reply is a `comment` signal. The run's id is a hash of the
        messages. Each sample of an Inspect log is a run, tagged `sample:ID`. Scores, rewards and
        labels are never read.
    """
    found = read_verdicts(*paths, on_problem=on_problem)
    files = tuple(path for path in paths if isinstance(path, str | os.PathLike))
    again = functools.partial(_read_again, files)
    return (on_its_thread(run_in(each), again) for each in found)


def _read_again(paths: tuple[Path, ...]) -> Iterator[Run | Verdict]:
    """The runs in those of `paths` that can be read twice."""
    on_disk = [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]
    with contextlib.suppress(ValueError):  # There are none, or they have gone since.
        yield from read_verdicts(*on_disk, on_problem=lambda _: None)


def on_its_thread(run: Run, among: Callable[[], Iterable[Run | Verdict]]) -> Run:
    """`run`, set to look for the earlier turns of its thread `among` some runs when asked."""
    if run.thread is None:
        return run

    def earlier_turns() -> list[Run | Verdict]:
        turns = (found for found in among() if run_in(found).thread == run.thread)
        earlier = (turn for turn in turns if _moment(turn) < _moment(run))
        return heapq.nlargest(MOST_TURNS, earlier, key=_moment)

    return with_earlier_turns(run, earlier_turns)


def _moment(found: Run | Verdict) -> tuple[float, str]:
    return run_in(found).started_at or 0, run_in(found).id


def read_verdicts(
    *paths: "Path | Finished", on_problem: OnProblem | None = None, history: bool = False
) -> Iterator[Run | Verdict]:
    """The runs of `read`, each stored one as its latest verdict, or with `history` as all."""
    from culpable._io.formats.reader import located

    return (found for _, found in located(paths, on_problem, history))
