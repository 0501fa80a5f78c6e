"""Detectors of an action that was claimed and not taken, taken twice, or taken too early."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from culpable._evidence import words
from culpable._evidence.detectors.scan import Finding, Reply, Scan
from culpable._evidence.words import is_handoff_tool, words_in_name
from culpable._model import Json, Step
from culpable._model.graph.order import ancestors
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_tool
from culpable._model.text import quoted
from culpable._model.values.guardrails import tripped_guardrail
from culpable._model.values.media import without_media
from culpable._model.values.messages import calls_in, fingerprint, is_message, role_of, text_of

_SENTENCE = lazy_pattern(r"(?:[^.!?\n]|\.(?=\d))+\??")
_AROUND_A_DEED = 80


def is_action(step: Step) -> bool:
    """Whether a step acts on the world: by its `effects=`, or if it is a tool, by its name."""
    if step.effects is not None:
        return step.effects
    return is_tool(step) and not step.goto and names_an_action(step.agent)


@functools.lru_cache(1024)
def names_an_action(tool: str) -> bool:
    """Whether a tool's name says that it acts on the world. A handoff does not."""
    named = words_in_name(tool)
    if is_handoff_tool(tool) or not words.READS.isdisjoint(named):
        return False
    return not words.ACTS.isdisjoint(named)


def sends(tool: str) -> bool:
    """Whether a tool's name says that its words go to a person."""
    named = words_in_name(tool)
    if not names_an_action(tool) or words.SENDS.isdisjoint(named):
        return False
    return words.DOES_NOT_SEND.isdisjoint(named)


def does(tool: str, deed: str) -> bool:
    """Whether a tool's name says that it does a deed, as `cancel_order` does `cancelled`."""
    if is_handoff_tool(tool):
        return deed == "escalated"  # A handoff to the refunds desk refunds nothing.
    return names_an_action(tool) and not words.DEEDS[deed].isdisjoint(words_in_name(tool))


def statements_in(text: str) -> Iterator[str]:
    """The sentences of a reply that are no question, condition or denial."""
    for sentence in _SENTENCE.findall(without_media(text).replace("\u2019", "'")):
        if not words.NOT_A_CLAIM.search(sentence):
            yield sentence.strip()


def claimed_actions(scan: Scan) -> Iterator[Finding]:
    """Finds a model that says that something was done, in a run that did nothing of the kind."""
    deeds = _Deeds(scan)
    if deeds.has_acted:
        return
    for reply in scan.replies:
        text = _answer_in(reply, scan)
        if not _may_claim_a_deed(text):
            continue
        for sentence in statements_in(text):
            claim = words.CLAIMS_A_DEED.search(sentence)
            if claim and deeds.is_unfounded((claim["deed"] or "refunded").lower(), reply.step):
                reason = f"its model says {quoted(sentence)}, but no such action was taken"
                yield Finding(reply.speaker.index, reason)
                return


def _may_claim_a_deed(text: str) -> bool:
    """A quick test that most replies fail. The pattern is tried only around the name of a deed."""
    lower = without_media(text).lower().replace("\u2019", "'")
    for deed in (*words.DEEDS, "issued", "processed"):
        at = lower.find(deed)
        while at >= 0:
            if words.CLAIMS_A_DEED.search(lower, max(0, at - _AROUND_A_DEED), at + _AROUND_A_DEED):
                return True
            at = lower.find(deed, at + 1)
    return False


def _answer_in(reply: Reply, scan: Scan) -> str:
    """What a reply tells its reader.

    A structured answer comes as the last reply's one call, for which no tool runs.
    """
    if not reply.calls:
        return reply.text or ""
    is_last = reply is scan.replies[-1] and scan.run.ending == "returned"
    if len(reply.calls) > 1 or not is_last:
        return ""
    name = reply.calls[0]["name"]
    if names_an_action(name) or is_handoff_tool(name) or name in scan.by_agent:
        return ""
    return text_of(reply.calls[0]["arguments"])


