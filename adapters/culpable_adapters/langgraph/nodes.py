"""The spec of each node, router and task in a graph."""

import functools
import inspect
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.constants import START
from langgraph.pregel import Pregel

from culpable._adapt.guards import FEEDBACK
from culpable._adapt.specs import (
    Signature,
    Spec,
    callee_of,
    laid_over,
    source_of,
    spec_of,
    wildcard_in,
)
from culpable._adapt.values import UNNAMED_GRAPH
from culpable_adapters.langgraph.internals import prebuilt, pregel
from culpable_adapters.langgraph.reads.tracking_dict import ReadTracker
from culpable_adapters.langgraph.updates import names_of


class StepDefinition:
    """What all the steps of one node, router or task have in common."""

    is_router = False

    def __init__(
        self,
        runnable: Any,
        spec: Spec,
        routes: tuple[str, ...] = (),
        *,
        in_prebuilt: bool = False,
        is_model_node: bool = False,
    ) -> None:
        """`in_prebuilt` says that its graph is a prebuilt agent."""
        self.runnable = runnable
        self.spec = spec
        self.routes = routes
        self.functions = pregel.functions_in(runnable)
        self.callee = callee_of(self.functions[0]) if self.functions else None
        self.is_subgraph = isinstance(runnable, Pregel)
        self.is_stock = prebuilt.is_stock(runnable)
        """Its code is LangGraph's or LangChain's own."""
        self.needs_state = True
        """Whether its steps record the state even if they only choose the next node."""
        is_part = (in_prebuilt or self.is_stock) and not self.is_subgraph
        self.is_plumbing = is_part and not is_model_node
        self.is_nested_plumbing = is_part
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
        codes = [getattr(inspect.unwrap(each), "__code__", None) for each in self.functions]
        names = {name for code in codes if code for name in (*code.co_names, *code.co_varnames)}
        return not (codes and all(codes)) or not names.isdisjoint(("store", "get_store", "runtime"))

    @functools.cached_property
    def signature(self) -> Signature:
        ignore = (*self.spec.ignore, FEEDBACK) if self.spec.retries else self.spec.ignore
        return Signature(self.functions[0], ignore, {})


class Node:
    """A node, and the routers that follow it."""

    def __init__(self, layout: pregel.Layout, definition: StepDefinition | None) -> None:
        self.parts, self.writers = layout
        self.definition = definition
        self.routers: dict[int, StepDefinition] = {}
        """By their place among the writers."""


