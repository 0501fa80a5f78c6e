"""Running one replay, and asking whether it came out well."""

import functools
import inspect
import time
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from culpable._contracts.spec import Outcome, Overlay, Spec
from culpable._evidence.code_checks import CodeCheck, lent_run, run_checks
from culpable._evidence.judging.session import JudgeSession, NoAnswer
from culpable._evidence.questions import Questions, ask
from culpable._model import Run
from culpable._model.errors import is_failure
from culpable._model.frameworks import descends_from
from culpable._model.run import is_tool, is_traced
from culpable._model.snapshot import snapshot
from culpable._model.snapshot.redaction import Rule
from culpable._model.text import error_text
from culpable._model.values.messages import fingerprint
from culpable._model.values.paths import places_in
from culpable._recording.recording import Recording, RecordingOptions, ReplayHook
from culpable._replay.escapes import admission, beyond_reach, effect_since, escape_during, refusal
from culpable._replay.rebuild import Unusable
from culpable._replay.recorded_run import RecordedRun
from culpable._replay.steering import ReplayLog, Setup, Steering
from culpable._replay.target import FunctionTarget, ReplayTarget
from culpable._runtime.plans import Batch, GivenUp, Plan


class Trial(NamedTuple):
    """One replay, and whether it came out well."""

    log: ReplayLog
    run: Run | None = None
    good: bool | None = None
    """`None` if there is no telling."""
    reason: str = ""
    """Why it is bad, or why there is no telling."""

    @property
    def result(self) -> tuple[object, ...]:
        return self.good, self.run and fingerprint(self.run.output)


@dataclass
class Trials:
    """Replays of one run, until the budget is spent."""

    original: RecordedRun
    target: ReplayTarget
    agents: Mapping[str, Spec]
    outcome: Outcome
    judge: JudgeSession | NoAnswer
    strict: bool
    rules: Sequence[Rule]
    budget: int
    afresh: set[int] = field(default_factory=set)
    """Steps that every replay runs again, since their record does not stand in for them."""
    _made: int = 0
    _began: float = field(default_factory=time.time)
    _refusal: str | None = None
    """Why no more replays may be made."""

    def __post_init__(self) -> None:
        self._escape = escape_during(self.original.run, self.agents)
        # A graph's code is all in steps, so there it is enough not to run the steps concerned.
        if self._escape and isinstance(self.target, FunctionTarget):
            self._refusal = refusal(self._escape)
        run = self.original.run
        if isinstance(self.target, FunctionTarget) and run.trace_id in run.aliases:
            self._refusal = self._refusal or beyond_reach(run, self.agents)

    @property
    def spent(self) -> bool:
        return self._made >= self.budget

    def make(self, setup: Setup) -> Plan[Trial]:
        if self.spent:
            return Trial(ReplayLog(), reason=f"the budget of {self.budget} replays is spent")
        if self._refusal:
            return Trial(ReplayLog(self._refusal), reason=f"the replay stopped: {self._refusal}")
        self._made += 1
        setup = Setup(setup.repairs, {*setup.afresh, *self.afresh}, setup.frozen)
        steering = Steering(self.original, self.agents, setup, self._escape)
        given = self.target, steering, self.original.run, self.strict, self.rules
        (run,) = yield Batch([functools.partial(play, *given)])
        log = steering.log
        escape = escape_during(run, self.agents) if isinstance(run, Run) else None
        if escape := escape or effect_since(self._began, self.agents):
            self._refusal = log.stopped = admission(escape)
        if log.stopped or not isinstance(run, Run):
            why = log.stopped or (str(run) if isinstance(run, GivenUp) else repr(run))
            log.stopped = why
            return Trial(log, reason=f"the replay stopped: {why}")
        broke = setup.repairs and run.error not in (None, self.original.run.error)
        # A step that only now ran may have needed what one that was repeated left behind.
        if broke and (missed := (log.distrusted & log.repeated) - self.afresh):
            self.afresh |= missed
            return (yield from self.make(setup))
        if run.error is not None:
            return Trial(log, run, False, f"it raised {run.error}")
        return Trial(log, run, *(yield from self._judged(run)))

    def _judged(self, run: Run) -> Plan[tuple[bool | None, str]]:
        if isinstance(self.outcome, str):
            if isinstance(self.judge, JudgeSession):
                self.judge.renew()
            (check,) = yield from ask([Questions(run).on_outcome(self.outcome)], self.judge)
        else:
            (check,) = yield from run_checks([CodeCheck(self.outcome, lent_run(run), {})])
        if not check.answered:
            return None, f"the outcome of the replay is unknown: {check.reason}"
        return check.status == "pass", check.reason


