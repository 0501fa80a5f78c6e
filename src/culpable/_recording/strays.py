"""Noticing a decorated call in a thread that an open run probably started, and that it misses."""

import threading
import weakref
from collections.abc import Callable

from culpable._recording.callee import Callee
from culpable._recording.recording import Recording
from culpable._runtime.logs import log_fault

open_runs: dict[int, "weakref.ref[Recording]"] = {}
run_listeners: list[Callable[[Recording], None]] = []
"""Each is told of every run as it begins, and raises only to stop it."""
_thread = threading.local()


def note_open(recording: Recording) -> None:
    _thread.begins_runs = True
    for listener in run_listeners:
        listener(recording)
    open_runs[id(recording)] = weakref.ref(recording)


def note_ended(recording: Recording) -> None:
    open_runs.pop(id(recording), None)


def warn_if_stray(callee: Callee) -> None:
    """For a call outside any run. A thread that begins runs of its own is nobody's worker."""
    is_worker = threading.current_thread() is not threading.main_thread()
    if callee.has_strayed or not is_worker or getattr(_thread, "begins_runs", False):
        return
    for key, find in open_runs.copy().items():
        if (recording := find()) is None or recording.over:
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
