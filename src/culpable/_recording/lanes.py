"""The order of steps across threads and tasks, which is never taken from the clock."""

import asyncio
from collections.abc import Container, Sequence
from threading import get_ident

_running_loop = asyncio._get_running_loop


class Lane:
    """One thread's or task's steps under one parent. Steps of two lanes are parallel."""

    __slots__ = ("forks", "last", "last_forked", "outlived", "owner")

    def __init__(self, owner: int) -> None:
        self.owner = owner
        self.last: int | None = None
        self.forks: list[Lane] = []
        self.last_forked: int | None = None
        """The step that last ended in a lane which forked from this one."""
        self.outlived: Container[object] | None = None
        """If that step failed in a task, the tasks that there were then."""

    def join(self) -> list[int]:
        """The last steps of the lanes that forked from this one, which are given only once."""
        forks, self.forks, self.last_forked = self.forks, [], None
        self.outlived = None
        self.forks += [fork for fork in forks if fork.last is None]
        return [i for fork in forks if fork.last is not None for i in fork.join() or [fork.last]]


class LaneEntry:
    """A piece of work's place in its caller's lane. It may be one step, or several elsewhere."""

    __slots__ = ("_forked_from", "_tasks", "after", "lane", "perhaps_after")

    def __init__(self, lane: Lane | None, previous: int | None) -> None:
        """`lane` is the caller's, and `previous` the step that last ended in its context."""
        owner, joined = lane_owner() if _running_loop() else get_ident(), None
        self._forked_from: Lane | None = None
        self._tasks: Container[object] | None = None
        self.perhaps_after: int | None = None
        """What last ended in another thread or task, which may have been waited for."""
        if lane is not None and lane.owner == owner:
            # Frameworks run each piece in a copy of the context, which then misses the others.
            previous = previous if lane.last is None else lane.last
            joined = lane.forks and tuple(sorted(lane.join()))
            self.lane = lane
        else:
            self.lane, self._forked_from = Lane(owner), lane
            if lane is not None:
                lane.forks.append(self.lane)
                if lane.outlived is None or (task := _task()) is None:
                    self.perhaps_after = lane.last_forked
                elif task not in lane.outlived:
                    previous = lane.last_forked  # This task was made after that step had failed.
        self.after: tuple[int, ...] = joined or (() if previous is None else (previous,))

    def note_failure(self) -> None:
        """Call it before `end`, so that a retry in a new task is known to come after this work."""
        if self._forked_from is not None and _task() is not None:
            self._tasks = asyncio.all_tasks()

    def end(self, last: Sequence[int]) -> None:
        """The work has ended with these steps, of which there is at least one."""
        lane = self.lane
        lane.last = last[-1]
        if self._forked_from is not None:
            self._forked_from.last_forked = lane.last
            self._forked_from.outlived = self._tasks
        if len(last) > 1:
            for index in last:
                branch = Lane(0)
                branch.last = index
                lane.forks.append(branch)


def _task() -> object:
    loop = _running_loop()
    return loop and asyncio.current_task(loop)


def lane_owner() -> int:
    loop = _running_loop()
    task = loop and asyncio.current_task(loop)
    return id(task) if task else get_ident()
