"""`LiveRun`: one run, from its beginning to its verdict."""

import asyncio
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from types import TracebackType
from typing import Any, TypeAlias

from culpable._attribution.diagnosis import DiagnosisInput
from culpable._contracts.spec import Spec, guarded_specs
from culpable._evidence.judging import NoAnswer
from culpable._model import Cost, Gap, Json, Run, Verdict
from culpable._model.errors import is_failure
from culpable._model.metadata import bounded
from culpable._model.record import copy_of
from culpable._model.snapshot import identifier, snapshot
from culpable._model.text import error_text
from culpable._monitor.config import MonitorConfig
from culpable._monitor.publish import Conclusion, Tracer
from culpable._monitor.result import Result, attach_to
from culpable._recording.outside import note_ended, note_open, note_start
from culpable._recording.recording import Recording
from culpable._recording.step import position, start_of
from culpable._recording.tries import RunGuards
from culpable._runtime.logs import log_fault, log_verdict
from culpable._runtime.plans import Work, off_loop

_OFF = Gap(name="monitor", reason="it is switched off")
_FEW_STEPS = 20
_LEFT_ITS_CONTEXT = (
    "the block went on in another context, where its steps are not recorded; "
    "if a server drives it as a generator, make that an async one"
)

_VerdictOrWork: TypeAlias = Verdict | Work[Verdict]
"""A verdict, or the work that gives it once a judge or an async check has answered."""


