"""All that the core knows of the frameworks' names and objects. It imports none of them."""

import contextlib
import copy
import re
import sys
import typing
from collections.abc import Mapping
from typing import Any

_PREBUILT_PARTS = frozenset(
    {
        # LangChain's `create_agent`
        "tools",
        "model_to_tools",
        "model_to_model",
        "tools_to_model",
        "jump_edge",
        # LangGraph's `create_react_agent`, and its router for a `ToolNode`
        "should_continue",
        "route_tool_responses",
        "pre_model_hook",
        "post_model_hook",
        "post_model_hook_router",
        "generate_structured_response",
        "tools_condition",
    }
)
MODEL_NODES = ("model", "agent")
"""The node in which each of those two prebuilt agents calls its model."""
UNNAMED_GRAPH = "LangGraph"
"""What LangGraph calls a graph that was given no name."""
_MIDDLEWARE_HOOKS = (".before_agent", ".before_model", ".after_model", ".after_agent")

# Users call their own packages `agents` too.
_PACKAGES = ("langchain_core.", "langgraph.", "agents.run_context", "agents.tool_context")
_LIBRARIES = (
    "culpable",
    "culpable_adapters",
    "httpx",
    "langchain",
    "langgraph",
    "langgraph_sdk",
    "langgraph_supervisor",
    "langgraph_swarm",
    "langsmith",
    "openai",
    "pydantic",
    "pydantic_core",
    "wrapt",
)
_INJECTED_TYPES = re.compile(
    r"\b(?:RunnableConfig|Runtime|ToolRuntime|BaseStore|RunContextWrapper|ToolContext"
    r"|\w*CallbackManagerFor\w+|BaseCallbackManager|Injected(?:State|Store|ToolCallId|ToolArg))\b"
)
_INJECTED_ALIASES = re.compile(r"\b(?:StreamWriter|Callbacks)\b")
_INJECTED_KEYWORDS = ("config", "runtime", "store", "writer", "run_manager", "callbacks")
_MESSAGE_FIELDS = {"type", "content", "additional_kwargs", "response_metadata"}


def is_plumbing_name(name: str, is_nested: bool) -> bool:
    """Whether a node or router is a part of a prebuilt agent, where only its name is known.

    The model node of an outermost agent is that agent, since no other step stands for it.
    """
    if name in MODEL_NODES:
        return is_nested
    return name in _PREBUILT_PARTS or name.endswith(_MIDDLEWARE_HOOKS)


def is_runnable(thing: object) -> bool:
    """Whether an object or a class is run through LangChain's `invoke`, and so is no data."""
    return hasattr(thing, "invoke")


def is_framework_class(kind: object) -> bool:
    """Whether a class is LangChain's, LangGraph's or the Agents SDK's own."""
    return str(getattr(kind, "__module__", "")).startswith(_PACKAGES)


def is_injected(written: object, resolved: Any) -> bool:
    """Whether a parameter's annotation says that a framework fills it in.

    `resolved` is the type that `written` names, or `Any` if that cannot be found.
    """
    if isinstance(written, str) and _INJECTED_ALIASES.search(written):
        return not isinstance(resolved, type) or resolved is Any
    if resolved is Any:
        return isinstance(written, str) and bool(_INJECTED_TYPES.search(written))
    return _names_injected_type(resolved)


def _names_injected_type(declared: Any) -> bool:
    origin, args = typing.get_origin(declared), typing.get_args(declared)
    if origin in (typing.Annotated, typing.Union, type(int | str)):
        return any(map(_names_injected_type, args))
    kind = origin or declared
    if not isinstance(kind, type):
        kind = type(kind)
    return is_framework_class(kind) and bool(_INJECTED_TYPES.fullmatch(kind.__name__))


def injected_keywords(kwargs: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the keywords that LangChain or LangGraph filled in by name, with no annotation."""
    given = (name for name in _INJECTED_KEYWORDS if name in kwargs)
    return tuple(name for name in given if _is_the_frameworks(name, kwargs[name]))


def _is_the_frameworks(keyword: str, value: Any) -> bool:
    if keyword == "config":
        return isinstance(value, dict) and "callbacks" in value and "configurable" in value
    defined = value if keyword == "writer" else type(value)  # A writer is a function.
    return str(getattr(defined, "__module__", "")).startswith(("langgraph.", "langchain_core."))


def descends_from(value: object, *names: str) -> bool:
    """`isinstance` by class name, for classes that are slow to import or may not be installed."""
    return any(kind.__name__ in names for kind in type(value).__mro__)


def is_control_flow(error: BaseException) -> bool:
    """Whether an exception is LangGraph's way to pause a run or to send it elsewhere."""
    return descends_from(error, "GraphBubbleUp")


def is_refused_resume(error: BaseException | None) -> bool:
    """Whether LangGraph turned down a resume value, and so still waits for another."""
    is_invalid = getattr(sys.modules.get("langgraph.errors"), "is_invalid_resume", None)
    with contextlib.suppress(Exception):
        return error is not None and is_invalid is not None and bool(is_invalid(error))
    return False


def langchain_message_from(value: object) -> Any:
    """Return the LangChain message whose snapshot this is, if it is one and LangChain is loaded."""
    library = sys.modules.get("langchain_core.messages")
    if library and isinstance(value, dict) and value.keys() >= _MESSAGE_FIELDS:
        with contextlib.suppress(Exception):
            entry = {"type": value["type"], "data": copy.deepcopy(value)}
            return library.messages_from_dict([entry])[0]
    return None


def goto_of(command: Any) -> tuple[str, ...]:
    """Return the nodes that a LangGraph `Command` sends the run to. A `Send` names one too."""
    if not descends_from(command, "Command"):
        return ()
    targets = command.goto if isinstance(command.goto, list | tuple) else [command.goto]
    names = []
    for target in filter(None, targets):
        node = getattr(target, "node", target)
        # `str` would give `Node.BILLING` for a member of a string enum.
        names.append(str.__str__(node) if isinstance(node, str) else str(node))
    return tuple(dict.fromkeys(names))


def is_library_module(name: str) -> bool:
    """Whether a module is ours or a framework's, and so holds none of the application's code."""
    return name.partition(".")[0] in _LIBRARIES or name.startswith("langchain_")
