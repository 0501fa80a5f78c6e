"""What the next turn of a thread says about the run before it."""

import functools
from collections import OrderedDict

from culpable._async import Batch, Plan, Work
from culpable._evidence.behaviour import CONVERSATION_SECONDS, UserTurn, cues_in, reactions, turn_of
from culpable._forks import new_lock
from culpable._logs import log_fault
from culpable._model import Run, Signal, Verdict, evolve
from culpable._model.signals import complaint_in
from culpable._monitor.background import Background
from culpable._monitor.config import MonitorConfig
from culpable._monitor.rediagnose import revised
from culpable._store.folder import Store
from culpable._text import error_text

_THREADS = 10_000
_WAITING = 1000


class Conversations:
    """Compares each turn of a thread with the one before, and revises that one's verdict."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: OrderedDict[tuple[str, str], UserTurn] = OrderedDict()
        self._lock = new_lock()
        self.background = Background(_WAITING)

    def note(self, config: MonitorConfig, run: Run, thread: str) -> None:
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
            plan = self._revise(config, key, turn, earlier.run_id if earlier else None, kinds)
            self.background.submit(Work(plan))

    def _revise(
        self,
        config: MonitorConfig,
        key: tuple[str, str],
        turn: UserTurn,
        last_seen: str | None,
        kinds: list[str],
    ) -> Plan[Verdict | None]:
        name, thread = key
        since = turn.started_at - CONVERSATION_SECONDS
        search = functools.partial(self._store.latest_on, thread, name, turn.run_id, since)
        (earlier,) = yield Batch([search])
        if not isinstance(earlier, Verdict):
            return None
        try:
            if earlier.run.id != last_seen:
                kinds = reactions(turn_of(earlier.run), turn)
            signals = [Signal(kind=kind) for kind in kinds]
            if complaint_in([*earlier.signals, *signals]) and signals:
                return (yield from revised(config, earlier, signals))
            if signals:
                config.publisher.stored(
                    evolve(earlier, signals=(*earlier.signals, *signals)), revised=True
                )
        except Exception as error:
            log_fault(earlier.run.id, f"a signal was not attached: {error_text(error)}")
        return None
