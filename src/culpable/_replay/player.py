"""Runs the application again on a recorded input.

Replays, `verify` and the cases all go through `Player.play`, so the same checks keep each of them
from repeating an action in the world.
"""

import functools
import inspect
import time
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from typing import Any

from culpable._contracts.spec import Overlay, Spec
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
from culpable._replay import escapes
from culpable._replay.declaration import (
    NOT_DECLARED,
    beyond_reach,
    is_replayable,
    steps_that_would_run,
)
from culpable._replay.rebuild import Unusable
from culpable._replay.recorded_run import RecordedRun
from culpable._replay.steering import ReplayLog, Steering
from culpable._replay.target import FunctionTarget, ReplayTarget
from culpable._runtime.plans import Batch, GivenUp, Overdue, Plan


@dataclass
class Player:
    """Makes replays of one application, for as long as that is safe."""

    target: ReplayTarget
    agents: Mapping[str, Spec]
    """Specs that can mark a step as one to hold back, beside the step's own."""
    _: KW_ONLY
    replayable: bool | None
    """What the caller declares, with a flag or a monitor."""
    rules: Sequence[Rule]
    strict: bool = False
    overlay: Overlay | None = None
    timeout: float | None = None
    """The seconds that one replay may take."""
    has_timed_out: bool = False
    _began: float | None = None
    """When its first replay began. An action before that cannot be the work of a replay."""
    _escape: str | None = None
    """What was called outside one of its replays. After that it makes no more."""

    def __post_init__(self) -> None:
        self.may_run = is_replayable(self.replayable, self.target.replayable)

    def owning_the_process(self) -> AbstractContextManager[None]:
        """Return a block in which the process does no other work, so a stray action is stopped."""
        return escapes.stopping_escapes(self.agents, self._note_escape)

    def would_run(self, run: Run) -> list[str]:
        """Return the names of the steps that a replay of `run` would really run."""
        return steps_that_would_run(run, self.target.agents, self.agents)

    def obstacle(self, original: RecordedRun) -> str | None:
        """Return why a recorded run must not be made again, or `None` if it may."""
        if not self.may_run:
            return NOT_DECLARED
        if not isinstance(self.target, FunctionTarget):
            # A graph's code is all in steps, so `Steering` can refuse just those concerned.
            return self._escape
        if original.escape:
            return escapes.refusal(original.escape)
        return beyond_reach(original.run, self.agents) or self._escape

    def play(self, steering: Steering) -> Plan[Run | None]:
        """Make one replay, and return its run as far as it got.

        If it did not reach its end, or there is no run, `steering.log.stopped` says why.
        """
        log = steering.log
        log.stopped = self.obstacle(steering.original)
        if log.stopped:
            return None
        if self._began is None:
            self._began = time.time()
        deadline = None if self.timeout is None else time.monotonic() + self.timeout
        (result,) = yield Batch([functools.partial(self._run, steering)], deadline=deadline)
        if isinstance(result, Overdue):
            self.has_timed_out = True
            # A thread cannot be killed, but it ends at its next step.
            log.stopped = f"it had not ended after the time limit of {self.timeout:g} s"
            return None
        call = escapes.escape_during(result, self.agents) if isinstance(result, Run) else None
        call = call or escapes.effect_since(self._began, self.agents)
        if call:
            self._note_escape(escapes.admission(call))
        if self._escape:
            log.stopped = self._escape
            return None
        if isinstance(result, Run):
            return result
        failure = str(result) if isinstance(result, GivenUp) else error_text(result)
        log.stopped = log.stopped or failure
        return None

    def _note_escape(self, reason: str) -> None:
        self._escape = self._escape or reason

    def _run(self, steering: Steering) -> Run | Awaitable[Run]:
        old = steering.original.run
        options = RecordingOptions(
            strict=self.strict or _was_strict(old), redact=self.rules, overlay=self.overlay
        )
        recording = Recording(old.name, old.input, options, ReplayHook(steering, [], old))
        recording.set(
            thread=old.thread, tags=old.tags, metadata=old.metadata, output_keys=old.output_keys
        )
        finish = functools.partial(_finish, old, recording, steering.log)

        async def finish_later(coming: Awaitable[Any]) -> Run:
            try:
                output = await coming
            except BaseException as error:
                return finish(None, error)
            return finish(output, None)

        try:
            output = self.target.play(old, recording)
        except BaseException as error:
            return finish(None, error)
        if inspect.isawaitable(output):
            return finish_later(output)
        return finish(output, None)


def _was_strict(run: Run) -> bool:
    """Whether a step was refused by something other than a guard."""
    blocked = {check.consumer_step for check in run.checks if check.method == "requires"}
    return any(step.ending == "refused" and step.index not in blocked for step in run.steps)


def _finish(
    old: Run, recording: Recording, log: ReplayLog, output: object, error: BaseException | None
) -> Run:
    """End a replay's recording, complete its log, and return its run."""
    # A run that the Agents SDK's runner began has the final output on record, and not the result.
    if descends_from(output, "RunResultBase") and old.name in {step.agent for step in old.steps}:
        output = getattr(output, "final_output", None)
    run = recording.finish(output, error)
    if error is not None:
        if not is_failure(error):
            raise error
        log.stopped = log.stopped or _gap_in(error) or _lost_object_behind(error, old)
    known_errors = {None, old.error, *(step.error for step in old.steps)}
    if not known_errors.issuperset([run.error, *(step.error for step in run.steps)]):
        log.missing = log.missing or log.stand_in
    if not log.applied and fingerprint(run.output) != fingerprint(old.output):
        log.distrust_holders_of(output)
    # The function that was passed may be the one that starts the run.
    assert recording.replay
    inner_runs = [inner for inner in recording.replay.inner_runs if inner.name == old.name]
    if len(inner_runs) == 1 and not run.steps and (error is None or inner_runs[0].error):
        if inner_runs[0].ending == "paused":
            log.stopped = log.stopped or "it paused"
        return inner_runs[0]
    return recording.secrets.hide(run)[0]


def _gap_in(error: BaseException) -> str | None:
    """Return why the replay stopped, if `error` is a stop and no failure of the application's."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_gap_in, error.exceptions)), None)
    if isinstance(error, Unusable):
        return str(error)
    return getattr(error, "culpable_gap", None)


def _lost_object_behind(error: BaseException, old: Run) -> str | None:
    """Return why the replay stopped, if `error` came of reading a recorded mapping as an object."""
    if not (isinstance(error, AttributeError) and type(error.obj) is dict):
        return None
    if error.name not in error.obj or error_text(error) == old.error:
        return None
    answers = [step.output for step in old.steps if step.effects or is_tool(step)]
    # A tool's artifact is in the output of the node that called it.
    callers = {step.parent for step in old.steps if step.kind == "tool"}
    answers += [step.output for step in old.steps if step.index in callers and is_traced(step)]
    mapping = snapshot(error.obj)
    if all(place.value != mapping for place in places_in([old.input, old.context, answers])):
        return None
    return (
        f"an object with the field {error.name!r} is on record only as JSON; annotate the "
        "parameter or the function that gives it, so that it can be built again"
    )
