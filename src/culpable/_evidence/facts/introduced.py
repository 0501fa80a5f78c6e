"""The values that each step of a run was the first to state, with nothing to bear them out."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from culpable._evidence.facts.changes import Change, change_to, is_counter, may_have_changed
from culpable._evidence.facts.claims import Passage, claims_in, passages_of
from culpable._evidence.facts.fields import Field, fields_in
from culpable._evidence.facts.mentions import Mention, may_hold_values, squashed
from culpable._evidence.facts.sources import Parsed, Sources
from culpable._evidence.facts.units import key_words
from culpable._model import Json, Run, Step
from culpable._model.run import is_agent, is_tool, received_by, speaker_of
from culpable._values.messages import calls_of, histories_in, is_history, is_message

_RECENT_MESSAGES = 16
_MOST_FIELDS = 400
_MOST_TEXT = 50_000
_MOST_PASSAGES = 60
_MOST_CLAIMS = 200
_MOST_NEW = 12
_MOST_FRESH = 12
_LAST_MESSAGES = 4
_MOST_SEARCHES = 8
_MOST_MISCOPIED = 3
"""Code that gives more new values than this is making or finding them."""
_MANY = 16
_FIGURE = re.compile(r"\d+")
_BEGAN = re.compile(r"\w[.,:/-]?\Z")
_GOES_ON = re.compile(r"[.,:/-]?\w")
_NAMING = frozenset({"id", "number", "reference", "ref", "sku", "code", "account"})
_NAME = re.compile(r"#?(?=\S*\d)[\w-]{3,64}")


class Given:
    """What one step had before it, or the most recent part of that."""

    def __init__(self, values: Sequence[Json], parsed: Parsed) -> None:
        self._values, self._parsed = values, parsed
        self.is_whole = True

    @cached_property
    def fields(self) -> list[Field]:
        fields: list[Field] = []
        length = 0
        for field in itertools.chain(*(fields_in(each, self._recent) for each in self._values)):
            length += len(field.value)
            if len(fields) == _MOST_FIELDS or length > _MOST_TEXT:
                self.is_whole = False
                break
            fields.append(field)
        return fields

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.fields, self._parsed)

    def _recent(self, history: list[Json]) -> list[Json]:
        """The latest first, and then the opening."""
        self.is_whole &= len(history) <= _RECENT_MESSAGES + 1
        return [*history[: -_RECENT_MESSAGES - 1 : -1], *history[:-_RECENT_MESSAGES][:1]]


@dataclass(frozen=True)
class Introduced:
    claim: Mention
    step: Step
    """The model call, or else the step whose code did it."""
    speaker: Step
    by_model: bool
    tool: str | None
    """The tool that it is an argument for."""
    change: Change | None
    given: Given


def introduced_in(run: Run, models: Sequence[Step]) -> list[Introduced]:
    """What stood anywhere earlier in the run is not new, so passing it on names nobody."""
    return list(_Walk(run, {step.index for step in models}).introduced())


class _Walk:
    def __init__(self, run: Run, models: set[int]) -> None:
        self._run, self._models = run, models
        self._parsed: Parsed = {}
        self._known = Sources(parsed=self._parsed)
        self._last: dict[str, Json] = {}
        self._done: defaultdict[int | None, list[Step]] = defaultdict(list)
        """Each step's children that have ended."""
        self._resumed = {step.agent for step in run.steps if step.ending == "paused"}
        """What a person answered these with is not on record."""

    def introduced(self) -> Iterator[Introduced]:
        steps = self._run.steps
        last_inside = list(range(len(steps)))
        ending: defaultdict[int, list[Step]] = defaultdict(list)
        for step in reversed(steps):
            ending[last_inside[step.index]].append(step)
            if step.parent is not None:
                last_inside[step.parent] = max(last_inside[step.parent], last_inside[step.index])
        self._known.add(self._run.input)
        for step in steps:
            if is_tool(step) and step.parent is not None and is_agent(steps[step.parent]):
                yield from self._by_code(steps[step.parent], step.input, step.agent)
            if step.kind != "router":
                self._known.add(self._news_in(step.input, slot="input"))
            for ended in ending.get(step.index, ()):
                yield from self._on_end(ended)

    def _on_end(self, step: Step) -> Iterator[Introduced]:
        if step.kind == "router":
            return
        news = self._news_in(step.output, slot="output") if is_agent(step) else step.output
        if step.index in self._models:
            yield from self._by_model(step, step.output)
        elif is_agent(step) and _is_reply(news) and step.index not in self._done:
            yield from self._by_model(step, news)  # Its model's call was not recorded.
        elif is_agent(step):
            yield from self._by_code(step, news)
        self._known.add([news, step.error] if step.error else news)
        self._done[step.parent].append(step)

    def _news_in(self, value: Json, slot: str) -> Json:
        """`value` without the keys that are as they last were, and the part of a list that is."""
        if not isinstance(value, dict) or is_message(value) or "tool_calls" in value:
            return self._new_part(value, f".{slot}")
        news = {key: self._new_part(item, key) for key, item in value.items()}
        return {key: item for key, item in news.items() if item is not None}

    def _new_part(self, value: Json, key: str) -> Json:
        last, self._last[key] = self._last.get(key), value
        if isinstance(value, list) and isinstance(last, list) and 0 < len(last) <= len(value):
            is_continued = value[0] == last[0] and value[len(last) - 1] == last[-1]
            if is_continued and (is_history(value) or value[: len(last)] == last):
                return value[len(last) :] or None
        return None if value is last or value == last else value

    def _by_model(self, step: Step, output: Json) -> Iterator[Introduced]:
        claims = {c: each.tool for each in _with_values(output) for c in _claims_and_names(each)}
        if not claims:
            return
        recent = _end_of(step.input)
        first = itertools.islice(claims, _MOST_CLAIMS)
        unknown = (c for c in first if not _is_quoted(c, recent) and not self._is_known(c))
        if not (new := list(itertools.islice(unknown, _MOST_NEW))):
            return
        given, speaker = Given([received_by(step)], self._parsed), speaker_of(self._run, step)
        for claim, change in _unexplained(list(claims), new, given):
            yield Introduced(claim, step, speaker, True, claims[claim], change, given)

    def _by_code(self, step: Step, output: Json, tool: str | None = None) -> Iterator[Introduced]:
        """Code rightly says new things, so only one that took the place of another counts."""
        if not output or output == step.input or step.agent in self._resumed:
            return
        if not (passages := _with_values(output, tool)):
            return
        results = [each.output for each in self._done.get(step.index, [])[-_RECENT_MESSAGES:]]
        given = Given([*results, received_by(step)], self._parsed)
        texts = {text for _, text in given.fields if isinstance(text, str)}
        fresh = [each for each in passages if each.text not in texts]
        if not 0 < len(fresh) <= _MOST_FRESH:
            return
        words = "\n".join([*texts, *{key for key, _ in given.fields}])
        figures = {word for each in fresh for word in _FIGURE.findall(each.text)}
        if len(figures) > _MOST_CLAIMS or len(figures.difference(_FIGURE.findall(words))) > _MANY:
            return  # Parsing so many would take far longer than the run's recording.
        new = [claim for each in fresh for claim in claims_in(each) if not is_counter(claim)]
        new = [claim for claim in new[:_MOST_CLAIMS] if not _is_quoted(claim, words)]
        if not any(may_have_changed(claim, words) for claim in new):
            return
        claims = [claim for each in passages for claim in claims_in(each)]
        unexplained = list(_unexplained(claims, new, given))
        for claim, change in unexplained if len(unexplained) <= _MOST_MISCOPIED else ():
            if change and not self._is_known(claim):
                yield Introduced(claim, step, step, False, tool, change, given)

    def _is_known(self, claim: Mention) -> bool:
        is_name = claim.kind == "id" and claim.is_field
        return (is_name and self._known.has_word(claim.text)) or self._known.states(claim)


