"""Where a value came from, and where it was lost."""

import functools
import re
from collections.abc import Callable, Container, Iterable, Iterator
from typing import TypeAlias

from culpable._model import Json, Run, Step, evolve
from culpable._model.cause import Provenance
from culpable._model.errors import InputError
from culpable._model.graph.order import Order, ancestors, end_of
from culpable._model.graph.traverse import leading_to
from culpable._model.run import is_agent, received_by, result_of, speaker_of, written_by
from culpable._model.text import shortened
from culpable._model.values.messages import histories_in, is_message, latest, role_of, text_of
from culpable._model.values.paths import Search
from culpable._model.verdict import earlier_turns, run_in

__all__ = ["Provenance", "answer_of", "dropper_of", "finder_of", "traced_back", "why"]

_NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"
_CONTEXT = 50
_Finder: TypeAlias = Callable[[Json], str | None]


def why(run: Run, value: str | float) -> Provenance | None:
    """Follow a value back to the first step or tool that introduced it. `None` if it is nowhere.

    A value that came in with a thread's history is followed into the earlier runs, if they are
    stored.

    Args:
        run: The run to search.
        value: A text or a number. Case, spacing, plurals and thousands separators do not matter, so
            "90 days" also finds "90-day", but not "190 days" or a paraphrase.

    Example:
        >>> from culpable import Step
        >>> policy = Step(index=0, agent="policy", output="There is a 90-day limit.")
        >>> why(Run(id="1", steps=(policy,)), "90 days").agent
        'policy'
    """
    return traced_back(run, str(value), lambda: map(run_in, earlier_turns(run)))


def traced_back(run: Run, value: str, earlier: Callable[[], Iterable[Run]]) -> Provenance | None:
    """`why`, where `earlier` gives the thread's earlier runs, latest first."""
    find = finder_of(value)
    found = _provenance_in(run, value, find)
    if found is None or run.thread is None or not _came_in(run, find):
        return found
    oldest = None
    for turn in earlier():
        there = _provenance_in(turn, value, find)
        if there is None:
            continue
        if not _came_in(turn, find):
            oldest = evolve(there, earlier_run=turn.id)
            break
        if there.agent is None and not there.from_history:  # That turn's own input had it.
            oldest = evolve(there, earlier_run=turn.id)
    if oldest is None:
        return found
    carriers = _carriers(run, None, find)
    return evolve(oldest, from_history=True, carriers=carriers, in_result=found.in_result)


def _provenance_in(run: Run, value: str, find: _Finder) -> Provenance | None:
    """Return where a value came from, as far as this one run shows."""
    in_history = _told_before(run, find)
    excerpt = find(run.input) or in_history
    origin = None if excerpt else _introducer(run, find)
    if origin:
        excerpt = find(written_by(origin)) or find(origin.input)
    if not excerpt:
        return None
    return Provenance(
        value=value,
        agent=origin.agent if origin else None,
        owner=origin.owner if origin else None,
        step=origin.index if origin else None,
        excerpt=excerpt,
        carriers=_carriers(run, origin, find),
        in_result=bool(find(result_of(run))),
        from_history=bool(in_history),
    )


def _carriers(run: Run, origin: Step | None, find: _Finder) -> tuple[int, ...]:
    """Return the steps that both received the value and passed it on."""
    carriers = []
    for step in run.steps:
        may_carry = step is not origin and step.kind not in ("model", "router")
        if may_carry and find(written_by(step)) and find([step.input, step.state]):
            carriers.append(step.index)
    return tuple(carriers)


def _at_the_start(run: Run, find: _Finder) -> Iterator[Json]:
    """The run's input, and what each step received until one of them wrote the value."""
    yield run.input
    writing = None
    for step in run.steps:
        if writing is not None and step.parent != writing:
            return
        yield from (step.input, step.state)
        if find(written_by(step)):
            writing = step.index


def _came_in(run: Run, find: _Finder) -> bool:
    """Whether a run had the value before any of its steps wrote it."""
    return any(map(find, _at_the_start(run, find)))


def _told_before(run: Run, find: _Finder) -> str | None:
    """The text around the value, if it stands in a history before the user's latest message."""
    if run.thread is None:
        return None
    for given in _at_the_start(run, find):
        for _, history in histories_in(given):
            excerpt = find(history) and find(_past_dialogue(history))
            if excerpt:
                return excerpt
    return None


def _past_dialogue(history: list[Json]) -> list[Json]:
    """Return the messages before the user's latest one, without the system's."""
    messages = [each for each in history if is_message(each) and role_of(each) != "system"]
    from_user = [at for at, message in enumerate(messages) if role_of(message) == "user"]
    return messages[: max(from_user, default=0)]


def _introducer(run: Run, find: _Finder) -> Step | None:
    """Return the first step to bring a value into the run, preferably on the way to the result."""
    inventors = _inventors(run, find)
    if not inventors:  # Code between the steps put it in: the first to be handed it is all we see.
        receiver = next((step for step in run.steps if find(step.input)), None)
        if receiver and receiver.parent is not None:
            return run.steps[receiver.parent]
        return receiver
    # A model call speaks for its agent. A tool, or an agent within another, speaks for itself.
    speakers = [speaker_of(run, step) for step in inventors]
    upstream = _upstream_of_result(run)
    speakers = [step for step in speakers if step.index in upstream] or speakers
    by_moment = {end_of(step.index): [step] for step in speakers}
    first = Order(run).sorted(by_moment, key=lambda step: step.agent)[0]
    if find(written_by(first)):
        return first
    return next(step for step in inventors if step.parent == first.index)


