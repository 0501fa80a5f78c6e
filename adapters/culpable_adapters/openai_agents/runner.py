"""`Runner`: the SDK's own, with a verdict on each result."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import agents as sdk
from agents.lifecycle import RunHooksBase

from culpable import Monitor, Run, Verdict
from culpable._adapt import LiveRun, Position, agents_of, attach, begin, current, position, start_of
from culpable._adapt.specs import Spec, specs_of
from culpable_adapters._guards import refuse_guards_of
from culpable_adapters._specs import Specs
from culpable_adapters.openai_agents.agent_tools import refuse_unheard_guards
from culpable_adapters.openai_agents.hooks import Hooks, hearing_tool_errors, setting
from culpable_adapters.openai_agents.stand_ins import call_context, for_replay
from culpable_adapters.openai_agents.steps import Steps, watching
from culpable_adapters.openai_agents.tool_errors import violation_in

if TYPE_CHECKING:

    class _Result(sdk.RunResult):
        verdict: Verdict | None
        run: Run | None

    class _StreamedResult(sdk.RunResultStreaming):
        verdict: Verdict | None
        run: Run | None


_Input: TypeAlias = "str | list[sdk.TResponseInputItem] | sdk.RunState[Any]"
_concluding: set["asyncio.Task[None]"] = set()  # A loop holds its tasks weakly.


class Runner:
    """Stands in for `agents.Runner`. Its results are the SDK's, with `verdict` and `run` added.

    Inside a run it adds its steps to that, and a result has no verdict of its own.

    Args:
        monitor: Gives the verdicts. The default has no judge.
        agents: Specs by the name of an agent, a tool, a guardrail or a handoff's tool.

    Example:
        runner = Runner(Monitor(), agents={"refund": agent(effects=True)})
        result = await runner.run(billing, "My order never came.")
        print(result.verdict)

    Steps:
        An agent's step lasts until it finishes or hands off, and its model calls, tools and
        handoffs are its children. Its input is the conversation as it first saw it, and its
        `returns` applies to its final output. To check what a handoff carries, give `accepts` to
        the handoff's name, such as `transfer_to_billing`. A guardrail is a step if it tripped,
        raised or is named in `agents`. It comes last, since the SDK reports it only at the end. A
        session's id becomes `run.thread`.

        Strict mode raises before the tool runs or the next agent's model is called, but after
        `on_handoff`. A replay gets a session in memory with the recorded turns, and stops with a
        gap at `conversation_id`. Hosted tools other than MCP, such as web search, run again at
        OpenAI.

    Blame:
        A tool that raised or timed out is blamed, unless a later call of it worked. Arguments that
        a tool refused are blamed on the agent that wrote them. A tripped input guardrail is blamed
        on the run's input, or on the step that passed it on. A tripped output guardrail and too
        many turns are blamed on the agent that was at work.

        Two failures are not found: a handoff's error that a `failure_error_function` swallows, and
        an unknown tool under `tool_not_found_behavior="return_error_to_model"`.
    """

    hooks: ClassVar[sdk.RunHooks[Any]] = Hooks()
    """For `agent.as_tool(..., hooks=Runner.hooks)`, whose inner run gets no others.

    Without them its agents and tools are no steps, and a run that guards one of them is refused.
    """

    def __init__(self, monitor: Monitor | None = None, *, agents: object = None) -> None:
        if not isinstance(monitor, Monitor | None):
            raise TypeError(f"Runner takes a Monitor, not {type(monitor).__name__}")
        self._monitor = monitor or Monitor()
        self._specs = Specs({} if agents is None else specs_of(agents))

    async def run(self, starting_agent: sdk.Agent[Any], input: _Input, **options: Any) -> "_Result":
        """Call the SDK's `Runner.run`, with its arguments. The result has a `verdict`."""
        watch = _Watch(self._monitor, self._specs, starting_agent, input, options)
        try:
            with watch.waiting():
                result = await sdk.Runner.run(watch.agent, input, **watch.options)
                while again := watch.input_for_another_try(result):
                    result = await sdk.Runner.run(result.last_agent, again, **watch.options)
        except BaseException as error:
            await watch.aend(None, _unwrapped(error))
            _raise_violation_in(error)
            raise
        await watch.aend(result, None)
        return result  # type: ignore[return-value]

    def run_sync(self, starting_agent: sdk.Agent[Any], input: _Input, **options: Any) -> "_Result":
        """Call the SDK's `Runner.run_sync`, with its arguments. The result has a `verdict`."""
        watch = _Watch(self._monitor, self._specs, starting_agent, input, options)
        try:
            with watch.waiting():
                result = sdk.Runner.run_sync(watch.agent, input, **watch.options)
                while again := watch.input_for_another_try(result):
                    result = sdk.Runner.run_sync(result.last_agent, again, **watch.options)
        except BaseException as error:
            watch.end(None, _unwrapped(error))
            _raise_violation_in(error)
            raise
        watch.end(result, None)
        return result  # type: ignore[return-value]

    def run_streamed(
        self, starting_agent: sdk.Agent[Any], input: _Input, *args: Any, **options: Any
    ) -> "_StreamedResult":
        """Call the SDK's `Runner.run_streamed`, with its arguments.

        The result has a `verdict` once `stream_events()` has ended. If you never read the events,
        it has one when the run ends.
        """
        for name, spec in self._specs.given.items():
            if spec.retries:
                raise ValueError(
                    f"{name!r} has retries=, and run_streamed would stream an answer before it "
                    "has passed. Use run."
                )
        if args:
            call = inspect.signature(sdk.Runner.run_streamed)
            named = call.bind(starting_agent, input, *args, **options).arguments
            options = dict(list(named.items())[2:])
        watch = _Watch(self._monitor, self._specs, starting_agent, input, options)
        try:
            with watch.inside():
                result: Any = sdk.Runner.run_streamed(watch.agent, input, **watch.options)
        except BaseException as error:
            watch.end(None, error)
            raise
        result.verdict = result.run = None
        ended = asyncio.create_task(_conclude(watch, result))
        _concluding.add(ended)
        ended.add_done_callback(_concluding.discard)
        events = result.stream_events
        result.stream_events = lambda: _then_verdict(events(), ended, watch)
        return result  # type: ignore[no-any-return]

    def __culpable_specs__(self) -> object:
        return self._specs.given