def _unexplained(
    claims: list[Mention], new: list[Mention], given: Given
) -> Iterator[tuple[Mention, Change | None]]:
    claims, doubted = claims[:_MOST_CLAIMS], set(new[:_MOST_NEW])
    kept = {reading for claim in claims for reading in claim.readings}
    for claim in given.sources.lacks(claims, only=doubted):
        yield claim, change_to(claim, given.sources.mentions, kept)


def _end_of(prompt: Json) -> str:
    """The last few messages as they stand, which hold most of what a sound reply states."""
    last = prompt[-_LAST_MESSAGES:] if is_history(prompt) else [prompt]
    return "\n".join(str(each.get("content") if is_message(each) else each) for each in last)


def _is_quoted(claim: Mention, text: str) -> bool:
    """A plain search, which spares the parsing of the sources."""
    value = claim.text.lstrip("$") + claim.after[:4] * (claim.unit.dimension == "time")
    at = -1
    for _ in range(_MOST_SEARCHES):
        if (at := text.find(value, at + 1)) < 0:
            break
        ends = claim.unit.dimension == "time" or not _GOES_ON.match(text, at + len(value))
        if ends and not _BEGAN.search(text, max(0, at - 2), at):
            return True
    return False


def _with_values(output: Json, tool: str | None = None) -> list[Passage]:
    passages = itertools.islice(passages_of(output, tool), _MOST_PASSAGES)
    return [each for each in passages if len(each.text) < _MOST_TEXT and may_hold_values(each.text)]


def _claims_and_names(passage: Passage) -> list[Mention]:
    """Its claims. An argument that its key calls an id is one, whatever it looks like."""
    key, text, tool = passage
    is_named = tool and not _NAMING.isdisjoint(key_words(key.rpartition("_")[2]))
    if is_named and _NAME.fullmatch(text):
        return [Mention("id", text, frozenset([squashed(text)]), key=key)]
    return claims_in(passage)


def _is_reply(news: Json) -> bool:
    """Whether a step's output holds a call of a tool, which only a model makes."""
    histories = histories_in([news] if is_message(news) else news)
    return any(calls_of(history[-1]) for _, history in histories)
