"""Makes the parallel calls of a guarded step run one after another, in the order they began.

Otherwise a precondition such as "refund only once" would pass for each, as none has a result yet.
"""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from threading import get_ident

from culpable._contracts.spec import Spec
from culpable._model import Step
from culpable._runtime.forks import new_reentrant_lock
from culpable._runtime.plans import Batch, Plan


class CallQueue:
    """Knows which of a run's guarded steps wait for which. Steps are known by their indexes.

    Args:
        steps: The run's steps, which go on changing.
        specs: The spec of each.
    """

    def __init__(self, steps: Sequence[Step], specs: Sequence[Spec | None]) -> None:
        self._steps = steps
        self._specs = specs
        self._lock = new_reentrant_lock()
        self._ahead: dict[int, list[int]] = {}
        self._threads: dict[int, int] = {}
        self._endings: dict[int, Future[None]] = {}

    def note_start(self, step: Step) -> None:
        """Note that this thread has opened a guarded step."""
        self._threads[step.index] = get_ident()

    def note_end(self, step: Step) -> None:
        """Let the calls behind a step go on. Its record must be complete."""
        with self._lock:
            self._ahead.pop(step.index, None)
            self._threads.pop(step.index, None)
            ending = self._endings.pop(step.index, None)
        if ending is not None:
            ending.set_result(None)

    def needs_this_thread(self, step: Step) -> bool:
        """Whether a call ahead of `step`, such as an unfinished generator, is in this thread."""
        return any(self._threads.get(index) == get_ident() for index in self._calls_ahead(step))

    def wait(self, step: Step, seconds: float) -> Plan[bool]:
        """Return whether the calls ahead of `step` end. Give up once none has for `seconds`."""
        if self.needs_this_thread(step):
            return False
        ahead = self._calls_ahead(step)
        while ahead:
            yield Batch([partial(self._end_of, ahead[-1])], deadline=time.monotonic() + seconds)
            before, ahead = ahead, self._calls_ahead(step)
            if ahead == before:
                return False
        return True

    async def _end_of(self, index: int) -> None:
        with self._lock:
            if not _is_open(self._steps[index]):
                return
            if index not in self._endings:
                self._endings[index] = Future()
                self._endings[index].set_running_or_notify_cancel()  # No waiter can cancel it now.
            ending = self._endings[index]
        await asyncio.wrap_future(ending)

    def _calls_ahead(self, step: Step) -> list[int]:
        """Return the open calls that `step` has to wait for, earliest first."""
        with self._lock:
            earlier: list[int] = []
            # An earlier call may not have asked yet, and it has the first claim.
            for call, spec in zip(self._steps[: step.index + 1], self._specs, strict=False):
                if _is_open(call) and spec and spec.requires and call.label == step.label:
                    if call.index not in self._ahead:
                        held_up = self._held_up_by(call.index)
                        self._ahead[call.index] = [at for at in earlier if at not in held_up]
                    earlier.append(call.index)
            return [at for at in self._ahead.get(step.index, ()) if _is_open(self._steps[at])]

    def _held_up_by(self, index: int) -> set[int]:
        """Return the steps that cannot end before this one. To wait for one would deadlock."""
        found: set[int] = set()
        due = [index]
        while due:
            at = due.pop()
            if at not in found:
                found.add(at)
                due += [waiter for waiter, ahead in self._ahead.copy().items() if at in ahead]
                parent = self._steps[at].parent
                if parent is not None:
                    due.append(parent)
        return found


def _is_open(step: Step) -> bool:
    # What was still going when a run paused has no time either.
    return step.latency_ms is None and step.ending != "cancelled"
