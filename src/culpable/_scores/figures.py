"""Turns a tally's counts into a scorecard's figures."""

from culpable._model import evolve
from culpable._model.fingerprints import UNEXPLAINED, CauseKey, fingerprint_of
from culpable._model.scores import (
    CauseCount,
    EdgeScore,
    GuardCount,
    Ids,
    NodeScore,
    PathScore,
    Score,
    Share,
    Usage,
)
from culpable._scores import statistics
from culpable._scores.associations import associations_in
from culpable._scores.counts import ETC, Extremes, Key, Occurrences, Results, Table, UsageCounts
from culpable._scores.tally import EdgeCounts, FailureCounts, NodeCounts, PathCounts, Tally


def score_of(results: Results) -> Score:
    passed, failed = results.passed.count, results.failed.count
    checked = passed + failed
    return Score(
        passed=passed,
        failed=failed,
        unchecked=results.unchecked.count,
        rate=passed / checked if checked else None,
        interval=statistics.interval(passed, checked) if checked else None,
        passed_runs=results.passed.ids[::-1],
        failed_runs=results.failed.ids[::-1],
        unchecked_runs=results.unchecked.ids[::-1],
    )


def usage_of(spent: UsageCounts) -> Usage:
    return Usage(
        p50_ms=spent.quantile(0.5),
        p95_ms=spent.quantile(0.95),
        tokens_in=spent.tokens_in,
        tokens_out=spent.tokens_out,
        slowest_runs=_highest_first(spent.slowest),
        costliest_runs=_highest_first(spent.costliest),
    )


def _highest_first(extremes: Extremes) -> Ids:
    return tuple(dict.fromkeys(run for _, run in reversed(extremes.top)))


def _shares(table: Table[Occurrences]) -> tuple[Share, ...]:
    rows = sorted(table.rows.items(), key=lambda row: (-row[1].count, row[0]))
    return tuple(Share(name=key[0], count=seen.count, runs=seen.ids[::-1]) for key, seen in rows)


def padded(key: Key, size: int) -> Key:
    """Returns the first `size` parts of a key, with `ETC` for those that a full table dropped."""
    return (*key, *[ETC] * size)[:size]


def path_of(key: Key, route: PathCounts) -> PathScore:
    return PathScore(
        agents=tuple(stop.agent for stop in key),
        repeated=tuple(stop.agent for stop in key if stop.repeated),
        runs=route.results.total,
        score=score_of(route.results),
        usage=usage_of(route.spent),
    )


def runs_on(route: PathCounts | None) -> Occurrences:
    """Returns the runs that took a route, however they fared."""
    runs = Occurrences()
    if route:
        for seen in (route.results.passed, route.results.failed, route.results.unchecked):
            runs.merge(seen)
    return runs


def cause_of(key: Key, failure: FailureCounts, failed: int) -> CauseCount:
    """Returns the row for one cause. `failed` is the number of failed runs of any cause."""
    kind, agent, consumer, category, path = padded(key, 5)
    rule = "".join(key[5:])
    reasons = tuple(each for each in _shares(failure.reasons) if each.name != ETC)
    if reasons and not failure.reasons.level:
        commonest = reasons[0].name
    else:
        commonest = failure.drawn.commonest() or failure.reason.text
    return CauseCount(
        kind=kind,
        agent=agent or None,
        consumer=consumer or None,
        category=category or None,
        field=path or None,
        rule=rule or None,
        fingerprint=fingerprint_of(CauseKey(kind, agent, consumer, category, path, rule)),
        count=failure.runs.count,
        share=failure.runs.count / max(failed, 1),
        reason=commonest,
        reasons=reasons,
        bases=_shares(failure.bases),
        missed_by=_shares(failure.missed_by),
        suspects=_shares(failure.suspects),
        runs=failure.runs.ids[::-1],
        associations=(),
    )


def guards(tally: Tally) -> tuple[GuardCount, ...]:
    counts = []
    for key, seen in sorted(tally.guards.rows.items(), key=lambda row: (-row[1].count, row[0])):
        kind, agent, rule = padded(key, 3)
        runs = seen.ids[::-1]
        counts.append(GuardCount(kind=kind, agent=agent, rule=rule, count=seen.count, runs=runs))
    return tuple(counts)


def paths(tally: Tally) -> tuple[PathScore, ...]:
    rows = sorted(tally.routes.rows.items(), key=lambda row: (-row[1].results.total, row[0]))
    return tuple(path_of(*row) for row in rows)


def causes(tally: Tally) -> tuple[CauseCount, ...]:
    rows = sorted(tally.causes.rows.items(), key=lambda row: (-row[1].runs.count, row[0]))
    failed = sum(failure.runs.count for _, failure in rows)
    places = places_in_pipeline(tally)
    shared = associations_in(tally, lambda agent: places.get(agent, (-1.0, agent)))
    found = []
    for key, failure in rows:
        cause = cause_of(key, failure, failed)
        if cause.kind == UNEXPLAINED:
            cause = evolve(cause, associations=shared)
        found.append(cause)
    return tuple(found)


def places_in_pipeline(tally: Tally) -> dict[str, tuple[float, str]]:
    """Returns each agent's sort key in the pipeline: its mean place on the routes."""
    sums: dict[str, list[int]] = {}
    for key, route in tally.routes.rows.items():
        for place, stop in enumerate(key):
            total = sums.setdefault(stop.agent, [0, 0])
            total[0] += place * route.results.total
            total[1] += route.results.total
    names = {name for rows in (tally.nodes, tally.edges) for key in rows.rows for name in key}
    means = {name: places / max(runs, 1) for name, (places, runs) in sums.items()} | {"": -1.0}
    return {name: (means.get(name, float("inf")), name) for name in names}


def nodes(tally: Tally) -> tuple[NodeScore, ...]:
    places = places_in_pipeline(tally)
    return tuple(
        NodeScore(
            agent=key[0],
            kind=node.kind.text,
            steps=node.results.total,
            score=score_of(node.results),
            usage=usage_of(node.spent),
            versions=_shares(node.versions),
        )
        for key, node in sorted(tally.nodes.rows.items(), key=lambda row: places[row[0][0]])
    )


def edges(tally: Tally) -> tuple[EdgeScore, ...]:
    places = places_in_pipeline(tally)
    rows = sorted(tally.edges.rows.items(), key=lambda row: [places[name] for name in row[0]])
    return tuple(_edge_of(key, link, tally.nodes.rows.get(key[1:])) for key, link in rows)


def _edge_of(key: Key, link: EdgeCounts, consumer: NodeCounts | None) -> EdgeScore:
    producer, name = padded(key, 2)
    contract, judged = link.contract, link.judged
    if not link.direct and consumer:
        # This edge shows only when it breaks. Each other input that was checked is a pass for it.
        kept = max(consumer.accepted.count - contract.failed.count, 0)
        ids = tuple(run for run in consumer.accepted.ids if run not in contract.failed.ids)
        contract = Results(Occurrences(kept, ids if kept else ()), contract.failed)
        judged = Results(unchecked=Occurrences(contract.total, consumer.accepted.ids))
    return EdgeScore(
        producer=producer or None,
        consumer=name,
        handoffs=contract.total,
        contract=score_of(contract),
        judged=score_of(judged),
        fields=_shares(link.fields),
    )
