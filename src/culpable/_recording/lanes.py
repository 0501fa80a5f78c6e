"""The order of steps across threads and tasks, which is never taken from the clock."""

import asyncio
import threading
from collections.abc import Sequence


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


class LaneEntry:
    """A piece of work's place in its caller's lane. It may be one step, or several elsewhere."""

    __slots__ = ("_forked_from", "after", "lane", "perhaps_after")

    def __init__(self, lane: Lane | None, previous: int | None) -> None:
        """`lane` is the caller's, and `previous` the step that last ended in its context."""
        owner, joined = lane_owner(), None
        self._forked_from: Lane | None = None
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
                self.perhaps_after = lane.last_forked
        self.after: tuple[int, ...] = joined or (() if previous is None else (previous,))

    def end(self, last: Sequence[int]) -> None:
        """The work has ended with these steps, of which there is at least one."""
        lane = self.lane
        lane.last = last[-1]
        if self._forked_from is not None:
            self._forked_from.last_forked = lane.last
        for index in last if len(last) > 1 else ():
            branch = Lane(0)
            branch.last = index
            lane.forks.append(branch)


def lane_owner() -> int:
    loop = asyncio._get_running_loop()
    task = loop and asyncio.current_task(loop)
    return id(task) if task else threading.get_ident()
