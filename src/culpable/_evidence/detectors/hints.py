"""Reasons to suspect a step that are too weak to accuse it."""

import re
from collections.abc import Iterator

from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.dialogue import Utterance
from culpable._graph.episode import role_of
from culpable._text import quoted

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


def _said(pattern: re.Pattern[str], turn: Utterance) -> str | None:
    for found in pattern.finditer(turn.text) if turn.speaks else ():
        if not _DENIAL.search(turn.text, max(0, found.start() - 30), found.start()):
            return quoted(turn.text[found.start() : found.end() + 60].partition("\n")[0])
    return None


def inventions(scan: Scan) -> Iterator[Finding]:
    turns = scan.utterances
    for turn in turns:
        if not turn.sets_task and (words := _said(_INVENTION, turn)):
            yield Finding(turn.index, f"it says {words}")


def unsupported_claims(scan: Scan) -> Iterator[Finding]:
    """Claims to have looked something up, made before any source had given anything."""
    run, turns = scan.run, scan.utterances
    informed = {edge.target for edge in run.edges if edge.observed}
    informed.update(s.parent for s in run.steps if s.parent is not None and s.kind != "model")
    for turn in turns:
        if turn.error or turn.printed_nothing or turn.sets_task:
            continue
        if turn.ran_program or turn.index in informed or _is_data(turn):
            return
        if not turn.has_code and (words := _said(_LOOKED_IT_UP, turn)):
            reason = f"it says {words}, but no tool had given a result"
            yield Finding(turn.index, reason)


def _is_data(turn: Utterance) -> bool:
    return role_of(turn.step) == "tool" or not (turn.speaks or isinstance(turn.step.output, str))


def unrecovered_errors(scan: Scan) -> Iterator[Finding]:
    """Errors after which the agent that reported them never did better."""
    turns = scan.utterances
    open_errors: dict[str, Utterance] = {}
    for turn in turns:
        if not turn.error:
            open_errors.pop(turn.step.agent, None)
        elif turn.step.error_from is None:
            open_errors.setdefault(turn.step.agent, turn)
    for turn in open_errors.values():
        # A tool's own error already counts against it.
        if turn.ran_program or role_of(turn.step) != "tool":
            yield Finding(turn.author, turn.error or "")


def empty_results(scan: Scan) -> Iterator[Finding]:
    turns = scan.utterances
    for turn in turns:
        if turn.printed_nothing:
            reason = f"its program gave nothing in step {turn.index}"
            yield Finding(turn.author, reason)
