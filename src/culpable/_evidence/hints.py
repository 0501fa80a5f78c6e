"""Reasons to suspect a step that are too weak to accuse it."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from culpable._evidence.commitment import commitment
from culpable._evidence.dialogue import Utterance, turns_of
from culpable._evidence.instructions import asked_again, ignored_instructions
from culpable._graph.episode import role_of
from culpable._model import Hint, Run
from culpable._text import quoted
from culpable._values.tool_errors import returned_error

_INVENTION = re.compile(
    r"\b(?:hypothetical|simulated|synthetic|fictional|made[- ]up|dummy|mock|fake|placeholder"
    r"|assumed) (?:\w+ ){0,2}(?:data|value|number|figure|result|output|price|example|list|content"
    r"|scenario)"
    r"|\b(?:I|we|let's|let us|I'll|we'll)(?: (?:will|can|shall|have|had|need|to|just|now|simply))*"
    r" (?:assumed?|simulated?|guess(?:ed)?|ma[dk]e (?:\w+ ){0,3}up|invent(?:ed)?"
    r"|fabricated|pretend)\b"
    r"|\bfor (?:the sake|the purposes?) of (?:this )?(?:example|illustration|demonstration)",
    re.IGNORECASE,
)
_LOOKED_IT_UP = re.compile(
    r"\b(?:(?:upon|after|based on) (?:(?:my|our|a|manual|manually|carefully) )?"
    r"(?:review|verif|check|examin|search|research|watch|listen|inspect|access)"
    r"|I(?: have|'ve) (?:\w+ly )?(?:reviewed|checked|accessed|watched|searched|found|gathered))"
    # Reading what another agent said needs no tool.
    r"(?![^.\n]{0,40}\b(?:provided|above|given|previous|steps?|calculations?|your)\b)",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"\b(?:not|never|no|without|avoid|instead of|rather than|if)\b|n't", re.I)
_CONVERSATION = 5


def hints(run: Run) -> list[Hint]:
    """What code can read from the words and values of a run that went wrong.

    But for tool errors, a kind is given once, to the earliest step: later ones tend to follow.
    """
    turns = turns_of(run)
    kinds = (
        _inventions(turns),
        _unsupported_claims(run, turns),
        commitment(run, turns),
        _unrecovered_errors(turns),
        _empty_results(turns),
        ignored_instructions(run, turns),
        asked_again(turns),
        _first_attempt(run, turns),
    )
    return [*_tool_errors(run), *(hint for each in kinds for hint in itertools.islice(each, 1))]


def _tool_errors(run: Run) -> Iterator[Hint]:
    for step in run.steps:
        if role_of(step) == "tool" and (error := returned_error(step)):
            yield Hint(kind="tool_error", step=step.index, reason=error)


def _said(pattern: re.Pattern[str], turn: Utterance) -> str | None:
    for found in pattern.finditer(turn.text) if turn.speaks else ():
        if not _DENIAL.search(turn.text, max(0, found.start() - 30), found.start()):
            return quoted(turn.text[found.start() : found.end() + 60].partition("\n")[0])
    return None


def _inventions(turns: Sequence[Utterance]) -> Iterator[Hint]:
    for turn in turns:
        if not turn.sets_task and (words := _said(_INVENTION, turn)):
            yield Hint(kind="invention", step=turn.index, reason=f"it says {words}")


def _unsupported_claims(run: Run, turns: Sequence[Utterance]) -> Iterator[Hint]:
    """Claims to have looked something up, made before any source had given anything."""
    informed = {edge.target for edge in run.edges if edge.observed}
    informed.update(s.parent for s in run.steps if s.parent is not None and s.kind != "model")
    for turn in turns:
        if turn.error or turn.printed_nothing or turn.sets_task:
            continue
        if turn.ran_program or turn.index in informed or _is_data(turn):
            return
        if not turn.has_code and (words := _said(_LOOKED_IT_UP, turn)):
            reason = f"it says {words}, but no tool had given a result"
            yield Hint(kind="unsupported_claim", step=turn.index, reason=reason)


def _is_data(turn: Utterance) -> bool:
    return role_of(turn.step) == "tool" or not (turn.speaks or isinstance(turn.step.output, str))


def _unrecovered_errors(turns: Sequence[Utterance]) -> Iterator[Hint]:
    """Errors after which the agent that reported them never did better."""
    open_errors: dict[str, Utterance] = {}
    for turn in turns:
        if not turn.error:
            open_errors.pop(turn.step.agent, None)
        elif turn.step.error_from is None:
            open_errors.setdefault(turn.step.agent, turn)
    for turn in open_errors.values():
        # A tool's own error already counts against it.
        if turn.ran_program or role_of(turn.step) != "tool":
            yield Hint(kind="unrecovered_error", step=turn.author, reason=turn.error or "")


def _empty_results(turns: Sequence[Utterance]) -> Iterator[Hint]:
    for turn in turns:
        if turn.printed_nothing:
            reason = f"its program gave nothing in step {turn.index}"
            yield Hint(kind="empty_result", step=turn.author, reason=reason)


def _first_attempt(run: Run, turns: Sequence[Utterance]) -> Iterator[Hint]:
    """In a group chat everyone builds on the first piece of work, though no edge shows it."""
    speakers = Counter(turn.step.agent for turn in turns)
    assumed = sum(not edge.observed for edge in run.edges)
    if len(turns) < _CONVERSATION or 2 * assumed < len(run.edges) or not assumed:
        return
    if len(speakers) < 2 or max(speakers.values()) < 2:
        return
    leaders = {turn.step.agent for turn in turns if turn.step.goto}
    for turn in turns:
        if turn.speaks and turn.step.agent not in leaders and not turn.sets_task:
            reason = "the first piece of work in a conversation that built on it"
            yield Hint(kind="first_attempt", step=turn.index, reason=reason)
