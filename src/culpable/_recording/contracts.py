"""Holds a running step to `accepts` and `returns`. A breach is logged, and if strict, raised."""

from collections.abc import Callable
from typing import Protocol

from culpable._contracts import Contract
from culpable._contracts.apply import Live, check_accepts, check_returns, misplaced
from culpable._model import Check, Json, Step, evolve
from culpable._model.errors import HandoffViolation, labelled
from culpable._model.text import error_text
from culpable._recording.guard import Guard, GuardedStep
from culpable._runtime.logs import log_violation


class HeldStep(GuardedStep, Protocol):
    """What a contract needs of its `OpenStep`."""

    guard: Guard | None


def hold_input(step: HeldStep, contract: Contract, value: object, by_parameter: bool) -> None:
    """Check a step's input, and find who wrote each field that breaks the contract.

    `by_parameter` says that `value` maps a function's several parameters to their arguments.
    """
    recording, record = step.recording, step.record

    def check(data: Json) -> list[Check]:
        checks = check_accepts(
            contract,
            record,
            recording.steps,
            recording.given,
            Live(data, value),
            recording.origins,
            recording.fit_to_log,
        )
        if by_parameter and checks[0].status == "fail":
            gap = misplaced(checks, step.spec.name, record.input, contract.declared)
            if gap:
                return [gap]
        return checks

    _hold(step, value, record.input, check)


def hold_output(
    step: HeldStep, contract: Contract, value: object, yielded: list[object] | None
) -> None:
    """Check a step's output. `yielded` are a generator's items, whose snapshots are `value`."""
    itself = value if yielded is None else yielded

    def check(data: Json) -> list[Check]:
        hide = step.recording.fit_to_log
        return [check_returns(contract, step.record, Live(data, itself), hide=hide)]

    _hold(step, value, step.record.output, check)


def _hold(step: HeldStep, value: object, shown: Json, check: Callable[[Json], list[Check]]) -> None:
    """Run `check` on a value and record the result. `shown` is its snapshot, perhaps not whole."""
    recording = step.recording
    try:
        if recording.snapshots.lossy:
            shown = recording.whole.copy(value)
        checks = check(shown)
    except Exception as error:
        recording.add_gap(f"a fault in culpable kept a contract unchecked: {error_text(error)}")
        return
    if checks[0].status == "fail":
        _report_breaches(step, checks)
    elif step.index is not None:
        recording.add_check(checks[0])


def _report_breaches(step: HeldStep, checks: list[Check]) -> None:
    """Log and record a contract's failed checks, and in strict mode raise the first."""
    recording = step.recording
    strict = recording.is_strict_for(step.spec)
    guard = step.guard if checks[0].consumer is None else None  # Only `returns` is retried.
    if guard and guard.may_retry:
        strict = False
    violations = []
    for check in map(recording.fit_to_log, checks):
        producer = _producer_in(check, step)
        name = producer.agent if producer else None
        violation = HandoffViolation(name, check.consumer, check.problems)
        producer_label = producer.label if producer else None
        consumer_label = step.record.label if check.consumer else None
        violations.append(labelled(violation, producer_label, consumer_label))
        if not (recording.replay or recording.options.only_guards):
            log_violation(recording.id or None, name, check, strict)
        if step.index is not None:
            recording.add_check(check)
        elif check.consumer:
            recording.add_check(evolve(check, consumer_step=None))
        if guard:
            guard.failures.append(check)
            guard.breach = violations[0]
    if strict:
        step.refuse(violations[0])
        raise violations[0]


def _producer_in(check: Check, step: HeldStep) -> Step | None:
    """Return the step whose value broke a contract, or `None` if it came from no step."""
    if check.consumer is None:
        return step.record
    if check.step is None:
        return None
    return step.recording.steps[check.step]
