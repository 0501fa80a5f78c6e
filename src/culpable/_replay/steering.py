"""What each step of a replay does: run, repeat its record, take a repair, or stop the replay."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from culpable._contracts.spec import Spec, spec_of
from culpable._model import Json, Step, evolve
from culpable._model.graph.order import ancestors
from culpable._model.run import names_of_step
from culpable._model.text import error_text, quoted
from culpable._model.values.marks import marks_in
from culpable._model.values.messages import fingerprint
from culpable._recording.callee import callee_of
from culpable._recording.recording import Call, Recording
from culpable._recording.step import OpenStep
from culpable._replay.declaration import Danger
from culpable._replay.escapes import refusal
from culpable._replay.overrides import CallOverrides, instead, overrides_of
from culpable._replay.rebuild import Unusable, error_from
from culpable._replay.recorded_run import Match, Matcher, RecordedRun
from culpable._replay.repair import BoundRepair, Repair
from culpable._runtime.forks import new_lock

_SPARE_STEPS = 200
_CARRIED_OVER = ("goto", "error", "ending", "model", "role", "effects", "version", "owner")


class Stopped(BaseException):
    """Ends a replay that cannot go on safely. No `except Exception` catches it."""


@dataclass(frozen=True)
class Setup:
    """How one replay differs from the recorded run."""

    repairs: Sequence[BoundRepair] = ()
    afresh: Collection[int] = ()
    """Recorded steps to run again although their input is unchanged."""
    frozen: bool = False
    """No other step reacts to the repairs: each only passes on what it had passed on."""
    answers_new_input: bool = False
    """A tool that gets other arguments gives a recorded output, so that checks can see them."""


@dataclass
class ReplayLog:
    """What happened in one replay."""

    stopped: str | None = None
    applied: set[BoundRepair] = field(default_factory=set)
    ran: list[Step | None] = field(default_factory=list)
    """For each step that really ran, the recorded one that it stood for."""
    stale: set[str] = field(default_factory=set)
    """Agents with effects that gave their recorded output for a new input."""
    unanswered: str | None = None
    """The tool or action at which it stopped, for want of a recorded output."""
    missing: str | None = None
    """What the run used that the record lacks. If the run then differs, that proves nothing."""
    stand_in: str | None = None
    """What the run was given in place of a value that the record lacks, used or not."""
    withheld: set[int] = field(default_factory=set)
    """The replay's own steps that were kept from running."""
    repeated: set[int] = field(default_factory=set)
    """The recorded steps that gave their record, although they could have run."""
    lent: dict[int, tuple[object, set[int]]] = field(default_factory=dict)
    """By identity, each object handed to repeated steps, and those steps."""
    distrusted: set[int] = field(default_factory=set)
    """Steps that seem to have done more than their output says, such as change an argument."""

    def distrust_holders_of(self, value: object) -> None:
        """Distrust the repeated steps that were handed `value`, which is not as it was recorded."""
        if id(value) in self.lent:
            self.distrusted |= self.lent[id(value)][1]


