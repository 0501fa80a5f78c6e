"""The gates of `score`: the thresholds that a scorecard must meet, and no drift."""

import argparse
import sys
from collections.abc import Iterator, Sequence

from culpable._cli import numbers
from culpable._io.present.units import percent
from culpable._model.scores import Drift, Score
from culpable._model.text import counted, one_line
from culpable._scores.scorecard import Scorecard

_MINIMUMS = {
    "score": "the runs as a whole score",
    "node": "any node scores",
    "edge": "any edge's contract or judged quality scores",
    "path": "any path scores",
}
_FEW_RUNS = 100
_MISSES_SHOWN = 20


def add_gates(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "gates", "Exit 1 on a miss. A RATE is 0.95 or 95%."
    ).add_argument
    for name, what in _MINIMUMS.items():
        add(f"--min-{name}", type=numbers.rate, metavar="RATE", help=f"fail if {what} less")
    add(
        "--max-unchecked",
        type=numbers.rate,
        metavar="RATE",
        help="fail if more of the runs are unchecked",
    )


class Gates:
    """Holds a scorecard to the flags, and to the baseline if there is one."""

    def __init__(self, args: argparse.Namespace, card: Scorecard, baseline: Scorecard | None):
        self._card = card
        self._baseline = baseline
        self._is_gated = baseline is not None or args.max_unchecked is not None
        self.drift: Sequence[Drift] = ()
        self.missed: list[str] = []
        """A line for each miss."""
        for what in _MINIMUMS:
            least = getattr(args, f"min_{what}")
            if least is not None:
                self._is_gated = True
                self.missed += _under(what, least, card)
        if args.max_unchecked is not None:
            self.missed += _too_many_unchecked(args.max_unchecked, card)
        if baseline:
            self.drift = card.drift(baseline)
            self.missed += _drifted(self.drift, card, baseline)

    def warn(self) -> None:
        """Prints the misses on standard error, beside output that is for a program."""
        for line in self.missed[:_MISSES_SHOWN]:
            print(f"culpable: failed: {line}", file=sys.stderr)

    def closing(self) -> Iterator[str]:
        """Yields the lines that end a printed scorecard. There are none if no gate was set."""
        if not self._is_gated:
            return
        yield ""
        if self._baseline and not any(each.alarm for each in self.drift):
            line = f"No drift from the baseline of {counted(self._baseline.runs, 'run')}."
            if min(self._baseline.runs, self._card.runs) < _FEW_RUNS:
                line += " With so few runs, only a large change would show."
            yield line
        for line in self.missed[:_MISSES_SHOWN]:
            yield f"FAILED  {line}"
        if len(self.missed) > _MISSES_SHOWN:
            yield f"        and {len(self.missed) - _MISSES_SHOWN:,} more"
        if not self.missed:
            yield "All gates passed."


def _scores(what: str, card: Scorecard) -> list[tuple[str, Score]]:
    if what == "node":
        return [(f"node {node.agent}", node.score) for node in card.nodes]
    if what == "path":
        return [(f"path {path.place}", path.score) for path in card.paths]
    if what == "edge":
        contracts = [(f"the contract on {edge.place}", edge.contract) for edge in card.edges]
        return contracts + [(f"judged quality on {edge.place}", edge.judged) for edge in card.edges]
    return [("the whole", card.overall)]


def _under(what: str, least: float, card: Scorecard) -> Iterator[str]:
    scores = _scores(what, card)
    if all(score.rate is None or score.at_most is not None for _, score in scores):
        yield f"--min-{what} cannot be met: no {'run' if what == 'score' else what} passed a check"
    for name, score in scores:
        rate, bound = score.rate, ""
        if score.at_most is not None:
            rate, bound = score.at_most, "at most "
        if rate is not None and rate < least:
            counts = f"{score.passed:,} passed, {score.failed:,} failed"
            yield one_line(
                f"{name} scores {bound}{percent(rate)}, under --min-{what} {least:g} "
                f"({counts}; see {' '.join(score.failed_runs[:1])})"
            )


def _too_many_unchecked(most: float, card: Scorecard) -> Iterator[str]:
    unchecked = card.overall.unchecked
    if card.runs and unchecked / card.runs > most:
        yield (
            f"{percent(unchecked / card.runs)} of runs are unchecked ({unchecked:,} of "
            f"{card.runs:,}), over --max-unchecked {most:g}"
        )


def _drifted(drift: Sequence[Drift], card: Scorecard, baseline: Scorecard) -> Iterator[str]:
    alarms = sum(each.alarm for each in drift)
    if alarms:
        yield f"drift: {counted(alarms, 'change')} from the baseline"
    # The sum has each agent once, under its latest name.
    shares_an_agent = len((baseline + card).nodes) < len(baseline.nodes) + len(card.nodes)
    if card.nodes and not shares_an_agent:
        yield "drift cannot be told: the baseline has none of these agents"
