"""The numbers that a step was given, and the ways in which it may faithfully restate them."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

from culpable._evidence import words
from culpable._evidence.facts.arithmetic import Operand, follows, most_operands, totals_of
from culpable._evidence.facts.claims import is_amount
from culpable._evidence.facts.mentions import Mention
from culpable._evidence.facts.units import NO_UNIT, Unit, key_words, may_be_alike
from culpable._model import Json
from culpable._model.patterns import lazy_pattern

_COUNTS = lazy_pattern(r"\**(?: [^\W\d]|[.)]?\s*$)")
_EXACT = 1e-9
_KEPT_OPERANDS = 32
_NEIGHBOURS = 16
_FEW = 16
_FEW_TOTALS = 4
_LONGEST_OPERAND = 10**10


class _Line:
    """Numbers in order, sorted when they are searched."""

    def __init__(self) -> None:
        self._sorted: list[Operand] = []
        self._new: list[Operand] = []

    def __len__(self) -> int:
        return len(self._sorted) + len(self._new)

    def add(self, value: float, unit: Unit = NO_UNIT) -> None:
        self._new.append(Operand(value, unit))

    def near(self, value: float, slack: float) -> Iterator[Operand]:
        if len(self._new) > len(self._sorted) // 8:
            self._sorted = sorted(self._sorted + self._new)
        else:
            for each in self._new:
                bisect.insort(self._sorted, each)
        self._new.clear()
        at = bisect.bisect(self._sorted, (value,))
        around = self._sorted[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]
        return (each for each in around if abs(each.value - value) <= slack)


class Figures:
    """The numbers that a step was given. Each question costs the same however many there are."""

    def __init__(self) -> None:
        self._units: defaultdict[Decimal, set[Unit]] = defaultdict(set)
        self._all = _Line()
        self._by_dimension: defaultdict[str, _Line] = defaultdict(_Line)
        self._operands: defaultdict[Unit, list[Operand]] = defaultdict(list)
        self._counts: set[int] = set()
        self._sums, self._means = _Line(), _Line()
        self._totals: list[Operand] = []

    def __contains__(self, value: object) -> bool:
        return value in self._units

    def add(self, mention: Mention) -> None:
        """Takes in a given number, and keeps it to calculate with unless it is a label."""
        unit, key = mention.unit, key_words(mention.key)
        number = mention.number
        if "cent" in key or mention.after.startswith(" cents"):
            number = number.scaleb(-2)
        for value in mention.readings | {number}:
            if unit not in self._units[value]:
                self._units[value].add(unit)
                self._all.add(float(value), unit)
                if unit.dimension:
                    self._by_dimension[unit.dimension].add(_in_base(float(value), unit), unit)
        is_label = mention.is_field and not words.LABEL_KEYS.isdisjoint(key)
        amount = float(number)
        operands, operand = self._operands[unit], Operand(amount, unit)
        # Twice, since two equal amounts add up too.
        is_wanted = len(operands) < _KEPT_OPERANDS and operands.count(operand) < 2
        if is_wanted and not is_label and 0 < amount < _LONGEST_OPERAND:
            operands.append(operand)

    def add_exact(self, value: int) -> None:
        """Takes in a number that is part of something else, such as a date's year."""
        self._units[Decimal(value)].add(NO_UNIT)

    def add_list(self, items: list[Json]) -> None:
        """Takes in a list's length, and the sums and means of its columns."""
        counts, sums, means = totals_of(items)
        self._counts |= counts
        for total in sums:
            self._sums.add(total)
            self._totals.append(Operand(total))
        for mean in means:
            self._means.add(mean)

    def states(self, claim: Mention) -> bool:
        """Whether it is one of the numbers: as given, rounded, or in another unit."""
        unit = claim.unit
        for value in claim.readings:
            units = self._units.get(value, ())
            # A price of 90 is no ground for 90 days, and nor are 90 months.
            if any(unit.dimension != "time" or may_be_alike(unit, each) for each in units):
                return True
            slack = _slack(claim, value)
            # Among many numbers, something rounds to each single digit.
            is_telling = unit.dimension or len(value.as_tuple().digits) > 1 or len(self._all) < _FEW
            near = self._all.near(float(value), slack)
            if is_telling and any(may_be_alike(unit, each.unit) for each in near):
                return True
        if unit.dimension in ("", "money", "percent"):
            return False
        value = _in_base(float(claim.number), unit)
        # Months differ in length, and a gigabyte may be 1,024 megabytes.
        play = {"time": 0.02, "data": 0.03}.get(unit.dimension, 0) * value
        slack = max(min(_slack(claim, claim.number) * unit.size, abs(value) / 10), play)
        return any(e.unit != unit for e in self._by_dimension[unit.dimension].near(value, slack))

    def derives(self, claim: Mention, shown: Sequence[Mention]) -> bool:
        """Whether it is a count, a total, or simple arithmetic. `shown` stand near it."""
        value, most = claim.number, most_operands(claim.number)
        is_count = not claim.unit.dimension and (claim.is_field or _COUNTS.match(claim.after))
        if is_count and not is_amount(claim) and value in self._counts:
            return True
        slack = min(_slack(claim, value), float(value) / 20) + _EXACT
        around = f"{claim.key} {claim.before}{claim.after}"
        most_sums = most * most if words.SUM.search(around) else most
        if len(self._sums) <= most_sums and any(self._sums.near(float(value), slack)):
            return True
        if words.AVERAGE.search(around) and any(self._means.near(float(value), slack)):
            return True
        stated = [Operand(float(each.number), each.unit) for each in shown[:most]]
        everything = [each for operands in self._operands.values() for each in operands]
        alike = [each for each in everything if each.unit.dimension == claim.unit.dimension]
        totals = self._totals if len(self._totals) <= _FEW_TOTALS else []
        pools = stated, alike, everything, everything + totals, stated + totals
        return any(follows(claim, pool, slack) for pool in pools if 0 < len(pool) <= most)

    def durations(self) -> list[float]:
        """The given lengths of time, in seconds."""
        timed = (each for unit, each in self._operands.items() if unit.dimension == "time")
        return [_in_base(*each) for operands in timed for each in operands]


def _in_base(value: float, unit: Unit) -> float:
    return value * unit.size + unit.zero


def _slack(claim: Mention, value: Decimal) -> float:
    """How far a number may lie from the one that it rounds."""
    last_place = 10.0 ** int(value.as_tuple().exponent)
    hedge = words.HEDGE.search(claim.before)
    if not hedge:
        if is_amount(claim):  # A sum in a field is there to be booked, so it keeps its cents.
            last_place = min(last_place, 0.01)
        return last_place / 2 + _EXACT
    up_or_down = min(last_place, float(value) / 2) * 0.99
    if hedge["range"]:
        return up_or_down
    _, digits, exponent = value.normalize().as_tuple()
    round_to = 10.0 ** int(exponent) * (5 if digits[-1] == 5 else 1)
    return max(up_or_down, min(round_to / 2, float(value) / 10))
