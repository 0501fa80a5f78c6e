"""A scorecard, drawn for a terminal."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from rich.console import Group, RenderableType

from culpable._io.present.reasons import reasons_of
from culpable._io.present.terminal.console import (
    Blocks,
    column,
    indented,
    literal,
    more_than,
    table,
)
from culpable._io.present.units import duration, percent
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


def scorecard_view(
    scores: Scores, drift: Sequence[Drift] = (), notes: Mapping[str, str] | None = None
) -> Blocks:
    """The causes and the drift, which say what to fix, and then the tables of scores.

    `notes` has a line to add under a cause, by its fingerprint.
    """
    yield literal(_headline(scores))
    sections = (
        _causes(scores, notes or {}),
        _drift(drift),
        _guards(scores),
        _nodes(scores),
        *_edges(scores),
        _paths(scores),
    )
    for section in map(list, sections):
        if section:
            yield from ("", *section)


def groups_view(key: str, groups: Sequence[GroupScore]) -> Blocks:
    """A row for each value of a key. Of too many, it keeps those with the most failures."""
    worst = sorted(range(len(groups)), key=lambda at: -groups[at].failed)[:_ROWS]
    rows: list[list[RenderableType]] = []
    for at in sorted(worst):
        group = groups[at]
        name = "(not set)" if group.value is None else group.value
        rate = "-" if group.rate is None else percent(group.rate)
        interval = _interval(group)
        if group.failed and group.unchecked and not group.passed:
            rate, interval = f"<={percent(group.unchecked / group.runs)}", ""
        counts = [f"{count:,}" for count in (group.passed, group.failed, group.unchecked)]
        cause = ""
        if group.causes:
            cause = f"{shortened(group.causes[0].name, 100)} ({group.causes[0].count:,})"
        rows.append([indented(literal(name)), rate, interval, *counts, cause])
    figures = [column(heading, right=True) for heading in _SCORE]
    heading = one_line(f"BY {shortened(key, _NAME)}")
    yield table([column(heading, widest=_NAME), *figures, column("commonest cause")], rows)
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


def _causes(scores: Scores, notes: Mapping[str, str]) -> Blocks:
    rows = [
        (f"{cause.count:,}", percent(cause.share), Group(*map(literal, _about(cause, notes))))
        for cause in scores.causes[:_CAUSES]
    ]
    if rows:
        yield literal("CAUSES", "dim")
        yield indented(table([column(right=True), column(right=True), column()], rows))
    if rest := scores.causes[_CAUSES:]:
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
    yield _see(cause.reasons[0].runs if cause.reasons else cause.runs)
    yield f"fingerprint {cause.fingerprint}"
    if cause.associations:
        yield "associated with these failures, which does not prove a cause:"
    for each in cause.associations:
        yield f"  {each}"
        if each.runs:
            yield f"    {_see(each.runs)}"


def _see(runs: Sequence[str], label: str = "see") -> str:
    return f"{label} {' '.join(runs[:2])}"


def _listed(shares: Sequence[Share]) -> str:
    return ", ".join(f"{each.name} ({each.count:,})" for each in shares[:4])


def _drift(drift: Sequence[Drift]) -> Blocks:
    if drift:
        yield literal("DRIFT", "dim")
    for each in drift[:_ROWS]:
        before, after = (percent(count / total) for count, total in (each.before, each.after))
        counts = f"{before} -> {after} ({each.after[0]:,} of {counted(each.after[1], 'run')})"
        see = _see(each.runs) if each.runs else _see(each.baseline_runs, "in the baseline, see")
        note = "" if each.alarm else " (no alarm)"
        yield literal(f"  {shortened(each.place, 200)}: {each.message}{note}")
        yield literal(f"      {counts}, {see}")
    yield from more_than(_ROWS, drift)


def _guards(scores: Scores) -> Blocks:
    rows = []
    for each in scores.guards[:_ROWS]:
        what = literal(shortened(f"{each.agent} {each.kind} by {each.rule}", 400))
        rows.append((f"{each.count:,}", what, literal(_see(each.runs))))
    if rows:
        yield literal("BLOCKED AND RETRIED", "dim")
        yield indented(table([column(right=True), column(), column()], rows))
        yield from more_than(_ROWS, scores.guards)


def _nodes(scores: Scores) -> Blocks:
    return _table(
        ("NODES", *_SCORE, *_USAGE),
        scores.nodes,
        lambda node: node.score,
        lambda node: (node.agent, *_score(node.score), *_usage(node.usage, node.steps)),
    )


def _edges(scores: Scores) -> tuple[Blocks, Blocks]:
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


def _paths(scores: Scores) -> Blocks:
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


def _interval(score: Score | GroupScore) -> str:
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
) -> Blocks:
    """A table without its empty columns. Of too many rows, it keeps those that fail most."""
    if not items:
        return
    worst = sorted(range(len(items)), key=lambda at: -score_of(items[at]).failed)[:_ROWS]
    rows = [
        (*cells_of(items[at]), "".join(score_of(items[at]).failed_runs[:1])) for at in sorted(worst)
    ]
    filled = [at for at in range(1, len(rows[0])) if any(row[at] for row in rows)]
    columns = [column(heading[0], widest=_NAME)]
    columns += [
        column(heading[at], right=True) if at < len(heading) else column("a failed run")
        for at in filled
    ]
    names = (indented(literal(shortened(row[0], 400))) for row in rows)
    cells = ([row[at] for at in filled] for row in rows)
    yield table(columns, ([name, *rest] for name, rest in zip(names, cells, strict=True)))
    yield from more_than(_ROWS, items)
