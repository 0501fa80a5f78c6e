"""Holds recorded handoffs to today's contracts, and counts what broke."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from culpable._attribution.diagnosis.gather import contract_checks, spec_for
from culpable._contracts.spec import Spec
from culpable._evidence.preconditions import code_preconditions, name_of_precondition, run_before
from culpable._model import Check, Run
from culpable._model.fingerprints import field_of
from culpable._model.run import names_of_step
from culpable._model.text import quoted, shortened
from culpable._model.values.marks import marks_in
from culpable._model.workers import Workers
from culpable._runtime.plans import DEADLINE, run_sync
from culpable._scores.counts import Occurrences, Results, Sum, Table, tables

_ROWS = 2000
_VALUES = 5
_BATCH = 200
_NEEDS_A_JUDGE = "it is a rubric, and this command asks no judge"
_NOT_WHOLE = "part of the call was cut from the record, or redacted"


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
    blocked: Table[BreachCounts] = field(default_factory=tables(BreachCounts, _ROWS))
    """The calls that a precondition would have blocked, by agent and rule, each with its reason."""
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
    is_blocked = _add_preconditions(audit, run, given)
    audit.runs += 1
    is_broken = any(checks[0].status == "fail" for checks in by_contract.values())
    audit.broken_runs += is_broken or is_blocked


def _add_preconditions(audit: Audit, run: Run, specs: Sequence[Spec | None]) -> bool:
    """Holds each step to its `requires`, and returns whether any would have been blocked."""
    is_blocked = False
    for step, spec in zip(run.steps, specs, strict=True):
        if spec is None or not spec.requires:
            continue
        for rubric in spec.requires:
            if isinstance(rubric, str):
                name = name_of_precondition(rubric)
                audit.contracts[step.label, name].add(None, [run.id])
                audit.gaps[step.label, name, _NEEDS_A_JUDGE].add([run.id])
        plan = code_preconditions(spec.requires, step, run_before(run, step), DEADLINE)
        for check in run_sync(plan):
            if check.status != "pass" and marks_in(step.input):
                audit.contracts[step.label, check.name].add(None, [run.id])
                audit.gaps[step.label, check.name, _NOT_WHOLE].add([run.id])
                continue
            audit.contracts[step.label, check.name].add(check.status == "pass", [run.id])
            if check.status != "pass":  # One that crashes blocks too.
                is_blocked = True
                blocked = audit.blocked[step.label, check.name]
                blocked.handoffs.add([run.id])
                call = f"{run.id} step {step.index}: {shortened(check.reason, 200)}"
                blocked.got.merge(Values((call,)))
    return is_blocked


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
