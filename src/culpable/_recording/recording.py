"""A run while it is under way."""

import contextlib
import functools
import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar

from culpable._contracts import Contract
from culpable._contracts.apply import Live, check_accepts
from culpable._graph.crash import operands_of
from culpable._graph.origin import Traced, origin_of
from culpable._graph.text import with_text_edges
from culpable._logs import log_violation
from culpable._model import Check, Json, Run, Step, build, evolve, new_run_id
from culpable._model.errors import HandoffViolation, is_failure
from culpable._model.run import Ending
from culpable._recording.crashes import Crash, crash_check
from culpable._recording.lanes import LaneEntry
from culpable._recording.links import Links
from culpable._recording.shared_state import Method, without_others
from culpable._snapshot import Snapshots, unredacted
from culpable._snapshot.known import secrets_behind
from culpable._snapshot.redaction import Redaction, Rule
from culpable._snapshot.unchanged import SnapshotCache
from culpable._spec import Overlay, Spec
from culpable._text import error_text
from culpable._values.changes import keys_in
from culpable._values.marks import mark
from culpable._values.paths import Location

MAX_STEPS = 100_000
_MOST_CRASHES = 50
_FIRST_RESUMED = 8
_latency_of = attrgetter("latency_ms")
_error_of = attrgetter("error")

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Call: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


class ReplayHook(NamedTuple):
    """A replay's hold on a run, and on each run that begins within it."""

    steer: Callable[[Any, Call], Call]
    """Given the `OpenStep` that is about to run and its call, says what to call instead."""
    inner_runs: list[Run]
    """The runs begun within the replay, which get no verdict and go nowhere."""
    recorded: Run


