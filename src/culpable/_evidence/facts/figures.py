"""The numbers that a step was given, and the figures that restate them or follow from them.

Enough numbers explain any other. So the fewer digits a figure has, the fewer numbers may be tried.
"""

import bisect
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from culpable._evidence import words
from culpable._evidence.facts.claims import is_amount
from culpable._evidence.facts.mentions import Mention
from culpable._evidence.facts.units import NO_UNIT, PERCENT, Unit, key_words, may_be_alike
from culpable._model import Json
from culpable._model.patterns import lazy_pattern

_AFTER_A_COUNT = lazy_pattern(r"\**(?: [^\W\d]|[.)]?\s*$)")
_NUMERAL = lazy_pattern(r"[$\u20ac\u00a3]?(-?\d{1,15}(?:,\d{3}){0,4}(?:\.\d{1,9})?)")
_EXACT = 1e-9
_MOST_OPERANDS = (0, 3, 5, 9, 16, 24)
"""By its digits, how many numbers may be tried to explain a figure before chance would."""
_KEPT_OPERANDS = 32
_LARGEST_OPERAND = 10**10
_NEIGHBOURS = 16
_FEW = 16
_FEW_TOTALS = 4
_MOST_STATUSES = 8


class _Number(NamedTuple):
    value: float
    unit: Unit = NO_UNIT


class _NumberLine:
    """Numbers to search by size. Those that were added are sorted in at the next search."""

    def __init__(self) -> None:
        self._sorted: list[_Number] = []
        self._new: list[_Number] = []

    def __len__(self) -> int:
        return len(self._sorted) + len(self._new)

    def add(self, value: float, unit: Unit = NO_UNIT) -> None:
        self._new.append(_Number(value, unit))

    def near(self, value: float, slack: float) -> list[_Number]:
        if len(self._new) > len(self._sorted) // 8:
            self._sorted = sorted(self._sorted + self._new)
        else:
            for number in self._new:
                bisect.insort(self._sorted, number)
        self._new.clear()
        at = bisect.bisect(self._sorted, (value,))
        around = self._sorted[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]
        return [number for number in around if abs(number.value - value) <= slack]


class Figures:
    """The numbers that a step was given. Each question costs the same however many there are."""

    def __init__(self) -> None:
        self._units: defaultdict[Decimal, set[Unit]] = defaultdict(set)
        self._all = _NumberLine()
        self._by_dimension: defaultdict[str, _NumberLine] = defaultdict(_NumberLine)
        self._operands: defaultdict[Unit, list[_Number]] = defaultdict(list)
        self._counts: set[int] = set()
        self._sums, self._means = _NumberLine(), _NumberLine()
        self._totals: list[_Number] = []

    def __contains__(self, value: object) -> bool:
        return value in self._units

    def add(self, mention: Mention) -> None:
        """Take in a given number, and keep it to calculate with unless it is a label."""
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
        operands, operand = self._operands[unit], _Number(amount, unit)
        # Twice, since two equal amounts add up too.
        is_wanted = len(operands) < _KEPT_OPERANDS and operands.count(operand) < 2
        if is_wanted and not is_label and 0 < amount < _LARGEST_OPERAND:
            operands.append(operand)

    def add_exact(self, value: int) -> None:
        """Take in a number that is part of something else, such as a date's year."""
        self._units[Decimal(value)].add(NO_UNIT)

    def add_list(self, items: list[Json]) -> None:
        """Take in a list's length, how often each status occurs in it, and its columns' totals."""
        self._counts.add(len(items))
        if len(items) < 2:
            return
        columns: defaultdict[str, list[Json]] = defaultdict(list)
        for item in items:
            row = item if isinstance(item, dict) else {"": item}
            for key, cell in row.items():
                columns[key].append(cell)
        numeric = {}
        for key, cells in columns.items():
            numbers = _as_numbers(cells)
            if numbers is not None:
                numeric[key] = numbers
                self._add_sum(abs(sum(numbers)))
                self._means.add(abs(sum(numbers)) / len(numbers))
            elif key and all(isinstance(cell, str | bool) for cell in cells):
                statuses = Counter(cells)
                if len(statuses) <= _MOST_STATUSES:
                    self._counts.update(statuses.values())
        quantity = next((key for key in numeric if words.QUANTITY_KEYS & key_words(key)), None)
        if quantity:
            counts = numeric.pop(quantity)
            for prices in numeric.values():
                self._add_sum(sum(map(operator.mul, counts, prices)))

    def _add_sum(self, total: float) -> None:
        self._sums.add(total)
        self._totals.append(_Number(total))

    def states(self, claim: Mention) -> bool:
        """Whether a figure is one of the numbers: as given, rounded, or in another unit."""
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
        return unit.dimension not in ("", "money", "percent") and self._converts(claim)

    def _converts(self, claim: Mention) -> bool:
        """Whether a measure is one of the numbers in another unit."""
        unit = claim.unit
        value = _in_base(float(claim.number), unit)
        # Months differ in length, and a gigabyte may be 1,024 megabytes.
        play = {"time": 0.02, "data": 0.03}.get(unit.dimension, 0) * value
        slack = max(min(_slack(claim, claim.number) * unit.size, abs(value) / 10), play)
        return any(e.unit != unit for e in self._by_dimension[unit.dimension].near(value, slack))

    def derives(self, claim: Mention, shown: Sequence[Mention]) -> bool:
        """Whether a figure is a count, a total, or simple arithmetic. `shown` stand near it."""
        value, most = claim.number, _most_operands(claim.number)
        is_count = not claim.unit.dimension and (
            claim.is_field or _AFTER_A_COUNT.match(claim.after)
        )
        if is_count and not is_amount(claim) and value in self._counts:
            return True
        slack = min(_slack(claim, value), float(value) / 20) + _EXACT
        around = f"{claim.key} {claim.before}{claim.after}"
        most_sums = most * most if words.SUM.search(around) else most
        if len(self._sums) <= most_sums and self._sums.near(float(value), slack):
            return True
        if words.AVERAGE.search(around) and self._means.near(float(value), slack):
            return True
        stated = [_Number(float(each.number), each.unit) for each in shown[:most]]
        everything = [each for operands in self._operands.values() for each in operands]
        alike = [each for each in everything if each.unit.dimension == claim.unit.dimension]
        totals = self._totals if len(self._totals) <= _FEW_TOTALS else []
        pools = stated, alike, everything, everything + totals, stated + totals
        return any(_follows(claim, pool, slack) for pool in pools if 0 < len(pool) <= most)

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


