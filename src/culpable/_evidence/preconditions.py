"""Holds a step that has not run yet to its `requires`, given the run up to that step."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from culpable._contracts.spec import Precondition
from culpable._evidence.code_checks import CodeCheck, lent_step, name_of_check, run_checks
from culpable._evidence.judging.session import JudgeSession, NoAnswer
from culpable._model import Check, Json, Run, Step, build, evolve
from culpable._model.record import copy_of
from culpable._model.run import has_returned, is_tool, names_of_step
from culpable._model.values.messages import (
    calls_in,
    histories_in,
    is_history,
    is_message,
    messages_of,
)
from culpable._runtime.plans import Plan
from culpable.rubrics import ACTION

_STEPS_SEARCHED = 500
_NO_JUDGE = "there is no judge to ask: a rubric needs a run under Monitor(judge=...), switched on"


@dataclass(frozen=True, kw_only=True)
class RunSoFar(Run):
    """What a precondition gets as `run`: the request, and the steps that began before its own.

    A step that is still going has the ending `cancelled`, and no output. Earlier calls of the
    waiting step have ended, and the steps that they made while it waited come last.

    It has the fields of a `Run`, and the members below. A step that was blocked has the ending
    `refused`. Secrets and very large values in it are placeholders, though the precondition's own
    `step.input` is whole. Outside a run, it has no steps.

    Example:
        def pays_the_price(step, run):
            return step.input == run.results("get_order")[-1]["price"]

        @agent(effects=True, requires=[pays_the_price])
        def refund(amount):
            return "Paid."
    """

    waiting: Step
    """The step that is about to run."""

    @property
    def messages(self) -> list[dict[str, Json]]:
        """The conversation that led to the waiting step, each message with `role` and `content`.

        A run with no conversation gives its request as the user's one message.
        """
        earlier = self.steps[: self.waiting.index]
        model = model_call_behind(self.waiting, earlier)
        for step in filter(None, (model, self.waiting, *reversed(earlier))):
            history = _conversation_of(step)
            if history and (step.kind == "model" or not step.plumbing):
                return messages_of(history)
        for _, history in histories_in(self.input):
            return messages_of(history)
        if self.input is None:
            return []
        return [{"role": "user", "content": self.input}]

    def results(self, name: str) -> list[Json]:
        """Return the output of each finished call of this tool or agent, earliest first."""
        calls = (step for step in self.steps if name in names_of_step(step))
        return [call.output for call in calls if has_returned(call)]


def _conversation_of(step: Step) -> list[Json]:
    """Return the first history in a step's input, followed by the step's reply."""
    for _, history in histories_in(step.input):
        if is_history(step.output) and step.kind == "model":
            return [*history, *step.output]
        if is_message(step.output):
            return [*history, step.output]
        return history
    return []


def run_before(run: Run, step: Step) -> Run:
    """Return `run` as it stood when `step` was about to start, and its earlier calls had ended."""
    around = set()  # `step` itself may not be on record, so this starts from its parent.
    parent = step.parent
    while parent is not None:
        around.add(parent)
        parent = run.steps[parent].parent
    steps = []
    waited_for: set[int] = set()  # Its earlier calls that have ended, and the steps inside them.
    for each in list(run.steps):  # Other threads may be adding steps.
        is_earlier = each.index < step.index
        is_earlier_call = is_earlier and each.label == step.label and each.index not in around
        if each.latency_ms is not None and (is_earlier_call or each.parent in waited_for):
            waited_for.add(each.index)
        elif not is_earlier:
            continue
        elif each.index in around or not _ended_before(each, step):
            each = evolve(each, output=None, error=None, error_from=None, ending="cancelled")
        steps.append(each)
    return Run(
        id=run.id,
        name=run.name,
        thread=run.thread,
        tags=run.tags,
        metadata=run.metadata,
        input=run.input,
        context=run.context,
        transcript=run.transcript,
        steps=tuple(steps),
    )


def _ended_before(earlier: Step, step: Step) -> bool:
    if earlier.started_at is None or step.started_at is None:
        return True  # A saved chat has no times, and nothing in it overlaps.
    if earlier.latency_ms is None:
        return False
    # Tracers round their times, so a millisecond of overlap is none.
    return earlier.started_at + (earlier.latency_ms - 1) / 1000 <= step.started_at


def model_call_behind(step: Step, before: Sequence[Step]) -> Step | None:
    """Return the model call that asked for a tool's step, if there is one."""
    if not is_tool(step):
        return None
    by_name = None
    for each in reversed(before[-_STEPS_SEARCHED:]):
        if each.kind != "model":
            continue
        for call in calls_in(each.output):
            if call["name"] in names_of_step(step):
                arguments = call["arguments"]
                is_bare = isinstance(arguments, dict) and list(arguments.values()) == [step.input]
                if is_bare or arguments == step.input:
                    return each
                by_name = by_name or each
    return by_name


