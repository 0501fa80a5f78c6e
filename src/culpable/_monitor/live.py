"""One run, from its beginning to its verdict."""

import asyncio
import contextlib
import functools
from collections.abc import Iterable, Mapping
from contextvars import copy_context
from typing import Any

from culpable._async import Work, off_loop
from culpable._logs import log_fault, log_verdict
from culpable._model import Gap, Run, Verdict, evolve
from culpable._model.errors import is_failure
from culpable._monitor.config import MonitorConfig
from culpable._monitor.publish import HostTrace
from culpable._recording.recording import Recording
from culpable._recording.step import position
from culpable._recording.strays import note_ended, note_open
from culpable._snapshot import snapshot
from culpable._spec import Spec
from culpable._text import error_text

VERDICT = "__culpable_verdict__"
_NOTE = "culpable: "
_OFF = Gap(name="monitor", reason="it is switched off")
_FEW_STEPS = 20


class LiveRun:
    """A run under way. Run the application at `start_of(recording)`, then `end` or `aend` it."""

    __slots__ = ("_config", "_in_store", "_name", "_thread", "_trace", "has_looked_up", "recording")

    def __init__(
        self,
        config: MonitorConfig,
        name: str,
        input: object,
        thread: object = None,
        tags: Iterable[str] | Mapping[str, object] = (),
    ) -> None:
        self._config = config
        self._name = name = snapshot(str(name))
        self._thread = None if thread is None else snapshot(str(thread))
        self._in_store = False
        self.has_looked_up = False
        """`look_up_paused` has been called for it, so `resume` need not read the store."""
        self._trace: HostTrace | None = None
        outer = position.get()
        replay = outer.recording.replay if outer else None
        self.recording = recording = Recording(
            name,
            input if config.enabled else None,
            strict=config.strict,
            rules=config.rules,
            has_check=callable(config.outcome),
            off=not (config.enabled or replay),
            replay=replay,
            overlay=config.overlay,
        )
        if not recording.off:
            note_open(recording)
        if thread is not None or tags:
            recording.set(thread=self._thread, tags=_tags(tags))
        if not replay and config.find_trace and config.enabled:
            try:
                self._trace = config.find_trace()
                recording.set(trace_id=self._trace.trace_id)
            except Exception as error:
                log_fault(recording.id, f"otel raised {error_text(error)}")

    def resume(self, specs: Mapping[str, Spec], *, required: bool = True) -> Run | None:
        """Carry on the run of this name that is paused on this thread, and return it.

        `specs` serve the earlier steps if they come from the store. If the earlier part is out of
        reach, this returns `None` and, if it is `required`, the verdict will have a gap.
        """
        run = None
        if self._thread is not None and not self.recording.replay:
            run = self._config.paused.take(self._name, self._thread, not self.has_looked_up)
        if run:
            self.recording.resume(run, specs)
            self._in_store = True
        elif required:
            self.recording.add_gap(
                "the part of this run before it was resumed is out of reach; "
                "with Monitor(record=...) other processes can find it"
            )
        return run

    def end(
        self, output: object = None, error: BaseException | None = None, paused: bool = False
    ) -> Verdict:
        """The verdict, which is also attached to `error`. Raises only what ends a process.

        After a cancellation or an exit, given as `error`, no judge is waited for.
        """
        token = position.set(None)  # What a check calls is no step of an enclosing run.
        try:
            work = self._work(self._frozen(output, error, paused), error)
            return attach(work if isinstance(work, Verdict) else work.finish(), error)
        finally:
            position.reset(token)

    async def aend(
        self, output: object = None, error: BaseException | None = None, paused: bool = False
    ) -> Verdict:
        outer = position.get()
        position.set(None)
        try:
            run = self._frozen(output, error, paused)
            if isinstance(run, Run) and self._may_be_slow(run, error):
                work = await off_loop(functools.partial(self._work, run, error, off_loop=True))
            else:
                work = self._work(run, error)
        finally:
            position.set(outer)
        return attach(work if isinstance(work, Verdict) else await work.afinish(), error)

    def _may_be_slow(self, run: Run, error: BaseException | None) -> bool:
        """Whether concluding it is worth a thread. Code that is being closed cannot await one."""
        config = self._config
        if self.recording.replay:
            return False
        if not (error is None or is_failure(error)):
            return config.store is not None and isinstance(error, asyncio.CancelledError)
        specs = vars(run)["_specs"]
        runs_users_code = config.outcome or config.rules or any(s and s.checks for s in specs)
        return bool(config.store or runs_users_code or error or len(specs) > _FEW_STEPS)

    def _frozen(self, output: object, error: BaseException | None, paused: bool) -> Run | Verdict:
        """The run, not yet redacted, or else the verdict on a run that has no record."""
        note_ended(self.recording)
        if self.recording.off:
            return Verdict(status="unchecked", run=self.recording.finish(None, None), gaps=(_OFF,))
        try:
            return self.recording.finish(output, error, paused)
        except Exception as fault:
            return self._lost(fault)

    def _lost(self, fault: Exception) -> Verdict:
        """Nothing of the record is kept, since it may still hold secrets."""
        reason = f"a fault in culpable lost this run's record: {type(fault).__name__}"
        run, gap = Run(id=self.recording.id, name=self._name), Gap(name="recording", reason=reason)
        log_verdict(verdict := Verdict(status="unchecked", run=run, gaps=(gap,)))
        return verdict

    def _work(
        self, run: Run | Verdict, error: BaseException | None, off_loop: bool = False
    ) -> Verdict | Work[Verdict]:
        if isinstance(run, Verdict):
            return run
        config, recording, whole = self._config, self.recording, None
        try:
            redaction = recording.redaction()
            if redaction or recording.is_lossy:
                whole = recording.as_it_was(run)
            if redaction:
                run = redaction(run)
        except Exception as fault:
            return self._lost(fault)
        if recording.replay:
            recording.replay.inner_runs.append(run)
            return Verdict(status="unchecked", run=run)
        if config.note_turn and self._thread is not None and not self._in_store:
            config.note_turn(config, run, self._thread)
        if run.ending == "paused":
            config.paused.keep(evolve(run, _secrets=redaction.known.secrets if redaction else ()))
            return config.publisher.stored(
                Verdict(status="paused", run=run, checks=run.checks), self._in_store
            )
        if self._thread is not None:
            config.paused.take(self._name, self._thread, search=False)  # A new turn supersedes it.
        if config.overlay:
            config.publisher.blind_spots.warn_of_unmatched(config.overlay.agents, run)
        given = config.diagnosis_input(run, vars(run)["_specs"], redaction)
        given.sampled, given.whole = config.is_sampled(), whole
        work = Work(config.publisher.conclude(given, lambda: self._in_store, self._trace), off_loop)
        if work.done:
            return work if off_loop else work.result
        if config.background is None:
            # Whoever cancelled the run, or pressed Ctrl-C, is not to be kept waiting.
            leaving = error is not None and not is_failure(error)
            return work.give_up("the run was cancelled") if leaving else work
        if not config.background.has_room():
            return work.give_up("the queue for background judging is full")
        pending = config.publisher.stored(
            Verdict(status="pending", run=run, checks=run.checks), self._in_store
        )
        self._in_store = True
        return evolve(pending, _coming=config.background.submit(work, copy_context()))


def _tags(tags: Iterable[str] | Mapping[str, object]) -> tuple[str, ...]:
    if isinstance(tags, Mapping):
        return tuple(f"{key}={value}" for key, value in snapshot(tags).items())
    return tuple(snapshot(str(tag)) for tag in ([tags] if isinstance(tags, str) else tags or ()))


def attach(verdict: Verdict, error: BaseException | None) -> Verdict:
    if error is not None and verdict.gaps[:1] != (_OFF,):
        with contextlib.suppress(Exception):
            vars(error)[VERDICT] = verdict
        with contextlib.suppress(Exception):
            if is_failure(error):
                # One exception object may end many runs. Only the last has a say.
                notes: Any = vars(error).get("__notes__", [])
                notes[:] = [note for note in notes if not str(note).startswith(_NOTE)]
                error.add_note(f"{_NOTE}{verdict}")
    return verdict
