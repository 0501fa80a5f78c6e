"""Finds signals about a run in the next turn of its thread, such as a request for a human."""

from collections import OrderedDict

from culpable._evidence.behaviour import CONVERSATION_SECONDS, UserTurn, reactions, turn_of
from culpable._io.store.folder import Store
from culpable._model import Run, Signal
from culpable._model.text import error_text
from culpable._monitor.background import Background
from culpable._monitor.config import MonitorConfig
from culpable._monitor.feedback import add_signals
from culpable._runtime.forks import new_reentrant_lock
from culpable._runtime.plans import Batch, Plan, Work

_THREADS = 10_000
_WAITING = 1000
_LOST = "a signal from a thread's next turn was not attached"


class Conversations:
    """Compares each turn of a thread with the one before, and adds signals to that one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: OrderedDict[tuple[str, str], UserTurn] = OrderedDict()
        """The last turn that this process saw, by the run's name and thread."""
        self._lock = new_reentrant_lock()
        self.background = Background(_WAITING)

    def note(self, config: MonitorConfig, run: Run, thread: str) -> None:
        """Take note of a turn that has ended. The store is read and written in the background."""
        turn = turn_of(run)
        last_seen, kinds = self._compare_and_remember((run.name, thread), turn)
        # The turn before may have gone to another process. Only a cue is worth that search.
        if not kinds and not turn.cues:
            return
        if self.background.has_room():
            plan = self._add_to_turn_before(config, run.name, thread, turn, last_seen, kinds)
            self.background.submit(Work(plan))
        else:
            config.publisher.losses.note(_LOST, "too many are waiting", run.id)

    def _compare_and_remember(
        self, key: tuple[str, str], turn: UserTurn
    ) -> tuple[str | None, list[str]]:
        """Return the id of the last turn seen here, and the kinds of signal that it has earned."""
        with self._lock:
            earlier = self._last.pop(key, None)
            self._last[key] = turn
            if len(self._last) > _THREADS:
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
