"""Holds recorded handoffs to today's contracts, and counts what broke."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from culpable._attribution.diagnosis.gather import contract_checks, spec_for
from culpable._contracts.spec import Spec
from culpable._model import Check, Run
from culpable._model.graph.fingerprints import field_of
from culpable._model.run import names_of_step
from culpable._model.text import quoted, shortened
from culpable._model.workers import Workers
from culpable._scores.counts import Occurrences, Results, Sum, Table, tables

_ROWS = 2000
_VALUES = 5
_BATCH = 200


@dataclass(slots=True)
class Values(Sum):
    """The first few values in the alphabet, which any order of merging agrees on."""

    first: tuple[str, ...] = ()

    def merge(self, other: Self) -> None:
        self.first = tuple(sorted({*self.first, *other.first})[:_VALUES])


@dataclass(slots=True)
class BreachCounts(Sum):
    """The handoffs that broke one contract in one way, and some of their values."""

    handoffs: Occurrences = field(default_factory=Occurrences)
    got: Values = field(default_factory=Values)


@dataclass(slots=True)
class Audit(Sum):
    """The counts behind `culpable check`."""

    runs: int = 0
    broken_runs: int = 0
    contracts: Table[Results] = field(default_factory=tables(Results, _ROWS))
    """By agent, and `accepts` or `returns`."""
    breaches: Table[BreachCounts] = field(default_factory=tables(BreachCounts, _ROWS))
    """By producer, consumer, field and what was expected."""
    gaps: Table[Occurrences] = field(default_factory=tables(Occurrences, _ROWS))
    """By agent, contract and reason."""
    agents: Table[Occurrences] = field(default_factory=tables(Occurrences, _ROWS))
    """Every name in the runs."""


def audit_of(runs: Iterable[Run], specs: Mapping[str, Spec]) -> Audit:
    """Returns the counts of holding each step of some runs to its spec's contracts."""
    total, batch = Audit(), Audit()
    for run in runs:
        _add(batch, run, specs)
        if batch.runs == _BATCH:
            total.merge(batch)
            batch = Audit()
    total.merge(batch)
    return total


def _add(audit: Audit, run: Run, specs: Mapping[str, Spec]) -> None:
    ids = [run.id]
    given = [spec_for(step, specs) for step in run.steps]
    for name in {name for step in run.steps for name in names_of_step(step)}:
        audit.agents[name,].count += 1
    by_contract: dict[tuple[int, str], list[Check]] = {}
    for check in contract_checks(run, given):
        holder = check.step if check.consumer_step is None else check.consumer_step
        by_contract.setdefault((holder or 0, check.name), []).append(check)
    for (holder, name), checks in by_contract.items():
        agent, first = run.steps[holder].label, checks[0]
        audit.contracts[agent, name].add(first.status == "pass" if first.answered else None, ids)
        if not first.answered:
            audit.gaps[agent, name, shortened(first.reason, 200)].add(ids)
        elif first.status == "fail":
            for check in checks:
                _add_breaches(audit, run, check)
    audit.runs += 1
    audit.broken_runs += any(checks[0].status == "fail" for checks in by_contract.values())


def _add_breaches(audit: Audit, run: Run, check: Check) -> None:
    workers = Workers(run)
    producer = "" if check.step is None else workers.name(check.step)
    consumer = check.consumer
    if check.consumer_step is not None:
        consumer = workers.name(check.consumer_step)
    problems = {(field_of(each), shortened(each.expected, 200)): each for each in check.problems}
    for key, problem in problems.items():
        breach = audit.breaches[producer, consumer or "", *key]
        breach.handoffs.add([run.id])
        breach.got.merge(Values(("missing" if problem.missing else quoted(problem.got, 60),)))
