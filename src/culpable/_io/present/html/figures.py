"""The figures that a reader of the page can select, each with the runs behind it."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from culpable._io.present import highlight
from culpable._io.present.units import duration, percent, rates_of, reasons_of
from culpable._model import Json, Verdict
from culpable._model.record import Record
from culpable._model.scores import (
    CauseCount,
    Drift,
    EdgeScore,
    GuardCount,
    NodeScore,
    PathScore,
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


class Figure(NamedTuple):
    """One cause, drift, guard, edge, node or path in the page."""

    kind: str
    title: str
    record: Any
    groups: list[RunGroup]
    """The first run of the first group is the one that a click opens."""
    was: Any = None
    """The same figure in the baseline."""
    find: Callable[[Verdict], highlight.Sides | None] | None = None
    """Gives the payloads that show this figure in a run, where those around the cause would not."""

    def to_json(self, ids: dict[str, int]) -> Json:
        """Return the figure as the script reads it. Its runs are numbered in `ids`."""
        identity = [getattr(self.record, name) for name in _IDENTITY[self.kind]]
        if self.kind == "cause" and self.record.rule:
            identity.append(self.record.rule)
        was = {}
        if self.was:
            was = {name: _plain(s) for name, s in vars(self.was).items() if isinstance(s, Score)}
        groups = []
        for label, run_ids, is_baseline in self.groups:
            runs = [ids.setdefault(run_id, len(ids)) for run_id in run_ids]
            groups.append({"label": text(label), "runs": runs, "isBaseline": is_baseline})
        return {
            **_plain(self.record),
            "type": self.kind,
            "key": f"{self.kind}-{digest(identity)[:10]}",
            "title": text(self.title, 400),
            "was": was,
            "groups": groups,
        }


def text(value: str, limit: int = 120) -> str:
    """Users' text as the page holds it: bounded, and with nothing invisible in it."""
    spaced = _TYPOGRAPHIC_SPACE.sub(" ", value[: limit + 1])
    return shortened(one_line(spaced), limit)


def arrow(start: str, end: str | None) -> str:
    """A handoff as text, or just the agent if it went to no other."""
    if not end or end == start:
        return start
    return f"{start} → {end}"


def headline_of(scores: Scores) -> Json:
    """The agent or handoff that caused most failed runs, on all its fields and categories."""
    for causes in _by_place(scores.causes):
        if causes[0].kind != "unexplained":
            bases = {basis.name for cause in causes for basis in cause.bases}
            return {
                "title": text(_cause(causes[0]).title, 400),
                "count": sum(cause.count for cause in causes),
                "isLikely": bases == {"suspected"},
            }
    return None


def _by_place(causes: Sequence[CauseCount]) -> list[list[CauseCount]]:
    """The causes at each agent or handoff, the place with the most failed runs first."""
    places = defaultdict(list)
    for cause in causes:
        places[cause.kind, cause.agent or "", cause.consumer or ""].append(cause)
    in_order = [places[place] for place in sorted(places)]
    return sorted(in_order, key=lambda at_one_place: -sum(cause.count for cause in at_one_place))


def figures_of(
    scores: Scores, baseline: Scores | None, drift: Sequence[Drift]
) -> tuple[list[Figure], dict[str, int]]:
    """The figures, those that matter most first, and how many of each kind were left out."""
    old_edges, old_nodes, old_paths = {}, {}, {}
    if baseline:
        old_edges = {(edge.producer, edge.consumer): edge for edge in baseline.edges}
        old_nodes = {node.agent: node for node in baseline.nodes}
        old_paths = {path.place: path for path in baseline.paths}
    edges = sorted(scores.edges, key=lambda e: (-e.contract.failed - e.judged.failed, -e.handoffs))
    nodes = sorted(scores.nodes, key=lambda node: (-node.score.failed, -node.steps))
    paths = sorted(scores.paths, key=lambda path: (-path.score.failed, -path.runs))
    kinds = {
        "cause": [_cause(cause) for causes in _by_place(scores.causes) for cause in causes],
        "drift": [_drift(each, baseline) for each in drift],
        "guard": [_guard(guard) for guard in scores.guards],
        "edge": [_edge(edge, old_edges.get((edge.producer, edge.consumer))) for edge in edges],
        "node": [_node(node, old_nodes.get(node.agent)) for node in nodes],
        "path": [_path(path, old_paths.get(path.place)) for path in paths],
    }
    figures = [figure for kind in kinds for figure in kinds[kind][: _MOST[kind]]]
    figures.append(_overall(scores, baseline))
    left_out = {kind: len(kinds[kind][_MOST[kind] :]) for kind in kinds}
    return [each._replace(groups=[g for g in each.groups if g.ids]) for each in figures], left_out


