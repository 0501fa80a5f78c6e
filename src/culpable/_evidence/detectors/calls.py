"""Detectors that compare the tool calls that were asked for or approved with those that ran."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from culpable._evidence import words
from culpable._evidence.detectors.actions import does, names_an_action, statements_in
from culpable._evidence.detectors.scan import MOST_TRIED, Call, Finding, Reply, Scan, following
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


class _Ledger:
    """Matches the calls that models asked for with the steps that ran them."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.pauses = [step for step in scan.run.steps if step.ending == "paused"]
        self._times_asked = Counter((call.index, call.name) for call in scan.calls)
        self._steps_by_name = defaultdict(list)
        for step in scan.run.steps:
            if step.kind != "model":
                for name in {step.agent, *step.aliases}:
                    self._steps_by_name[name].append(step)

    def steps_named(self, name: str, after: int) -> Sequence[Step]:
        """The next few steps of that name."""
        return following(self._steps_by_name[name], after)

    def step_that_ran(self, call: Call, after: int) -> Step | None:
        """The first step after `after` that ran a call, and succeeded."""
        for step in self.steps_named(call.name, after):
            if _ran_with(step, call) and self.scan.succeeded(step):
                return step
        return None

    def call_behind(self, tool: Step, after: int) -> Call | None:
        """The last call after `after` that asked for a tool as it ran."""
        for call in reversed(self.scan.calls):
            is_for_it = after < call.index < tool.index and call.name in (tool.agent, *tool.aliases)
            if is_for_it and _ran_with(tool, call):
                return call
        return None

    def has_started(self, call: Call) -> bool:
        """Whether a tool ran for a call. Code may adjust its arguments, so a count will do."""
        steps = self.steps_named(call.name, call.index)
        if len(steps) >= min(self._times_asked[call.index, call.name], MOST_TRIED):
            return True
        return any(_ran_with(step, call) for step in steps)

    def has_pause(self, after: int, before: int) -> bool:
        return any(after < pause.index < before for pause in self.pauses)

    def waiting_at(self, pause: Step) -> Iterator[Call]:
        """The calls that a person was shown at a pause: the last reply's, unless they had run."""
        inside = {step.index for step in self.scan.children.get(pause.index, ())}
        earlier = [c for c in self.scan.calls if c.index < pause.index or c.index in inside]
        for call in earlier:
            if call.reply is earlier[-1].reply:
                ran = self.step_that_ran(call, call.index)
                if ran is None or ran.index > max([pause.index, *inside]):
                    yield call


def _ran_with(step: Step, call: Call) -> bool:
    """Whether a step's input has all of a call's values. It may have defaults beside them."""
    given, asked = step.input, call.arguments
    if isinstance(given, dict) and isinstance(asked, dict) and given.keys() >= asked.keys():
        return all(_values_in(given[key]) == _values_in(asked[key]) for key in asked)
    return _values_in(asked) <= _values_in(given)


def _values_in(value: Json) -> set[str]:
    """The scalars in a value as text, since a tool's schema may turn `"5"` into `5.0`."""
    return {str(leaf).removesuffix(".0") for _, leaf in leaves(value)}


def _acts(tool: Step) -> bool:
    """Whether a tool that waits for approval acts. It does, unless declared or named otherwise."""
    if tool.effects is not None:
        return tool.effects
    return not words.name_has(tool.agent, words.READING_VERBS)


def unapproved_calls(scan: Scan) -> Iterator[Finding]:
    """Find a call that ran in the place of, or on top of, the one that a person had approved."""
    ledger = _Ledger(scan)
    for pause in ledger.pauses[:MOST_TRIED]:
        resumed = next(iter(ledger.steps_named(pause.agent, pause.index)), None)
        if resumed is None or resumed.ending != "returned":
            continue
        for shown in ledger.waiting_at(pause):
            finding = (
                _edit_was_lost(ledger, shown, resumed)
                or _original_ran_too(ledger, shown, pause, resumed)
                or _was_asked_anew(ledger, shown, pause, resumed)
            )
            if finding:
                yield finding


def _edit_was_lost(ledger: _Ledger, shown: Call, resumed: Step) -> Finding | None:
    """Find that the reviewer's step gave the call other arguments, and only the original ran."""
    for written in calls_in(latest(resumed.output)):
        edited = dataclasses.replace(shown, **written)
        if edited.id != shown.id or edited.arguments == shown.arguments:
            continue
        original = ledger.step_that_ran(shown, resumed.index)
        if original is None or ledger.step_that_ran(edited, resumed.index):
            continue
        if not ledger.call_behind(original, resumed.index):
            wanted = quoted(edited.arguments)
            reason = f"the call of {shown} ran, although a person had changed it to {wanted}"
            return Finding(resumed.index, reason, related=(resumed.index, original.index))
    return None


