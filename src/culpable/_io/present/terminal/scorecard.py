"""A scorecard, drawn for a terminal."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple, TypeVar

from rich.table import Column, Table

from culpable._io.present.terminal.console import (
    Blocks,
    Cell,
    indented,
    literal,
    more_than,
    section,
    table,
)
from culpable._io.present.units import duration, percent, rates_of, reasons_of, see
from culpable._model.scores import CauseCount, Drift, GroupScore, Score, Scores, Share, Usage
from culpable._model.text import counted, one_line, shortened

T = TypeVar("T")

_WHAT_TO_ADD = (
    "have a judge read them with `culpable diagnose --judge`, "
    "add contracts, checks or an outcome, or pass --agents. "
    "`culpable suggest` writes contracts and checks from these runs."
)
_IF_PENDING = (
    "pending runs are waiting for their judge. If the process that made them has ended, "
    "`culpable diagnose` with --judge and --record gives them their verdicts."
)
_ROWS = 20
_CAUSES = 10
_NAME = 72
_SCORE = ("score", "95%", "pass", "fail", "unchecked")
_USAGE = ("p50", "p95", "tokens each")


class _Row(NamedTuple):
    """A row in a table of scores."""

    name: str
    score: Score
    usage: Sequence[str] = ("", "", "")


def scorecard_view(
    scores: Scores, drift: Sequence[Drift] = (), notes: Mapping[str, str] | None = None
) -> Blocks:
    """The causes and the drift, which say what to fix, and then the tables of scores.

    `notes` has a line to add under a cause, by its fingerprint.
    """
    yield literal(_headline(scores))
    if scores.causes:
        yield from ("", *_causes(scores.causes, notes or {}))
    if drift:
        yield from ("", *_drift(drift))
    if scores.guards:
        yield from ("", *_guards(scores))
    nodes = [_Row(n.agent, n.score, _usage(n.usage, n.steps)) for n in scores.nodes]
    contracts = [_Row(edge.place, edge.contract) for edge in scores.edges]
    judged = [
        _Row(edge.place, edge.judged) for edge in scores.edges if edge.judged.rate is not None
    ]
    paths = [_Row(p.place, p.score, _usage(p.usage, p.runs)) for p in scores.paths]
    tables = {"NODES": nodes, "EDGES, contract": contracts, "EDGES, judged": judged, "PATHS": paths}
    for heading, rows in tables.items():
        if rows:
            yield from ("", _table(heading, rows), *more_than(_ROWS, rows))
    if any(path.repeated for path in scores.paths):
        yield "  * ran more than once"


def groups_view(key: str, groups: Sequence[GroupScore]) -> Blocks:
    """A row for each value of a key. Of too many, it keeps those with the most failures."""
    rows: list[Sequence[Cell]] = []
    for group in _worst(groups, lambda group: group.failed):
        name = "(not set)" if group.value is None else group.value
        cause = ""
        if group.causes:
            cause = f"{shortened(group.causes[0].name, 100)} ({group.causes[0].count:,})"
        rows.append((indented(literal(name)), *_score(group, group.runs), cause))
    names = Column(one_line(f"BY {shortened(key, _NAME)}"), max_width=_NAME)
    figures = [Column(heading, justify="right") for heading in _SCORE]
    yield table(rows, names, *figures, Column("commonest cause"))
    yield from more_than(_ROWS, groups)


def _headline(scores: Scores) -> str:
    score = scores.overall
    rest = {s: n for s, n in scores.statuses.items() if s in ("unchecked", "paused", "pending")}
    counts = {"passed": score.passed, "failed": score.failed, **rest}
    told = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    line = f"{counted(scores.runs, 'run')}: {told}."
    if score.rate is None and scores.statuses.get("pending"):
        return f"{line} Nothing to score yet: {_IF_PENDING}"
    if score.rate is None and scores.statuses.get("paused") == scores.runs > 0:
        return f"{line} Nothing to score until a run has been resumed."
    if score.rate is None:
        return f"{line} Nothing to score: {_WHAT_TO_ADD}"
    if score.at_most is not None:
        return f"{line} No run passed a check, so the score is at most {percent(score.at_most)}."
    return f"{line} Score {percent(score.rate)} (95% interval {_interval(score)})."


def _causes(causes: Sequence[CauseCount], notes: Mapping[str, str]) -> Blocks:
    shown, rest = causes[:_CAUSES], causes[_CAUSES:]
    rows = [(f"{c.count:,}", percent(c.share), list(_about(c, notes))) for c in shown]
    yield from section("CAUSES", rows, figures=2)
    if rest:
        runs = counted(sum(cause.count for cause in rest), "run")
        yield literal(f"  and {counted(len(rest), 'more cause')} in {runs}; --json has all")


def _about(cause: CauseCount, notes: Mapping[str, str]) -> Iterator[str]:
    what = " in ".join(filter(None, (cause.category, cause.field)))
    if cause.rule:
        yield f'{cause.place}, rule "{shortened(cause.rule, 400)}": {counted(cause.count, "run")}'
    elif what:
        yield f"{cause.place}: {what}"
    else:
        yield cause.place
    yield from reasons_of(cause, 160)
    if cause.fingerprint in notes:
        yield notes[cause.fingerprint]
    if cause.missed_by:
        yield f"missed by {_listed(cause.missed_by)}"
    if cause.suspects:
        yield f"first suspect: {_listed(cause.suspects)}"
    yield see(cause.reasons[0].runs if cause.reasons else cause.runs)
    yield f"fingerprint {cause.fingerprint}"
    if cause.associations:
        yield "associated with these failures, which does not prove a cause:"
    for each in cause.associations:
        yield f"  {each}"
        if each.runs:
            yield f"    {see(each.runs)}"


def _listed(shares: Sequence[Share]) -> str:
    return ", ".join(f"{each.name} ({each.count:,})" for each in shares[:4])


def _drift(drift: Sequence[Drift]) -> Blocks:
    yield literal("DRIFT", "dim")
    for change in drift[:_ROWS]:
        line = f"  {shortened(change.place, 200)}: {change.message}"
        if not change.alarm:
            line += " (no alarm)"
        yield literal(line)
        before, after = rates_of(change)
        counts = f"{change.after[0]:,} of {counted(change.after[1], 'run')}"
        where = see(change.runs)
        if not change.runs:
            where = f"in the baseline, {see(change.baseline_runs)}"
        yield literal(f"      {before} -> {after} ({counts}), {where}")
    yield from more_than(_ROWS, drift)


def _guards(scores: Scores) -> Blocks:
    rows = []
    for guard in scores.guards[:_ROWS]:
        what = shortened(f"{guard.agent} {guard.kind} by {guard.rule}", 400)
        rows.append((f"{guard.count:,}", what, see(guard.runs)))
    return *section("BLOCKED AND RETRIED", rows), *more_than(_ROWS, scores.guards)


def _table(heading: str, rows: Sequence[_Row]) -> Table:
    """A table of scores without its empty columns. Of too many rows, it keeps the worst."""
    columns = [Column(heading, max_width=_NAME)]
    columns += [Column(figure, justify="right") for figure in (*_SCORE, *_USAGE)]
    columns.append(Column("a failed run"))
    cells: list[Sequence[Cell]] = []
    for name, score, usage in _worst(rows, lambda row: row.score.failed):
        figures = _score(score, score.failed + score.unchecked)
        failed_run = "".join(score.failed_runs[:1])
        cells.append((indented(literal(shortened(name, 400))), *figures, *usage, failed_run))
    is_filled = [any(column) for column in zip(*cells, strict=True)]
    return table([list(compress(row, is_filled)) for row in cells], *compress(columns, is_filled))


def _worst(items: Sequence[T], failures: Callable[[T], int]) -> list[T]:
    """The items with the most failures, in the order that they came in."""
    worst = heapq.nlargest(_ROWS, range(len(items)), key=lambda at: failures(items[at]))
    return [items[at] for at in sorted(worst)]


def _score(score: Score | GroupScore, total: int) -> tuple[str, ...]:
    """The cells under `_SCORE`. If no check passed, the unchecked share of `total` is a bound."""
    counts = [f"{count:,}" for count in (score.passed, score.failed, score.unchecked)]
    if score.rate is None:
        return "-", "", *counts
    if score.unchecked and not score.passed:
        return f"<={percent(score.unchecked / total)}", "", *counts
    return percent(score.rate), _interval(score), *counts


def _interval(score: Score | GroupScore) -> str:
    if score.interval is None:
        return ""
    low, high = (percent(end).removesuffix("%") for end in score.interval)
    return f"{low}-{high}"


def _usage(usage: Usage, count: int) -> tuple[str, ...]:
    tokens = usage.tokens_in + usage.tokens_out
    each = f"{round(tokens / count):,}" if tokens and count else ""
    return duration(usage.p50_ms), duration(usage.p95_ms), each
