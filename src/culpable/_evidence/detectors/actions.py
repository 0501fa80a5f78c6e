"""Detectors of an action that was claimed and not taken, taken twice, or taken too early."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from culpable._evidence import words
from culpable._evidence.detectors.scan import Call, Finding, Reply, Scan, preceding
from culpable._evidence.words import is_handoff_tool, name_has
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
    if is_handoff_tool(tool) or name_has(tool, words.READING_VERBS):
        return False
    return name_has(tool, words.ACTION_VERBS)


def sends(tool: str) -> bool:
    """Whether a tool's name says that its words go to a person."""
    if not names_an_action(tool) or name_has(tool, words.DOES_NOT_SEND):
        return False
    return name_has(tool, words.SENDING_VERBS)


def does(tool: str, deed: str) -> bool:
    """Whether a tool's name says that it does a deed, as `cancel_order` does `cancelled`."""
    if is_handoff_tool(tool):
        return deed == "escalated"  # A handoff to the refunds desk refunds nothing.
    return names_an_action(tool) and name_has(tool, words.DEEDS[deed])


def statements_in(text: str) -> Iterator[str]:
    """The sentences of a reply that are no question, condition or denial."""
    for sentence in _SENTENCE.findall(without_media(text).replace("\u2019", "'")):
        if not words.NOT_A_CLAIM.search(sentence):
            yield sentence.strip()


def claimed_actions(scan: Scan) -> Iterator[Finding]:
    """Find a model that says that something was done, in a run that did nothing of the kind."""
    if any(is_action(step) and scan.succeeded(step) for step in scan.run.steps):
        return
    if any(names_an_action(call.name) and not call.error for _, call in scan.hosted_calls):
        return
    deeds = _Deeds(scan)
    for reply in scan.replies:
        text = _answer_in(reply, scan)
        if not _may_claim_a_deed(text):
            continue
        for sentence in statements_in(text):
            claim = words.CLAIMS_A_DEED.search(sentence)
            if claim and deeds.is_unfounded((claim["deed"] or "refunded").lower(), reply.step):
                said = quoted(sentence)
                yield reply.finding(f"its model says {said}, but no such action was taken")
                return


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


class _Deeds:
    """What a run did and could have done, against which to hold its models' claims."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan

    def is_unfounded(self, deed: str, model: Step) -> bool:
        """Whether nothing in a model's prompt, or in the run, bears out a deed that it claims."""
        prompt = model.input if isinstance(model.input, list) else [model.input]
        if any(self._bears_out(message, deed) for message in reversed(prompt)):
            return False
        return self._takes_a_tool(deed) and not self._was_done_by_a_step(deed, model)

    def _bears_out(self, message: Json, deed: str) -> bool:
        """Whether one message of a prompt has a call that may have done a deed, or tells of it."""
        for call in calls_in(message):
            may_have_run = call["id"] not in self._calls_on_record
            if may_have_run and (names_an_action(call["name"]) or does(call["name"], deed)):
                return True
        if is_message(message) and role_of(message) == "system":
            return False
        # The model may only be reporting what it was told, such as an order's status.
        return deed in text_of(message).lower()

    def _takes_a_tool(self, deed: str) -> bool:
        """Whether words alone cannot do a deed here. "I have created a summary" is true enough."""
        run = self._scan.run
        if any(does(name, deed) for name in (*self._offered, *run.agents, *self._scan.by_agent)):
            return True
        if self._offered or run.transcript:
            return False
        return words.EDITING_VERBS.isdisjoint(words.DEEDS[deed])

    def _was_done_by_a_step(self, deed: str, model: Step) -> bool:
        """Whether a step that is named for the deed succeeded, such as a node called `refund`."""
        has_a_tool_for_it = any(does(name, deed) for name in self._offered)
        named = (steps for name, steps in self._scan.by_agent.items() if does(name, deed))
        for step in itertools.chain.from_iterable(named):
            if step.kind == "model" or step is model:
                continue
            # The refund agent that had a refund tool does not refund by having run.
            only_talks = has_a_tool_for_it and not is_tool(step) and step.index in self._speakers
            if not only_talks and self._scan.succeeded(step):
                return True
        return False

    @cached_property
    def _offered(self) -> set[str]:
        return {name for step in self._scan.models for name in step.tools or ()}

    @cached_property
    def _calls_on_record(self) -> set[str | None]:
        """The ids of this run's calls that we know the fate of. An unrecorded tool may have run."""
        return {call.id for call in self._scan.calls if call.name in self._scan.by_agent}

    @cached_property
    def _speakers(self) -> set[int]:
        """The steps inside which a model was called."""
        run = self._scan.run
        return {outer.index for model in self._scan.models for outer in ancestors(run, model.index)}


def repeated_actions(scan: Scan) -> Iterator[Finding]:
    """Find the same action twice over. It is a fault if a pause or a retry ran it again."""
    actions = [step for step in scan.run.steps if _is_worse_twice(step)]
    if len(actions) < 2:
        return
    calls_by_tool: dict[str, list[Call]] = defaultdict(list)
    for call in scan.calls:
        calls_by_tool[call.name].append(call)
    done: dict[tuple[str, str], Step] = {}
    last_undoing = -1
    for step in filter(scan.succeeded, actions):
        first = done.setdefault((step.agent, fingerprint(step.input)), step)
        if first is step:
            if name_has(step.agent, words.UNDOING_VERBS):
                last_undoing = step.index
            continue
        related = (first.index, step.index)
        given = quoted(step.input)
        if any(outer.ending in ("paused", "raised") for outer in ancestors(scan.run, first.index)):
            reason = f"acted a second time on {given}, since the step around it was run again"
            yield Finding(step.index, reason, related, mild=_may_only_compute(step))
        elif last_undoing <= first.index:  # What was undone in between may rightly be done again.
            asked = preceding(calls_by_tool[step.agent], step.index + 1, most=1)
            if asked and asked[0].index > first.index:
                reason = f"its model called {step.agent} a second time with {given}"
                yield Finding(asked[0].reply.speaker.index, reason, related, mild=True)
            else:
                yield Finding(step.index, f"acted a second time on {given}", related, mild=True)


def _is_worse_twice(step: Step) -> bool:
    """Whether a step is an action that adds up, unlike one that only sets something."""
    if not (step.effects or step.kind == "tool") or step.goto or not is_action(step):
        return False
    return sends(step.agent) or not name_has(step.agent, words.SETTING_VERBS)


def _may_only_compute(step: Step) -> bool:
    """Whether only a name such as `add` or `make_chart` says that a step acts."""
    verbs = words.ACTION_VERBS & words.words_in_name(step.agent)
    return step.effects is None and verbs <= words.CREATING_VERBS and not sends(step.agent)


def unguarded_actions(scan: Scan) -> Iterator[Finding]:
    """Find an action that was taken on a request which an input guardrail then turned away."""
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
