"""Which entries of the record a run's steps give, in the order that they began and ended."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from culpable._evidence.review.record import (
    ROLES,
    USER,
    Entry,
    RecordWriter,
    Utterance,
    result_utterance,
)
from culpable._model import Json, Run, Signal, Step
from culpable._model.run import is_tool, raised_by, read_by, result_of
from culpable._model.values.messages import histories_in, is_history, is_message, leaves, text_of
from culpable._model.values.parsing import parsed
from culpable._model.values.paths import same
from culpable._model.workers import worker_of


@dataclass(frozen=True)
class Reading:
    """All that a judge is shown of a run."""

    entries: Sequence[Entry]
    turn_starts: int
    """The number of this turn's first entry, or 0 if there are no earlier turns."""


def reading_of(run: Run, signals: Sequence[Signal] = ()) -> Reading:
    """Return the whole run, after the earlier turns that its history holds."""
    walk = _Walk(run)
    turn_starts = 0 if run.transcript else walk.add_earlier_turns()
    walk.add_steps([step for step in run.steps if step.parent is None])
    walk.add_ending(signals)
    return Reading(walk.record.entries, turn_starts)


def entries_known_to(run: Run, step: Step) -> Sequence[Entry]:
    """Return what one step had received and what it did, with nothing that came later."""
    walk = _Walk(run)
    walk.add_steps(run.steps[: step.index + 1] if run.transcript else [step])
    return walk.record.entries


