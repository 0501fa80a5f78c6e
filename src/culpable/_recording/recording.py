"""A run while it is under way."""

import functools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from culpable._graph.flow import infer_edges
from culpable._graph.origin import Traced
from culpable._logs import log_violation
from culpable._model import Check, Edge, Json, Run, Step, build, evolve, new_run_id
from culpable._model.run import Ending, Kind
from culpable._recording.position import Lane, Position, lane_owner, position
from culpable._recording.step import OpenStep, is_failure
from culpable._snapshot import Snapshots, unredacted
from culpable._snapshot.redaction import Redaction, Rule
from culpable._spec import Spec
from culpable._text import error_text

MAX_STEPS = 100_000

T = TypeVar("T")
_Link: TypeAlias = tuple[int, int, tuple[str, ...], bool]
_Read: TypeAlias = tuple[int, Mapping[str, Iterable[int]]]
Call: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
Intercept: TypeAlias = Callable[[OpenStep, Call], Call]
"""Given a step that is about to run, says what to call instead. A replay steers a run with it."""


class Recording:
    """Collects steps, edges and checks from any number of threads, and then makes the `Run`."""

    off = False
    """Nothing is to be recorded or checked."""
    quiet = False
    """Violations are not logged."""
    intercept: Intercept | None = None
    inner_runs: list[Run] | None = None
    """In a replay, the runs begun within it, which get no verdict and go nowhere."""
    keeps_last_output = False
    last_output: object = None
    """What the last step with no parent returned, itself and not its snapshot."""

    def __init__(
        self,
        name: str,
        input: object,
        *,
        strict: bool = False,
        rules: Sequence[Rule] = (),
        has_check: bool = False,
    ) -> None:
        """`has_check` says that code will check the run as a whole."""
        self.strict = strict
        self._has_check = has_check
        self.over = False
        self.snapshots = Snapshots()
        self.input = self.snapshots.take(input)
        self._whole = {"input": unredacted(input)} if has_check and self.snapshots.lossy else {}
        self.whole_steps: dict[int, dict[str, Json]] = defaultdict(dict)
        """Of steps with checks, the values that lost something in their snapshot."""
        self.steps: list[Step] = []
        self.checks: list[Check] = []
        self.ended: dict[int, int] = {}
        """For each step that has given its output, how many steps had started by then."""
        self.origins: Traced = {}
        self.perhaps_after: dict[int, int] = {}
        self._fields = {"id": new_run_id(), "name": name, "started_at": time.time()}
        self._started = time.perf_counter()
        self._rules = rules
        self._specs: list[Spec | None] = []
        self._edges: list[_Link] = []
        self._reads: list[_Read] = []
        self._traced: set[int] = set()
        self._raised: dict[int, tuple[BaseException, int, int]] = {}
        self._lock = threading.Lock()
        self._unrecorded = 0

    @property
    def id(self) -> str:
        return self._fields["id"]  # type: ignore[return-value]

    def set(self, **fields: Any) -> None:
        """Set fields of the `Run`, such as `output_keys`, `output_from` or `agents`."""
        self._fields.update(fields)

    def resume(self, run: Run, specs: Mapping[str, Spec]) -> None:
        """Carry on from a paused run. Call it before any step opens."""
        kept = ("id", "started_at", "output_keys", "output_from", "agents")
        self.set(**{name: getattr(run, name) for name in kept})
        self._started -= (run.latency_ms or 0) / 1000
        self.input = run.input
        self.steps += map(evolve, run.steps)
        self.checks += run.checks
        self.ended.update((step.index, step.index + 1) for step in run.steps)
        self._specs += vars(run).get("_specs") or [specs.get(step.agent) for step in run.steps]
        self._edges += ((e.source, e.target, e.fields, e.observed) for e in run.edges)
        self._traced.update(range(len(run.steps)))

    def outset(self) -> Position:
        """The position of code that runs directly in the run."""
        return Position(self, None, Lane(lane_owner()))

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Steps that start within this block belong to this run."""
        token = position.set(self.outset())
        try:
            yield
        finally:
            position.reset(token)

    def open(
        self,
        spec: Spec,
        input: object,
        parent: OpenStep | None,
        *,
        kind: Kind | None = None,
        traced: bool = False,
        **fields: Any,
    ) -> OpenStep:
        """Start a step. `fields` are those of `Step`, such as `after`.

        The edges into a `traced` step are given by `link`. For others they follow the values.
        """
        fields["agent"] = spec.name
        fields["input"] = self.snapshots.take(input)
        if spec.identity:
            fields.update(spec.identity)
        if kind:
            fields["kind"] = kind
        if parent is not None:
            fields["parent"] = parent.index
        step = OpenStep(self, spec, parent, fields)
        with self._lock:
            fields["index"] = index = len(self.steps)
            fields["started_at"] = time.time()
            if index < MAX_STEPS and not self.over:
                step.index = index
                self.steps.append(step.record)
                self._specs.append(spec)
                if traced:
                    self._traced.add(index)
            else:
                self._unrecorded += 1
        if spec.checks and self.snapshots.lossy and step.index is not None:
            self.whole_steps[index]["input"] = unredacted(input)
        return step

    def link(
        self, source: int, target: int, fields: Iterable[str] = (), observed: bool = True
    ) -> None:
        self._edges.append((source, target, tuple(fields), observed))

    def link_reader(self, reader: int, writers: Mapping[str, Iterable[int]]) -> None:
        """`link`, from the writers of each key that was read, put off until it is needed."""
        self._reads.append((reader, writers))

    def add(self, check: Check) -> None:
        self.checks.append(check)

    def add_gap(self, reason: str) -> None:
        """Part of the run is not on record, so it cannot pass. Each reason is kept once."""
        check = Check(name="recording", status="skipped", method="recording", reason=reason)
        if check not in self.checks:
            self.add(check)

    def announce(self, producer: str | None, check: Check, strict: bool) -> None:
        if not self.quiet:
            log_violation(self.id or None, producer, check, strict)

    def redaction(self) -> Redaction | None:
        """What hides this run's secrets, if there is anything to hide."""
        secrets = self.snapshots.secrets
        return Redaction(self._rules, secrets.copy()) if secrets or self._rules else None

    def redacted(self, value: T) -> T:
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
            fields["output"] = self.snapshots.take(output)
            if self._has_check and self.snapshots.lossy:
                self._whole["output"] = unredacted(output)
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
        elif error is not None:
            ending = "cancelled"
        steps = tuple(
            step if step.latency_ms is not None else evolve(step, ending="cancelled")
            for step in self.steps
        )
        fields |= {
            "input": self.input,
            "steps": steps,
            "checks": tuple(self.checks),
            "ending": ending,
            "latency_ms": (time.perf_counter() - self._started) * 1000,
            "_specs": tuple(self._specs),
            "_find_edges": functools.partial(
                _edges,
                steps,
                self.input,
                (self._reads, self._edges),
                self.ended,
                self.perhaps_after,
                self._traced,
            ),
        }
        if "output_from" not in fields and ending == "returned":
            fields["output_from"] = _writers_of(fields["output"], steps)
        self._raised, self.last_output = {}, None
        self.snapshots.forget()
        self._edges, self._reads = [], []
        return build(Run, fields)

    def as_it_was(self, run: Run) -> Run:
        """What `finish` gave, with nothing cut or redacted. Only code checks may see it."""
        whole, self.whole_steps = self.whole_steps, defaultdict(dict)
        fields, self._whole = self._whole, {}
        steps = tuple(evolve(step, **whole.get(step.index, {})) for step in run.steps)
        return evolve(run, steps=steps, **fields)


