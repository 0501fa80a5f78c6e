"""The dates and times that a step was given, and those that follow from them."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Container, Sequence
from datetime import UTC, date, datetime, timedelta

from culpable._evidence.facts.mentions import Day, Mention
from culpable._evidence.facts.units import DAYS

_EPOCHS = range(10**9, 4 * 10**9)
"""Seconds from 2001 to 2096."""
_FEW = 4
_LONGEST_SHIFT = 4000 * DAYS.size


class Calendar:
    def __init__(self) -> None:
        self._years: defaultdict[tuple[int, int | None], set[int | None]] = defaultdict(set)
        """For each month and day, the years that it came with."""
        self._days: set[date] = set()
        self._times: set[tuple[int, int]] = set()

    def add(self, mention: Mention) -> list[int]:
        """Takes in a date, a time or a Unix timestamp, and returns the years in it."""
        days: Sequence[Day] = ()
        if mention.kind == "time":
            self._times |= mention.readings
        elif mention.kind == "date":
            days = list(mention.readings)
        elif mention.kind == "number" and len(whole := mention.text.partition(".")[0]) in (10, 13):
            seconds = int(whole[:10]) if whole.isdecimal() else 0
            if seconds in _EPOCHS:
                moment = datetime.fromtimestamp(seconds, UTC)
                self._times.add((moment.hour, moment.minute))
                days = [(moment.year, moment.month, moment.day)]
        for year, month, day in days:
            self._years[month, day].add(year)
            self._years[month, None].add(year)
            with contextlib.suppress(ValueError):  # No such day, or only a month.
                self._days.add(date(year or 2000, month, day or 0))
        return [year for year, _, _ in days if year]

    def states(self, claim: Mention, numbers: Container[object]) -> bool:
        """Whether it is a given date or time. A year may stand apart, among the `numbers`."""
        if claim.kind == "time":
            return not self._times.isdisjoint(claim.readings)
        for year, month, day in claim.readings:
            years = self._years.get((month, day), ())
            if years and (year is None or year in years or (None in years and year in numbers)):
                return True
        return False

    def has_day_of_month(self, day: int) -> bool:
        return any((month, day) in self._years for month in range(1, 13))

    def derives(self, claim: Mention, durations: Sequence[float]) -> bool:
        """Whether it is the time between two of a few dates, or one of them moved by a duration."""
        if claim.kind == "number":
            return claim.unit.dimension == "time" and self._spans(claim)
        shifts = [sign * each for each in durations if each < _LONGEST_SHIFT for sign in (1, -1)]
        starts = self._times if claim.kind == "time" else self._days
        if len(starts) > _FEW or len(durations) > _FEW:
            return False
        if claim.kind == "time":
            minutes = (60 * h + m + shift // 60 for h, m in self._times for shift in shifts)
            return any(divmod(each % 1440, 60) in claim.readings for each in minutes)
        moved = (day + timedelta(seconds=shift) for day in self._days for shift in shifts)
        return any(
            (year, each.month, each.day) in claim.readings
            for each in moved
            for year in (each.year, None)
        )

    def _spans(self, claim: Mention) -> bool:
        if claim.unit == DAYS and claim.number == len(self._days) > 1:
            return True
        days = itertools.combinations(self._days if len(self._days) <= _FEW else (), 2)
        times = itertools.combinations(self._times if len(self._times) <= _FEW else (), 2)
        spans = [abs(a - b).total_seconds() + extra for a, b in days for extra in (0, DAYS.size)]
        spans += [abs(3600 * (a[0] - b[0]) + 60 * (a[1] - b[1])) for a, b in times]
        return float(claim.number) * claim.unit.size in spans
