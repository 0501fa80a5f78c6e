"""What a step's output says, as text, and whether it reports a setback. English only."""

import re
from collections.abc import Iterator

from culpable._evidence.tool_errors import error_in
from culpable._model import Json, Step

BOOKKEEPING = frozenset(
    """tool_call_id call_id run_id request_id trace_id message_id response_metadata usage_metadata
    additional_kwargs usage created created_at updated_at timestamp system_fingerprint elapsed
    latency latency_ms duration duration_ms""".split()  # noqa: SIM905
)
"""Keys whose values differ on every call, whatever the call achieved."""

_OF_A_CALL = frozenset({"args", "arguments", "function", "choices", "input"})
_ENVELOPE = frozenset({"id", "type", "role"})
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


def is_message(value: Json) -> bool:
    """Whether `value` is a chat message or a tool call, whose `id` is fresh each time."""
    return isinstance(value, dict) and (
        ("content" in value and ("type" in value or "role" in value))
        or ("id" in value and not _OF_A_CALL.isdisjoint(value))
    )


def read_by(step: Step) -> Json:
    """The part of its input that a step looked at."""
    if step.reads is None or not isinstance(step.input, dict):
        return step.input
    return {key: value for key, value in step.input.items() if key in step.reads}


def leaves(value: Json, key: str = "") -> Iterator[tuple[str, Json]]:
    """Each scalar in `value`, in order, with the nearest key above it. No bookkeeping."""
    if isinstance(value, dict):
        envelope = _ENVELOPE if is_message(value) else ()
        for name, item in value.items():
            if name not in BOOKKEEPING and name not in envelope:
                yield from leaves(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, key)
    elif value is not None:
        yield key, value


def text_of(value: Json) -> str:
    if isinstance(value, str):
        return value
    return "\n".join(str(leaf) for _, leaf in leaves(value) if leaf != "")


def latest(value: Json) -> Json:
    """`value` with each conversation in it cut down to its last message."""
    if isinstance(value, dict):
        return {key: latest(item) for key, item in value.items()}
    return value[-1:] if isinstance(value, list) and value and is_message(value[-1]) else value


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
