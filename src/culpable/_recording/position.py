"""Where the running code stands in a run, carried by the context into tasks and threads."""

import asyncio
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from culpable._recording.recording import Recording
    from culpable._recording.step import OpenStep


class Lane:
    """One thread's or task's steps under one parent. Steps of two lanes are parallel."""

    __slots__ = ("forks", "last", "last_forked", "owner")

    def __init__(self, owner: int) -> None:
        self.owner = owner
        self.last: int | None = None
        self.forks: list[Lane] = []
        self.last_forked: int | None = None
        """The step that last ended in a lane which forked from this one."""

    def join(self) -> list[int]:
        """The last steps of the lanes that forked from this one, which are given only once."""
        forks, self.forks, self.last_forked = self.forks, [], None
        self.forks += [fork for fork in forks if fork.last is None]
        return [i for fork in forks if fork.last is not None for i in fork.join() or [fork.last]]


class Position(NamedTuple):
    recording: "Recording"
    parent: "OpenStep | None"
    lane: Lane | None = None
    previous: int | None = None
    """The step that last ended in this context."""
    find: "Callable[[], Position | None] | None" = None
    """Where the code really stands, from an adapter that cannot reset what it has set."""


position: ContextVar[Position | None] = ContextVar("culpable_position", default=None)


def lane_owner() -> int:
    loop = asyncio._get_running_loop()
    task = loop and asyncio.current_task(loop)
    return id(task) if task else threading.get_ident()


def current() -> Position | None:
    """The position, unless there is no run or it has ended."""
    here = position.get()
    if here is not None and here.find is not None:
        here = here.find()
    # What outlives a replay stays under its control, or a step with effects would really run.
    return None if here is None or (here.recording.over and not here.recording.intercept) else here