def _original_ran_too(ledger: _Ledger, shown: Call, pause: Step, resumed: Step) -> Finding | None:
    """Find that the tool ran with arguments that no model had asked for, and with the model's."""
    original = ledger.step_that_ran(shown, pause.index)
    if original is None or not _acts(original):
        return None
    next_model = following(ledger.scan.models, resumed.index, most=1)
    for edited in ledger.steps_named(shown.name, pause.index):
        if next_model and edited.index > next_model[0].index:
            break
        if not ledger.scan.succeeded(edited) or ledger.call_behind(edited, -1):
            continue
        replaced = f"although a person had replaced that call, and {quoted(edited.input)} had run"
        related = (edited.index, original.index)
        again = ledger.call_behind(original, resumed.index)
        if again is None:
            return Finding(resumed.index, f"the call of {shown} ran, {replaced}", related)
        # A model may have its reasons, and a person may have agreed.
        reason = f"its model called {shown} again, {replaced}"
        return Finding(again.reply.speaker.index, reason, related, mild=True)
    return None


def _was_asked_anew(ledger: _Ledger, shown: Call, pause: Step, resumed: Step) -> Finding | None:
    """Find that the paused step asked its model again when it was resumed, and that call ran."""
    if shown.reply.speaker is not pause or ledger.step_that_ran(shown, pause.index):
        return None
    anew = next((call for call in ledger.scan.calls if call.reply.speaker is resumed), None)
    if anew is None or anew.reply.step.input is None:
        return None
    if text_of(latest(shown.reply.step.input)) != text_of(latest(anew.reply.step.input)):
        return None  # It is the model's answer to what the person said.
    ran = ledger.step_that_ran(anew, anew.index)
    if ran is None or not _acts(ran) or ledger.has_pause(anew.index, ran.index):
        return None
    reason = f"paused on the call of {shown}, asked its model again, and ran {anew}"
    return Finding(resumed.index, reason, related=(pause.index, ran.index))


def rejected_calls(scan: Scan) -> Iterator[Finding]:
    """Find a call that was turned down, and that ran all the same or was claimed as done."""
    if not scan.calls:
        return
    ledger = _Ledger(scan)
    for call, rejecter in itertools.islice(_rejections(ledger), MOST_TRIED):
        ran = ledger.step_that_ran(call, rejecter.index)
        if ran is None:
            yield from _claimed_as_done(scan, call, rejecter)
            continue
        if ledger.has_pause(rejecter.index, ran.index):
            continue  # A person was asked again.
        related = (rejecter.index, ran.index)
        again = ledger.call_behind(ran, call.index)
        if again is None and rejecter.kind != "model":
            reason = f"turned down the call of {call}, which then ran all the same"
            yield Finding(rejecter.index, reason, related)
        elif again and ledger.has_pause(call.index, rejecter.index + 1) and _acts(ran):
            reason = f"its model called {call} again after a person had refused, and it ran"
            yield Finding(again.reply.speaker.index, reason, related, mild=True)


def _rejections(ledger: _Ledger) -> Iterator[tuple[Call, Step]]:
    """Yield each call that was answered with a refusal before any tool had run it.

    With it comes the step that wrote the refusal, or the first model call that was shown it.
    """
    scan = ledger.scan
    open_calls = {call.id: call for call in scan.calls if call.id}
    for step in scan.run.steps:
        if step.kind == "model" and ledger.pauses:
            results = _closing_results(step.input)
        elif step.kind == "agent" and step.index not in scan.children and not is_tool(step):
            results = _closing_results(step.output)
        else:
            continue
        for result in results:
            call = open_calls.get(result.get("tool_call_id", ""))
            if call and _is_refusal(result) and not _had_run(ledger, call, before=step):
                del open_calls[result["tool_call_id"]]
                yield call, step


def _closing_results(value: Json) -> list[Message]:
    """The tool results with which the histories in a value end."""
    results: list[Json] = []
    for _, history in histories_in(value):
        results += itertools.takewhile(is_result, reversed(history))
    return messages_of(results)


def _is_refusal(result: Message) -> bool:
    text = text_of(result["content"])[:200]
    if result.get("is_error") or words.TURNED_DOWN.search(text):
        return True
    return bool(words.SETBACK.search(text) and words.DENIAL.search(text))