class LiveRun:
    """A run that is under way. `Monitor` and the adapters make one for each run.

    Args:
        config: The monitor's settings.
        name: The run's name.
        input: What the application was given.
        thread: The conversation that this run is a turn of.
        tags: Labels to find it by. A mapping gives `key=value` labels.
        metadata: The application's own keys.
        pipeline: Gives `module:name` of what is being run. It is called only for a stored run.

    Example:
        live = LiveRun(config, "support", ticket)
        with standing_at(start_of(live.recording)):
            output = support(ticket)
        verdict = live.end(output)
    """

    def __init__(
        self,
        config: MonitorConfig,
        name: str,
        input: object,
        thread: object = None,
        tags: Iterable[str] | Mapping[str, object] = (),
        metadata: Mapping[str, object] | None = None,
        pipeline: Callable[[], str | None] | None = None,
    ) -> None:
        self._config = config
        self._name = snapshot(str(name))
        self._thread = None if thread is None else identifier(str(thread))
        self._metadata: dict[str, Json] = {}
        self._conclusion = Conclusion(config.publisher)
        self.has_looked_up = False
        """Whether `look_up_paused` has been called for it, so `resume` need not read the store."""
        self.is_id_known = False
        """Whether the application has read the run's id, and so may soon give feedback on it."""
        self.recording = recording = _new_recording(config, self._name, input)
        if thread is not None:
            recording.set(thread=self._thread)
        if tags:
            recording.set(tags=_tags(tags))
        if metadata and not recording.off:
            self._set_metadata(metadata)
        if config.store is not None and not recording.off:
            recording.set(pipeline=pipeline() if pipeline else None, monitor=config.reference())
        if config.find_trace and config.enabled and not recording.replay:
            self._join_trace(config.find_trace)

    def _set_metadata(self, metadata: Mapping[str, object]) -> None:
        try:
            self._metadata = bounded(metadata, self.recording.snapshot)
            self.recording.set(metadata=self._metadata)
        except Exception as error:  # Another thread may be changing it.
            self.recording.add_fault("the metadata", error)

    def _join_trace(self, find_trace: Tracer) -> None:
        """Note the application's current trace, which is to get the verdict."""
        try:
            self._conclusion.trace = trace = find_trace()
            self.recording.set(trace_id=trace.trace_id, span_id=trace.span_id)
        except Exception as error:
            log_fault(self.recording.id, f"otel raised {error_text(error)}")

    def resume(self, specs: Mapping[str, Spec], *, required: bool = True) -> Run | None:
        """Carry on the run of this name that is paused on this thread, and return it.

        Args:
            specs: The specs of the earlier steps, which a run from the store lacks.
            required: Whether the verdict gets a gap if no paused run is found.
        """
        run = None
        if self._thread is not None and not self.recording.replay:
            if not self.has_looked_up:
                self._config.paused.look_up(self._name, self._thread)
            run = self._config.paused.take(self._name, self._thread)
        if run and run.agents and specs and specs.keys().isdisjoint(run.agents):
            run = None  # Another graph of the same name paused on this thread.
        if run:
            self.recording.resume(run, specs)
            self.recording.set(metadata=bounded(run.metadata | self._metadata, copy_of))
            self._conclusion.is_stored = True
        elif required:
            self.recording.add_gap(
                "the part of this run before it was resumed is out of reach; "
                "with Monitor(record=...) other processes can find it"
            )
        return run

    def end(
        self, output: object = None, error: BaseException | None = None, paused: bool = False
    ) -> Verdict:
        """End the run, and return its verdict. This raises only what ends a process.

        Args:
            output: What the application returned.
            error: What it raised. The verdict is attached to that. After a cancellation or an
                exit, no judge is waited for.
            paused: Whether it has only stopped until its thread is resumed.
        """
        token = position.set(None)  # What a check calls is no step of an enclosing run.
        try:
            stage: Run | _VerdictOrWork = self._freeze(output, error, paused)
            if isinstance(stage, Run):
                stage = self._conclude(stage, error)
            if isinstance(stage, Work):
                stage = stage.finish()
            return attach(stage, error)
        finally:
            position.reset(token)

    async def aend(
        self, output: object = None, error: BaseException | None = None, paused: bool = False
    ) -> Verdict:
        """End the run as `end` does, without blocking the event loop."""
        outer = position.get()
        position.set(None)
        try:
            stage: Run | _VerdictOrWork = self._freeze(output, error, paused)
            if isinstance(stage, Run) and self._needs_a_thread(error):
                conclude = functools.partial(self._conclude, stage, error, in_a_thread=True)
                stage = await off_loop(conclude)
            elif isinstance(stage, Run):
                stage = self._conclude(stage, error)
        finally:
            position.set(outer)
        if isinstance(stage, Work):
            stage = await stage.afinish()
        return attach(stage, error)

    def _needs_a_thread(self, error: BaseException | None) -> bool:
        """Whether concluding the run may take long enough to hold up an event loop."""
        config = self._config
        if self.recording.replay:
            return False
        if _was_stopped(error):
            # A generator that is being closed cannot await a thread, but a cancelled task can.
            return config.store is not None and isinstance(error, asyncio.CancelledError)
        if config.store or config.outcome or config.rules or error is not None:
            return True
        specs = self.recording.specs
        return len(specs) > _FEW_STEPS or any(spec and spec.checks for spec in specs)

    def _freeze(self, output: object, error: BaseException | None, paused: bool) -> Run | Verdict:
        """Return the run, not yet redacted, or an `unchecked` verdict if it was not recorded."""
        note_ended(self.recording)
        if self.recording.options.only_guards:
            self.recording.finish(None, None)
            run = Run(id=self.recording.id, name=self._name, thread=self._thread)
            return Verdict(status="unchecked", run=run, gaps=(_OFF,))
        if self.recording.off:
            return Verdict(status="unchecked", run=self.recording.finish(None, None), gaps=(_OFF,))
        try:
            return self.recording.finish(output, error, paused)
        except Exception as fault:
            return self._lost(fault)

    def _lost(self, fault: Exception) -> Verdict:
        """Return the verdict on a run whose record is dropped, since it may still hold secrets."""
        reason = f"a fault in culpable lost this run's record: {type(fault).__name__}"
        run = Run(id=self.recording.id, name=self._name)
        verdict = Verdict(status="unchecked", run=run, gaps=(Gap(name="recording", reason=reason),))
        log_verdict(verdict)
        self._config.publisher.losses.note("a run was not recorded", reason, run.id)
        return verdict

    def _conclude(
        self, as_recorded: Run, error: BaseException | None, in_a_thread: bool = False
    ) -> _VerdictOrWork:
        """Redact the run, and take its diagnosis as far as that goes without waiting."""
        config, recording = self._config, self.recording
        whole = None
        try:
            run, redaction = recording.secrets.hide(as_recorded)
            if redaction or recording.snapshots.lossy:
                whole = recording.whole.take_run(as_recorded)
        except Exception as fault:
            return self._lost(fault)
        if recording.replay:
            recording.replay.inner_runs.append(run)
            return Verdict(status="unchecked", run=run)
        if self._thread is not None:
            self._note_turn(run, self._thread)
        if run.ending == "paused":
            config.paused.keep(run)
            return self._conclusion.store_as("paused", run)
        if config.overlay:
            config.publisher.blind_spots.warn_of_unmatched(config.overlay.agents, run)

        given = config.diagnosis_input(run, recording.specs, redaction)
        given.sampled = config.is_sampled()
        given.whole = whole
        if recording.guards:
            _hand_over(recording.guards, given)
        work = Work(self._conclusion.plan(given), off_loop=in_a_thread)
        if not work.done:
            return self._while_judging(work, run, error)
        # From a thread, the log event and `on_verdict` are still to come, on the caller's loop.
        return work if in_a_thread else work.result

    def _note_turn(self, run: Run, thread: str) -> None:
        """Update what the monitor remembers of the run's thread."""
        config = self._config
        is_resumed = self._conclusion.is_stored
        if config.note_turn and not is_resumed:
            config.note_turn(config, run, thread)
        if run.ending != "paused":
            config.paused.take(self._name, thread)  # A new turn supersedes a paused one.

    def _while_judging(
        self, work: Work[Verdict], run: Run, error: BaseException | None
    ) -> _VerdictOrWork:
        """Return the work if the caller is to wait for it, and otherwise a verdict for now."""
        if self._config.background is not None:
            return self._conclusion.leave_to(self._config.background, work, run)
        if _was_stopped(error):  # Whoever cancelled it, or pressed Ctrl-C, is not kept waiting.
            return work.give_up("the run was cancelled")
        if self.is_id_known or run.aliases:
            # A user may rate a streamed answer while it is judged.
            self._conclusion.store_as("pending", run)
        return work