class NodeSpecs:
    """The specs that one `watch` was given, and the `Node`s that it builds from them."""

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        self.given = specs
        self.handler: BaseCallbackHandler | None = None
        """The callback handler that its steps run with. The first graph that runs makes it."""
        self.wildcard = wildcard_in(specs)
        self.has_accepts = any(spec.accepts for spec in specs.values())
        self._nodes: dict[int, tuple[Node, object]] = {}
        """By the id of the node, for as long as that lives."""
        self._tasks: weakref.WeakKeyDictionary[Any, Spec] = weakref.WeakKeyDictionary()
        self._within: weakref.WeakKeyDictionary[NodeSpecs, NodeSpecs] = weakref.WeakKeyDictionary()

    def within(self, outer: "NodeSpecs") -> "NodeSpecs":
        """The specs for this watched graph inside another, whose own specs take precedence."""
        if outer not in self._within:
            self._within[outer] = NodeSpecs({**self.given, **outer.given})
        return self._within[outer]

    def node(self, graph: Any, name: str) -> Node:
        raw = graph.nodes[name]
        key, nodes = id(raw), self._nodes
        if key not in nodes:
            forget = weakref.ref(raw, lambda _: nodes.pop(key, None))
            nodes[key] = self._make_node(graph, name, raw), forget
        return nodes[key][0]

    def _make_node(self, graph: Any, name: str, raw: Any) -> Node:
        builder = getattr(graph, "builder", None)
        schemas = _schemas_of(builder)
        layout, definition = pregel.layout_of(raw), None
        model_node = prebuilt.model_node_of(graph)
        in_prebuilt = model_node is not None
        if layout.parts:
            ends = getattr(builder.nodes.get(name), "ends", None) if builder else None
            spec = self._spec(name, pregel.functions_in(raw.bound), schemas)
            definition = StepDefinition(
                raw.bound,
                spec,
                names_of(ends or ()),
                in_prebuilt=in_prebuilt,
                is_model_node=name == model_node,
            )
        node = Node(layout, definition)
        for place, writer in enumerate(layout.writers):
            if branch := pregel.branch_in(writer):
                called = router_name(branch.path, name)
                spec = self._spec(called, pregel.functions_in(branch.path), schemas)
                spec = replace(spec, role="router") if spec.role == "agent" else spec
                node.routers[place] = router = StepDefinition(
                    branch.path,
                    spec,
                    names_of((branch.ends or {}).values()),
                    in_prebuilt=in_prebuilt,
                )
                router.is_router = True
                # A stock router only looks at what its node was given and wrote, both on record.
                if definition and router.is_stock and called not in self.given:
                    router.needs_state = router.callee is not None
        return node

    def node_of_call(self, task: pregel.RawTask) -> Node:
        """The `Node` for the call of a `@task`."""
        layout = pregel.layout_of_call(task)
        runnable = layout.parts[0]
        function = pregel.function_of_call(runnable)
        if (spec := self._tasks.get(function)) is None:
            spec = self._tasks[function] = self._spec(task.name, [function], None)
        return Node(layout, StepDefinition(runnable, spec))

    def spec_of_call(self, name: str, function: Any) -> Spec:
        return self._spec(name, [function], None)

    def spec_of_subagent(self, name: str) -> Spec:
        return self._spec(name, [], None)

    def spec_in(self, builder: Any, name: str, functions: list[Any]) -> Spec:
        """The spec of a node or a router of the graph that `builder` made."""
        return self._spec(name, functions, _schemas_of(builder))

    def _spec(self, name: str, functions: list[Any], schemas: list[Any] | None) -> Spec:
        """A step's spec, from its decorator, its annotations and `agents=`.

        `schemas` are the graph's own, or `None` if the function is not given a state.
        """
        function = functions[0] if functions else None
        callee = callee_of(function)
        spec = Spec(name=name, source=source_of(function))
        if callee and (own := spec_of(function, schemas or ())):
            is_renamed = own.name != getattr(function, "__name__", type(function).__name__)
            spec = own if is_renamed else replace(own, name=name)
        given = self.given.get(name) or self.given.get(spec.name)
        if function is not None and (callee or given):
            signature = _signature(function, (given or spec).ignore, schemas is not None)
            exempt = tuple(schemas or ())
            if not callee:
                spec = replace(spec, returns=signature.returns(exempt, False))
            # Annotations of the state and of a config beside it would make a contract by name.
            if not callee or not (
                callee.declared.accepts or _takes_only_state(function, spec, schemas)
            ):
                spec = replace(spec, accepts=signature.accepts(exempt))
        if given:
            spec = laid_over(spec, given, pin=True)
        self.has_accepts |= spec.accepts is not None
        return spec if spec.name == name else replace(spec, aliases=(*spec.aliases, name))


def _schemas_of(builder: Any) -> list[Any]:
    return [getattr(builder, f"{kind}_schema", None) for kind in ("state", "input", "output")]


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


def _signature(function: Any, ignore: tuple[str, ...], takes_state: bool) -> Signature:
    signature = Signature(function, ignore, {})
    others = [each.name for each in signature.data[1:]] if takes_state else []
    return Signature(function, (*ignore, *others), {}) if others else signature


def _takes_only_state(function: Any, spec: Spec, schemas: list[Any] | None) -> bool:
    return schemas is None or len(Signature(function, spec.ignore, {}).data) < 2