def _most_operands(figure: Decimal) -> int:
    digits = len(figure.normalize().as_tuple().digits)
    return _MOST_OPERANDS[min(digits, len(_MOST_OPERANDS) - 1)]


def _follows(claim: Mention, operands: Sequence[_Number], slack: float) -> bool:
    """Whether a figure is a sum, difference, multiple, share or percentage of the operands."""
    value = float(claim.number)
    if any(abs(result - value) <= slack for result in _sums(claim, operands)):
        return True
    is_a_share = claim.unit == PERCENT or (claim.unit == NO_UNIT and claim.number < 1)
    products = _shares(claim, operands) if is_a_share else _multiples(claim, operands)
    # Rounding the result of any quotient would explain every small number.
    if value < 10 and value.is_integer() and claim.unit != PERCENT:
        slack = 1e-9
    return any(abs(result - value) <= slack for result in products)


def _sums(claim: Mention, operands: Sequence[_Number]) -> Iterator[float]:
    """The sums and differences of two or three operands, and the total and mean of all."""
    of_its_kind = (n for n in operands if (n.unit == PERCENT) == (claim.unit == PERCENT))
    alike = [number.value for number in of_its_kind if may_be_alike(number.unit, claim.unit)]
    if claim.unit.dimension not in ("", "money"):
        alike = [number.value for number in operands if number.unit == claim.unit] or alike
    if claim.unit == PERCENT:
        yield from (100 - number for number in alike)
    for one, other in itertools.combinations(alike, 2):
        yield from (one + other, abs(one - other))
    for first, second, third in itertools.combinations(alike[: len(alike) // 2 + 2], 3):
        total = first + second + third
        yield from (total, total - 2 * first, total - 2 * second, total - 2 * third)
    if len(alike) > 1:
        yield sum(alike)
        if words.AVERAGE.search(f"{claim.key} {claim.before}{claim.after}"):
            yield sum(alike) / len(alike)


def _shares(claim: Mention, operands: Sequence[_Number]) -> Iterator[float]:
    """Each operand, and number difference of two, as a share of another."""
    plain = [number for number in operands if number.unit != PERCENT and number.value]
    scale = 100 if claim.unit == PERCENT else 1
    for part, whole in itertools.permutations(plain, 2):
        if may_be_alike(part.unit, whole.unit):
            yield scale * part.value / whole.value
            yield scale * abs(part.value - whole.value) / whole.value


def _multiples(claim: Mention, operands: Sequence[_Number]) -> Iterator[float]:
    """The products and quotients of the operands, also with a rate added or taken off."""
    plain = [number for number in operands if number.unit != PERCENT and number.value]
    bases = [number for number in plain if may_be_alike(number.unit, claim.unit)]
    rates = [number.value / 100 for number in operands if number.unit == PERCENT]
    rates += [number.value for number in plain if number.value < 1 and number.unit == NO_UNIT]
    # Three items and 30 days do not make 90 days, unless the words say so.
    factors = []
    if claim.unit.dimension in ("", "money") or words.RATE.search(claim.before + claim.after):
        factors = [number for number in plain if number.unit.dimension != "money"]
    amounts = [number.value for number in bases]
    for base, factor in itertools.product(bases, factors):
        if base is not factor:
            yield base.value / factor.value
            amounts.append(base.value * factor.value)
    if len(bases) > 1:
        amounts.append(sum(number.value for number in bases))
    yield from amounts
    if len(operands) * 2 > _most_operands(claim.number):  # Too many to try a second step.
        amounts = amounts[: len(bases)]
    for amount in amounts:
        for rate in rates:
            yield from (amount * rate, amount * (1 + rate), amount * (1 - rate))
    for amount in amounts[len(bases) :]:
        yield from (amount + base.value for base in bases)  # Several of one thing, and one other.


def _as_numbers(cells: list[Json]) -> list[float] | None:
    """The cells of a column as numbers, if all of them are."""
    numbers = []
    for cell in cells:
        numeral = isinstance(cell, str) and _NUMERAL.fullmatch(cell)
        if numeral:
            numbers.append(float(numeral[1].replace(",", "")))
        elif type(cell) in (int, float) and abs(cell) < 1e30:
            numbers.append(cell)
        else:
            return None
    return numbers
