"""The runnables that a task runs in place of the user's. They add no event and change no value."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, TypeAlias, cast

from langchain_core.runnables import Runnable
from langgraph.constants import END

from culpable._adapt import Guard, RepeatedAction
from culpable_adapters.langgraph.internals import hooks, prebuilt, pregel
from culpable_adapters.langgraph.nodes import StepDefinition
from culpable_adapters.langgraph.tracking.context import GRAPH_PART
from culpable_adapters.langgraph.tracking.errors import blame_unfollowed
from culpable_adapters.langgraph.tracking.handler import attach, hold_back_streams
from culpable_adapters.langgraph.tracking.retries import NodeTries
from culpable_adapters.langgraph.tracking.tasks import Attempt, Task

_NOTHING: Any = object()
_Method: TypeAlias = Callable[..., Any]
"""A runnable's `invoke` or `ainvoke`, or what a replay calls in its place."""


def install_shims(task: Task, join: Callable[[pregel.Loop, Task], None]) -> None:
    """Put shims around a task's node and routers.

    `join` is called with the run loop of each graph that runs within the task, and the task.
    """
    node = task.node
    parts = _shims_of_node(task, node.definition) if node.definition else []
    writers = node.writers
    if node.routers:
        writers = list(writers)
        for place, router in node.routers.items():
            writers[place] = _BranchShim(task, router, writers[place])
    if parts or node.routers:
        pregel.run_instead(task.raw, parts, writers)
        hooks.hook_loops_in(task.raw, join, task)
        task.is_shimmed = True


def _shims_of_node(task: Task, definition: StepDefinition) -> list[Any]:
    """A shim for each link of a node's chain, or one for all if the node may be held back."""
    runnables, kind = task.node.parts, _NodeShim
    if task.needs_guard(definition):
        runnables, kind = [definition.runnable], _GuardedShim
    if task.recording.replay:
        from culpable_adapters.langgraph.replay import copy_for_replay

        runnables = [copy_for_replay(definition.runnable, task.context.graph, task.position_inside)]
    shims = []
    for runnable in runnables:
        if task.context.may_block:
            runnable = prebuilt.with_quiet_blocks(runnable)
        shims.append(kind(task, definition, runnable))
    shims[0].is_first = shims[-1].is_last = True
    return shims


class _StepShim(Runnable[Any, Any]):
    """A runnable that records the one that it wraps as a step."""

    is_first = True
    """It opens the step. In a chain, only the shim of the first link does."""

    def __init__(self, task: Task, definition: StepDefinition, runnable: Any) -> None:
        self.task, self.definition, self.runnable = task, definition, runnable

    def invoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        attempt, method = self._begin(self.runnable.invoke, input, config, options)
        if attempt is None:
            return method(input, config, **options)
        with attempt:
            output = method(attempt.lent if self.is_first else input, config, **options)
        return self._end(attempt, output)

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        attempt, method = self._begin(self.runnable.ainvoke, input, config, options)
        if attempt is None:
            return await method(input, config, **options)
        attempt.step.is_awaited = True
        with attempt:
            output = method(attempt.lent if self.is_first else input, config, **options)
            output = await _awaited(output)
        output = self._end(attempt, output)
        if attempt.step.guard:
            await attempt.step.acheck_output()
        return output

    def _begin(
        self, method: _Method, state: Any, config: Any, options: dict[str, Any]
    ) -> tuple[Attempt | None, _Method]:
        """Return the attempt, which is `None` after a fault, and what to call for `method`."""
        self._attach_handler(config)
        task, attempt = self.task, None
        if not self.is_first:
            return task.attempt, method
        try:
            attempt = task.open(self.definition, state)
            if task.recording.replay:
                method = _steered(task, attempt, method, config, options)
            task.check_and_lend(attempt)
        except Exception as error:
            self._note_fault(attempt, error)
        return attempt, method

    def _note_fault(self, attempt: Attempt | None, error: Exception) -> None:
        if attempt is None:
            self.task.context.add_fault_or_stop(error)
        else:
            self.task.recording.add_fault(GRAPH_PART, error)

    def _end(self, attempt: Attempt, output: Any) -> Any:
        """End the attempt, and return what LangGraph is to get of its output."""
        raise NotImplementedError

    def _attach_handler(self, config: Any) -> None:
        """Have the model and tool calls within the step recorded."""
        is_stock_router = not self.definition.needs_state
        if not (self.definition.is_subgraph or is_stock_router):
            attach(self.task.context.node_specs.handler, config)


