"""Letting work in other threads join a run."""

import contextvars
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def in_run(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, made to record its steps in the current run from whichever thread calls it.

    Use it as `pool.map(in_run(work), items)` or `Thread(target=in_run(work))`.
    """
    context = contextvars.copy_context()

    @functools.wraps(function)
    def joined(*args: P.args, **kwargs: P.kwargs) -> T:
        return context.copy().run(function, *args, **kwargs)

    return joined
