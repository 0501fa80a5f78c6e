"""What each step of a replay does: run, repeat its record, take a repair, or stop the replay."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from culpable._contracts.spec import Spec, spec_of
from culpable._model import Json, Step, evolve
from culpable._model.graph.order import ancestors
from culpable._model.run import names_of_step
from culpable._model.text import error_text, quoted
from culpable._model.values.marks import marks_in
from culpable._model.values.messages import fingerprint
from culpable._recording.outside import OutsideCall
from culpable._recording.recording import Call, Recording
from culpable._recording.step import OpenStep
from culpable._replay.escapes import refusal
from culpable._replay.overrides import CallOverrides, instead, overrides_of, undecorated
from culpable._replay.rebuild import Unusable, error_from
from culpable._replay.recorded_run import Match, Matcher, RecordedRun
from culpable._replay.repair import BoundRepair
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
    lent: dict[int, tuple[object, set[int]]] = field(default_factory=dict)
    """By identity, each object handed to steps that did not run, and those steps."""
    distrusted: set[int] = field(default_factory=set)
    """Steps that seem to have done more than their output says, such as change an argument."""

    def find_changed(self, value: object) -> None:
        self.distrusted |= self.lent.get(id(value), (None, set()))[1]


class Steering:
    """The intercept of one replay."""

    def __init__(
        self,
        original: RecordedRun,
        agents: Mapping[str, Spec],
        setup: Setup,
        escape: OutsideCall | None = None,
    ) -> None:
        """`escape` is the last action that ran outside the original run while that went on."""
        self.log = ReplayLog()
        self.runs_every_step = len(setup.afresh) == len(original.run.steps)
        self._escape = escape
        self._original, self._agents, self._setup = original, agents, setup
        self._matcher = Matcher(original)
        self._stands_for: dict[OpenStep | None, Step | None] = {}
        self._replaced: dict[OpenStep, BoundRepair] = {}
        self._lock = new_lock()
        repaired = [step for each in setup.repairs for step in each.steps]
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
        run, log, overrides = self._original.run, self.log, overrides_of(step, call)
        if len(self._stands_for) > 10 * len(run.steps) + _SPARE_STEPS:
            raise Unusable(f"the replay had taken {len(self._stands_for):,} steps without ending")
        match = self._matcher.match(step.record, self._stands_for.get(step.parent))
        recorded = self._stands_for[step] = match.step
        if recorded and not match.same:
            # Whoever routed here may have sent something along, which is not on record.
            log.distrusted.update(each for each in recorded.after if run.steps[each].goto)
            for argument in _containers_in(call):
                log.find_changed(argument)
        replacement = None
        for each in self._repairs_for(step, match):
            log.applied.add(each)
            repair = each.repair
            if repair.kind == "function":
                replacement = each
                continue
            if repair.kind == "output":
                if recorded and recorded.changed and not self._danger(step):
                    return overrides.amending(recorded, repair.value)
                return overrides.replacing(recorded, repair.value)
            if repair.kind == "remove":
                return overrides.removing(recorded)
            if repair.kind == "evidence":
                overrides.overlay(repair.value)
                match = self._rematched(step.record, match)
            elif routed := overrides.routing(recorded, repair.value, run):
                return routed
        if not replacement and not hasattr(call[0], "culpable_cannot_act"):
            if danger := self._danger(step):
                log.withheld.add(step.record.index)
                return self._withheld(overrides, match, danger)
            if skipped := self._skipped(overrides, match):
                return skipped
        if self._setup.frozen and not (recorded and recorded.index in self._around_repairs):
            raise Unusable("a step would have to run")
        if step.instance is not None:
            log.find_changed(step.instance)
        if self._escape and recorded and (recorded.started_at or 0) <= self._escape.at:
            raise Unusable(refusal(self._escape))
        log.ran.append(recorded)
        return self._in_its_place(overrides, replacement) if replacement else overrides.call

    def _in_its_place(self, overrides: CallOverrides, each: BoundRepair) -> Call:
        step, own = overrides.step, spec_of(each.repair.value)
        danger, effects = self._danger(step), own.effects if own else None
        if effects or (danger == "effects" and effects is None):
            raise Unusable(
                "which has effects, the repair's function may have them too; "
                "use Repair.output or, if it acts on nothing, decorate it with agent(effects=False)"
            )
        self._replaced[step] = each
        call, args, kwargs = overrides.calling(undecorated(each.repair.value))
        # The function may build on the agent by calling it. That call is part of this step, unless
        # it must be held back.
        absorbs = None if danger else overrides.decorator()

        def run(*args: object, **kwargs: object) -> object:
            step.absorbs, step.instead = absorbs, None
            return call(*args, **kwargs)

        return run, args, kwargs

    def _repairs_for(self, opened: OpenStep, match: Match) -> list[BoundRepair]:
        step, around, outer = opened.record, set(), opened.parent
        while outer is not None and self._replaced:
            around.add(self._replaced.get(outer))
            outer = outer.parent

        def applies(each: BoundRepair) -> bool:
            if each in around:
                return False
            if not each.steps:  # Only today's code reaches this agent.
                return each.repair.agent in names_of_step(step)
            if isinstance(each.repair.agent, int):
                return match.step is each.steps[0] and not match.again
            if step.owner and each.steps[0].owner:
                return any(match.step and match.step.label == s.label for s in each.steps)
            return each.steps[0].agent in (step.agent, *step.aliases)

        return list(filter(applies, self._setup.repairs))

    def _rematched(self, step: Step, match: Match) -> Match:
        same = match.step is not None and fingerprint(step.input) == fingerprint(match.step.input)
        return match._replace(same=same)

    def _danger(self, step: OpenStep) -> str | None:
        return self._original.danger_of(step.record, self._agents)

    def _withheld(self, overrides: CallOverrides, match: Match, danger: str) -> Call:
        """Returns the call that stands in for a step which must not run."""
        step, recorded = overrides.step.record, match.step
        # Two objects with no JSON form look alike. Once a repair is in play they need not be.
        is_opaque = marks_in(step.input) - {"redacted"} and self.log.applied
        is_same = match.same and not is_opaque
        if recorded and is_same and recorded.ending == "raised":
            error = error_from(recorded.error or "")

            def raise_again() -> None:
                raise error

            return instead(overrides.call, raise_again)
        if recorded and is_same and recorded.ending == "refused" and not _has_output(recorded):
            return instead(overrides.call, functools.partial(self._stop_unless_refused, step))
        if not match.same and self._setup.answers_new_input and not _has_output(recorded):
            recorded = next(filter(_has_output, self._original.calls_like(step)), None)
        may_stand_in = danger == "effects" or (self._setup.answers_new_input and not match.same)
        if recorded and _has_output(recorded) and (is_same or may_stand_in):
            if reader := self._original.needs_changes_of(recorded):
                raise Unusable(
                    f"which a replay does not run, the state that {reader.label} needs is not "
                    "written; move that write into a step of its own or, if it acts on nothing "
                    "else, give it effects=False"
                )
            if not is_same:
                self.log.stale.add(recorded.agent)
            return self._repeated(overrides, recorded)
        self.log.unanswered = step.label
        given = quoted(step.input)
        if danger == "effects":
            raise Unusable(f"which has effects, there is no recorded output to use for {given}")
        raise Unusable(
            f"a tool, there is no recorded output for this input, {given}; answer for it with "
            "Repair.output or, if it only reads, give it effects=False so that it may run"
        )

    def _stop_unless_refused(self, step: Step) -> None:
        """Stands for a tool whose schema refused this call. It is reached if today's does not."""
        self.log.unanswered = step.label
        self.log.stopped = self.log.stopped or (
            f"at {step.label}, there is no recorded output, since its schema had refused this call"
        )
        raise Stopped(self.log.stopped)

    def _skipped(self, overrides: CallOverrides, match: Match) -> Call | None:
        recorded, setup = match.step, self._setup
        if not (recorded and _has_output(recorded)) or recorded.index in self._around_repairs:
            return None
        if self._original.shares_state(recorded):
            return None
        if setup.frozen:
            return self._repeated(overrides, _passing_on(recorded, overrides.step.record.input))
        if not match.same or match.again or recorded.index in setup.afresh:
            return None
        if marks_in([recorded.input, recorded.state]) or not overrides.can_skip(recorded):
            return None
        if recorded.state and fingerprint(recorded.state) != fingerprint(
            overrides.step.record.state
        ):
            return None
        try:
            skipped = self._repeated(overrides, recorded)
        except Unusable:
            return None
        self.log.repeated.add(recorded.index)
        # An object on `self` that is no plain data may hold what a method was run for.
        instance = overrides.step.instance
        may_write = instance is not None
        for argument in (*_containers_in(overrides.call), *[instance] * may_write):
            self.log.lent.setdefault(id(argument), (argument, set()))[1].add(recorded.index)
        return skipped

    def _repeated(self, overrides: CallOverrides, recorded: Step) -> Call:
        call = overrides.repeating(recorded)
        self._copy_children(overrides.step, recorded)
        return call

    def _copy_children(self, parent: OpenStep, recorded: Step) -> None:
        """An outcome may ask which tools were called, so a repeated step keeps its calls."""
        for child in self._original.children.get(recorded.index, ()):
            self._matcher.take(child)
            spec = Spec(name=child.agent)
            step = OpenStep(
                parent.recording, spec, child.input, parent, kind=child.kind, traced=True
            )
            self._copy_children(step, child)
            step.close(child.output, **{name: getattr(child, name) for name in _CARRIED_OVER})


