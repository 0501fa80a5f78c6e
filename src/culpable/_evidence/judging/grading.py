"""One question to a chat model, asked again where its server or its reply calls for that."""

import re
from collections.abc import Callable, Generator
from typing import Any, TypeAlias

from culpable._evidence.judging.prompt import INSTRUCTIONS
from culpable._evidence.judging.question import (
    Answer,
    Generated,
    Question,
    asked_again,
    request_for,
)
from culpable._evidence.judging.reply import answer_in, unusable
from culpable._evidence.judging.truncate import (
    FEWEST_CHARS,
    MAX_CHARS,
    CutOff,
    SeeminglyCut,
    fit,
    overflowed,
    recorded_size,
)
from culpable._model.record import evolve
from culpable._model.text import error_text

Messages: TypeAlias = list[dict[str, str]]

_NO_SYSTEM_ROLE = re.compile(
    r"(?:system|developer).(?:role|message|prompt|instruction)s?.{0,20}\bnot\b"
    r"|(?:not support|unsupported).{0,40}\bsystem\b|roles must alternate",
    re.IGNORECASE,
)


class ChatJudge:
    """What the judges on chat models share, and what they have learnt about their model."""

    max_chars = MAX_CHARS
    _has_system_role = True

    def _grading(
        self, question: Question, ask: Callable[[Messages], Generator[Any, Any, Generated]]
    ) -> Generator[Any, Any, Answer]:
        """Yields what `ask` yields, so that one body serves sync and async clients."""
        asked, problem, limit, is_certain = question, None, 0, True
        spent = Generated(value=None)
        while True:
            with_system = self._has_system_role
            worded = asked if problem is None else asked_again(asked, problem)
            try:
                reply = yield from ask(_messages(worded, with_system))
            except Exception as error:
                if isinstance(error, CutOff) and problem is None:
                    problem = str(error)
                elif with_system and lacks_system_role(error):
                    self._has_system_role = False
                elif overflowed(error) and (limit := recorded_size(asked) // 2) >= FEWEST_CHARS:
                    asked, _ = fit(question, limit)
                    is_certain &= not isinstance(error, SeeminglyCut)
                else:
                    raise
                continue
            spent = Generated(
                value=reply.value,
                tokens_in=spent.tokens_in + reply.tokens_in,
                tokens_out=spent.tokens_out + reply.tokens_out,
                tokens_cached=spent.tokens_cached + reply.tokens_cached,
            )
            try:
                answer = answer_in(asked, spent)
            except ValueError as error:
                if problem is None:
                    problem = str(error)
                    continue
                return unusable(spent, error)
            if not limit:
                return answer
            if is_certain:
                self.max_chars = min(self.max_chars, limit)
            return evolve(answer, reason=f"{answer.reason} (cut to fit the model's context)")


def lacks_system_role(error: BaseException) -> bool:
    return _NO_SYSTEM_ROLE.search(error_text(error)) is not None


def _messages(question: Question, with_system: bool) -> Messages:
    if not with_system:
        return [{"role": "user", "content": question.prompt}]
    return [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": request_for(question)},
    ]
