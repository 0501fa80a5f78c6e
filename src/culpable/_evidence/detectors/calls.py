"""Detectors that compare the tool calls that were asked for or approved with those that ran."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from culpable._evidence import words
from culpable._evidence.detectors.actions import does, names_an_action, statements_in
from culpable._evidence.detectors.scan import Finding, Reply, Scan
from culpable._model import Json, Step
from culpable._model.graph.order import ancestors
from culpable._model.run import is_tool
from culpable._model.text import quoted
from culpable._model.values.messages import (
    Message,
    calls_in,
    histories_in,
    is_message,
    is_result,
    latest,
    leaves,
    messages_of,
    text_of,
)
from culpable._model.values.paths import continued_from

_MOST_TRIED = 50
"""Pauses, refusals or missing calls in one run."""


@dataclass(frozen=True)
class _Asked:
    """A model's call of a tool."""

    call: Message
    reply: Reply

    @property
    def name(self) -> str:
        return str(self.call["name"])

    @property
    def index(self) -> int:
        return self.reply.step.index

    def __str__(self) -> str:
        return f"{self.name} with {quoted(self.call['arguments'])}"


class _Calls:
    """A run's tool calls, as asked for and as run. `Scan.once` would keep it in a cycle."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan

    @cached_property
    def asked(self) -> list[_Asked]:
        return [_Asked(call, reply) for reply in self.scan.replies for call in reply.calls]

    @cached_property
    def by_id(self) -> dict[str, _Asked]:
        return {each.call["id"]: each for each in self.asked if each.call["id"]}

    @cached_property
    def times_asked(self) -> Counter[tuple[int, str]]:
        """How often a reply asks for a tool, by the model call's index and the tool's name."""
        return Counter((each.index, each.name) for each in self.asked)

    @cached_property
    def pauses(self) -> list[Step]:
        return [step for step in self.scan.run.steps if step.ending == "paused"]

    @cached_property
    def _steps_by_name(self) -> dict[str, list[Step]]:
        steps = defaultdict(list)
        for step in self.scan.run.steps:
            if step.kind != "model":
                for name in {step.agent, *step.aliases}:
                    steps[name].append(step)
        return steps

    def runs_of(self, name: str, after: int) -> list[Step]:
        """The next few steps of that name."""
        steps = self._steps_by_name.get(name, [])
        start = bisect.bisect(steps, after, key=lambda step: step.index)
        return steps[start : start + _MOST_TRIED]

    def run_of(self, call: Message, after: int) -> Step | None:
        """The first step after `after` that ran a call, and succeeded."""
        for step in self.runs_of(call["name"], after):
            if _ran_with(step, call["arguments"]) and self.scan.succeeded(step):
                return step
        return None

    def asker_of(self, step: Step, after: int) -> _Asked | None:
        """The call after `after` that asked for a tool's step as it ran."""
        for each in reversed(self.asked):
            is_for_it = after < each.index < step.index and each.name in (step.agent, *step.aliases)
            if is_for_it and _ran_with(step, each.call["arguments"]):
                return each
        return None

    def has_pause(self, after: int, before: int) -> bool:
        return any(after < step.index < before for step in self.pauses)

    def waiting_at(self, pause: Step) -> list[_Asked]:
        """The calls that a person was shown at a pause: the last ones, unless they had run."""
        inside = {step.index for step in self.scan.children.get(pause.index, ())}
        earlier = [each for each in self.asked if each.index < pause.index or each.index in inside]
        waiting = []
        for each in earlier:
            if each.reply is earlier[-1].reply:
                ran = self.run_of(each.call, each.index)
                if ran is None or ran.index > max([pause.index, *inside]):
                    waiting.append(each)
        return waiting

    def resumed(self, pause: Step) -> Step | None:
        """The step that took up a paused one's work."""
        return next(iter(self.runs_of(pause.agent, pause.index)), None)

    def next_reply(self, after: int) -> int:
        """The index of the first model call after a step, or else the number of steps."""
        models = self.scan.models
        place = bisect.bisect(models, after, key=lambda step: step.index)
        if place < len(models):
            return models[place].index
        return len(self.scan.run.steps)


