"""A run while it is under way."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar

from culpable._contracts import Contract
from culpable._contracts.apply import Live, check_accepts
from culpable._contracts.spec import Overlay, Spec, recorded_specs
from culpable._evidence.judging.session import DEADLINE, JudgeSession
from culpable._io.store.folder import Store
from culpable._model import Check, Json, Run, Step, build, evolve, new_run_id
from culpable._model.errors import HandoffViolation, is_failure
from culpable._model.graph.origin import Origin, Traced, origin_of
from culpable._model.graph.text import with_text_edges
from culpable._model.lazy import Later
from culpable._model.run import EdgesLater
from culpable._model.snapshot import Snapshots, unredacted
from culpable._model.snapshot.redaction import Rule
from culpable._model.snapshot.unchanged import SnapshotCache
from culpable._model.sources import source_of_error
from culpable._model.text import error_text
from culpable._model.values.changes import keys_in
from culpable._model.values.marks import mark
from culpable._model.values.paths import Location
from culpable._recording.crashes import Crashes
from culpable._recording.lanes import LaneEntry
from culpable._recording.links import Links
from culpable._recording.secrets import RunSecrets
from culpable._recording.shared_state import Method, without_others
from culpable._recording.tries import RunGuards
from culpable._runtime.forks import new_lock
from culpable._runtime.logs import log_stop, log_violation

MAX_STEPS = 100_000
_KEPT_ON_RESUME = ("id", "started_at", "output_keys", "output_from", "agents", "secret_digests")
_LAST_STEPS_SEARCHED = 50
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
    """Collects steps, edges and checks from any number of threads, and then makes the `Run`.

    Each `OpenStep` adds itself. `secrets` keeps track of what is to be hidden, and `crashes` of
    who raised what.

    Args:
        name: The run's name.
        input: The request, which is copied at once.
        strict: Whether a broken contract or a failed check raises.
        rules: The monitor's `redact=`.
        store: The monitor's store, which knows what the thread's earlier turns hid.
        has_check: Whether code will check the run as a whole, and so needs its real values.
        off: Whether the monitor is switched off.
        replay: The replay that this run is part of.
        overlay: The monitor's `agents=`.
    """

    last_output: object = None
    """What the last step with no parent returned, itself and not its snapshot."""
    _unredacted: SnapshotCache | None = None
    _instances: dict[str | None, dict[int, tuple[int, object]]] | None = None
    guards: RunGuards | None = None
    """Set once a step has had a guard."""
    only_guards = False
    """The monitor is off. Steps are followed only for the sake of `requires` and `retries`."""
    deadline: float = DEADLINE
    """How many seconds a guard waits for an async function."""
    new_judge_session: Callable[[], JudgeSession] | None = None
    """Makes the session for one of a guard's questions, if the monitor has a judge."""
    has_faults = False
    """Whether a fault of ours has kept something off the record."""

    def __init__(
        self,
        name: str,
        input: object,
        *,
        strict: bool = False,
        rules: Sequence[Rule] = (),
        store: Store | None = None,
        has_check: bool = False,
        off: bool = False,
        replay: ReplayHook | None = None,
        overlay: Overlay | None = None,
    ) -> None:
        self.strict: Final = strict
        self.off: Final = off
        """Nothing is to be recorded or checked."""
        self.replay: Final = replay
        self.overlay: Final = overlay
        self.over = False
        """The run has ended, and takes no more steps."""
        self._steps: list[Step] = []
        self._checks: list[Check] = []
        self.steps: Final[Sequence[Step]] = self._steps
        self.checks: Final[Sequence[Check]] = self._checks
        self._snapshots = Snapshots()
        self.snapshot: Final = self._snapshots.take
        """Copies a value to JSON, without its secrets."""
        self.snapshot_watched: Final = self._snapshots.take_watched
        self.secrets: Final = RunSecrets(self._snapshots.secrets, rules, store)
        self.crashes: Final = Crashes(self._steps, self.snapshot)
        self._has_check = has_check
        self._input = self.snapshot(input)
        self._edits: Json = None
        self._whole: dict[str, Json] = {}
        """The run's input and output, if it has a check and their snapshots lost something."""
        if has_check and self._snapshots.lossy:
            self._whole["input"] = self.unredacted(input)
        self._whole_steps: dict[int, dict[str, Json]] = defaultdict(dict)
        """Of steps with checks, the values that lost something in their snapshot."""
        self._origins: Traced = {}
        now, self._started = time.time(), time.perf_counter()
        self.clock_offset: Final = now - self._started
        """Turns `perf_counter` into the time of day, so that all steps are timed by one clock."""
        self._fields: dict[str, Any] = {"id": new_run_id(), "name": name, "started_at": now}
        self._fields["metadata"] = {}
        self._specs: list[Spec | None] = []
        self._links = Links()
        self._lock = new_lock()
        self._unrecorded = 0

    @property
    def id(self) -> str:
        return self._fields["id"]  # type: ignore[no-any-return]

    @property
    def is_lossy(self) -> bool:
        """Whether any snapshot so far has had something cut or redacted."""
        return self._snapshots.lossy

    def is_strict_for(self, spec: Spec) -> bool:
        """Whether a step's broken contract or failed check raises."""
        if self.only_guards:
            return False
        return self.strict if spec.strict is None else spec.strict

    def needs_guard(self, spec: Spec) -> bool:
        """Whether a step of this spec can be stopped by more than a contract."""
        return spec.is_guarded or bool(spec.checks and self.is_strict_for(spec))

    def begin_guarding(self) -> RunGuards:
        with self._lock:
            if self.guards is None:
                self.guards = RunGuards()
            return self.guards

    def whole_step(self, step: Step) -> Step:
        """Return a step for the developer's code, with nothing of its own cut or redacted."""
        return evolve(step, **self._whole_steps.get(step.index, {}))

    def cut(self, what: str) -> str:
        """The placeholder for something that there is no room for."""
        self._snapshots.lossy = True
        return mark("cut", what)

    def unredacted(self, value: object) -> Json:
        """A snapshot for contracts and code checks. A history is read once here too."""
        if self._unredacted is None:
            self._unredacted = SnapshotCache()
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
        self.set(**{name: getattr(run, name) for name in _KEPT_ON_RESUME})
        aliases = (*run.aliases, *self._fields.get("aliases", ()))
        self.set(aliases=tuple(dict.fromkeys(aliases)))
        self._started -= (run.latency_ms or 0) / 1000
        self._input = run.input
        self.secrets.resume(run)
        self._steps += [evolve(step) for step in run.steps]  # Copies, since `set_step` writes.
        self._checks += run.checks
        self._specs += recorded_specs(run) or [specs.get(step.agent) for step in run.steps]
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
            fields["started_at"] = self.clock_offset + time.perf_counter()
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
        if spec.may_stop:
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
        beside = links.running_beside(step, self._steps)
        if not beside:
            return changed
        own_names = links.names_in(step.index) or ()
        other_names = [links.names_in(index) or () for index in beside]
        return without_others(changed, own_names, other_names)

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
        given, hide = self._given(), self.fit_to_log
        return check_accepts(contract, step, self._steps, given, value, self._origins, hide)

    def writer_of(self, reader: Step, location: Location, missing: bool) -> int | None:
        """The step that answers for a part of another's input. `None` is the run's input."""
        return origin_of(self._steps, self._given(), reader, location, missing).step

    def origin_of_input(self, reader: Step) -> Origin:
        """Who wrote a step's input as a whole, and whether that was seen."""
        return origin_of(self._steps, self._given(), reader, (), False)

    def _given(self) -> Json:
        """All that came from outside the run: its input, and a person's edits during a pause."""
        if self._edits:
            return [self._input, self._edits]
        return self._input

    def announce(self, producer: str | None, check: Check, strict: bool) -> None:
        """Log a broken contract at once. A replay logs nothing."""
        if not (self.replay or self.only_guards):
            log_violation(self.id or None, producer, check, strict)

    def announce_stop(self, producer: str | None, check: Check) -> None:
        """Log at once that a precondition or a check has stopped a step."""
        if not self.replay:
            log_stop(self.id or None, producer, check)

    def redacted(self, value: T) -> T:
        """`value` without the secrets that this process has seen in the run and its thread."""
        return self.secrets.hidden_so_far(value, self.so_far(), may_read_store=False)

    def fit_to_log(self, value: T) -> T:
        """`value` as a violation may show it, also without what other processes have hidden."""
        return self.secrets.hidden_so_far(value, self.so_far(), may_read_store=True)

    def so_far(self) -> Run:
        """Return the run as it stands. Its steps go on changing."""
        return build(Run, self._fields | {"input": self._input, "steps": self._steps})

    def finish(self, output: object, error: BaseException | None, paused: bool = False) -> Run:
        """End the recording, and return the run. Pass that through `secrets.hide` before use."""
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
        if error is None:
            fields["ending"] = "paused" if paused else "returned"
        else:
            fields |= self._ending_by(error)
        self._checks += self.crashes.finish(self._given(), fields.get("error_from"))
        for reason in self.crashes.faults:
            self.add_gap(reason)
        steps, links, given = self._final_steps(), self._links, self._input
        fields |= {
            "input": given,
            "steps": steps,
            "checks": tuple(self.checks),
            "latency_ms": (time.perf_counter() - self._started) * 1000,
            "edges": EdgesLater(lambda: links.edges(steps, given), with_text_edges),
            "_specs": tuple(self._specs),
        }
        if "output_from" not in fields and fields["ending"] == "returned":
            result = fields["output"]
            fields["output_from"] = Later(lambda _: _writers_of(result, steps))
        self._let_go()
        return build(Run, fields)

    def _ending_by(self, error: BaseException) -> dict[str, Any]:
        """The fields of a run that an exception ended."""
        if not is_failure(error):
            return {"ending": "cancelled"}
        raiser = self.crashes.raiser_of(error)
        source = None
        if raiser is None:
            self.crashes.note_crash(error, None)
            source = source_of_error(error)
        shown = self.snapshot(error_text(error))
        return {"ending": "raised", "error": shown, "error_from": raiser, "error_source": source}

    def _final_steps(self) -> tuple[Step, ...]:
        """The steps as the run keeps them. One that is still going counts as cancelled."""
        steps = self._steps
        for step in filter(_error_of, steps):  # An adapter may have set it, with its secrets.
            step.__dict__["error"] = self.snapshot(step.error)
        if None not in map(_latency_of, steps):
            return tuple(steps)
        final = []
        for step in steps:
            if step.latency_ms is None:
                step = evolve(step, ending="cancelled")
            final.append(step)
        return tuple(final)

    def _let_go(self) -> None:
        """Drop every reference to the application's objects, as a context may outlive the run."""
        self.last_output = None
        self._instances = None
        if self.guards:
            self.guards.tries.clear()
        self._unredacted = None
        self._snapshots.forget()
        self._links = Links()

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
    if output:
        for step in reversed(outer):
            if step.changed and any(item == output for _, item in keys_in(step.changed)):
                return (step.index,)
    followed = {index for step in outer for index in step.after}
    writers = {step.index for step in outer if step.index not in followed}
    if isinstance(output, dict):
        for step in outer[-_LAST_STEPS_SEARCHED:]:
            if step.output and step.output in output.values():
                writers.add(step.index)
    return tuple(sorted(writers))