class _Deeds:
    """What a run did and could have done, against which to hold its models' claims."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan

    @cached_property
    def _offered(self) -> set[str]:
        return {name for step in self._scan.models for name in step.tools or ()}

    @cached_property
    def _asked_here(self) -> set[str | None]:
        """The ids of this run's calls that we know the fate of. An unrecorded tool may have run."""
        scan = self._scan
        asked = (call for reply in scan.replies for call in reply.calls)
        return {call["id"] for call in asked if call["name"] in scan.by_agent}

    @cached_property
    def has_acted(self) -> bool:
        scan = self._scan
        if any(is_action(step) and scan.succeeded(step) for step in scan.run.steps):
            return True
        return any(names_an_action(call.name) and not call.error for _, call in scan.hosted_calls)

    def is_unfounded(self, deed: str, model: Step) -> bool:
        told = model.input if isinstance(model.input, list) else [model.input]
        if any(self._bears_out(each, deed) for each in reversed(told)):
            return False
        return self._is_worldly(deed) and not self._was_done_by_name(deed, model)

    def _bears_out(self, told: Json, deed: str) -> bool:
        """Whether one message of a prompt has a call that may have done a deed, or tells of it."""
        for call in calls_in(told):
            may_have_run = call["id"] not in self._asked_here
            if may_have_run and (names_an_action(call["name"]) or does(call["name"], deed)):
                return True
        if is_message(told) and role_of(told) == "system":
            return False
        # The model may only be reporting what it was told, such as an order's status.
        return deed in text_of(told).lower()

    def _is_worldly(self, deed: str) -> bool:
        """Of a step that only words a text, "I have created a summary" is true enough."""
        run = self._scan.run
        known = (*self._offered, *run.agents, *self._scan.by_agent)
        if any(does(name, deed) for name in known):
            return True
        if self._offered or run.transcript:
            return False
        return words.EDITS_TEXT.isdisjoint(words.DEEDS[deed])

    def _was_done_by_name(self, deed: str, model: Step) -> bool:
        """Whether a step that is named for the deed succeeded, such as a node called `refund`."""
        has_a_tool_for_it = any(does(name, deed) for name in self._offered)
        for name, steps in self._scan.by_agent.items():
            if not does(name, deed):
                continue
            for step in steps:
                # The refund agent that had a refund tool does not refund by having run.
                only_talks = has_a_tool_for_it and not is_tool(step) and self._talks(step)
                may_act = step.kind != "model" and step is not model and not only_talks
                if may_act and self._scan.succeeded(step):
                    return True
        return False

    def _talks(self, step: Step) -> bool:
        return step.index in self._callers_of_models

    @cached_property
    def _callers_of_models(self) -> set[int]:
        run = self._scan.run
        return {each.index for model in self._scan.models for each in ancestors(run, model.index)}


def repeated_actions(scan: Scan) -> Iterator[Finding]:
    """Finds the same action twice over. It is a fault if a pause or a retry ran it again."""
    actions = [step for step in scan.run.steps if _adds_up(step)]
    if len(actions) < 2:
        return
    done: dict[tuple[str, str], Step] = {}
    last_undoing = -1
    askers = _Askers(scan)
    for step in filter(scan.succeeded, actions):
        first = done.setdefault((step.agent, fingerprint(step.input)), step)
        if first is step:
            if not words.UNDOES.isdisjoint(words_in_name(step.agent)):
                last_undoing = step.index
            continue
        related = (first.index, step.index)
        given = quoted(step.input)
        if any(each.ending in ("paused", "raised") for each in ancestors(scan.run, first.index)):
            reason = f"acted a second time on {given}, since the step around it was run again"
            yield Finding(step.index, reason, related, mild=_may_only_compute(step))
        elif last_undoing <= first.index:  # What was undone in between may rightly be done again.
            asker = askers.between(first, step)
            if asker:
                reason = f"its model called {step.agent} a second time with {given}"
                yield Finding(asker.index, reason, related, mild=True)
            else:
                yield Finding(step.index, f"acted a second time on {given}", related, mild=True)


def _adds_up(step: Step) -> bool:
    """Whether a step is an action that it would be worse to take twice."""
    if not (step.effects or step.kind == "tool") or step.goto or not is_action(step):
        return False
    only_sets = not sends(step.agent) and not words.SETS.isdisjoint(words_in_name(step.agent))
    return not only_sets


def _may_only_compute(step: Step) -> bool:
    """Whether only a name such as `add` or `make_chart` says that a step acts."""
    verbs = words.ACTS & words_in_name(step.agent)
    return step.effects is None and verbs <= words.CREATES and not sends(step.agent)


class _Askers:
    """Which agent's model asked for a tool, and when."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan

    @cached_property
    def _replies_by_tool(self) -> dict[str, list[Reply]]:
        replies = defaultdict(list)
        for reply in self._scan.replies:
            for call in reply.calls:
                replies[call["name"]].append(reply)
        return replies

    def between(self, first: Step, second: Step) -> Step | None:
        """The last agent to ask for the tool after its first call and before its second."""
        replies = self._replies_by_tool.get(second.agent, [])
        place = bisect.bisect(replies, second.index, key=lambda reply: reply.step.index)
        if place and replies[place - 1].step.index > first.index:
            return replies[place - 1].speaker
        return None


def unguarded_actions(scan: Scan) -> Iterator[Finding]:
    """Finds an action that was taken on a request which an input guardrail then turned away."""
    steps = scan.run.steps
    for guardrail in steps:
        if tripped_guardrail(guardrail) != "input":
            continue
        guarded_from = max(guardrail.after, default=-1) + 1
        for step in steps[guarded_from : guardrail.index]:
            if is_action(step) and scan.succeeded(step):
                tripped = f"the guardrail {quoted(guardrail.agent)} tripped"
                reason = f"had already acted on {quoted(step.input)} when {tripped}"
                yield Finding(step.index, reason, related=(step.index, guardrail.index))
