"""A run while it is under way."""

import functools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypeAlias, TypeVar

from culpable._contracts.spec import Overlay, Spec, recorded_specs
from culpable._model import Check, Json, Run, Step, build, evolve, new_run_id
from culpable._model.errors import HandoffViolation
from culpable._model.graph.origin import Traced, origin_of
from culpable._model.record import Later
from culpable._model.run import EdgesLater, RunLocal
from culpable._model.snapshot import Snapshots
from culpable._model.snapshot.redaction import Rule
from culpable._model.text import error_text
from culpable._model.values.paths import Location
from culpable._recording.call_queue import CallQueue
from culpable._recording.crashes import Crashes
from culpable._recording.links import Links, follow_text, writers_of
from culpable._recording.secrets import RunSecrets
from culpable._recording.shared_state import SharedState
from culpable._recording.tries import RunGuards
from culpable._recording.whole import WholeValues
from culpable._runtime.forks import new_lock
from culpable._runtime.plans import DEADLINE

if TYPE_CHECKING:
    from culpable._evidence.judging.session import JudgeSession
    from culpable._io.store.folder import Store

MAX_STEPS = 100_000
_KEPT_ON_RESUME = ("id", "started_at", "output_keys", "output_from", "agents", "secret_digests")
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


@dataclass(frozen=True, kw_only=True, slots=True)
class RecordingOptions:
    """How runs are to be recorded. A monitor makes this once, for all its runs."""

    strict: bool = False
    """Whether a broken contract or a failed check raises."""
    redact: Sequence[Rule] = ()
    """The monitor's `redact=`."""
    overlay: Overlay | None = None
    """The monitor's `agents=`."""
    store: "Store | None" = None
    """The monitor's store, which knows what a thread's earlier turns hid."""
    has_check: bool = False
    """Whether code will check the run as a whole, and so needs its real values."""
    off: bool = False
    """Nothing is to be recorded or checked."""
    only_guards: bool = False
    """The monitor is off. Steps are followed only for the sake of `requires` and `retries`."""
    deadline: float = DEADLINE
    """How many seconds a guard waits for an async function."""
    new_judge_session: "Callable[[], JudgeSession] | None" = None
    """Makes the session for one of a guard's questions, if the monitor has a judge."""


_DEFAULTS = RecordingOptions()


