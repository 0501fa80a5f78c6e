"""The dates and times that a step was given, and those that follow from them."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Container, Sequence
from datetime import UTC, date, datetime, timedelta

from culpable._evidence.facts.mentions import Mention
from culpable._evidence.facts.notations import Day
from culpable._evidence.facts.units import DAYS
from culpable._model.patterns import lazy_pattern

_UNTIL = lazy_pattern(" ?(?:-|to|until|o'clock)")
_EPOCHS = range(10**9, 4 * 10**9)
"""Seconds from 2001 to 2096."""
_FEW = 4
_LONGEST_SHIFT = 4000 * DAYS.size


class Calendar:
    """The dates and times that a step was given."""

    def __init__(self) -> None:
        self._years: defaultdict[tuple[int, int | None], set[int | None]] = defaultdict(set)
        """For each month and day, the years that it came with."""
        self._days: set[date] = set()
        self._times: set[tuple[int, int]] = set()
        self._bare_hours: set[int] = set()
        """Hours without a half of the day, such as the 9 of "9 to 5 pm"."""

    def add(self, mention: Mention) -> list[int]:
        """Take in a date, a time or a Unix timestamp, and return the years in it."""
        days: Sequence[Day] = ()
        if mention.kind == "time":
            self._times |= mention.readings
        elif mention.kind == "date":
            days = list(mention.readings)
        elif mention.kind == "number":
            if _UNTIL.match(mention.after) and mention.number < 25:
                self._bare_hours.add(int(mention.number) % 12)
            moment = _as_timestamp(mention.text)
            if moment:
                self._times.add((moment.hour, moment.minute))
                days = [(moment.year, moment.month, moment.day)]
        for year, month, day in days:
            self._years[month, day].add(year)
            self._years[month, None].add(year)
            with contextlib.suppress(ValueError):  # No such day, or only a month.
                self._days.add(date(year or 2000, month, day or 0))
        return [year for year, _, _ in days if year]

    def states(self, claim: Mention, numbers: Container[object]) -> bool:
        """Whether a date or time was given. A year may stand apart, among the `numbers`."""
        if claim.kind == "time":
            hours = {hour % 12 for hour, minute in claim.readings if minute == 0}
            return bool(self._times & claim.readings or self._bare_hours & hours)
        for year, month, day in claim.readings:
            years = self._years.get((month, day), ())
            if years and (year is None or year in years or (None in years and year in numbers)):
                return True
        return False

    def has_day_of_month(self, day: int) -> bool:
        return any((month, day) in self._years for month in range(1, 13))

    def derives(self, claim: Mention, durations: Sequence[float]) -> bool:
        """Whether a claim is the time between two of a few dates, or one moved by a duration."""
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
        """Whether a length of time is the number of given days, or lies between two moments."""
        if claim.unit == DAYS and claim.number == len(self._days) > 1:
            return True
        spans = []
        if len(self._days) <= _FEW:
            for one, other in itertools.combinations(self._days, 2):
                nights = abs(one - other).total_seconds()
                spans += [nights, nights + DAYS.size]
        if len(self._times) <= _FEW:
            seconds = [3600 * hour + 60 * minute for hour, minute in self._times]
            spans += [abs(start - end) for start, end in itertools.combinations(seconds, 2)]
        return float(claim.number) * claim.unit.size in spans


def _as_timestamp(text: str) -> datetime | None:
    """The moment that a number stands for, if it may be Unix time in seconds or milliseconds."""
    whole = text.partition(".")[0]
    if len(whole) in (10, 13) and whole.isdecimal() and int(whole[:10]) in _EPOCHS:
        return datetime.fromtimestamp(int(whole[:10]), UTC)
    return None
