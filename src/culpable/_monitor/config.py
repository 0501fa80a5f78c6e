"""A monitor's settings, and the parts that its runs share."""

import functools
import random
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from culpable._attribution.diagnosis import NO_JUDGE, DiagnosisInput
from culpable._attribution.diagnosis.detect import Normal
from culpable._attribution.diagnosis.specs import Specs, with_expected
from culpable._attribution.diagnosis.weights import Weights
from culpable._contracts.spec import Expected, Outcome, Overlay, Spec
from culpable._model import Run, Signal
from culpable._model.snapshot.redaction import Redaction, Rule
from culpable._model.verdict import with_earlier_turns
from culpable._monitor.background import Background
from culpable._monitor.publish import HostTrace, Publisher, Tracer
from culpable._recording.recording import RecordingOptions
from culpable._runtime.forks import new_reentrant_lock
from culpable._runtime.plans import DEADLINE

if TYPE_CHECKING:
    from culpable._evidence.judging.limits import JudgeLimits
    from culpable._evidence.judging.question import Judge
    from culpable._evidence.judging.session import JudgeSession
    from culpable._io.store.folder import Store

_MOST_PAUSED = 1000
_dice = random.SystemRandom()  # The application may have seeded the shared generator.


class PausedRuns:
    """The latest paused runs of one monitor, by name and thread. The store has any older ones."""

    def __init__(self, store: "Store | None") -> None:
        self._store = store
        self._paused: OrderedDict[tuple[str, str], Run] = OrderedDict()
        self._lock = new_reentrant_lock()

    def keep(self, run: Run) -> None:
        """Remember a paused run, if it has a thread on which to resume it."""
        if run.thread is None:
            return
        with self._lock:
            self._paused[run.name, run.thread] = run
            if len(self._paused) > _MOST_PAUSED:
                self._paused.popitem(last=False)

    def take(self, name: str, thread: str) -> Run | None:
        """Remove and return the run that is paused on a thread, as far as this process knows."""
        with self._lock:
            return self._paused.pop((name, thread), None)

    def look_up(self, name: str, thread: str) -> None:
        """Learn from the store whether another process has paused or gone on with a thread."""
        if self._store is None:
            return
        stored = self._store.latest_on(thread, name)
        if stored is None:
            return
        kept = self._paused.get((name, thread))
        if kept is None or _progress(stored.run) > _progress(kept):
            self.take(name, thread)
            if stored.status == "paused":
                self.keep(stored.run)


def _progress(run: Run) -> tuple[str, int]:
    """Return what orders the records of a thread: a later run, or more of the same, is greater."""
    return run.id, len(run.steps)


@dataclass(kw_only=True)
class MonitorConfig:
    """A monitor's checked settings, and the parts that all its runs share."""

    enabled: bool
    strict: bool
    replayable: bool | None
    """`None` leaves it to a watched graph's own monitor, and then to the environment."""
    judge: "Judge | None"
    review: bool | None
    outcome: Outcome | None
    overlay: Overlay | None
    expected: tuple[Expected, ...]
    baseline: Normal | None
    store: "Store | None"
    publisher: Publisher
    paused: PausedRuns
    rules: tuple[Rule, ...]
    weights: Weights
    concurrency: int | None
    deadline: float | None
    sample: float
    token_budget: int | None
    background: Background | None
    find_trace: Tracer | None
    reference: Callable[[], str | None]
    """Gives `module:name` of the monitor, if it has a name."""
    note_turn: "Callable[[MonitorConfig, Run, str], None] | None"
    """Told of each run that has a thread."""
    limits: "JudgeLimits | None" = None
    """The cache, the budget and the breaker of the judge. They are made once there is one."""

    def __post_init__(self) -> None:
        if self.judge is not None and self.limits is None:
            from culpable._evidence.judging.limits import JudgeLimits

            self.limits = JudgeLimits(self.token_budget)

    @functools.cached_property
    def recording_options(self) -> RecordingOptions:
        """How this monitor's runs are recorded."""
        new_judge_session = None
        if self.judge is not None:
            new_judge_session = functools.partial(self.session, self.judge)
        return RecordingOptions(
            strict=self.strict,
            redact=self.rules,
            overlay=self.overlay,
            store=self.store,
            has_check=callable(self.outcome),
            off=not self.enabled,
            deadline=self.deadline or DEADLINE,
            new_judge_session=new_judge_session,
        )

    def diagnosis_input(
        self, run: Run, specs: Specs, redaction: Redaction | None, signals: Sequence[Signal] = ()
    ) -> DiagnosisInput:
        """Return what this monitor diagnoses a run with. `specs` has one for each step."""
        return DiagnosisInput(
            self.on_its_thread(with_expected(run, specs, self.expected)),
            specs,
            self.weights,
            self.outcome,
            NO_JUDGE if self.judge is None else self.session(self.judge),
            signals,
            redaction=redaction,
            deadline=self.deadline or DEADLINE,
            baseline=self.baseline,
            review=self.review,
            recent=self.store.recent if self.store else None,
        )

    def warn_of_unmatched(self, run: Run, agents: Mapping[str, Spec]) -> None:
        """Warn of each spec, in `agents` or the monitor's own, that matches no step of a run."""
        self.publisher.blind_spots.warn_of_unmatched(agents, run)
        if self.overlay:
            self.publisher.blind_spots.warn_of_unmatched(self.overlay.agents, run)

    def on_its_thread(self, run: Run) -> Run:
        """Return the run, knowing where its earlier turns are stored."""
        if self.store is None or run.thread is None:
            return run
        read_turns = functools.partial(self.store.turns_before, run.thread, run.id)
        return with_earlier_turns(run, read_turns)

    def session(self, judge: "Judge") -> "JudgeSession":
        """Return a new session with the judge, for one run's questions."""
        from culpable._evidence.judging.session import JudgeSession

        return JudgeSession(
            judge, concurrency=self.concurrency, deadline=self.deadline, limits=self.limits
        )

    def trace_of(self, run: Run) -> HostTrace | None:
        """Return the trace that a finished run was part of, if verdicts are to go there."""
        if self.find_trace is None:
            return None
        return self.find_trace.of_run(run)

    def is_sampled(self) -> bool:
        """Draw whether the next run is among those that are judged."""
        return self.sample >= 1 or _dice.random() < self.sample
