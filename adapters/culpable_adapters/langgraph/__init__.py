"""LangGraph: `watch` a compiled graph, and each of its runs ends with a verdict."""

try:
    import langgraph.pregel as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        "culpable_adapters.langgraph needs the 'langgraph' extra: install culpable[langgraph]"
    ) from error

from culpable_adapters.langgraph.mismatch import Mismatch, mismatches
from culpable_adapters.langgraph.watched import watch

__all__ = ["Mismatch", "mismatches", "watch"]
