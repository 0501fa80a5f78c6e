"""Holds recorded handoffs to today's contracts, and counts what broke."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from culpable._attribution.diagnosis.specs import contract_checks, spec_for
from culpable._contracts.spec import Spec
from culpable._evidence.preconditions import code_preconditions, name_of_precondition, run_before
from culpable._model import Check, Run, Step
from culpable._model.cause import field_of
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

    def add(self, run: Run, got: str) -> None:
        self.handoffs.add([run.id])
        self.got.merge(Values((got,)))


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

    def add_gap(self, run: Run, agent: str, contract: str, reason: str) -> None:
        """Count one step that could not be held to a contract."""
        self.contracts[agent, contract].add(None, [run.id])
        self.gaps[agent, contract, shortened(reason, 200)].add([run.id])


def audit_of(runs: Iterable[Run], specs: Mapping[str, Spec]) -> Audit:
    """Return the counts of holding each step of some runs to its spec's contracts."""
    total, batch = Audit(), Audit()
    for run in runs:
        _add(batch, run, specs)
        if batch.runs == _BATCH:
            total.merge(batch)
            batch = Audit()
    total.merge(batch)
    return total


def _add(audit: Audit, run: Run, specs: Mapping[str, Spec]) -> None:
    spec_of_step = [spec_for(step, specs) for step in run.steps]
    for name in {name for step in run.steps for name in names_of_step(step)}:
        audit.agents[name,].count += 1
    is_broken = _add_contracts(audit, run, spec_of_step)
    for step, spec in zip(run.steps, spec_of_step, strict=True):
        if spec is not None and spec.requires:
            is_broken |= _add_preconditions(audit, run, step, spec)
    audit.runs += 1
    audit.broken_runs += is_broken


def _add_contracts(audit: Audit, run: Run, specs: list[Spec | None]) -> bool:
    """Hold each step to its `accepts` and `returns`, and return whether any broke one."""
    by_contract: dict[tuple[int, str], list[Check]] = defaultdict(list)
    for check in contract_checks(run, specs):
        holder = check.step if check.consumer_step is None else check.consumer_step
        by_contract[holder or 0, check.name].append(check)
    for (holder, name), checks in by_contract.items():
        agent, first = run.steps[holder].label, checks[0]
        if not first.answered:
            audit.add_gap(run, agent, name, first.reason)
            continue
        audit.contracts[agent, name].add(first.status == "pass", [run.id])
        if first.status == "fail":
            for check in checks:
                _add_breaches(audit, run, check)
    return any(checks[0].status == "fail" for checks in by_contract.values())


def _add_breaches(audit: Audit, run: Run, check: Check) -> None:
    workers = Workers(run)
    producer = "" if check.step is None else workers.name(check.step)
    consumer = check.consumer or ""
    if check.consumer_step is not None:
        consumer = workers.name(check.consumer_step)
    problems = {(field_of(each), shortened(each.expected, 200)): each for each in check.problems}
    for (path, expected), problem in problems.items():
        got = "missing" if problem.missing else quoted(problem.got, 60)
        audit.breaches[producer, consumer, path, expected].add(run, got)


def _add_preconditions(audit: Audit, run: Run, step: Step, spec: Spec) -> bool:
    """Hold a step to its `requires`, and return whether it would have been blocked."""
    for rubric in spec.requires:
        if isinstance(rubric, str):
            audit.add_gap(run, step.label, name_of_precondition(rubric), _NEEDS_A_JUDGE)
    is_blocked = False
    for check in run_sync(code_preconditions(spec.requires, step, run_before(run, step), DEADLINE)):
        passed = check.status == "pass"
        if not passed and marks_in(step.input):
            audit.add_gap(run, step.label, check.name, _NOT_WHOLE)
            continue
        audit.contracts[step.label, check.name].add(passed, [run.id])
        if not passed:  # One that crashes blocks too.
            is_blocked = True
            call = f"{run.id} step {step.index}: {shortened(check.reason, 200)}"
            audit.blocked[step.label, check.name].add(run, call)
    return is_blocked
