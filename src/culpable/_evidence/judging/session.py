"""One run's questions to a judge: asked together, under a deadline, with their cost."""

import functools
import importlib
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from culpable._evidence.judging import NoAnswer
from culpable._evidence.judging.limits import JudgeCall, JudgeLimits, slots_of
from culpable._evidence.judging.prompt import followed_by, second_try
from culpable._evidence.judging.question import (
    Answer,
    Generated,
    Judge,
    Question,
    asked_again,
    tokens_of,
)
from culpable._evidence.judging.reply import answer_in, data_in
from culpable._evidence.judging.truncate import (
    FEWEST_CHARS,
    MAX_CHARS,
    CutOff,
    SeeminglyCut,
    fit,
    overflowed,
    recorded_size,
)
from culpable._model import Cost, Json, evolve
from culpable._model.record import copy_of
from culpable._model.text import error_text, shortened
from culpable._runtime.plans import DEADLINE, Batch, GivenUp, Overdue, Plan

__all__ = ["JudgeSession", "NoAnswer", "Request"]

T = TypeVar("T")
Request: TypeAlias = tuple[str, Json]
"""A prompt, and the JSON Schema of its answer."""

_CONCURRENCY = 8


class JudgeSession:
    """Puts one run's questions to a judge. Nothing that the judge does can raise from here."""

    def __init__(
        self,
        judge: Judge,
        *,
        concurrency: int | None = None,
        deadline: float | None = None,
        limits: JudgeLimits | None = None,
    ) -> None:
        self._judge = judge
        self._concurrency = concurrency or _option(judge, "concurrency", _CONCURRENCY)
        own_limit = _option(judge, "concurrency", None)
        self._slots = own_limit and slots_of(judge, max(int(own_limit), concurrency or 1))
        self._seconds = deadline or _option(judge, "deadline", DEADLINE)
        self._limits = limits or JudgeLimits()
        self._deadline: float | None = None
        self._unprepared: NoAnswer | None = None
        self.max_chars: int = min(_option(judge, "max_chars", MAX_CHARS), self._limits.max_chars)
        self.can_generate = callable(getattr(judge, "generate", None))
        self.reviews_unasked = self.can_generate and getattr(judge, "reviews_unasked", True)
        self.cost = Cost()

    def grade(self, questions: Sequence[Question]) -> Plan[list[Answer | NoAnswer]]:
        """Return an answer for each question. Where one had to be cut, its reason says so."""
        answers: dict[int, Answer | NoAnswer] = {}
        due = list(range(len(questions)))
        while due:
            fitted = [fit(questions[place], self.max_chars) for place in due]
            graded = yield from self._graded([question for question, _ in fitted])
            overflows = {}
            for place, (question, is_cut), answer in zip(due, fitted, graded, strict=True):
                answers[place] = _noting_cut(answer, self.max_chars) if is_cut else answer
                if isinstance(answer, NoAnswer) and answer.overflow:
                    overflows[place] = recorded_size(question), answer.overflow
            due = list(overflows) if self._shrink(list(overflows.values())) else []
        return [answers[place] for place in range(len(questions))]

    def generate(self, word: Callable[[int], Sequence[Request]]) -> Plan[list[Json | NoAnswer]]:
        """Return data that fits the schema, for each prompt and JSON Schema that `word` gives.

        `word` is told how many characters fit, and is called again with fewer if they did not.
        """
        known: dict[str, Json | NoAnswer] = {}
        while True:
            requests = word(self.max_chars)
            fresh = {prompt: schema for prompt, schema in requests if prompt not in known}
            answers = yield from self._generated(list(fresh.items()))
            overflows = []
            for prompt, answer in zip(fresh, answers, strict=True):
                known[prompt] = answer
                if isinstance(answer, NoAnswer) and answer.overflow:
                    overflows.append((len(prompt), answer.overflow))
            if not self._shrink(overflows):
                return [known[prompt] for prompt, _ in requests]

    def _graded(self, questions: Sequence[Question]) -> Plan[list[Answer | NoAnswer]]:
        keys = [self._limits.cache.key_of(question) for question in questions]
        known: dict[bytes, Answer | NoAnswer] = dict(self._limits.cache.recall(keys))
        fresh = {key: each for key, each in zip(keys, questions, strict=True) if key not in known}
        self.cost = evolve(self.cost, cached=self.cost.cached + len(keys) - len(fresh))

        def call(question: Question, problem: str | None) -> JudgeCall:
            asked = _lent(question) if problem is None else asked_again(_lent(question), problem)
            return JudgeCall(functools.partial(self._judge.grade, asked), recorded_size(asked))

        answers = yield from self._ask_twice(list(fresh.values()), call, _answer_in)
        for key, answer in zip(fresh, answers, strict=True):
            known[key] = answer
            if isinstance(answer, Answer):
                self._limits.cache.remember(key, answer)
        return [known[key] for key in keys]

    def _generated(self, requests: Sequence[Request]) -> Plan[list[Json | NoAnswer]]:
        if not self.can_generate:
            return [NoAnswer("the judge has no generate()", skipped=True)] * len(requests)

        def call(request: Request, problem: str | None) -> JudgeCall:
            prompt, schema = request
            if problem is not None:
                prompt = followed_by(prompt, second_try(problem))
            generate = self._judge.generate  # type: ignore[attr-defined]
            return JudgeCall(functools.partial(generate, prompt, schema), len(prompt))

        return (yield from self._ask_twice(requests, call, _generated_in))

    def _ask_twice(
        self,
        asked: Sequence[T],
        call: Callable[[T, str | None], JudgeCall],
        read: Callable[[Any, T], Any],
    ) -> Plan[list[Any]]:
        """Ask each, and once more where the reply had a problem that the model can mend."""
        replies = yield from self._ask([call(question, None) for question in asked])
        answers = list(map(read, replies, asked))
        problems = {
            place: answer.problem
            for place, answer in enumerate(answers)
            if isinstance(answer, NoAnswer) and answer.problem
        }
        replies = yield from self._ask([call(asked[place], problems[place]) for place in problems])
        for place, reply in zip(problems, replies, strict=True):
            if not (isinstance(reply, NoAnswer) and reply.skipped):
                answers[place] = read(reply, asked[place])
        return answers

    def _shrink(self, overflows: list[tuple[int, BaseException]]) -> bool:
        """Lower `max_chars` below each size that overflowed, and return whether it was lowered."""
        if not overflows:
            return False
        size, error = min(overflows, key=lambda overflow: overflow[0])
        smaller = min(size, self.max_chars) * 3 // 5
        if smaller < FEWEST_CHARS:
            return False
        self.max_chars = smaller
        if not isinstance(error, SeeminglyCut):
            self._limits.max_chars = smaller
        return True

    def renew(self) -> None:
        """Start the deadline afresh, after time that was not the judge's."""
        if self._deadline is not None:
            self._deadline = time.monotonic() + self._seconds

    def _ask(self, calls: Sequence[JudgeCall]) -> Plan[list[Any]]:
        if not calls:
            return []
        yield from self._prepare()
        if self._unprepared:
            return [self._unprepared] * len(calls)
        started = time.monotonic()
        guarded = [self._limits.guard(call) for call in calls]
        if self._slots and self._deadline:
            guarded = [self._slots.in_turn(call, self._deadline) for call in guarded]
        replies = yield Batch(guarded, self._concurrency, self._deadline)
        asked = [reply for reply in replies if not isinstance(reply, NoAnswer | GivenUp)]
        if any(isinstance(reply, Overdue) for reply in asked):
            self._limits.breaker.note_failure()
        self.cost = evolve(
            self.cost,
            questions=self.cost.questions + len(asked),
            seconds=self.cost.seconds + time.monotonic() - started,
            **tokens_of([self.cost, *asked]),
        )
        return [self._without_error(reply) for reply in replies]

    def _prepare(self) -> Plan[None]:
        if self._deadline is not None:
            return
        slow = [getattr(self._judge, "prepare", None)]
        if "jsonschema" not in sys.modules:  # Replies need it, and importing it would stall a loop.
            slow.append(functools.partial(importlib.import_module, "jsonschema"))
        calls = [call for call in slow if call]
        if calls:
            result, *_ = yield Batch(calls)
            if isinstance(result, BaseException):
                self._unprepared = self._without_error(result)
        self._deadline = time.monotonic() + self._seconds

    def _without_error(self, reply: Any) -> Any:
        if isinstance(reply, GivenUp):
            return NoAnswer(str(reply), skipped=True)
        if isinstance(reply, Overdue):
            return NoAnswer(
                f"the judge timed out: no answer within {self._seconds:g} s, "
                "which Monitor(deadline=...) can lengthen"
            )
        if isinstance(reply, BaseException):
            return NoAnswer(
                f"the judge failed: {shortened(error_text(reply), 500)}",
                problem=str(reply) if isinstance(reply, CutOff) else None,
                overflow=reply if overflowed(reply) else None,
            )
        return reply