class _Walk:
    """Goes through a run's steps, and adds what each received and did to the record."""

    def __init__(self, run: Run) -> None:
        self.record = RecordWriter(run)
        self._conversation = self.record.conversation
        self._run = run
        self._children: dict[int | None, list[Step]] = defaultdict(list)
        for step in run.steps:
            self._children[step.parent].append(step)
        self._answers, self._unplaced_answers = _answers_to_pauses(run)
        self._before_first_prompt: set[int] = set()
        """The workers that have begun, and have not yet called their model."""
        self._untold_blocks = {
            check.consumer_step
            for check in run.checks
            if check.method == "requires" and check.status != "pass"
        }
        """The blocked steps that no model asked for. A model's next prompt shows its own."""

    def add_earlier_turns(self) -> int:
        """Add what came before the user's last message, and return the number of that message."""
        record = self.record
        history = self._first_history()
        from_user = [place for place, said in enumerate(history) if record.is_users(said)]
        earlier = history[: from_user[-1]] if from_user else []
        has_earlier_turns = any(utterance.role != "system" for utterance in earlier)
        # Prompts are the same from turn to turn, so a provider's cache wants them first.
        first_calls = [calls[0] for calls in record.model_calls.values()]
        if has_earlier_turns or self._run.thread is not None:
            for call in first_calls:
                record.add_instructions(call)
        elif from_user and first_calls and self._starts_with(first_calls[0]):
            record.add_instructions(first_calls[0])
        if not has_earlier_turns:
            return 0
        record.add_history(earlier, None)
        return len(record.entries)

    def add_steps(self, steps: Sequence[Step]) -> None:
        """Add these steps, each with the steps inside it."""
        waiting = [(step, False) for step in reversed(steps)]
        while waiting:
            step, has_begun = waiting.pop()
            if has_begun:
                self._end(step)
            elif not (step.plumbing and step.kind == "router" and step.error is None):
                self._begin(step)
                if step.index in self._answers:
                    answer = Utterance("user", parsed(self._answers[step.index]))
                    self.record.add_utterance(answer, step)
                waiting.append((step, True))
                waiting += [(child, False) for child in reversed(self._children[step.index])]

    def add_ending(self, signals: Sequence[Signal]) -> None:
        """Add what no step has shown of the request and the result, and the user's comments."""
        run, entries = self._run, self.record.entries
        shown = "\n".join(text_of(entry.body) for entry in entries)
        request = _left_over(self._take_histories(run.input, None), shown)
        if request:
            entries.append(Entry("the run", "receives", request))
        if self._unplaced_answers:
            entries.append(Entry("the run", "receives", {"answers": self._unplaced_answers}))
        result = self._take_histories(result_of(run), None)
        last_work = self.record.last_work()
        if not run.transcript and _left_over(result, text_of(last_work and last_work.body)):
            entries.append(Entry("the run", "returns", result))
        for signal in signals:
            if signal.kind == "comment":
                entries.append(Entry(USER, "says", signal.value))

    def _begin(self, step: Step) -> None:
        record = self.record
        if record.is_reply(step):
            record.add_instructions(step)
            record.add_history(self._conversation.in_prompt(step.input), step)
            self._add_input_missing_from_prompts(worker_of(self._run, step))
        elif is_tool(step):
            if record.take_call_of(step):
                self._untold_blocks.discard(step.index)
            elif step.parent is None:
                record.add(step, "receives", step.input)
            else:  # A call that no model asked for, or with other arguments, is its caller's work.
                caller = self._run.steps[step.parent]
                record.add(caller, "calls", step.input, is_work=True, tool=step.agent)
        elif not (self._run.transcript and step.index):  # There, an input is an earlier output.
            data = self._take_histories(read_by(step), step)
            if step.index in record.model_calls:
                self._before_first_prompt.add(step.index)
            elif _has_content(data) and not step.plumbing:
                record.add(step, "receives", data)
            if step.state:
                record.add(step, "keeps", self._take_histories(step.state, step))

    def _end(self, step: Step) -> None:
        record = self.record
        if step.ending in ("paused", "cancelled") and step.output is None and not step.error:
            if not step.plumbing and not self._children[step.index]:
                record.add(step, "ends as", step.ending)
        elif not (record.is_reply(step) or is_tool(step)):
            self._add_new_messages(step)
            self._add_output(step)
        elif step.output is not None or step.error is None:
            if record.is_reply(step):
                for utterance in self._conversation.in_reply(step.output):
                    record.add_utterance(utterance, step, is_work=True)
            else:
                self._add_result(step)
        if step.changed:
            record.add(step, "changes", step.changed, is_work=True)
        if step.goto and not step.plumbing and not self._routes_for_its_agent(step):
            record.add(step, "routes to", list(step.goto), is_work=True)
        error = raised_by(step)
        if error is not None and not (self._run.transcript and step.output is not None):
            record.add(step, "raises", error, is_work=True)
        elif step.index in self._untold_blocks:
            record.add(step, "raises", step.error)

    def _add_result(self, tool: Step) -> None:
        """Add what a tool gave. One that updates a graph's state gives its result in a history."""
        result = result_utterance(tool.agent, tool.output)
        changes = None
        if tool.parent is not None and isinstance(tool.output, dict) and not self._run.transcript:
            for _, history in histories_in(tool.output):
                for last in self._conversation.in_history(history[-1:]):
                    if last.role == "result" and last.name == tool.agent:
                        state = self._run.steps[tool.parent].input
                        result, changes = last, _changes_to(state, _data_in(tool.output))
        self.record.add_utterance(result, tool, is_work=True)
        if changes:
            self.record.add(tool, "changes", changes, is_work=True)

    def _add_new_messages(self, step: Step) -> None:
        is_plain_code = not (
            self._children[step.index] or step.plumbing or step.index in self._answers
        )
        for _, history in histories_in(_listed_output(step)):
            utterances = self._conversation.in_history(history)
            new = self.record.new_among(utterances)
            if not new and is_plain_code and len(history) == 1:
                new = utterances  # Its own code says a thing that was said before.
            for utterance in new:
                self.record.add_utterance(utterance, step, is_work=True)

    def _add_output(self, step: Step) -> None:
        """Add what a step returned beside messages, unless it only passes on an inner step's."""
        if step.plumbing or (step.kind == "router" and step.goto):
            return
        output, children = _listed_output(step), self._children[step.index]
        data = _data_in(output)
        if children:
            workers = [child for child in children if child.kind != "router"] or children
            is_news = _left_over(data, text_of(workers[-1].output)) is not None
        else:
            is_news = _has_content(data) or not (any(histories_in(output)) or step.error)
        if is_news:
            self.record.add(step, "returns", _without_unchanged_keys(data, step), is_work=True)

    def _add_input_missing_from_prompts(self, worker: Step) -> None:
        """Add what a worker received and kept from its model, right after the first prompt."""
        if worker.index not in self._before_first_prompt:
            return
        self._before_first_prompt.remove(worker.index)
        calls = self.record.model_calls[worker.index]
        prompts = "\n".join(text_of(call.input) for call in (calls[0], calls[-1]))
        missing = _left_over(_data_in(read_by(worker)), prompts)
        if missing:
            self.record.add(worker, "receives", missing)

    def _take_histories(self, value: Json, step: Step | None) -> Json:
        """Add the new messages in `value`, and return the rest of it."""
        for _, history in histories_in(value):
            self.record.add_history(self._conversation.in_history(history), step)
        return _data_in(value)

    def _routes_for_its_agent(self, step: Step) -> bool:
        """Whether a step is a handoff tool, whose route is shown as its agent's."""
        if step.kind != "router" or step.parent is None:
            return False
        agent = self._run.steps[step.parent]
        return agent.goto == step.goto and not agent.plumbing

    def _first_history(self) -> list[Utterance]:
        """Return the first conversation that any step got, which has the thread's earlier turns."""
        for step in self._run.steps:
            for _, history in histories_in(step.input):
                if len(history) > 1:  # A lone message is the request, and no history.
                    return self._conversation.in_history(history)
        return []

    def _starts_with(self, call: Step) -> bool:
        """Whether no step had ended before this call, so that its prompt holds no step's work."""
        return all(self._children[step.index] for step in self._run.steps[: call.index])