class Recording:
    """Collects steps, edges and checks from any number of threads, and then makes the `Run`."""

    last_output: object = None
    """What the last step with no parent returned, itself and not its snapshot."""
    _unredacted: SnapshotCache | None = None
    _by_keys: Redaction | None = None
    _paused: Run | None = None
    """The first part of a resumed run."""
    _instances: dict[str | None, dict[int, tuple[int, object]]] | None = None
    has_faults = False
    """Whether a fault of ours has kept something off the record."""

    def __init__(
        self,
        name: str,
        input: object,
        *,
        strict: bool = False,
        rules: Sequence[Rule] = (),
        has_check: bool = False,
        off: bool = False,
        replay: ReplayHook | None = None,
        overlay: Overlay | None = None,
    ) -> None:
        """`has_check` says that code will check the run as a whole."""
        self.strict: Final = strict
        self.off: Final = off
        """Nothing is to be recorded or checked."""
        self.replay: Final = replay
        self.overlay: Final = overlay
        """The monitor's `agents=`."""
        self.over = False
        self._steps: list[Step] = []
        self._checks: list[Check] = []
        self.steps: Final[Sequence[Step]] = self._steps
        self.checks: Final[Sequence[Check]] = self._checks
        self._snapshots = Snapshots()
        self.snapshot: Final = self._snapshots.take
        """Copies a value to JSON, without its secrets."""
        self.snapshot_watched: Final = self._snapshots.take_watched
        self._has_check = has_check
        self._input = self.snapshot(input)
        self._edits: Json = None
        self._whole = {"input": self.unredacted(input)} if has_check and self.is_lossy else {}
        self._whole_steps: dict[int, dict[str, Json]] = defaultdict(dict)
        """Of steps with checks, the values that lost something in their snapshot."""
        self._origins: Traced = {}
        self._fields: dict[str, Any] = {"id": new_run_id(), "name": name, "started_at": time.time()}
        self._started = time.perf_counter()
        self._rules = rules
        self._specs: list[Spec | None] = []
        self._links = Links()
        self._raised: dict[int, tuple[BaseException, int, int]] = {}
        self._lock = threading.Lock()
        self._unrecorded = 0
        self._crashes: list[Crash] = []

    @property
    def id(self) -> str:
        return self._fields["id"]  # type: ignore[no-any-return]

    @property
    def is_lossy(self) -> bool:
        """Whether any snapshot so far has had something cut or redacted."""
        return self._snapshots.lossy

    def cut(self, what: str) -> str:
        """The placeholder for something that there is no room for."""
        self._snapshots.lossy = True
        return mark("cut", what)

    def unredacted(self, value: object) -> Json:
        """A snapshot for contracts and code checks. A history is read once here too."""
        self._unredacted = self._unredacted or SnapshotCache()
        return unredacted(value, self._unredacted)

    def set(self, **fields: Any) -> None:
        """Set fields of the `Run`, such as `output_keys`, `output_from` or `agents`."""
        self._fields.update(fields)

    def set_step(self, index: int, **fields: Any) -> None:
        """Set fields of a step that has ended, from what only showed afterwards."""
        if not self.over:
            self._steps[index].__dict__.update(fields)

    def set_input(self, value: object) -> None:
        """Give the run its input, where that was not known when it began."""
        self._input = self.snapshot(value)

    def add_edits(self, edits: Json) -> None:
        """What a person changed while the run was paused. They answer for it, as for the input."""
        self._edits = edits

    def resume(self, run: Run, specs: Mapping[str, Spec]) -> None:
        """Carry on from a paused run. Call it before any step opens."""
        kept = ("id", "started_at", "output_keys", "output_from", "agents")
        self.set(**{name: getattr(run, name) for name in kept})
        self.set(aliases=tuple(dict.fromkeys((*run.aliases, *self._fields.get("aliases", ())))))
        self._started -= (run.latency_ms or 0) / 1000
        self._input = run.input
        self._paused = run
        self._snapshots.secrets.update(vars(run).get("_secrets", ()))
        self._steps += map(evolve, run.steps)
        self._checks += run.checks
        self._specs += vars(run).get("_specs") or [specs.get(step.agent) for step in run.steps]
        self._links.ended.update((step.index, step.index + 1) for step in run.steps)
        self._links.told += ((e.source, e.target, e.fields, e.observed) for e in run.edges)
        self._links.traced.update(range(len(run.steps)))

    def add_step(
        self,
        step: Step,
        spec: Spec,
        input: object,
        traced: bool,
        entry: LaneEntry | None,
        function: object,
    ) -> int | None:
        """For `OpenStep`: gives a step its index. `None` if there is no room."""
        fields = step.__dict__
        with self._lock:
            fields["index"] = index = len(self._steps)
            fields["started_at"] = time.time()
            if index >= MAX_STEPS or self.over:
                self._unrecorded += 1
                return None
            self._steps.append(step)
            self._specs.append(spec)
        if traced:
            self._links.traced.add(index)
        elif function is not None:
            self._links.code[index] = function
        if entry is not None and entry.perhaps_after is not None:
            self._links.perhaps_after[index] = entry.perhaps_after
        if spec.checks:
            self.keep_whole(index, "input", input)
        return index

    def note_method(self, step: Step, method: Method) -> int:
        """For `OpenStep`: the number of a method's instance, among those of its owner."""
        instance = method.instance
        self._links.code[step.index] = method.function
        self._links.classes[step.index] = type(instance)
        if self._instances is None:
            self._instances = {}
        known = self._instances.setdefault(step.owner, {})
        # It is kept, so that no later object can have its id.
        return known.setdefault(id(instance), (len(known), instance))[0]

    def own_part(self, changed: dict[str, Json], step: Step) -> dict[str, Json]:
        """For `OpenStep`: what changed while a step ran, less what those beside it did."""
        links = self._links
        if beside := links.running_beside(step, self._steps):
            return without_others(
                changed, links.names_in(step.index) or (), [links.names_in(i) or () for i in beside]
            )
        return changed

    def keep_whole(self, index: int, field: str, value: object) -> None:
        """For a step's checks: its input or output, if the snapshot may have lost something."""
        if self._snapshots.lossy:
            self._whole_steps[index][field] = self.unredacted(value)

    def mark_ended(self, index: int) -> None:
        """From now on a step's output may reach others. Only the first call for it counts."""
        self._links.ended.setdefault(index, len(self._steps))

    def link(
        self, source: int, target: int, fields: Iterable[str] = (), observed: bool = True
    ) -> None:
        """Add an edge."""
        self._links.told.append((source, target, tuple(fields), observed))

    def link_reader(self, reader: int, writers: Mapping[str, Iterable[int]]) -> None:
        """`link`, from the writers of each key that was read, put off until it is needed."""
        self._links.reads.append((reader, writers))

    def add_check(self, check: Check) -> None:
        self._checks.append(check)

    def add_gap(self, reason: str) -> None:
        """Part of the run is not on record, so it cannot pass. Each reason is kept once."""
        check = Check(name="recording", status="skipped", method="recording", reason=reason)
        if check not in self._checks:
            self._checks.append(check)

    def add_fault(self, what: str, error: Exception) -> None:
        """Turn an exception from recording `what` into a gap, so that the application goes on.

        Strict mode's violation is raised on. So is anything in a replay, which must stop rather
        than run a step that it would have held back.
        """
        if isinstance(error, HandoffViolation) or self.replay:
            raise error
        self.has_faults = True
        self.add_gap(f"{what} was not recorded: {error_text(error)}")

    def check_accepts(self, contract: Contract, step: Step, value: Live) -> list[Check]:
        """A contract's checks on a step's input, with the writer of each field that breaks it."""
        given, hide = self._given(), self.redacted
        return check_accepts(contract, step, self._steps, given, value, self._origins, hide)

    def writer_of(self, reader: Step, location: Location, missing: bool) -> int | None:
        """The step that answers for a part of another's input. `None` is the run's input."""
        return origin_of(self._steps, self._given(), reader, location, missing).step

    def note_crash(
        self, error: BaseException, step: Step | None, state_keys: Container[str] | None = None
    ) -> None:
        """Keep the failing expression's values, to see at the end whether a step wrote them."""
        if len(self._crashes) < _MOST_CRASHES:
            with self._tracing_a_crash():
                if operands := operands_of(error, self.snapshot):
                    self._crashes.append(Crash(error, step, operands, state_keys))

    def _trace_crashes(self) -> None:
        while self._crashes:
            with self._tracing_a_crash():
                if found := crash_check(self._crashes.pop(0), self._steps, self._given()):
                    self._checks.append(found)

    @contextlib.contextmanager
    def _tracing_a_crash(self) -> Iterator[None]:
        try:
            yield
        except Exception as fault:  # The application's own exception is on its way out.
            self.add_gap(f"a crash was not traced to its value: {error_text(fault)}")

    def _given(self) -> Json:
        return [self._input, self._edits] if self._edits else self._input

    def announce(self, producer: str | None, check: Check, strict: bool) -> None:
        if not self.replay:
            log_violation(self.id or None, producer, check, strict)

    def redaction(self) -> Redaction | None:
        """What hides this run's secrets, if there is anything to hide."""
        secrets = self._snapshots.secrets
        return Redaction(self._rules, secrets.copy()) if secrets or self._rules else None

    def redacted(self, value: T) -> T:
        """For what is reported while the run goes on. It hides what the run has shown so far."""
        if keys := [rule for rule in self._rules if isinstance(rule, str)]:
            self._by_keys = self._by_keys or Redaction(keys)
            held = [(step.input, step.output, step.error) for step in self._steps]
            self._by_keys.learn_from([self._input, *itertools.chain(*held)])
            self._snapshots.secrets.update(self._by_keys.known.secrets)
        redaction = self.redaction()
        return redaction(value) if redaction else value

    def note_raised(self, error: BaseException, index: int | None) -> None:
        if index is not None:
            source = self.steps[index].error_from
            self._raised[id(error)] = error, index if source is None else source, len(self.steps)

    def raiser_of(self, error: BaseException, since: int = -1) -> int | None:
        """The step that first raised `error`, or what it wraps, after step `since` began."""
        waiting, seen = [error], set()
        while waiting:
            each = waiting.pop(0)
            if id(each) in seen:
                continue
            seen.add(id(each))
            # One exception object can be raised again and again, so the time matters.
            _, raiser, started = self._raised.get(id(each), (None, None, since))
            if started > since:
                return raiser
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            waiting += [each.__cause__] if each.__cause__ else []
        return None

    def finish(self, output: object, error: BaseException | None, paused: bool = False) -> Run:
        """The run as it stands, to be passed through `redaction()`. It is final."""
        fields: dict[str, Any] = dict(self._fields)
        if error is None:
            fields["output"] = self.snapshot(output)
            if self._has_check and self.is_lossy:
                self._whole["output"] = self.unredacted(output)
        with self._lock:
            self.over = True
        if self._unrecorded:
            self.add_gap(
                f"{self._unrecorded:,} steps past the first {MAX_STEPS:,} were not recorded"
            )
        ending: Ending = "paused" if paused else "returned"
        if error is not None and is_failure(error):
            ending = "raised"
            fields |= {"error": error_text(error), "error_from": self.raiser_of(error)}
            if fields["error_from"] is None:
                self.note_crash(error, None)
        elif error is not None:
            ending = "cancelled"
        if self._crashes:
            self._trace_crashes()
        self._find_secrets(fields)
        steps = tuple(self._steps)
        if None in map(_latency_of, steps):
            steps = tuple(
                evolve(step, ending="cancelled") if step.latency_ms is None else step
                for step in steps
            )
        links, given = self._links, self._input
        fields |= {
            "input": given,
            "steps": steps,
            "checks": tuple(self.checks),
            "ending": ending,
            "latency_ms": (time.perf_counter() - self._started) * 1000,
            "_specs": tuple(self._specs),
            # No partial, whose repr would show the steps as they were before redaction.
            "_value_edges": lambda: links.edges(steps, given),
            "_follow_text": with_text_edges,
        }
        if "output_from" not in fields and ending == "returned":
            fields["_find_output_from"] = functools.partial(_writers_of, fields["output"], steps)
        self._raised, self.last_output, self._instances = {}, None, None
        self._snapshots.forget()
        self._unredacted = None
        self._links = Links()
        return build(Run, fields)

    def _find_secrets(self, fields: dict[str, Any]) -> None:
        """Those that no snapshot has met: in exceptions, and from before a pause."""
        for each in (fields, *map(vars, filter(_error_of, self._steps))):
            if each.get("error"):
                each["error"] = self.snapshot(each["error"])
        if (paused := self._paused) and "_secrets" not in vars(paused):
            resumed = [step.input for step in self._steps[len(paused.steps) :][:_FIRST_RESUMED]]
            self._snapshots.secrets.update(secrets_behind(paused, [resumed, fields.get("output")]))

    def as_it_was(self, run: Run) -> Run:
        """What `finish` gave, with nothing cut or redacted. Only code checks may see it."""
        whole, self._whole_steps = self._whole_steps, defaultdict(dict)
        fields, self._whole = self._whole, {}
        steps = tuple(evolve(step, **whole.get(step.index, {})) for step in run.steps)
        return evolve(run, steps=steps, **fields)


def guarded(what: str) -> Callable[[F], F]:
    """Decorates a method of an object that has a `recording`, so that its faults become gaps."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def guard(self: Any, *args: Any) -> Any:
            try:
                return method(self, *args)
            except Exception as error:
                self.recording.add_fault(what, error)
                return None

        return guard  # type: ignore[return-value]

    return decorate


def _writers_of(output: Json, steps: Sequence[Step]) -> tuple[int, ...]:
    """The last step to return the run's output, else the last steps of all."""
    outer = [step for step in steps if step.parent is None and step.ending == "returned"]
    for step in reversed(outer):
        if step.output == output:
            return (step.index,)
    for step in reversed(outer) if output else ():
        if step.changed and any(item == output for _, item in keys_in(step.changed)):
            return (step.index,)
    followed = {index for step in outer for index in step.after}
    parts = output.values() if isinstance(output, dict) else ()
    quoted = [step.index for step in outer[-50:] if step.output and step.output in parts]
    return tuple(sorted({*quoted, *(step.index for step in outer if step.index not in followed)}))
