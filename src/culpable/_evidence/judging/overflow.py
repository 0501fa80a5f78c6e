"""How a model's server shows that a question was too long, or that a reply was cut off."""

import re

from culpable._model.text import error_text

MAX_CHARS = 200_000
"""How much recorded text a question holds, until a judge or its server shows that less fits."""
FEWEST_CHARS = 1000
"""A question is not cut below this."""

_OVERFLOW = re.compile(
    r"context.(?:size|length|window|limit)|model's context|maximum model length|max.model.len"
    r"|(?:prompt|input|request)(?: is| was)? too (?:long|large)|too many (?:input )?tokens"
    r"|input token count.{0,80}exceeds|exceeds the maximum number of tokens"
    r"|maximum prompt length|reduce the length of the (?:messages|prompt)"
    r"|`?inputs`? (?:must have less than|tokens \+)",
    re.IGNORECASE,
)
_NO_SYSTEM_ROLE = re.compile(
    r"(?:system|developer).(?:role|message|prompt|instruction)s?.{0,20}\bnot\b"
    r"|(?:not support|unsupported).{0,40}\bsystem\b|roles must alternate",
    re.IGNORECASE,
)
_FEWEST_CHARS_A_TOKEN = 3
_MOST_CHARS_A_TOKEN = 6


class Overflow(ValueError):
    """The question did not fit the model's context."""


class SeeminglyCut(Overflow):
    """The server answered, but its count of tokens suggests that it dropped part of the prompt."""


class CutOff(ValueError):
    """The reply ended at a limit on tokens."""


def overflowed(error: BaseException) -> bool:
    status = getattr(error, "status_code", None)
    if isinstance(error, Overflow) or status == 413:
        return True
    # A limit on tokens a minute is worded much alike.
    return status != 429 and _OVERFLOW.search(error_text(error)) is not None


def lacks_system_role(error: BaseException) -> bool:
    return _NO_SYSTEM_ROLE.search(error_text(error)) is not None


def require_read_whole(characters: int, tokens: int) -> None:
    """Ollama cuts a prompt to its context and says nothing, but then reports that round size.

    A count that misses a round size by a few tokens must also be too small for the text.
    """
    if tokens < 1000:
        return
    off = min(min(tokens % size, -tokens % size) for size in (500, 512))
    least = _MOST_CHARS_A_TOKEN if off else _FEWEST_CHARS_A_TOKEN
    if off <= 8 and characters > least * tokens:
        raise SeeminglyCut(
            f"the server read {tokens:,} tokens of {characters:,} characters, so it seems to cut "
            "prompts to its context"
        )
