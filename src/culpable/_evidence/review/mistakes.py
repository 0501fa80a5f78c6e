"""The mistakes that a judge reported: whether the record bears them out, and where each began."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from culpable._evidence.review.entries import Reading
from culpable._evidence.review.lines import heading_of
from culpable._evidence.review.quotations import Passage
from culpable._evidence.review.record import USER, Conversation, Entry
from culpable._model import Check, Json, Run, Step
from culpable._model.evidence import Quotation
from culpable._model.graph.episode import episode_of, producers_of
from culpable._model.graph.traverse import leading_to, path_from
from culpable._model.run import is_person, received_by
from culpable._model.text import shortened
from culpable._model.values.messages import is_message, role_of
from culpable._model.workers import worker_of

_LONGEST_TEXT = 600


@dataclass(frozen=True)
class Mistake:
    """A mistake whose quotations are in the record."""

    entry: int
    step: int
    what: str
    category: str
    harm: bool
    advice: str
    evidence: tuple[Quotation, ...]
    rule: str | None
    by_user: bool
    """The words at fault are the user's, and `step` only received them."""
    inherited_from: int | None
    """The step of the mistake that it came from."""
    repeats: tuple[int, ...]
    """Of a loop, all its steps."""


class Unfounded(ValueError):
    """The record does not hold what an accusation cites."""


class Verifier:
    """Looks up what a judge reported in the entries that it was shown."""

    def __init__(self, run: Run, reading: Reading) -> None:
        self._run = run
        self._entries = reading.entries
        self._turn_starts = reading.turn_starts
        self._passages: dict[int, Passage] = {}

    def verified(self, reported: Json) -> Mistake | None:
        """Return the mistake, or `None` if it lies in an earlier turn. May raise `Unfounded`."""
        number = int(reported["entry"])
        if not 0 <= number < len(self._entries):
            raise Unfounded(f"it cited entry {number}, which does not exist")
        if number < self._turn_starts:
            return None
        number, did = self._what_it_did(number, reported)
        entry = self._entries[number]
        by_user = self._is_by_user(entry)
        if entry.step is None or not (entry.is_work or by_user):
            raise Unfounded("it accused what no step of this run wrote")
        # Words are cited from the step that wrote them, before any that only received them.
        places = sorted(
            self._nearest_first(number), key=lambda n: self._entries[n].verb == "receives"
        )
        against = self._quotation(reported["against"], places)
        rule = self._rule(reported["rule"], entry)
        if rule is None and reported["category"] == "broken_rule":
            rule = self._rule(reported["against"], entry)
        repeats = self._steps_at([number, *reported["repeats"]])
        is_loop = reported["category"] == "loop" and len(repeats) > 1
        if against is None and rule is None and not is_loop:
            raise Unfounded("what it says the step went against is not in the record")
        sources = self._steps_at([reported["inherited_from"]])
        return Mistake(
            entry=number,
            step=entry.step,
            what=_trimmed(reported["what"]) or "the judge gave no reason",
            category=reported["category"],
            harm=reported["harm"],
            advice=_trimmed(reported["advice"]),
            evidence=tuple(each for each in (did, against) if each),
            rule=rule,
            by_user=by_user,
            inherited_from=next((step for step in sources if step != entry.step), None),
            repeats=repeats if is_loop else (),
        )

    def _what_it_did(self, number: int, reported: Json) -> tuple[int, Quotation | None]:
        """Return the accused entry and its quotation. A judge may be an entry or two off."""
        accused = self._entries[number]
        for near in self._nearest_first(number):
            entry = self._entries[near]
            is_same_author = entry.who == accused.who and entry.is_work == accused.is_work
            found = is_same_author and self._quotation(reported["did"], [near])
            if found:
                # The words of an omission are beside the point: the fault is where the judge says.
                return (number if reported["category"] == "omission" else near), found
        has_nothing_to_quote = reported["category"] == "omission" or not accused.body
        if has_nothing_to_quote and not reported["did"].strip(' "'):
            return number, None
        raise Unfounded("what it says the step did is not in the record")

    def _quotation(self, words: str, numbers: Sequence[int]) -> Quotation | None:
        if not words.strip():
            return None
        for number in numbers:
            passage = self._passage(number)
            if span := passage.find(words):
                text = shortened(passage.words_at(span), _LONGEST_TEXT)
                return Quotation(step=self._entries[number].step, text=text)
        return None

    def _rule(self, words: str, accused: Entry) -> str | None:
        """Return the whole sentence of the accused agent's prompt that `words` come from."""
        if not words.strip():
            return None
        for prompt in self._prompts_of(accused):
            passage = Passage(prompt)
            if span := passage.find(words):
                sentence = passage.sentence_at(span)
                if not self._came_with_the_request(sentence, accused):
                    return shortened(sentence, _LONGEST_TEXT)
        return None

    def _prompts_of(self, accused: Entry) -> Iterator[Json]:
        """Yield its system prompts, and then what its own code put to its model as a user would."""
        for entry in self._entries:
            if entry.verb == "is told" and entry.who == accused.who:
                yield entry.body
        for entry in self._entries:
            is_request = entry.who == USER or entry.verb == "is asked"
            if is_request and entry.step == accused.step and not self._run.transcript:
                yield entry.body

    def _came_with_the_request(self, sentence: str, accused: Entry) -> bool:
        """Such a sentence differs from run to run, so it is no rule to group runs by."""
        assert accused.step is not None
        worker = worker_of(self._run, self._run.steps[accused.step])
        if self._run.transcript or worker.kind == "model":
            given = self._run.input
        else:
            given = received_by(worker)
        return Passage(_without_system_messages(given)).find(sentence) is not None

    def _is_by_user(self, entry: Entry) -> bool:
        if entry.who == USER:
            return True
        return entry.step is not None and is_person(self._run.steps[entry.step])

    def _steps_at(self, numbers: Sequence[int | None]) -> tuple[int, ...]:
        steps = set()
        for number in numbers:
            if number is not None and 0 <= number < len(self._entries):
                entry = self._entries[int(number)]
                if entry.step is not None and (entry.is_work or entry.who == USER):
                    steps.add(entry.step)
        return tuple(sorted(steps))

    def _nearest_first(self, number: int) -> list[int]:
        """Return this entry, then those before it, latest first, and then those after it."""
        return [*range(number, -1, -1), *range(number + 1, len(self._entries))]

    def _passage(self, number: int) -> Passage:
        if number not in self._passages:
            entry = self._entries[number]
            self._passages[number] = Passage(entry.body, f"{heading_of(entry)}: ")
        return self._passages[number]


