"""Keeps one model call one step, when a framework's model sits on a wrapped client."""

from collections.abc import Callable
from contextvars import ContextVar

recorded_above: ContextVar[Callable[[], bool] | None] = ContextVar(
    "culpable_model_call", default=None
)
"""Set by a framework's adapter: says whether a request sent now is a step of its own already."""


def is_recorded_above() -> bool:
    ask = recorded_above.get()
    return ask is not None and ask()
