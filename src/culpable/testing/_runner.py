"""Holding today's code to a case. Each function returns what is wrong, or `None`."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

from culpable._attribution.rule import decide
from culpable._contracts.spec import Spec, named
from culpable._model import Cause, Check, Run, Step, Verdict, evolve
from culpable._model.cause import FAILED, labels_of
from culpable._model.graph.order import ancestors
from culpable._model.methods import traits_of
from culpable._model.run import names_for, names_of_step
from culpable._model.text import unknown_name
from culpable._model.values.messages import fingerprint
from culpable._monitor.monitor import Monitor
from culpable._monitor.verify.findings import holder_of
from culpable._monitor.verify.recheck import Rechecker
from culpable._recording.recording import Call
from culpable._recording.step import OpenStep
from culpable._replay.declaration import refusal_to_run
from culpable._replay.recorded_run import RecordedRun
from culpable._replay.steering import Setup, Steering, Stopped
from culpable._runtime.plans import run_sync
from culpable.testing._case import Case, Expectation, cannot_run, own_checks, raised

_UNCHECKED = "could not be checked"
_DONE = "the agent under test has ended"
_RENAMED = "If it was renamed, give it aliases=[...] with its old name."
_NO_PIPELINE = (
    f"{_UNCHECKED}: define a fixture named culpable_pipeline, which returns your watched graph "
    "or pipeline function"
)


class _Isolating(Steering):
    """Steers a replay in which earlier steps repeat their record, one step runs, and it stops."""

    def __init__(self, original: RecordedRun, target: Step) -> None:
        run = original.run
        inside = [step.index for step in run.steps if target in ancestors(run, step.index)]
        around = [step.index for step in ancestors(run, target.index)]
        afresh = {target.index, *inside, *around}
        super().__init__(original, Setup(afresh=afresh, answers_new_input=True))
        self._target, self._input = target, fingerprint(target.input)
        self.found: OpenStep | None = None
        self.names: set[str] = set()

    def __call__(self, step: OpenStep, call: Call) -> Call:
        if self.found and not self.found.is_open:
            raise Stopped(_DONE)
        names = names_of_step(step.record)
        self.names.update(names)
        is_target = self._target.label in names and fingerprint(step.record.input) == self._input
        if is_target and self.found is None:
            self.found = step
        return super().__call__(step, call)


@dataclass(frozen=True)
class CaseRunner:
    """Runs today's code on the inputs of one regression case."""

    case: Case
    pipeline: object
    agents: Mapping[str, Spec]
    monitor: Monitor
    replayable: bool
    """Whether pytest was given `--replayable`."""

    def whole(self, run: Run) -> str | None:
        """Hold the whole pipeline to `run`, which is one of the case's inputs."""
        return self._still_yields(run) if self.case.expect == "cause" else self._now_passes(run)

    def alone(self, expected: Expectation) -> str | None:
        """Hold one agent to what it must do with its recorded input."""
        step = self.case.run.steps[expected.step]
        if self.case.expect == "cause":
            unmatched = self._unmatched(step) if _had_standards(self.case.run, step.label) else None
            return unmatched or _held_to(expected, step, self._saved_verdict(self.case.run))
        obstacle = self._obstacle(self.case.run)
        if obstacle:
            return obstacle
        rechecker = self._rechecker
        steering = _Isolating(RecordedRun(self.case.run, rechecker.agents), step)
        with rechecker.owning_the_process():
            run = run_sync(rechecker.play(steering))
        index = steering.found.index if steering.found else None
        if run is None or index is None or run.steps[index].ending == "cancelled":
            why = steering.log.stopped or _never_reached(expected.agent, steering.names)
            return f"{_UNCHECKED}: {why}"
        run = evolve(run, ending="cancelled", error=None, error_from=None)
        verdict = run_sync(rechecker.diagnose(run, [run.steps[index]]))
        by_itself = raised(step) or any(
            check.status == "fail" and traits_of(check).built_in
            for check in own_checks(step, self.case.run.checks)
        )
        return _held_to(expected, run.steps[index], verdict, needs_no_check=by_itself)

    def _obstacle(self, run: Run) -> str | None:
        """Return why the pipeline cannot be run, or `None` if it can."""
        if self.pipeline is None:
            return _NO_PIPELINE
        if not self._rechecker.may_run:
            return f"{_UNCHECKED}: {refusal_to_run(self._rechecker.would_run(run))}"
        return None

    def _now_passes(self, run: Run) -> str | None:
        obstacle = self._obstacle(run)
        if obstacle:
            return obstacle
        case, before = self.case, decide(run, run.checks, run.signals)
        # Today's rule may find no fault where the case did.
        if case.cause and before.status not in FAILED:
            cause = case.cause if run is case.run else None
            before = evolve(before, status="attributed", cause=cause)
        with self._rechecker.owning_the_process():
            found = run_sync(self._rechecker.recheck(before))
        if found.finding in ("fixed", "still_good") and not found.is_only_unchanged:
            return None
        if found.finding == "changed":
            return f"this input now leads to other actions: {found.reason}"
        if found.finding in ("unchecked", "still_good") or found.today is None:
            return f"{_UNCHECKED}: {found.reason}"
        how = found.today if found.today.status in FAILED else found.reason
        changes = "".join(f"\n{each.text}" for each in found.changes)
        return f"this input still fails\n{how}{changes}{_held_back(found.today.run)}"

    def _still_yields(self, run: Run) -> str | None:
        cause = self.case.cause
        assert cause is not None
        steps = {step.label: step for step in run.steps}
        for name in filter(None, labels_of(cause)):
            unmatched = _had_standards(run, name) and self._unmatched(steps[name])
            if unmatched:
                return unmatched
        verdict = self._saved_verdict(run)
        causes = [cause]
        if run is not self.case.run:  # Its cause may be another part of the same prebuilt agent.
            causes += filter(None, [decide(run, run.checks, run.signals).cause])
        if verdict.cause and self._identity(verdict.cause) in map(self._identity, causes):
            return None
        finding = _UNCHECKED if verdict.gaps else "the cause has changed"
        return f"{finding}\nexpected {cause}\n{verdict}"

    @functools.cached_property
    def _rechecker(self) -> Rechecker:
        config = self.monitor._config
        if self.replayable:
            config = replace(config, replayable=True)
        return Rechecker(config, self.pipeline, self.agents, {})

    def _saved_verdict(self, run: Run) -> Verdict:
        """Return what today's checks and judge make of a saved run. No agent runs."""
        kept = tuple(check for check in run.checks if not _must_be_asked(check))
        return self.monitor.diagnose(evolve(run, checks=kept), self.agents)

    def _identity(self, cause: Cause) -> tuple[str | None, ...]:
        """Return what makes two causes the same, with today's names for their agents."""
        renamed: dict[str | None, str] = {name: spec.name for name, spec in self.agents.items()}
        today = (renamed.get(name, name) for name in (cause.agent, cause.consumer))
        return cause.kind, cause.owner, cause.consumer_owner, *today

    def _unmatched(self, step: Step) -> str | None:
        """Return what to say if today's specs have none for a step."""
        if named(self.agents, *names_for(step.agent, (), step.owner)):
            return None
        return f"{unknown_name('agent', step.label, self.agents, 'in culpable_agents')}. {_RENAMED}"


