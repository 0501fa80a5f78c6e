"""A graph of the self-test, which is recorded as a watched one is and gets no verdict."""

from collections.abc import Iterator, Mapping
from typing import Any

from culpable import Monitor, Run, Step
from culpable._adapt import Recording
from culpable._adapt.specs import Spec
from culpable_adapters.langchain.root import data_in
from culpable_adapters.langgraph.discovery import Discovery
from culpable_adapters.langgraph.nodes import NodeSpecs
from culpable_adapters.langgraph.settings import Survey, WatchSettings
from culpable_adapters.langgraph.tracked_call import TrackedCall


class Difference(Exception):
    """A probe saw something other than what it should."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Difference(otherwise)


class _QuietRun:
    """Stands in for a `LiveRun`, so that nothing is judged, logged or stored."""

    def __init__(self, input: Any, earlier: Run | None) -> None:
        self.recording = Recording("self-test", data_in(input))
        self._earlier = earlier

    def resume(self, specs: Mapping[str, Spec], *, required: bool = True) -> Run | None:
        if self._earlier:
            self.recording.resume(self._earlier, specs)
        return self._earlier


class _QuietCall(TrackedCall):
    earlier: Run | None = None

    def _begin_run(self, thread: object, tags: Any, metadata: Any) -> Any:
        return _QuietRun(self._input, self.earlier)

    def run(self, error: BaseException | None = None) -> Run:
        ending = self._ending(error)
        if ending is None:
            raise Difference("the call went unseen") from error
        error = None if ending.is_paused else ending.error
        run = ending.live.recording.finish(ending.output, error, ending.is_paused)
        for check in run.checks:
            require(check.method != "recording", check.reason)
        return run


class Trial:
    """The calls of one graph on one thread."""

    def __init__(self, graph: Any) -> None:
        node_specs = NodeSpecs({})
        self.agents = tuple(Discovery(graph, node_specs).agents)
        for name in graph.nodes:
            found = node_specs.node(graph, name).definition
            require(not found or found.is_subgraph or found.functions, "a node's code was missed")
        self._graph = graph
        self._settings = WatchSettings(
            kind=type(graph),
            name="self-test",
            monitor=Monitor(judge="", record="", strict=False, enabled=True),
            output=None,
            node_specs=node_specs,
            survey=lambda: Survey({}, self.agents),
        )
        self._paused: Run | None = None
        self.config: dict[str, Any] = {
            "run_name": "culpable self-test",
            "configurable": {"thread_id": "self-test"},
        }

    async def run(self, input: Any, way: str = "invoke") -> Run:
        """The record of one call, also if it raised. `way` is the name of the graph's method."""
        call = _QuietCall(self._graph, self._settings, input, self.config)
        call.earlier = self._paused
        was_waiting = False
        try:
            result = getattr(call.graph, way)(input, self.config)
            if way == "ainvoke":
                await result
            elif way == "stream":
                was_waiting = [call.is_waiting() for _ in result][-1]
            elif way == "astream_events":
                _ = [event async for event in result]
        except Exception as error:
            return call.run(error)
        run = call.run()
        self._paused = run if run.ending == "paused" else None
        require(way != "stream" or was_waiting == bool(self._paused), "a pause was mistaken")
        return run


def expect(run: Run, lines: str, output: object = None) -> None:
    """Raises a `Difference` unless `lines` describe the run. Their order is of no account."""
    require(run.error is None or "error" in lines, f"it raised {run.error}")
    seen, wanted = sorted(_lines_of(run)), sorted(filter(None, map(str.strip, lines.splitlines())))
    odd = next((line for line in (*seen, *wanted) if seen.count(line) != wanted.count(line)), "")
    require(not odd, f"{'saw' if odd in seen else 'missed'} {odd!r}")
    require(output is None or run.output == output, f"its output was {run.output!r}")


def _lines_of(run: Run) -> Iterator[str]:
    yield from (_line_of(step, run) for step in run.steps)
    for check in run.checks:
        yield f"{check.category} by {None if check.step is None else run.steps[check.step].agent}"
    if run.error:
        yield "error"


def _line_of(step: Step, run: Run) -> str:
    facts = {
        "in": [] if step.parent is None else [run.steps[step.parent].agent],
        "after": [run.steps[index].agent for index in step.after],
        "writes": set(step.writes or ()) - set(step.appends),
        "appends": step.appends,
        "goto": step.goto,
    }
    words = (f"{name}={','.join(sorted(values))}" for name, values in facts.items() if values)
    return " ".join([step.agent, *words, *[step.ending] * (step.ending != "returned")])
