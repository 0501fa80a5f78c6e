"""Signals that arrive after a run has its verdict: a user's feedback, and their next turn."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Sequence

from culpable._decide.symptom import complaint_in
from culpable._diagnose.gather import reopened
from culpable._evidence.behaviour import CONVERSATION_SECONDS, Turn, cues_in, reactions, turn_of
from culpable._judging.plan import Calls, Plan, Work
from culpable._logs import log_fault
from culpable._model import Run, Signal, Verdict, evolve
from culpable._model.errors import InputError
from culpable._model.redaction import Redaction
from culpable._model.snapshot import snapshot
from culpable._model.text import error_text
from culpable._monitor.background import Background
from culpable._monitor.desk import Desk
from culpable._store.folder import Store

_THREADS = 10_000
_WAITING = 1000


def signals_from(rating: float | None, stars: int | None, comment: str | None) -> list[Signal]:
    if stars is not None:
        if rating is not None or not 1 <= stars <= 5:
            raise ValueError("Give either a rating from 0 to 1, or stars from 1 to 5")
        rating = (stars - 1) / 4
    signals = [] if rating is None else [Signal(kind="rating", value=rating + 0.0)]
    signals += [Signal(kind="comment", value=snapshot(comment))] if comment else []
    if not signals:
        raise ValueError("Feedback needs a rating, stars or a comment")
    return signals


def feedback(desk: Desk, run_id: str, signals: Sequence[Signal]) -> Plan[Verdict]:
    if desk.store is None:
        raise InputError(
            "Feedback finds its run in the store, so it needs Monitor(record=...). "
            "For a run in hand, use monitor.diagnose(run, signals=...)."
        )
    (earlier,) = yield Calls([functools.partial(desk.store.find, run_id)])
    if not isinstance(earlier, Verdict):
        raise InputError(f"No run {run_id!r} in {desk.store.folder}")
    return (yield from _revised(desk, earlier, signals))


def _revised(desk: Desk, earlier: Verdict, signals: Sequence[Signal]) -> Plan[Verdict]:
    redaction = Redaction(desk.rules) if desk.rules else None
    signals = (*earlier.signals, *(redaction(tuple(signals)) if redaction else signals))
    if earlier.status == "paused":
        return desk.stored(evolve(earlier, signals=signals), revised=True)
    inquiry = desk.inquiry(*reopened(earlier.run, {}), redaction, signals)
    if any(check.method == "outcome" and check.answered for check in earlier.checks):
        inquiry.outcome = None  # This monitor may not be the one that made the run.
    return (yield from desk.conclude(inquiry, lambda: True))


class Conversations:
    """Compares each turn of a thread with the one before, and revises that one's verdict."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: OrderedDict[tuple[str, str], Turn] = OrderedDict()
        self._lock = threading.Lock()
        self.background = Background(_WAITING)

    def note(self, desk: Desk, run: Run, thread: str) -> None:
        turn, key = turn_of(run), (run.name, thread)
        with self._lock:
            earlier = self._last.pop(key, None)
            kinds = reactions(earlier, turn) if earlier and earlier.run_id != run.id else []
            repeats = [kind for kind in kinds if kind in ("retry", "rephrase")]
            if earlier and repeats:  # Asked a third time, the second answer failed in both ways.
                kinds += [kind for kind in earlier.repeats if kind not in kinds]
                turn = turn._replace(repeats=tuple({*repeats, *earlier.repeats}))
            self._last[key] = turn
            if len(self._last) > _THREADS:
                self._last.popitem(last=False)
        # The turn before may have gone to another process. Only a cue is worth that search.
        if (kinds or cues_in(turn)) and self.background.has_room():
            plan = self._revise(desk, key, turn, earlier.run_id if earlier else None, kinds)
            self.background.submit(Work(plan))

    def _revise(
        self, desk: Desk, key: tuple[str, str], turn: Turn, last_seen: str | None, kinds: list[str]
    ) -> Plan[Verdict | None]:
        name, thread = key
        since = turn.started_at - CONVERSATION_SECONDS
        search = functools.partial(self._store.latest_on, thread, name, turn.run_id, since)
        (earlier,) = yield Calls([search])
        if not isinstance(earlier, Verdict):
            return None
        try:
            if earlier.run.id != last_seen:
                kinds = reactions(turn_of(earlier.run), turn)
            signals = [Signal(kind=kind) for kind in kinds]
            if complaint_in([*earlier.signals, *signals]) and signals:
                return (yield from _revised(desk, earlier, signals))
            if signals:
                desk.stored(evolve(earlier, signals=(*earlier.signals, *signals)), revised=True)
        except Exception as error:
            log_fault(earlier.run.id, f"a signal was not attached: {error_text(error)}")
        return None
