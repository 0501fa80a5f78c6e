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
    tokens_of,
)
from culpable._evidence.judging.reply import answer_in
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
        """Yield what `ask` yields, so that one body serves sync and async clients."""
        asked, problem = question, None
        limit, is_limit_certain = 0, True
        replies: list[Generated] = []
        while True:
            with_system = self._has_system_role
            worded = asked if problem is None else asked_again(asked, problem)
            try:
                replies.append((yield from ask(_messages(worded, with_system))))
            except Exception as error:
                if isinstance(error, CutOff) and problem is None:
                    problem = str(error)
                elif with_system and lacks_system_role(error):
                    self._has_system_role = False
                elif overflowed(error) and recorded_size(asked) // 2 >= FEWEST_CHARS:
                    limit = recorded_size(asked) // 2
                    asked, _ = fit(question, limit)
                    is_limit_certain &= not isinstance(error, SeeminglyCut)
                else:
                    raise
                continue
            try:
                answer = answer_in(asked, replies[-1].value)
            except ValueError as error:
                if problem is None:
                    problem = str(error)
                    continue
                reason = f"its reply was of no use: {error}"
                return Answer(passed=None, reason=reason, **tokens_of(replies))
            if limit:
                answer = evolve(answer, reason=f"{answer.reason} (cut to fit the model's context)")
                if is_limit_certain:
                    self.max_chars = min(self.max_chars, limit)
            return evolve(answer, **tokens_of(replies))


def lacks_system_role(error: BaseException) -> bool:
    return _NO_SYSTEM_ROLE.search(error_text(error)) is not None


def _messages(question: Question, with_system: bool) -> Messages:
    if not with_system:
        return [{"role": "user", "content": question.prompt}]
    return [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": request_for(question)},
    ]