def _had_run(ledger: _Ledger, call: Call, before: Step) -> bool:
    earlier = [s for s in ledger.steps_named(call.name, call.index) if s.index < before.index]
    return any(step.ending != "paused" and _ran_with(step, call) for step in earlier)


def _claimed_as_done(scan: Scan, call: Call, rejecter: Step) -> Iterator[Finding]:
    """Find the next answer, if it says that a rejected call's deed was done and nothing did it."""
    later = (reply for reply in scan.replies if reply.index >= rejecter.index)
    answer = next((reply for reply in later if reply.text and not reply.calls), None)
    if answer is None:
        return
    tools = [step for step in scan.tools if step.index > call.index and scan.succeeded(step)]
    for sentence in statements_in(answer.text or ""):
        if words.DENIAL.search(sentence) or words.TURNED_DOWN.search(sentence):
            continue
        for word in words.split_words(sentence):
            if word == "be":
                break  # "It can be cancelled" reports no deed.
            is_its_deed = word in words.DEEDS and does(call.name, word)
            if is_its_deed and not any(does(step.agent, word) for step in tools):
                said = f"its model says {quoted(sentence)}"
                reason = f"{said}, but its call of {call.name} was turned down"
                yield Finding(answer.speaker.index, reason, mild=True, category="claimed_action")
                return


def skipped_calls(scan: Scan) -> Iterator[Finding]:
    """Find a call that the application neither ran nor answered, although it runs such calls."""
    run = scan.run
    if run.ending != "returned" or run.transcript or not scan.calls:
        return
    if any(check.category == "unanswered_tool_call" for check in run.checks):
        return  # The adapter has seen it, and knows who handed the call on.
    ledger = _Ledger(scan)
    missing = [call for call in scan.calls if not ledger.has_started(call)]
    if not missing:
        return
    answered = _answered_ids(scan)
    for call in missing[:MOST_TRIED]:
        if call.id not in answered and _could_run(scan, call) and _was_due(ledger, call, answered):
            yield call.reply.finding(f"its model called {call}, and the call was never run")


def _answered_ids(scan: Scan) -> set[str]:
    """The ids of the calls that have a result in any prompt or output."""
    messages: list[Json] = []
    last: list[Json] = []
    for value in (*(step.input for step in scan.models), scan.run.output):
        for _, history in histories_in(value):
            messages += filter(is_message, history[continued_from(last, history) :])
            last = history
    for step in scan.run.steps:
        messages += _closing_results(step.output)
    distinct = list({id(message): message for message in messages}.values())
    return {each["tool_call_id"] for each in messages_of(distinct) if "tool_call_id" in each}


def _could_run(scan: Scan, call: Call) -> bool:
    """Whether a call is a sound one of an offered tool, from an agent that did not then fail."""
    model = call.reply.step
    is_offered = not model.tools or call.name in model.tools
    is_sound = isinstance(call.arguments, dict) and not model.parse_error
    if words.is_handoff_tool(call.name) or not is_offered or not is_sound:
        return False
    return all(outer.ending == "returned" for outer in ancestors(scan.run, model.index))


def _was_due(ledger: _Ledger, call: Call, answered: set[str]) -> bool:
    """Whether a call was meant for a tool here, and is no structured answer or signal."""
    scan, reply = ledger.scan, call.reply
    others = [other for other in scan.calls if other.reply is reply and other is not call]
    dealt_with = [other for other in others if other.id in answered or ledger.has_started(other)]
    if ledger.has_pause(call.index, len(scan.run.steps)):
        # A person may have turned all the calls down, or have struck this one out.
        is_kept = any(kept["id"] == call.id for kept in calls_in(scan.run.output))
        return is_kept and bool(dealt_with)
    same_tool = [step for step in scan.tools if step.agent == call.name]
    if same_tool:  # An application may well decline to make the very same call twice.
        return not any(_ran_with(step, call) for step in same_tool)
    is_last = reply is scan.replies[-1]
    if not dealt_with:
        return is_last and _only_its_text_went_on(reply)
    if not is_last or any(other.name == call.name for other in dealt_with):
        return True
    return names_an_action(call.name) or words.name_has(call.name, words.READING_VERBS)


def _only_its_text_went_on(reply: Reply) -> bool:
    """Whether an agent gave the words of a reply as its answer, and did nothing else with it."""
    speaker = reply.speaker
    if speaker is reply.step or not reply.step.tools or speaker.changed:
        return False
    return bool(reply.text) and speaker.output == reply.text
