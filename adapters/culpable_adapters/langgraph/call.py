"""One call of a watched graph: a run of its own, or a part of the run that is under way."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, closing
from typing import Any

from langgraph.errors import GraphBubbleUp

from culpable import Run, Verdict
from culpable._adapt import LiveRun, begin, current, position, start_of
from culpable_adapters.langchain.pauses import Ending, data_in, leaves_paused, may_resume
from culpable_adapters.langgraph.internals import compat, hooks, pregel
from culpable_adapters.langgraph.settings import WatchSettings
from culpable_adapters.langgraph.tracking.tasks import Task
from culpable_adapters.langgraph.tracking.tracker import RunTracker, join


class GraphCall:
    """One call of a watched graph. Call a method of `graph`, then `end` or `aend`.

    Only the first ending counts.
    """

    def __init__(
        self, watched: Any, settings: WatchSettings, input: Any, streams: bool = False
    ) -> None:
        if (here := current()) and here.recording.replay:
            from culpable_adapters.langgraph.replay import isolated

            watched = isolated(watched, here.recording)
        self._streams = streams
        self.graph = hooks.with_config_hook(watched, settings.kind, self._begin)
        self.verdict: Verdict | None = None
        self._settings = settings
        self._input = input
        self._live: LiveRun | None = None
        self._tracker: RunTracker | None = None

    def _begin(self, config: Any) -> None:
        settings = self._settings
        host: Task | None = hooks.host_in(config)
        if host is not None or current() is not None:
            node_specs = (
                settings.node_specs.within(host.context.node_specs) if host else settings.node_specs
            )
            hooks.hook_loop_of(config, functools.partial(join, node_specs, host=host))
            return
        thread, tags = config["configurable"].get("thread_id"), config.get("tags") or ()
        live = begin(
            settings.monitor, settings.name, data_in(self._input), thread=thread, tags=tags
        )
        self._live = live
        if not live.recording.off:
            hooks.hook_loop_of(config, functools.partial(self._on_loop, live))
        elif not self._streams:  # It would stay set for the reader.
            position.set(start_of(live.recording))  # Lapses when the run ends.

    def _on_loop(self, live: LiveRun, loop: pregel.Loop) -> None:
        try:
            self._tracker = RunTracker(loop, self._settings, live, self._input)
        except Exception as error:
            live.recording.add_fault("the graph", error)

    def is_waiting(self) -> bool:
        return self._tracker is not None and self._tracker.is_waiting()

    def end(self, error: BaseException | None = None) -> None:
        if ending := self._ending(error):
            self.verdict = ending.verdict()

    async def aend(self, error: BaseException | None = None) -> None:
        if ending := self._ending(error):
            self.verdict = await ending.averdict()

    def _ending(self, error: BaseException | None) -> Ending | None:
        live, tracker = self._live, self._tracker
        self._live = self._tracker = self.graph = None
        if live is None:
            return None
        is_refused = error is not None and tracker is not None and not tracker.has_started
        was_resume = is_refused and may_resume(self._input)
        if was_resume and (run := live.resume(self._settings.specs, required=False)):
            return Ending(live, run.output, error, True)
        if tracker is None:
            if error is None and not live.recording.off:
                live.recording.add_gap(compat.unsupported("the graph ran unseen"))
            return Ending(live, None, error, False)
        tracker.on_exit(error or GeneratorExit())  # If the reader is still here, so is the loop.
        is_passed_out = isinstance(error, GraphBubbleUp) and pregel.is_nested(tracker.context.loop)
        is_paused = tracker.is_paused and leaves_paused(error)
        return Ending(live, tracker.output, None if is_passed_out else error, is_paused)


class _EqualToBase(type):
    """A metaclass whose classes equal their builtin base, so `yaml.safe_dump` accepts them."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)


class State(dict[str, Any], metaclass=_EqualToBase):
    """A graph's result. The verdict is no key, so it is never saved, sent or compared."""

    verdict: Verdict
    run: Run

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return dict, (), None, None, iter(self.items())


class Items(list[Any], metaclass=_EqualToBase):
    """A graph's result where that is a list."""

    verdict: Verdict
    run: Run

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return list, (), None, iter(self)


def with_verdict(output: Any, verdict: Verdict | None) -> Any:
    """A graph's output with `verdict` and `run` attributes, if its type can take them."""
    kind = type(output)
    if verdict is None or not (kind is dict or kind is list or kind.__name__ == "GraphOutput"):
        return output
    output = State(output) if kind is dict else Items(output) if kind is list else output
    vars(output).update(verdict=verdict, run=verdict.run)
    return output


class _Stream:
    """The verdict and the run of a streamed call."""

    def __init__(self, call: GraphCall) -> None:
        self._call = call
        self._is_left = False

    @property
    def verdict(self) -> Verdict | None:
        """`None` until the stream has ended, been closed, or been left with `break`."""
        if self._is_left:
            self._call.end(GeneratorExit())
        return self._call.verdict

    @property
    def run(self) -> Run | None:
        verdict = self.verdict
        return verdict.run if verdict else None


class _Cursor:
    """One `for` loop over a stream. It is dropped when the loop is left."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        stream._is_left = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __del__(self) -> None:
        self._stream._is_left = True


class _SyncCursor(_Cursor):
    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._stream)


class _AsyncCursor(_Cursor):
    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    def __anext__(self) -> Any:
        return anext(self._stream)


class Stream(_Stream, Generator[Any, Any, None]):
    """What `stream` returns: LangGraph's chunks, and a verdict at their end."""

    def __init__(self, call: GraphCall, source: Any) -> None:
        super().__init__(call)
        self._chunks = _chunks(call, source)

    def __iter__(self) -> Any:
        return _SyncCursor(self)

    def send(self, value: Any) -> Any:
        self._is_left = False
        return self._chunks.send(value)

    def throw(self, *error: Any) -> Any:
        return self._chunks.throw(*error)

    def close(self) -> None:
        self._chunks.close()


class AsyncStream(_Stream, AsyncGenerator[Any, Any]):
    """What `astream` and `astream_events` return. See `Stream`."""

    def __init__(self, call: GraphCall, source: Any) -> None:
        super().__init__(call)
        self._chunks = _achunks(call, source)

    def __aiter__(self) -> Any:
        return _AsyncCursor(self)

    def __anext__(self) -> Any:
        return self.asend(None)

    def asend(self, value: Any) -> Any:
        self._is_left = False
        return self._chunks.asend(value)

    def athrow(self, *error: Any) -> Any:
        return self._chunks.athrow(*error)

    def aclose(self) -> Any:
        return self._chunks.aclose()


def _chunks(call: GraphCall, source: Any) -> Generator[Any, Any, None]:
    try:
        with closing(source):
            for chunk in source:
                if call.is_waiting():  # The reader may resume without reading on.
                    call.end()
                yield chunk
    except BaseException as error:
        call.end(error)
        raise
    call.end()


async def _achunks(call: GraphCall, source: Any) -> AsyncGenerator[Any, Any]:
    try:
        async with aclosing(source):
            async for chunk in source:
                if call.is_waiting():
                    await call.aend()
                yield chunk
    except BaseException as error:
        await call.aend(error)
        raise
    await call.aend()
