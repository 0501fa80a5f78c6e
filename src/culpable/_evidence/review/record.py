"""The record that the review reads: a list of entries in which each thing is said once.

An entry is a prompt, a message, a call, a result, or the data that a step received or returned.
A message gives the same entry when a model writes it and when it comes back in a later turn's
history. That lets each turn's question start as the last one did.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from culpable._model import Json, Run, Step
from culpable._model.run import is_tool
from culpable._model.values.messages import Message, is_history, is_message, messages_of
from culpable._model.values.parsing import parsed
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

ROLES = ("user", "human", "system", "assistant", "ai")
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
class Utterance:
    """One text, call or result, without the ids and metadata that came with it."""

    role: Literal["system", "user", "assistant", "call", "result"]
    body: Json
    name: str | None = None
    """Of a call or a result, the tool."""
    speaker: str | None = None

    @cached_property
    def key(self) -> str:
        """The same for an utterance wherever it turns up. Not every history names its speakers."""
        tool = self.name if self.role == "call" else None
        return json.dumps([self.role, tool, self.body], sort_keys=True)


def result_utterance(tool: str | None, output: Json) -> Utterance:
    """Return a tool's output as a model gets it, in which `714` is `"714"`."""
    if is_message(output):
        output = next((each["content"] for each in messages_of([output])), None)
    if not isinstance(output, str | list | dict):
        output = str(output)
    return Utterance("result", parsed(output, reprs=True), tool)


class Conversation:
    """Takes the messages of one run apart into utterances, once for all the histories."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Json, list[Utterance]]] = {}
        """By the message's `id`, beside the message, so that its `id` stays in use."""
        self._tools: dict[str, str] = {}
        """The tool of each call, by the call's id."""

    def in_history(self, history: list[Json]) -> list[Utterance]:
        utterances = []
        for item in history:
            if id(item) not in self._known:
                messages = messages_of([item]) if is_message(item) else []
                parts = [part for message in messages for part in self._in_message(message)]
                self._known[id(item)] = item, parts
            utterances += self._known[id(item)][1]
        return utterances

    def in_prompt(self, prompt: Json) -> list[Utterance]:
        """Return what a model was given: a history, or else one text."""
        if is_history(prompt):
            return self.in_history(prompt)
        if not prompt:
            return []
        return [Utterance("user", prompt)]

    def in_reply(self, reply: Json) -> list[Utterance]:
        """Return what a model wrote. An empty reply is worth seeing, so it gives an empty text."""
        if is_history(reply):
            items = reply
        elif is_message(reply):
            items = [reply]
        elif isinstance(reply, dict) and "tool_calls" in reply:
            items = [{"role": "assistant", **reply}]
        else:
            items = [{"role": "assistant", "content": reply}]
        return self.in_history(items) or [Utterance("assistant", "")]

    def _in_message(self, message: Message) -> Iterator[Utterance]:
        role, content, name = message["role"], message["content"], message.get("name")
        if role == "tool":
            tool = name or self._tools.get(message.get("tool_call_id", ""))
            yield result_utterance(tool, content)
            return
        if role not in ("system", "user"):
            role = "assistant"
        if content:
            yield Utterance(role, parsed(content), speaker=name)
        for call in message.get("tool_calls", ()):
            self._tools[call["id"]] = call["name"]
            yield Utterance("call", call["arguments"], call["name"], name)


