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
        """Return the last steps of the lanes that forked from this one. Each is given only once."""
        forks, self.forks = self.forks, []
        self.last_forked = None
        self.outlived = None
        self.forks += [fork for fork in forks if fork.last is None]
        last_steps = []
        for fork in forks:
            if fork.last is not None:
                last_steps += fork.join() or [fork.last]
        return last_steps

    def branch_into(self, steps: Sequence[int]) -> None:
        """Have this lane's next step come after all of these, which ran side by side."""
        for index in steps:
            branch = Lane(0)
            branch.last = index
            self.forks.append(branch)


class LaneEntry:
    """A piece of work's place in its caller's lane. It may be one step, or several elsewhere.

    Args:
        lane: The caller's lane. Work in another thread or task gets a new one, which forks from it.
        previous: The step that last ended in the caller's context.
    """

    __slots__ = ("_forked_from", "_tasks", "after", "lane", "perhaps_after")

    def __init__(self, lane: Lane | None, previous: int | None) -> None:
        self._forked_from: Lane | None = None
        self.perhaps_after: int | None = None
        """What last ended in another thread or task, which may have been waited for."""
        owner = lane_owner() if _running_loop() else get_ident()
        if lane is None or lane.owner != owner:
            lane, previous = self._fork(lane, owner, previous)
        elif lane.last is not None:
            # Frameworks run each piece in a copy of the context, which then misses the others.
            previous = lane.last
        self.lane = lane
        self.after: tuple[int, ...] = () if previous is None else (previous,)
        """The steps that control came from."""
        if lane.forks:
            self.after = tuple(sorted(lane.join())) or self.after

    def _fork(self, lane: Lane | None, owner: int, previous: int | None) -> tuple[Lane, int | None]:
        """Return a new lane that forks from the caller's, and the step that it comes after."""
        fork = Lane(owner)
        self._forked_from = lane
        self._tasks: Container[object] | None = None
        if lane is None:
            return fork, previous
        lane.forks.append(fork)
        outlived = lane.outlived
        if outlived is None or _task() is None:
            self.perhaps_after = lane.last_forked
        elif _task() not in outlived:
            previous = lane.last_forked  # This task was made after that step had failed.
        return fork, previous

    def note_failure(self) -> None:
        """Call it before `end`, so that a retry in a new task is known to come after this work."""
        if self._forked_from is not None and _task() is not None:
            self._tasks = asyncio.all_tasks()

    def end(self, last: int) -> None:
        """Note that the work has ended with this step."""
        self.lane.last = last
        if self._forked_from is not None:
            self._forked_from.last_forked = last
            self._forked_from.outlived = self._tasks


def _task() -> object:
    loop = _running_loop()
    return loop and asyncio.current_task(loop)


def lane_owner() -> int:
    """Return a number for the running task or, outside any, for the thread."""
    loop = _running_loop()
    task = loop and asyncio.current_task(loop)
    return id(task) if task else get_ident()