def _ran_with(step: Step, arguments: Json) -> bool:
    """Whether a step's input has all of a call's values. It may have defaults beside them."""
    given = step.input
    if isinstance(given, dict) and isinstance(arguments, dict) and given.keys() >= arguments.keys():
        return all(_values_in(given[key]) == _values_in(arguments[key]) for key in arguments)
    return _values_in(arguments) <= _values_in(given)


def _values_in(value: Json) -> set[str]:
    """As text, since a tool's schema may turn `"5"` into `5.0`."""
    return {str(leaf).removesuffix(".0") for _, leaf in leaves(value)}


def unapproved_calls(scan: Scan) -> Iterator[Finding]:
    """Finds a call that ran in the place of, or on top of, the one that a person had approved."""
    calls = _Calls(scan)
    for pause in calls.pauses[:_MOST_TRIED]:
        resumed = calls.resumed(pause)
        if resumed is None or resumed.ending != "returned":
            continue
        for shown in calls.waiting_at(pause):
            finding = (
                _edit_was_lost(calls, shown, resumed)
                or _original_ran_too(calls, shown, pause, resumed)
                or _was_asked_anew(calls, shown, pause, resumed)
            )
            if finding:
                yield finding


def _edit_was_lost(calls: _Calls, shown: _Asked, resumed: Step) -> Finding | None:
    """The reviewer's step wrote the call with other arguments, and only the original ran."""
    for edited in calls_in(latest(resumed.output)):
        if edited["id"] != shown.call["id"] or edited["arguments"] == shown.call["arguments"]:
            continue
        original = calls.run_of(shown.call, resumed.index)
        if original is None or calls.run_of(edited, resumed.index):
            continue
        if not calls.asker_of(original, resumed.index):
            wanted = quoted(edited["arguments"])
            reason = f"the call of {shown} ran, although a person had changed it to {wanted}"
            return Finding(resumed.index, reason, related=(resumed.index, original.index))
    return None


def _original_ran_too(calls: _Calls, shown: _Asked, pause: Step, resumed: Step) -> Finding | None:
    """The tool ran with arguments that no model had asked for, and also with the model's."""
    original = calls.run_of(shown.call, pause.index)
    if original is None or not _acts(original):
        return None
    until = calls.next_reply(resumed.index)
    for edited in calls.runs_of(shown.name, pause.index):
        if edited.index > until or not calls.scan.succeeded(edited) or calls.asker_of(edited, -1):
            continue
        replaced = f"although a person had replaced that call, and {quoted(edited.input)} had run"
        related = (edited.index, original.index)
        asker = calls.asker_of(original, resumed.index)
        if asker is None:
            return Finding(resumed.index, f"the call of {shown} ran, {replaced}", related)
        # A model may have its reasons, and a person may have agreed.
        reason = f"its model called {shown} again, {replaced}"
        return Finding(asker.reply.speaker.index, reason, related, mild=True)
    return None


def _was_asked_anew(calls: _Calls, shown: _Asked, pause: Step, resumed: Step) -> Finding | None:
    """The paused step called its model again when it was resumed, and the new call ran."""
    if shown.reply.speaker is not pause or calls.run_of(shown.call, pause.index):
        return None
    anew = [each for each in calls.asked if each.reply.speaker is resumed]
    # A second reply is the model's answer to what the person said.
    if not anew or anew[0].reply.step.input is None or not _has_same_prompt(shown, anew[0]):
        return None
    ran = calls.run_of(anew[0].call, anew[0].index)
    if ran is None or not _acts(ran) or calls.has_pause(anew[0].index, ran.index):
        return None
    reason = f"paused on the call of {shown}, asked its model again, and ran {anew[0]}"
    return Finding(resumed.index, reason, related=(pause.index, ran.index))


