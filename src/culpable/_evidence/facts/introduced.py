"""The ids, links and figures that a model was the first in its run to state."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from culpable._evidence import words
from culpable._evidence.facts.claims import Passage, claims_in, passages_of
from culpable._evidence.facts.mentions import VALUE, Mention, squashed
from culpable._evidence.facts.near_copies import Originals
from culpable._evidence.facts.search import PromptTexts, is_quoted, is_stated, strings_in
from culpable._model import Json, Run, Step
from culpable._model.run import is_agent, received_by, speaker_of
from culpable._model.values.messages import calls_of, histories_in, is_message, latest

_MOST_PASSAGES = 60
_MOST_TEXT = 50_000
_MOST_CLAIMS = 60
"""Of one reply."""
_MOST_UNQUOTED = 300
"""Of the whole run. Each is compared with the values in its prompt."""
_MOST_SEARCHES = 100
"""Through the whole run. Each takes time in proportion to the run's length."""
_NAME = re.compile(r"#?(?=\S*\d)[\w-]{3,64}")
_PUNCTUATION = "\"'`*_()[]{}<>,.;:!?$#"


@dataclass(frozen=True)
class Introduced:
    """A value in a model's reply that stood nowhere earlier in the run."""

    claim: Mention
    step: Step
    """The model call."""
    speaker: Step
    """The agent that answers for the call."""
    tool: str | None
    """The tool that the value is an argument for."""
    original: Mention | None
    """The value in the prompt that it is a near copy of, and that the reply lacks."""


class Introductions:
    """Finds the new values in a run's model calls. Passing a value on introduces nothing.

    Args:
        run: The run.
        models: Its model calls.
    """

    def __init__(self, run: Run, models: Sequence[Step]) -> None:
        self._run = run
        self._models = models
        self._messages_read: dict[int, str] = {}

    @cached_property
    def names_and_miscopies(self) -> list[Introduced]:
        """The new ids and links, and those new figures that are near copies of given ones."""
        doubted = (each for each in self._unquoted if each.claim.kind != "number" or each.original)
        return list(self._only_new(doubted))

    def other_figures(self) -> Iterator[Introduced]:
        """The other new figures. Most of them are calculated, and right."""
        figures = (each for each in self._unquoted if each.claim.kind == "number")
        return self._only_new(each for each in figures if not each.original)

    def texts_before(self, step: Step) -> list[str]:
        """Every text that the run held when a step began, its own input included."""
        texts, count_at_start = self._history
        return texts[: count_at_start[step.index]]

    def _only_new(self, doubted: Iterator[Introduced]) -> Iterator[Introduced]:
        searched: set[str] = set()
        for each in doubted:
            if each.claim.text in searched:
                continue
            if len(searched) == _MOST_SEARCHES:
                return
            searched.add(each.claim.text)
            if not is_stated(each.claim, self.texts_before(each.step)):
                yield each

    @cached_property
    def _unquoted(self) -> list[Introduced]:
        """The values that are not in their model's prompt word for word."""
        found = (each for step, reply in self._replies() for each in self._unquoted_in(step, reply))
        return list(itertools.islice(found, _MOST_UNQUOTED))

    def _replies(self) -> Iterator[tuple[Step, Json]]:
        """Each model call's reply, and the tool calls of an agent whose model was not recorded."""
        run = self._run
        models = {step.index for step in self._models}
        parents = {step.parent for step in run.steps}
        # What a person answered these with is not on record.
        resumed = {step.agent for step in run.steps if step.ending == "paused"}
        for step in run.steps:
            if step.index in models:
                yield step, step.output
            elif is_agent(step) and step.index not in parents and step.agent not in resumed:
                message = _closing_tool_call(step.output)
                if message is not None:
                    yield step, message

    def _prompt_of(self, step: Step) -> PromptTexts:
        if step.kind == "model" or self._run.transcript:
            return PromptTexts(step.input, self._messages_read)
        return PromptTexts(received_by(step))

    def _unquoted_in(self, step: Step, reply: Json) -> Iterator[Introduced]:
        passages = _passages_with_values(reply)
        if not passages:
            return
        prompt = self._prompt_of(step)
        claims: dict[Mention, str | None] = {}
        for passage in passages:
            if not _only_quotes(passage, prompt):
                claims.update(dict.fromkeys(_claims_and_names(passage), passage.tool))
        originals = Originals(prompt)
        said = [passage.text for passage in passages]
        speaker = speaker_of(self._run, step)
        for claim, tool in itertools.islice(claims.items(), _MOST_CLAIMS):
            if claim.kind in ("date", "time") or claim.is_spelled or is_quoted(claim.text, prompt):
                continue
            lost = [each for each in originals.candidates_for(claim) if not is_stated(each, said)]
            is_clear = len({each.readings for each in lost}) == 1
            yield Introduced(claim, step, speaker, tool, lost[0] if is_clear else None)

    @cached_property
    def _history(self) -> tuple[list[str], list[int]]:
        """The run's texts as they appeared, and how many there were as each step began."""
        steps = self._run.steps
        seen: set[int] = set()
        texts = dict.fromkeys(strings_in(self._run.input, seen))
        count_at_start = []
        ending_with = _steps_ending_with(steps)
        for step in steps:
            for value in (step.input, step.state):
                texts.update(dict.fromkeys(strings_in(value, seen)))
            count_at_start.append(len(texts))
            for ended in ending_with[step.index]:
                for value in (ended.output, ended.changed, ended.error):
                    texts.update(dict.fromkeys(strings_in(value, seen)))
        return list(texts), count_at_start


def _steps_ending_with(steps: Sequence[Step]) -> defaultdict[int, list[Step]]:
    """For each step, those that end when it does: itself, and the steps around it."""
    last_inside = list(range(len(steps)))
    ending: defaultdict[int, list[Step]] = defaultdict(list)
    for step in reversed(steps):
        ending[last_inside[step.index]].append(step)
        if step.parent is not None:
            last_inside[step.parent] = max(last_inside[step.parent], last_inside[step.index])
    return ending


def _closing_tool_call(output: Json) -> Json:
    """The last message of an output, if it calls a tool, which only a model does."""
    if is_message(output):
        output = [output]
    for _, history in histories_in(latest(output)):
        if calls_of(history[-1]):
            return history[-1]
    return None


def _passages_with_values(reply: Json) -> list[Passage]:
    passages = []
    for key, text, tool in itertools.islice(passages_of(reply), _MOST_PASSAGES):
        is_its_own_id = key == "id" and not tool
        if len(text) < _MOST_TEXT and VALUE.search(text) and not is_its_own_id:
            passages.append(Passage(key, text, tool))
    return passages


def _only_quotes(passage: Passage, prompt: PromptTexts) -> bool:
    """A quick test that most passages pass, which spares parsing them."""
    values = {word.strip(_PUNCTUATION) for word in passage.text.split() if VALUE.search(word)}
    return len(values) <= _MOST_CLAIMS and all(is_quoted(value, prompt) for value in values)


def _claims_and_names(passage: Passage) -> list[Mention]:
    """The claims in a passage. An argument whose key calls it an id is one, however it looks."""
    key, text, tool = passage
    last_word = words.split_words(key)[-1:]
    is_named = any(word.removesuffix("s") in words.NAMING_KEYS for word in last_word)
    if tool and is_named and _NAME.fullmatch(text):
        return [Mention("id", text, frozenset([squashed(text)]), key=key)]
    return claims_in(passage)
