"""Detectors of a tool's error, and of errors that the application dealt with.

An exception accuses its step without any detector. Those here turn it into a sign where the record
shows that something came of it.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter

from culpable._evidence import words
from culpable._evidence.detectors.actions import is_action
from culpable._evidence.detectors.facts import author_of_id
from culpable._evidence.detectors.sameness import has_grown
from culpable._evidence.detectors.scan import Finding, Scan
from culpable._evidence.facts.mentions import squashed
from culpable._evidence.facts.search import is_quoted
from culpable._model import Json, Step
from culpable._model.graph.order import ancestors
from culpable._model.run import is_tool, raised_by, result_of
from culpable._model.text import kind_of_error
from culpable._model.values.media import without_media
from culpable._model.values.messages import (
    calls_in,
    histories_in,
    is_history,
    is_message,
    latest,
    leaves,
    role_of,
    text_of,
)
from culpable._model.values.tool_errors import error_in

_MOST_TRIED = 50
_SAME_OPENING = 20


def tool_errors(scan: Scan) -> Iterator[Finding]:
    """Finds a tool's error. It is only a sign if it was worked around, or passed on to the user."""
    for finding in scan.once(_graded_errors):
        # The rule nominates an exception by itself, so one that stays a fault is not reported.
        if finding.mild or not scan.run.steps[finding.step].error:
            yield finding


def wrong_arguments(scan: Scan) -> Iterator[Finding]:
    """Finds the step that changed or made up an id under which a tool then found nothing."""
    faults = [each for each in scan.once(_graded_errors) if not each.mild]
    for error in faults[:_MOST_TRIED]:
        if words.NOT_FOUND.search(error.reason):
            author = author_of_id(scan, scan.run.steps[error.step])
            if author:
                yield author._replace(consumer=error.step)


def _graded_errors(scan: Scan) -> list[Finding]:
    return list(_Errors(scan).graded())


