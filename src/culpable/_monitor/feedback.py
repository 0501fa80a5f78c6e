"""Adds signals to a stored run: a user's feedback, or what the next turn of its thread shows."""

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Sequence
from contextvars import Context

from culpable._attribution.diagnosis import DiagnosisInput
from culpable._attribution.diagnosis.specs import reopened
from culpable._evidence.signals import CONVERSATION_SECONDS, UserTurn, reactions, turn_of
from culpable._io.store.folder import Store, Superseded, with_signals
from culpable._model import Run, Signal, Verdict, evolve
from culpable._model.errors import InputError
from culpable._model.methods import outcome_status, traits_of
from culpable._model.signals import complaint_in
from culpable._model.snapshot import snapshot
from culpable._model.snapshot.redaction import Redaction
from culpable._model.text import error_text, quoted
from culpable._monitor.background import Background
from culpable._monitor.config import MonitorConfig
from culpable._monitor.publish import diagnosis_of
from culpable._recording.secrets import redaction_for
from culpable._runtime.forks import new_reentrant_lock
from culpable._runtime.plans import Batch, Plan, Work

_MOST_THREADS = 10_000
_MOST_WAITING = 1000
_LOST = "a signal from a thread's next turn was not attached"


def signals_from(rating: float | None, stars: int | None, comment: str | None) -> list[Signal]:
    """Return the arguments of `Monitor.feedback` as signals. Bad ones raise `ValueError`."""
    for name, number in (("rating", rating), ("stars", stars)):
        if isinstance(number, str):  # As a web form gives it.
            raise ValueError(f"{name} must be a number, not the text {quoted(number)}")
    if stars is not None:
        if rating is not None or not 1 <= stars <= 5:
            raise ValueError("Give either a rating from 0 to 1, or stars from 1 to 5")
        rating = (stars - 1) / 4
    signals = []
    if rating is not None:
        signals.append(Signal(kind="rating", value=rating + 0.0))  # A thumb becomes 0.0 or 1.0.
    if comment:
        signals.append(Signal(kind="comment", value=snapshot(comment)))
    if not signals:
        raise ValueError("Feedback needs a rating, stars or a comment")
    return signals


def feedback(config: MonitorConfig, run_id: str, signals: Sequence[Signal]) -> Plan[Verdict]:
    """Add a user's signals to the stored run with this id or alias."""
    if config.store is None:
        raise InputError(
            "Feedback finds its run in the store, so it needs Monitor(record=...). "
            "For a run in hand, use monitor.diagnose(run, signals=...)."
        )
    earlier = config.store.find(run_id)
    if earlier is None:
        raise InputError(f"No run {run_id!r} in {config.store.folder}")
    return (yield from add_signals(config, earlier, signals))


def add_signals(
    config: MonitorConfig, earlier: Verdict, signals: Sequence[Signal], only_if_bad: bool = False
) -> Plan[Verdict]:
    """Add signals to a stored run, and store and deliver its new verdict.

    Others may be revising the same run. Whoever finds that the stored verdict has changed starts
    again from that one, so each verdict has weighed all the signals before it.

    Args:
        config: The monitor's settings.
        earlier: The run's latest stored verdict.
        signals: The new signals, not yet redacted.
        only_if_bad: If the signals do not make the run bad, store them and leave its verdict.
    """
    redaction = redaction_for(earlier.run, signals, config.rules, config.store)
    unsaved = redaction(tuple(signals))
    while True:
        all_signals = (*earlier.signals, *unsaved)
        has_changed = functools.partial(_has_changed, earlier)
        try:
            if earlier.status == "paused" or (only_if_bad and not complaint_in(all_signals)):
                return config.publisher.revised(with_signals(earlier, all_signals), has_changed)
            if unsaved and config.judge is not None and config.store is not None:
                # A judge takes seconds, in which this process may die or the user rate again.
                with contextlib.suppress(OSError):  # The write below reports a failure.
                    awaiting = _awaiting_judge(earlier, all_signals)
                    earlier = config.store.revise(awaiting, has_changed)
                    unsaved = ()
            given = _diagnosis_input(config, earlier, all_signals, redaction)
            verdict = yield from diagnosis_of(given)
            unless = functools.partial(_has_more_than, verdict, earlier)
            verdict = config.publisher.revised(verdict, unless)
        except Superseded as news:
            earlier = news.latest
        else:
            yield from config.publisher.deliver(verdict, config.trace_of(verdict.run))
            return verdict


