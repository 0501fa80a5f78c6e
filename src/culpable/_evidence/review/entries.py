"""A run as the review reads it: a list of entries in which each thing is said once.

An entry is a prompt, a message, a call, a result, or the data that a step received or returned.
A message gives the same entry when a model writes it and when it comes back in a later turn's
history. That lets each turn's question start as the last one did.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from culpable._evidence.review.pauses import answers_of
from culpable._evidence.review.utterances import Conversation, Utterance, result_utterance
from culpable._model import Json, Run, Signal, Step
from culpable._model.run import is_tool, raised_by, read_by, result_of
from culpable._model.values.messages import histories_in, is_history, is_message, leaves, text_of
from culpable._model.values.parsing import parsed
from culpable._model.values.paths import same
from culpable._model.workers import name_of_worker, worker_of

Verb: TypeAlias = Literal[
    "is told",
    "is asked",
    "has the tools",
    "says",
    "calls",
    "returns",
    "receives",
    "keeps",
    "changes",
    "routes to",
    "raises",
    "ends as",
]

USER = "user"

_ROLES = ("user", "human", "system", "assistant", "ai")
"""LangChain also takes a message as a pair of one of these and a text."""


@dataclass(frozen=True)
class Entry:
    """One thing that happened: `who` did `verb`, with `body`."""

    who: str
    verb: Verb
    body: Json
    step: int | None = None
    """The step that wrote it or first received it."""
    is_work: bool = False
    """That step wrote it, and so can be accused of it."""
    tool: str | None = None
    """Of a call, the tool."""


@dataclass(frozen=True)
class Reading:
    """All that a judge is shown of a run."""

    entries: Sequence[Entry]
    turn_starts: int
    """The number of this turn's first entry, or 0 if there are no earlier turns."""


def reading_of(run: Run, signals: Sequence[Signal] = ()) -> Reading:
    """Return the whole run, after the earlier turns that its history holds."""
    writer = _Writer(run)
    turn_starts = 0
    if not run.transcript:
        turn_starts = writer.add_earlier_turns()
    writer.add_steps([step for step in run.steps if step.parent is None])
    writer.add_ending(signals)
    return Reading(writer.entries, turn_starts)


def entries_known_to(run: Run, step: Step) -> Sequence[Entry]:
    """Return what one step had received and what it did, with nothing that came later."""
    writer = _Writer(run)
    if run.transcript:
        writer.add_steps(run.steps[: step.index + 1])
    else:
        writer.add_steps([step])
    return writer.entries


