"""What a monitor's runs share to spare the judge: a cache, a token budget and a breaker."""

import hashlib
import inspect
import json
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from culpable._judging.question import Answer, Generated, Question
from culpable._model.record import brief

_CACHED_ANSWERS = 4096
_BUDGET_SECONDS = 3600.0
_FAILURES_TO_OPEN = 5
_OPEN_SECONDS = 30.0


class Thrift:
    def __init__(self, token_budget: int | None = None) -> None:
        self._budget = token_budget
        self._lock = threading.Lock()
        self._answers: OrderedDict[bytes, Answer] = OrderedDict()
        self._spending: deque[tuple[float, int]] = deque()
        self._spent = 0
        self._failures = 0
        self._open_until = 0.0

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

    def guard(self, call: Callable[[], Any], skip: Callable[[str, bool], Any]) -> Callable[[], Any]:
        """`call`, which gives `skip(reason, True)` if by its turn the judge must not be asked."""

        def guarded() -> Any:
            if reason := self._refusal():
                return skip(reason, True)
            try:
                reply = call()
            except Exception:
                self.note_failure()
                raise
            return self._awaited(reply) if inspect.isawaitable(reply) else self._noted(reply)

        async def guarded_on_the_loop() -> Any:
            reply = guarded()
            return await reply if inspect.isawaitable(reply) else reply

        return guarded_on_the_loop if inspect.iscoroutinefunction(call) else guarded

    def note_failure(self) -> None:
        with self._lock:
            self._failures += 1
            if self._failures >= _FAILURES_TO_OPEN:
                self._open_until = time.monotonic() + _OPEN_SECONDS

    def _refusal(self) -> str | None:
        now = time.monotonic()
        with self._lock:
            if now < self._open_until:
                return (
                    f"the judge failed {_FAILURES_TO_OPEN} times in a row, "
                    f"so it is left alone for {_OPEN_SECONDS:g} s"
                )
            while self._spending and self._spending[0][0] < now - _BUDGET_SECONDS:
                self._spent -= self._spending.popleft()[1]
            if self._budget is not None and self._spent >= self._budget:
                return f"the budget of {self._budget:,} tokens an hour is spent"
        return None

    async def _awaited(self, reply: Awaitable[Any]) -> Any:
        try:
            return self._noted(await reply)
        except Exception:
            self.note_failure()
            raise

    def _noted(self, reply: Any) -> Any:
        with self._lock:
            self._failures = 0
            if self._budget is not None and isinstance(reply, Answer | Generated):
                tokens = (reply.tokens_in or 0) + (reply.tokens_out or 0)
                self._spending.append((time.monotonic(), tokens))
                self._spent += tokens
        return reply