class _Watch:
    """One call of the SDK's runner: a run of its own, or part of the one under way."""

    def __init__(
        self, monitor: Monitor, specs: Specs, agent: Any, input: Any, options: dict[str, Any]
    ) -> None:
        self.agent, self.options = agent, options
        self.verdict: Verdict | None = None
        self._specs = specs
        self._live: LiveRun | None = None
        self._steps: Steps | None = None
        self._thread = _thread_in(options)
        resumes = isinstance(input, sdk.RunState)
        given = None if resumes else input
        outer = current()
        if outer:
            refuse_guards_of(monitor, outer.recording)
        refuse_unheard_guards(agent, specs.given, _monitors_agents(monitor, outer))
        self._here = here = outer or self._begin(monitor, input, given)
        hooks, config = options.get("hooks"), options.get("run_config")
        if here.recording.off or not isinstance(hooks, RunHooksBase | None):
            return  # The SDK has its own words for hooks of the wrong kind.
        self._steps = steps = Steps(here, specs, setting(config, "model"), given)
        if hooks is Runner.hooks:
            hooks = None
        self.options = options | {"hooks": Hooks(steps, hooks)}
        if not resumes:  # With a formatter, the SDK treats a rejected approval differently.
            self.options["run_config"] = hearing_tool_errors(config)
        if here.recording.replay:
            self.agent, self.options = for_replay(agent, input, self.options, here.recording)
        if resumes:  # It may begin with a tool.
            steps.add_gates(self.agent)

    def _begin(self, monitor: Monitor, input: Any, given: Any) -> Position:
        """Begin a run, or carry on with a paused one, and return where its next step stands."""
        resumes = isinstance(input, sdk.RunState)
        thread = self._thread
        if resumes and not thread:
            thread = _approval_thread(input.get_interruptions())
        name = getattr(self.agent, "name", "run")
        metadata = setting(self.options.get("run_config"), "trace_metadata")
        self._live = begin(monitor, name, given, thread=thread, metadata=metadata)
        here = start_of(self._live.recording)
        here.recording.set(context=call_context(self.options))
        if not resumes or here.recording.off:
            return here
        paused = self._live.resume(self._specs.given)
        if paused is None:
            return here
        outer = [step.index for step in paused.steps if step.parent is None]
        return here._replace(previous=max(outer, default=None))

    def input_for_another_try(self, result: Any) -> list[Any] | None:
        """What the last agent is to carry on from, if its answer was turned down."""
        message = self._steps and self._steps.agents.message_for_another_try()
        if message is None:
            return None
        feedback = [{"role": "user", "content": message}]
        if self.options.get("previous_response_id"):
            self.options["previous_response_id"] = result.last_response_id
        for keeper in ("session", "conversation_id", "previous_response_id"):
            if self.options.get(keeper) is not None:  # That has the conversation so far.
                return feedback
        return [*result.to_input_list(), *feedback]

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        """The block in which the SDK starts its run, which takes on the context that it finds."""
        outer_position, outer_steps = position.get(), watching.get()
        find = self._steps.agents.where if self._steps else None
        position.set(self._here._replace(find=find))
        watching.set(self._steps)
        try:
            yield
        finally:
            watching.set(outer_steps)
            position.set(outer_position)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """`inside`, for a caller that waits for the answer, and so can ask for another."""
        if self._steps:
            self._steps.agents.may_retry = True
        try:
            with self.inside():
                yield
        finally:
            self.rejoin()

    def rejoin(self) -> None:
        """Place what the caller does next after the last agent."""
        here = current()
        if self._steps and not self._live and here and here[:2] == self._here[:2]:
            position.set(self._steps.agents.beyond())

    def has_answer(self) -> bool:
        return self._steps is not None and self._steps.agents.has_answer

    def end(self, result: Any, error: BaseException | None) -> None:
        ending = self._settle(result, error)
        if self._live:
            self.verdict = self._live.end(*ending)
        self._give_verdict(result)

    async def aend(self, result: Any, error: BaseException | None) -> None:
        ending = self._settle(result, error)
        if self._live:
            self.verdict = await self._live.aend(*ending)
        self._give_verdict(result)

    def _settle(
        self, result: Any, error: BaseException | None
    ) -> tuple[Any, BaseException | None, bool]:
        """End the open steps, and return the run's output, its error and whether it is paused."""
        output, waiting = None, ()
        if result:
            output, waiting = result.final_output, result.interruptions
        paused = bool(waiting) and error is None
        recording = self._here.recording
        try:
            if self._steps:
                self._steps.settle(output, error, paused, result)
            if self._steps and self._live:
                recording.set(output_from=self._steps.agents.last())
                self._specs.warn_of_misspellings(recording)
                if paused and not self._thread:
                    recording.set(thread=_approval_thread(waiting))
        except Exception as fault:
            recording.add_fault("the run's end", fault)
        return output, error, paused

    def _give_verdict(self, result: Any) -> None:
        if result is not None:
            result.verdict = self.verdict
            result.run = self.verdict and self.verdict.run


