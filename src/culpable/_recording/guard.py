"""Stops a step before it acts, or before its output goes on.

Each part is a plan, so that async callers can wait for a check or a judge off their event loop.
"""

from collections.abc import Container, Iterator
from typing import Protocol

from culpable._contracts.spec import Spec
from culpable._evidence.code_checks import CodeCheck, lent_step, run_checks
from culpable._model import Check, Run, Step, evolve
from culpable._model.errors import HandoffViolation, RepeatedAction, RuleViolation
from culpable._model.graph.origin import Origin, origin_of
from culpable._model.run import is_tool
from culpable._model.text import quoted
from culpable._model.workers import worker_at
from culpable._recording.recording import Recording
from culpable._recording.tries import Action, Tries
from culpable._runtime.logs import log_stop
from culpable._runtime.plans import Plan

GUARDS = ("requires", "retries")
MOST_BLOCKS = 3
"""How many times in a row a model is told why a tool was blocked. The next time ends its loop."""


class GuardedStep(Protocol):
    """What a guard needs of its `OpenStep`."""

    recording: Recording
    spec: Spec
    record: Step
    index: int | None

    def refuse(self, violation: HandoffViolation) -> None: ...


class Guard:
    """Enforces one step's `requires`, its `retries`, and its `checks` where they can stop the run.

    Whoever runs the step calls `admit` before it, and `check_output` once it has closed.
    """

    def __init__(self, step: GuardedStep) -> None:
        self._step = step
        self._recording = step.recording
        self._shared = step.recording.begin_guarding()
        self._shared.queue.note_start(step.record)
        self._around = list(self._tries_around())
        self._tries: Tries | None = None
        self._has_output = False
        self.failures: list[Check] = []
        """What its output has failed: `returns`, and then its checks."""
        self.breach: HandoffViolation | None = None
        """The violation of `returns` that strict mode has put off, as there are tries left."""

    @property
    def may_retry(self) -> bool:
        return self._tries is not None and self._tries.left > 0

    def as_try_of(self, tries: Tries) -> None:
        """Make this step the next of `tries`, and record why the one before did not stand."""
        self._tries = tries
        record = self._step.record
        self._shared.tries[record.index] = tries
        if self._step.index is not None:
            for check in tries.failures:
                retry = Check(name=check.name, status="fail", method="retry", step=check.step)
                self._recording.add_check(evolve(retry, related=(record.index,)))
        tries.failures = []

    def wants_another_try(self) -> bool:
        """Whether the step is to run again. If so, its `Tries` are made ready for that."""
        if self._tries is None or not (self.failures and self.may_retry):
            return False
        self._tries.start_again(self.failures)
        return True

    @property
    def would_wait_for_this_thread(self) -> bool:
        """Whether `admit` has to wait for an earlier call that only this thread can finish."""
        return self._shared.queue.needs_this_thread(self._step.record)

    def note_end(self) -> None:
        """The step has ended, in whatever way."""
        self._shared.queue.note_end(self._step.record)

    def admit(self) -> Plan[None]:
        """Raise a `RuleViolation`, and end the step, unless it may run."""
        self._refuse_a_repeat()
        if not self._step.spec.requires:
            return
        try:
            checks = yield from self._preconditions()
        except Exception as error:
            reason = f"a fault in culpable kept it unchecked: {type(error).__name__}"
            checks = [Check(name="requires", status="error", method="requires", reason=reason)]
        unmet = [check for check in checks if check.status != "pass"]
        if unmet:
            raise self._blocked(unmet)
        self._record(checks)

    def _preconditions(self) -> Plan[list[Check]]:
        from culpable._evidence.preconditions import (
            code_preconditions,
            judged_precondition,
            reads_the_run,
            run_before,
            unanswered,
        )

        recording, record, requires = self._recording, self._step.record, self._step.spec.requires
        whole, options = recording.whole.step(record), recording.options
        if any(map(reads_the_run, requires)):
            is_its_turn = yield from self._shared.queue.wait(record, options.deadline)
            if not is_its_turn:
                reason = "an earlier call of it has not ended, so the run so far is not known"
                return [unanswered(record, reason)]
            if recording.has_faults:
                reason = "a fault in culpable has kept part of the run so far off the record"
                return [unanswered(record, reason)]
        before = run_before(recording.so_far(), record)
        checks = yield from code_preconditions(requires, whole, before, options.deadline)
        rubrics = [each for each in requires if isinstance(each, str)]
        if rubrics and recording.replay:
            return checks + _as_judged_in(recording.replay.recorded, record)
        for rubric in rubrics:
            if any(check.status != "pass" for check in checks):
                break
            judge = None
            if options.new_judge_session:
                judge = options.new_judge_session()
                self._shared.sessions.append(judge)
            shown = recording.fit_to_log(
                evolve(before, steps=(*before.steps[: record.index], record))
            )
            earlier = evolve(shown, steps=shown.steps[:-1])
            checks.append((yield from judged_precondition(rubric, shown.steps[-1], earlier, judge)))
        return checks

    def _blocked(self, unmet: list[Check]) -> RuleViolation:
        """Record a block against whoever asked for the step, and return what to raise."""
        from culpable._evidence.preconditions import model_call_behind

        recording, record = self._recording, self._step.record
        model = model_call_behind(record, recording.steps[: record.index])
        asker = self._writer_of_the_input() if model is None else Origin(model.index)
        checks = []
        for check in map(recording.fit_to_log, unmet):
            if check.status == "fail":
                check = evolve(check, step=asker.step, assumed=not asker.observed)
            checks.append(check)
        self._record(checks)
        producer, _ = worker_at(recording.so_far(), asker.step)
        reasons = "; ".join(check.reason for check in checks)
        message = f"{record.label} was blocked, and did not run: {reasons}"
        violation = RuleViolation(producer, record.agent, message)
        self._step.refuse(violation)
        self._log_stop(producer, checks[0])
        if model is not None and self._blocks_in_a_row() > MOST_BLOCKS:
            violation.is_final = True
            if record.parent is not None:
                self._shared.halted[record.parent] = violation
        return violation

    def _writer_of_the_input(self) -> Origin:
        """Return who gave the step its input. Where no step was seen to, its caller did."""
        recording, record = self._recording, self._step.record
        origin = origin_of(recording.steps, recording.given, record, (), missing=False)
        if origin.observed:
            return origin
        if origin.step is not None:
            before = recording.steps[origin.step]
            # An earlier action has merely run before this one, and handed it nothing.
            if not (is_tool(before) or before.effects or before.label == record.label):
                return origin
        return Origin(record.parent, observed=record.parent is not None)

    def _blocks_in_a_row(self) -> int:
        """Return how many replies of a model have had this tool blocked since it last ran."""
        steps, label = self._recording.steps, self._step.record.label
        blocked = {c.consumer_step for c in self._recording.checks if c.method == "requires"}
        count, is_new_reply = 0, True
        for step in reversed(steps[: self._step.record.index + 1]):
            if step.kind == "model":
                is_new_reply = True
            elif step.label == label and step.latency_ms is not None:
                if step.ending != "refused":
                    break
                if is_new_reply and (step.index in blocked or step is self._step.record):
                    count, is_new_reply = count + 1, False
        return count

    def _refuse_a_repeat(self) -> None:
        record = self._step.record
        if not self._step.spec.acts:
            return
        for tries in self._around:
            same = tries.take_same(record)
            if same is not None:
                result = quoted(self._recording.fit_to_log(same.step.output), 2000)
                message = f"{record.label} had already run, and was not repeated. It gave: {result}"
                repeat = RepeatedAction(None, record.agent, message)
                repeat.earlier = (same.output,)
            elif tries.would_act_twice(record):
                message = f"{record.label} has acted in an earlier try, and must not act again"
                repeat = RepeatedAction(None, record.agent, message)
            else:
                continue
            self._step.refuse(repeat)
            raise repeat

    def _tries_around(self) -> Iterator[Tries]:
        parent = self._step.record.parent if self._shared.tries else None
        while parent is not None:
            if parent in self._shared.tries:
                yield self._shared.tries[parent]
            parent = self._recording.steps[parent].parent

    def note_output(self, output: object) -> None:
        """The step has returned `output`."""
        self._has_output = True
        if self._step.spec.acts:
            for tries in self._around:
                tries.actions.append(Action(self._step.record, output))

    @property
    def has_checks_due(self) -> bool:
        """Whether `check_output` has anything to do."""
        spec = self._step.spec
        can_stop = spec.retries or self._recording.is_strict_for(spec)
        return bool(self._has_output and spec.checks and can_stop)

    def check_output(self) -> Plan[None]:
        """Run the step's checks. In strict mode a failure raises, unless there are tries left."""
        recording, record = self._recording, self._step.record
        if self.failures and self.may_retry:
            # The checks may count on `returns`, and crash on what has broken it.
            self._shared.checked.add(record.index)
            return
        inside, within = {record.index}, []
        for step in recording.steps[record.index + 1 :]:
            if step.parent in inside:
                inside.add(step.index)
                within.append(step)
        whole, fields = recording.whole.step(record), {"step": record.index}
        due = [CodeCheck(each, lent_step(whole, within), fields) for each in self._step.spec.checks]
        checks = []
        for check in (yield from run_checks(due, recording.options.deadline)):
            checks.append(check if check.status == "pass" else recording.fit_to_log(check))
        self._shared.checked.add(record.index)
        self._record(checks)
        self.failures += [check for check in checks if check.status == "fail"]
        if not self.may_retry:
            self.raise_if_strict()

    def raise_if_strict(self) -> None:
        """In strict mode, raise for what this step's output has failed."""
        recording, record = self._recording, self._step.record
        if not (self.failures and recording.is_strict_for(self._step.spec)):
            return
        violation = self.breach
        if violation is None:
            reasons = "; ".join(check.reason for check in self.failures)
            message = f"the output of {record.label} failed a check: {reasons}"
            violation = RuleViolation(record.agent, None, message)
            self._log_stop(record.agent, self.failures[0])
        recording.crashes.note_raised(violation, self._step.index)
        raise violation

    def _log_stop(self, producer: str | None, check: Check) -> None:
        """Log at once that a precondition or a check has stopped the step. A replay is silent."""
        if not self._recording.replay:
            log_stop(self._recording.id or None, producer, check)

    def _record(self, checks: list[Check]) -> None:
        if self._step.index is not None:
            for check in checks:
                self._recording.add_check(check)


def _as_judged_in(recorded: Run, step: Step) -> list[Check]:
    """Return the judge's blocks of the same call in a recorded run. A replay asks no judge."""
    for check in recorded.checks:
        is_block = check.method == "requires" and check.source == "model" and check.status == "fail"
        if is_block and check.consumer_step is not None:
            blocked = recorded.steps[check.consumer_step]
            if blocked.label == step.label and blocked.input == step.input:
                return [evolve(check, consumer_step=step.index)]
    return []


def refuse_unenforced(spec: Spec, enforces: Container[str]) -> None:
    """Raise if a spec has a guard that whoever runs its step does not enforce."""
    if spec.requires and "requires" not in enforces:
        keyword = "requires"
        places = "a decorated function, a watched graph's node or tool, or a Runner's agent or tool"
    elif spec.retries and ("retries" not in enforces or spec.acts):
        keyword = "retries"
        places = "a decorated function, a graph's node or a Runner's agent that has no effects"
    else:
        return
    message = f"{spec.name} has {keyword}=, which cannot be enforced there. It goes on {places}."
    raise RuleViolation(None, spec.name, message)
