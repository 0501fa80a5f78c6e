"""Letting work in other threads join a run."""

import contextvars
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def in_run(function: Callable[P, T]) -> Callable[P, T]:
    """Return `function`, made to record its steps in the current run from any thread.

    A new thread does not inherit the run, so without this its steps are not recorded. Async tasks
    and `asyncio.to_thread` do inherit it, and need nothing.

    Args:
        function: What the other thread will call. Wrap it inside the run.

    Example:
        >>> from concurrent.futures import ThreadPoolExecutor
        >>> from culpable import Monitor, agent, in_run
        >>> search = agent(name="search")(str.upper)
        >>> def research(topics):
        ...     with ThreadPoolExecutor() as pool:
        ...         return list(pool.map(in_run(search), topics))
        >>> len(Monitor().run(research, ["fares", "hotels"]).run.steps)
        2
    """
    context = contextvars.copy_context()

    @functools.wraps(function)
    def joined(*args: P.args, **kwargs: P.kwargs) -> T:
        return context.copy().run(function, *args, **kwargs)

    return joined