class Steering:
    """Is told of each step that a replay is about to run, and says what to call instead."""

    def __init__(self, original: RecordedRun, setup: Setup) -> None:
        self.original = original
        self.setup = setup
        self.log = ReplayLog()
        self._matcher = Matcher(original)
        self._stands_for: dict[OpenStep | None, Step | None] = {}
        self._replaced: dict[OpenStep, BoundRepair] = {}
        """The steps in which a repair's function runs."""
        self._lock = new_lock()
        repaired = [step for bound in setup.repairs for step in bound.steps]
        self._around_repairs = {
            outer.index for step in repaired for outer in ancestors(original.run, step.index)
        }

    def __call__(self, step: OpenStep, call: Call) -> Call:
        with self._lock:
            if step.recording.over:
                raise Stopped("the replay is over")
            # It stays stopped, even if the application swallows the exception.
            if self.log.stopped is None:
                try:
                    return self._steer(step, call)
                except Unusable as error:
                    self.log.stopped = f"at {step.record.label}, {error}"
                except Exception as error:
                    self.log.stopped = f"at {step.record.label}, {error_text(error)}"
            raise Stopped(self.log.stopped)

    def _steer(self, step: OpenStep, call: Call) -> Call:
        run = self.original.run
        overrides = overrides_of(step, call)
        if len(self._stands_for) > 10 * len(run.steps) + _SPARE_STEPS:
            raise Unusable(f"the replay had taken {len(self._stands_for):,} steps without ending")
        match = self._matcher.match(step.record, self._stands_for.get(step.parent))
        recorded = self._stands_for[step] = match.step
        if recorded and not match.has_same_input:
            self._distrust_sources_of(recorded, call)

        replacement = None
        for bound in self._repairs_for(step, match):
            self.log.applied.add(bound)
            if bound.repair.kind == "function":
                replacement = bound
            elif bound.repair.kind == "evidence":
                overrides.overlay(bound.repair.value)
                is_same = recorded is not None and _is_equal(step.record.input, recorded.input)
                match = match._replace(has_same_input=is_same)
            elif repaired := self._repaired(overrides, bound.repair, recorded):
                return repaired
        if replacement:
            self._admit(step, recorded)
            return self._replaced_by(replacement, overrides)

        if not hasattr(call[0], "culpable_cannot_act"):
            danger = self.original.danger_of(step.record)
            if danger:
                self.log.withheld.add(step.record.index)
                return self._withheld(overrides, match, danger)
            skipped = self._skipped(overrides, match)
            if skipped:
                return skipped
        self._admit(step, recorded)
        return overrides.call

    def _distrust_sources_of(self, recorded: Step, call: Call) -> None:
        """Distrust the steps that may be why a call's input differs from the recorded one."""
        # Whoever routed here may have sent something along, which is not on record.
        steps = self.original.run.steps
        self.log.distrusted.update(index for index in recorded.after if steps[index].goto)
        for argument in _containers_in(call):
            self.log.distrust_holders_of(argument)

    def _admit(self, step: OpenStep, recorded: Step | None) -> None:
        """Note that code will really run in a step. Raise `Unusable` if none may."""
        if self.setup.frozen and not (recorded and recorded.index in self._around_repairs):
            raise Unusable("a step would have to run")
        if step.instance is not None:
            self.log.distrust_holders_of(step.instance)
        escape = self.original.escape
        if escape and recorded and (recorded.started_at or 0) <= escape.at:
            raise Unusable(refusal(escape))
        self.log.ran.append(recorded)

    def _repairs_for(self, step: OpenStep, match: Match) -> list[BoundRepair]:
        """Return the repairs of a step, but for any whose function it is called from."""
        under_way = set()
        outer = step.parent
        while outer is not None and self._replaced:
            under_way.add(self._replaced.get(outer))
            outer = outer.parent
        return [
            bound
            for bound in self.setup.repairs
            if bound not in under_way and _is_meant_for(bound, step.record, match)
        ]

    def _repaired(
        self, overrides: CallOverrides, repair: Repair, recorded: Step | None
    ) -> Call | None:
        """Return the call that gives a repair's result, or `None` if the step has work to do."""
        if repair.kind == "remove":
            return overrides.removing(recorded)
        if repair.kind == "route":
            return overrides.routing(recorded, repair.value, self.original.run)
        if recorded and recorded.changed and not self.original.danger_of(overrides.step.record):
            return overrides.amending(recorded, repair.value)
        return overrides.replacing(recorded, repair.value)

    def _replaced_by(self, bound: BoundRepair, overrides: CallOverrides) -> Call:
        """Return the call of a repair's function."""
        step, function = overrides.step, bound.repair.value
        danger = self.original.danger_of(step.record)
        effects = (spec_of(function) or Spec()).effects
        if effects or (danger == "effects" and effects is None):
            raise Unusable(
                "which has effects, the repair's function may have them too; "
                "use Repair.output or, if it acts on nothing, decorate it with agent(effects=False)"
            )
        self._replaced[step] = bound
        if callee_of(function):  # Its own `@agent` would make a second step of the call.
            function = function.__wrapped__
        call, args, kwargs = overrides.calling(function)
        # The function may build on the agent by calling it. That call is part of this step, unless
        # it must be held back.
        absorbs = None if danger else overrides.decorator()

        def run(*args: object, **kwargs: object) -> object:
            step.absorbs, step.instead = absorbs, None
            return call(*args, **kwargs)

        return run, args, kwargs

    def _withheld(self, overrides: CallOverrides, match: Match, danger: Danger) -> Call:
        """Return the call that stands in for a step which must not run."""
        step, recorded = overrides.step.record, match.step
        # Two objects with no JSON form look alike. Once a repair is in play they need not be.
        is_opaque = marks_in(step.input) - {"redacted"} and self.log.applied
        is_same = match.has_same_input and not is_opaque
        if recorded and is_same and not _has_output(recorded):
            if recorded.ending == "raised":
                error = error_from(recorded.error or "")
                return instead(overrides.call, functools.partial(_raise, error))
            if recorded.ending == "refused":
                return instead(overrides.call, functools.partial(self._stop_unless_refused, step))
        takes_any_answer = self.setup.answers_new_input and not match.has_same_input
        if takes_any_answer and recorded and not _has_output(recorded):
            recorded = next(filter(_has_output, self.original.calls_like(step)), None)
        may_stand_in = is_same or takes_any_answer or danger == "effects"
        if not (recorded and _has_output(recorded) and may_stand_in):
            self.log.unanswered = step.label
            raise Unusable(_why_unanswered(step, danger))
        reader = self.original.reader_of_changes(recorded)
        if reader:
            raise Unusable(
                f"which a replay does not run, the state that {reader.label} needs is not "
                "written; move that write into a step of its own or, if it acts on nothing "
                "else, give it effects=False"
            )
        if not is_same:
            self.log.stale.add(recorded.agent)
        return self._repeated(overrides, recorded)

    def _stop_unless_refused(self, step: Step) -> None:
        """Stop the replay. This runs only if a tool's schema now accepts a call that it refused."""
        self.log.unanswered = step.label
        self.log.stopped = self.log.stopped or (
            f"at {step.label}, there is no recorded output, since its schema had refused this call"
        )
        raise Stopped(self.log.stopped)

    def _skipped(self, overrides: CallOverrides, match: Match) -> Call | None:
        """Return the call that repeats the record of a step which need not run, or else `None`."""
        step, recorded = overrides.step, match.step
        if recorded is None or not _has_output(recorded):
            return None
        if recorded.index in self._around_repairs or self.original.shares_state(recorded):
            return None
        if self.setup.frozen:
            return self._repeated(overrides, _passing_on(recorded, step.record.input))
        if not match.has_same_input or match.is_repeat or recorded.index in self.setup.afresh:
            return None
        if marks_in([recorded.input, recorded.state]) or not overrides.can_skip(recorded):
            return None
        if recorded.state and not _is_equal(recorded.state, step.record.state):
            return None
        try:
            skipped = self._repeated(overrides, recorded)
        except Unusable:
            return None
        self.log.repeated.add(recorded.index)
        lent = list(_containers_in(overrides.call))
        if step.instance is not None:  # It may hold what a method was run for, in no plain data.
            lent.append(step.instance)
        for value in lent:
            self.log.lent.setdefault(id(value), (value, set()))[1].add(recorded.index)
        return skipped

    def _repeated(self, overrides: CallOverrides, recorded: Step) -> Call:
        call = overrides.repeating(recorded)
        self._copy_children(overrides.step, recorded)
        return call

    def _copy_children(self, parent: OpenStep, recorded: Step) -> None:
        """Record a repeated step's calls again, since an outcome may ask which were made."""
        for child in self.original.children.get(recorded.index, ()):
            self._matcher.take(child)
            spec = Spec(name=child.agent)
            step = OpenStep(
                parent.recording, spec, child.input, parent, kind=child.kind, traced=True
            )
            self._copy_children(step, child)
            step.close(child.output, **{name: getattr(child, name) for name in _CARRIED_OVER})