def _new_recording(config: MonitorConfig, name: str, input: object) -> Recording:
    """Return the recording of a run that begins now, perhaps inside a replay."""
    outer = position.get()
    replay = outer.recording.replay if outer else None
    options = config.recording_options
    if replay:
        options = replace(options, store=None, off=False)
    else:
        note_start()
    if options.off and guarded_specs:
        options = replace(options, off=False, only_guards=True)
    if not (config.enabled or options.only_guards):
        input = None
    recording = Recording(name, input, options, replay)
    if not (options.off or options.only_guards):
        note_open(recording)
    return recording


def _hand_over(guards: RunGuards, given: DiagnosisInput) -> None:
    """Spare a diagnosis the checks that guards have run, and tell it what their questions cost."""
    specs = list(given.specs)
    for index, spec in enumerate(specs):
        if spec and index in guards.checked:
            specs[index] = replace(spec, checks=())
    given.specs = specs
    if not isinstance(given.judge, NoAnswer):
        totals: Counter[str] = Counter()
        for session in guards.sessions:
            totals.update(session.cost.to_dict())
        given.judge.cost = Cost(**totals)


def attach(verdict: Verdict, error: BaseException | None) -> Verdict:
    """Attach a verdict to its run's exception, if there is one, and return the verdict."""
    if error is not None and verdict.gaps[:1] != (_OFF,):
        attach_to(error, verdict)
    return verdict


def _was_stopped(error: BaseException | None) -> bool:
    """Whether the run was cancelled, closed or interrupted."""
    return error is not None and not is_failure(error)


def _tags(tags: Iterable[str] | Mapping[str, object]) -> tuple[str, ...]:
    if isinstance(tags, Mapping):
        return tuple(f"{key}={value}" for key, value in snapshot(tags).items())
    if isinstance(tags, str):
        tags = [tags]
    return tuple(snapshot(str(tag)) for tag in tags)


class _OpenResult(Result[Any]):
    """The result of a `with` block. Its `output` reads as `None` until somebody sets it."""

    output: Any = None

    def __init__(self, live: LiveRun) -> None:
        self._verdict = None
        self._live: LiveRun | None = live

    @property
    def run_id(self) -> str:
        if self._live is None:
            return self.verdict.run_id
        self._live.is_id_known = True
        return self._live.recording.id

    def _close(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self._live = None  # It holds the application's values, and does not pickle.


class RunContext:
    """The context manager that `Monitor.start` returns, for `with` and `async with`.

    Args:
        begin: Begins the run, when the block is entered.

    Example:
        with monitor.start("chat", question, thread="ann") as result:
            result.output = draft(search(question))
        print(result.verdict)
    """

    def __init__(self, begin: Callable[[], LiveRun]) -> None:
        self._begin = begin

    def __enter__(self) -> Result[Any]:
        self._live = self._begin()
        self._outer = position.get()
        self._result = _OpenResult(self._live)
        self._token = position.set(start_of(self._live.recording))
        return self._result

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._leave()
        self._result._close(self._live.end(self._output(), error))

    async def __aenter__(self) -> Result[Any]:
        return self.__enter__()

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._leave()
        self._result._close(await self._live.aend(self._output(), error))

    def _leave(self) -> None:
        try:
            position.reset(self._token)
        except ValueError:  # A block inside a generator may end in another context.
            here = position.get()
            if here is not None and here.recording is self._live.recording:
                position.set(self._outer)
            else:
                self._live.recording.add_gap(_LEFT_ITS_CONTEXT)

    def _output(self) -> object:
        """Return the output that the block set, or else that of its last step."""
        if "output" not in vars(self._result):
            self._result.output = self._live.recording.last_output
        return self._result.output
