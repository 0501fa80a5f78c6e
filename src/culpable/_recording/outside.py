"""Decorated calls that are in no run, as in a thread that was not given the context.

Such a call may be an open run's work. Only its time hints at that, so it is never recorded as a
step. We warn of it, and we remember it, since a replay of that run would repeat it.
"""

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from culpable._contracts.spec import Spec
from culpable._recording.callee import Callee
from culpable._recording.recording import Recording
from culpable._runtime.logs import log_fault

_MOST_NAMES = 1024
_MOST_TIMES = 256

open_runs: dict[int, "weakref.ref[Recording]"] = {}
"""The runs that are under way in this process, by the `id` of their recordings."""
run_listeners: list[Callable[[Recording], None]] = []
"""Each is told of every recorded run as it begins."""
start_listeners: list[Callable[[], None]] = []
"""Each is told before any run but a replay's starts, recorded or not, and raises to stop it."""
call_listeners: list[Callable[[Spec], None]] = []
"""Each is told of a call outside any run before it is made, and raises only to stop it."""

_calls: dict[str, tuple[Spec, deque[float]]] = {}
_thread = threading.local()


class OutsideCall(NamedTuple):
    """A call of a decorated function that was in no run, and when it was made."""

    spec: Spec
    at: float


def note_start() -> None:
    """Note that a run is about to start, even with the monitor switched off."""
    for listener in start_listeners:
        listener()


def note_open(recording: Recording) -> None:
    """Note that this thread has begun a run."""
    _thread.begins_runs = True
    for listener in run_listeners:
        listener(recording)
    open_runs[id(recording)] = weakref.ref(recording)


def note_ended(recording: Recording) -> None:
    """Note that a run is no longer under way."""
    open_runs.pop(id(recording), None)


def note_outside_call(spec: Spec) -> None:
    """Remember that a function of this spec is about to be called in no run."""
    for listener in call_listeners:
        listener(spec)
    known_spec, times = _calls.get(spec.name, (None, None))
    if times is None:
        times = deque(maxlen=_MOST_TIMES)
    if known_spec is not spec:
        if len(_calls) >= _MOST_NAMES:
            _calls.clear()
        _calls[spec.name] = spec, times
    times.append(time.time())


def outside_calls(since: float) -> Iterator[OutsideCall]:
    """Yield the calls outside any run after a time, as far as they are still remembered."""
    for spec, times in _calls.copy().values():
        for at in times.copy():
            if at > since:
                yield OutsideCall(spec, at)


def warn_if_stray(callee: Callee) -> None:
    """Warn, once for a function, if it is called in a thread that an open run probably started."""
    is_main = threading.current_thread() is threading.main_thread()
    # A thread that begins runs of its own is nobody's worker.
    if callee.has_strayed or is_main or getattr(_thread, "begins_runs", False):
        return
    for key, find in open_runs.copy().items():
        recording = find()
        if recording is None or recording.over:
            open_runs.pop(key, None)
            continue
        callee.has_strayed = True
        name = callee.declared.name
        log_fault(
            recording.id if len(open_runs) == 1 else None,
            f"{name} ran in a thread outside the open run, so it was not recorded or checked. "
            f"If it belongs to the run, hand the thread in_run({name}).",
        )
        return
