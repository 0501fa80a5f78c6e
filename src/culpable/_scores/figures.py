"""Turns a tally's counts into a scorecard's figures."""

import math

from culpable._model import evolve
from culpable._model.cause import UNEXPLAINED, CauseKey, fingerprint_of
from culpable._model.scores import (
    CauseCount,
    EdgeScore,
    GuardCount,
    Ids,
    NodeScore,
    PathScore,
    Score,
    Scores,
    Share,
    Usage,
)
from culpable._scores.associations import associations_in
from culpable._scores.counts import ETC, Extremes, Key, Occurrences, Results, Table, UsageCounts
from culpable._scores.tally import EdgeCounts, FailureCounts, NodeCounts, PathCounts, Tally

_Z = 1.959964


def scores_in(tally: Tally) -> Scores:
    """Return all the figures of a tally, with each agent under its latest name."""
    tally = tally.renamed(tally.aliases.rows)
    order = tally.pipeline_order()
    nodes = sorted(tally.nodes.rows.items(), key=lambda row: order[row[0][0]])
    edges = sorted(tally.edges.rows.items(), key=lambda row: [order[name] for name in row[0]])
    routes = sorted(tally.routes.rows.items(), key=lambda row: (-row[1].results.total, row[0]))
    whole = PathCounts.total_of(tally.routes.rows.values())
    return Scores(
        runs=tally.runs,
        statuses={share.name: share.count for share in _shares(tally.statuses)},
        overall=score_of(whole.results),
        usage=_usage_of(whole.spent),
        nodes=tuple(_node_of(key, node) for key, node in nodes),
        edges=tuple(_edge_of(key, edge, tally.nodes.rows.get(key[1:])) for key, edge in edges),
        paths=tuple(path_of(key, route) for key, route in routes),
        causes=_causes_in(tally),
        guards=tuple(_guard_of(key, seen) for key, seen in _commonest_first(tally.guards)),
    )


def score_of(results: Results) -> Score:
    passed, failed = results.passed.count, results.failed.count
    checked = passed + failed
    return Score(
        passed=passed,
        failed=failed,
        unchecked=results.unchecked.count,
        rate=passed / checked if checked else None,
        interval=_interval(passed, checked) if checked else None,
        passed_runs=results.passed.latest_first,
        failed_runs=results.failed.latest_first,
        unchecked_runs=results.unchecked.latest_first,
    )


def _interval(passed: int, total: int) -> tuple[float, float]:
    """Return Wilson's 95% interval, which holds up at 0% and 100% and on few runs."""
    middle = passed + _Z**2 / 2
    reach = _Z * math.sqrt(passed * (total - passed) / total + _Z**2 / 4)
    low = (middle - reach) / (total + _Z**2) if passed else 0.0
    high = (middle + reach) / (total + _Z**2) if passed < total else 1.0
    return low, high


def _usage_of(spent: UsageCounts) -> Usage:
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


def _commonest_first(table: Table[Occurrences]) -> list[tuple[Key, Occurrences]]:
    return sorted(table.rows.items(), key=lambda row: (-row[1].count, row[0]))


def _shares(table: Table[Occurrences]) -> tuple[Share, ...]:
    rows = _commonest_first(table)
    return tuple(Share(name=key[0], count=seen.count, runs=seen.latest_first) for key, seen in rows)


def padded(key: Key, size: int) -> Key:
    """Return the first `size` parts of a key, with `ETC` for those that a full table dropped."""
    return (*key, *[ETC] * size)[:size]


def path_of(key: Key, route: PathCounts) -> PathScore:
    return PathScore(
        agents=tuple(stop.agent for stop in key),
        repeated=tuple(stop.agent for stop in key if stop.repeated),
        runs=route.results.total,
        score=score_of(route.results),
        usage=_usage_of(route.spent),
    )


def _causes_in(tally: Tally) -> tuple[CauseCount, ...]:
    rows = sorted(tally.causes.rows.items(), key=lambda row: (-row[1].runs.count, row[0]))
    failed = sum(failure.runs.count for _, failure in rows)
    causes = []
    for key, failure in rows:
        cause = cause_of(key, failure, failed)
        if cause.kind == UNEXPLAINED:
            cause = evolve(cause, associations=associations_in(tally))
        causes.append(cause)
    return tuple(causes)


def cause_of(key: Key, failure: FailureCounts, failed: int) -> CauseCount:
    """Return the row for one cause. `failed` is the number of failed runs of any cause."""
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
        runs=failure.runs.latest_first,
    )


def _guard_of(key: Key, seen: Occurrences) -> GuardCount:
    kind, agent, rule = padded(key, 3)
    return GuardCount(kind=kind, agent=agent, rule=rule, count=seen.count, runs=seen.latest_first)


def _node_of(key: Key, node: NodeCounts) -> NodeScore:
    return NodeScore(
        agent=key[0],
        kind=node.kind.text,
        steps=node.results.total,
        score=score_of(node.results),
        usage=_usage_of(node.spent),
        versions=_shares(node.versions),
    )


def _edge_of(key: Key, edge: EdgeCounts, consumer: NodeCounts | None) -> EdgeScore:
    producer, name = padded(key, 2)
    contract, judged = edge.contract, edge.judged
    if not edge.direct and consumer:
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
        fields=_shares(edge.fields),
    )