def _monitors_agents(monitor: Monitor, outer: Position | None) -> Mapping[str, Spec]:
    """The `agents=` of the monitor whose run this is."""
    if outer is None:
        return agents_of(monitor)
    overlay = outer.recording.overlay
    return overlay.agents if overlay else {}


def _thread_in(options: dict[str, Any]) -> Any:
    """The id of the conversation that a call of the runner is a turn of, if it has one."""
    return (
        getattr(options.get("session"), "session_id", None)
        or options.get("conversation_id")
        or setting(options.get("run_config"), "group_id")
    )


def _approval_thread(interruptions: Any) -> str | None:
    """What joins a paused run to its resumption, where there is no session."""
    return next((f"approval:{item.call_id}" for item in interruptions if item.call_id), None)


async def _conclude(watch: _Watch, result: Any) -> None:
    try:
        while not result.run_loop_task.done():
            await asyncio.wait([result.run_loop_task])
    except asyncio.CancelledError as error:
        watch.end(result, error)
        raise
    await watch.aend(result, _error_in(result, watch.has_answer()))


def _error_in(result: Any, has_answer: bool) -> BaseException | None:
    """The error that a streamed run's reader will get, whether or not it has a reader."""
    error = getattr(result, "_stored_exception", None) or result.run_loop_exception
    if error or result.final_output is not None or result.interruptions:
        return error and _unwrapped(error)
    if result.max_turns is not None and result.current_turn > result.max_turns:
        return sdk.MaxTurnsExceeded(f"Max turns ({result.max_turns}) exceeded")
    for checked in result.input_guardrail_results:
        if checked.output.tripwire_triggered:
            return sdk.InputGuardrailTripwireTriggered(checked)
    if has_answer and not result.run_loop_task.cancelled():
        return None
    return asyncio.CancelledError()


async def _then_verdict(
    events: Any, ended: "asyncio.Task[None]", watch: _Watch
) -> AsyncIterator[Any]:
    try:
        async with contextlib.aclosing(events):
            async for event in events:
                yield event
    except GeneratorExit:
        await asyncio.wait([ended])  # Closing the SDK's stream has waited for the run already.
        raise
    except Exception as error:
        await asyncio.wait([ended])
        watch.rejoin()
        if watch.verdict:
            attach(watch.verdict, _unwrapped(error))
        _raise_violation_in(error)
        raise
    await asyncio.wait([ended])
    watch.rejoin()


def _unwrapped(error: BaseException) -> BaseException:
    return violation_in(error) or error


def _raise_violation_in(error: BaseException) -> None:
    violation = _unwrapped(error)
    if violation is not error:
        raise violation from None
