"""Records a graph through public callbacks, where its run loop cannot be followed."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import ensure_config

from culpable import Run, Step
from culpable._adapt import LiveRun, Position, Recording, agents_of
from culpable._adapt.specs import Spec
from culpable_adapters._guards import any_requires
from culpable_adapters._specs import absorbable
from culpable_adapters._steering import Unsteerable
from culpable_adapters.langchain.caller import RECORDER, UNKNOWN, Caller
from culpable_adapters.langchain.calls import under_way
from culpable_adapters.langchain.invocation import Invocation
from culpable_adapters.langchain.root import Ending, Root, may_resume
from culpable_adapters.langchain.runnables import RunnableHandler
from culpable_adapters.langgraph.call import GraphCall
from culpable_adapters.langgraph.nodes import router_name
from culpable_adapters.langgraph.settings import WatchSettings
from culpable_adapters.langgraph.updates import choice_in, destinations_of

try:
    from langgraph.callbacks import GraphCallbackHandler
except ImportError:  # The first releases report no interrupts.
    from langchain_core.callbacks import (  # type: ignore[assignment]
        BaseCallbackHandler as GraphCallbackHandler,
    )


class CallbackCall(GraphCall):
    """A call that is recorded from callbacks. They do not show who read or wrote each key."""

    def __init__(self, graph: Any, settings: WatchSettings, input: Any, config: Any) -> None:
        """`graph` is this call's own copy."""
        super().__init__(graph, settings, input, config)
        self._root: Root | None = None
        handler = vars(graph)[RECORDER] = _GraphHandler(graph, settings, self._begin)
        # Some releases merge these sources of callbacks, and others take the first that has any.
        given, bound = config or {}, self._bound
        if bound.get("callbacks") and not given.get("callbacks"):
            graph.config = {**bound, "callbacks": _with(handler, bound["callbacks"])}
        else:
            callbacks = given.get("callbacks") or ensure_config().get("callbacks")
            self.config = {**given, "callbacks": _with(handler, callbacks)}

    def _begin(self, tags: Any) -> Root:
        config = ensure_config(self.config)
        metadata = {**self._bound.get("metadata", {}), **config["metadata"]}
        self._root = root = Root(self._begin_run(config, tags, metadata))
        if may_resume(self._input):
            root.resume(self._input, self._settings.specs)
            root.live.recording.set(output_keys=None)  # The earlier part may have been tracked.
        return root

    def is_waiting(self) -> bool:
        return self._root is not None and self._root.is_waiting()

    def _ending(self, live: LiveRun, error: BaseException | None) -> Ending:
        root, self._root = self._root, None
        return (root or Root(live)).ending(error)


def _with(handler: RunnableHandler, callbacks: Any) -> Any:
    """A copy of a config's callbacks, with `handler` among them."""
    if not isinstance(callbacks, BaseCallbackManager):
        return [handler, *(callbacks or ())]
    manager = callbacks.copy()
    manager.handlers = [handler, *callbacks.handlers]
    manager.inheritable_handlers = [handler, *callbacks.inheritable_handlers]
    return manager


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


class _GraphHandler(RunnableHandler, GraphCallbackHandler):
    """Records a graph's nodes and routers under the names and specs that `watch` gives them."""

    def __init__(self, graph: Any, settings: WatchSettings, begin: Callable[[Any], Root]) -> None:
        """`begin` is given the call's tags, unless the call is a part of a run under way."""
        super().__init__(settings.node_specs.given)
        self._has_requires |= any_requires(agents_of(settings.monitor))
        self._builder = getattr(graph, "builder", None)
        self._node_specs, self._gap = settings.node_specs, str(settings.survey().obstacle)
        self._begin_root = begin
        self._outermost: UUID | None = None
        self._root: Root | None = None
        self._builders: dict[UUID, Any] = {}
        self._nodes: dict[UUID, _Node] = {}

    def on_interrupt(self, event: Any) -> None:
        if self._root and event.run_id == self._outermost:
            self._root.is_at_breakpoint = True

    def _is_taken(self, event: dict[str, Any], spec: Spec | None) -> bool:
        if self._outermost is None:
            self._outermost = event["run_id"]
            return event["run_id"] in under_way
        return super()._is_taken(event, spec)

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
            function = _function_in(node.builder.nodes[node.name].runnable)
            invocation.spec = self._node_specs.node_spec(node.builder, node.name, function)
            invocation.callee = absorbable(function)

    def _begin_router(self, invocation: Invocation, node: _Node, runnable: Any) -> None:
        for branch in node.builder.branches.get(node.name, {}).values():
            if branch.path is runnable:
                name = router_name(runnable, node.name)
                spec = self._node_specs.router_spec(node.builder, name, _function_in(runnable))
                invocation.fields["kind"] = "router"
                if invocation.callee:  # Its decorator would make a step of it in any case.
                    invocation.spec = spec
                    return
                # It comes after its node, whose update is not reported until the router has ended.
                invocation.spec, invocation.spec_on_failure = None, spec
                node.decisions.append(_Decision(invocation, spec, branch.ends))

    def _close(self, invocation: Invocation, output: Any, result: Any, **fields: Any) -> None:
        node = self._nodes.get(invocation.run_id)
        super()._close(invocation, output, result, **fields)
        if node:
            for decision in node.decisions:
                if decision.invocation.output is not UNKNOWN:
                    self._record(decision, invocation)

    def _record(self, decision: _Decision, node: Invocation) -> None:
        called = decision.invocation
        router = Invocation(
            self, called.run_id, node.here, decision.spec, node.container, node.stage
        )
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


def _function_in(runnable: Any) -> Any:
    attributes = getattr(runnable, "__dict__", {})
    return attributes.get("func") or attributes.get("afunc")


class RefusedTarget:
    """A replay's target that runs nothing, and gives the reason as a gap."""

    is_async = is_stream = False
    replayable = True  # It runs nothing, and its own reason is the one to give.
    agents = ()

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def play(self, run: Run, recording: Recording) -> Any:
        raise Unsteerable(self._reason)

    def check_route(self, step: Step, to: str) -> None:
        """No route is taken, so none is wrong."""
