"""Proves on a few small graphs that the installed LangGraph is followed rightly.

The probes run apart from the application, and their records are compared with the known ones.
"""

import asyncio
import contextvars
import threading

from langsmith import tracing_context

from culpable._adapt import is_own_work
from culpable._adapt.values import error_text
from culpable_adapters.langgraph.self_test.probes import PROBES
from culpable_adapters.langgraph.self_test.trial import Difference

_PATIENCE = 60


def first_difference() -> str | None:
    """How the installed LangGraph differs from what the tracker expects, if it does."""
    found: list[str | None] = []

    def test() -> None:
        is_own_work.set(True)  # A span processor is to give these graphs no verdict.
        found.append(asyncio.run(_first_difference()))

    # The caller may be on an event loop, in a run, or in a node whose config a graph would inherit.
    thread = threading.Thread(target=contextvars.Context().run, args=(test,), daemon=True)
    thread.start()
    thread.join(_PATIENCE)
    return found[0] if found else "the self-test did not end"


async def _first_difference() -> str | None:
    for probe in PROBES:
        try:
            with tracing_context(enabled=False):
                await probe()
        except Exception as error:
            why = str(error) if isinstance(error, Difference) else error_text(error)
            return f"its self-test of {probe.__name__.replace('_', ' ')} failed ({why})"
    return None
