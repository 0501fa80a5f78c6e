"""Detectors of a tool's error, and of errors that the application dealt with.

An exception accuses its step without any detector. Those here turn it into a sign where the record
shows that something came of it.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter

from culpable._evidence import words
from culpable._evidence.detectors.actions import is_action
from culpable._evidence.detectors.facts import author_of_id
from culpable._evidence.detectors.progress import has_grown
from culpable._evidence.detectors.scan import (
    MOST_TRIED,
    Finding,
    Reply,
    Scan,
    following,
    text_leaves,
)
from culpable._evidence.facts.notations import squashed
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

_SAME_OPENING = 20


def tool_errors(scan: Scan) -> Iterator[Finding]:
    """Find a tool's error. It is only a sign if it was worked around, or passed on to the user."""
    for finding in scan.once(_graded_errors):
        # The rule nominates an exception by itself, so one that stays a fault is not reported.
        if finding.mild or not scan.run.steps[finding.step].error:
            yield finding


def wrong_arguments(scan: Scan) -> Iterator[Finding]:
    """Find the step that changed or made up an id under which a tool then found nothing."""
    faults = [error for error in scan.once(_graded_errors) if not error.mild]
    for error in faults[:MOST_TRIED]:
        if words.NOT_FOUND.search(error.reason):
            author = author_of_id(scan, scan.run.steps[error.step])
            if author:
                yield author._replace(consumer=error.step)


def lost_items(scan: Scan) -> Iterator[Finding]:
    """Find an exception in one item of a fan-out, where the run went on with most of the items.

    `tool_errors` does this for tools.
    """
    fan_outs = _FanOuts(scan)
    for step in scan.run.steps:
        error = raised_by(step)
        if error and not is_tool(step) and fan_outs.is_lost_item(step):
            yield Finding(step.index, error, category=kind_of_error(error))


def _graded_errors(scan: Scan) -> list[Finding]:
    errors = {}
    for tool in scan.tools:
        error = raised_by(tool) or scan.returned_error(tool)
        if error:
            errors[tool.index] = error
    if not errors:
        return []
    return list(_ToolErrors(scan, errors).findings())


