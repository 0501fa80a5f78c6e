"""Confidence intervals, and tests of the difference between two samples."""

import math
from collections.abc import Sequence

_Z = 1.959964


def interval(passed: int, total: int) -> tuple[float, float]:
    """Returns Wilson's 95% interval, which holds up at 0% and 100% and on few runs."""
    middle = passed + _Z**2 / 2
    reach = _Z * math.sqrt(passed * (total - passed) / total + _Z**2 / 4)
    low, high = ((middle + sign * reach) / (total + _Z**2) for sign in (-1, 1))
    return (low if passed else 0.0), (high if passed < total else 1.0)


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def all_within(count: int, size: int, total: int) -> float:
    """Returns the chance that `count` runs out of `total` all fall in a given sample of `size`."""
    if count > size:
        return 0.0
    return math.exp(_log_choose(size, count) - _log_choose(total, count))


def difference(before: tuple[int, int], after: tuple[int, int]) -> float:
    """Returns twice the smaller tail of Fisher's exact test, on two counts with their totals."""
    if before[0] * after[1] > after[0] * before[1]:
        before, after = after, before
    (low, low_of), (high, high_of) = before, after
    term = math.exp(
        _log_choose(low_of, low)
        + _log_choose(high_of, high)
        - _log_choose(low_of + high_of, low + high)
    )
    tail = term
    while low and high < high_of and term > tail * 1e-9:
        term *= low * (high_of - high) / ((low_of - low + 1) * (high + 1))
        low, high, tail = low - 1, high + 1, tail + term
    return min(1.0, 2 * tail)


def chance_of_any(chance: float, others: Sequence[float]) -> float:
    """Returns a bound on the chance that anything at all turns out at least this unlikely."""
    return sum(each for each in others if each <= chance)
