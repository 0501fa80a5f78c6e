"""A framework's piece of work among the steps of the code that called it."""

from collections.abc import Sequence

from culpable._adapt import Lane, Position, lane_owner


class Turn:
    """`OpenStep.follow`, for work that may be several steps in other contexts."""

    __slots__ = ("_forked_from", "_here", "_lane", "after", "perhaps_after")

    def __init__(self, here: Position) -> None:
        lane, owner = here.lane, lane_owner()
        self._here = here
        self._forked_from: Lane | None = None
        self.perhaps_after: int | None = None
        """What last ended in another thread or task, which may have been waited for."""
        previous, joined = here.previous, []
        if lane is not None and lane.owner == owner:
            # Frameworks run each piece in a copy of the context, which then misses the others.
            previous = previous if lane.last is None else lane.last
            joined = lane.join() if lane.forks else []
            self._lane = lane
        else:
            self._lane, self._forked_from = Lane(owner), lane
            if lane is not None:
                lane.forks.append(self._lane)
                self.perhaps_after = lane.last_forked
        self.after = tuple(sorted(joined)) or (() if previous is None else (previous,))

    def end(self, last: Sequence[int]) -> Position:
        """The caller's position, now that the work has ended with the steps `last`."""
        if not last:
            return self._here
        lane = self._lane
        lane.last = last[-1]
        if self._forked_from is not None:
            self._forked_from.last_forked = lane.last
        for index in last if len(last) > 1 else ():
            branch = Lane(0)
            branch.last = index
            lane.forks.append(branch)
        return Position(self._here.recording, self._here.parent, lane, lane.last)
