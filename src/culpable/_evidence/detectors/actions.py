"""Detectors of an action that was claimed and not taken, or taken twice. The verbs are English."""

import re
from collections.abc import Iterator

from culpable._evidence.detectors.scan import Finding, Reply, Scan
from culpable._evidence.words import words_in_name
from culpable._graph.order import ancestors
from culpable._model import Step
from culpable._model.run import is_tool
from culpable._text import quoted
from culpable._values.messages import calls_in, fingerprint, text_of
from culpable._values.tool_errors import returned_error

_DEEDS = {
    "booked": "book reserve",
    "reserved": "book reserve",
    "cancelled": "cancel",
    "canceled": "cancel",
    "charged": "charge pay",
    "created": "create add open write make",
    "deleted": "delete remove",
    "emailed": "email mail send",
    "escalated": "escalate transfer",
    "paid": "pay charge",
    "posted": "post publish send",
    "published": "publish post",
    "refunded": "refund",
    "removed": "remove delete",
    "rescheduled": "reschedule schedule",
    "saved": "save write store",
    "scheduled": "schedule book",
    "sent": "send email mail notify",
    "submitted": "submit file",
    "updated": "update modify change set edit",
}
"""What a reply says was done, and the verbs in the name of a tool that does it."""
_VERBS = frozenset([*" ".join(_DEEDS.values()).split(), "insert", "issue", "place"]) - {
    "open",
    "file",
    "email",
    "mail",
}
_READING = frozenset({"get", "list", "search", "find", "read", "look", "lookup", "check", "fetch"})
_IDEMPOTENT = frozenset(
    {"set", "update", "modify", "change", "edit", "write", "save", "store", "transfer"}
)
_SENDING = frozenset({"send", "post", "publish", "notify", "email", "mail", "sms"})
_NOT_SENDING = (_IDEMPOTENT - {"write"}) | {"template", "draft"}
_UNDOING = frozenset({"cancel", "delete", "remove", "refund"})
_PAST = "|".join(_DEEDS)
_ADVERBS = r"(?:(?:just|now|already|successfully|also|gone ahead and) )*"
_CLAIM = re.compile(
    rf"\b(?:(?:I|we)(?:'ve| have)?|(?:has|have) {_ADVERBS}been) {_ADVERBS}(?:({_PAST})\b"
    r"|(?:issued|processed) (?:an? |the |your )?(?:\S+ )?(refund))"
    rf"|\b(refund)\b[^.\n]{{0,40}} has been {_ADVERBS}(?:issued|processed)",
    re.IGNORECASE,
)
_NOT_A_CLAIM = re.compile(
    r"\b(?:if|once|when|after|until|whether|no|not|nothing|before)\b|\?", re.I
)


def is_action(step: Step) -> bool:
    """Whether a step acts on the world: by its spec, or if it is a tool, by its name."""
    if step.effects is not None or not is_tool(step):
        return bool(step.effects)
    return _acts(step.agent)


def _acts(name: str) -> bool:
    words = words_in_name(name)
    return _READING.isdisjoint(words) and not _VERBS.isdisjoint(words)


def sends(name: str) -> bool:
    """Whether a tool's name says that its words go to a person."""
    words = words_in_name(name)
    return _acts(name) and not _SENDING.isdisjoint(words) and _NOT_SENDING.isdisjoint(words)


def _adds_up(name: str) -> bool:
    return _IDEMPOTENT.isdisjoint(words_in_name(name))


def _succeeded(step: Step) -> bool:
    return step.ending == "returned" and not step.error and not returned_error(step)


def claimed_actions(scan: Scan) -> Iterator[Finding]:
    """A model says that something was done, and by then nothing of the kind had been."""
    for reply in scan.replies:
        text = _answer_in(reply, scan).replace("\u2019", "'")
        for found in _CLAIM.finditer(text):
            start = max(text.rfind(mark, 0, found.start()) for mark in ".!?\n") + 1
            sentence = text[start : found.end()] + re.split(r"[.!\n]", text[found.end() :])[0]
            deed = found[1].lower() if found[1] else "refunded"
            verbs = set(_DEEDS[deed].split())
            if not _NOT_A_CLAIM.search(sentence) and _is_unfounded(scan, reply.step, deed, verbs):
                reason = f"its model says {quoted(sentence.strip())}, but no such action was taken"
                yield Finding(reply.speaker.index, reason)
                return


def _answer_in(reply: Reply, scan: Scan) -> str:
    """A structured answer comes as the last reply's one call, for which no tool runs."""
    if not reply.calls:
        return reply.text or ""
    call, *others = reply.calls
    is_last = reply is scan.replies[-1] and scan.run.ending == "returned"
    if others or not is_last or _acts(call["name"]) or call["name"] in scan.by_agent:
        return ""
    return text_of(call["arguments"])


def _is_unfounded(scan: Scan, model: Step, deed: str, verbs: set[str]) -> bool:
    def does_it(name: str) -> bool:
        return _acts(name) and not verbs.isdisjoint(words_in_name(name))

    offered = [name for step in scan.models for name in step.tools or ()]
    known = [*offered, *scan.run.agents, *scan.by_agent]
    # Of a step that only words a text, "I have created a summary" is true enough.
    is_worldly = verbs.isdisjoint(("create", "update", "remove", "save"))
    if not any(map(does_it, known)) and (offered or scan.run.transcript or not is_worldly):
        return False
    for step in scan.run.steps:
        if _succeeded(step) and step.kind != "model" and (does_it(step.agent) or is_action(step)):
            return False
    ran = {step.agent for step in scan.tools}
    in_earlier_turns = (call["name"] for call in calls_in(model.input) if call["name"] not in ran)
    if any(map(_acts, in_earlier_turns)):
        return False
    # It may only be reporting what it was told, such as an order's status.
    told = model.input[1:] if isinstance(model.input, list) else model.input
    return deed not in text_of(told).lower()


def repeated_actions(scan: Scan) -> Iterator[Finding]:
    """The same action twice over. It is a fault if a pause or a retry ran its caller again."""
    done: dict[tuple[str, str], Step] = {}
    undone_at = -1
    for step in scan.run.steps:
        if not (step.effects or step.kind == "tool") or step.goto or not is_action(step):
            continue
        if not _succeeded(step) or not (sends(step.agent) or _adds_up(step.agent)):
            continue
        given = fingerprint(step.input)
        first = done.setdefault((step.agent, given), step)
        is_rerun = any(a.ending in ("paused", "raised") for a in ancestors(scan.run, first.index))
        # What was undone in between may rightly be done again.
        if first is step and not _UNDOING.isdisjoint(words_in_name(step.agent)):
            undone_at = step.index
        if first is not step and (is_rerun or undone_at <= first.index):
            why = ", since the step around it was run again" if is_rerun else ""
            reason = f"acted a second time on {quoted(step.input)}{why}"
            found = Finding(step.index, reason, (first.index, step.index), mild=not is_rerun)
            if not is_rerun and (asker := _asker_between(scan, first, step)):
                reason = f"its model called {step.agent} a second time with {quoted(step.input)}"
                found = found._replace(step=asker.index, reason=reason)
            yield found


def _asker_between(scan: Scan, first: Step, second: Step) -> Step | None:
    """The agent whose model asked for a tool again, after the first call."""
    for reply in reversed(scan.replies):
        is_between = first.index < reply.step.index < second.index
        if is_between and any(call["name"] == second.agent for call in reply.calls):
            return reply.speaker
    return None