def _awaiting_judge(earlier: Verdict, signals: tuple[Signal, ...]) -> Verdict:
    """Return what stands in the store until the judge has answered."""
    verdict = with_signals(earlier, signals)
    if complaint_in(signals) and earlier.status in ("passed", "unchecked"):
        return evolve(verdict, status="pending")
    return verdict


def _has_changed(earlier: Verdict, latest: Verdict) -> bool:
    return latest.status != earlier.status or _has_more_than(earlier, earlier, latest)


def _has_more_than(verdict: Verdict, earlier: Verdict, latest: Verdict) -> bool:
    """Whether `latest` has signals, steps or checks that `verdict`, made from `earlier`, lacks."""
    return (
        latest.signals != earlier.signals
        or len(latest.run.steps) != len(earlier.run.steps)
        or latest.checks not in (earlier.checks, verdict.checks)
    )


def _diagnosis_input(
    config: MonitorConfig, earlier: Verdict, signals: Sequence[Signal], redaction: Redaction
) -> DiagnosisInput:
    """Return what a stored run is diagnosed with, by a monitor that may not have made it."""
    overlay = config.overlay
    for check in earlier.checks:
        traits = traits_of(check)
        if traits.subject != "run" and traits.option:
            overlay = None  # Its checks saw the run whole, and the record is redacted.
    run, specs = reopened(earlier.run, {}, overlay)
    given = config.diagnosis_input(run, specs, redaction, signals)
    if outcome_status(earlier.checks) in ("pass", "fail"):
        given.outcome = None
    return given


class Conversations:
    """Compares each turn of a thread with the one before, and adds signals to that one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: OrderedDict[tuple[str, str], UserTurn] = OrderedDict()
        """The last turn that this process saw, by the run's name and thread."""
        self._lock = new_reentrant_lock()
        self.background = Background(_MOST_WAITING)

    def note(self, config: MonitorConfig, run: Run, thread: str) -> None:
        """Take note of a turn that has ended. The store is read and written in the background."""
        turn = turn_of(run)
        last_seen, kinds = self._compare_and_remember((run.name, thread), turn)
        # The turn before may have gone to another process. Only a cue is worth that search.
        if not kinds and not turn.cues:
            return
        if self.background.has_room():
            plan = self._add_to_turn_before(config, run.name, thread, turn, last_seen, kinds)
            self.background.submit(Work(plan), Context())
        else:
            config.publisher.losses.note(_LOST, "too many are waiting", run.id)

    def _compare_and_remember(
        self, key: tuple[str, str], turn: UserTurn
    ) -> tuple[str | None, list[str]]:
        """Return the id of the last turn seen here, and the kinds of signal that it has earned."""
        with self._lock:
            earlier = self._last.pop(key, None)
            self._last[key] = turn
            if len(self._last) > _MOST_THREADS:
                self._last.popitem(last=False)
            if earlier is None or earlier.run_id == turn.run_id:
                return None, []
            kinds = reactions(earlier, turn)
            repeats = [kind for kind in kinds if kind in ("retry", "rephrase")]
            if repeats:  # If the user asks a third time, the second answer failed in both ways.
                kinds += [kind for kind in earlier.repeats if kind not in kinds]
                self._last[key] = turn._replace(repeats=tuple({*repeats, *earlier.repeats}))
            return earlier.run_id, kinds

    def _add_to_turn_before(
        self,
        config: MonitorConfig,
        name: str,
        thread: str,
        turn: UserTurn,
        last_seen: str | None,
        kinds: list[str],
    ) -> Plan[None]:
        yield Batch(())  # What follows is left to the background's thread.
        try:
            since = turn.started_at - CONVERSATION_SECONDS
            earlier = self._store.latest_on(thread, name, turn.run_id, since)
            if earlier is None:
                return
            if earlier.run.id != last_seen:
                kinds = reactions(turn_of(earlier.run), turn)
            if kinds:
                signals = [Signal(kind=kind) for kind in kinds]
                yield from add_signals(config, earlier, signals, only_if_bad=True)
        except Exception as error:
            config.publisher.losses.note(_LOST, error_text(error), turn.run_id)