async def _awaited(value: Any) -> Any:
    while inspect.iscoroutine(value):
        value = await value
    return value


def _steered(
    task: Task, attempt: Attempt, method: _Method, config: Any, options: dict[str, Any]
) -> _Method:
    """Return what a replay calls for `method`. It may also change the attempt's state."""
    from culpable_adapters.langgraph.replay import ReplayedTask, overrides_for

    is_awaited = inspect.iscoroutinefunction(method)

    def state_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return (args, kwargs) if task.is_call else args[0]

    def real(*args: Any, **kwargs: Any) -> Any:
        return method(state_of(args, kwargs), config, **options)

    def set_goto(to: str) -> None:
        if task.attempt:
            task.attempt.step.set(goto=(to,))

    def run_instead(runnable: Runnable[Any, Any], state: Any) -> Any:
        attempt.read_whole()
        return (runnable.ainvoke if is_awaited else runnable.invoke)(state, config, **options)

    replayed = ReplayedTask(
        task.context.loop,
        task.raw,
        task.node,
        task.is_call,
        task.context.is_hosted,
        set_goto,
        run_instead,
        is_awaited,
    )
    vars(real)["culpable_overrides"] = functools.partial(
        overrides_for, replayed, attempt.definition
    )
    args: tuple[Any, ...] = (attempt.state,)
    kwargs: dict[str, Any] = {}
    if task.is_call:
        args, kwargs = attempt.state
    function, args, kwargs = attempt.step.steer((real, args, kwargs))
    if function is real:
        attempt.state = state_of(args, kwargs)
        return method
    return lambda *_, **__: function(*args, **kwargs)


