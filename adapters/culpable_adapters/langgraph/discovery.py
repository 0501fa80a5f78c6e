"""Finds the steps that a graph can make, as far as that shows before it runs."""

import functools
import inspect
from collections import deque
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from culpable._adapt import closed_over, is_own_module, names_in
from culpable._adapt.specs import Spec, callee_of, spec_of
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.nodes import NodeSpecs, own_name_of
from culpable_adapters.langgraph.settings import settings_of

_MOST_OBJECTS = 20_000
_WIDEST = 500
_DEEPEST = 7
_PLAIN = (str, bytes, int, float, type, type(None))


class Discovery:
    """The subgraphs, nodes, routers, tools and tasks that a graph's code refers to."""

    def __init__(self, graph: Any, node_specs: NodeSpecs) -> None:
        self.graphs: list[tuple[Any, NodeSpecs]] = []
        self.specs: dict[str, Spec] = {}
        """By the name that `agents=` knows each by."""
        self.agents: list[str] = []
        """The names of the steps of nodes, routers and tasks."""
        self._node_specs = node_specs
        waiting: deque[tuple[Any, int, bool]] = deque([(graph, 0, False)])
        seen: dict[int, Any] = {}
        while waiting and len(seen) < _MOST_OBJECTS:
            thing, depth, in_tool = waiting.popleft()
            is_graph = issubclass(type(thing), Pregel)
            subagent = is_graph and in_tool and own_name_of(thing)
            if subagent:
                self.specs.setdefault(subagent, node_specs.spec(subagent))
            if issubclass(type(thing), _PLAIN) or id(thing) in seen or depth > _DEEPEST:
                continue
            seen[id(thing)] = thing
            if is_graph:
                waiting.extendleft((each, 0, False) for each in self._enter(thing))
                continue
            in_tool = in_tool or issubclass(type(thing), BaseTool)
            try:
                waiting += ((each, depth + 1, in_tool) for each in self._look_at(thing))
            except Exception:  # Somebody's object that does not like to be looked at.
                continue

    def _enter(self, graph: Any) -> list[Any]:
        """Note the nodes and routers of a graph, and return what they run."""
        settings, node_specs = settings_of(graph), self._node_specs
        if settings is not None and settings.node_specs is not node_specs:
            node_specs = settings.node_specs.within(node_specs)
        self.graphs.append((graph, node_specs))
        runnables: list[Any] = []
        for name in graph.nodes:
            node = node_specs.node(graph, name)
            for definition in filter(None, (node.definition, *node.routers.values())):
                spec = definition.spec
                other_names = spec.aliases[-1:] if definition.is_router else (name,)
                for known_as in (spec.name, *other_names):
                    self.specs.setdefault(known_as, spec)
                self.agents.append(spec.name)
                runnables += definition.functions or [definition.runnable]
        if settings:
            for name, spec in node_specs.given.items():
                self.specs.setdefault(name, spec)
        return runnables

    def _look_at(self, thing: Any) -> list[Any]:
        """Note a tool, a task or a named runnable, and return what `thing` refers to."""
        if callee_of(thing):
            return [thing.__wrapped__]
        if issubclass(type(thing), BaseTool):
            functions = [getattr(thing, name, None) for name in ("func", "coroutine")]
            self._note(thing.name, next(filter(None, map(spec_of, functions)), None))
            return functions
        function = pregel.function_of_task(thing)
        if function is not None:
            spec = self._node_specs.spec(function.__name__, function)
            self.specs.setdefault(function.__name__, spec)
            self.agents.append(spec.name)
            return [function]
        if issubclass(type(thing), Runnable):
            name = vars(thing).get("name") or vars(thing).get("config", {}).get("run_name")
            if name:
                self._note(name, None)
        return _held_by(thing)

    def _note(self, name: str, declared: Spec | None) -> None:
        self.specs.setdefault(name, self._node_specs.given.get(name) or declared or Spec(name=name))


def _held_by(thing: Any) -> list[Any]:
    """What a function, a container, a runnable or an object of the application's refers to."""
    kind = type(thing)
    if inspect.isfunction(thing):
        return list(_referred_to(thing))
    if inspect.ismethod(thing):
        return [thing.__func__, thing.__self__]
    if issubclass(kind, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if issubclass(kind, dict | list | tuple | set):
        items = dict.values(thing) if issubclass(kind, dict) else thing
        return list(items) if len(thing) <= _WIDEST else []
    if is_own_module(kind.__module__) and not issubclass(kind, ModuleType):
        return [*vars(thing).values(), *filter(inspect.isfunction, vars(kind).values())]
    if issubclass(kind, Runnable):
        return list(vars(thing).values())
    return []


def _referred_to(function: Any) -> Iterator[Any]:
    """A function's defaults and enclosing variables, and the globals that the user's code names."""
    code = function.__code__
    names = sorted(names_in(code)) if is_own_module(function.__module__) else []
    variables = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    named = [function.__globals__.get(name) for name in names if name not in variables]
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    for value in (*closed_over(function), *named):
        if type(value) is ModuleType and is_own_module(value.__name__):
            yield from map(vars(value).get, names)
        yield value
