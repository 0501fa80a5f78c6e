"""Parsers for the flags that take a number."""

import argparse
import math


def whole(text: str) -> int:
    """Returns a whole number, 0 or more."""
    return _at_least(0, text)


def count(text: str) -> int:
    """Returns a whole number, 1 or more."""
    return _at_least(1, text)


def rate(text: str) -> float:
    """Returns a number from 0 to 1, which is written as `0.95` or `95%`."""
    number = _fraction(text)
    if not 0 <= number <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no rate from 0 to 1: write 0.95 or 95%")
    return number


def share(text: str) -> float:
    """Returns a rate above 0."""
    number = _fraction(text)
    if not 0 < number <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no share: write 0.1 or 10%")
    return number


def _at_least(least: int, text: str) -> int:
    digits = text.replace("_", "")
    if not digits.isdecimal() or int(digits) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, {least} or more")
    return int(digits)


def _fraction(text: str) -> float:
    """Returns the number in a text, or NaN, which lies in no range."""
    if text.endswith("%"):
        text = f"{text[:-1].strip()}e-2"  # Dividing by 100 would round 95.7% to another float.
    try:
        return float(text)
    except ValueError:
        return math.nan
