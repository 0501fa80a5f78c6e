"""The public scorecard: its counts, the figures that are read from them, and its saved form."""

import itertools
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from culpable._io.formats.records import records_in
from culpable._io.formats.sources import Source, Unreadable
from culpable._model.errors import InputError
from culpable._model.scores import (
    CauseCount,
    Drift,
    EdgeScore,
    GuardCount,
    NodeScore,
    PathScore,
    Score,
    Scores,
    Usage,
)
from culpable._model.text import one_line
from culpable._scores.baseline.sample import Sample
from culpable._scores.drift import drift_between
from culpable._scores.encoding import decode, encode
from culpable._scores.figures import scores_in
from culpable._scores.tally import Tally

FORMAT = 1
FORMAT_KEY = "culpable_scorecard"


class Scorecard:
    """How the agents, handoffs and routes of many runs fared, and why those that failed did.

    It comes from `culpable.score` or `Scorecard.from_dict`, and never changes. `a + b` is the
    scorecard of both sets of runs, and `print` shows it as the command line does.

    Past 2,000 nodes, paths or causes, or 5,000 edges, similar rows are merged, first as `worker-#`
    and then as `...`.

    Example:
        card = score("runs/")
        for cause in card.causes[:3]:
            print(cause.place, cause.count, cause.reason)
    """

    def __init__(self, tally: Tally | None = None) -> None:
        self._tally = tally or Tally()
        self._sample = Sample()

    @cached_property
    def _scores(self) -> Scores:
        return scores_in(self._tally)

    @property
    def runs(self) -> int:
        """How many runs were scored."""
        return self._tally.runs

    @property
    def statuses(self) -> dict[str, int]:
        """How many verdicts have each status, the most frequent first."""
        return dict(self._scores.statuses)

    @property
    def overall(self) -> Score:
        """The runs' score. `attributed` and `unexplained` fail, and only `passed` passes."""
        return self._scores.overall

    @property
    def usage(self) -> Usage:
        """The runs' latency and tokens."""
        return self._scores.usage

    @property
    def nodes(self) -> tuple[NodeScore, ...]:
        """Each agent's score, in the order of the pipeline."""
        return self._scores.nodes

    @property
    def edges(self) -> tuple[EdgeScore, ...]:
        """The scores of the handoffs between each two agents, in the order of the pipeline."""
        return self._scores.edges

    @property
    def paths(self) -> tuple[PathScore, ...]:
        """Each route's score, the most frequent first."""
        return self._scores.paths

    @property
    def causes(self) -> tuple[CauseCount, ...]:
        """The causes of the failed runs, the most frequent first."""
        return self._scores.causes

    @property
    def guards(self) -> tuple[GuardCount, ...]:
        """How often each rule blocked a step or had it try again, the most frequent first."""
        return self._scores.guards

    def drift(self, baseline: "Scorecard") -> tuple[Drift, ...]:
        """Return the ways in which these runs differ from earlier ones by more than chance.

        Args:
            baseline: The scorecard of the runs to compare with, such as those of a healthy week.

        Returns:
            The findings: first those with `alarm` set, and among them changes in handoffs before
            changes in routes and causes. It is empty if either scorecard has no runs.

        Example:
            for change in score("today/").drift(score("last-week/")):
                print(change)
        """
        if not isinstance(baseline, Scorecard):
            raise TypeError(
                f"The baseline must be a Scorecard, not {type(baseline).__name__}: "
                "pass culpable.score(...)"
            )
        return drift_between(baseline._tally, self._tally)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as JSON data, and under `counts` all that `from_dict` needs.

        Example:
            Path("baseline.json").write_text(json.dumps(card.to_dict()))
        """
        return {FORMAT_KEY: FORMAT, **self._scores.to_dict(), "counts": self._encoded()}

    def _encoded(self) -> dict[str, Any]:
        return encode(self._tally, self._sample)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Scorecard":
        """Return a scorecard that was saved, by this release or an earlier one.

        Args:
            data: What `to_dict` returned, or `culpable score --json` printed, once parsed.

        Raises:
            ValueError: If `data` is no scorecard, is damaged, or is from a newer release.

        Example:
            card = Scorecard.from_dict(json.loads(Path("baseline.json").read_text()))
        """
        version = data.get(FORMAT_KEY) if isinstance(data, Mapping) else None
        if type(version) is not int or version < 1:
            raise InputError(f"it is no scorecard: {FORMAT_KEY!r} is not a whole number from 1 up")
        if version > FORMAT:
            raise InputError(
                f"the scorecard is in format version {version}, newer than the version {FORMAT} "
                "that this release reads. Upgrade culpable."
            )
        try:
            card = scorecard_of(*decode(data.get("counts")))
            card.to_dict()
            card.drift(card)  # Better to fail here than on its first use.
        except (ValueError, LookupError, ArithmeticError, RecursionError) as error:
            raise InputError(f"the scorecard's counts are damaged: {error}") from None
        return card

    def __add__(self, other: "Scorecard") -> "Scorecard":
        if not isinstance(other, Scorecard):
            return NotImplemented
        tally = Tally.total_of([self._tally, other._tally])
        return scorecard_of(tally, Sample.total_of([self._sample, other._sample]))

    def __radd__(self, other: int) -> "Scorecard":
        """Return this scorecard, when `sum` adds it to 0."""
        return self if other == 0 else NotImplemented

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scorecard) and self._encoded() == other._encoded()

    def __reduce__(self) -> tuple[Any, ...]:
        return scorecard_of, (self._tally, self._sample)

    def __repr__(self) -> str:
        return f"<Scorecard of {self.runs:,} runs, {self.overall.failed:,} failed>"

    def __str__(self) -> str:
        from culpable._io.present.terminal.console import Terminal
        from culpable._io.present.terminal.scorecard import scorecard_view

        return "\n".join(Terminal(wrap=False).lines(scorecard_view(self._scores)))


def scorecard_of(tally: Tally, sample: Sample) -> Scorecard:
    """Return the scorecard with these counts, and this sample for learning a baseline."""
    card = Scorecard(tally)
    card._sample = sample
    return card


def scores_of(card: Scorecard) -> Scores:
    """Return a scorecard's figures as plain data."""
    return card._scores


def saved_in(source: Source) -> Scorecard | None:
    """Return the scorecard that `score --json` saved in a file, or `None` if it holds none."""
    if not source.can_be_read_twice or os.path.isdir(source.path):
        return None
    try:
        head = source.head()
        # A tool may have sorted the keys.
        if f'"{FORMAT_KEY}"' not in head and '"causes"' not in head[:64]:
            return None
        records = list(itertools.islice(records_in(source.chunks()), 2))
    except (Unreadable, ImportError, ValueError):
        return None
    first = records[0]
    try:
        if first.fault:
            raise InputError(f"the scorecard cannot be read: {first.fault}")
        if not isinstance(first.value, dict) or FORMAT_KEY not in first.value:
            return None
        if len(records) > 1:
            raise InputError(f"{records[1].place}: a scorecard must be alone in its file")
        return Scorecard.from_dict(first.value)
    except InputError as error:
        raise InputError(one_line(f"{source.name}: {error}")) from None
