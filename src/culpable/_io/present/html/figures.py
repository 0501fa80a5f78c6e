"""The figures that a reader of the page can select, each with the runs behind it."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from culpable._io.present import highlight
from culpable._io.present.reasons import reasons_of
from culpable._io.present.units import duration, percent
from culpable._model import Json, Verdict
from culpable._model.record import Record
from culpable._model.scores import (
    CauseCount,
    Drift,
    EdgeScore,
    GuardCount,
    Score,
    Scores,
    Share,
    Usage,
)
from culpable._model.text import one_line, shortened
from culpable._model.values.paths import digest

_MOST = {"cause": 100, "drift": 100, "guard": 100, "edge": 400, "node": 200, "path": 100}
_SHARES = 6
_SENTENCES = ("reason", "message", "rule")
_FROM_BASELINE = 2
_TYPOGRAPHIC_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")
_IDENTITY = {
    "cause": ("kind", "agent", "consumer", "category", "field"),
    "drift": ("kind", "place", "field", "value", "message"),
    "guard": ("kind", "agent", "rule"),
    "edge": ("producer", "consumer"),
    "node": ("agent",),
    "path": ("agents", "repeated"),
    "overall": (),
}
"""The fields that make a figure the same one in a report that is built again."""


class RunKey(NamedTuple):
    """A run in the page. The baseline may have another of the same id."""

    id: str
    is_baseline: bool = False


class RunGroup(NamedTuple):
    """Some runs that show a figure, under a label such as `Failed`."""

    label: str
    ids: Sequence[str]
    is_baseline: bool = False

    def runs(self) -> list[RunKey]:
        return [RunKey(each, self.is_baseline) for each in self.ids]


@dataclass(frozen=True)
class Figure:
    """One cause, drift, guard, edge, node or path in the page."""

    kind: str
    title: str
    record: Any
    groups: list[RunGroup]
    """The first run of the first group is the one that a click opens."""
    was: Any = None
    """The same figure in the baseline."""
    find: Callable[[Verdict], highlight.Sides | None] = lambda verdict: None
    """The payloads that show this figure in a run, where those around the cause would not."""

    def to_json(self, number_of: Callable[[str], int]) -> Json:
        identity = [getattr(self.record, name) for name in _IDENTITY[self.kind]]
        if self.kind == "cause" and self.record.rule:
            identity.append(self.record.rule)
        was = vars(self.was).items() if self.was else ()
        return {
            **_plain(self.record),
            "type": self.kind,
            "key": f"{self.kind}-{digest(identity)[:10]}",
            "title": text(self.title, 400),
            "was": {name: _plain(each) for name, each in was if isinstance(each, Score)},
            "groups": [
                {"label": text(label), "runs": list(map(number_of, ids)), "isBaseline": is_baseline}
                for label, ids, is_baseline in self.groups
                if ids
            ],
        }


def text(value: str, limit: int = 120) -> str:
    """Users' text as the page holds it: bounded, and with nothing invisible in it."""
    spaced = _TYPOGRAPHIC_SPACE.sub(" ", value[: limit + 1])
    return shortened(one_line(spaced), limit)


def place_of(kind: str, agent: str | None, consumer: str | None) -> str:
    return _arrow(agent or kind, consumer)


def headline_of(scores: Scores) -> Json:
    """The agent or handoff that caused most failed runs, on all its fields and categories."""
    for cause, count in _by_place(scores.causes):
        if cause.kind != "unexplained":
            title = place_of(cause.kind, cause.agent, cause.consumer)
            alike = [c for c in scores.causes if (c.kind, c.place) == (cause.kind, cause.place)]
            bases = {basis.name for each in alike for basis in each.bases}
            return {"title": text(title, 400), "count": count, "isLikely": bases == {"suspected"}}
    return None