class _NodeShim(_StepShim):
    """The shim around a node's runnable or, where that is a chain, around one link of it."""

    is_first = is_last = False

    def _end(self, attempt: Attempt, output: Any) -> Any:
        if self.is_last:
            output = attempt.take_back(output)
            attempt.close(output)
        return output

    def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        if self.task.recording.replay:
            return super().astream(input, config, **options)
        self._attach_handler(config)
        if self.is_last:
            return self._streamed(
                input, lambda lent: self.runnable.astream(lent, config, **options)
            )
        return self.runnable.astream(input, config, **options)  # type: ignore[no-any-return]

    def atransform(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        self._attach_handler(config)
        chunks: AsyncIterator[Any] = self.runnable.atransform(input, config, **options)
        if self.is_last:
            return self._streamed(self.task.input, lambda _: chunks)
        return chunks

    async def _streamed(self, state: Any, stream: Callable[[Any], Any]) -> AsyncIterator[Any]:
        """The chunks of the last link, recorded as the step of the whole chain.

        That link is the first to be asked for a chunk.
        """
        attempt = None
        try:
            attempt = self.task.open(self.definition, state)
            self.task.check_and_lend(attempt)
        except Exception as error:
            self._note_fault(attempt, error)
        if attempt is None:
            async with aclosing(stream(state)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return

        attempt.enter()  # In a context that lasts only as long as the task.
        whole = _NOTHING
        try:
            async with aclosing(stream(attempt.lent)) as chunks:
                async for chunk in chunks:
                    if chunk is attempt.lent or chunk is attempt.state:
                        chunk = attempt.take_back(chunk)
                    whole = _added(whole, chunk)
                    yield chunk
        except BaseException as error:
            attempt.fail(error)
            raise
        self._end(attempt, None if whole is _NOTHING else whole)


def _added(whole: Any, chunk: Any) -> Any:
    """A stream's chunks so far plus one more, joined as LangChain joins them."""
    if whole is _NOTHING:
        return chunk
    try:
        return whole + chunk
    except TypeError:
        return chunk


class _GuardedShim(_NodeShim):
    """The shim around a whole node that may be blocked, stopped at a check, or tried again."""

    astream = Runnable.astream
    atransform = Runnable.atransform
    _tries: NodeTries | None = None
    _turned_down: tuple[Attempt, Any] | None = None
    """The try before this one, and its output."""

    def invoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        self._tries = self._turned_down = None
        while True:
            attempt, run = self._next_try(self.runnable.invoke, input, config, options)
            try:
                with self._inside(attempt):
                    attempt.step.admit()
                    output = run()
            except RepeatedAction as repeat:
                return self._instead_of(repeat, attempt)
            output = self._end(attempt, output)
            if not self._is_tried_again(attempt, output):
                return output

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        self._tries = self._turned_down = None
        while True:
            attempt, run = self._next_try(self.runnable.ainvoke, input, config, options)
            attempt.step.is_awaited = True
            try:
                with self._inside(attempt):
                    await attempt.step.aadmit()
                    output = await _awaited(run())
            except RepeatedAction as repeat:
                return self._instead_of(repeat, attempt)
            output = self._end(attempt, output)
            await attempt.step.acheck_output()
            if not self._is_tried_again(attempt, output):
                return output

    def _next_try(
        self, method: _Method, state: Any, config: Any, options: dict[str, Any]
    ) -> tuple[Attempt, Callable[[], Any]]:
        """Return a new attempt, and what runs it."""
        if self._tries:
            state, options = self._tries.state, options | self._tries.options
        attempt, method = self._begin(method, state, config, options)
        if attempt is None:
            raise RuntimeError(f"a fault in culpable left {self.definition.spec.name} unguarded")
        guard, retries = attempt.step.guard, attempt.step.spec.retries
        if guard and retries:
            if self._tries is None:
                self._tries = NodeTries(self.definition, retries, state, self.task.is_call)
                hold_back_streams(config)
            guard.as_try_of(self._tries.tries)
        return attempt, functools.partial(method, attempt.lent, config, **options)

    @contextmanager
    def _inside(self, attempt: Attempt) -> Iterator[None]:
        with attempt:
            try:
                yield
            except RepeatedAction:
                if self._turned_down:
                    attempt.step.stop("refused")
                raise

    def _end(self, attempt: Attempt, output: Any) -> Any:
        if self._tries:
            output = self._tries.cleaned(output)
        return super()._end(attempt, output)

    def _is_tried_again(self, attempt: Attempt, output: Any) -> bool:
        guard = attempt.step.guard
        if not (guard and self._tries and guard.wants_another_try()):
            return False
        self._tries.prepare_next(output)
        self._turned_down = attempt, output
        return True

    def _instead_of(self, repeat: RepeatedAction, attempt: Attempt) -> Any:
        """Return what stands in where this node, or a step in it, would repeat an action."""
        if self._turned_down:
            earlier, output = self._turned_down
            self.task.attempt = earlier
            if attempt in self.task.attempts:
                self.task.attempts.remove(attempt)
            cast("Guard", earlier.step.guard).raise_if_strict()
            return output
        if repeat.earlier and attempt.step.record.ending == "refused":
            return repeat.earlier[0]
        raise repeat


class _RouterShim(_StepShim):
    """The shim around the routing function of a conditional edge."""

    ends: dict[Any, str] | None = None
    """The edge's path map."""
    decided: Attempt | None = None

    def _end(self, attempt: Attempt, output: Any) -> Any:
        output = attempt.take_back(output)
        attempt.close_router(output, self.ends)
        self.decided = attempt
        return output


class _BranchShim(Runnable[Any, Any]):
    """The shim around a conditional edge, which reads the state and follows the router's answer."""

    _router: _RouterShim | None = None

    def __init__(self, task: Task, definition: StepDefinition, writer: Any) -> None:
        self.task, self.definition, self.runnable = task, definition, writer

    def invoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        try:
            return self._shimmed_writer().invoke(input, config, **options)
        except Exception as error:
            self._blame_router(error)
            raise

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> Any:
        try:
            return await self._shimmed_writer().ainvoke(input, config, **options)
        except Exception as error:
            self._blame_router(error)
            raise

    def _shimmed_writer(self) -> Any:
        """A copy of the edge's writer that calls a new shim around the routing function."""
        self._router = None
        try:
            branch = pregel.branch_in(self.runnable)
            if branch.ends and self.task.recording.replay:  # A repair names a node, not a label.
                nodes = {name: name for name in (*self.task.context.graph.nodes, END)}
                branch = pregel.with_ends(branch, nodes | branch.ends)
            self._router = _RouterShim(self.task, self.definition, branch.path)
            self._router.ends = branch.ends
            return pregel.with_path(self.runnable, branch, self._router)
        except Exception as error:
            self.task.context.add_fault_or_stop(error)
            return self.runnable

    def _blame_router(self, error: Exception) -> None:
        if self._router and self._router.decided:
            blame_unfollowed(self._router.decided, self._router.ends, error)