class Origin(NamedTuple):
    """The mistake that a harm began with."""

    mistake: Mistake
    related: tuple[int, ...]
    """The path that it took to the result, or the steps of the loop."""


def origins_of(run: Run, mistakes: Sequence[Mistake]) -> list[Origin]:
    """Return where each harmful mistake began, earliest first and each step once."""
    by_step: dict[int, Mistake] = {}
    for mistake in sorted(mistakes, key=lambda each: not each.harm):
        by_step.setdefault(mistake.step, mistake)
    origins: dict[int, Origin] = {}
    for mistake in sorted(by_step.values(), key=lambda each: -each.entry):
        if not mistake.harm:
            continue
        line = _line_of_inheritance(mistake, by_step)
        first = replace(line[0], harm=True)
        if first.repeats:
            origin = _first_repeat(first, mistakes)
        else:
            steps = [each.step for each in line]
            origin = Origin(first, (*steps[:-1], *_path_to_the_result(run, steps[-1])))
        origins.setdefault(origin.mistake.step, origin)
    return sorted(origins.values(), key=lambda each: each.mistake.entry)


def _line_of_inheritance(mistake: Mistake, by_step: dict[int, Mistake]) -> list[Mistake]:
    """Return the mistakes that led to this one, and then itself. A link against time is dropped."""
    line = [mistake]
    while line[0].inherited_from in by_step:
        source = by_step[line[0].inherited_from]
        if source.entry >= line[0].entry:
            break
        line.insert(0, source)
    return line


def _first_repeat(loop: Mistake, mistakes: Sequence[Mistake]) -> Origin:
    """A loop is laid on its first repeat, since the attempt before could not have known."""
    steps = set(loop.repeats)
    for other in mistakes:
        if not steps.isdisjoint(other.repeats):
            steps.update(other.repeats)
    in_order = tuple(sorted(steps))
    return Origin(replace(loop, step=in_order[1]), in_order)


def _path_to_the_result(run: Run, step: int) -> list[int]:
    """Return the shortest way from a step to the result, without a framework's plumbing."""
    links = [(link.source, link.target) for link in episode_of(run).links]
    between_steps = sorted(link for link in links if min(link) >= 0)
    ways = leading_to(producers_of(run), between_steps)
    if step not in ways:
        return [step]
    return [each for each in path_from(step, ways) if each == step or not run.steps[each].plumbing]


def tool_accused_by(check: Check, reply: Step) -> str | None:
    """Return the tool whose call a mistake lies in, unless it may lie elsewhere in that reply."""
    said = Conversation().in_reply(reply.output)
    if len(said) > 1 and check.evidence and check.evidence[0].step == reply.index:
        words = check.evidence[0].text
        said = [each for each in said if Passage(each.body, f"{each.name}: ").find(words)] or said
    tools = {each.name for each in said}  # A text has no name.
    return tools.pop() if len(tools) == 1 else None


def _without_system_messages(value: Json) -> Json:
    if isinstance(value, list):
        return [each for each in value if not (is_message(each) and role_of(each) == "system")]
    if isinstance(value, dict):
        return {key: _without_system_messages(item) for key, item in value.items()}
    return value


def _trimmed(text: str) -> str:
    return shortened(text.strip(), _LONGEST_TEXT)
