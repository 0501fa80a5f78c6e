"""The flags that several commands have, and the parsers of those that take a number."""

import argparse
import math

JUDGE_HELP = "openai:MODEL, local, local:MODEL, or MODULE:NAME of a judge or a LangChain chat model"


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a trace file, a folder of them or a run store; - is standard input",
    )


def add_agents(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "--agents",
        metavar="MODULE[:NAME]",
        required=required,
        help="contracts, checks and rubrics by agent name: a mapping of agent(...) specs, "
        "a list of decorated functions or a watched graph; or a module's decorated functions",
    )


def add_baseline(parser: argparse.ArgumentParser, purpose: str = "find drift from") -> None:
    parser.add_argument(
        "--baseline",
        action="append",
        metavar="PATH",
        help=f"runs, or the output of `score --json`, to {purpose}; may be repeated",
    )


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="spread the files over this Dask cluster, whose workers have the same release of "
        "culpable, reach the same paths and can import --agents",
    )


def changed(args: argparse.Namespace, **options: object) -> argparse.Namespace:
    """Return a copy of `args` in which some options have other values."""
    return argparse.Namespace(**vars(args) | options)


def count(text: str, least: int = 1) -> int:
    """Return the whole number in a text."""
    digits = text.replace("_", "")
    if not digits.isdecimal() or int(digits) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, {least} or more")
    return int(digits)


def rate(text: str) -> float:
    """Return a number from 0 to 1, which is written as `0.95` or `95%`."""
    number = _fraction(text)
    if not 0 <= number <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no rate from 0 to 1: write 0.95 or 95%")
    return number


def share(text: str) -> float:
    """Return a rate above 0."""
    number = _fraction(text)
    if not 0 < number <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no share: write 0.1 or 10%")
    return number


def _fraction(text: str) -> float:
    """Return the number in a text, or NaN, which lies in no range."""
    if text.endswith("%"):
        text = f"{text[:-1].strip()}e-2"  # Dividing by 100 would round 95.7% to another float.
    try:
        return float(text)
    except ValueError:
        return math.nan
