"""The ids, links and figures that a model was the first in its run to state."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from culpable._evidence import words
from culpable._evidence.facts.claims import LIST_NUMBER, Passage, claims_in, passages_of
from culpable._evidence.facts.mentions import FIGURE, VALUE, Mention, as_id
from culpable._evidence.facts.near_copies import Originals
from culpable._evidence.facts.search import MessageText, RecentPrompt, Texts, Wanted, strings_in
from culpable._model import Json, Run, Step
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_agent, received_by, speaker_of
from culpable._model.values.messages import calls_of, histories_in, is_history, is_message, latest
from culpable._model.values.paths import continued_from

_MOST_PASSAGES = 60
_MOST_TEXT = 50_000
_MOST_CLAIMS = 60
"""Of one reply."""
_MOST_CANDIDATES = 1000
"""Of the whole run. Each is compared with the values in its prompt."""
_MOST_SEARCHES = 100
"""Through the whole run. Each takes time in proportion to the run's length."""
_NAME = lazy_pattern(r"#?(?=\S*\d)[\w-]{3,64}")
_CONTEXT = 48
_LONG_LINE = 1000
_MOST_FIGURES_IN_A_LINE = 5 * _MOST_CLAIMS
_PUNCTUATION = "\"'`*_()[]{}<>,.;:!?$#"


@dataclass(frozen=True)
class NewValue:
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

    @property
    def is_argument(self) -> bool:
        """Whether it is the whole of one of a tool's arguments."""
        return bool(self.tool) and self.claim.is_field


class _Candidate(NamedTuple):
    """A value in a model's reply that the latest part of its prompt does not have word for word."""

    claim: Mention
    tool: str | None
    step: Step
    originals: Originals
    reply: Texts

    def original(self) -> Mention | None:
        """The one value in the prompt that it is a near copy of, and that the reply lacks."""
        near = self.originals.candidates_for(self.claim)
        lost = [each for each in near if not self.reply.state(Wanted(each))]
        if len({each.readings for each in lost}) == 1:
            return lost[0]
        return None


class Introductions:
    """Finds the new values in a run's model calls. Passing a value on introduces nothing.

    It starts from the replies. The rest of the run is searched only for what they seem to add.

    Args:
        run: The run.
        models: Its model calls.
    """

    def __init__(self, run: Run, models: Sequence[Step]) -> None:
        self._run = run
        self._models = models
        self._messages_read: dict[int, MessageText] = {}

    def names_and_miscopies(self) -> Iterator[NewValue]:
        """The new ids and links, and those new figures that are near copies of given ones."""
        return self._only_new(filter(self._may_be_name_or_miscopy, self._candidates))

    def _may_be_name_or_miscopy(self, candidate: _Candidate) -> bool:
        if candidate.claim.kind == "number":
            return candidate.original() is not None
        return not self.was_quoted(candidate.claim.text, candidate.step)

    def other_figures(self) -> Iterator[NewValue]:
        """The other new figures. Most of them are calculated, and right."""
        figures = (each for each in self._candidates if each.claim.kind == "number")
        return self._only_new(each for each in figures if not each.original())

    def was_quoted(self, value: str, step: Step) -> bool:
        """Whether the run held a value as it is when a step began, its own input included."""
        return any(texts.quote(value) for texts in self._texts_before(step))

    def was_stated(self, claim: Mention, step: Step) -> bool:
        """The same, for a value in any spelling."""
        wanted = Wanted(claim)
        return any(texts.state(wanted) for texts in self._texts_before(step))

    def _prompt_of(self, step: Step) -> RecentPrompt:
        """The latest part of what a step was told."""
        if step.kind == "model" or self._run.transcript:
            return RecentPrompt(step.input, self._messages_read)
        return RecentPrompt(received_by(step))

    def _only_new(self, candidates: Iterable[_Candidate]) -> Iterator[NewValue]:
        """The candidates that the run did not hold before in any spelling, each once."""
        searched: set[str] = set()
        for candidate in candidates:
            claim, step = candidate.claim, candidate.step
            if claim.text in searched:
                continue
            if len(searched) == _MOST_SEARCHES:
                return
            searched.add(claim.text)
            if not self.was_stated(claim, step):
                speaker = speaker_of(self._run, step)
                yield NewValue(claim, step, speaker, candidate.tool, candidate.original())

    @cached_property
    def _candidates(self) -> list[_Candidate]:
        by_reply = itertools.starmap(self._candidates_in, self._replies())
        return list(itertools.islice(itertools.chain.from_iterable(by_reply), _MOST_CANDIDATES))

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

    def _candidates_in(self, step: Step, reply: Json) -> Iterator[_Candidate]:
        passages = _passages_with_values(reply)
        if not passages:
            return
        prompt = self._prompt_of(step)
        claims: dict[Mention, str | None] = {}
        for passage in passages:
            lines = _lines_that_add_values(passage.text, prompt)
            if lines:
                claims.update(dict.fromkeys(_claims_and_names(passage, lines), passage.tool))
        if not claims:
            return
        originals = Originals(prompt.text)
        reply_texts = Texts(passage.text for passage in passages)
        for claim, tool in itertools.islice(claims.items(), _MOST_CLAIMS):
            if claim.kind not in ("date", "time") and not prompt.quotes(claim.text.lstrip("$")):
                yield _Candidate(claim, tool, step, originals, reply_texts)

    @cached_property
    def _texts_by_step(self) -> list[Texts]:
        return list(_new_texts(self._run))

    def _texts_before(self, step: Step) -> Iterator[Texts]:
        """Every text that the run held when a step began, the latest first."""
        return reversed(self._texts_by_step[: step.index + 1])


