"""The questions that a run raises for a judge. None shows anything later than what it grades."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from culpable import rubrics
from culpable._contracts.spec import Spec
from culpable._evidence.code_checks import lent_step, steps_inside
from culpable._evidence.judging.question import Answer, Question
from culpable._evidence.judging.session import JudgeSession, NoAnswer
from culpable._model import Check, Json, Run, Step, build, evolve
from culpable._model.graph.order import ancestors
from culpable._model.run import is_agent, is_tool, received_by, result_of
from culpable._model.snapshot import snapshot
from culpable._model.text import error_text
from culpable._model.values.messages import is_history, without_metadata
from culpable._runtime.plans import Plan

_NO_PROMPT = NoAnswer(
    "the run records no model call, so there are no instructions to hold it to", skipped=True
)


class Asked(NamedTuple):
    """A question for the judge, or the reason why it cannot be asked."""

    question: Question | NoAnswer
    fields: dict[str, Json]
    """The fields of the `Check` that its answer becomes."""


class _Exchange(NamedTuple):
    """One conversation with a model, from the first call in it to the last."""

    first: Step
    last: Step

    @property
    def prompt(self) -> Json:
        """What the model was told before it had done anything."""
        return self.first.input

    @property
    def work(self) -> Json:
        """Its reply, after its own earlier calls and their results if there were any."""
        if self.first is self.last:
            return self.last.output
        return [*self.last.input[len(self.first.input) :], self.last.output]


class Questions:
    """Builds the judge's questions about the steps, the handoffs and the outcome of one run."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @cached_property
    def _inside(self) -> dict[int, list[Step]]:
        return steps_inside(self._run)

    @cached_property
    def _exchanges(self) -> dict[int, list[_Exchange]]:
        return _exchanges_by_step(self._run)

    def calls_of(self, step: Step) -> list[Step]:
        """Return the tool calls that a step made and saw the end of."""
        return [inner for inner in self._inside[step.index] if inner.kind == "tool"]

    def on_step(self, step: Step, spec: Spec, rubric: str) -> Asked:
        """Return the question whether a step's work meets a rubric."""
        fields = {"name": "rubric", "method": "rubric", "step": step.index}
        try:
            reference = self._reference(step, spec)
        except Exception as error:
            return Asked(NoAnswer(f"the reference raised {error_text(error)}"), fields)
        question = Question(
            kind="step",
            agent=step.agent,
            rubric=rubric,
            input=step.input,
            output=step.output,
            reference=reference,
            categories=spec.categories,
            calls=self._calls(step),
            goto=self._goto(step),
            state=step.state,
            changed=step.changed,
        )
        return Asked(question, fields)

    def on_rubric(self, step: Step, spec: Spec, rubric: str) -> list[Asked]:
        """Return `on_step`, or for `rubrics.INSTRUCTIONS` one question for each prompt."""
        question, fields = asked = self.on_step(step, spec, rubric)
        if rubrics.INSTRUCTIONS not in rubric or isinstance(question, NoAnswer):
            return [asked]
        if not self._exchanges:
            return [Asked(_NO_PROMPT, fields)]
        alone = evolve(question, calls=(), goto=None, state=None, changed=None)
        return [
            Asked(evolve(alone, input=exchange.prompt, output=exchange.work), fields)
            for exchange in self._exchanges.get(step.index, ())
        ]

    def on_handoff(self, producer: Step, consumer: Step, needs: str) -> Asked:
        """Return the question whether a producer gave its consumer what that `needs`."""
        received = received_by(consumer)
        question = Question(
            kind="handoff",
            agent=producer.agent,
            rubric=needs,
            input=producer.input,
            output=producer.output,
            calls=self._calls(producer),
            consumer=consumer.agent,
            received=None if received == producer.output else received,
            state=producer.state,
            changed=producer.changed,
        )
        parties = {"step": producer.index, "consumer_step": consumer.index}
        fields = {"name": "needs", "method": "handoff", "consumer": consumer.agent}
        return Asked(question, parties | fields)

    def on_outcome(self, rubric: str) -> Asked:
        """Return the question whether the run's result meets a rubric."""
        run = self._run
        question = Question(
            kind="outcome", agent=run.name, rubric=rubric, input=run.input, output=result_of(run)
        )
        return Asked(question, {"name": "outcome", "method": "outcome"})

    def handoffs(self) -> Iterator[tuple[Step, Step]]:
        """Yield each producer and consumer. Routers and model calls hand on nothing of theirs."""
        steps = self._run.steps
        for edge in self._run.edges:
            producer, consumer = steps[edge.source], steps[edge.target]
            gave = producer.kind in ("agent", "tool") and producer.ending == "returned"
            if gave and (edge.observed or producer.input != consumer.input):
                yield producer, consumer

    def _reference(self, step: Step, spec: Spec) -> str | None:
        reference: object = spec.reference
        if callable(reference):
            reference = reference(lent_step(step, self._inside[step.index]))
        if reference is None or isinstance(reference, str):
            return reference
        return json.dumps(snapshot(reference), ensure_ascii=False)

    def _calls(self, step: Step) -> tuple[Json, ...]:
        calls = []
        for call in self.calls_of(step):
            result = {"output": call.output} if call.error is None else {"error": call.error}
            calls.append({"tool": call.agent, "input": call.input, **result})
        return tuple(calls)

    def _goto(self, step: Step) -> tuple[str, ...] | None:
        """Return where a step or its tools sent the run, or `None` if it had no such choice."""
        goto = step.goto or tuple(place for call in self.calls_of(step) for place in call.goto)
        has_calls = any(inner.kind in ("model", "tool") for inner in self._inside[step.index])
        if goto or step.routes or has_calls:
            return goto
        return None


