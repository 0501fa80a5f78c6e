"""What runs share to spare the judge: a cache, a token budget, a breaker and slots for calls."""

import asyncio
import contextlib
import hashlib
import inspect
import json
import os
import sys
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from culpable._evidence.judging import NoAnswer
from culpable._evidence.judging.question import Answer, Generated, Question
from culpable._evidence.judging.truncate import CutOff, overflowed
from culpable._model.record import brief
from culpable._runtime.forks import new_lock
from culpable._runtime.plans import Overdue

_CACHED_ANSWERS = 4096
_BUDGET_SECONDS = 3600.0
_FAILURES_TO_OPEN = 5
_OPEN_SECONDS = 30.0
_CHARS_A_TOKEN = 4
_POLL_SECONDS = 0.01

_in_a_call: ContextVar[bool] = ContextVar("culpable_in_a_judge", default=False)
_by_judge: "weakref.WeakValueDictionary[tuple[int, int, int], Slots]" = (
    weakref.WeakValueDictionary()
)


def estimated_tokens(characters: int) -> int:
    return characters // _CHARS_A_TOKEN


class JudgeCall(NamedTuple):
    """One question, ready to be put to a judge."""

    function: Callable[[], Any]
    characters: int
    """Its size, from which the tokens are estimated if the judge reports none."""


class AnswerCache:
    """The latest answers, by their question."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._answers: OrderedDict[bytes, Answer] = OrderedDict()

    @staticmethod
    def key_of(question: Question) -> bytes:
        return hashlib.sha256(json.dumps(question, default=brief).encode()).digest()

    def recall(self, keys: Iterable[bytes]) -> dict[bytes, Answer]:
        with self._lock:
            found = {key: self._answers[key] for key in keys if key in self._answers}
            for key in found:
                self._answers.move_to_end(key)
        return found

    def remember(self, key: bytes, answer: Answer) -> None:
        with self._lock:
            self._answers[key] = answer
            if len(self._answers) > _CACHED_ANSWERS:
                self._answers.popitem(last=False)


class TokenBudget:
    """The tokens that a judge may use in an hour. `None` is any number."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._lock = new_lock()
        self._spending: deque[tuple[float, int]] = deque()
        self._spent = 0

    def take(self, estimate: int) -> str | None:
        """Count a question before it is asked, so that many at once cannot overspend.

        Return why it must not be asked, if the budget is spent.
        """
        if self._limit is None:
            return None
        with self._lock:
            while self._spending and self._spending[0][0] < time.monotonic() - _BUDGET_SECONDS:
                self._spent -= self._spending.popleft()[1]
            if self._spent >= self._limit:
                return f"the budget of {self._limit:,} tokens an hour is spent"
            self._add(estimate)
        return None

    def correct(self, tokens: int) -> None:
        """Add the difference between what a question cost and its estimate."""
        if self._limit is not None:
            with self._lock:
                self._add(tokens)

    def _add(self, tokens: int) -> None:
        self._spending.append((time.monotonic(), tokens))
        self._spent += tokens


class CircuitBreaker:
    """Leaves a judge alone for a while after it has failed several times in a row."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._failures = 0
        self._open_until = 0.0

    def note_success(self) -> None:
        with self._lock:
            self._failures = 0

    def note_failure(self) -> None:
        with self._lock:
            self._failures += 1
            if self._failures >= _FAILURES_TO_OPEN:
                self._open_until = time.monotonic() + _OPEN_SECONDS

    def refusal(self) -> str | None:
        if time.monotonic() >= self._open_until:
            return None
        return (
            f"the judge failed {_FAILURES_TO_OPEN} times in a row, "
            f"so it is left alone for {_OPEN_SECONDS:g} s"
        )


class JudgeLimits:
    """The cache, the budget and the breaker of one monitor's judge."""

    def __init__(self, token_budget: int | None = None) -> None:
        self.cache = AnswerCache()
        self.budget = TokenBudget(token_budget)
        self.breaker = CircuitBreaker()
        self.max_chars = sys.maxsize
        """What the judge's overflows have shown it to hold at most."""

    def guard(self, call: JudgeCall) -> Callable[[], Any]:
        """Return `call`, which gives `NoAnswer` if by its turn the judge must not be asked."""
        estimate = estimated_tokens(call.characters)

        def guarded() -> Any:
            refusal = self.breaker.refusal() or self.budget.take(estimate)
            if refusal:
                return NoAnswer(refusal, skipped=True)
            try:
                reply = call.function()
            except Exception as error:
                self._note_error(error, estimate)
                raise
            if inspect.isawaitable(reply):
                return self._awaited(reply, estimate)
            return self._noted(reply, estimate)

        async def guarded_on_the_loop() -> Any:
            reply = guarded()
            return await reply if inspect.isawaitable(reply) else reply

        return guarded_on_the_loop if inspect.iscoroutinefunction(call.function) else guarded

    async def _awaited(self, reply: Awaitable[Any], estimate: int) -> Any:
        try:
            return self._noted(await reply, estimate)
        except Exception as error:
            self._note_error(error, estimate)
            raise

    def _note_error(self, error: Exception, estimate: int) -> None:
        if not isinstance(error, CutOff):  # That reply was paid for.
            self.budget.correct(-estimate)
        if not overflowed(error):  # That is the question's fault, and it is asked again.
            self.breaker.note_failure()

    def _noted(self, reply: Any, estimate: int) -> Any:
        self.breaker.note_success()
        if isinstance(reply, Answer | Generated):
            reported = (reply.tokens_in or 0) + (reply.tokens_out or 0)
            if reported:
                self.budget.correct(reported - estimate)
        return reply


class Slots:
    """A judge's own `concurrency`, held across the runs, threads and event loops of a process.

    A call holds its slot until it really ends, even if nobody waits for it any more.
    """

    def __init__(self, judge: object, count: int) -> None:
        self._judge = judge  # So that its id is not used again.
        self._free = threading.Semaphore(count)

    def in_turn(self, call: Callable[[], Any], deadline: float) -> Callable[[], Any]:
        """Return `call`, which first waits for a slot."""

        def waiting() -> Any:
            if not self._free.acquire(timeout=max(deadline - time.monotonic(), 0)):
                raise Overdue
            with self._held():
                reply = call()
            return self._awaiting(lambda: reply) if inspect.isawaitable(reply) else reply

        async def awaiting() -> Any:
            return await self._awaiting(call)

        return awaiting if inspect.iscoroutinefunction(call) else waiting

    async def _awaiting(self, call: Callable[[], Awaitable[Any]]) -> Any:
        # No lock of asyncio's works across loops.
        while not self._free.acquire(blocking=False):
            await asyncio.sleep(_POLL_SECONDS)
        with self._held():
            return await call()

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        _in_a_call.set(True)  # Each call has a context of its own.
        try:
            yield
        finally:
            self._free.release()


def slots_of(judge: object, count: int) -> Slots | None:
    """Return a judge's slots, or `None` within its own call, which would wait for itself."""
    if _in_a_call.get():
        return None
    return _by_judge.setdefault((os.getpid(), id(judge), count), Slots(judge, count))
