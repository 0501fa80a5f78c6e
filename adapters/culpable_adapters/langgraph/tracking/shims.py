"""The runnables that a task runs in place of the user's. They add no event and change no value."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, TypeAlias, cast

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import Runnable
from langgraph.constants import END

from culpable._adapt import position
from culpable._adapt.guards import Guard, RepeatedAction, guarded_specs
from culpable_adapters.langchain.unreported import hear_every_tool
from culpable_adapters.langgraph.internals import hooks, prebuilt, pregel
from culpable_adapters.langgraph.nodes import StepDefinition
from culpable_adapters.langgraph.tracking.context import GRAPH_PART
from culpable_adapters.langgraph.tracking.handler import StepHandler
from culpable_adapters.langgraph.tracking.retries import NodeTries, hold_back_streams
from culpable_adapters.langgraph.tracking.silent_failures import SilentFailures
from culpable_adapters.langgraph.tracking.tasks import Attempt, CallTask, Task

_NOTHING: Any = object()
_Run: TypeAlias = Callable[[Any], Any]
"""Runs a step on a state."""


def install_shims(
    task: Task, failures: SilentFailures, join: Callable[[pregel.Loop, Task], None]
) -> None:
    """Puts shims around a task's node and routers.

    `join` is called with the run loop of each graph that runs within the task, and the task.
    """
    node = task.node
    if guarded_specs:
        hear_every_tool(task.recording, task.context.node_specs.given)
    parts = _shims_of_node(task, node.definition) if node.definition else []
    writers = node.writers
    if node.routers:
        writers = list(writers)
        for place, router in node.routers.items():
            writers[place] = BranchShim(task, router, writers[place], failures)
    if parts or node.routers:
        pregel.run_instead(task.raw, parts, writers)
        hooks.hook_loops_in(task.raw, join, task)
        task.is_shimmed = True


def _shims_of_node(task: Task, definition: StepDefinition) -> list[Any]:
    """Returns a shim for each link of a node's chain, or one for all if it may be held back."""
    runnables, kind = task.node.parts, NodeShim
    if task.needs_guard(definition):
        runnables, kind = [definition.runnable], GuardedShim
    if task.recording.replay:
        from culpable_adapters.langgraph.replay import copy_for_replay

        runnables = [copy_for_replay(definition.runnable, task.context.graph, task.position_inside)]
    if guarded_specs:
        runnables = [prebuilt.with_quiet_blocks(each) for each in runnables]
    shims = []
    for runnable in runnables:
        shims.append(kind(task, definition, runnable))
    shims[0].is_first = shims[-1].is_last = True
    return shims


class _Shim(Runnable[Any, Any]):
    """A runnable that records the one that it wraps as a step."""

    def __init__(self, task: Task, definition: StepDefinition, runnable: Any) -> None:
        self.task, self.definition, self.runnable = task, definition, runnable

    def _begin(self, state: Any, run: _Run) -> tuple[Attempt | None, Any]:
        """Opens a step. Returns it, and what to call with the state that it is lent."""
        task, attempt = self.task, None
        try:
            attempt = task.open(self.definition, state)
            if task.recording.replay:
                run, state = _with_overrides(task, attempt, run, state)
            task.check_and_lend(attempt, state)
        except Exception as error:
            task.recording.add_fault(GRAPH_PART, error)
        return attempt, run

    def _attach_calls(self, config: Any) -> None:
        # The manager is this runnable's own, so only the calls made within it pay.
        manager, handler = config.get("callbacks"), self.task.context.node_specs.handler
        calls_nothing = not self.definition.needs_state  # It is a stock router.
        if self.definition.is_subgraph or calls_nothing:
            return
        if not isinstance(manager, BaseCallbackManager):
            return
        manager.handlers = _led_by(handler, manager.handlers)
        manager.inheritable_handlers = _led_by(handler, manager.inheritable_handlers)


def _led_by(ours: Any, handlers: list[Any]) -> list[Any]:
    """Returns the application's handlers after ours, which replaces that of an outer graph."""
    if not handlers:
        return [ours]
    return [ours, *(each for each in handlers if type(each) is not StepHandler)]


def _with_overrides(task: Task, attempt: Attempt, run: _Run, state: Any) -> tuple[_Run, Any]:
    from culpable_adapters.langgraph.replay import ReplayedTask, overrides_for

    def real(*args: Any, **kwargs: Any) -> Any:
        return run(task.state_of(args, kwargs))

    def set_goto(to: str) -> None:
        if task.attempt:
            task.attempt.step.set(goto=(to,))

    def run_instead(runnable: Runnable[Any, Any], state: Any) -> Any:
        attempt.is_lent, attempt.lent = False, state  # So it counts as reading every key.
        return _calling(runnable.ainvoke if is_awaited else runnable.invoke, config, options, state)

    context, is_call = task.context, isinstance(task, CallTask)
    method, config, options = cast("functools.partial[Any]", run).args
    is_awaited = inspect.iscoroutinefunction(method)
    replayed = ReplayedTask(
        context.loop,
        task.raw,
        task.node,
        is_call,
        context.is_hosted,
        set_goto,
        run_instead,
        is_awaited,
    )
    vars(real)["culpable_overrides"] = functools.partial(
        overrides_for, replayed, attempt.definition
    )
    function, args, kwargs = attempt.step.steer((real, *task.arguments_of(state)))
    if function is real:
        return run, task.state_of(args, kwargs)
    attempt.state = state
    return lambda _: function(*args, **kwargs), state


