"""The recent calls that were in no run, as in a thread that was not given the context.

Such a call may be a run's work, which a replay would repeat. Only its time hints at that, so it is
never recorded as a step, and is stopped only in a process that does no other work.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from culpable._contracts.spec import Spec

_NAMES = 1024
_TIMES = 256

_calls: dict[str, tuple[Spec, deque[float]]] = {}
guards: list[Callable[[Spec], None]] = []
"""Each is told of a call before it is made, and raises to stop it."""


class OutsideCall(NamedTuple):
    """A call of a decorated function that was in no run, and when it was made."""

    spec: Spec
    at: float


def note_outside_call(spec: Spec) -> None:
    for guard in guards:
        guard(spec)
    known = _calls.get(spec.name)
    if known is None or known[0] is not spec:
        if len(_calls) >= _NAMES:
            _calls.clear()
        known = _calls[spec.name] = spec, known[1] if known else deque(maxlen=_TIMES)
    known[1].append(time.time())


def outside_calls(since: float) -> Iterator[OutsideCall]:
    """The calls in this process after a time, as far as they are still known."""
    for spec, times in _calls.copy().values():
        yield from (OutsideCall(spec, at) for at in times.copy() if at > since)