def code_preconditions(
    requires: Sequence[Precondition], step: Step, before: Run, seconds: float | None = None
) -> Plan[list[Check]]:
    """Return a check for each function in `requires`. Async ones may take so many `seconds`."""
    waiting = evolve(step, output=None, error=None, changed=None, goto=(), ending="returned")
    due = []
    for each in requires:
        if not isinstance(each, str):
            function = _given_the_run(each, waiting, before)
            due.append(CodeCheck(function, lent_step(waiting), _fields_for(step)))
    return (yield from run_checks(due, seconds))


def reads_the_run(precondition: Precondition) -> bool:
    """Whether a precondition's answer may depend on what other steps have done."""
    return isinstance(precondition, str) or _parameter_for_the_run(precondition) is not None


def _parameter_for_the_run(function: Callable[..., object]) -> inspect.Parameter | None:
    """Return a function's second parameter, if that is called `run` or has no default."""
    try:
        _, second, *_ = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # It has no second, or is a builtin with no signature.
        return None
    if second.kind in (second.VAR_POSITIONAL, second.VAR_KEYWORD):
        return None
    if second.name != "run" and second.default is not second.empty:
        return None
    return second


def _given_the_run(
    function: Callable[..., object], waiting: Step, before: Run
) -> Callable[[Step], object]:
    """Return `function` as one of the step alone. It gets the run if it has a parameter for it."""
    second = _parameter_for_the_run(function)
    if second is None:
        return function
    copies = {
        "input": copy_of(before.input),
        "metadata": copy_of(before.metadata),
        "context": copy_of(before.context),
        "steps": tuple(map(lent_step, before.steps)),
        "waiting": lent_step(waiting),
    }
    run = build(RunSoFar, vars(before) | copies)
    if second.kind is second.KEYWORD_ONLY:
        return functools.partial(function, **{second.name: run})

    def with_the_run(step: Step) -> object:
        return function(step, run)

    functools.update_wrapper(with_the_run, function, updated=())
    with_the_run.__name__ = name_of_check(function)
    return with_the_run


def judged_precondition(
    rubric: str, step: Step, before: Run, judge: JudgeSession | None
) -> Plan[Check]:
    """Return the check for one rubric in `requires`."""
    from culpable._evidence.review.action import judge_action

    name = name_of_precondition(rubric)
    check = Check(name=name, status="pass", source="model", **_fields_for(step))
    if judge is None:
        return evolve(check, status="error", reason=_NO_JUDGE)
    answer = yield from judge_action(rubric, step, before, judge)
    if isinstance(answer, NoAnswer):
        return evolve(check, status="error", reason=answer.reason)
    if answer.passed:
        return check
    reason = answer.reason or "the judge held it to be wrong"
    return evolve(check, status="fail", category=name, reason=reason)


def unanswered(step: Step, reason: str) -> Check:
    """Return the check that blocks a step whose preconditions could not be tried."""
    return Check(name="requires", status="error", reason=reason, **_fields_for(step))


def name_of_precondition(precondition: Precondition) -> str:
    """Return the name under which a rule's checks are recorded and counted."""
    if not isinstance(precondition, str):
        return name_of_check(precondition)
    return "action" if precondition.startswith(ACTION) else "rubric"


def _fields_for(step: Step) -> dict[str, Any]:
    return {
        "method": "requires",
        "step": step.index,
        "consumer": step.agent,
        "consumer_step": step.index,
    }
