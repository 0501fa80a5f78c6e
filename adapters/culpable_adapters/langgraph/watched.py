"""`watch`, and the class of the graph that it returns."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from langgraph.pregel import Pregel

from culpable import Monitor
from culpable._adapt.specs import WILDCARD, Spec, spec_of
from culpable._adapt.values import unknown_name
from culpable_adapters.langgraph.call import AsyncStream, GraphCall, Stream, with_verdict
from culpable_adapters.langgraph.discovery import Discovery
from culpable_adapters.langgraph.internals import compat, pregel
from culpable_adapters.langgraph.nodes import NodeSpecs
from culpable_adapters.langgraph.settings import WatchSettings, settings_of

G = TypeVar("G", bound=Pregel[Any, Any, Any, Any])


def watch(
    graph: G,
    monitor: Monitor | None = None,
    *,
    output: str | Iterable[str] | None = None,
    agents: Mapping[str, Any] | None = None,
) -> G:
    """A graph that does all that `graph` does, and ends each run with a verdict.

    Args:
        graph: A compiled graph, or an `@entrypoint`. It is not changed.
        monitor: What judges and stores the runs. The default is `Monitor()`.
        output: The state key, or keys, that matter to the user. Without it the whole state does,
            and no step is cleared for going unread.
        agents: An `agent(...)` for any node, subgraph node, routing function, task or tool.
    """
    _refuse_misuse(graph, monitor, agents)
    given = {name: _spec(name, value) for name, value in (agents or {}).items()}
    if earlier := settings_of(graph):
        graph, given = bare(graph), {**earlier.node_specs.given, **given}
        monitor, output = monitor or earlier.monitor, output or earlier.output
    if difference := compat.difference(graph):
        raise RuntimeError(compat.unsupported(difference))
    node_specs = NodeSpecs(given)
    discovery = Discovery(graph, node_specs)
    for name in given:
        if name != WILDCARD and name not in discovery.specs:
            raise ValueError(unknown_name("agent", name, discovery.specs, "in this graph"))
    settings = WatchSettings(
        kind=type(graph),
        name=graph.get_name() if hasattr(graph, "builder") else _name_of_workflow(graph),
        monitor=monitor or Monitor(),
        output=_output_keys(graph, output),
        node_specs=node_specs,
        specs={**{name: given[name] for name in given.keys() & {WILDCARD}}, **discovery.specs},
        agents=tuple(dict.fromkeys(discovery.agents)),
    )
    return _watched(graph, settings)  # type: ignore[no-any-return]


def bare(graph: G) -> G:
    """The graph as it would be without `watch`."""
    if settings := settings_of(graph):
        graph = pregel.as_class(graph, settings.kind)
        del vars(graph)["_watch"]
    return graph


def _refuse_misuse(graph: object, monitor: object, agents: object) -> None:
    if not isinstance(graph, Pregel):
        hint = " Call .compile() on it first." if hasattr(graph, "compile") else ""
        if isinstance(getattr(graph, "bound", None), Pregel):
            hint = " Watch the graph first, and wrap the watched one."
        raise TypeError(f"watch takes a compiled graph, not a {type(graph).__name__}.{hint}")
    if not isinstance(monitor, Monitor | None):
        raise TypeError(f"watch takes a Monitor after the graph, not a {type(monitor).__name__}")
    if not isinstance(agents, Mapping | None):
        raise TypeError(f"agents must map names to agent(...), not be a {type(agents).__name__}")


def _spec(name: str, value: object) -> Spec:
    spec = spec_of(value)
    if spec is None:
        raise TypeError(f"agents[{name!r}] must be an agent(...), not a {type(value).__name__}")
    return spec if spec.name else replace(spec, name=name)


def _name_of_workflow(graph: Any) -> str:
    is_unnamed = graph.name == "LangGraph" and len(graph.nodes) == 1
    return str(next(iter(graph.nodes)) if is_unnamed else graph.name)


def _output_keys(graph: Any, output: str | Iterable[str] | None) -> tuple[str, ...] | None:
    keys = (output,) if isinstance(output, str) else tuple(output or ())
    known = pregel.state_channels(graph)
    for key in keys if known else ():
        if key not in known:
            raise ValueError(unknown_name("state key", str(key), known, "in this graph"))
    return keys or None


def _watched(graph: Any, settings: WatchSettings) -> Any:
    return pregel.as_class(graph, _watched_class(settings.kind), _watch=settings)


@functools.cache
def _watched_class(kind: type) -> type:
    return type(kind)(kind.__name__, (_Watched, kind), {"__module__": __name__})


class _Watched:
    """A mixin for a graph's class. Its other ways to run, such as `batch`, call these methods."""

    _watch: WatchSettings

    def invoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        call = GraphCall(self, self._watch, input)
        try:
            output = call.graph.invoke(input, config, **options)
        except BaseException as error:
            call.end(error)
            raise
        call.end()
        return with_verdict(output, call.verdict)

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        call = GraphCall(self, self._watch, input)
        try:
            output = await call.graph.ainvoke(input, config, **options)
        except BaseException as error:
            await call.aend(error)
            raise
        await call.aend()
        return with_verdict(output, call.verdict)

    def stream(self, input: Any, config: Any = None, **options: Any) -> Any:
        call = GraphCall(self, self._watch, input, streams=True)
        return Stream(call, call.graph.stream(input, config, **options))

    def astream(self, input: Any, config: Any = None, **options: Any) -> Any:
        call = GraphCall(self, self._watch, input, streams=True)
        return AsyncStream(call, call.graph.astream(input, config, **options))

    def astream_events(self, input: Any, config: Any = None, **options: Any) -> Any:
        if options.get("version") == "v3":  # No stream of events, but an object around `astream`.
            return super().astream_events(input, config, **options)  # type: ignore[misc]
        call = GraphCall(self, self._watch, input, streams=True)
        return AsyncStream(call, call.graph.astream_events(input, config, **options))

    def copy(self, update: dict[str, Any] | None = None) -> Any:
        original: Any = self
        return _watched(bare(original).copy(update), self._watch)

    def __culpable_specs__(self) -> Mapping[str, Spec]:
        return self._watch.specs

    def __culpable_monitor__(self) -> Monitor:
        return self._watch.monitor

    def __culpable_target__(self) -> Any:
        from culpable_adapters.langgraph.replay import GraphTarget

        return GraphTarget(self, self._watch.node_specs)