class RecordWriter:
    """Collects the entries of one run. It knows who said each message, and which are shown."""

    def __init__(self, run: Run) -> None:
        self.entries: list[Entry] = []
        self.conversation = Conversation()
        self.model_calls: dict[int, list[Step]] = defaultdict(list)
        """By the index of the worker that made them."""
        self._run = run
        self._agents = _names_of_agents(run)
        self._names: dict[str, str] = {}
        self._shown: Counter[str] = Counter()
        """How often each utterance has been shown, by its key."""
        self._last_shown: str | None = None
        self._instructions: set[tuple[str, str]] = set()
        self._calls_not_run: list[Utterance] = []
        speakers = set()
        for step in filter(self.is_reply, run.steps):
            self.model_calls[worker_of(run, step).index].append(step)
            speakers.add(self.name(step))
        self._usual_speaker = speakers.pop() if len(speakers) == 1 else "assistant"

    def add(
        self, step: Step, verb: Verb, body: Json, is_work: bool = False, tool: str | None = None
    ) -> None:
        self.entries.append(Entry(self.name(step), verb, body, step.index, is_work, tool))

    def add_instructions(self, call: Step) -> None:
        """Add a model call's system prompt and tools, unless its agent had them before."""
        for utterance in self.conversation.in_prompt(call.input):
            if utterance.role != "system":
                break
            if self._is_new_instruction(self.name(call), utterance.key):
                self._shown[utterance.key] += 1
                self.add(call, "is told", utterance.body)
        if call.tools and self._is_new_instruction(self.name(call), repr(call.tools)):
            self.add(call, "has the tools", list(call.tools))

    def add_history(self, history: Sequence[Utterance], step: Step | None) -> None:
        """Add what is new in a conversation that a step received."""
        for utterance in self.new_among(history):
            self.add_utterance(utterance, step)

    def add_utterance(self, utterance: Utterance, step: Step | None, is_work: bool = False) -> None:
        """Add what a step received or, with `is_work`, what it wrote."""
        self._shown[utterance.key] += 1
        self._last_shown = utterance.key
        who = utterance.speaker or self._usual_speaker
        if step and is_work:
            who = self.name(step)
        verb: Verb = "says"
        tool = None
        if utterance.role == "call":
            self._calls_not_run.append(utterance)
            verb, tool = "calls", utterance.name
        elif utterance.role == "result":
            who, verb = utterance.name or "a tool", "returns"
        elif utterance.role == "system":
            verb = "is told"
            if not self._run.transcript:
                who = self.name(step) if step else who
                if not self._is_new_instruction(who, utterance.key):
                    return  # Middleware may add the same prompt before each model call.
        elif utterance.role == "user" and step and self._is_put_by_code(step):
            who, verb, is_work = self.name(step), "is asked", False
        elif self.is_users(utterance) and not is_work:
            who = USER
        index = step.index if step else None
        self.entries.append(Entry(who, verb, utterance.body, index, is_work, tool))

    def new_among(self, history: Sequence[Utterance]) -> list[Utterance]:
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

    def take_call_of(self, tool: Step) -> bool:
        """Whether a model's call that has been shown asked for this step. A call counts once."""
        for call in self._calls_not_run:
            if call.name == tool.agent and were_passed(call.body, tool.input):
                self._calls_not_run.remove(call)
                return True
        return False

    def last_work(self) -> Entry | None:
        return next((entry for entry in reversed(self.entries) if entry.is_work), None)

    def name(self, step: Step) -> str:
        """Return the name of the worker that answers for a step."""
        worker = worker_of(self._run, step)
        if worker.label not in self._names:
            self._names[worker.label] = name_of_worker(self._run, worker)
        return self._names[worker.label]

    def is_reply(self, step: Step) -> bool:
        """Whether a step is a model's reply. In a saved chat, each of the assistant's turns is."""
        if step.kind == "model":
            return True
        return self._run.transcript and not is_tool(step) and isinstance(step.input, list)

    def is_users(self, utterance: Utterance) -> bool:
        """Whether the user said it. An agent may file its words under that role, with its name."""
        return utterance.role == "user" and utterance.speaker not in self._agents

    def _is_put_by_code(self, step: Step) -> bool:
        """Whether what is new in a step's prompt was written for it, and is no user's message."""
        calls = self.model_calls.get(worker_of(self._run, step).index)
        is_inside_an_agent = step.plumbing and step.parent is not None
        if not calls or not (step.kind == "model" or is_inside_an_agent):
            return False
        if step.index > calls[0].index:
            return False
        last_work = self.last_work()
        return last_work is not None and last_work.who != self.name(step)

    def _is_new_instruction(self, who: str, key: str) -> bool:
        """Note that an agent has been told something, and return whether it had not been before."""
        is_new = (who, key) not in self._instructions
        self._instructions.add((who, key))
        return is_new


def _names_of_agents(run: Run) -> set[str]:
    """Return the names of a live run's agents, with those that it could have been routed to."""
    if run.transcript:
        return set()
    names = {route for step in run.steps for route in step.routes}
    names.update(step.agent for step in run.steps if step.kind == "agent")
    people = {step.agent for step in run.steps if step.ending == "paused"}
    return names - people - set(ROLES)


def were_passed(asked: Json, received: Json) -> bool:
    """Whether a tool got what a model asked for, perhaps bare or with defaults added."""
    if asked == received or not asked:
        return True
    if not isinstance(asked, dict):
        return False
    if list(asked.values()) == [received]:
        return True
    return isinstance(received, dict) and all(received.get(k) == v for k, v in asked.items())