def _answers_to_pauses(run: Run) -> tuple[dict[int, Json], list[Json]]:
    """Return a person's answers by the step that each resumed, or else all of them in a list.

    A resume may give no answer, and then the answers cannot be matched to the pauses.
    """
    answers = run.context.get("answers", []) if isinstance(run.context, dict) else []
    resumed = []
    paused: set[int] = set()  # One resume may wake several steps.
    for step in run.steps:
        if step.parent is not None:
            continue
        if not paused.isdisjoint(step.after):
            resumed.append(step.index)
            paused.clear()
        if step.ending == "paused":
            paused.add(step.index)
    if len(answers) != len(resumed):
        return {}, answers
    return dict(zip(resumed, answers, strict=True)), []


def _listed_output(step: Step) -> Json:
    """Return a step's output, in which a lone message is a conversation."""
    return [step.output] if is_message(step.output) else step.output


def _without_unchanged_keys(update: Json, node: Step) -> Json:
    """Return a node's update without the keys that it wrote back unchanged, unless that is all."""
    given = read_by(node)
    if node.writes is None or not isinstance(update, dict) or not isinstance(given, dict):
        return update
    changed = {}
    for key, value in update.items():
        if key in node.appends or key not in given or not same(given[key], value):
            changed[key] = value
    return changed or update


def _changes_to(given: Json, update: dict[str, Json]) -> dict[str, Json]:
    """Return the keys of a tool's update that differ from the state that its node was given."""
    if not isinstance(given, dict):
        return update
    if "tool_call" in given:  # LangGraph sends a node one call, with the state beside it.
        return _changes_to(given.get("state"), update)
    return {
        key: new for key, new in update.items() if key not in given or not same(given[key], new)
    }


def _data_in(value: Json) -> Json:
    """Return `value` without the conversations in it."""
    if is_history(value):
        return None
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if not is_history(item)}
    return value


def _has_content(value: Json) -> bool:
    return value is not None and value != {}


def _left_over(value: Json, shown: str) -> Json:
    """Return the fields of `value` that say something which `shown` does not, or `None`."""
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if _left_over(item, shown) is not None}
        return kept or None
    if all(str(leaf) in shown or leaf in ROLES for _, leaf in leaves(value)):
        return None
    return value