class _ToolErrors:
    """Works out what came of each error that a run's tools raised or returned.

    Args:
        scan: The run.
        errors: The text of each error, by the index of its tool.
    """

    def __init__(self, scan: Scan, errors: dict[int, str]) -> None:
        self._scan = scan
        self._run = scan.run
        self._errors = errors
        self._fan_outs = _FanOuts(scan)
        returned = (step for step in scan.tools if step.ending == "returned")
        self._sound_tools = [step for step in returned if step.index not in errors]

    def findings(self) -> Iterator[Finding]:
        """Yield a finding for each error, on the innermost tool that had it."""
        echoes = {outer.index for index in self._errors for outer in self._failed_in_turn(index)}
        for index, error in self._errors.items():
            tool = self._run.steps[index]
            if index not in echoes or tool.error:
                yield self._graded(tool, error)

    def _failed_in_turn(self, index: int) -> Iterator[Step]:
        """The tools around a failed one that then failed too, the innermost first."""
        for outer in ancestors(self._run, index):
            if not is_tool(outer) or not (outer.error_from == index or outer.index in self._errors):
                return
            yield outer

    def _graded(self, tool: Step, error: str) -> Finding:
        if tool.error:
            fault = Finding(tool.index, error)
            sign = fault._replace(mild=True, category=kind_of_error(error))
        else:
            fault = Finding(tool.index, f"returned an error: {error}")
            sign = fault._replace(mild=True)
        if self._run.error_from == tool.index:
            return fault
        creator = self._later_creator(tool, error)
        if creator:
            return sign._replace(related=(creator.index,))
        outermost = [tool, *self._failed_in_turn(tool.index)][-1]
        was_shown = self._was_shown_to_a_model(outermost, tool)
        if was_shown and tool.index < self._moved_on_at:
            return sign._replace(recovered=True)
        answer = self._answer_after(outermost)
        is_users_mistake = self._is_about_the_users_value(outermost, error)
        is_on_purpose = words.TURNED_DOWN.search(error) and not words.OUTAGE.search(error)
        if (is_users_mistake or (was_shown and is_on_purpose)) and words.ADMITS_A_NO.search(answer):
            return sign._replace(category="tool_refusal")
        if is_users_mistake and ("?" in answer or "\uff1f" in answer):
            # It asks the user back, in words that we cannot read.
            return sign._replace(recovered=True)
        if self._fan_outs.is_lost_item(tool):
            return sign
        return fault

    def _later_creator(self, look_up: Step, error: str) -> Step | None:
        """The tool that went on to create the very thing that a look-up did not find."""
        if is_action(look_up) or not words.NOT_FOUND.search(error):
            return None
        for argument in sorted(text_leaves(look_up.input)):
            creator = self._creators.get(argument)
            if creator and creator.index > look_up.index:
                return creator
        return None

    @cached_property
    def _creators(self) -> dict[str, Step]:
        """For each argument, the last tool that created something with it."""
        creators = (s for s in self._sound_tools if words.name_has(s.agent, words.CREATING_VERBS))
        return {argument: step for step in creators for argument in text_leaves(step.input)}

    @cached_property
    def _requests(self) -> dict[str, list[int]]:
        """For each tool's name, the steps that asked for it. Their model may not be on record."""
        requests = defaultdict(list)
        for step in itertools.filterfalse(is_tool, self._run.steps):
            for call in calls_in(latest(step.output)):
                requests[call["name"]].append(step.index)
        return requests

    def _was_shown_to_a_model(self, tool: Step, raiser: Step) -> bool:
        """Whether a model had asked for a tool, and the error did not end any step around it."""
        requests = self._requests.get(tool.agent)
        if not requests or requests[0] >= tool.index:
            return False
        return all(outer.error_from != raiser.index for outer in ancestors(self._run, tool.index))

    @cached_property
    def _moved_on_at(self) -> int:
        """The last step at which a model asked for a call that worked, or the user was heard."""
        last_sound = max((step.index for step in self._sound_tools), default=-1)
        requests = itertools.chain.from_iterable(self._requests.values())
        return max([_user_last_heard_at(self._scan), *(at for at in requests if at < last_sound)])

    def _answer_after(self, tool: Step) -> str:
        """A model's next words, or else the run's result, unless that is just the error again."""
        later = following(self._replies_with_text, tool.index, most=1)
        if later:
            return without_media(later[0].text or "")
        return self._result

    @cached_property
    def _replies_with_text(self) -> list[Reply]:
        return [reply for reply in self._scan.replies if reply.text]

    @cached_property
    def _result(self) -> str:
        result = latest(result_of(self._run))
        text = without_media(text_of(result))
        if self._run.ending != "returned" or error_in(result) or error_in(text):
            return ""
        return text

    def _is_about_the_users_value(self, tool: Step, error: str) -> bool:
        """Whether a tool knew nothing of, or turned down, a value that the user had given."""
        arguments = [str(leaf) for _, leaf in leaves(tool.input) if not isinstance(leaf, bool)]
        arguments = [value for value in arguments if len(squashed(value)) > 2]
        named = [value for value in arguments if is_quoted(value, error)]
        rest = error
        for value in named:
            rest = rest.replace(value, "")  # Order 503 is no outage.
        if words.OUTAGE.search(rest) or not (named or words.NOT_FOUND.search(error)):
            return False
        refused = named or arguments
        return bool(refused) and all(squashed(value) in self._users_words for value in refused)

    @cached_property
    def _users_words(self) -> str:
        """All that the user said. A prompt's `user` message may be another agent's."""
        run = self._run
        histories = [history for _, history in histories_in(run.input)]
        said = [] if histories else [run.input]
        if run.transcript:
            histories += [step.input for step in self._scan.models if is_history(step.input)]
        else:  # The state that a graph begins with has the thread's earlier turns.
            histories += [history for _, history in histories_in(run.steps[0].input)]
        messages = {id(message): message for history in histories for message in history}
        said += filter(_is_from_user, messages.values())
        return squashed(without_media(text_of(said)).replace("\n", " x "))


