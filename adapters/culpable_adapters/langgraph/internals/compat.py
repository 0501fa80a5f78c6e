"""LangGraph's private classes, which are imported only when they are first needed."""

import functools
from importlib import metadata
from typing import Any, NamedTuple


class Private(NamedTuple):
    """The private objects of LangGraph that the tracker uses."""

    default_bound: Any
    """What a node that has no code of the user's runs."""
    scratchpad: type
    sequence: Any


@functools.cache
def private() -> Private:
    """The private classes. Raises `ImportError` on a release that lacks one."""
    from langgraph._internal._runnable import RunnableSeq
    from langgraph._internal._scratchpad import PregelScratchpad
    from langgraph.pregel._read import DEFAULT_BOUND

    return Private(DEFAULT_BOUND, PregelScratchpad, RunnableSeq)


def unsupported(detail: str) -> str:
    """The message for a release of LangGraph whose run loop cannot be followed."""
    try:
        release = metadata.version("langgraph")
    except Exception:  # A bundled application may have no metadata.
        release = "of an unknown release"
    return (
        f"culpable cannot watch graphs on LangGraph {release} in full: {detail}. "
        "Upgrade culpable, or install a release of LangGraph that it supports"
    )