@dataclass(frozen=True)
class _Overall(Record):
    score: Score
    usage: Usage


def _overall(scores: Scores, baseline: Scores | None) -> Figure:
    groups, was = _results(scores.overall, scores.usage), None
    if baseline:
        groups.append(_to_compare(baseline.overall))
        was = _Overall(baseline.overall, baseline.usage)
    return Figure("overall", "All runs", _Overall(scores.overall, scores.usage), groups, was)


def _cause(cause: CauseCount) -> Figure:
    groups = []
    has_several_reasons = cause.reasons and 1 < cause.reasons[0].count < cause.count
    if has_several_reasons:
        groups = [RunGroup(shortened(r.name, 50) or "No reason", r.runs) for r in cause.reasons[:3]]
    groups.append(RunGroup("Latest", cause.runs))
    groups += _shares("Missed by", cause.missed_by) + _shares("Suspect:", cause.suspects)
    groups += (RunGroup(f"Associated: {each.message}", each.runs) for each in cause.associations)
    return Figure("cause", arrow(cause.agent or cause.kind, cause.consumer), cause, groups)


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
        groups.append(_to_compare(next(usual, baseline.overall)))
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


def _edge(edge: EdgeScore, was: EdgeScore | None) -> Figure:
    contract, judged = edge.contract, edge.judged
    groups = [
        RunGroup("Broke the contract", contract.failed_runs),
        RunGroup("Judged poor", judged.failed_runs),
    ]
    if len(edge.fields) > 1:
        groups += _shares("Broke", edge.fields)
    groups.append(RunGroup("Kept the contract", contract.passed_runs))
    groups.append(RunGroup("Judged good", judged.passed_runs))
    groups.append(RunGroup("Unchecked", contract.unchecked_runs))
    if was:
        groups.append(_to_compare(was.contract))
    find = functools.partial(highlight.of_handoff, edge.producer, edge.consumer)
    return Figure("edge", arrow(edge.producer or "input", edge.consumer), edge, groups, was, find)


def _node(node: NodeScore, was: NodeScore | None) -> Figure:
    groups = _results(node.score, node.usage)
    if len(node.versions) > 1:
        groups += _shares("Version", node.versions)
    if was:
        groups.append(_to_compare(was.score))
    find = functools.partial(highlight.of_agent, node.agent)
    return Figure("node", node.agent, node, groups, was, find)


def _path(path: PathScore, was: PathScore | None) -> Figure:
    title = path.place.replace(" > ", " → ")
    return Figure("path", title, path, _results(path.score, path.usage), was)


def _results(score: Score, usage: Usage) -> list[RunGroup]:
    return [
        RunGroup("Failed", score.failed_runs),
        RunGroup("Passed", score.passed_runs),
        RunGroup("Unchecked", score.unchecked_runs),
        RunGroup("Slowest", usage.slowest_runs),
        RunGroup("Most tokens", usage.costliest_runs),
    ]


def _to_compare(score: Score) -> RunGroup:
    """Runs of the baseline to compare with: good ones, if it has any."""
    ids = dict.fromkeys((*score.passed_runs, *score.unchecked_runs, *score.failed_runs))
    return RunGroup("The baseline, to compare", list(ids)[:_FROM_BASELINE], is_baseline=True)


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
        case Drift():
            return {"said": rates_of(record)}
    return {}


def _plain(value: Any) -> Json:
    """A record without its run ids, which the groups hold, and without what is too long."""
    if isinstance(value, str):
        return text(value)
    if isinstance(value, tuple):
        return [_plain(item) for item in value[:_SHARES]]
    if not isinstance(value, Record):
        return value
    fields = {}
    for name, field in vars(value).items():
        holds_ids = name.endswith("runs") and isinstance(field, tuple)
        if name in _SENTENCES and field:
            fields[name] = text(field, 400)
        elif name != "value" and not holds_ids:
            fields[name] = _plain(field)
    return fields | _worded(value)
