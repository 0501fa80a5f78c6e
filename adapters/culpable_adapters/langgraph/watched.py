"""`watch`, and the class of the graph that it returns."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from langgraph.pregel import Pregel

from culpable import Monitor
from culpable._adapt import (
    UNNAMED_GRAPH,
    current,
    is_enabled,
    is_strict,
    may_meet_a_guard,
    unknown_name,
)
from culpable._adapt.specs import Spec, refuse_guards, spec_of
from culpable_adapters._guards import refuse_guards_of
from culpable_adapters._steering import Unsteerable
from culpable_adapters.langgraph.call import GraphCall
from culpable_adapters.langgraph.fallback import CallbackCall, RefusedTarget
from culpable_adapters.langgraph.internals import pregel
from culpable_adapters.langgraph.nodes import NodeSpecs
from culpable_adapters.langgraph.results import (
    AsyncStream,
    ChunkDelivery,
    Delivery,
    EventDelivery,
    Stream,
    wants_verdict,
    with_verdict,
    with_verdict_of,
)
from culpable_adapters.langgraph.settings import WatchSettings, settings_of
from culpable_adapters.langgraph.survey import survey_of

G = TypeVar("G", bound=Pregel[Any, Any, Any, Any])


def watch(
    graph: G,
    monitor: Monitor | None = None,
    *,
    output: str | Iterable[str] | None = None,
    agents: Mapping[str, Any] | None = None,
) -> G:
    """Return a copy of `graph` that behaves the same, and ends each run with a verdict.

    The verdict is an attribute of the returned state or stream. A copy or a pickle of the state
    is a plain `dict`, and a stream that its reader left is never `passed`. Watching a watched graph
    again keeps the settings that are not given.

    Args:
        graph: A compiled graph, or an `@entrypoint`. It is not changed.
        monitor: What judges and stores the runs. The default is `Monitor()`.
        output: The state key, or keys, that matter to the user. Without it the whole state does,
            and no step is cleared for going unread.
        agents: An `agent(...)` for any node, subgraph node, routing function, task or tool.

    Raises:
        TypeError: If `graph` is not compiled, or another argument has the wrong type.
        ValueError: If `output` or `agents` names something that the graph lacks.
        RuntimeError: If the monitor is strict, and this release of LangGraph fails the self-test.

    Example:
        app = watch(builder.compile(), Monitor(record="runs"), output="reply")
        state = app.invoke({"ticket": "I want a refund"})
        print(state["reply"], state.verdict)

    Steps:
        A node's input is the state, or the argument of a `Send`. Its output is its update, and a
        `Command` also fills `step.goto`. Each attempt under a `RetryPolicy` is a step, and so is a
        node that the cache answered for. A named graph that a tool runs is a step under its `name`
        or `run_name`. A spec applies to every step of its name, at any depth, and overrides the
        node's own `@agent`, but the `requires` of both hold. Inside another run, the graph adds its
        steps to that run and returns a plain state.

        A node has read the keys that it asks for with `state["k"]`, `get` or `in`, and the
        attributes that its code names on a dataclass or a pydantic model. A `ToolNode` reads only
        the messages, unless a tool is given the state. A node is never cleared as unread if it
        changes the state in place or uses the graph's store.

        If the self-test fails, cached nodes are not recorded, a graph that a tool runs is a step
        only if `agents` names it, and unknown names in `agents` go unnoticed.

    Pauses:
        A value that a person supplies during a pause counts as input, so no step is blamed for it.
        A resume that LangGraph refuses leaves the run `paused`. Paused runs are matched by graph
        name and thread, so name graphs that share a thread with `compile(name=...)`. `run.context`
        keeps the call's `context`, your keys in `configurable` and the answers to interrupts,
        redacted, and `verify` gives them to the graph again.

    Servers:
        A `run_id` in the config goes to `run.aliases`. With `culpable_verdict` set in
        `configurable`, the client gets `verdict.to_dict()` under that key. It comes in a last
        `custom` chunk or custom event, or else in a last `values` chunk if the run returned. It may
        still be `pending`.
    """
    _refuse_misuse(graph, monitor, agents)
    given = {name: _spec(name, value) for name, value in (agents or {}).items()}
    earlier = settings_of(graph)
    if earlier:
        graph = bare(graph)
        given = {**earlier.node_specs.given, **given}
        monitor = monitor or earlier.monitor
        output = output or earlier.output
    monitor = monitor or Monitor()
    node_specs = NodeSpecs(given)
    settings = WatchSettings(
        kind=type(graph),
        name=_name_of(graph),
        monitor=monitor,
        output=_output_keys(graph, output),
        node_specs=node_specs,
        survey=functools.cache(functools.partial(survey_of, graph, node_specs)),
    )
    if is_enabled(monitor) or any(spec.is_guarded for spec in given.values()):
        _refuse_what_cannot_be_checked(settings)
    return _watched(graph, settings)  # type: ignore[no-any-return]


def bare(graph: G) -> G:
    """The graph as it would be without `watch`."""
    settings = settings_of(graph)
    if settings:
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


def _refuse_what_cannot_be_checked(settings: WatchSettings) -> None:
    survey = settings.survey()
    if survey.obstacle:
        refuse_guards(settings.node_specs.given, survey.obstacle)
        # From a callback, a broken `returns` is seen only once the update has been written.
        if is_strict(settings.monitor):
            raise RuntimeError(survey.obstacle)
        return
    for name in settings.node_specs.given:
        if name not in survey.specs:
            raise ValueError(unknown_name("agent", name, survey.specs, "in this graph"))


def _spec(name: str, value: object) -> Spec:
    spec = spec_of(value)
    if spec is None:
        raise TypeError(f"agents[{name!r}] must be an agent(...), not a {type(value).__name__}")
    return spec if spec.name else replace(spec, name=name)


def _name_of(graph: Any) -> str:
    """The name of a graph's runs. An unnamed `@entrypoint` goes by its function's."""
    if hasattr(graph, "builder"):
        return str(graph.get_name())
    if graph.name == UNNAMED_GRAPH and len(graph.nodes) == 1:
        return str(next(iter(graph.nodes)))
    return str(graph.name)


def _output_keys(graph: Any, output: str | Iterable[str] | None) -> tuple[str, ...] | None:
    """Return `output` as a tuple of keys, or raise `ValueError` for one that the state lacks."""
    keys = (output,) if isinstance(output, str) else tuple(output or ())
    if not keys:
        return None
    known = pregel.state_channels(graph)  # An `@entrypoint` declares no keys.
    for key in keys:
        if known and key not in known:
            raise ValueError(unknown_name("state key", str(key), known, "in this graph"))
    return keys


def _watched(graph: Any, settings: WatchSettings) -> Any:
    return pregel.as_class(graph, _watched_class(settings.kind), _watch=settings)


@functools.cache
def _watched_class(kind: type) -> type:
    return type(kind)(kind.__name__, (_Watched, kind), {"__module__": __name__})


def _call_of(
    watched: Any, input: Any, config: Any, options: Mapping[str, Any], is_stream: bool = False
) -> GraphCall:
    """Return the call that records one run of a watched graph, in the way that fits it."""
    settings: WatchSettings = watched._watch
    here = current()
    if here:
        refuse_guards_of(settings.monitor, here.recording)
        is_off = here.recording.off
    else:
        monitor, given = settings.monitor, settings.node_specs.given
        is_off = not (is_enabled(monitor) or may_meet_a_guard(monitor, given))
    if is_off:
        call = GraphCall(bare(watched), settings, input, config)
        call.begin_unrecorded(is_stream)
        return call
    obstacle = settings.survey().obstacle
    if obstacle and here and here.recording.replay:
        raise Unsteerable(obstacle)
    if obstacle:
        call = CallbackCall(bare(watched), settings, input, config)
    else:
        call = _tracked_call()(watched, settings, input, config)
    call.context = options.get("context")
    return call


@functools.cache
def _tracked_call() -> Callable[[Any, WatchSettings, Any, Any], GraphCall]:
    """Return `TrackedCall`, which may be imported only once the self-test has passed."""
    from culpable_adapters.langgraph.tracked_call import TrackedCall

    return TrackedCall


def _noting_streams(watched: Any, method: str) -> tuple[Any, list[Any]]:
    """Return a copy of a watched graph, and a list that gains each stream of its `method`."""
    streams: list[Any] = []

    def stream(*args: Any, **options: Any) -> Any:
        streams.append(getattr(watched, method)(*args, **options))
        return streams[-1]

    return pregel.as_class(watched, type(watched), **{method: stream}), streams


async def _opened(opening: Any, streams: list[Any]) -> Any:
    return with_verdict_of(streams, await opening)


class _Watched:
    """A mixin for a graph's class. Its other ways to run, such as `batch`, call these methods."""

    _watch: WatchSettings

    def invoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        call = _call_of(self, input, config, options)
        try:
            output = call.graph.invoke(input, call.config, **options)
        except BaseException as error:
            call.end(error)
            raise
        call.end()
        return with_verdict(output, call.verdict)

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        call = _call_of(self, input, config, options)
        try:
            await call.aprepare()
            output = await call.graph.ainvoke(input, call.config, **options)
        except BaseException as error:
            await call.aend(error)
            raise
        await call.aend()
        return with_verdict(output, call.verdict)

    def stream(self, input: Any, config: Any = None, **options: Any) -> Any:
        call = _call_of(self, input, config, options, is_stream=True)
        delivery = ChunkDelivery(self, options) if wants_verdict(config) else Delivery()
        return Stream(call, call.graph.stream(input, call.config, **options), delivery)

    def astream(self, input: Any, config: Any = None, **options: Any) -> Any:
        call = _call_of(self, input, config, options, is_stream=True)
        delivery = ChunkDelivery(self, options) if wants_verdict(config) else Delivery()
        return AsyncStream(call, call.graph.astream(input, call.config, **options), delivery)

    def stream_events(self, input: Any, config: Any = None, **options: Any) -> Any:
        graph, streams = _noting_streams(self, "stream")
        run_stream = super(_Watched, graph).stream_events(input, config, **options)  # type: ignore[misc]
        return with_verdict_of(streams, run_stream)

    def astream_events(self, input: Any, config: Any = None, **options: Any) -> Any:
        if options.get("version") == "v3":  # No stream of events, but an object around `astream`.
            graph, streams = _noting_streams(self, "astream")
            opening = super(_Watched, graph).astream_events(input, config, **options)  # type: ignore[misc]
            return _opened(opening, streams) if inspect.isawaitable(opening) else opening
        call = _call_of(self, input, config, options, is_stream=True)
        delivery = EventDelivery(config.get("run_id")) if wants_verdict(config) else Delivery()
        return AsyncStream(call, call.graph.astream_events(input, call.config, **options), delivery)

    def copy(self, update: dict[str, Any] | None = None) -> Any:
        original: Any = self
        return _watched(bare(original).copy(update), self._watch)

    def __culpable_specs__(self) -> Mapping[str, Spec]:
        return self._watch.specs

    def __culpable_monitor__(self) -> Monitor:
        return self._watch.monitor

    def __culpable_target__(self) -> Any:
        obstacle = self._watch.survey().obstacle
        if obstacle:
            return RefusedTarget(obstacle)

        from culpable_adapters.langgraph.replay import GraphTarget

        return GraphTarget(self, self._watch)
