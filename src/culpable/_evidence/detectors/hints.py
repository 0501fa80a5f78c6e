"""Reasons to suspect a step that are too weak to accuse it."""

import re
from collections.abc import Iterator

from culpable._evidence import words
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.dialogue import Utterance
from culpable._model.graph.episode import role_of
from culpable._model.text import quoted

_DENIED_WITHIN = 30
_QUOTED_AFTER = 60


def inventions(scan: Scan) -> Iterator[Finding]:
    """Finds the agents that say that they assumed, simulated or made up data."""
    for turn in scan.utterances:
        if turn.sets_task:
            continue
        said = _said(words.INVENTS, turn)
        if said:
            yield Finding(turn.index, f"it says {said}")


def unsupported_claims(scan: Scan) -> Iterator[Finding]:
    """Finds claims to have looked something up, made before any source had given anything."""
    run = scan.run
    informed: set[int | None] = {edge.target for edge in run.edges if edge.observed}
    informed.update(step.parent for step in run.steps if step.kind != "model")
    for turn in scan.utterances:
        if turn.error or turn.printed_nothing or turn.sets_task:
            continue
        if turn.ran_program or turn.index in informed or _is_data(turn):
            return
        said = _said(words.LOOKED_IT_UP, turn)
        if said and not turn.has_code:
            yield Finding(turn.index, f"it says {said}, but no tool had given a result")


def unrecovered_errors(scan: Scan) -> Iterator[Finding]:
    """Finds errors after which the agent that reported them never did better."""
    open_errors: dict[str, Utterance] = {}
    for turn in scan.utterances:
        if not turn.error:
            open_errors.pop(turn.step.agent, None)
        elif turn.step.error_from is None:
            open_errors.setdefault(turn.step.agent, turn)
    for turn in open_errors.values():
        # A tool's own error already counts against it.
        if turn.ran_program or role_of(turn.step) != "tool":
            yield Finding(turn.author, turn.error or "")


def _said(pattern: re.Pattern[str], turn: Utterance) -> str | None:
    """The agent's first words that match a pattern and are not denied, as a quotation."""
    if not turn.speaks:
        return None
    for found in pattern.finditer(turn.text):
        start = found.start()
        if not words.DENIAL.search(turn.text, max(0, start - _DENIED_WITHIN), start):
            line = turn.text[start : found.end() + _QUOTED_AFTER].partition("\n")[0]
            return quoted(line)
    return None


def _is_data(turn: Utterance) -> bool:
    if role_of(turn.step) == "tool":
        return True
    return not turn.speaks and not isinstance(turn.step.output, str)