def note_missing(recording: Recording, reason: str) -> None:
    """Notes that the replay of `recording` used something that is not on record."""
    log = _steering_of(recording).log
    log.missing = log.missing or reason


def note_stand_in(recording: Recording, reason: str) -> None:
    """Notes that a replay was given a stand-in for a value, which a new error may be due to."""
    log = _steering_of(recording).log
    log.stand_in = log.stand_in or reason


def runs_every_step(recording: Recording) -> bool:
    """Returns whether a replay repeats no record but those of the steps that it holds back."""
    return _steering_of(recording).runs_every_step


def _steering_of(recording: Recording) -> Steering:
    assert recording.replay and isinstance(recording.replay.steer, Steering)
    return recording.replay.steer


def _containers_in(call: Call) -> Iterator[object]:
    """The arguments, and the values of a state, that a step could change in place."""
    for argument in (*call[1], *call[2].values()):
        values = [argument]
        if isinstance(argument, dict):
            values += argument.values()
        for each in values:
            if not isinstance(each, str | int | float | tuple | None):
                yield each


def _has_output(step: Step | None) -> bool:
    if step is None:
        return False
    return step.ending == "returned" or (step.ending == "refused" and step.output is not None)


def _passing_on(recorded: Step, given: Json) -> Step:
    """`recorded`, with whatever it had copied from its input copied from `given` instead."""
    old, output = recorded.input, recorded.output
    copies = [(old, given)]
    if isinstance(old, dict) and isinstance(given, dict):
        copies += [(old[key], given[key]) for key in old if key in given]

    def carried(value: Json) -> Json:
        return next((new for was, new in copies if was == value), value)

    if isinstance(output, dict) and carried(output) is output:
        return evolve(recorded, output={key: carried(item) for key, item in output.items()})
    return evolve(recorded, output=carried(output))