def _has_same_prompt(one: _Asked, other: _Asked) -> bool:
    return text_of(latest(one.reply.step.input)) == text_of(latest(other.reply.step.input))


def _acts(step: Step) -> bool:
    """A tool that waits for approval acts, unless it is declared or named as one that reads."""
    if step.effects is not None:
        return step.effects
    return words.READS.isdisjoint(words.words_in_name(step.agent))


class _Rejection(NamedTuple):
    """A call that was answered with a refusal, before any tool had run it."""

    asked: _Asked
    step: Step
    """The step that wrote the refusal, or the model call that was the first to be shown it."""


def rejected_calls(scan: Scan) -> Iterator[Finding]:
    """Finds a call that was turned down, and that ran all the same or was claimed as done."""
    calls = _Calls(scan)
    for asked, step in _rejections(calls)[:_MOST_TRIED]:
        ran = calls.run_of(asked.call, step.index)
        if ran is None:
            yield from _claimed_as_done(scan, asked, step)
            continue
        if calls.has_pause(step.index, ran.index):
            continue  # A person was asked again.
        related = (step.index, ran.index)
        asker = calls.asker_of(ran, asked.index)
        if asker is None and step.kind != "model":
            reason = f"turned down the call of {asked}, which then ran all the same"
            yield Finding(step.index, reason, related)
        elif asker and calls.has_pause(asked.index, step.index + 1) and _acts(ran):
            reason = f"its model called {asked} again after a person had refused, and it ran"
            yield Finding(asker.reply.speaker.index, reason, related, mild=True)


def _rejections(calls: _Calls) -> list[_Rejection]:
    scan = calls.scan
    rejections: dict[str, _Rejection] = {}
    for step in scan.run.steps:
        if step.kind == "model" and calls.pauses:
            results = _closing_results(step.input)
        elif step.kind == "agent" and step.index not in scan.children and not is_tool(step):
            results = _closing_results(step.output)
        else:
            continue
        for result in filter(_is_refusal, results):
            asked = calls.by_id.get(result.get("tool_call_id", ""))
            if asked and not _had_run(calls, asked, step):
                rejections.setdefault(asked.call["id"], _Rejection(asked, step))
    return list(rejections.values())


def _closing_results(value: Json) -> list[Message]:
    """The tool results with which the histories in a value end."""
    results = []
    for _, history in histories_in(value):
        for message in reversed(history):
            if not is_result(message):
                break
            results.append(message)
    return messages_of(results)


def _is_refusal(result: Message) -> bool:
    text = text_of(result["content"])[:200]
    if result.get("is_error") or words.TURNED_DOWN.search(text):
        return True
    return words.SETBACK.search(text) is not None and words.DENIAL.search(text) is not None


def _had_run(calls: _Calls, asked: _Asked, answerer: Step) -> bool:
    earlier = [s for s in calls.runs_of(asked.name, asked.index) if s.index < answerer.index]
    return any(s.ending != "paused" and _ran_with(s, asked.call["arguments"]) for s in earlier)


def _claimed_as_done(scan: Scan, asked: _Asked, rejection: Step) -> Iterator[Finding]:
    """Finds the next answer, if it says that a rejected call's deed was done and nothing did it."""
    later = (each for each in scan.replies if each.step.index >= rejection.index)
    answer = next((each for each in later if each.text and not each.calls), None)
    if answer is None:
        return
    tools = [step for step in scan.tools if step.index > asked.index and scan.succeeded(step)]
    for sentence in statements_in(answer.text or ""):
        if words.DENIAL.search(sentence) or words.TURNED_DOWN.search(sentence):
            continue
        for deed in _deeds_in(sentence):
            if does(asked.name, deed) and not any(does(step.agent, deed) for step in tools):
                said = f"its model says {quoted(sentence)}"
                reason = f"{said}, but its call of {asked.name} was turned down"
                yield Finding(answer.speaker.index, reason, mild=True, category="claimed_action")
                return


