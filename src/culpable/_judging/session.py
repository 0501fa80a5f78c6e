"""One run's questions to a judge: asked together, under a deadline, with their cost."""

import functools
import importlib
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from culpable._async import Batch, GivenUp, Overdue, Plan
from culpable._judging.limits import JudgeLimits
from culpable._judging.question import Answer, Generated, Judge, Question
from culpable._judging.reply import answer_for, data_in
from culpable._judging.truncate import fit
from culpable._model import Cost, Json, evolve
from culpable._model.record import copy_of
from culpable._text import error_text, shortened

_CONCURRENCY = 8
DEADLINE = 60.0
_MAX_CHARS = 60_000


@dataclass(frozen=True)
class NoAnswer:
    """Why a judge gave no answer."""

    reason: str
    skipped: bool = False
    """It was never asked."""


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
        self._seconds = deadline or _option(judge, "deadline", DEADLINE)
        self._limits = limits or JudgeLimits()
        self._deadline: float | None = None
        self._unprepared: NoAnswer | None = None
        self.max_chars: int = _option(judge, "max_chars", _MAX_CHARS)
        self.can_generate = callable(getattr(judge, "generate", None))
        self.cost = Cost()

    def grade(self, questions: Sequence[Question]) -> Plan[list[Answer | NoAnswer]]:
        """One answer for each question. Where one had to be cut, its reason says so."""
        fitted = [fit(question, self.max_chars) for question in questions]
        keys = [self._limits.cache.key_of(question) for question, _ in fitted]
        known: dict[bytes, Answer | NoAnswer] = dict(self._limits.cache.recall(keys))
        fresh = {key: each for key, (each, _) in zip(keys, fitted, strict=True) if key not in known}
        self.cost = evolve(self.cost, cached=self.cost.cached + len(keys) - len(fresh))
        calls = [functools.partial(self._judge.grade, _lent(each)) for each in fresh.values()]
        for (key, question), reply in zip(
            fresh.items(), (yield from self._ask(calls)), strict=True
        ):
            known[key] = answer = _answer_in(reply, question)
            if isinstance(answer, Answer):
                self._limits.cache.remember(key, answer)
        return [
            _noting_cut(known[key], self.max_chars) if cut else known[key]
            for key, (_, cut) in zip(keys, fitted, strict=True)
        ]

    def generate(self, requests: Sequence[tuple[str, Json]]) -> Plan[list[Json | NoAnswer]]:
        """For each prompt and JSON Schema, data that fits the schema. Prompts are never cut."""
        if not self.can_generate:
            return [NoAnswer("the judge has no generate()", skipped=True)] * len(requests)
        generate = self._judge.generate  # type: ignore[attr-defined]
        replies = yield from self._ask([functools.partial(generate, *each) for each in requests])
        return [
            _generated_in(reply, *request) for reply, request in zip(replies, requests, strict=True)
        ]

    def renew(self) -> None:
        """Start the deadline afresh, after time that was not the judge's."""
        if self._deadline is not None:
            self._deadline = time.monotonic() + self._seconds

    def _ask(self, calls: Sequence[Callable[[], Any]]) -> Plan[list[Any]]:
        if not calls:
            return []
        yield from self._prepare()
        if self._unprepared:
            return [self._unprepared] * len(calls)
        started = time.monotonic()
        guarded = [self._limits.guard(call, NoAnswer) for call in calls]
        replies = yield Batch(guarded, self._concurrency, self._deadline)
        asked = [reply for reply in replies if not isinstance(reply, NoAnswer | GivenUp)]
        counted = [reply for reply in asked if isinstance(reply, Answer | Generated)]
        if any(isinstance(reply, Overdue) for reply in asked):
            self._limits.breaker.note_failure()
        self.cost = evolve(
            self.cost,
            questions=self.cost.questions + len(asked),
            tokens_in=self.cost.tokens_in + sum(reply.tokens_in or 0 for reply in counted),
            tokens_out=self.cost.tokens_out + sum(reply.tokens_out or 0 for reply in counted),
            seconds=self.cost.seconds + time.monotonic() - started,
        )
        return [self._without_error(reply) for reply in replies]

    def _prepare(self) -> Plan[None]:
        if self._deadline is not None:
            return
        slow = [getattr(self._judge, "prepare", None)]
        if "jsonschema" not in sys.modules:  # Replies need it, and importing it would stall a loop.
            slow.append(functools.partial(importlib.import_module, "jsonschema"))
        if calls := [call for call in slow if call]:
            result, *_ = yield Batch(calls)
            if isinstance(result, BaseException):
                self._unprepared = self._without_error(result)
        self._deadline = time.monotonic() + self._seconds

    def _without_error(self, reply: Any) -> Any:
        if isinstance(reply, GivenUp):
            return NoAnswer(str(reply), skipped=True)
        if isinstance(reply, Overdue):
            return NoAnswer(f"the judge timed out: no answer within {self._seconds:g} s")
        if isinstance(reply, BaseException):
            return NoAnswer(f"the judge failed: {shortened(error_text(reply), 500)}")
        return reply


def _option(judge: Judge, name: str, default: Any) -> Any:
    value = getattr(judge, name, None)
    return value if isinstance(value, int | float) and value > 0 else default


def _lent(question: Question) -> Question:
    return evolve(
        question,
        input=copy_of(question.input),
        output=copy_of(question.output),
        received=copy_of(question.received),
        calls=tuple(copy_of(question.calls)),
    )


def _answer_in(reply: Any, question: Question) -> Answer | NoAnswer:
    if isinstance(reply, NoAnswer):
        return reply
    if isinstance(reply, bool):
        return Answer(passed=reply)
    if isinstance(reply, str | dict):
        reply = answer_for(question, Generated(value=reply))
    if not isinstance(reply, Answer):
        return NoAnswer(f"the judge returned {type(reply).__name__}, not an Answer or a bool")
    if not isinstance(reply.passed, bool):
        return NoAnswer(f"the judge could not tell{': ' if reply.reason else ''}{reply.reason}")
    listed = not question.categories or reply.category in question.categories
    category = reply.category if listed and isinstance(reply.category, str) else None
    return evolve(reply, reason=shortened(str(reply.reason or ""), 2000), category=category)


def _generated_in(reply: Any, prompt: str, schema: Json) -> Json | NoAnswer:
    if isinstance(reply, NoAnswer):
        return reply
    try:
        return data_in(reply.value if isinstance(reply, Generated) else reply, schema, prompt)
    except ValueError as error:
        return NoAnswer(f"the judge's reply was of no use: {error}")


def _noting_cut(answer: Answer | NoAnswer, limit: int) -> Answer | NoAnswer:
    if isinstance(answer, NoAnswer):
        return answer
    note = f"(cut to fit the judge's {limit:,} characters)"
    return evolve(answer, reason=f"{answer.reason} {note}".strip())
