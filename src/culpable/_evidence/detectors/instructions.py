"""What an agent was told to do and did not."""

import re
from collections.abc import Iterator

from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.detectors.wording import stems_of
from culpable._evidence.dialogue import Utterance
from culpable._text import quoted
from culpable._values.messages import text_of

_ORDER = re.compile(
    r"(?:^|[.!?\n]\s{0,4}|\b(?:please|and|then|also|must|always) )"
    r"(?:open|visit|go to|navigate|search|look up|find|fetch|read|download|check|verify|include"
    r"|cite|use|call|run|execute|write|list|extract|quote|mention|compute|calculate|report"
    r"|summari[sz]e)\b((?:[^.!?\n]|[.?](?=\S)){1,300})",
    re.IGNORECASE,
)
_NAMED = re.compile(
    r"https?://(?:www\.)?([\w.-]+\w)|(?<!\w)[\"'`“]([^\"'`”\n]{3,60})[\"'`”](?!\w)"
    r"|\b([\w-]+\.(?:com|org|gov|csv|pdf|json|xlsx|txt)\b|[a-z]+(?:_[a-z]+)+\b)"
)
_OPTIONAL = re.compile(r"\b(?:such as|for example|e\.g|like|or|if)\b", re.IGNORECASE)
_SAME_ORDER = 0.7
_ENOUGH_WORDS = 4
_LONGEST_ORDER = 1500


def ignored_instructions(scan: Scan) -> Iterator[Finding]:
    """Each reply that shows no trace of what its instruction named or was about."""
    run, turns = scan.run, scan.utterances
    calls: dict[int | None, list[str]] = {}
    for turn in turns:
        step = turn.step
        if step.kind == "tool":
            caller = step.after[0] if step.parent is None and step.after else step.parent
            calls.setdefault(caller, []).append(f"{step.agent} {text_of(step.input)}")
    handed_to = {
        edge.target
        for edge in run.edges
        if edge.observed and run.steps[edge.source].agent != run.steps[edge.target].agent
    }
    answered = {turn.told_by for turn in turns}
    for turn in turns:
        if turn.index and (other := _spoke_instead(turns[turn.index - 1], turn, answered)):
            yield Finding(turn.index, other)
        if turn.told_by is not None:
            order = turns[turn.told_by].text
        elif isinstance(turn.step.input, str) and turn.index in handed_to:
            order = turn.step.input
        else:
            continue
        if (
            turn.speaks
            and not turn.error
            and len(order) < _LONGEST_ORDER
            and _is_order(order, turn)
        ):
            done = " ".join([turn.text, turn.step.agent, *calls.get(turn.index, ())]).lower()
            if skipped := _skipped(order, done):
                yield Finding(turn.index, skipped)


def _spoke_instead(order: Utterance, reply: Utterance, answered: set[int | None]) -> str | None:
    addressed = order.step.goto and isinstance(order.step.output, str) and " " in order.text
    named = (order.step.agent, *order.step.goto)
    if addressed and order.index not in answered and reply.speaks and reply.step.agent not in named:
        return f"it took a turn that step {order.index} gave to {quoted(order.step.goto[0])}"
    return None


def _is_order(text: str, reply: Utterance) -> bool:
    return reply.told_by is not None or _ORDER.match(text.lstrip()) is not None


def _skipped(order: str, done: str) -> str | None:
    wanted = [found[1] for found in _ORDER.finditer(order)]
    for clause in wanted:
        names = [next(filter(None, found.groups())) for found in _NAMED.finditer(clause)]
        missing = names and not any(name.strip(" .,").lower() in done for name in names)
        if missing and not _OPTIONAL.search(clause):
            return f"its instruction names {quoted(names[0])}, and its work never does"
    topic = stems_of(" ".join(wanted))
    reply = stems_of(done)
    if min(len(topic), len(reply)) >= _ENOUGH_WORDS and topic.isdisjoint(reply):
        return f"its reply has nothing to do with {quoted(order.strip())}"
    return None


def asked_again(scan: Scan) -> Iterator[Finding]:
    """Each reply after which its agent was given much the same instruction once more."""
    turns = scan.utterances
    previous: dict[str, tuple[Utterance, set[str]]] = {}
    for turn in turns:
        if turn.told_by is None:
            continue
        order = stems_of(turns[turn.told_by].text)
        reply, before = previous.get(turn.step.agent, (turn, set()))
        if len(order) >= _ENOUGH_WORDS and len(order & before) >= _SAME_ORDER * len(order):
            reason = f"the instruction had to be repeated in step {turn.told_by}"
            yield Finding(reply.index, reason)
        previous[turn.step.agent] = turn, order