class Recording:
    """Collects steps, edges and checks from any number of threads, and then makes the `Run`.

    Each `OpenStep` adds itself. The rest is left to its parts: `snapshots` and `whole` copy values,
    `secrets` knows what to hide, `links` where values went, `shared_state` who changed what in
    place, and `crashes` who raised what.

    Args:
        name: The run's name.
        input: The request, which is copied at once.
        options: How to record it.
        replay: The replay that this run is part of.
    """

    def __init__(
        self,
        name: str,
        input: object,
        options: RecordingOptions = _DEFAULTS,
        replay: ReplayHook | None = None,
    ) -> None:
        self.options: Final = options
        self.off: Final = options.off
        self.overlay: Final = options.overlay
        self.replay: Final = replay
        self.over = False
        """The run has ended, and takes no more steps."""
        self.has_faults = False
        """Whether a fault of ours has kept something off the record."""
        self.last_output: object = None
        """What the last step with no parent returned, itself and not its snapshot."""
        self.steps: Final[list[Step]] = []
        self.specs: Final[list[Spec | None]] = []
        """The spec of each of `steps`."""
        self.checks: Final[list[Check]] = []
        self.origins: Final[Traced] = {}
        """Who wrote each field that a contract has asked about."""

        self.snapshots: Final = Snapshots()
        self.snapshot: Final = self.snapshots.take
        """Copies a value to JSON, without its secrets."""
        self.whole: Final = WholeValues()
        self.secrets: Final = RunSecrets(self.snapshots.secrets, options.redact, options.store)
        self.links: Final = Links()
        self.shared_state: Final = SharedState()
        self.guards: RunGuards | None = None
        """Set once a step has had a guard."""
        self._crashes: Crashes | None = None

        self._input = self.snapshot(input)
        if options.has_check and self.snapshots.lossy:
            self.whole.keep(None, "input", input)
        self._edits: Json = None
        now, self._started = time.time(), time.perf_counter()
        self._clock_offset = now - self._started
        """Turns `perf_counter` into the time of day, so that all steps are timed by one clock."""
        self._fields: dict[str, Any] = {
            "id": new_run_id(),
            "name": name,
            "started_at": now,
            "metadata": {},
        }
        self._lock = new_lock()
        self._unrecorded = 0

    @property
    def id(self) -> str:
        """The run's id."""
        return self._fields["id"]  # type: ignore[no-any-return]

    @property
    def given(self) -> Json:
        """All that came from outside the run: its input, and a person's edits during a pause."""
        if self._edits:
            return [self._input, self._edits]
        return self._input

    @property
    def crashes(self) -> Crashes:
        """Who raised what. Most runs raise nothing, so it is made when it is first needed."""
        with self._lock:
            if self._crashes is None:
                self._crashes = Crashes(self.steps, self.snapshot)
            return self._crashes

    def begin_guarding(self) -> RunGuards:
        """Return what this run's guards share, which the first of them makes."""
        with self._lock:
            if self.guards is None:
                self.guards = RunGuards(CallQueue(self.steps, self.specs))
            return self.guards

    def is_strict_for(self, spec: Spec) -> bool:
        """Whether a step's broken contract or failed check raises."""
        if self.options.only_guards:
            return False
        if spec.strict is None:
            return self.options.strict
        return spec.strict

    def needs_guard(self, spec: Spec) -> bool:
        """Whether a step of this spec can be stopped by more than a contract."""
        return spec.is_guarded or bool(spec.checks and self.is_strict_for(spec))

    def set(self, **fields: Any) -> None:
        """Set fields of the `Run`, such as `output_keys`, `output_from` or `agents`."""
        self._fields.update(fields)

    def set_step(self, index: int, **fields: Any) -> None:
        """Set fields of a step that has ended, from what only showed afterwards."""
        if not self.over:
            self.steps[index].__dict__.update(fields)

    def set_input(self, value: object) -> None:
        """Give the run its input, where that was not known when it began."""
        self._input = self.snapshot(value)

    def add_edits(self, edits: Json) -> None:
        """Note what a person changed during a pause. They answer for it, as for the input."""
        self._edits = edits

    def resume(self, run: Run, specs: Mapping[str, Spec]) -> None:
        """Carry on from a paused run. Call it before any step opens."""
        self.set(**{name: getattr(run, name) for name in _KEPT_ON_RESUME})
        aliases = (*run.aliases, *self._fields.get("aliases", ()))
        self.set(aliases=tuple(dict.fromkeys(aliases)))
        self._started -= (run.latency_ms or 0) / 1000
        self._input = run.input
        self.secrets.resume(run)
        self.steps.extend(evolve(step) for step in run.steps)  # Copies, since `set_step` writes.
        self.checks.extend(run.checks)
        self.specs.extend(recorded_specs(run) or [specs.get(step.agent) for step in run.steps])
        self.links.ended.update((step.index, step.index + 1) for step in run.steps)
        self.links.told += ((e.source, e.target, e.fields, e.observed) for e in run.edges)
        self.links.traced.update(range(len(run.steps)))

    def add_step(self, step: Step, spec: Spec) -> tuple[int | None, float]:
        """Give a step its index and its start, and add it if there is room.

        Returns:
            Its index, or `None` if it was not added, and its start on the `perf_counter` clock.
        """
        fields = step.__dict__
        with self._lock:  # So the steps' starts are in the order of their indexes.
            started = time.perf_counter()
            fields["index"] = index = len(self.steps)
            fields["started_at"] = self._clock_offset + started
            if index >= MAX_STEPS or self.over:
                self._unrecorded += 1
                return None, started
            self.steps.append(step)
            self.specs.append(spec)
        return index, started

    def link(
        self, source: int, target: int, fields: Iterable[str] = (), observed: bool = True
    ) -> None:
        """Add an edge."""
        if not self.over:
            self.links.told.append((source, target, tuple(fields), observed))

    def link_reader(self, reader: int, writers: Mapping[str, Iterable[int]]) -> None:
        """Add an edge from the writers of each key that a step read."""
        if not self.over:
            self.links.reads.append((reader, writers))

    def add_check(self, check: Check) -> None:
        """Add a piece of evidence."""
        self.checks.append(check)

    def add_gap(self, reason: str) -> None:
        """Note that part of the run is not on record, so it cannot pass. A reason is kept once."""
        check = Check(name="recording", status="skipped", method="recording", reason=reason)
        if check not in self.checks:
            self.checks.append(check)

    def add_fault(self, what: str, error: Exception) -> None:
        """Turn an exception from recording `what` into a gap, so that the application goes on.

        Strict mode's violation is raised again. So is anything in a replay, which must stop rather
        than run a step that it would have held back.
        """
        if isinstance(error, HandoffViolation) or self.replay:
            raise error
        self.has_faults = True
        self.add_gap(f"{what} was not recorded: {error_text(error)}")

    def writer_of(self, reader: Step, location: Location, missing: bool) -> int | None:
        """Return the step that answers for a part of another's input. `None` is the run's input."""
        return origin_of(self.steps, self.given, reader, location, missing).step

    def redacted(self, value: T) -> T:
        """Return `value` without the secrets that this process saw in the run and its thread."""
        return self.secrets.hidden_so_far(value, self.so_far(), may_read_store=False)

    def fit_to_log(self, value: T) -> T:
        """Return `value` as a violation may show it: also without what other processes hid."""
        return self.secrets.hidden_so_far(value, self.so_far(), may_read_store=True)

    def so_far(self) -> Run:
        """Return the run as it stands. Its steps go on changing."""
        return build(Run, self._fields | {"input": self._input, "steps": self.steps})

    def finish(self, output: object, error: BaseException | None, paused: bool = False) -> Run:
        """End the recording, and return the run. Pass that through `secrets.hide` before use."""
        fields = self._fields.copy()
        if error is None:
            fields["output"] = self.snapshot(output)
            fields["ending"] = "paused" if paused else "returned"
            if self.options.has_check and self.snapshots.lossy:
                self.whole.keep(None, "output", output)
        with self._lock:
            self.over = True
        if self._unrecorded:
            self.add_gap(
                f"{self._unrecorded:,} steps past the first {MAX_STEPS:,} were not recorded"
            )
        if error is not None:
            fields |= self.crashes.ending_by(error)
        if self._crashes is not None:
            self.checks.extend(self._crashes.finish(self.given, fields.get("error_from")))
            for reason in self._crashes.faults:
                self.add_gap(reason)

        steps = self._final_steps()
        fields["input"] = self._input
        fields["steps"] = steps
        fields["checks"] = tuple(self.checks)
        fields["latency_ms"] = (time.perf_counter() - self._started) * 1000
        fields["_local"] = RunLocal(tuple(self.specs))
        by_value = functools.partial(self.links.edges, steps, self._input)
        fields["edges"] = EdgesLater(by_value, follow_text)
        if "output_from" not in fields and fields["ending"] == "returned":
            result = fields["output"]
            fields["output_from"] = Later(lambda _: writers_of(result, steps))
        self._let_go()
        return build(Run, fields)

    def _final_steps(self) -> tuple[Step, ...]:
        """Return the steps as the run keeps them. One that is still going counts as cancelled."""
        for step in filter(_error_of, self.steps):  # An adapter may have set it, with its secrets.
            step.__dict__["error"] = self.snapshot(step.error)
        if None not in map(_latency_of, self.steps):
            return tuple(self.steps)
        final = []
        for step in self.steps:
            if step.latency_ms is None:
                step = evolve(step, ending="cancelled")
            final.append(step)
        return tuple(final)

    def _let_go(self) -> None:
        """Drop every reference to the application's objects, as a context may outlive the run."""
        self.last_output = None
        if self.guards:
            self.guards.tries.clear()
        self.shared_state.forget_objects()
        self.whole.forget_objects()
        self.snapshots.forget()


def guarded(what: str) -> Callable[[F], F]:
    """Decorates a method of an object that has a `recording`, so that its faults become gaps."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def guard(self: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return method(self, *args, **kwargs)
            except Exception as error:
                self.recording.add_fault(what, error)
                return None

        return guard  # type: ignore[return-value]

    return decorate