class _Errors:
    """The errors that a run's tools raised or returned, and what came of each."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._run = scan.run
        self._errors: dict[int, str] = {}
        for step in scan.tools:
            error = raised_by(step) or scan.returned_error(step)
            if error:
                self._errors[step.index] = error

    def graded(self) -> Iterator[Finding]:
        """A finding for each error, on the innermost tool that had it."""
        echoes = {outer.index for index in self._errors for outer in self._passing_on(index)[1:]}
        for index, error in self._errors.items():
            step = self._run.steps[index]
            if index not in echoes or step.error:
                yield self._graded(step, error)

    def _passing_on(self, index: int) -> list[Step]:
        """A tool that had an error, and each tool around it that failed in turn."""
        tools = [self._run.steps[index]]
        for outer in ancestors(self._run, index):
            if not is_tool(outer) or not (outer.error_from == index or outer.index in self._errors):
                break
            tools.append(outer)
        return tools

    def _graded(self, step: Step, error: str) -> Finding:
        if step.error:
            fault = Finding(step.index, error)
            sign = fault._replace(mild=True, category=kind_of_error(error))
        else:
            fault = Finding(step.index, f"returned an error: {error}")
            sign = fault._replace(mild=True)
        if self._run.error_from == step.index:
            return fault
        maker = self._later_maker(step, error)
        if maker:
            return sign._replace(related=(maker.index,))
        called = self._passing_on(step.index)[-1]
        is_shown = self._was_shown_to_a_model(called, step)
        if is_shown and step.index < self._moved_on:
            return sign._replace(recovered=True)
        answer = self._answer_after(called)
        is_about_the_user = self._is_about_the_users_value(called, error)
        is_a_no = is_about_the_user or (is_shown and _is_refusal(error))
        if is_a_no and words.ADMITS.search(answer):
            return sign._replace(category="tool_refusal")
        if is_about_the_user and ("?" in answer or "\uff1f" in answer):
            # It asks the user back, in words that we cannot read.
            return sign._replace(recovered=True)
        if self._fan_outs.is_lost_item(step):
            return sign
        return fault

    @cached_property
    def _fan_outs(self) -> "_FanOuts":
        return _FanOuts(self._scan)

    @cached_property
    def _sound_tools(self) -> list[Step]:
        returned = (step for step in self._scan.tools if step.ending == "returned")
        return [step for step in returned if step.index not in self._errors]

    @cached_property
    def _asked(self) -> list[tuple[int, str]]:
        """Each step that asked for a tool, with the tool's name."""
        askers = (step for step in self._run.steps if not is_tool(step))
        return [(s.index, call["name"]) for s in askers for call in calls_in(latest(s.output))]

    @cached_property
    def _first_asked(self) -> dict[str, int]:
        return {name: index for index, name in reversed(self._asked)}

    def _was_shown_to_a_model(self, called: Step, raiser: Step) -> bool:
        if self._first_asked.get(called.agent, called.index) >= called.index:
            return False
        callers = ancestors(self._run, called.index)
        return all(caller.error_from != raiser.index for caller in callers)

    @cached_property
    def _moved_on(self) -> int:
        """The last step at which a model asked for a call that worked, or the user was heard."""
        last_sound = self._sound_tools[-1].index if self._sound_tools else -1
        askers = [index for index, _ in self._asked if index < last_sound]
        return max([*askers, _last_heard(self._scan)])

    @cached_property
    def _makers(self) -> dict[str, Step]:
        """For each argument, the last tool that created something with it."""
        return {
            argument: step
            for step in self._sound_tools
            if not words.CREATES.isdisjoint(words.words_in_name(step.agent))
            for argument in text_arguments(step)
        }

    def _later_maker(self, probe: Step, error: str) -> Step | None:
        """The step that went on to create the very thing that a look-up did not find."""
        if is_action(probe) or not words.NOT_FOUND.search(error):
            return None
        for argument in sorted(text_arguments(probe)):
            maker = self._makers.get(argument)
            if maker and maker.index > probe.index:
                return maker
        return None

    @cached_property
    def _spoken(self) -> list[tuple[int, str]]:
        return [(reply.step.index, reply.text) for reply in self._scan.replies if reply.text]

    def _answer_after(self, tool: Step) -> str:
        """A model's next words, or else the run's result, unless that is just the error again."""
        place = bisect.bisect(self._spoken, tool.index, key=lambda each: each[0])
        if place < len(self._spoken):
            return without_media(self._spoken[place][1])
        return self._result

    @cached_property
    def _result(self) -> str:
        result = latest(result_of(self._run))
        text = without_media(text_of(result))
        if self._run.ending != "returned" or error_in(result) or error_in(text):
            return ""
        return text

    @cached_property
    def _users_words(self) -> str:
        """All that the user said. A prompt's `user` message may be another agent's."""
        run = self._run
        histories = [history for _, history in histories_in(run.input)]
        said = [] if histories else [run.input]
        if run.transcript:
            histories += [step.input for step in self._scan.models if is_history(step.input)]
        elif run.steps:  # The state that a graph begins with has the thread's earlier turns.
            histories += [history for _, history in histories_in(run.steps[0].input)]
        messages = {id(message): message for history in histories for message in history}
        said += filter(_is_users, messages.values())
        return squashed(without_media(text_of(said)).replace("\n", " x "))

    def _is_about_the_users_value(self, tool: Step, error: str) -> bool:
        """Whether a tool knew nothing of, or turned down, a value that the user had given."""
        values = [str(leaf) for _, leaf in leaves(tool.input) if not isinstance(leaf, bool)]
        values = [value for value in values if len(squashed(value)) > 2]
        named = [value for value in values if is_quoted(value, error)]
        rest = error
        for value in named:
            rest = rest.replace(value, "")  # Order 503 is no outage.
        if words.OUTAGE.search(rest) or not (named or words.NOT_FOUND.search(error)):
            return False
        values = named or values
        return bool(values) and all(squashed(value) in self._users_words for value in values)


def text_arguments(step: Step) -> set[str]:
    """The texts in a step's input."""
    return {leaf for _, leaf in leaves(step.input) if isinstance(leaf, str)}


def _is_users(message: Json) -> bool:
    return is_message(message) and role_of(message) == "user"