class NodeShim(_Shim):
    """The shim around a node's runnable or, where that is a chain, around one link of it."""

    is_first = is_last = False

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        self._attach_calls(config)
        attempt = self.task.attempt
        run: _Run = functools.partial(_calling, self.runnable.invoke, config, kwargs)
        if self.is_first:
            attempt, run = self._begin(input, run)
        if attempt is None:
            return run(input)
        token = position.set(attempt.enter())
        try:
            output = run(attempt.lent if self.is_first else input)
        except BaseException as error:
            self._fail(attempt, error)
            raise
        finally:
            position.reset(token)
        return self._end(attempt, output)

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        self._attach_calls(config)
        attempt = self.task.attempt
        run: _Run = functools.partial(_calling, self.runnable.ainvoke, config, kwargs)
        if self.is_first:
            attempt, run = self._begin(input, run)
        if attempt is None:
            return await run(input)
        outer = position.get()
        position.set(attempt.enter())
        try:
            output = await _awaited(run(attempt.lent if self.is_first else input))
        except BaseException as error:
            self._fail(attempt, error)
            if not isinstance(error, GeneratorExit):  # That comes in the collector's context.
                position.set(outer)
            raise
        position.set(outer)
        return self._end(attempt, output)

    def astream(self, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
        if self.task.recording.replay:
            return super().astream(input, config, **kwargs)
        self._attach_calls(config)
        if self.is_last:
            return self._streamed(input, lambda lent: self.runnable.astream(lent, config, **kwargs))
        return self.runnable.astream(input, config, **kwargs)  # type: ignore[no-any-return]

    def atransform(self, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
        self._attach_calls(config)
        chunks: AsyncIterator[Any] = self.runnable.atransform(input, config, **kwargs)
        return self._streamed(self.task.input, lambda _: chunks) if self.is_last else chunks

    async def _streamed(self, state: Any, run: _Run) -> AsyncIterator[Any]:
        """The chunks of the last link, recorded as the step of the whole chain.

        That link is the first to be asked for a chunk.
        """
        attempt, _ = self._begin(state, run)
        if attempt is not None:
            position.set(attempt.enter())  # In a context that lasts only as long as the task.
        whole = _NOTHING
        try:
            async with aclosing(run(attempt.lent if attempt else state)) as chunks:
                async for chunk in chunks:
                    chunk = attempt.state if attempt and chunk is attempt.lent else chunk
                    whole = _added(whole, chunk)
                    if attempt and chunk is attempt.state:
                        attempt.take_back(None)
                    yield chunk
        except BaseException as error:
            if attempt is not None:
                self._fail(attempt, error)
            raise
        if attempt is not None:
            self._end(attempt, None if whole is _NOTHING else whole)

    def _fail(self, attempt: Attempt, error: BaseException) -> None:
        self.task.leave()
        attempt.fail(error, self.task.context.channels or None)
        if attempt.step.record.ending == "paused":
            self.task.context.has_paused_task = True

    def _end(self, attempt: Attempt, output: Any) -> Any:
        if self.is_last:
            output = attempt.take_back(output)
            self.task.leave()
            attempt.close(output)
        return output


class GuardedShim(NodeShim):
    """The shim around a whole node that may be blocked, stopped at a check, or tried again."""

    astream = Runnable.astream
    atransform = Runnable.atransform
    _tries: NodeTries | None = None
    _turned_down: tuple[Attempt, Any] | None = None
    """The try before this one, and its output."""

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        self._attach_calls(config)
        self._tries = self._turned_down = None
        while True:
            attempt, run = self._next_try(self.runnable.invoke, input, config, kwargs)
            try:
                with self._inside(attempt):
                    attempt.step.admit()
                    output = run(attempt.lent)
            except RepeatedAction as repeat:
                return self._instead_of(repeat, attempt)
            output = self._end(attempt, self._cleaned(output))
            if not self._is_tried_again(attempt, output):
                return output

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        self._attach_calls(config)
        self._tries = self._turned_down = None
        while True:
            attempt, run = self._next_try(self.runnable.ainvoke, input, config, kwargs)
            attempt.step.is_awaited = True
            try:
                with self._inside(attempt):
                    await attempt.step.aadmit()
                    output = await _awaited(run(attempt.lent))
            except RepeatedAction as repeat:
                return self._instead_of(repeat, attempt)
            output = self._end(attempt, self._cleaned(output))
            await attempt.step.acheck_output()
            if not self._is_tried_again(attempt, output):
                return output

    def _next_try(self, method: Any, input: Any, config: Any, kwargs: Any) -> tuple[Attempt, _Run]:
        if self._tries:
            input, kwargs = self._tries.state, kwargs | self._tries.options
        attempt, run = self._begin(input, functools.partial(_calling, method, config, kwargs))
        if attempt is None:
            raise RuntimeError(f"a fault in culpable left {self.definition.spec.name} unguarded")
        step = attempt.step
        if step.guard and step.spec.retries:
            if self._tries is None:
                is_call = isinstance(self.task, CallTask)
                self._tries = NodeTries(self.definition, step.spec.retries, input, is_call)
                hold_back_streams(config)
            step.guard.as_try_of(self._tries.tries)
        return attempt, run

    @contextmanager
    def _inside(self, attempt: Attempt) -> Iterator[None]:
        outer = position.get()
        position.set(attempt.enter())
        try:
            yield
        except BaseException as error:
            if isinstance(error, RepeatedAction) and self._turned_down:
                attempt.step.stop("refused")
            self._fail(attempt, error)
            if not isinstance(error, GeneratorExit):  # That comes in the collector's context.
                position.set(outer)
            raise
        position.set(outer)

    def _cleaned(self, output: Any) -> Any:
        return self._tries.cleaned(output) if self._tries else output

    def _is_tried_again(self, attempt: Attempt, output: Any) -> bool:
        guard = attempt.step.guard
        if not (guard and self._tries and guard.wants_another_try()):
            return False
        self._tries.prepare_next(output)
        self._turned_down = attempt, output
        return True

    def _instead_of(self, repeat: RepeatedAction, attempt: Attempt) -> Any:
        """Returns what stands in where this node, or a step in it, would repeat an action."""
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


def _calling(method: Callable[..., Any], config: Any, options: dict[str, Any], state: Any) -> Any:
    return method(state, config, **options)


def _added(whole: Any, chunk: Any) -> Any:
    """A stream's chunks so far plus one more, joined as LangChain joins them."""
    if whole is _NOTHING:
        return chunk
    try:
        return whole + chunk
    except TypeError:
        return chunk


async def _awaited(value: Any) -> Any:
    while inspect.iscoroutine(value):
        value = await value
    return value


class BranchShim(_Shim):
    """The shim around a conditional edge, which reads the state and follows the router's answer."""

    def __init__(
        self, task: Task, definition: StepDefinition, runnable: Any, failures: SilentFailures
    ) -> None:
        self.task, self.definition, self.runnable = task, definition, runnable
        self._failures = failures

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        path, writer = self._with_shim()
        try:
            return writer.invoke(input, config, **kwargs)
        except Exception as error:
            self._report_unfollowed(path, error)
            raise

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        path, writer = self._with_shim()
        try:
            return await writer.ainvoke(input, config, **kwargs)
        except Exception as error:
            self._report_unfollowed(path, error)
            raise

    def _with_shim(self) -> tuple["_RouterShim | None", Any]:
        """The shim around the routing function, and a writer that calls it."""
        try:
            branch = pregel.branch_in(self.runnable)
            if branch.ends and self.task.recording.replay:  # A repair names a node, not a label.
                nodes = {name: name for name in (*self.task.context.graph.nodes, END)}
                branch = pregel.with_ends(branch, nodes | branch.ends)
            path = _RouterShim(self.task, self.definition, branch)
            return path, pregel.with_path(self.runnable, branch, path)
        except Exception as error:
            self.task.recording.add_fault(GRAPH_PART, error)
            return None, self.runnable

    def _report_unfollowed(self, path: "_RouterShim | None", error: Exception) -> None:
        if path and path.decided:
            self._failures.report_unfollowed(path.decided, path.runnable.ends, error)


class _RouterShim(_Shim):
    """The shim around the routing function of a conditional edge."""

    decided: Attempt | None = None

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        self._attach_calls(config)
        run: _Run = functools.partial(_calling, self.runnable.path.invoke, config, kwargs)
        attempt, run = self._begin(input, run)
        if attempt is None:
            return run(input)
        token = position.set(attempt.enter())
        try:
            answer = run(attempt.lent)
        except BaseException as error:
            attempt.fail(error, self.task.context.channels or None)
            raise
        finally:
            position.reset(token)
        return self._end(attempt, answer)

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        self._attach_calls(config)
        run: _Run = functools.partial(_calling, self.runnable.path.ainvoke, config, kwargs)
        attempt, run = self._begin(input, run)
        if attempt is None:
            return await run(input)
        attempt.step.is_awaited = True
        outer = position.get()
        position.set(attempt.enter())
        try:
            answer = await _awaited(run(attempt.lent))
        except BaseException as error:
            attempt.fail(error, self.task.context.channels or None)
            if not isinstance(error, GeneratorExit):
                position.set(outer)
            raise
        position.set(outer)
        answer = self._end(attempt, answer)
        if attempt.step.guard:
            await attempt.step.acheck_output()
        return answer

    def _end(self, attempt: Attempt, answer: Any) -> Any:
        answer = attempt.take_back(answer)
        attempt.close_router(answer, self.runnable.ends)
        self.decided = attempt
        return answer