def _deeds_in(sentence: str) -> list[str]:
    """The deeds that a sentence reports. In "it can be cancelled" there is none."""
    said = words.split_words(sentence)
    deeds = []
    for place, word in enumerate(said):
        if word in words.DEEDS and "be" not in said[:place]:
            deeds.append(word)
    return deeds


def skipped_calls(scan: Scan) -> Iterator[Finding]:
    """Finds a call that the application neither ran nor answered, although it runs such calls."""
    run = scan.run
    if run.ending != "returned" or run.transcript:
        return
    if any(check.category == "unanswered_tool_call" for check in run.checks):
        return  # The adapter has seen it, and knows who handed the call on.
    calls = _Calls(scan)
    missing = [each for each in calls.asked if not _has_started(calls, each)]
    if not missing:
        return
    answered = _answered_ids(scan)
    for asked in missing[:_MOST_TRIED]:
        if asked.call["id"] not in answered and _was_to_run(calls, asked, answered):
            reason = f"its model called {asked}, and the call was never run"
            yield Finding(asked.reply.speaker.index, reason)


def _has_started(calls: _Calls, asked: _Asked) -> bool:
    """Whether a tool ran for a call. Code may adjust its arguments, so a count will do."""
    steps = calls.runs_of(asked.name, asked.index)
    if len(steps) >= min(calls.times_asked[asked.index, asked.name], _MOST_TRIED):
        return True
    return any(_ran_with(step, asked.call["arguments"]) for step in steps)


def _answered_ids(scan: Scan) -> set[str]:
    """The ids of the calls that have a result in any prompt or output."""
    results = {}
    last: list[Json] = []
    for value in (*(step.input for step in scan.models), scan.run.output):
        for _, history in histories_in(value):
            new = history[continued_from(last, history) :]
            results.update({id(each): each for each in new if is_message(each)})
            last = history
    for step in scan.run.steps:
        results.update({id(each): each for each in _closing_results(step.output)})
    messages = messages_of(list(results.values()))
    return {each["tool_call_id"] for each in messages if "tool_call_id" in each}


def _was_to_run(calls: _Calls, asked: _Asked, answered: set[str]) -> bool:
    """Whether a call was meant for a tool here, and is no structured answer, signal or handoff."""
    scan, reply = calls.scan, asked.reply
    is_offered = not reply.step.tools or asked.name in reply.step.tools
    if words.is_handoff_tool(asked.name) or reply.parse_error or not is_offered:
        return False
    if not isinstance(asked.call["arguments"], dict) or _failed_around(scan, reply.step):
        return False
    others = [_Asked(call, reply) for call in reply.calls if call is not asked.call]
    dealt_with = [e for e in others if e.call["id"] in answered or _has_started(calls, e)]
    if calls.has_pause(asked.index, len(scan.run.steps)):
        # A person may have turned all the calls down, or have struck this one out.
        is_kept = any(call["id"] == asked.call["id"] for call in calls_in(scan.run.output))
        return is_kept and bool(dealt_with)
    same_tool = [step for step in scan.tools if step.agent == asked.name]
    if same_tool:  # An application may well decline to make the very same call twice.
        return not any(_ran_with(step, asked.call["arguments"]) for step in same_tool)
    if any(each.name == asked.name for each in dealt_with):
        return True
    if reply is not scan.replies[-1]:
        return bool(dealt_with)
    if dealt_with:
        return names_an_action(asked.name) or bool(words.READS & words.words_in_name(asked.name))
    return _only_its_text_went_on(reply)


def _only_its_text_went_on(reply: Reply) -> bool:
    """Whether an agent gave the words of a reply as its answer, and did nothing else with it."""
    speaker = reply.speaker
    if speaker is reply.step or not reply.step.tools or speaker.changed:
        return False
    return bool(reply.text) and speaker.output == reply.text


def _failed_around(scan: Scan, model: Step) -> bool:
    return any(step.ending != "returned" for step in ancestors(scan.run, model.index))
