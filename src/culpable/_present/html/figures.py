"""The figures that a reader of the page can select, each with the runs behind it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from culpable._model import Json, Verdict
from culpable._model.record import Record
from culpable._model.scores import CauseCount, Drift, EdgeScore, Score, Scores, Share, Usage
from culpable._present import highlight
from culpable._text import one_line, shortened

_MOST = {"cause": 100, "drift": 100, "edge": 400, "node": 200, "path": 100}
_SHARES = 6


class RunGroup(NamedTuple):
    """Some runs that show a figure, under a label such as `Failed`."""

    label: str
    ids: Sequence[str]


@dataclass(frozen=True)
class Figure:
    """One cause, drift, edge, node or path in the page."""

    kind: str
    title: str
    record: Any
    groups: list[RunGroup]
    """The first run of the first group is the one that a click opens."""
    was: Any = None
    """The same figure in the baseline."""
    find: Callable[[Verdict], highlight.Sides | None] = lambda verdict: None
    """The payloads that show this figure in a run, where those around the cause would not."""

    def to_json(self, place_of: Callable[[str], int]) -> Json:
        return {
            **_plain(self.record),
            "type": self.kind,
            "title": text(self.title, 400),
            "was": _rates(self.was),
            "groups": [
                {"label": text(label), "runs": list(map(place_of, ids))}
                for label, ids in self.groups
                if ids
            ],
        }


def text(value: str, limit: int = 120) -> str:
    """Users' text as the page holds it: bounded, and with nothing invisible in it."""
    return shortened(one_line(value[: limit + 1]), limit)


def figures_of(
    scores: Scores, baseline: Scores | None, drift: Sequence[Drift]
) -> tuple[list[Figure], dict[str, int]]:
    """The figures, those that matter most first, and how many of each kind were left out."""
    kinds = {
        "cause": [_cause(cause) for cause in scores.causes],
        "drift": list(map(_drift, drift)),
        "edge": list(_edges(scores, baseline)),
        "node": list(_nodes(scores, baseline)),
        "path": list(_paths(scores, baseline)),
    }
    groups = _results(scores.overall) + _extremes(scores.usage)
    overall = Figure("overall", "All runs", _Overall(scores.overall, scores.usage), groups)
    figures = [figure for kind, found in kinds.items() for figure in found[: _MOST[kind]]]
    left_out = {kind: max(0, len(found) - _MOST[kind]) for kind, found in kinds.items()}
    return [*figures, overall], left_out


@dataclass(frozen=True)
class _Overall(Record):
    score: Score
    usage: Usage


def _cause(cause: CauseCount) -> Figure:
    groups = [RunGroup("Latest", cause.runs)]
    groups += _shares("Missed by", cause.missed_by) + _shares("Suspect:", cause.suspects)
    groups += (RunGroup(f"Associated: {each.message}", each.runs) for each in cause.associations)
    title = _arrow(cause.agent or cause.kind, cause.consumer)
    return Figure("cause", title, cause, groups)


def _drift(drift: Drift) -> Figure:
    def find(verdict: Verdict) -> highlight.Sides | None:
        if drift.field is None or drift.kind in ("route", "cause"):
            return None
        note = "" if drift.kind == "vanished_value" else drift.message
        return highlight.of_field(drift.agent, drift.field, drift.value, note, verdict)

    title = drift.place.replace(" -> ", " → ").replace(" > ", " → ")
    groups = [RunGroup("Now", drift.runs), RunGroup("In the baseline", drift.baseline_runs)]
    return Figure("drift", title, drift, groups, find=find)


def _edges(scores: Scores, baseline: Scores | None) -> Iterator[Figure]:
    before = {(edge.producer, edge.consumer): edge for edge in (baseline.edges if baseline else ())}
    for edge in sorted(
        scores.edges, key=lambda e: (-e.contract.failed - e.judged.failed, -e.handoffs)
    ):
        ends = edge.producer, edge.consumer
        find = functools.partial(highlight.of_handoff, *ends)
        title = _arrow(edge.producer or "input", edge.consumer)
        yield Figure("edge", title, edge, _handoffs(edge), before.get(ends), find)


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
    before = {node.agent: node for node in (baseline.nodes if baseline else ())}
    for node in sorted(scores.nodes, key=lambda node: (-node.score.failed, -node.steps)):
        groups = _results(node.score) + _extremes(node.usage)
        groups += _shares("Version", node.versions) if len(node.versions) > 1 else []
        find = functools.partial(highlight.of_agent, node.agent)
        yield Figure("node", node.agent, node, groups, before.get(node.agent), find)


def _paths(scores: Scores, baseline: Scores | None) -> Iterator[Figure]:
    before = {path.place: path for path in (baseline.paths if baseline else ())}
    for path in sorted(scores.paths, key=lambda path: (-path.score.failed, -path.runs)):
        groups = _results(path.score) + _extremes(path.usage)
        yield Figure("path", path.place.replace(" > ", " → "), path, groups, before.get(path.place))


def _arrow(start: str, end: str | None) -> str:
    return f"{start} → {end}" if end else start


def _results(score: Score) -> list[RunGroup]:
    return [
        RunGroup("Failed", score.failed_runs),
        RunGroup("Passed", score.passed_runs),
        RunGroup("Unchecked", score.unchecked_runs),
    ]


def _extremes(usage: Usage) -> list[RunGroup]:
    return [RunGroup("Slowest", usage.slowest_runs), RunGroup("Most tokens", usage.costliest_runs)]


def _shares(label: str, shares: Sequence[Share]) -> list[RunGroup]:
    return [RunGroup(f"{label} {share.name}", share.runs) for share in shares[:_SHARES]]


def _rates(record: Any) -> dict[str, float | None]:
    fields = vars(record).items() if record else ()
    return {name: value.rate for name, value in fields if isinstance(value, Score)}


def _plain(value: Any) -> Json:
    """A record without its run ids, which the groups hold, and without what is too long."""
    if isinstance(value, Record):
        return {
            name: text(each, 400) if name in ("reason", "message") else _plain(each)
            for name, each in vars(value).items()
            if name != "value" and not (name.endswith("runs") and isinstance(each, tuple))
        }
    if isinstance(value, tuple):
        return [_plain(each) for each in value[:_SHARES]]
    return text(value) if isinstance(value, str) else value
