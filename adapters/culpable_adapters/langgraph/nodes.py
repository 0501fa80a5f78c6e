"""The spec of each node, router and task in a graph."""

import functools
import inspect
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.constants import START
from langgraph.pregel import Pregel

from culpable._adapt import FEEDBACK, UNNAMED_GRAPH
from culpable._adapt.specs import (
    Signature,
    Spec,
    callee_of,
    laid_over,
    source_of,
    spec_of,
    wildcard_in,
)
from culpable_adapters._guards import any_requires, with_requires_of
from culpable_adapters.langchain.unreported import UntakenTools
from culpable_adapters.langgraph.internals import prebuilt, pregel
from culpable_adapters.langgraph.reads import ReadTracker
from culpable_adapters.langgraph.updates import names_of


class StepDefinition:
    """What all the steps of one node, router or task have in common."""

    def __init__(
        self,
        runnable: Any,
        spec: Spec,
        routes: tuple[str, ...] = (),
        *,
        is_router: bool = False,
        in_prebuilt: bool = False,
    ) -> None:
        """`in_prebuilt` says that its graph is a prebuilt agent."""
        self.runnable = runnable
        self.spec = spec
        self.routes = routes
        self.is_router = is_router
        self.functions = pregel.functions_in(runnable)
        self.callee = callee_of(_function_in(runnable))
        self.is_subgraph = isinstance(runnable, Pregel)
        self.needs_state = True
        """Whether its steps record the state even if they only choose the next node."""
        self.is_plumbing = (in_prebuilt or prebuilt.is_stock(runnable)) and not self.is_subgraph
        self.is_nested_plumbing = self.is_plumbing
        """`is_plumbing` within a step. Outside one, the model node is the agent."""

    @functools.cached_property
    def read_tracker(self) -> ReadTracker:
        """Its `ReadTracker`, made at its first step, when the functions that it calls exist."""
        return ReadTracker(self.runnable, self.functions)

    @functools.cached_property
    def promised_keys(self) -> frozenset[str]:
        """The keys that its `returns` contract names."""
        try:
            return frozenset(self.spec.returns.schema()["properties"] if self.spec.returns else ())
        except Exception:  # Not every type has a JSON Schema, nor every schema properties.
            return frozenset()

    @functools.cached_property
    def uses_store(self) -> bool:
        """Whether it may use the graph's store, going by the names in its code."""
        codes = [getattr(inspect.unwrap(each), "__code__", None) for each in self.functions]
        if not (codes and all(codes)):
            return True
        names = {name for code in codes if code for name in (*code.co_names, *code.co_varnames)}
        return not names.isdisjoint(("store", "get_store", "runtime"))

    @functools.cached_property
    def signature(self) -> Signature:
        ignore = (*self.spec.ignore, FEEDBACK) if self.spec.retries else self.spec.ignore
        return Signature(self.functions[0], ignore, {})


@dataclass(slots=True)
class Node:
    """A node, and the routers that follow it."""

    parts: Sequence[Any]
    """The user's runnable, or the links of their chain."""
    writers: list[Any]
    definition: StepDefinition | None
    """`None` for a node with no code of the user's, such as the start."""
    routers: dict[int, StepDefinition]
    """By their place among the writers."""


