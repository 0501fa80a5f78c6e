"""Finds the steps that a graph can make, as far as that shows before it runs."""

import builtins
import functools
import inspect
from collections import deque
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from culpable._adapt.specs import Spec, callee_of, is_own_module, names_in, spec_of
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
            if in_tool and issubclass(type(thing), Pregel) and (name := own_name_of(thing)):
                self.specs.setdefault(name, node_specs.spec_of_subagent(name))
            if issubclass(type(thing), _PLAIN) or id(thing) in seen or depth > _DEEPEST:
                continue
            seen[id(thing)] = thing
            if issubclass(type(thing), Pregel):
                waiting.extendleft((each, 0, False) for each in self._enter(thing))
                continue
            in_tool = in_tool or issubclass(type(thing), BaseTool)
            try:
                waiting += ((each, depth + 1, in_tool) for each in self._look_at(thing))
            except Exception:  # Somebody's object that does not like to be looked at.
                continue

    def _enter(self, graph: Any) -> list[Any]:
        settings, node_specs = settings_of(graph), self._node_specs
        if settings is not None and settings.node_specs is not node_specs:
            node_specs = settings.node_specs.within(node_specs)
        self.graphs.append((graph, node_specs))
        runnables: list[Any] = []
        for name in graph.nodes:
            node = node_specs.node(graph, name)
            for definition in filter(None, (node.definition, *node.routers.values())):
                known_as = {definition.spec.name}
                if definition is node.definition:
                    known_as.add(name)
                else:
                    known_as.update(definition.spec.aliases[-1:])
                for known in known_as:
                    self.specs.setdefault(known, definition.spec)
                self.agents.append(definition.spec.name)
                runnables += definition.functions or [definition.runnable]
        if settings:
            for name, spec in node_specs.given.items():
                self.specs.setdefault(name, spec)
        return runnables

    def _look_at(self, thing: Any) -> list[Any]:
        kind = type(thing)
        if callee_of(thing):
            return [thing.__wrapped__]
        if issubclass(kind, BaseTool):
            functions = [getattr(thing, name, None) for name in ("func", "coroutine")]
            self._note(thing.name, next(filter(None, map(spec_of, functions)), None))
            return functions
        if (function := pregel.function_of_task(thing)) is not None:
            spec = self._node_specs.spec_of_call(function.__name__, function)
            self.specs.setdefault(function.__name__, spec)
            self.agents.append(spec.name)
            return [function]
        if inspect.isfunction(thing):
            return list(_referred_to(thing))
        if inspect.ismethod(thing):
            return [thing.__func__, thing.__self__]
        if issubclass(kind, functools.partial):
            return [thing.func, *thing.args, *thing.keywords.values()]
        if issubclass(kind, dict | list | tuple | set):
            items = dict.values(thing) if issubclass(kind, dict) else thing
            return list(items) if len(thing) <= _WIDEST else []
        if issubclass(kind, Runnable):
            if name := vars(thing).get("name") or vars(thing).get("config", {}).get("run_name"):
                self._note(name, None)
        elif issubclass(kind, ModuleType) or not is_own_module(kind.__module__):
            return []
        methods = vars(kind).values() if is_own_module(kind.__module__) else []
        return [*vars(thing).values(), *filter(inspect.isfunction, methods)]

    def _note(self, name: str, own: Spec | None) -> None:
        self.specs.setdefault(name, self._node_specs.given.get(name) or own or Spec(name=name))


def _referred_to(function: Any) -> Iterator[Any]:
    code = function.__code__
    names = names_in(code) if is_own_module(function.__module__) else ()
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    for name in (*code.co_freevars, *sorted(names)):
        value = _variable_of(function, name)
        if type(value) is ModuleType and is_own_module(value.__name__):
            yield from (vars(value).get(each) for each in sorted(names))
        yield value


def _variable_of(function: Any, name: str) -> Any:
    """Returns what a name in a function's code refers to, outside the function."""
    code = function.__code__
    if name in code.co_freevars:
        try:
            return function.__closure__[code.co_freevars.index(name)].cell_contents
        except ValueError:  # Not assigned yet.
            return None
    if name in (*code.co_varnames, *code.co_cellvars):
        return None
    return function.__globals__.get(name, getattr(builtins, name, None))
