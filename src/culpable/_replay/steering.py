"""What each step of a replay does: run, repeat its record, take a repair, or stop the replay."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from culpable._graph.order import ancestors
from culpable._judging.messages import essence
from culpable._model import Json, Step, evolve
from culpable._model.marks import marks_in
from culpable._model.text import error_text
from culpable._recording.recording import Call
from culpable._recording.step import OpenStep
from culpable._replay.moves import Moves, instead, moves_of
from culpable._replay.rebuild import Unusable, error_from
from culpable._replay.repair import Aimed
from culpable._replay.script import Match, Matcher, Script
from culpable._spec import Spec

_SPARE_STEPS = 200
_CARRIED_OVER = ("goto", "error", "ending", "model", "role", "effects", "version")


class Stopped(BaseException):
    """Ends a replay that cannot go on safely. No `except Exception` catches it."""


@dataclass(frozen=True)
class Setup:
    """How one replay differs from the recorded run."""

    repairs: Sequence[Aimed] = ()
    afresh: Collection[int] = ()
    """Recorded steps to run again although their input is unchanged."""
    frozen: bool = False
    """No other step reacts to the repairs: each only passes on what it had passed on."""


@dataclass
class Course:
    """What happened in one replay."""

    stopped: str | None = None
    applied: set[Aimed] = field(default_factory=set)
    ran: list[Step | None] = field(default_factory=list)
    """For each step that really ran, the recorded one that it stood for."""
    stale: set[str] = field(default_factory=set)
    """Agents with effects that gave their recorded output for a new input."""
    repeated: set[int] = field(default_factory=set)
    lent: dict[int, tuple[object, set[int]]] = field(default_factory=dict)
    """By identity, each object handed to steps that did not run, and those steps."""
    distrusted: set[int] = field(default_factory=set)
    """Steps that seem to have done more than their output says, such as change an argument."""

    def find_changed(self, value: object) -> None:
        self.distrusted |= self.lent.get(id(value), (None, set()))[1]


class Steering:
    """The intercept of one replay."""

    def __init__(self, script: Script, agents: Mapping[str, Spec], setup: Setup) -> None:
        self.course = Course()
        self._script, self._agents, self._setup = script, agents, setup
        self._matcher = Matcher(script)
        self._stands_for: dict[OpenStep | None, Step | None] = {}
        self._lock = threading.Lock()
        repaired = [step for each in setup.repairs for step in each.steps]
        self._around_repairs = {
            outer.index for step in repaired for outer in ancestors(script.run, step.index)
        }

    def __call__(self, step: OpenStep, call: Call) -> Call:
        with self._lock:
            if step.recording.over:
                raise Stopped("the replay is over")
            # It stays stopped, even if the application swallows the exception.
            if self.course.stopped is None:
                try:
                    return self._steer(step, call)
                except Unusable as error:
                    self.course.stopped = f"at {step.record.agent}, {error}"
                except Exception as error:
                    self.course.stopped = f"at {step.record.agent}, {error_text(error)}"
            raise Stopped(self.course.stopped)

    def _steer(self, step: OpenStep, call: Call) -> Call:
        run, course, moves = self._script.run, self.course, moves_of(step, call)
        if len(self._stands_for) > 10 * len(run.steps) + _SPARE_STEPS:
            raise Unusable(f"the replay had taken {len(self._stands_for):,} steps without ending")
        match = self._matcher.match(step.record, self._stands_for.get(step.parent))
        recorded = self._stands_for[step] = match.step
        if recorded and not match.same:
            # Whoever routed here may have sent something along, which is not on record.
            course.distrusted.update(each for each in recorded.after if run.steps[each].goto)
            for argument in _containers_in(call):
                course.find_changed(argument)
        for each in self._repairs_for(step.record, match):
            course.applied.add(each)
            repair = each.repair
            if repair.kind == "output":
                return moves.replacing(recorded, repair.value)
            if repair.kind == "remove":
                return moves.removing(recorded)
            if repair.kind == "evidence":
                moves.overlay(repair.value)
                match = self._rematched(step.record, match)
            elif routed := moves.routing(recorded, repair.value, run):
                return routed
        if danger := self._danger(step):
            return self._withheld(moves, match, danger)
        if skipped := self._skipped(moves, match):
            return skipped
        if self._setup.frozen and not (recorded and recorded.index in self._around_repairs):
            raise Unusable("a step would have to run")
        course.ran.append(recorded)
        return moves.call

    def _repairs_for(self, step: Step, match: Match) -> list[Aimed]:
        def applies(each: Aimed) -> bool:
            if isinstance(each.repair.agent, int):
                return match.step is each.steps[0] and not match.again
            return each.steps[0].agent in (step.agent, *step.aliases)

        return list(filter(applies, self._setup.repairs))

    def _rematched(self, step: Step, match: Match) -> Match:
        same = match.step is not None and essence(step.input) == essence(match.step.input)
        return match._replace(same=same)

    def _danger(self, step: OpenStep) -> str | None:
        """`effects` or `tool`, if it must not run. The record and today's code each have a veto."""
        record = step.record
        given = self._agents.get(record.agent)
        before = self._script.named((record.agent, *record.aliases))[:1]
        said = [record.effects, given and given.effects, *(each.effects for each in before)]
        if True in said:
            return "effects"
        is_tool = any("tool" in (each.kind, each.role) for each in (record, *before))
        return (
            "tool" if (is_tool or (given and given.role == "tool")) and False not in said else None
        )

    def _withheld(self, moves: Moves, match: Match, danger: str) -> Call:
        recorded = match.step
        # Two objects with no JSON form look alike. Once a repair is in play they need not be.
        opaque = marks_in(moves.step.record.input) - {"redacted"} and self.course.applied
        same = match.same and not opaque
        if recorded and same and recorded.ending == "raised":
            error = error_from(recorded.error or "")

            def raise_again() -> None:
                raise error

            return instead(moves.call, raise_again)
        if recorded and _has_output(recorded) and (same or danger == "effects"):
            if not same:
                self.course.stale.add(recorded.agent)
            return self._repeated(moves, recorded)
        if danger == "effects":
            raise Unusable("which has effects, there is no recorded output to use")
        raise Unusable(
            "a tool, there is no recorded output for this input; "
            "if it only reads, give it effects=False so that a replay may run it"
        )

    def _skipped(self, moves: Moves, match: Match) -> Call | None:
        recorded, setup = match.step, self._setup
        if not (recorded and _has_output(recorded)) or recorded.index in self._around_repairs:
            return None
        if setup.frozen:
            return self._repeated(moves, _passing_on(recorded, moves.step.record.input))
        if not match.same or match.again or recorded.index in setup.afresh:
            return None
        if marks_in(recorded.input) or not moves.can_skip(recorded):
            return None
        try:
            skipped = self._repeated(moves, recorded)
        except Unusable:
            return None
        self.course.repeated.add(recorded.index)
        for argument in _containers_in(moves.call):
            self.course.lent.setdefault(id(argument), (argument, set()))[1].add(recorded.index)
        return skipped

    def _repeated(self, moves: Moves, recorded: Step) -> Call:
        call = moves.repeating(recorded)
        self._copy_children(moves.step, recorded)
        return call

    def _copy_children(self, parent: OpenStep, recorded: Step) -> None:
        """An outcome may ask which tools were called, so a repeated step keeps its calls."""
        for child in self._script.children.get(recorded.index, ()):
            self._matcher.take(child)
            spec = Spec(name=child.agent)
            step = parent.recording.open(spec, child.input, parent, kind=child.kind, traced=True)
            self._copy_children(step, child)
            step.close(child.output, **{name: getattr(child, name) for name in _CARRIED_OVER})


def _containers_in(call: Call) -> Iterator[object]:
    """The arguments, and the values of a state, that a step could change in place."""
    for argument in (*call[1], *call[2].values()):
        for each in (argument, *(argument.values() if isinstance(argument, dict) else ())):
            if not isinstance(each, str | int | float | tuple | None):
                yield each


def _has_output(step: Step) -> bool:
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
