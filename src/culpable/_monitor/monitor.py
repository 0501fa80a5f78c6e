"""`Monitor`, the public way to record runs and to get their verdicts."""

import functools
import inspect
import os
import sys
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from culpable._attribution.diagnosis.detect import Normal
from culpable._attribution.diagnosis.weights import Weights
from culpable._contracts.spec import Expected, Outcome, Overlay, expected_in, specs_of
from culpable._model import Run, Signal, Verdict, evolve
from culpable._model.errors import InputError
from culpable._model.snapshot.redaction import Rule, rules_in
from culpable._model.sources import Home, reference_to, reference_to_caller
from culpable._monitor.background import Background, flush_all
from culpable._monitor.config import MonitorConfig, PausedRuns
from culpable._monitor.live import LiveRun, RunContext
from culpable._monitor.publish import Publisher
from culpable._monitor.result import Result
from culpable._recording.callee import describe
from culpable._recording.step import position, start_of
from culpable._runtime import plugins, settings
from culpable._runtime.plans import off_loop, run_async, run_sync

if TYPE_CHECKING:
    from culpable._evidence.judging.question import ChatModel, Judge
    from culpable._model.verification import Verification
    from culpable._replay import Repair

P = ParamSpec("P")
T = TypeVar("T")

_QUEUE = 1000
_JSON_TYPES = frozenset({dict, list, str, int, float, bool, type(None)})


