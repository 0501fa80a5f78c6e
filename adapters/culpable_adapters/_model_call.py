"""Keeps one model call one step, when a framework's model sits on a wrapped client."""

from collections.abc import Callable
from contextvars import ContextVar

from culpable._adapt import OpenStep

recorded_above: ContextVar[Callable[[], OpenStep | None] | None] = ContextVar(
    "culpable_model_call", default=None
)
"""Set by a framework's adapter: gives the step that a request sent now already is."""


def step_above() -> OpenStep | None:
    ask = recorded_above.get()
    return ask() if ask else None
