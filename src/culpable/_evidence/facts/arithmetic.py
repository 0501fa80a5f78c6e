"""Whether a figure follows from given ones in one simple step.

Enough numbers explain any other. So the fewer digits a figure has, the fewer numbers may be tried.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from culpable._evidence import words
from culpable._evidence.facts.mentions import Mention
from culpable._evidence.facts.units import NO_UNIT, PERCENT, Unit, key_words, may_be_alike
from culpable._model import Json
from culpable._model.patterns import lazy_pattern

_OPERANDS_BY_DIGITS = (0, 3, 5, 9, 16, 24)
_NUMERAL = lazy_pattern(r"[$\u20ac\u00a3]?(-?\d{1,15}(?:,\d{3}){0,4}(?:\.\d{1,9})?)")
_MOST_KINDS = 8


class Operand(NamedTuple):
    """A number to calculate with."""

    value: float
    unit: Unit = NO_UNIT


def most_operands(figure: Decimal) -> int:
    """How many numbers may be tried to explain a figure, before they would do so by chance."""
    digits = len(figure.normalize().as_tuple().digits)
    return _OPERANDS_BY_DIGITS[min(digits, len(_OPERANDS_BY_DIGITS) - 1)]


def follows(claim: Mention, operands: Sequence[Operand], slack: float) -> bool:
    """Whether it is a sum, a difference, a multiple, a share or a percentage of the operands."""
    value = float(claim.number)
    if any(abs(result - value) <= slack for result in _sums(claim, operands)):
        return True
    # Rounding the result of any quotient would explain every small number.
    if value < 10 and value.is_integer() and claim.unit != PERCENT:
        slack = 1e-9
    return any(abs(result - value) <= slack for result in _products(claim, operands))


def _sums(claim: Mention, operands: Sequence[Operand]) -> Iterator[float]:
    """The sums and differences of two or three operands, and the total and mean of all."""
    alike = [
        each.value
        for each in operands
        if may_be_alike(each.unit, claim.unit) and (each.unit == PERCENT) == (claim.unit == PERCENT)
    ]
    if claim.unit.dimension not in ("", "money"):
        alike = [each.value for each in operands if each.unit == claim.unit] or alike
    if claim.unit == PERCENT:
        yield from (100 - each for each in alike)
    for one, other in itertools.combinations(alike, 2):
        yield from (one + other, abs(one - other))
    for first, second, third in itertools.combinations(alike[: len(alike) // 2 + 2], 3):
        total = first + second + third
        yield from (total, total - 2 * first, total - 2 * second, total - 2 * third)
    if len(alike) > 1:
        yield sum(alike)
        if words.AVERAGE.search(f"{claim.key} {claim.before}{claim.after}"):
            yield sum(alike) / len(alike)


def _products(claim: Mention, operands: Sequence[Operand]) -> Iterator[float]:
    """The shares, multiples and percentages of the operands."""
    plain = [each for each in operands if each.unit != PERCENT and each.value]
    if claim.unit == PERCENT or (claim.unit == NO_UNIT and claim.number < 1):
        scale = 100 if claim.unit == PERCENT else 1
        for part, whole in itertools.permutations(plain, 2):
            if may_be_alike(part.unit, whole.unit):
                yield scale * part.value / whole.value
                yield scale * abs(part.value - whole.value) / whole.value
        return
    bases = [each for each in plain if may_be_alike(each.unit, claim.unit)]
    rates = [each.value / 100 for each in operands if each.unit == PERCENT]
    rates += [each.value for each in plain if each.value < 1 and each.unit == NO_UNIT]
    # Three items and 30 days do not make 90 days, unless the words say so.
    factors = []
    if claim.unit.dimension in ("", "money") or words.RATE.search(claim.before + claim.after):
        factors = [each for each in plain if each.unit.dimension != "money"]
    amounts = [each.value for each in bases]
    for base, factor in itertools.product(bases, factors):
        if base is not factor:
            yield base.value / factor.value
            amounts.append(base.value * factor.value)
    if len(bases) > 1:
        amounts.append(sum(each.value for each in bases))
    yield from amounts
    if len(operands) * 2 > most_operands(claim.number):  # Too many to try a second step.
        amounts = amounts[: len(bases)]
    for amount in amounts:
        for rate in rates:
            yield from (amount * rate, amount * (1 + rate), amount * (1 - rate))
    for amount in amounts[len(bases) :]:
        yield from (amount + each.value for each in bases)  # Several of one thing, and one other.


class Totals(NamedTuple):
    """What a list comes to."""

    counts: set[int]
    sums: list[float]
    means: list[float]


def totals_of(items: list[Json]) -> Totals:
    """A list's length, how often each status occurs in it, and each column's sum and mean."""
    totals = Totals({len(items)}, [], [])
    if len(items) < 2:
        return totals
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
            totals.sums.append(abs(sum(numbers)))
            totals.means.append(abs(sum(numbers)) / len(numbers))
        elif key and all(isinstance(cell, str | bool) for cell in cells):
            kinds = Counter(cells)
            if len(kinds) <= _MOST_KINDS:
                totals.counts.update(kinds.values())
    quantity = next((key for key in numeric if words.QUANTITY_KEYS & key_words(key)), None)
    if quantity:
        for key in numeric.keys() - {quantity}:
            pairs = zip(numeric[quantity], numeric[key], strict=False)
            totals.sums.append(sum(count * price for count, price in pairs))
    return totals


def _as_numbers(cells: list[Json]) -> list[float] | None:
    numbers = []
    for cell in cells:
        if isinstance(cell, str) and (found := _NUMERAL.fullmatch(cell)):
            numbers.append(float(found[1].replace(",", "")))
        elif type(cell) in (int, float) and abs(cell) < 1e30:
            numbers.append(cell)
        else:
            return None
    return numbers