def _by_place(causes: Sequence[CauseCount]) -> list[tuple[CauseCount, int]]:
    """Each cause with the count of all at its place, the highest first."""
    counts: Counter[tuple[str, ...]] = Counter()
    places = [(cause.kind, cause.agent or "", cause.consumer or "") for cause in causes]
    for place, cause in zip(places, causes, strict=True):
        counts[place] += cause.count
    order = sorted(range(len(causes)), key=lambda at: (-counts[places[at]], places[at]))
    return [(causes[at], counts[places[at]]) for at in order]


def figures_of(
    scores: Scores, baseline: Scores | None, drift: Sequence[Drift]
) -> tuple[list[Figure], dict[str, int]]:
    """The figures, those that matter most first, and how many of each kind were left out."""
    kinds = {
        "cause": [_cause(cause) for cause, _ in _by_place(scores.causes)],
        "drift": [_drift(each, baseline) for each in drift],
        "guard": [_guard(each) for each in scores.guards],
        "edge": list(_edges(scores, baseline)),
        "node": list(_nodes(scores, baseline)),
        "path": list(_paths(scores, baseline)),
    }
    groups = _results(scores.overall) + _extremes(scores.usage)
    was = _Overall(baseline.overall, baseline.usage) if baseline else None
    now = _Overall(scores.overall, scores.usage)
    overall = Figure("overall", "All runs", now, groups + _earlier(was.score if was else None), was)
    figures = [figure for kind, found in kinds.items() for figure in found[: _MOST[kind]]]
    left_out = {kind: max(0, len(found) - _MOST[kind]) for kind, found in kinds.items()}
    return [*figures, overall], left_out


@dataclass(frozen=True)
class _Overall(Record):
    score: Score
    usage: Usage


def _cause(cause: CauseCount) -> Figure:
    is_mixed = cause.reasons and 1 < cause.reasons[0].count < cause.count
    reasons = cause.reasons[:3] if is_mixed else ()
    groups = [RunGroup(shortened(each.name, 50) or "No reason", each.runs) for each in reasons]
    groups.append(RunGroup("Latest", cause.runs))
    groups += _shares("Missed by", cause.missed_by) + _shares("Suspect:", cause.suspects)
    groups += (RunGroup(f"Associated: {each.message}", each.runs) for each in cause.associations)
    return Figure("cause", place_of(cause.kind, cause.agent, cause.consumer), cause, groups)


def _drift(drift: Drift, baseline: Scores | None) -> Figure:
    def find(verdict: Verdict) -> highlight.Sides | None:
        if drift.field is None or drift.kind in ("route", "cause"):
            return None
        note = "" if drift.kind == "vanished_value" else drift.message
        return highlight.of_field(drift.agent, drift.field, drift.value, note, verdict)

    title = drift.place.replace(" -> ", " → ").replace(" > ", " → ")
    groups = [RunGroup("Now", drift.runs), RunGroup("In the baseline", drift.baseline_runs, True)]
    if baseline and not drift.baseline_runs:
        usual = (node.score for node in baseline.nodes if node.agent == drift.agent)
        groups += _earlier(next(usual, baseline.overall))
    return Figure("drift", title, drift, groups, find=find)


def _guard(guard: GuardCount) -> Figure:
    def find(verdict: Verdict) -> highlight.Sides | None:
        for check in verdict.checks:
            index = check.consumer_step if guard.kind == "blocked" else check.step
            is_the_rule = check.name == guard.rule and check.status != "pass"
            if is_the_rule and index is not None and verdict.run.steps[index].label == guard.agent:
                return highlight.of_step(index, verdict)
        return None

    title = f"{guard.agent} {guard.kind} by {guard.rule}"
    return Figure("guard", title, guard, [RunGroup("Latest", guard.runs)], find=find)


def _edges(scores: Scores, baseline: Scores | None) -> Iterator[Figure]:
    before = {}
    if baseline:
        before = {(edge.producer, edge.consumer): edge for edge in baseline.edges}
    for edge in sorted(
        scores.edges, key=lambda e: (-e.contract.failed - e.judged.failed, -e.handoffs)
    ):
        ends = edge.producer, edge.consumer
        find = functools.partial(highlight.of_handoff, *ends)
        title = _arrow(edge.producer or "input", edge.consumer)
        was = before.get(ends)
        groups = _handoffs(edge) + _earlier(was.contract if was else None)
        yield Figure("edge", title, edge, groups, was, find)