def _had_standards(run: Run, name: str) -> bool:
    """Whether an agent had checks. One that only raised, or only produced, may have had no spec."""
    holders = (holder_of(check) for check in run.checks if traits_of(check).option)
    return any(index is not None and run.steps[index].label == name for index in holders)


def _never_reached(name: str, called: set[str]) -> str:
    if name in called:
        return f"{name} no longer receives its recorded input; freeze the case again"
    return f"{unknown_name('agent', name, called, 'was called')}. {_RENAMED}"


def _held_back(run: Run) -> str:
    names = dict.fromkeys(step.agent for step in run.steps if cannot_run(step))
    if not names:
        return ""
    return (
        f"\nThese did not run, and gave their recorded output: {', '.join(names)}. "
        "If the fix is in one of them, test that by itself, or freeze a run of the fixed code. "
        "A tool that only reads runs if it has effects=False."
    )


def _must_be_asked(check: Check) -> bool:
    """Whether it came from an agent's spec or from a judge, and so must be found again today."""
    traits = traits_of(check)
    return (
        traits.subject != "run"
        and not traits.of_replay
        and bool(traits.option or check.source == "model")
    )


def _held_to(
    expected: Expectation, step: Step, verdict: Verdict, needs_no_check: bool = False
) -> str | None:
    """`needs_no_check` says that the recorded failure was one which shows without any check."""
    checks = own_checks(step, verdict.checks)
    failures = [check.reason for check in checks if check.status == "fail"]
    if step.error and step.ending == "raised":
        failures.append(step.error)
    if failures:
        return None if expected.expect == "fail" else f"{step.label} fails: {'; '.join(failures)}"
    for check in checks:
        if not check.answered:
            return f"{_UNCHECKED}: {check.reason}"
    if not checks and not needs_no_check:
        return f"{_UNCHECKED}: {step.label} has no check, rubric or `returns`"
    return None if expected.expect == "pass" else f"{step.label} should fail here, and passes"