def _inventors(run: Run, find: _Finder) -> list[Step]:
    """Return the steps that wrote a value without having received it."""
    inventors = []
    was_stored = False
    for step in run.steps:
        if step.kind != "router" and find(written_by(step)):
            # What a step finds on `self` is its own, unless an earlier step put it there.
            if not (find(step.input) or (was_stored and find(step.state))):
                inventors.append(step)
            was_stored = was_stored or bool(find(step.changed))
    return inventors


def answer_of(run: Run) -> Json:
    """What the user was told: the result, without the history and the state that come with it."""
    result = result_of(run)
    agents = [step for step in run.steps if step.parent is None and is_agent(step)]
    if run.output_keys is None and isinstance(result, dict) and agents:
        written = _news_from(agents[-1])
        if isinstance(written, dict) and written and written.keys() <= result.keys():
            result = written
    return latest(result)


def dropper_of(run: Run, value: str) -> Step | None:
    """The agent on the way to the result that received a value, and did not pass it on."""
    find, upstream = finder_of(value), _upstream_of_result(run)
    were_shown = _shown_by_a_child(run, find)
    droppers: list[Step] = []
    for step in filter(is_agent, run.steps):
        written = _news_from(step)
        if not find(written):
            is_on_the_way = step.index in upstream or not run.output_from
            has_it = is_on_the_way and (step.index in were_shown or find(received_by(step)))
            if has_it and text_of(written).strip():
                droppers.append(step)
        elif run.transcript and step.input is not None:
            return None  # The user was told in an earlier turn.
        elif step.index in upstream:
            # Those that left it out before did not keep it from this one.
            around = {outer.index for outer in ancestors(run, step.index)}
            droppers = [dropper for dropper in droppers if dropper.index in around]

    around = {outer.index for step in droppers for outer in ancestors(run, step.index)}
    droppers = [step for step in droppers if step.index not in around]
    # A step that only gives a label was never to pass it on.
    droppers = [step for step in droppers if " " in text_of(_news_from(step)).strip()] or droppers
    for step in reversed(droppers):
        # One that was handed a whole state may not have looked at that part of it.
        if step.index in were_shown or step.reads or not isinstance(step.input, dict):
            return step
    return droppers[0] if droppers else None


def _shown_by_a_child(run: Run, find: _Finder) -> set[int | None]:
    """Return the steps that had a value in their model's prompt, or from a step they called."""
    parents = set()
    for step in run.steps:
        seen = step.input if step.kind == "model" else step.output
        if step.kind != "router" and find(seen):
            parents.add(step.parent)
    return parents


def _news_from(step: Step) -> Json:
    """Its output, without the keys and the messages that it only handed back."""
    output, given = step.output, step.input
    if step.changed and output is None:
        changes = list(step.changed.values())
        output = changes[0] if len(changes) == 1 else step.changed
        return latest(output)
    if isinstance(output, dict) and isinstance(given, dict):
        output = {key: item for key, item in output.items() if given.get(key) != item} or output
    return latest(output)


def _upstream_of_result(run: Run) -> Container[int]:
    edges = [(edge.source, edge.target) for edge in run.edges]
    edges += [(step.index, step.parent) for step in run.steps if step.parent is not None]
    return leading_to(run.output_from, edges)


def finder_of(value: str) -> _Finder:
    """A search of any data for the value, which gives the text around it."""
    words = re.findall(rf"{_NUMBER}|[^\W\d_]+", value)
    if not words:
        raise InputError(f"There is nothing to look for in {value!r}: give a word or a number")
    body = r"[\W_]{0,3}".join(map(_word_pattern, words))
    before = r"(?<!\d)(?<!\d[.,])" if words[0][0].isdigit() else r"(?<![a-z])"
    after = r"(?![.,]?\d)" if words[-1][0].isdigit() else r"(?![a-z])"
    pattern = re.compile(before + body + after, re.IGNORECASE)
    clues = [_clue_to(word) for word in words]

    @functools.cache
    def excerpt_of(text: str) -> str | None:
        bare = text.replace(",", "").lower()
        match = all(map(bare.__contains__, clues)) and pattern.search(text)
        if not match:
            return None
        start = max(0, match.start() - _CONTEXT)
        excerpt = shortened(text[start:], match.end() - start + _CONTEXT)
        return f"...{excerpt}" if start else excerpt

    def test(key: str, scalar: Json) -> str | None:
        if isinstance(scalar, str) or not key:
            return excerpt_of(str(scalar))
        # A number's unit is often in its key, as in `refund_days: 90`.
        return excerpt_of(f"{scalar} {key.rpartition('_')[2]} ({key})")

    return Search(test)


def _clue_to(word: str) -> str:
    """What a text in lower case and without commas has, wherever `_word_pattern` matches."""
    if word[0].isdigit():
        return word.replace(",", "").partition(".")[0]
    if not word.isascii():
        return ""
    return word.removesuffix("s").lower()


def _word_pattern(word: str) -> str:
    """A pattern for a number however it is spelt, or for a word in the singular or the plural."""
    if word[0].isdigit():
        whole, _, fraction = word.replace(",", "").partition(".")
        fraction = fraction.rstrip("0")
        decimals = rf"\.{fraction}0*" if fraction else r"(?:\.0+)?"
        return ",?".join(whole) + decimals
    if len(word) > 2:
        return re.escape(word.removesuffix("s")) + "s?"
    return re.escape(word)