def _handoffs(edge: EdgeScore) -> list[RunGroup]:
    contract, judged = edge.contract, edge.judged
    return [
        RunGroup("Broke the contract", contract.failed_runs),
        RunGroup("Judged poor", judged.failed_runs),
        *(_shares("Broke", edge.fields) if len(edge.fields) > 1 else []),
        RunGroup("Kept the contract", contract.passed_runs),
        RunGroup("Judged good", judged.passed_runs),
        RunGroup("Unchecked", contract.unchecked_runs),
    ]


def _nodes(scores: Scores, baseline: Scores | None) -> Iterator[Figure]:
    before = {}
    if baseline:
        before = {node.agent: node for node in baseline.nodes}
    for node in sorted(scores.nodes, key=lambda node: (-node.score.failed, -node.steps)):
        groups = _results(node.score) + _extremes(node.usage)
        groups += _shares("Version", node.versions) if len(node.versions) > 1 else []
        find = functools.partial(highlight.of_agent, node.agent)
        was = before.get(node.agent)
        groups += _earlier(was.score if was else None)
        yield Figure("node", node.agent, node, groups, was, find)


def _paths(scores: Scores, baseline: Scores | None) -> Iterator[Figure]:
    before = {}
    if baseline:
        before = {path.place: path for path in baseline.paths}
    for path in sorted(scores.paths, key=lambda path: (-path.score.failed, -path.runs)):
        groups = _results(path.score) + _extremes(path.usage)
        yield Figure("path", path.place.replace(" > ", " → "), path, groups, before.get(path.place))


def _arrow(start: str, end: str | None) -> str:
    if not end or end == start:
        return start
    return f"{start} → {end}"


def _results(score: Score) -> list[RunGroup]:
    return [
        RunGroup("Failed", score.failed_runs),
        RunGroup("Passed", score.passed_runs),
        RunGroup("Unchecked", score.unchecked_runs),
    ]


def _earlier(score: Score | None) -> list[RunGroup]:
    """Runs of the baseline to compare with: good ones, if it has any."""
    ids = (*score.passed_runs, *score.unchecked_runs, *score.failed_runs) if score else ()
    return [RunGroup("The baseline, to compare", list(dict.fromkeys(ids))[:_FROM_BASELINE], True)]


def _extremes(usage: Usage) -> list[RunGroup]:
    return [RunGroup("Slowest", usage.slowest_runs), RunGroup("Most tokens", usage.costliest_runs)]


def _shares(label: str, shares: Sequence[Share]) -> list[RunGroup]:
    return [RunGroup(f"{label} {share.name}", share.runs) for share in shares[:_SHARES]]


def _worded(record: Record) -> dict[str, Json]:
    """A record's rates and times as `score` prints them. A script would round them otherwise."""
    match record:
        case Score(rate=float(rate), interval=(low, high), at_most=at_most):
            said = percent(rate) if at_most is None else f"≤{percent(at_most)}"
            return {"said": said, "range": f"{percent(low)} to {percent(high)}"}
        case Usage():
            return {"p50": duration(record.p50_ms), "p95": duration(record.p95_ms)}
        case CauseCount():
            reasons = [text(each, 500) for each in reasons_of(record, 400)]
            return {"said": percent(record.share), "reasons": reasons}
        case Drift(before=before, after=after):
            return {"said": [percent(count / max(total, 1)) for count, total in (before, after)]}
    return {}


def _plain(value: Any) -> Json:
    """A record without its run ids, which the groups hold, and without what is too long."""
    if isinstance(value, Record):
        return {
            name: text(each, 400) if name in _SENTENCES and each else _plain(each)
            for name, each in vars(value).items()
            if name != "value" and not (name.endswith("runs") and isinstance(each, tuple))
        } | _worded(value)
    if isinstance(value, tuple):
        return [_plain(each) for each in value[:_SHARES]]
    return text(value) if isinstance(value, str) else value
