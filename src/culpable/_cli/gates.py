"""The thresholds that a scorecard must meet."""

from collections.abc import Iterator, Mapping

from culpable._io.present.units import percent
from culpable._model.scores import Score
from culpable._model.text import one_line
from culpable._scores.scorecard import Scorecard


def missed(card: Scorecard, least: Mapping[str, float], most_unchecked: float | None) -> list[str]:
    """A line for each miss. `least` has rates for `score`, `node`, `edge` and `path`."""
    lines = [line for what, rate in least.items() for line in _under(what, rate, card)]
    unchecked = card.overall.unchecked
    if most_unchecked is not None and card.runs and unchecked / card.runs > most_unchecked:
        lines.append(
            f"{percent(unchecked / card.runs)} of runs are unchecked ({unchecked:,} of "
            f"{card.runs:,}), over --max-unchecked {most_unchecked:g}"
        )
    return lines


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
        rate = score.rate if score.at_most is None else score.at_most
        if rate is not None and rate < least:
            figure = percent(rate) if score.at_most is None else f"at most {percent(rate)}"
            counts = f"{score.passed:,} passed, {score.failed:,} failed"
            yield one_line(
                f"{name} scores {figure}, under --min-{what} {least:g} "
                f"({counts}; see {' '.join(score.failed_runs[:1])})"
            )
