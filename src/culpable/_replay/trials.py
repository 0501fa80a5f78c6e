"""Running one replay, and asking whether it came out well."""

import functools
import inspect
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from culpable._evidence.code_checks import CodeCheck, lent_run, run_checks
from culpable._evidence.questions import Questions, ask
from culpable._judging.messages import essence
from culpable._judging.panel import NoAnswer, Panel
from culpable._judging.plan import Calls, GivenUp, Plan
from culpable._model import Run
from culpable._model.redaction import Rule
from culpable._recording.recording import Recording
from culpable._recording.step import is_failure
from culpable._replay.rebuild import Unusable
from culpable._replay.script import Script
from culpable._replay.stage import Stage
from culpable._replay.steering import Course, Setup, Steering
from culpable._spec import Outcome, Spec


class Trial(NamedTuple):
    course: Course
    run: Run | None = None
    good: bool | None = None
    """`None` if there is no telling."""
    reason: str = ""
    """Why it is bad, or why there is no telling."""

    @property
    def result(self) -> tuple[object, ...]:
        return self.good, self.run and essence(self.run.output)


@dataclass
class Trials:
    """Replays of one run, until the budget is spent."""

    script: Script
    stage: Stage
    agents: Mapping[str, Spec]
    outcome: Outcome
    panel: Panel | NoAnswer
    strict: bool
    rules: Sequence[Rule]
    budget: int
    afresh: set[int] = field(default_factory=set)
    """Steps that every replay runs again, since their record does not stand in for them."""
    _made: int = 0

    @property
    def spent(self) -> bool:
        return self._made >= self.budget

    def make(self, setup: Setup) -> Plan[Trial]:
        if self.spent:
            return Trial(Course(), reason=f"the budget of {self.budget} replays is spent")
        self._made += 1
        setup = Setup(setup.repairs, {*setup.afresh, *self.afresh}, setup.frozen)
        steering = Steering(self.script, self.agents, setup)
        given = self.stage, steering, self.script.run, self.strict, self.rules
        (run,) = yield Calls([functools.partial(play, *given)])
        course = steering.course
        if course.stopped or not isinstance(run, Run):
            why = course.stopped or (str(run) if isinstance(run, GivenUp) else repr(run))
            course.stopped = why
            return Trial(course, reason=f"the replay stopped: {why}")
        if run.error is not None:
            return Trial(course, run, False, f"it raised {run.error}")
        return Trial(course, run, *(yield from self._judged(run)))

    def _judged(self, run: Run) -> Plan[tuple[bool | None, str]]:
        if isinstance(self.outcome, str):
            if isinstance(self.panel, Panel):
                self.panel.renew()
            (check,) = yield from ask([Questions(run).on_outcome(self.outcome)], self.panel)
        else:
            (check,) = yield from run_checks([CodeCheck(self.outcome, lent_run(run), {})])
        if not check.answered:
            return None, f"the outcome of the replay is unknown: {check.reason}"
        return check.status == "pass", check.reason


def play(
    stage: Stage, steering: Steering, old: Run, strict: bool, rules: Sequence[Rule]
) -> Run | Awaitable[Run]:
    """One replay of `old`. It counts only if `steering.course.stopped` stays `None`."""
    strict = strict or any(step.ending == "refused" for step in old.steps)
    recording = Recording(old.name, None, strict=strict, rules=rules)
    recording.quiet, recording.intercept, recording.inner_runs = True, steering, []
    recording.input = old.input
    recording.note(thread=old.thread, tags=old.tags, output_keys=old.output_keys)

    async def rest(coming: Awaitable[Any]) -> Run:
        try:
            output = await coming
        except BaseException as error:
            return _finished(old, recording, steering.course, None, error)
        return _finished(old, recording, steering.course, output, None)

    try:
        output = stage.play(old, recording)
    except BaseException as error:
        return _finished(old, recording, steering.course, None, error)
    if inspect.isawaitable(output):
        return rest(output)
    return _finished(old, recording, steering.course, output, None)


def _finished(
    old: Run, recording: Recording, course: Course, output: object, error: BaseException | None
) -> Run:
    run = recording.finish(output, error)
    if error is not None and not is_failure(error):
        raise error
    course.stopped = course.stopped or _gap_in(error)
    if not course.applied and essence(run.output) != essence(old.output):
        course.find_changed(output)
    # The function that was passed may be the one that starts the run.
    inner = [each for each in recording.inner_runs or () if each.name == old.name]
    if len(inner) == 1 and not run.steps and (error is None or inner[0].error):
        if inner[0].ending == "paused":
            course.stopped = course.stopped or "it paused"
        return inner[0]
    redaction = recording.redaction()
    return redaction(run) if redaction else run


def _gap_in(error: BaseException | None) -> str | None:
    """Why the replay stopped, if `error` is a stop and no failure of the application's."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_gap_in, error.exceptions)), None)
    return str(error) if isinstance(error, Unusable) else getattr(error, "culpable_gap", None)
