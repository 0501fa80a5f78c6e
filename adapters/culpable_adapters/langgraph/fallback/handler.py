"""The callback handler that records one call of a graph."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import UUID

from culpable._adapt import Position
from culpable._adapt.specs import Callee, Spec
from culpable_adapters._specs import absorbable
from culpable_adapters.langchain.caller import UNKNOWN, Caller
from culpable_adapters.langchain.calls import under_way
from culpable_adapters.langchain.invocation import Invocation
from culpable_adapters.langchain.root import Root
from culpable_adapters.langchain.runnables import RunnableHandler
from culpable_adapters.langgraph.nodes import NodeSpecs, router_name
from culpable_adapters.langgraph.updates import choice_in, destinations_of

try:
    from langgraph.callbacks import GraphCallbackHandler
except ImportError:  # The first releases report no interrupts.
    from langchain_core.callbacks import (  # type: ignore[assignment]
        BaseCallbackHandler as GraphCallbackHandler,
    )


class _Node(NamedTuple):
    """A node that is running."""

    builder: Any
    name: str
    decisions: list["_Decision"]


class _Decision(NamedTuple):
    """A router's call, which LangGraph reports as a part of its node."""

    invocation: Invocation
    spec: Spec
    ends: dict[Any, str] | None


class GraphHandler(RunnableHandler, GraphCallbackHandler):
    """Records a graph's nodes and routers under the names and specs that `watch` gives them."""

    def __init__(
        self, graph: Any, node_specs: NodeSpecs, gap: str, begin: Callable[[Any], Root]
    ) -> None:
        """`begin` is given the call's tags, unless the call is a part of a run under way."""
        super().__init__(node_specs.given)
        self._builder = getattr(graph, "builder", None)
        self._node_specs, self._gap, self._begin_root = node_specs, gap, begin
        self._outermost: UUID | None = None
        self._root: Root | None = None
        self._builders: dict[UUID, Any] = {}
        self._nodes: dict[UUID, _Node] = {}

    def on_interrupt(self, event: Any) -> None:
        if self._root and event.run_id == self._outermost:
            self._root.is_at_breakpoint = True

    def _is_taken(self, event: dict[str, Any]) -> bool:
        if self._outermost is None:
            self._outermost = event["run_id"]
            return event["run_id"] in under_way
        return super()._is_taken(event)

    def _begin_run(self, name: str, input: Any, event: dict[str, Any]) -> Position | None:
        if event["run_id"] != self._outermost:
            return None
        self._root = self._begin_root(event.get("tags"))
        return self._root.start()

    def _adjust(self, invocation: Invocation, caller: Caller, event: dict[str, Any]) -> None:
        run_id, parent = invocation.run_id, invocation.parent_run_id
        if run_id == self._outermost:
            invocation.recording.add_gap(self._gap)
            invocation.spec, invocation.arranges = None, "Graph"
            self._builders[run_id] = self._builder
        elif invocation.arranges == "Graph":
            self._builders[run_id] = getattr(caller.runnable, "builder", None)
        # What a builder does not show is recorded like any other runnable.
        with contextlib.suppress(AttributeError, LookupError):
            if parent in self._builders:
                name = event["metadata"]["langgraph_node"]
                self._begin_node(invocation, _Node(self._builders[parent], name, []))
            elif parent in self._nodes:
                self._begin_router(invocation, self._nodes[parent], caller.runnable)

    def _begin_node(self, invocation: Invocation, node: _Node) -> None:
        self._nodes[invocation.run_id] = node
        if invocation.spec is not None:
            runnable = node.builder.nodes[node.name].runnable
            invocation.spec, invocation.callee = self._spec_of(node, node.name, runnable)

    def _begin_router(self, invocation: Invocation, node: _Node, runnable: Any) -> None:
        for branch in node.builder.branches.get(node.name, {}).values():
            if branch.path is runnable:
                spec, _ = self._spec_of(node, router_name(runnable, node.name), runnable)
                spec = replace(spec, role="router") if spec.role == "agent" else spec
                invocation.fields["kind"] = "router"
                if invocation.callee:  # Its decorator would make a step of it in any case.
                    invocation.spec = spec
                    return
                # It comes after its node, whose update is not reported until the router has ended.
                invocation.spec, invocation.spec_on_failure = None, spec
                node.decisions.append(_Decision(invocation, spec, branch.ends))

    def _spec_of(self, node: _Node, name: str, runnable: Any) -> tuple[Spec, Callee | None]:
        own = getattr(runnable, "__dict__", {})
        function = own.get("func") or own.get("afunc")
        spec = self._node_specs.spec_in(node.builder, name, [function] if function else [])
        return spec, absorbable(function)

    def _close(self, invocation: Invocation, output: Any, result: Any, **fields: Any) -> None:
        node = self._nodes.get(invocation.run_id)
        super()._close(invocation, output, result, **fields)
        if not node:
            return
        for decision in node.decisions:
            if decision.invocation.output is not UNKNOWN:
                self._record(decision, invocation)

    def _record(self, decision: _Decision, node: Invocation) -> None:
        called, stage = decision.invocation, node.stage
        router = Invocation(self, called.run_id, node.here, decision.spec, node.container, stage)
        router.before, router.fields = [node], called.fields
        router.receive(called.input)
        goto = destinations_of(called.output, decision.ends)
        router.close(choice_in(called.output), goto=goto)

    def _ended(self, invocation: Invocation, output: Any, error: BaseException | None) -> None:
        super()._ended(invocation, output, error)
        self._builders.pop(invocation.run_id, None)
        self._nodes.pop(invocation.run_id, None)
        if self._root and invocation.run_id == self._outermost:
            self._root.note_end(invocation, output, error)