def _option(judge: Judge, name: str, default: Any) -> Any:
    """Return one of a judge's own settings, if it is a positive number."""
    value = getattr(judge, name, None)
    return value if isinstance(value, int | float) and value > 0 else default


def _lent(question: Question) -> Question:
    """Return a copy of a question, in which a judge cannot change the run's values."""
    return evolve(
        question,
        input=copy_of(question.input),
        output=copy_of(question.output),
        received=copy_of(question.received),
        calls=tuple(copy_of(question.calls)),
    )


def _answer_in(reply: Any, question: Question) -> Answer | NoAnswer:
    if isinstance(reply, NoAnswer):
        return replace(reply, problem=None)  # A judge that was cut off has already asked again.
    if isinstance(reply, bool):
        return Answer(passed=reply)
    if isinstance(reply, str | dict):
        try:
            reply = answer_in(question, reply)
        except ValueError as error:
            reason = f"the judge could not tell: its reply was of no use: {error}"
            return NoAnswer(reason, problem=str(error))
    if not isinstance(reply, Answer):
        return NoAnswer(f"the judge returned {type(reply).__name__}, not an Answer or a bool")
    if not isinstance(reply.passed, bool):
        return NoAnswer(f"the judge could not tell{': ' if reply.reason else ''}{reply.reason}")
    listed = not question.categories or reply.category in question.categories
    category = reply.category if listed and isinstance(reply.category, str) else None
    return evolve(reply, reason=shortened(str(reply.reason or ""), 2000), category=category)


def _generated_in(reply: Any, request: Request) -> Json | NoAnswer:
    prompt, schema = request
    if isinstance(reply, NoAnswer):
        return reply
    try:
        return data_in(reply.value if isinstance(reply, Generated) else reply, schema, prompt)
    except ValueError as error:
        return NoAnswer(f"the judge's reply was of no use: {error}", problem=str(error))


def _noting_cut(answer: Answer | NoAnswer, limit: int) -> Answer | NoAnswer:
    if isinstance(answer, NoAnswer):
        return answer
    note = f"(cut to fit the judge's {limit:,} characters)"
    return evolve(answer, reason=f"{answer.reason} {note}".strip())