def note_missing(recording: Recording, reason: str) -> None:
    """Note that the replay of `recording` used something that is not on record."""
    log = _steering_of(recording).log
    log.missing = log.missing or reason


def note_stand_in(recording: Recording, reason: str) -> None:
    """Note that a replay was given a stand-in for a value, which a new error may be due to."""
    log = _steering_of(recording).log
    log.stand_in = log.stand_in or reason


def runs_every_step(recording: Recording) -> bool:
    """Whether a replay repeats no record but those of the steps that it holds back."""
    steering = _steering_of(recording)
    return len(steering.setup.afresh) == len(steering.original.run.steps)


def _steering_of(recording: Recording) -> Steering:
    assert recording.replay and isinstance(recording.replay.steer, Steering)
    return recording.replay.steer


def _is_meant_for(bound: BoundRepair, step: Step, match: Match) -> bool:
    """Whether a repair applies to this step of a replay."""
    if not bound.steps:  # Only today's code reaches this agent.
        return bound.repair.agent in names_of_step(step)
    if isinstance(bound.repair.agent, int):
        return match.step is bound.steps[0] and not match.is_repeat
    if step.owner and bound.steps[0].owner:
        return match.step is not None and match.step.label in (call.label for call in bound.steps)
    return bound.steps[0].agent in (step.agent, *step.aliases)


def _why_unanswered(step: Step, danger: Danger) -> str:
    given = quoted(step.input)
    if danger == "effects":
        return f"which has effects, there is no recorded output to use for {given}"
    return (
        f"a tool, there is no recorded output for this input, {given}; answer for it with "
        "Repair.output or, if it only reads, give it effects=False so that it may run"
    )


def _containers_in(call: Call) -> Iterator[object]:
    """Yield the arguments, and the values of a state, that a step could change in place."""
    _, args, kwargs = call
    for argument in (*args, *kwargs.values()):
        values = [argument]
        if isinstance(argument, dict):
            values += argument.values()
        for value in values:
            if not isinstance(value, str | int | float | tuple | None):
                yield value


def _is_equal(one: Json, other: Json) -> bool:
    return fingerprint(one) == fingerprint(other)


def _has_output(step: Step) -> bool:
    return step.ending == "returned" or (step.ending == "refused" and step.output is not None)


def _raise(error: Exception) -> None:
    raise error


def _passing_on(recorded: Step, given: Json) -> Step:
    """Return `recorded`, with whatever it had copied from its input copied from `given` instead."""
    old, output = recorded.input, recorded.output
    copies = [(old, given)]
    if isinstance(old, dict) and isinstance(given, dict):
        copies += [(old[key], given[key]) for key in old if key in given]

    def carried(value: Json) -> Json:
        return next((new for was, new in copies if was == value), value)

    if isinstance(output, dict) and carried(output) is output:
        return evolve(recorded, output={key: carried(item) for key, item in output.items()})
    return evolve(recorded, output=carried(output))