def _is_from_user(message: Json) -> bool:
    return is_message(message) and role_of(message) == "user"


def _user_last_heard_at(scan: Scan) -> int:
    """The index of the first step after the user last spoke, or -1."""
    run = scan.run
    if run.transcript:
        if any(signal.kind == "comment" for signal in run.signals):
            return len(run.steps)
        for step in reversed(scan.models):
            if is_history(step.input) and _is_from_user(step.input[-1]):
                return step.index
    # A pause is where a live run hears from its user.
    return max((step.index for step in run.steps if step.ending == "paused"), default=-1)


class _FanOuts:
    """A run's fan-outs: the calls of one step, from one place, on different inputs."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._run = scan.run
        self._tried = 0

    def is_lost_item(self, step: Step) -> bool:
        """Whether a failed step did not act, and most of the other items got through."""
        self._tried += 1
        if self._tried > MOST_TRIED or self._run.ending != "returned":
            return False
        failed_too = (s for s in ancestors(self._run, step.index) if s.error_from == step.index)
        if is_action(step) or any(map(is_action, failed_too)):
            return False
        calls = self._calls_by_place[self._place_of(step)]
        sound = [call for call in calls if call.index not in self._failure_bits]
        if len(sound) < 2:
            return False
        failed = [call for call in calls if call.index in self._failure_bits]
        lost = 1 + sum(self._is_another_item(call, step) for call in failed)
        got_through = (call for call in reversed(sound) if self._is_another_item(call, step))
        return len(list(itertools.islice(got_through, lost + 1))) > lost

    def _place_of(self, step: Step) -> tuple[str, ...]:
        return (step.label, *(outer.label for outer in ancestors(self._run, step.index)))

    @cached_property
    def _calls_by_place(self) -> dict[tuple[str, ...], list[Step]]:
        calls = defaultdict(list)
        for step in self._run.steps:
            calls[self._place_of(step)].append(step)
        return calls

    def _is_another_item(self, call: Step, failed: Step) -> bool:
        """Whether two calls are the same work on different inputs, and no retry or next turn."""
        led_to_it = self._failures_after[call.index] & self._failure_bits[failed.index]
        if led_to_it or call.input == failed.input:
            return False
        if has_grown(call.input, failed.input) or has_grown(failed.input, call.input):
            return False
        if call.kind == "model" and call.parent == failed.parent:
            # An agent may ask its model for different things.
            return text_of(call.input)[:_SAME_OPENING] == text_of(failed.input)[:_SAME_OPENING]
        return True

    @cached_property
    def _failure_bits(self) -> dict[int, int]:
        """For each step that raised or returned an error, a bit of its own."""
        failed = (step for step in self._run.steps if step.error or self._scan.returned_error(step))
        return {step.index: 1 << place for place, step in enumerate(failed)}

    @cached_property
    def _failures_after(self) -> list[int]:
        """For each step, the bits of the failed steps that its work, or its caller's, led to."""
        run = self._run
        inside = [0] * len(run.steps)
        for index, bit in self._failure_bits.items():
            for step in (run.steps[index], *ancestors(run, index)):
                inside[step.index] |= bit
        after = [0] * len(run.steps)
        for edge in sorted(run.edges, key=attrgetter("source"), reverse=True):
            if edge.observed:
                after[edge.source] |= after[edge.target] | inside[edge.target]
        for step in run.steps:
            after[step.index] &= ~inside[step.index]
            if step.parent is not None:
                after[step.index] |= after[step.parent]
        return after