class NodeSpecs:
    """The specs that one `watch` was given, and the `Node`s that it builds from them."""

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        self.given = specs
        self.handler: BaseCallbackHandler | None = None
        """The callback handler that its steps run with. The first graph that runs makes it."""
        self.wildcard = wildcard_in(specs)
        self.has_accepts = any(spec.accepts for spec in specs.values())
        self.has_requires = any_requires(specs)
        """Whether a step is known to have `requires`. The survey adds the decorated ones."""
        self._nodes: dict[int, tuple[Node, object]] = {}
        """By the id of the node, for as long as that lives."""
        self._tasks: weakref.WeakKeyDictionary[Any, Spec] = weakref.WeakKeyDictionary()
        self._within: weakref.WeakKeyDictionary[object, NodeSpecs] = weakref.WeakKeyDictionary()

    @functools.cached_property
    def untaken_tools(self) -> UntakenTools:
        """The handler for the tools that its steps call without their callbacks."""
        return UntakenTools(self.given)

    def within(self, outer: "NodeSpecs") -> "NodeSpecs":
        """The specs for this watched graph inside another, whose own specs take precedence.

        A step that both name keeps the `requires` of both.
        """
        if outer not in self._within:
            given = with_requires_of({**self.given, **outer.given}, self.given)
            self._within[outer] = NodeSpecs(given)
        return self._within[outer]

    def guarded_by(self, outer: UntakenTools) -> "NodeSpecs":
        """The specs for this watched graph in a step that has guards for what runs within it."""
        if outer not in self._within:
            self._within[outer] = NodeSpecs(with_requires_of(self.given, outer.given))
        return self._within[outer]

    def node(self, graph: Any, name: str) -> Node:
        raw = graph.nodes[name]
        key, nodes = id(raw), self._nodes
        if key not in nodes:
            forget = weakref.ref(raw, lambda _: nodes.pop(key, None))
            nodes[key] = self._make_node(graph, name, raw), forget
        return nodes[key][0]

    def _make_node(self, graph: Any, name: str, raw: Any) -> Node:
        builder, model_node = getattr(graph, "builder", None), prebuilt.model_node_of(graph)
        in_prebuilt = model_node is not None
        parts, writers = pregel.layout_of(raw)
        definition = None
        if parts:
            ends = builder and getattr(builder.nodes.get(name), "ends", None)
            spec = self.node_spec(builder, name, _function_in(raw.bound))
            definition = StepDefinition(
                raw.bound, spec, names_of(ends or ()), in_prebuilt=in_prebuilt
            )
            if name == model_node:
                definition.is_plumbing = False
        routers = {}
        for place, writer in enumerate(writers):
            branch = pregel.branch_in(writer)
            if branch is None:
                continue
            path, known_as = branch.path, router_name(branch.path, name)
            spec = self.router_spec(builder, known_as, _function_in(path))
            routes = names_of((branch.ends or {}).values())
            router = StepDefinition(path, spec, routes, is_router=True, in_prebuilt=in_prebuilt)
            # A stock router only looks at what its node was given and wrote, both on record.
            if definition and prebuilt.is_stock(path) and known_as not in self.given:
                router.needs_state = router.callee is not None
            routers[place] = router
        return Node(parts, writers, definition, routers)

    def node_of_call(self, task: pregel.RawTask) -> Node:
        """The `Node` for the call of a `@task`."""
        parts, writers = pregel.layout_of_call(task)
        function = pregel.function_of_call(parts[0])
        if function not in self._tasks:
            self._tasks[function] = self.spec(task.name, function)
        return Node(parts, writers, StepDefinition(parts[0], self._tasks[function]), {})

    def node_spec(self, builder: Any, name: str, function: Any) -> Spec:
        """The spec of a node of the graph that `builder` made."""
        schemas = [
            getattr(builder, f"{kind}_schema", None) for kind in ("state", "input", "output")
        ]
        return self.spec(name, function, tuple(schemas))

    def router_spec(self, builder: Any, name: str, function: Any) -> Spec:
        spec = self.node_spec(builder, name, function)
        return replace(spec, role="router") if spec.role == "agent" else spec

    def spec(self, name: str, function: Any = None, schemas: tuple[Any, ...] = ()) -> Spec:
        """A step's spec, from its function's decorator and annotations, and from `agents=`.

        `schemas` are the graph's own, if the function is given a state. They make no contract.
        """
        callee = callee_of(function)
        spec = Spec(name=name, source=source_of(function))
        if callee:
            spec = spec_of(function, schemas) or spec
            if spec.name == getattr(function, "__name__", type(function).__name__):
                spec = replace(spec, name=name)
        given = self.given.get(name) or self.given.get(spec.name)
        if callee:
            # Annotations of the state and of a config beside it would make a contract by name.
            is_inferred = schemas and not callee.declared.accepts
            if is_inferred and len(Signature(function, spec.ignore, {}).data) > 1:
                signature = _signature(function, (given or spec).ignore, schemas)
                spec = replace(spec, accepts=signature.accepts(schemas))
        elif given and function is not None:
            signature = _signature(function, given.ignore, schemas)
            returns, accepts = signature.returns(schemas, False), signature.accepts(schemas)
            spec = replace(spec, returns=returns, accepts=accepts)
        if given:
            spec = laid_over(spec, given, pin=True)
        self.has_accepts |= spec.accepts is not None
        if spec.name != name:
            spec = replace(spec, aliases=(*spec.aliases, name))
        return spec


def _function_in(runnable: Any) -> Any:
    return next(iter(pregel.functions_in(runnable)), None)


def edges_of(builder: Any) -> list[tuple[str, str]]:
    """The source and the target of each fixed edge, with those into a join."""
    joining = [(start, end) for starts, end in builder.waiting_edges for start in starts]
    return [*builder.edges, *joining]


def own_name_of(graph: Any) -> str | None:
    """The name that a graph was configured or compiled with, unless that is the default."""
    name = (graph.config or {}).get("run_name") or graph.name
    return name if isinstance(name, str) and name != UNNAMED_GRAPH else None


def router_name(path: Any, node: str) -> str:
    """The name of the step of a routing function that follows `node`."""
    return path.name or f"route_from_{'start' if node == START else node}"


def _signature(function: Any, ignore: tuple[str, ...], schemas: tuple[Any, ...]) -> Signature:
    """A function's signature. If it is given a state, its other parameters are ignored."""
    if schemas:
        ignore += tuple(parameter.name for parameter in Signature(function, ignore, {}).data[1:])
    return Signature(function, ignore, {})