class Monitor:
    """Records runs, and gives each a verdict. One monitor serves any number of threads and tasks.

    `CULPABLE_JUDGE`, `CULPABLE_STRICT`, `CULPABLE_RECORD`, `CULPABLE_REPLAYABLE` and
    `CULPABLE_DISABLED` fill in what is left unset. After a fork, pending runs stay with the parent.

    Args:
        judge: The model that reviews runs and answers rubrics: `"openai:<model>"`, `"local"`,
            `"local:<model>"`, a LangChain chat model, or any `Judge`.
        review: Whether the judge reads each sampled run for mistakes. By default it does, unless
            there is an `outcome` or it is the local judge.
        outcome: Was the result good? A function of the `Run`, or a rubric for the judge.
        agents: Specs by name for any run, laid over the decorators'. `"*"` is every agent that is
            no tool, model call or plumbing.
        expected: Categories and exception types that are normal in any step. They are recorded, and
            neither accuse nor warn. A run that ends in such an exception is not bad.
        baseline: What normal looks like: anything that `score` takes, a `Scorecard`, or a saved
            one. A departure from its good runs is a sign, and a sign that they often show a hint.
        replayable: Declares that every step which acts on the world is a tool or has
            `effects=True`. Without it, no replay, `verify` or case runs your code. The first of
            these that is set counts: the `--replayable` flag, the monitor that you call, a watched
            graph's monitor (for that graph alone), and `CULPABLE_REPLAYABLE`.
        strict: Whether a broken contract or a failed check raises `HandoffViolation`.
        record: A folder for the run store.
        record_limit: The most bytes it may hold. Past that, the oldest runs are deleted, those
            with feedback last.
        on_verdict: Called with each final verdict. From the background, it runs on a worker thread
            with the request's context variables.
        redact: More to hide than the usual secrets: keys, compiled patterns, and functions that
            rewrite text. If a function raises, its whole text is hidden. Bound a pattern's first
            repeat, as in `[a-z]{1,64}`, or it takes quadratic time on a long word. Agent names,
            tags and thread ids are not subject to these rules.
        background: Whether to judge after the run has returned. `True` lets 1,000 runs wait, and a
            number sets that limit. A run past it is not judged.
        sample: The share of runs to judge. Those in which something failed always are.
        token_budget: The most tokens that the judge may use in an hour. If the judge reports none,
            four characters count as one.
        concurrency: How many of a run's questions are asked at once.
        deadline: The seconds that judging a run may take, and so may its async checks.
        weights: The table behind `verdict.suspects`.
        otel: Put each verdict on the OpenTelemetry trace that was current when its run began.
        enabled: `False` records and checks nothing. Guards still hold, so if any is declared, steps
            are still followed in memory.

    Example:
        monitor = Monitor(record="runs", outcome=lambda run: "30 days" in run.output)
        result = monitor.run(support, "How long do I have to return it?")
        print(result.output, result.verdict)

    Judging:
        A reply that is cut off or does not fit its schema is asked for once more. A question that
        overflows the model's context is cut, or read in smaller windows, and later runs start from
        that size. A review reads at most 100 windows, and blames no step after one that could not
        be read. The monitor remembers its last 4,096 answers, and leaves a judge alone for 30
        seconds after five failures in a row.

    Baselines:
        With fewer than 20 good runs, or no agent in common with the run, nothing is compared. The
        verdict then has a gap named `baseline`, which leaves its status alone. To warn, a rule
        needs 30 runs that could have broken it, or all of a smaller baseline, and a set of labels
        needs 10 runs for each label. Where an application varies much, the weakest rules are
        dropped until about 2% of its good runs would warn.

        A size departs when it is four to eight times past the usual ones. A proper value that
        occurs in under 2% of runs departs too. Values are compared six levels deep, and relations
        among the first 32 fields outside lists. Inputs, relations, order and signs are learnt from
        at most 600 runs. Free text is compared only by its length. Rates, model calls and the keys
        of a mapping such as prices by product are not learnt. A scorecard from release 0.1 serves
        only for outputs, and counts failed runs as normal.

    Secrets:
        A secret's copies are found also when they are escaped for JSON, a URL or HTML, or cut
        short. A process remembers the secrets of its last 10,000 threads and runs that had any. An
        environment variable's value is no secret if it is a path, a plain word or under eight
        characters.

    OpenTelemetry:
        With `otel=True`, the span gets `culpable.run_id`, `.run_name`, `.status`, `.fingerprint`,
        `.secondary`, `.bystanders`, `.suspects` and `.gaps`. A cause adds `culpable.cause.kind`,
        `.agent`, `.consumer`, `.step`, `.category`, `.reason`, `.basis` and `.source`, and also
        `code.file.path` and `code.line.number` unless the span has its own.

        The event `gen_ai.evaluation.result`, which is also sent as a log record, has
        `gen_ai.evaluation.name` (`culpable`), `.score.label` (the status), `.score.value` (1 if
        passed, 0 if bad, and otherwise absent) and `.explanation`. `pending` and `paused` are not
        reported. A verdict after feedback goes on a child of the original span, from any process
        with the same store. culpable sets up no provider, and leaves the span's status alone.
    """

    def __init__(
        self,
        *,
        judge: "Judge | ChatModel | str | None" = None,
        review: bool | None = None,
        outcome: Outcome | None = None,
        agents: object = None,
        expected: Iterable[Expected] = (),
        baseline: object = None,
        replayable: bool | None = None,
        strict: bool | None = None,
        record: str | os.PathLike[str] | None = None,
        record_limit: int | None = None,
        on_verdict: Callable[[Verdict], object] | None = None,
        redact: Rule | Iterable[Rule] | None = None,
        background: bool | int = False,
        sample: float = 1.0,
        token_budget: int | None = None,
        concurrency: int | None = None,
        deadline: float | None = None,
        weights: Weights | None = None,
        otel: bool = False,
        enabled: bool | None = None,
    ) -> None:
        is_an_outcome = isinstance(outcome, str | None) or callable(outcome)
        _require(is_an_outcome, "outcome", "a function of the run, or a rubric")
        _require(isinstance(replayable, bool | None), "replayable", "True or False")
        _require(on_verdict is None or callable(on_verdict), "on_verdict", "a function")
        _require(isinstance(weights, Weights | None), "weights", "a Weights")
        _require(isinstance(sample, int | float) and 0 <= sample <= 1, "sample", "from 0 to 1")
        _require(isinstance(background, int) and background >= 0, "background", "a bool or a size")
        _require(_is_a_limit(record_limit), "record_limit", "above 0")
        _require(_is_a_limit(token_budget), "token_budget", "above 0")
        _require(_is_a_limit(concurrency), "concurrency", "above 0")
        _require(_is_a_limit(deadline), "deadline", "above 0")

        if enabled is None:
            enabled = not settings.flag("DISABLED")
        if strict is None:
            strict = settings.flag("STRICT")
        if record is None:
            record = settings.text("RECORD")
        if judge is None:
            judge = settings.text("JUDGE")
        if not enabled:  # Both can be slow to load.
            judge, baseline = None, None

        store, note_turn, judging = None, None, None
        self._queues: list[Background] = []
        """What `flush` waits for, in order. A span processor puts its own queues first."""
        if background:
            judging = Background(_QUEUE if background is True else background)
            self._queues.append(judging)
        if record:
            # Many programs have no store, no judge and no baseline, so those are imported late.
            from culpable._io.store.folder import Store
            from culpable._monitor.feedback import Conversations

            store = Store(record, record_limit)
            conversations = Conversations(store)
            note_turn = conversations.note
            self._queues.append(conversations.background)
        self._config = MonitorConfig(
            note_turn=note_turn,
            enabled=enabled,
            strict=strict,
            replayable=replayable,
            judge=_judge(judge),
            review=review,
            outcome=outcome,
            overlay=None if agents is None else Overlay(specs_of(agents)),
            expected=expected_in(expected, "Monitor"),
            baseline=_baseline(baseline),
            store=store,
            publisher=Publisher(store, on_verdict),
            paused=PausedRuns(store),
            rules=rules_in(redact),
            weights=weights or Weights(),
            concurrency=concurrency,
            deadline=deadline,
            sample=sample,
            token_budget=token_budget,
            background=judging,
            find_trace=plugins.load("tracer", "otel") if otel else None,
            reference=_finder_of_name(self),
        )

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Result[T]:
        """Call `function` as one run, and return its output with the verdict.

        What the function raises propagates, with the verdict as a note on the exception.

        Args:
            function: The application's entry point. Each decorated call within it is a step.
            *args: Its positional arguments, which are recorded as the run's input.
            **kwargs: Its keyword arguments, which are recorded too.

        Example:
            result = monitor.run(support, "Where is my order?")
            print(result.output, result.verdict.status)
        """
        name, signature, is_async = describe(function)
        if is_async:
            raise TypeError(f"{name} is async. Use `await monitor.arun({name}, ...)`.")
        given = signature.input_of(args, kwargs, self._config.rules)
        live = self._begin(function, name, given, (*args, *kwargs.values()))
        token = position.set(start_of(live.recording))
        try:
            try:
                output = function(*args, **kwargs)
            finally:
                position.reset(token)
        except BaseException as error:
            live.end(error=error)
            raise
        return Result(output, live.end(output))

    async def arun(
        self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Result[T]:
        """Await `function` as one run, and return its output with the verdict.

        It takes the arguments of `run`, and never blocks the event loop. Sync checks, redaction
        and the store's writes run in a thread, with a copy of your context. Async checks, async
        judges, the log and `on_verdict` run on your loop.

        Example:
            result = await monitor.arun(support, "Where is my order?")
        """
        name, signature, _ = describe(function)
        given = signature.input_of(args, kwargs, self._config.rules)
        begin = functools.partial(self._begin, function, name, given, (*args, *kwargs.values()))
        async with RunContext(begin) as result:
            output: Any = function(*args, **kwargs)
            if inspect.isawaitable(output):
                output = await output
            result.output = output
        return result

    def _begin(
        self, function: object, name: str, input: object, arguments: Iterable[object]
    ) -> LiveRun:
        """Begin a function's run, and note the classes that JSON loses, which a rerun may lack."""
        live = LiveRun(self._config, name, input, pipeline=lambda: reference_to(function))
        lost = [type(each).__name__ for each in arguments if type(each) not in _JSON_TYPES]
        if lost and not live.recording.off:
            live.recording.set(context={"argument_types": lost})
        return live

    def start(
        self,
        name: str = "run",
        input: object = None,
        *,
        thread: object = None,
        tags: Iterable[str] | Mapping[str, object] = (),
        metadata: Mapping[str, object] | None = None,
    ) -> RunContext:
        """Return a context manager whose block is one run. It works with `async with` too.

        Set `result.output` in the block, or the last step's output stands. `result.run_id` is
        there from the start of the block.

        Args:
            name: What the run is called in logs and reports.
            input: What the user asked for. `verify` needs it to make the run again.
            thread: The id of the conversation that this run is a turn of.
            tags: Labels by which to choose runs later. A mapping gives `key=value` labels.
            metadata: The application's own keys, such as a customer or a release, for `--where` and
                `score --by`. The first 64 keys of up to 128 characters are kept. A value of over
                512 characters becomes a placeholder.

        Example:
            with monitor.start("support", question, thread=chat_id) as result:
                result.output = draft(retrieve(question))
            print(result.verdict)
        """
        if not isinstance(metadata, Mapping | None):
            raise TypeError(f"metadata must be a mapping, not a {type(metadata).__name__}")
        caller = None
        if self._config.store is not None:
            caller = reference_to_caller(sys._getframe(1), input)
        arguments = (self._config, name, input, thread, tags, metadata, lambda: caller)
        return RunContext(functools.partial(LiveRun, *arguments))

    def diagnose(
        self,
        run: Run,
        agents: object = None,
        signals: Iterable[Signal] = (),
        replay: object = None,
        repairs: "Iterable[Repair]" = (),
        *,
        budget: int = 60,
        record: bool = False,
    ) -> Verdict:
        """Return a new verdict on a finished run. It is not logged.

        Args:
            run: A live run, or one from `culpable.read`.
            agents: Specs for its agents: a mapping of names to `agent(...)`, a list of decorated
                functions, or a watched graph.
            signals: What else is known about how it went.
            replay: The watched graph or pipeline function, to run again with a step repaired.
                The application must be declared `replayable`.
            repairs: What to try. Without any, the judge proposes one for each of up to five steps.
                It is never asked to invent a tool's result.
            budget: The most replays to make. A repair that works takes about four, and one that
                does not takes two, or up to ten where steps vary.
            record: Also keep the verdict in the store, as the run's latest. With `otel=True` it
                goes to the run's trace too.

        Example:
            repair = Repair.output("retrieve", ["Refunds within 30 days."])
            verdict = monitor.diagnose(result.run, replay=support, repairs=[repair])

        Replays:
            The application first runs unrepaired. If that does not fail, there is a gap and nothing
            else is tried. Each repair is then tried alone, earliest first, and a step whose input
            is unchanged gives its recorded output. Where later steps run again, a repair that seems
            to work is made three times beside a control. If any result varies there are five of
            each, and the repair must win by three. If no repair works alone, they are tried
            together, and `cause.related` lists those that are needed.

            A repair that mends the run confirms its step, though an earlier step that is still
            accused stays the cause. If one fails where another works, its step is a bystander.
            Replacing the output of the step that wrote the result proves nothing, and is a gap. So
            is a repair that raises something new or cannot be run. Where nothing can be run, the
            judge gives its opinion, which can accuse a step but never clear one.

            A replay logs and stores nothing, but callbacks that your code passes are still called.
            A step whose recorded output was cut or redacted runs again, if it may. An `interrupt()`
            whose input has changed ends the replay.

            If an action ran in a thread outside the run, the replay is refused. If one does so
            during the replay, it really runs once, and no further replay is made. A direct call of
            a tool's own function, as in `tool.func(...)`, is never held back.

            A graph is replayed with no cache, callbacks or LangSmith tracing of its own. A
            LangChain tool is held back only once `culpable_adapters.langchain` or `.langgraph` has
            been imported.
        """
        from culpable._monitor.rediagnose import rediagnose

        plan = rediagnose(self._config, run, agents, signals, replay, repairs, budget, record)
        return run_sync(plan)

    async def adiagnose(
        self,
        run: Run,
        agents: object = None,
        signals: Iterable[Signal] = (),
        replay: object = None,
        repairs: "Iterable[Repair]" = (),
        *,
        budget: int = 60,
        record: bool = False,
    ) -> Verdict:
        """Return a new verdict like `diagnose`, without blocking the event loop.

        Example:
            verdict = await monitor.adiagnose(result.run)
        """
        from culpable._monitor.rediagnose import rediagnose

        plan = rediagnose(self._config, run, agents, signals, replay, repairs, budget, record)
        return await run_async(plan)

    def verify(
        self,
        runs: object,
        pipeline: object,
        *,
        agents: object = None,
        repairs: "Iterable[Repair]" = (),
        allow_unchecked: int = 0,
        timeout: float | None = None,
        limit: int | None = None,
        repeats: int = 1,
        concurrency: int = 1,
        on_progress: Callable[[int, int | None], object] | None = None,
    ) -> "Verification":
        """Run recorded inputs on today's code, and return what became of them.

        The application must be declared `replayable`. Tools and steps with `effects=True` give
        their recorded output. Nothing is logged or stored.

        Args:
            runs: Anything that `score` takes. It is read a run at a time.
            pipeline: The watched graph, or the function that a run calls, sync or async.
            agents: More specs, in any form that `diagnose` takes. They are laid over the others.
            repairs: Changes to make in every run, such as a `Repair.function`.
            allow_unchecked: How many runs may be unchecked in a result that passes.
            timeout: The seconds that one run may take before it is unchecked. The default is 600.
            limit: Only the first so many runs.
            repeats: How often to run each input. It must pass every time.
            concurrency: How many runs to make at once.
            on_progress: Called with the runs done and their total, first before any is made. The
                total is `None` if `runs` can be read only once.

        Returns:
            A `Verification`, which is true only if it passed.

        Example:
            found = Monitor(replayable=True).verify("runs", support)
            assert found.passed, str(found)

        Findings:
            A recorded run also counts as bad if today's outcome check fails its result, or if it
            had no checks and today's fail its steps. So a check that you write after one complaint
            finds the other runs with that fault. If the judge faults today's run and never reviewed
            the recorded one, it reviews that too.

            The calls of held-back steps are compared with the recorded ones, in any order. Where
            they differ and no check fails, a good run is `changed`. A bad run is then `fixed`,
            unless the action came before the cause or is now made twice. `allow_unchecked` never
            covers a `changed` run. With nothing to check it, a run whose result and tool calls are
            the same is `still_good`.

            Besides the reasons in the manual, a run is `unchecked` if:

            - Today's verdict has a gap, or the recorded run was paused or cancelled.
            - Today's cause is a step that was held back. Stand in for it with `Repair.function`.
            - It has a tool that cannot be held back. Put `@agent(role="tool")` on its function.
            - It differs, and used something that was not recorded: a graph's store, a person's edit
              of the state, or the earlier turns of a graph that a function calls.
            - Its input was an object, and the parameter has no annotation from which to rebuild it.
            - It shares neither its name nor any agent with the pipeline. Give renamed agents
              `aliases`.
        """
        from culpable._monitor.verify import Options, rechecker_for, verify

        options = Options(
            agents=agents,
            repairs=repairs,
            allow_unchecked=allow_unchecked,
            timeout=timeout,
            limit=limit,
            repeats=repeats,
            concurrency=concurrency,
            on_progress=on_progress,
        )
        rechecker = rechecker_for(self._config, pipeline, options)
        return run_sync(verify(rechecker, runs, options))

    async def averify(
        self,
        runs: object,
        pipeline: object,
        *,
        agents: object = None,
        repairs: "Iterable[Repair]" = (),
        allow_unchecked: int = 0,
        timeout: float | None = None,
        limit: int | None = None,
        repeats: int = 1,
        concurrency: int = 1,
        on_progress: Callable[[int, int | None], object] | None = None,
    ) -> "Verification":
        """Run recorded inputs like `verify`, without blocking the event loop.

        An async pipeline runs on the caller's loop.

        Example:
            found = await monitor.averify("runs", support, concurrency=8)
        """
        from culpable._monitor.verify import Options, rechecker_for, verify

        options = Options(
            agents=agents,
            repairs=repairs,
            allow_unchecked=allow_unchecked,
            timeout=timeout,
            limit=limit,
            repeats=repeats,
            concurrency=concurrency,
            on_progress=on_progress,
        )
        rechecker = await off_loop(lambda: rechecker_for(self._config, pipeline, options))
        return await run_async(verify(rechecker, runs, options))

    def feedback(
        self,
        run_id: str,
        *,
        rating: float | None = None,
        stars: int | None = None,
        comment: str | None = None,
    ) -> Verdict:
        """Add a user's feedback to a stored run, and return the run's new verdict.

        Any process with the same store may call it. The verdict is logged and stored, and the old
        one is kept. A run takes feedback as soon as it has ended or paused, also while it is being
        judged. The last rating stands. With a judge, a run that the feedback makes bad is stored as
        `pending` until the review is done.

        Args:
            run_id: The run's id, or one of its aliases.
            rating: From 0 to 1. `True` and `False` are thumbs up and down.
            stars: From 1 to 5, in place of `rating`.
            comment: What the user wrote.

        Raises:
            ValueError: If the store has no such run.

        Example:
            verdict = monitor.feedback(run_id, rating=False, comment="You said 30 days.")
        """
        from culpable._monitor.feedback import feedback, signals_from

        return run_sync(feedback(self._config, run_id, signals_from(rating, stars, comment)))

    async def afeedback(
        self,
        run_id: str,
        *,
        rating: float | None = None,
        stars: int | None = None,
        comment: str | None = None,
    ) -> Verdict:
        """Add a user's feedback like `feedback`, without blocking the event loop.

        Example:
            verdict = await monitor.afeedback(run_id, stars=1)
        """
        from culpable._monitor.feedback import feedback, signals_from

        return await run_async(feedback(self._config, run_id, signals_from(rating, stars, comment)))

    def find(self, run_id: str) -> Verdict | None:
        """Return the latest verdict on a stored run, or `None` if the store lacks that run.

        Args:
            run_id: The run's id, or one of its aliases.

        Example:
            verdict = monitor.find(run_id)
            if verdict:
                print(verdict.run.input, verdict.cause)
        """
        store = self._config.store
        if store is None:
            raise InputError("find looks in the store, so it needs Monitor(record=...)")
        verdict = store.find(run_id)
        if verdict is None:
            return None
        return evolve(verdict, run=self._config.on_its_thread(verdict.run))

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for background judging to end, and return whether it has.

        Args:
            timeout: The most seconds to wait. `None` is no limit.

        Example:
            if not monitor.flush(timeout=30):
                print("Some verdicts are still pending.")
        """
        return flush_all(tuple(self._queues), timeout)


def monitor_of(pipeline: object) -> Monitor:
    """Return a watched graph's monitor, or a new one for any other pipeline."""
    graph = pipeline.__self__ if inspect.ismethod(pipeline) else pipeline
    find = getattr(type(graph), "__culpable_monitor__", None)
    return find(graph) if find else Monitor()


def leave_unmatched(monitor: Monitor, names: Iterable[str]) -> None:
    """Keep a monitor from warning that these names match no agent."""
    monitor._config.publisher.blind_spots.settle(names)


def _finder_of_name(monitor: Monitor) -> Callable[[], str | None]:
    """Return a function that gives `module:name` of a monitor, and does not keep it alive."""
    home, alive = Home(), weakref.ref(monitor)
    return lambda: home.reference(lambda value: value is not None and value is alive())


def _judge(given: object) -> "Judge | None":
    if not given:
        return None

    from culpable._evidence.judging.question import judge_from

    return judge_from(given)


def _baseline(source: object) -> Normal | None:
    if source is None:
        return None

    from culpable._scores import baseline_from

    return baseline_from(source)


def _is_a_limit(value: object) -> bool:
    return value is None or (isinstance(value, int | float) and value > 0)


def _require(holds: bool, name: str, wanted: str) -> None:
    if not holds:
        raise ValueError(f"{name} must be {wanted}")