def _exchanges_by_step(run: Run) -> dict[int, list[_Exchange]]:
    """Return each step's own conversations with a model.

    A call belongs to the nearest agent or tool around it. In a chat, each reply is such a call.
    """
    exchanges: dict[int, list[_Exchange]] = defaultdict(list)
    for step in run.steps:
        is_reply = run.transcript and is_agent(step) and is_history(step.input)
        if not (step.kind == "model" or is_reply) or step.ending != "returned" or not step.input:
            continue
        _add_call(step, exchanges[step.index])
        for outer in ancestors(run, step.index):
            _add_call(step, exchanges[outer.index])
            if is_agent(outer) or is_tool(outer):
                break
    return dict(exchanges)


def _add_call(call: Step, exchanges: list[_Exchange]) -> None:
    for place, exchange in enumerate(exchanges):
        if _continues(call.input, exchange.last.input):
            exchanges[place] = _Exchange(exchange.first, call)
            return
    exchanges.append(_Exchange(call, call))


def _continues(later: Json, earlier: Json) -> bool:
    if not (isinstance(later, list) and isinstance(earlier, list)) or len(later) <= len(earlier):
        return False
    return bool(without_metadata(later[: len(earlier)]) == without_metadata(earlier))


def ask(asked: Sequence[Asked], judge: JudgeSession | NoAnswer) -> Plan[list[Check]]:
    """Return a check for each question. Where there is no judge to ask, `judge` says why."""
    questions = [each.question for each in asked if isinstance(each.question, Question)]
    if isinstance(judge, NoAnswer):
        answers: list[Answer | NoAnswer] = [judge] * len(questions)
    else:
        answers = yield from judge.grade(questions)
    next_answers = iter(answers)
    checks = []
    for question, fields in asked:
        answer = next(next_answers) if isinstance(question, Question) else question
        checks.append(_check_from(answer, fields))
    return checks


def _check_from(answer: Answer | NoAnswer, fields: dict[str, Json]) -> Check:
    fields = fields | {"source": "model", "reason": answer.reason}
    if isinstance(answer, NoAnswer):
        fields["status"] = "skipped" if answer.skipped else "error"
    elif answer.passed:
        fields["status"] = "pass"
    else:
        reason = answer.reason or "the judge failed it and gave no reason"
        fields |= {"status": "fail", "category": answer.category, "reason": reason}
    return build(Check, fields)
