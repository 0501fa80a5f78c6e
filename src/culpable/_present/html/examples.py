"""The runs that a page carries: a few for each figure, within a fixed size."""

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from culpable._graph.episode import ANSWER, INPUT, episode_of
from culpable._graph.prebuilt_agents import Workers
from culpable._graph.traverse import path_from, reached_from
from culpable._model import Cause, Json, Run, Verdict
from culpable._present import highlight
from culpable._present.html.figures import Figure, text
from culpable._present.payload import lines_of
from culpable._present.step_rows import facts_of, rows_of
from culpable._present.units import duration, moment

_MOST_RUNS = 1000
_MOST_STEPS = 120
_LISTED = 8
_ROOM = 5000
_LEAST_ROOM = 500


class Examples(NamedTuple):
    """The runs in a page, and what else the page learns from them."""

    runs: dict[str, str]
    """JSON text by id."""
    names: Counter[str]
    control: set[tuple[str | None, str]]
    """Who calls or routes to whom, from `None` at the start. A scorecard has only handoffs."""


def ranked_ids(figures: Sequence[Figure]) -> dict[str, int]:
    """Run ids and their rank. Every figure gets its first run before any gets a second."""
    cited = [
        (number + 2 * place, order, run_id)
        for order, figure in enumerate(figures)
        for number, group in enumerate(group for group in figure.groups if group.ids)
        for place, run_id in enumerate(group.ids)
    ]
    ids = list(dict.fromkeys(run_id for *_, run_id in sorted(cited)))
    return {run_id: rank for rank, run_id in enumerate(ids[:_MOST_RUNS])}


def examples_of(verdicts: Iterable[Verdict], figures: Sequence[Figure], budget: int) -> Examples:
    """The runs that figures cite, as many as fit in `budget` bytes."""
    ranks = ranked_ids(figures)
    share = budget // max(len(ranks), 1)
    citing: dict[str, dict[int, Figure]] = defaultdict(dict)
    for number, figure in enumerate(figures):
        for group in figure.groups:
            for run_id in group.ids:
                citing[run_id][number] = figure
    kept = Examples({}, Counter(), set())
    least_wanted: list[tuple[int, int, str]] = []
    for verdict in verdicts:
        run = verdict.run
        if (rank := ranks.pop(run.id, None)) is None:
            continue
        kept.names[run.name] += 1
        kept.control.update(_control(run))
        kept.runs[run.id] = script_safe(_Example(verdict, share).to_json(citing[run.id]))
        heapq.heappush(least_wanted, (-rank, size := len(kept.runs[run.id].encode()), run.id))
        budget -= size
        while budget < 0 and least_wanted:
            _, size, dropped = heapq.heappop(least_wanted)
            del kept.runs[dropped]
            budget += size
    return kept


def script_safe(data: Json) -> str:
    """JSON that cannot end the `script` element that holds it."""
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _control(run: Run) -> Iterator[tuple[str | None, str]]:
    fed = {edge.target for edge in run.edges}
    workers = Workers(run)
    for step in run.steps:
        if step.index in workers.plumbing:
            continue
        earlier = [run.steps[index] for index in step.after]
        if step.parent is not None and not any(each.parent == step.parent for each in earlier):
            yield workers.name(step.parent), step.label
        elif not earlier and step.index not in fed:
            yield None, step.label
        for each in earlier:
            if each.goto or step.index not in fed:
                yield workers.name(each.index), step.label


class _Example:
    def __init__(self, verdict: Verdict, share: int) -> None:
        self._verdict = verdict
        self._share = share
        self._payloads: dict[Json, int] = {}

    def to_json(self, citing: dict[int, Figure]) -> Json:
        verdict, run, cause = self._verdict, self._verdict.run, self._verdict.cause
        ends = highlight.Side(None, "input"), highlight.Side(None, "output")
        opening = highlight.of_cause(cause, verdict) if cause else ends
        views = {number: found for number, f in citing.items() if (found := f.find(verdict))}
        path = _path(cause, run) if cause else []
        keep = [*path, *(side.step for sides in (opening, *views.values()) for side in sides)]
        rows = rows_of(verdict, _MOST_STEPS, frozenset(i for i in keep if i is not None))
        room = min(max(self._share // (2 * len(rows) + 1), _LEAST_ROOM), _ROOM)
        checks: dict[int | None, list[Json]] = defaultdict(list)
        for check in sorted(verdict.checks, key=lambda check: check.status == "pass"):
            for index in {check.step, check.consumer_step} - {None}:
                checks[index].append([check.status, text(check.name), text(check.reason, 300)])
        return {
            "name": text(run.name),
            "status": verdict.status,
            "facts": _facts(run),
            "symptom": text(verdict.symptom or "", 400),
            "findings": [
                *([_finding("cause", cause)] if cause else []),
                *(_finding("secondary", each) for each in verdict.secondary[:_LISTED]),
                *(_finding("bystander", each) for each in verdict.bystanders[:_LISTED]),
            ],
            "gaps": [text(str(gap), 300) for gap in verdict.gaps[:_LISTED]],
            "path": path,
            "steps": [
                {
                    "index": row.step.index,
                    "agent": text(row.step.label),
                    "depth": row.depth,
                    "facts": text(" · ".join(facts_of(row.step))),
                    "standing": row.standing,
                    "remark": text(row.remark, 200),
                    "leftOut": row.left_out,
                    "checks": checks[row.step.index][:_LISTED],
                    "view": self._view(highlight.of_step(row.step.index, verdict), room),
                }
                for row in rows
            ],
            "ends": self._view(ends, room),
            "opening": self._view(opening, _ROOM),
            "views": {
                number: self._view(sides, max(room, 2000)) for number, sides in views.items()
            },
            "payloads": list(self._payloads),
        }

    def _view(self, sides: highlight.Sides, room: int) -> Json:
        run, view = self._verdict.run, []
        for side in sides:
            lines = tuple(
                line if line.marked or line.note else line[:3]
                for line in lines_of(side.value(run), side.marks, room)
            )
            number = self._payloads.setdefault(lines, len(self._payloads))
            view.append([text(side.title(run), 160), number, side.step])
        return view


def _facts(run: Run) -> list[str]:
    started = moment(run.started_at)
    thread = run.thread and f"thread {run.thread}"
    facts = [started and f"{started} UTC", duration(run.latency_ms), thread, *run.tags[:_LISTED]]
    return [text(fact, 60) for fact in facts if fact]


def _finding(standing: str, cause: Cause) -> Json:
    return {
        "standing": standing,
        "place": text(cause.place.replace(" -> ", " → ")),
        "reason": text(cause.reason or cause.category or "", 600),
        "basis": cause.basis,
        "note": text(cause.note, 300),
    }


def _path(cause: Cause, run: Run) -> list[int]:
    """Steps from the run's input to the cause, and on from there to the result."""
    links = [link[:2] for link in episode_of(run).links]
    start = INPUT if cause.step is None else cause.step
    steps = [*path_from(start, reached_from([INPUT], links))[:0:-1], start]
    onward = path_from(ANSWER, reached_from([start], links))[::-1]
    later = cause.related if cause.related[:1] == (start,) else onward
    steps = [index for index in dict.fromkeys([*steps, *later]) if index >= 0]
    at = steps.index(start) if start in steps else 0
    return [i for n, i in enumerate(steps) if abs(n - at) < 5 or n in (0, len(steps) - 1)]
