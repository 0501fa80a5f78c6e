"""Holding today's code to a case. Each function returns what is wrong, or `None`."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from culpable._async import Batch, Plan, run_sync
from culpable._graph.order import ancestors
from culpable._model import Cause, Check, Run, Step, Verdict, evolve
from culpable._model.methods import outcome_status, traits_of
from culpable._model.run import names_for, names_of_step
from culpable._model.verdict import labels_of
from culpable._monitor.monitor import Monitor
from culpable._recording.recording import Call
from culpable._recording.step import OpenStep
from culpable._replay.recorded_run import RecordedRun
from culpable._replay.steering import Setup, Steering, Stopped
from culpable._replay.target import target_of
from culpable._replay.trials import play
from culpable._spec import Spec, named
from culpable._text import error_text, unknown_name
from culpable._values.messages import fingerprint
from culpable.testing._case import Case, Expectation, cannot_run, own_checks, raised

_UNCHECKED = "could not be checked"
_DONE = "the agent under test has ended"
_NO_PIPELINE = (
    f"{_UNCHECKED}: define a fixture named culpable_pipeline, which returns your watched graph "
    "or pipeline function"
)


class _Isolating(Steering):
    """Earlier steps repeat their record, one step runs, and then the replay stops."""

    def __init__(self, original: RecordedRun, agents: Mapping[str, Spec], target: Step) -> None:
        run = original.run
        inside = [s.index for s in run.steps if target in ancestors(run, s.index)]
        around = [step.index for step in ancestors(run, target.index)]
        super().__init__(original, agents, Setup(afresh={target.index, *inside, *around}))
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
    case: Case
    pipeline: object
    agents: Mapping[str, Spec]
    monitor: Monitor

    def whole(self) -> str | None:
        return self._still_yields() if self.case.expect == "cause" else self._now_passes()

    def alone(self, expected: Expectation) -> str | None:
        step = self.case.run.steps[expected.step]
        if self.case.expect == "cause":
            unmatched = self._unmatched(step) if self._had_standards(step.label) else None
            return unmatched or _held_to(expected, step, self._saved_verdict)
        if self.pipeline is None:
            return _NO_PIPELINE
        steering = _Isolating(RecordedRun(self.case.run), self.agents, step)
        run = run_sync(self._played(steering))
        index = steering.found.index if steering.found else None
        stopped = run if isinstance(run, str) else steering.log.stopped
        if isinstance(run, str) or index is None or run.steps[index].ending == "cancelled":
            return f"{_UNCHECKED}: {stopped or _never_reached(expected.agent, steering.names)}"
        # Only this step's questions are worth a judge's time.
        specs = [spec if at == index else None for at, spec in enumerate(vars(run)["_specs"])]
        run = evolve(run, _specs=specs, ending="cancelled", error=None, error_from=None)
        verdict = self._diagnosed(run, [run.steps[index]])
        found = (c for c in own_checks(step, self.case.run.checks) if c.status == "fail")
        by_itself = raised(step) or any(traits_of(check).built_in for check in found)
        return _held_to(expected, run.steps[index], verdict, needs_no_check=by_itself)

    def _now_passes(self) -> str | None:
        if self.pipeline is None:
            return _NO_PIPELINE
        old = self.case.run
        steering = Steering(RecordedRun(old), self.agents, Setup(afresh=range(len(old.steps))))
        run = run_sync(self._played(steering))
        if isinstance(run, str) or steering.log.stopped:
            return f"{_UNCHECKED}: {steering.log.stopped or run}"
        verdict = self._diagnosed(run, run.steps)
        blamed = verdict.cause.step if verdict.cause else None
        if blamed is not None and cannot_run(run.steps[blamed]):
            return f"{_UNCHECKED}: its cause is a step that was held back{_held_back(run)}"
        if verdict.status in ("attributed", "unexplained"):
            return f"this input still fails\n{verdict}{_held_back(run)}"
        if verdict.gaps:
            return f"{_UNCHECKED}\n{verdict}"
        # Whatever showed the failure must still be looking, or passing means nothing.
        failed = [check for check in old.checks if check.status == "fail"]
        by_user = self.case.symptom and not self.case.cause and old.error is None
        if (by_user or outcome_status(failed)) and outcome_status(verdict.checks) is None:
            return f"{_UNCHECKED}: the culpable_monitor fixture must have an outcome check"
        if verdict.status != "passed" and (any(map(_must_be_asked, failed)) or not self.case.cause):
            return f"{_UNCHECKED}: nothing in the pipeline has a contract, a check or a rubric"
        return None

    def _still_yields(self) -> str | None:
        cause = self.case.cause
        assert cause is not None
        steps = {step.label: step for step in self.case.run.steps}
        for name in filter(self._had_standards, filter(None, labels_of(cause))):
            if unmatched := self._unmatched(steps[name]):
                return unmatched
        verdict = self._saved_verdict
        if verdict.cause and self._identity(verdict.cause) == self._identity(cause):
            return None
        finding = _UNCHECKED if verdict.gaps else "the cause has changed"
        return f"{finding}\nexpected {cause}\n{verdict}"

    def _diagnosed(self, run: Run, steps: Sequence[Step]) -> Verdict:
        """`agents` only fills in for a step with no standards of its own, which saw more."""
        live, given = vars(run)["_specs"], {}
        for step in steps:
            own = live[step.index] or Spec()
            bare = not (own.accepts or own.returns or own.checks or own.rubric or own.needs)
            if bare and (spec := named(self.agents, *names_for(step.agent, (), step.owner))):
                given[step.label] = spec
        return self.monitor.diagnose(run, given)

    @functools.cached_property
    def _saved_verdict(self) -> Verdict:
        run = self.case.run
        kept = tuple(check for check in run.checks if not _must_be_asked(check))
        return self.monitor.diagnose(evolve(run, checks=kept), self.agents)

    def _identity(self, cause: Cause) -> tuple[str | None, ...]:
        names = (cause.agent, cause.consumer)
        today = (self.agents[n].name if n and n in self.agents else n for n in names)
        return cause.kind, cause.owner, cause.consumer_owner, *today

    def _had_standards(self, name: str) -> bool:
        """An agent that only raised, or only produced, may never have had a spec."""
        run = self.case.run
        owners = (
            check.step if check.consumer_step is None else check.consumer_step
            for check in run.checks
            if traits_of(check).option
        )
        return any(index is not None and run.steps[index].label == name for index in owners)

    def _unmatched(self, step: Step) -> str | None:
        if named(self.agents, *names_for(step.agent, (), step.owner)):
            return None
        return f"{unknown_name('agent', step.label, self.agents, 'in culpable_agents')}. {_RENAMED}"

    def _played(self, steering: Steering) -> Plan[Run | str]:
        target, rules = target_of(self.pipeline), self.monitor._config.rules
        (run,) = yield Batch(
            [functools.partial(play, target, steering, self.case.run, False, rules)]
        )
        return run if isinstance(run, Run) else error_text(run)


_RENAMED = "If it was renamed, give it aliases=[...] with its old name."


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
        "If the fix is in a tool, give it effects=False so that it runs."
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
    checks = own_checks(step, verdict.checks)
    failures = [check.reason for check in checks if check.status == "fail"]
    failures += [step.error] if step.error and step.ending == "raised" else []
    if failures:
        return None if expected.expect == "fail" else f"{step.label} fails: {'; '.join(failures)}"
    if unanswered := [check.reason for check in checks if not check.answered]:
        return f"{_UNCHECKED}: {unanswered[0]}"
    if not checks and not needs_no_check:
        return f"{_UNCHECKED}: {step.label} has no check, rubric or `returns`"
    return None if expected.expect == "pass" else f"{step.label} should fail here, and passes"
