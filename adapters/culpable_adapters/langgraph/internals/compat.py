"""Imports LangGraph's private modules, and checks the installed release for what we use."""

import inspect
from importlib.metadata import version
from typing import Any

__all__ = ["DEFAULT_BOUND", "PregelScratchpad", "RunnableSeq", "difference", "unsupported"]


def unsupported(detail: str) -> str:
    """The message for a release of LangGraph that cannot be watched."""
    return (
        f"culpable cannot watch graphs on LangGraph {version('langgraph')}: {detail}. "
        "Upgrade culpable, or install a release of LangGraph that it supports"
    )


try:
    from langgraph._internal._runnable import RunnableSeq
    from langgraph._internal._scratchpad import PregelScratchpad
    from langgraph.graph._branch import BranchSpec
    from langgraph.pregel import _loop
    from langgraph.pregel._read import DEFAULT_BOUND
    from langgraph.types import PregelExecutableTask
except ImportError as error:
    raise ImportError(unsupported(str(error))) from error


def difference(graph: Any) -> str | None:
    """How the installed release differs from those that we know, if in a way that matters."""
    wanted: list[tuple[Any, str]] = [
        (_loop, "PregelLoop SyncPregelLoop AsyncPregelLoop"),
        (getattr(_loop, "SyncPregelLoop", None), "_first tick after_tick accept_push __exit__"),
        (getattr(_loop, "AsyncPregelLoop", None), "_first tick after_tick aaccept_push __aexit__"),
        (PregelExecutableTask, "name input proc writes config triggers cache_key id writers"),
        (PregelScratchpad, "subgraph_counter"),
        (BranchSpec, "path ends _route _aroute _replace"),
        (graph, "nodes channels output_channels _defaults _migrate_checkpoint"),
    ]
    wanted += [(node, "bound node flat_writers") for node in getattr(graph, "nodes", {}).values()]
    for owner, names in wanted:
        for name in names.split():
            is_field = name in getattr(owner, "__dataclass_fields__", ())
            if not (is_field or hasattr(owner, name)):
                return f"its {getattr(owner, '__name__', type(owner).__name__)} has no {name!r}"
    used = inspect.unwrap(_loop.PregelLoop.__init__).__code__.co_names
    for name in ("subgraph_counter", "_migrate_checkpoint", "trigger_to_nodes", "is_nested"):
        if name not in used:
            return f"its PregelLoop makes no use of {name!r}"
    return None