class _Writer:
    """Walks a run's steps in the order they began and ended, and collects their entries."""

    def __init__(self, run: Run) -> None:
        self.entries: list[Entry] = []
        self._run = run
        self._conversation = Conversation()
        self._children: dict[int, list[Step]] = defaultdict(list)
        self._model_calls: dict[int, list[Step]] = defaultdict(list)
        """By the index of the worker that made them."""
        self._names: dict[str, str] = {}
        self._agents = _names_of_agents(run)
        self._answers = answers_of(run)
        self._before_first_prompt: set[int] = set()
        """The workers that have begun, and have not yet called their model."""
        speakers = set()
        for step in run.steps:
            if step.parent is not None:
                self._children[step.parent].append(step)
            if self._is_reply(step):
                self._model_calls[worker_of(run, step).index].append(step)
                speakers.add(self._name(step))
        self._usual_speaker = speakers.pop() if len(speakers) == 1 else "assistant"
        self._shown: Counter[str] = Counter()
        """How often each utterance has been shown, by its key."""
        self._last_shown: str | None = None
        self._instructions: set[tuple[str, str]] = set()
        self._calls_not_run: list[Utterance] = []
        self._untold_blocks = {
            check.consumer_step
            for check in run.checks
            if check.method == "requires" and check.status != "pass"
        }
        """The blocked steps that no model asked for. A model's next prompt shows its own."""

    def add_earlier_turns(self) -> int:
        """Add what came before the user's last message, and return the number of that message."""
        history = self._first_history()
        from_user = [place for place, each in enumerate(history) if self._is_users(each)]
        earlier = history[: from_user[-1]] if from_user else []
        has_earlier_turns = any(each.role != "system" for each in earlier)
        # Prompts are the same from turn to turn, so a provider's cache wants them first.
        first_calls = [calls[0] for calls in self._model_calls.values()]
        if has_earlier_turns or self._run.thread is not None:
            for call in first_calls:
                self._add_instructions(call)
        elif from_user and first_calls and self._starts_with(first_calls[0]):
            self._add_instructions(first_calls[0])
        if not has_earlier_turns:
            return 0
        self._add_history(earlier, None)
        return len(self.entries)

    def add_steps(self, steps: Sequence[Step]) -> None:
        """Add these steps, each with the steps inside it."""
        waiting = [(step, False) for step in reversed(steps)]
        while waiting:
            step, has_begun = waiting.pop()
            if has_begun:
                self._end(step)
            elif not (step.plumbing and step.kind == "router" and step.error is None):
                self._begin(step)
                self._add_answer(step)
                waiting.append((step, True))
                waiting += [(child, False) for child in reversed(self._children[step.index])]

    def add_ending(self, signals: Sequence[Signal]) -> None:
        """Add what no step has shown of the request and the result, and the user's comments."""
        run = self._run
        shown = "\n".join(text_of(entry.body) for entry in self.entries)
        if request := _left_over(self._without_histories(run.input, None), shown):
            self.entries.append(Entry("the run", "receives", request))
        if self._answers.unplaced:
            self.entries.append(Entry("the run", "receives", {"answers": self._answers.unplaced}))
        result = self._without_histories(result_of(run), None)
        last_work = next((each.body for each in reversed(self.entries) if each.is_work), None)
        if not run.transcript and _left_over(result, text_of(last_work)):
            self.entries.append(Entry("the run", "returns", result))
        for signal in signals:
            if signal.kind == "comment":
                self.entries.append(Entry(USER, "says", signal.value))

    def _begin(self, step: Step) -> None:
        if self._is_reply(step):
            self._add_instructions(step)
            self._add_history(self._conversation.in_prompt(step.input), step)
            self._add_input_missing_from_prompts(worker_of(self._run, step))
        elif is_tool(step):
            self._add_call_unless_shown(step)
        elif not (self._run.transcript and step.index):  # There, an input is an earlier output.
            data = self._without_histories(read_by(step), step)
            if step.index in self._model_calls:
                self._before_first_prompt.add(step.index)
            elif _has_content(data) and not step.plumbing:
                self._add(step, "receives", data)
            if step.state:
                self._add(step, "keeps", self._without_histories(step.state, step))

    def _add_answer(self, step: Step) -> None:
        """Add what a person said to the pause that this step carries on from."""
        if step.index in self._answers.by_step:
            answer = Utterance("user", parsed(self._answers.by_step[step.index]))
            self._add_utterance(answer, step, is_work=False)

    def _end(self, step: Step) -> None:
        if step.ending in ("paused", "cancelled") and step.output is None and not step.error:
            if not step.plumbing and not self._children[step.index]:
                self._add(step, "ends as", step.ending)
        elif self._is_reply(step):
            if step.output is not None or step.error is None:
                for utterance in self._conversation.in_reply(step.output):
                    self._add_utterance(utterance, step, is_work=True)
        elif is_tool(step):
            if step.output is not None or step.error is None:
                self._add_result(step)
        else:
            self._add_output(step)
        if step.changed:
            self._add(step, "changes", step.changed, is_work=True)
        if step.goto and not step.plumbing and not self._routes_for_its_agent(step):
            self._add(step, "routes to", list(step.goto), is_work=True)
        error = raised_by(step)
        if error is not None and not (self._run.transcript and step.output is not None):
            self._add(step, "raises", error, is_work=True)
        elif step.index in self._untold_blocks:
            self._add(step, "raises", step.error)

    def _add_result(self, tool: Step) -> None:
        """Add what a tool gave. One that updates a graph's state gives its result in a history."""
        result = result_utterance(tool.agent, tool.output)
        update = None
        if tool.parent is not None and isinstance(tool.output, dict) and not self._run.transcript:
            for _, history in histories_in(tool.output):
                for last in self._conversation.in_history(history[-1:]):
                    if last.role == "result" and last.name == tool.agent:
                        result, update = last, _data_in(tool.output)
        self._add_utterance(result, tool, is_work=True)
        if update and tool.parent is not None:
            changes = _changes_to(self._run.steps[tool.parent].input, update)
            if changes:
                self._add(tool, "changes", changes, is_work=True)

    def _routes_for_its_agent(self, step: Step) -> bool:
        """Whether a step is a handoff tool, whose route is shown as its agent's."""
        if step.kind != "router" or step.parent is None:
            return False
        agent = self._run.steps[step.parent]
        return agent.goto == step.goto and not agent.plumbing

    def _add_input_missing_from_prompts(self, worker: Step) -> None:
        """Add what a worker received and kept from its model, right after the first prompt."""
        if worker.index not in self._before_first_prompt:
            return
        self._before_first_prompt.remove(worker.index)
        calls = self._model_calls[worker.index]
        prompts = "\n".join(text_of(call.input) for call in (calls[0], calls[-1]))
        missing = _left_over(_data_in(read_by(worker)), prompts)
        if missing:
            self._add(worker, "receives", missing)

    def _add_output(self, step: Step) -> None:
        children = self._children[step.index]
        data = step.output
        if is_message(data):
            data = [data]
        for _, history in histories_in(data):
            utterances = self._conversation.in_history(history)
            new = self._new_among(utterances)
            is_plain_code = not (children or step.plumbing or step.index in self._answers.by_step)
            if not new and is_plain_code and len(history) == 1:
                new = utterances  # Its own code says a thing that was said before.
            for utterance in new:
                self._add_utterance(utterance, step, is_work=True)
        had_messages = any(histories_in(data))
        data = _data_in(data)
        if step.plumbing or (step.kind == "router" and step.goto):
            return
        if children:
            last = next(
                (each for each in reversed(children) if each.kind != "router"), children[-1]
            )
            is_news = _left_over(data, text_of(last.output)) is not None
        else:
            is_news = _has_content(data) or not (had_messages or step.error)
        if is_news:
            self._add(step, "returns", _without_unchanged_keys(data, step), is_work=True)

    def _add_instructions(self, call: Step) -> None:
        """Add a model call's system prompt and tools, unless its agent had them before."""
        who = self._name(call)
        for utterance in self._conversation.in_prompt(call.input):
            if utterance.role != "system":
                break
            if (who, utterance.key) not in self._instructions:
                self._instructions.add((who, utterance.key))
                self._shown[utterance.key] += 1
                self.entries.append(Entry(who, "is told", utterance.body, call.index))
        if call.tools and (who, repr(call.tools)) not in self._instructions:
            self._instructions.add((who, repr(call.tools)))
            self.entries.append(Entry(who, "has the tools", list(call.tools), call.index))

    def _add_call_unless_shown(self, step: Step) -> None:
        """A call that no model asked for, or with other arguments, is its caller's work."""
        for call in self._calls_not_run:
            if call.name == step.agent and were_passed(call.body, step.input):
                self._calls_not_run.remove(call)
                self._untold_blocks.discard(step.index)
                return
        if step.parent is None:
            self._add(step, "receives", step.input)
        else:
            caller = self._run.steps[step.parent]
            self.entries.append(
                Entry(self._name(caller), "calls", step.input, caller.index, True, step.agent)
            )

    def _without_histories(self, value: Json, step: Step | None) -> Json:
        """Add the new messages in `value`, and return the rest of it."""
        for _, history in histories_in(value):
            self._add_history(self._conversation.in_history(history), step)
        return _data_in(value)

    def _add_history(self, history: Sequence[Utterance], step: Step | None) -> None:
        for utterance in self._new_among(history):
            self._add_utterance(utterance, step, is_work=False)

    def _new_among(self, history: Sequence[Utterance]) -> list[Utterance]:
        """Return what has not been shown. A user's second "yes" is as new as the first."""
        new = []
        seen: Counter[str] = Counter()
        for utterance in history:
            seen[utterance.key] += 1
            if seen[utterance.key] > self._shown[utterance.key]:
                new.append(utterance)
        # A history that was trimmed may have lost the first "yes", but not the question before it.
        is_answer = len(history) > 1 and history[-2].key == self._last_shown
        if not new and is_answer and history[-1].role == "user":
            return [history[-1]]
        return new

    def _add_utterance(self, utterance: Utterance, step: Step | None, is_work: bool) -> None:
        self._shown[utterance.key] += 1
        self._last_shown = utterance.key
        index = step.index if step else None
        speaker = utterance.speaker or self._usual_speaker
        if step and is_work:
            speaker = self._name(step)
        body = utterance.body
        if utterance.role == "call":
            self._calls_not_run.append(utterance)
            entry = Entry(speaker, "calls", body, index, is_work, utterance.name)
        elif utterance.role == "result":
            entry = Entry(utterance.name or "a tool", "returns", body, index, is_work)
        elif utterance.role == "system":
            if not self._run.transcript:
                if step:
                    speaker = self._name(step)
                if (speaker, utterance.key) in self._instructions:
                    return  # Middleware may add the same prompt before each model call.
                self._instructions.add((speaker, utterance.key))
            entry = Entry(speaker, "is told", body, index, is_work)
        elif utterance.role == "user" and step and self._is_put_by_code(step):
            entry = Entry(self._name(step), "is asked", body, index)
        elif self._is_users(utterance) and not is_work:
            entry = Entry(USER, "says", body, index)
        else:
            entry = Entry(speaker, "says", body, index, is_work)
        self.entries.append(entry)

    def _is_users(self, utterance: Utterance) -> bool:
        """Whether the user said it. An agent may file its words under that role, with its name."""
        return utterance.role == "user" and utterance.speaker not in self._agents

    def _is_put_by_code(self, step: Step) -> bool:
        """Whether what is new in a step's prompt was written for it, and is no user's message."""
        calls = self._model_calls.get(worker_of(self._run, step).index)
        is_inside_an_agent = step.plumbing and step.parent is not None
        if not calls or not (step.kind == "model" or is_inside_an_agent):
            return False
        if step.index > calls[0].index:
            return False
        last_work = next((each for each in reversed(self.entries) if each.is_work), None)
        return last_work is not None and last_work.who != self._name(step)

    def _add(self, step: Step, verb: Verb, body: Json, is_work: bool = False) -> None:
        self.entries.append(Entry(self._name(step), verb, body, step.index, is_work))

    def _name(self, step: Step) -> str:
        worker = worker_of(self._run, step)
        if worker.label not in self._names:
            self._names[worker.label] = name_of_worker(self._run, worker)
        return self._names[worker.label]

    def _is_reply(self, step: Step) -> bool:
        """Whether a step is a model's reply. In a saved chat, each of the assistant's turns is."""
        if step.kind == "model":
            return True
        return self._run.transcript and not is_tool(step) and isinstance(step.input, list)

    def _first_history(self) -> list[Utterance]:
        """Return the first conversation that any step got, which has the thread's earlier turns."""
        for step in self._run.steps:
            for history in _histories_of(step):
                return self._conversation.in_history(history)
        return []

    def _starts_with(self, call: Step) -> bool:
        """Whether no step had ended before this call, so that its prompt holds no step's work."""
        return all(self._children[step.index] for step in self._run.steps[: call.index])


def _names_of_agents(run: Run) -> set[str]:
    """Return the names of a live run's agents, with those that it could have been routed to."""
    if run.transcript:
        return set()
    names = {route for step in run.steps for route in step.routes}
    names.update(step.agent for step in run.steps if step.kind == "agent")
    people = {step.agent for step in run.steps if step.ending == "paused"}
    return names - people - set(_ROLES)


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


def _histories_of(step: Step) -> Iterator[list[Json]]:
    for _, history in histories_in(step.input):
        if len(history) > 1:  # A lone message is the request, and the history comes from elsewhere.
            yield history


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
    if all(str(leaf) in shown or leaf in _ROLES for _, leaf in leaves(value)):
        return None
    return value


def were_passed(asked: Json, received: Json) -> bool:
    """Whether a tool got what a model asked for, perhaps bare or with defaults added."""
    if asked == received or not asked:
        return True
    if not isinstance(asked, dict):
        return False
    if list(asked.values()) == [received]:
        return True
    return isinstance(received, dict) and all(received.get(k) == v for k, v in asked.items())
