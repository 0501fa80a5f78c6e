"""The application that a replay runs: a pipeline function, or a framework's graph."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, Protocol

from culpable._model import Run, Step
from culpable._model.frameworks import is_runnable
from culpable._recording.callee import describe, name_of
from culpable._recording.recording import Recording
from culpable._recording.step import standing_at, start_of
from culpable._replay.differences import joined
from culpable._replay.overrides import is_generator
from culpable._replay.rebuild import Unusable, arguments_for
from culpable._replay.steering import note_stand_in


class ReplayTarget(Protocol):
    """An application that can be replayed. A framework's gives one from `__culpable_target__`."""

    is_async: bool
    is_stream: bool
    """Its result is the list of the chunks that it yielded."""
    replayable: bool | None
    """What the application's own monitor declares, if it has one."""
    agents: Sequence[str]
    """The names of its agents, as far as they are known without running it."""

    def play(self, run: Run, recording: Recording) -> Any:
        """Run the application on `run.input`. Return its output, or an awaitable of that."""

    def check_route(self, step: Step, to: str) -> None:
        """Raise `ValueError` if it is known that there is no such place to go."""


class FunctionTarget:
    """The target of a pipeline of plain functions."""

    replayable: bool | None = None
    agents: Sequence[str] = ()

    def __init__(self, pipeline: Callable[..., Any]) -> None:
        self._pipeline = pipeline
        self.name = name_of(pipeline)
        _, signature, _ = describe(pipeline)
        self.takes_one_input = signature.lone is not None
        self.is_async = inspect.iscoroutinefunction(pipeline)
        self.is_stream = is_generator(pipeline)

    def play(self, run: Run, recording: Recording) -> Any:
        try:
            args, kwargs = arguments_for(self._pipeline, run.input)
        except Unusable as error:
            raise Unusable(f"{error}; pass a function that supplies it") from None
        lost = _lost_types(run, (*args, *kwargs.values()))
        if lost:
            note_stand_in(
                recording,
                f"an argument was a {lost[0]}, and is on record only as JSON; "
                "annotate the parameter, so that it can be built again",
            )
        with standing_at(start_of(recording)):
            output = self._pipeline(*args, **kwargs)
            if self.is_stream and isinstance(output, Iterator):
                return _as_recorded(list(output), run)
        if self.is_stream and isinstance(output, AsyncIterator):
            return _awaited(_drained(output, run), recording)
        return _awaited(output, recording) if inspect.isawaitable(output) else output

    def check_route(self, step: Step, to: str) -> None:
        """Accept any route, since a plain function declares none."""


def owner_of(replay: object) -> object:
    """Return the graph behind `app.invoke` or `app.ainvoke`, and anything else as it is."""
    return replay.__self__ if inspect.ismethod(replay) else replay


def target_of(replay: object) -> ReplayTarget:
    """Return the target for a watched graph or a function. Raise `TypeError` for all else."""
    owner = owner_of(replay)
    find = getattr(type(owner), "__culpable_target__", None)
    if find:
        target: ReplayTarget = find(owner)
        if owner is not replay:  # `app.invoke` or `app.ainvoke`, which says how to run it.
            target.is_async = inspect.iscoroutinefunction(replay)
        return target
    if is_runnable(replay) or not callable(replay):
        hint = " Pass the graph that watch() returned." if is_runnable(replay) else ""
        raise TypeError(
            "replay takes a watched graph or the pipeline function, "
            f"not a {type(replay).__name__}.{hint}"
        )
    return FunctionTarget(replay)


def _lost_types(run: Run, arguments: tuple[object, ...]) -> list[str]:
    """Return the classes that the recorded call had among its arguments, and this one has not."""
    recorded = run.context.get("argument_types", ()) if isinstance(run.context, dict) else ()
    given = {type(argument).__name__ for argument in arguments}
    return [name for name in recorded if name not in given]


def _as_recorded(chunks: list[Any], run: Run) -> Any:
    """Return a stream's chunks, as one text if the application had joined them for its run."""
    return joined(chunks) if isinstance(run.output, str) else chunks


async def _drained(stream: AsyncIterator[Any], run: Run) -> Any:
    return _as_recorded([chunk async for chunk in stream], run)


async def _awaited(output: Awaitable[Any], recording: Recording) -> Any:
    with standing_at(start_of(recording)):
        return await output