def _new_texts(run: Run) -> Iterator[Texts]:
    """Yield, for each step, the texts that the run had gained since the step before it began."""
    containers_read: set[int] = set()
    known: set[str] = set()
    ending_with = _steps_ending_with(run.steps)
    last_prompt: list[Json] = []
    values = [run.input]
    for step in run.steps:
        given = step.input
        if is_history(given):
            values += given[continued_from(last_prompt, given) :]
            last_prompt = given
        else:
            values.append(given)
        values.append(step.state)
        new = []
        for value in values:
            if id(value) in containers_read:
                continue
            for text in strings_in(value, containers_read):
                if text not in known:
                    known.add(text)
                    new.append(text)
        yield Texts(new)
        values = []
        for ended in ending_with[step.index]:
            values += (ended.output, ended.changed, ended.error)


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


def _lines_that_add_values(text: str, prompt: RecentPrompt) -> str:
    """The lines of a text with a value that is not in the prompt. Only those need to be parsed.

    Most replies have none. Each comes with the words before it, and fences of code are kept.
    """
    kept: list[str] = []
    skipped: list[str] = []
    adds_values = False
    room = _MOST_CLAIMS
    for line in text.split("\n"):
        if room <= 0:
            break
        if not VALUE.search(line) and not line.startswith("```"):
            skipped.append(line)
            continue
        line = _before_too_many_values(line)
        values = _words_with_values(line)[:_MOST_CLAIMS]
        room -= len(values)
        is_new = not all(map(prompt.quotes, values))
        if not is_new and not line.startswith("```"):
            skipped.append(line)
            continue
        adds_values = adds_values or is_new
        if skipped:
            kept.append(VALUE.sub("_", "\n".join(skipped)[-_CONTEXT:]))
            skipped = []
        kept.append(line)
    if not adds_values:
        return ""
    if skipped:
        kept.append("")
    return "\n".join(kept)


def _before_too_many_values(line: str) -> str:
    """A line, or if it is a long row of figures, a part that has more claims than are examined."""
    if len(line) <= _LONG_LINE:
        return line
    figures = itertools.islice(FIGURE.finditer(line), _MOST_FIGURES_IN_A_LINE, None)
    first_left_out = next(figures, None)
    if first_left_out is None:
        return line
    return line[: first_left_out.start()]


def _words_with_values(line: str) -> list[str]:
    numbering = LIST_NUMBER.match(line)
    if numbering:
        line = line[numbering.end() :]
    unusual = itertools.filterfalse(str.isalpha, line.split())
    return [word.strip(_PUNCTUATION) for word in filter(VALUE.search, unusual)]


def _claims_and_names(passage: Passage, lines: str) -> list[Mention]:
    """The claims in some lines of a passage. An argument whose key calls it an id is one."""
    key, text, tool = passage
    if tool and _NAME.fullmatch(text):
        last_word = "".join(words.split_words(key)[-1:])
        if last_word.removesuffix("s") in words.NAMING_KEYS:
            return [as_id(text, key)]
    return claims_in(passage, lines)
