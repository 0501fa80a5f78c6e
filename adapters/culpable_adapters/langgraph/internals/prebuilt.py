"""Recognises LangGraph's and LangChain's prebuilt agents, and looks inside a `ToolNode`."""

import copy
import functools
import inspect
import re
from typing import Any

from culpable._adapt import MODEL_NODES
from culpable_adapters.langchain.refusals import QuietTool
from culpable_adapters.langgraph.internals.pregel import functions_in

_STOCK_MODULES = ("langchain.agents.", "langgraph.prebuilt.")


def model_node_of(graph: Any) -> str | None:
    """The name of the model node, if `create_agent` or `create_react_agent` made the graph."""
    for name in MODEL_NODES:
        node = graph.nodes.get(name)
        if node and functions_in(node.bound) and is_stock(node.bound):
            return name
    return None


def is_stock(runnable: Any) -> bool:
    """Whether a runnable's code is a prebuilt one, such as a `ToolNode` or `tools_condition`."""
    code = next(iter(functions_in(runnable)), type(runnable))
    return str(getattr(code, "__module__", "")).startswith(_STOCK_MODULES)


def tools_of(node: Any) -> tuple[Any, ...]:
    """The tools that a `ToolNode` has at present. Any other runnable has none."""
    if type(node).__name__ != "ToolNode":
        return ()
    return tuple(getattr(node, "tools_by_name", {}).values())


def keys_read_by_tool_node(node: Any) -> frozenset[str] | None:
    """The key of a plain `ToolNode`'s messages, unless a tool or a wrapper gets the state."""
    if not _is_plain_tool_node(node):
        return None
    # Only a wrapper that is known to be absent is ruled out: it may go by another name.
    for name in inspect.signature(type(node)).parameters:
        if "wrap" in name and getattr(node, f"_{name}", True):
            return None
    for tool in node.tools_by_name.values():
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
        fields = getattr(tool.args_schema, "model_fields", None)
        if re.search("InjectedState|Runtime|runtime", f"{inspect.signature(function)} {fields}"):
            return None
    key = getattr(node, "_messages_key", None) or getattr(node, "messages_key", None)
    return frozenset([key]) if key else None


def has_only_async_middleware(node: Any) -> bool:
    """Whether a `ToolNode` wraps its calls in middleware that can only be awaited."""
    return bool(vars(node).get("_awrap_tool_call") and not vars(node).get("_wrap_tool_call"))


def with_quiet_blocks(node: Any) -> Any:
    """Return a copy of a plain `ToolNode` that calls each tool as a `QuietTool`, or else `node`.

    Middleware still gets the tools themselves. Without these private names a block holds all the
    same, and LangChain logs its warning.
    """
    names = ("_execute_tool_sync", "_execute_tool_async", "_func", "_afunc")
    if not (_is_plain_tool_node(node) and all(hasattr(node, name) for name in names)):
        return node

    def quietly(execute: Any, request: Any, *args: Any, **options: Any) -> Any:
        if request.tool is not None:
            request = request.override(tool=QuietTool(request.tool))
        return execute(request, *args, **options)

    twin = copy.copy(node)
    twin._execute_tool_sync = functools.partial(quietly, node._execute_tool_sync)
    twin._execute_tool_async = functools.partial(quietly, node._execute_tool_async)
    if (node.func, node.afunc) == (node._func, node._afunc):
        twin.func, twin.afunc = twin._func, twin._afunc
    return twin


def _is_plain_tool_node(node: Any) -> bool:
    kind = type(node)
    return (kind.__module__, kind.__name__) == ("langgraph.prebuilt.tool_node", "ToolNode")