def play(
    target: ReplayTarget,
    steering: Steering,
    old: Run,
    strict: bool,
    rules: Sequence[Rule],
    overlay: Overlay | None = None,
) -> Run | Awaitable[Run]:
    """One replay of `old`. It counts only if `steering.log.stopped` stays `None`."""
    blocked = {check.consumer_step for check in old.checks if check.method == "requires"}
    strict = strict or any(s.ending == "refused" and s.index not in blocked for s in old.steps)
    hook = ReplayHook(steering, [], old)
    options = RecordingOptions(strict=strict, redact=rules, overlay=overlay)
    recording = Recording(old.name, old.input, options, hook)
    recording.set(
        thread=old.thread, tags=old.tags, metadata=old.metadata, output_keys=old.output_keys
    )

    async def rest(coming: Awaitable[Any]) -> Run:
        try:
            output = await coming
        except BaseException as error:
            return _finished(old, recording, steering.log, None, error)
        return _finished(old, recording, steering.log, output, None)

    try:
        output = target.play(old, recording)
    except BaseException as error:
        return _finished(old, recording, steering.log, None, error)
    if inspect.isawaitable(output):
        return rest(output)
    return _finished(old, recording, steering.log, output, None)


def _finished(
    old: Run, recording: Recording, log: ReplayLog, output: object, error: BaseException | None
) -> Run:
    # A run that the Agents SDK's runner began has the final output on record, and not the result.
    if descends_from(output, "RunResultBase") and old.name in {step.agent for step in old.steps}:
        output = getattr(output, "final_output", None)
    run = recording.finish(output, error)
    if error is not None and not is_failure(error):
        raise error
    log.stopped = log.stopped or _gap_in(error)
    if error is not None and (field := _field_of_a_lost_object(error, old)):
        log.stopped = log.stopped or (
            f"an object with the field {field!r} is on record only as JSON; annotate the "
            "parameter or the function that gives it, so that it can be built again"
        )
    known_errors = {None, old.error, *(step.error for step in old.steps)}
    if not known_errors.issuperset([run.error, *(step.error for step in run.steps)]):
        log.missing = log.missing or log.stand_in
    if not log.applied and fingerprint(run.output) != fingerprint(old.output):
        log.find_changed(output)
    # The function that was passed may be the one that starts the run.
    assert recording.replay
    inner = [each for each in recording.replay.inner_runs if each.name == old.name]
    if len(inner) == 1 and not run.steps and (error is None or inner[0].error):
        if inner[0].ending == "paused":
            log.stopped = log.stopped or "it paused"
        return inner[0]
    return recording.secrets.hide(run)[0]


def _field_of_a_lost_object(error: BaseException, old: Run) -> str | None:
    """Returns the field, if `error` came of reading a recorded mapping as an object."""
    if not (isinstance(error, AttributeError) and type(error.obj) is dict):
        return None
    if error.name not in error.obj or error_text(error) == old.error:
        return None
    answers = [step.output for step in old.steps if step.effects or is_tool(step)]
    # A tool's artifact is in the output of the node that called it.
    callers = {step.parent for step in old.steps if step.kind == "tool"}
    answers += [step.output for step in old.steps if step.index in callers and is_traced(step)]
    wanted = snapshot(error.obj)
    is_recorded = any(each.value == wanted for each in places_in([old.input, old.context, answers]))
    return error.name if is_recorded else None


def _gap_in(error: BaseException | None) -> str | None:
    """Why the replay stopped, if `error` is a stop and no failure of the application's."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_gap_in, error.exceptions)), None)
    return str(error) if isinstance(error, Unusable) else getattr(error, "culpable_gap", None)