def _is_refusal(error: str) -> bool:
    """Whether a tool said no on purpose."""
    return bool(words.TURNED_DOWN.search(error)) and not words.OUTAGE.search(error)


def _last_heard(scan: Scan) -> int:
    """The index of the first step after the user last spoke, or -1."""
    run = scan.run
    if run.transcript:
        if any(each.kind == "comment" for each in run.signals):
            return len(run.steps)
        for step in reversed(scan.models):
            if is_history(step.input) and _is_users(step.input[-1]):
                return step.index
    # A pause is where a live run hears from its user.
    return max((step.index for step in run.steps if step.ending == "paused"), default=-1)


def lost_items(scan: Scan) -> Iterator[Finding]:
    """Finds an exception in one item of a fan-out, where the run went on with most of the items.

    `tool_errors` does this for tools.
    """
    run = scan.run
    if run.ending != "returned":
        return
    fan_outs = _FanOuts(scan)
    for step in run.steps:
        error = raised_by(step)
        if error and not is_tool(step) and fan_outs.is_lost_item(step):
            yield Finding(step.index, error, category=kind_of_error(error))


class _FanOuts:
    """The calls of one step, from one place, on different inputs."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._run = scan.run
        self._tried = 0

    def _place_of(self, step: Step) -> tuple[str, ...]:
        return (step.label, *(each.label for each in ancestors(self._run, step.index)))

    @cached_property
    def _calls(self) -> dict[tuple[str, ...], list[Step]]:
        calls = defaultdict(list)
        for step in self._run.steps:
            calls[self._place_of(step)].append(step)
        return calls

    @cached_property
    def _failed(self) -> dict[int, int]:
        """For each step that raised or returned an error, a bit of its own."""
        scan = self._scan
        failed = (step for step in scan.run.steps if step.error or scan.returned_error(step))
        return {step.index: 1 << place for place, step in enumerate(failed)}

    def is_lost_item(self, step: Step) -> bool:
        """Whether a failed step did not act, and most of the other items got through."""
        self._tried += 1
        around = (step, *ancestors(self._run, step.index))
        failing = [each for each in around if each is step or each.error_from == step.index]
        if self._tried > _MOST_TRIED or any(map(is_action, failing)):
            return False
        if self._run.ending != "returned":
            return False
        calls = self._calls[self._place_of(step)]
        sound = [each for each in calls if each.index not in self._failed]
        if len(sound) < 2:
            return False
        failed = [each for each in calls if each.index in self._failed]
        lost = 1 + sum(self._is_another_item(each, step) for each in failed)
        got_through = (each for each in reversed(sound) if self._is_another_item(each, step))
        return len(list(itertools.islice(got_through, lost + 1))) > lost

    def _is_another_item(self, call: Step, failed: Step) -> bool:
        is_an_earlier_round = self._failures_after[call.index] & self._failed[failed.index]
        return not is_an_earlier_round and _are_items(call, failed)

    @cached_property
    def _failures_after(self) -> list[int]:
        """For each step, the bits of the failed steps that its work, or its caller's, led to."""
        run = self._run
        holds = [0] * len(run.steps)
        for index, bit in self._failed.items():
            for step in (run.steps[index], *ancestors(run, index)):
                holds[step.index] |= bit
        leads_to = [0] * len(run.steps)
        for edge in sorted(run.edges, key=attrgetter("source"), reverse=True):
            if edge.observed:
                leads_to[edge.source] |= leads_to[edge.target] | holds[edge.target]
        for step in run.steps:
            leads_to[step.index] &= ~holds[step.index]
            if step.parent is not None:
                leads_to[step.index] |= leads_to[step.parent]
        return leads_to


def _are_items(one: Step, other: Step) -> bool:
    """Whether two calls are the same work on different inputs, and no retry or next turn."""
    if one is other or one.input == other.input:
        return False
    if has_grown(one.input, other.input) or has_grown(other.input, one.input):
        return False
    if one.kind == "model" and one.parent == other.parent:  # An agent asks for different things.
        return text_of(one.input)[:_SAME_OPENING] == text_of(other.input)[:_SAME_OPENING]
    return True
