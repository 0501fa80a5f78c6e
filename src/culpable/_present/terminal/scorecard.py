"""A scorecard as lines of text."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from culpable._model.scores import CauseCount, Drift, Score, Scores, Share, Usage
from culpable._present.units import duration, percent
from culpable._text import counted, one_line, shortened

T = TypeVar("T")

_ROWS = 20
_CAUSES = 10
_NAME = 72
_SCORE = ("score", "95%", "pass", "fail", "unchecked")
_USAGE = ("p50", "p95", "tokens each")


def lines_of(scores: Scores, drift: Sequence[Drift] = ()) -> Iterator[str]:
    """What to fix comes first, and the whole matrix after it."""
    yield _headline(scores)
    sections = (_causes(scores), _drift(drift), _nodes(scores), *_edges(scores), _paths(scores))
    for section in map(list, sections):
        if section:
            yield from ("", *section)


def _headline(scores: Scores) -> str:
    score = scores.overall
    rest = {s: n for s, n in scores.statuses.items() if s in ("unchecked", "paused", "pending")}
    counts = {"passed": score.passed, "failed": score.failed, **rest}
    told = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    line = f"{counted(scores.runs, 'run')}: {told}."
    if score.rate is None:
        return f"{line} Nothing to score: add contracts, checks or an outcome, or pass --agents."
    if score.at_most is not None:
        return f"{line} No run passed a check, so the score is at most {percent(score.at_most)}."
    return f"{line} Score {percent(score.rate)} (95% interval {_interval(score)})."


def _causes(scores: Scores) -> Iterator[str]:
    if scores.causes:
        yield "CAUSES"
    width = len(f"{scores.overall.failed:,}")
    for cause in scores.causes[:_CAUSES]:
        what = " in ".join(filter(None, (cause.category, cause.field)))
        title = cause.place + (f": {one_line(what)}" if what else "")
        yield f"  {cause.count:>{width},} {cause.share:>4.0%}  {title}"
        yield from (f"{'':<{width + 9}}{line}" for line in _about(cause))
    if rest := scores.causes[_CAUSES:]:
        runs = counted(sum(cause.count for cause in rest), "run")
        yield f"  and {counted(len(rest), 'more cause')} in {runs}; --json has all"


def _about(cause: CauseCount) -> Iterator[str]:
    if cause.reason:
        yield one_line(shortened(cause.reason, 160))
    if cause.missed_by:
        yield f"missed by {_listed(cause.missed_by)}"
    if cause.suspects:
        yield f"first suspect: {_listed(cause.suspects)}"
    yield _see(cause.runs)


def _see(runs: Sequence[str], label: str = "see") -> str:
    return one_line(f"{label} {' '.join(runs[:2])}")


def _listed(shares: Sequence[Share]) -> str:
    return one_line(", ".join(f"{each.name} ({each.count:,})" for each in shares[:4]))


def _drift(drift: Sequence[Drift]) -> Iterator[str]:
    if drift:
        yield "DRIFT"
    for each in drift[:_ROWS]:
        before, after = (percent(count / total) for count, total in (each.before, each.after))
        counts = f"{before} -> {after} ({each.after[0]:,} of {counted(each.after[1], 'run')})"
        see = _see(each.runs) if each.runs else _see(each.baseline_runs, "in the baseline, see")
        yield f"  {shortened(each.place, 200)}: {each.message}{'' if each.alarm else ' (no alarm)'}"
        yield f"      {counts}, {see}"
    if len(drift) > _ROWS:
        yield f"  and {len(drift) - _ROWS:,} more; --json has all"


def _nodes(scores: Scores) -> Iterator[str]:
    return _table(
        ("NODES", *_SCORE, *_USAGE),
        scores.nodes,
        lambda node: node.score,
        lambda node: (node.agent, *_score(node.score), *_usage(node.usage, node.steps)),
    )


def _edges(scores: Scores) -> tuple[Iterator[str], Iterator[str]]:
    contracts = _table(
        ("EDGES, contract", *_SCORE),
        scores.edges,
        lambda edge: edge.contract,
        lambda edge: (edge.place, *_score(edge.contract)),
    )
    judged = _table(
        ("EDGES, judged", *_SCORE),
        [edge for edge in scores.edges if edge.judged.rate is not None],
        lambda edge: edge.judged,
        lambda edge: (edge.place, *_score(edge.judged)),
    )
    return contracts, judged


def _paths(scores: Scores) -> Iterator[str]:
    yield from _table(
        ("PATHS", *_SCORE, *_USAGE),
        scores.paths,
        lambda path: path.score,
        lambda path: (path.place, *_score(path.score), *_usage(path.usage, path.runs)),
    )
    if any(path.repeated for path in scores.paths):
        yield "  * ran more than once"


def _score(score: Score) -> tuple[str, ...]:
    counts = (f"{count:,}" for count in (score.passed, score.failed, score.unchecked))
    if score.at_most is not None:
        return (f"<={percent(score.at_most)}", "", *counts)
    return ("-" if score.rate is None else percent(score.rate), _interval(score), *counts)


def _interval(score: Score) -> str:
    if score.interval is None:
        return ""
    low, high = (percent(end).removesuffix("%") for end in score.interval)
    return f"{low}-{high}"


def _usage(usage: Usage, count: int) -> tuple[str, ...]:
    tokens = usage.tokens_in + usage.tokens_out
    each = f"{round(tokens / count):,}" if tokens and count else ""
    return duration(usage.p50_ms), duration(usage.p95_ms), each


def _table(
    heading: tuple[str, ...],
    items: Sequence[T],
    score_of: Callable[[T], Score],
    cells_of: Callable[[T], tuple[str, ...]],
) -> Iterator[str]:
    """Of too many rows, those with the most failures. Empty columns are left out."""
    if not items:
        return
    worst = sorted(range(len(items)), key=lambda at: -score_of(items[at]).failed)[:_ROWS]
    rows = [(*heading, "a failed run")]
    for item in (items[at] for at in sorted(worst)):
        name, *cells = cells_of(item)
        example = "".join(score_of(item).failed_runs[:1])
        rows.append((f"  {one_line(shortened(name, 400))}", *cells, one_line(example)))
    columns = [at for at in range(1, len(rows[0])) if any(row[at] for row in rows[1:])]
    widths = {at: max(len(row[at]) for row in rows) for at in columns}
    margin = max(len(row[0]) for row in rows if len(row[0]) <= _NAME)
    for row in rows:
        last = len(row) - 1
        cells = [row[at] if at == last else row[at].rjust(widths[at]) for at in columns]
        if len(row[0]) > margin:
            yield row[0]
        yield "  ".join([(row[0] if len(row[0]) <= margin else "").ljust(margin), *cells]).rstrip()
    if len(items) > _ROWS:
        yield f"  and {len(items) - _ROWS:,} more; --json has all"