def _edges(
    steps: Sequence[Step],
    run_input: Json,
    told: tuple[list[_Read], list[_Link]],
    ended: dict[int, int],
    perhaps_after: dict[int, int],
    traced: set[int],
) -> tuple[Edge, ...]:
    linked = [*_links_in(told[0]), *told[1]]
    names = "source", "target", "fields", "observed"
    edges = [build(Edge, dict(zip(names, link, strict=True))) for link in linked]
    if len(traced) < len(steps):
        ends = [ended.get(step.index, len(steps)) for step in steps]
        found = infer_edges(steps, run_input, ended=ends, perhaps_after=perhaps_after, skip=traced)
        known = {link[:2] for link in linked}
        edges += [edge for edge in found if (edge.source, edge.target) not in known]
    return tuple(sorted(edges, key=lambda edge: (edge.target, edge.source)))


def _links_in(reads: list[_Read]) -> Iterator[_Link]:
    for reader, writers in reads:
        sources: dict[int, dict[str, None]] = {}
        for key, steps in writers.items():
            for step in steps:
                sources.setdefault(step, {})[key] = None
        yield from ((source, reader, tuple(keys), True) for source, keys in sources.items())


def _writers_of(output: Json, steps: Sequence[Step]) -> tuple[int, ...]:
    """The last step to return the run's output, else the last steps of all."""
    outer = [step for step in steps if step.parent is None and step.ending == "returned"]
    for step in reversed(outer):
        if step.output == output:
            return (step.index,)
    followed = {index for step in outer for index in step.after}
    parts = output.values() if isinstance(output, dict) else ()
    quoted = [step.index for step in outer[-50:] if step.output and step.output in parts]
    return tuple(sorted({*quoted, *(step.index for step in outer if step.index not in followed)}))
