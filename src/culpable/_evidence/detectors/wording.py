"""What words and names say, such as a setback or giving up. English only."""

import functools
import re

from culpable._model import Json, Step
from culpable._values.messages import latest, leaves
from culpable._values.tool_errors import error_in

_SETBACK = re.compile(
    r"\b(?:no (?:\w+ ){0,2}(?:results?|match(?:es)?|found|luck|progress)|nothing (?:\w+ )?found"
    r"|found nothing|not[ _](?:found|ready|yet|available|approved|good enough|done)|unavailable"
    r"|unable to|could ?n[o']t|can(?:no|')t|failed|invalid|timed out|timeout|denied|rejected"
    r"|(?:try|search) again|needs?[ _](?:more|work|revision)|still (?:\w+ing|wrong|not))\b"
    r"|^\W*(?:pending|running|waiting|queued|in[ _]progress|retry|revise|reject|fail|error)\b",
    re.IGNORECASE,
)
_GIVING_UP = re.compile(
    r"\b(?:g(?:ive|ave|iving)[ _]up|unable to|could ?n[o']t|was ?n[o']t able|failed to"
    r"|can(?:no|')t (?:find|answer|complete|determine|help)|too many|timed out"
    r"|max(?:imum)?[ _](?:\w+ ){0,2}(?:attempts|retries|iterations|turns|rounds|steps|time)"
    r"|need more steps|(?:iteration|recursion|time) limit)\b",
    re.IGNORECASE,
)
_APPROVAL = re.compile(r"(?:is_)?(?:ok|success|approved|accepted|passed|valid|done|ready|found)")
_SHORT = 400


def is_setback(step: Step) -> bool:
    """Whether a step failed, found nothing, turned work down or is still waiting."""
    if step.error or error_in(step.output):
        return True
    return any(
        (leaf is False and _APPROVAL.fullmatch(key))
        or (isinstance(leaf, str) and len(leaf) < _SHORT and _SETBACK.search(leaf))
        or (key == "content" and error_in(leaf))
        for key, leaf in leaves(latest(step.output))
    )


def gives_up(value: Json) -> bool:
    return any(
        isinstance(leaf, str) and _GIVING_UP.search(leaf, 0, _SHORT)
        for _, leaf in leaves(latest(value))
    )


@functools.lru_cache(1024)
def words_in_name(name: str) -> tuple[str, ...]:
    """The lowercase words of a name such as `send_email` or `sendEmail`."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def stems_of(text: str, letters: int = 5) -> set[str]:
    """The first letters of each word that has so many, which stand for its topic."""
    return {word[:letters] for word in re.findall(rf"[^\W\d_]{{{letters},}}", text.lower())}
