"""Where a value came from, and where it was lost."""

import functools
import re
from collections.abc import Callable, Container, Iterable, Iterator
from typing import TypeAlias

from culpable._model import Json, Run, Step, evolve
from culpable._model.errors import InputError
from culpable._model.graph.order import Order, ancestors, end_of
from culpable._model.graph.traverse import leading_to
from culpable._model.provenance import Provenance
from culpable._model.run import is_agent, received_by, result_of, written_by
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
    found = _within(run, value, find)
    if found is None or run.thread is None or not _came_in(run, find):
        return found
    oldest = None
    for turn in earlier():
        if there := _within(turn, value, find):
            is_from_before = _came_in(turn, find)
            is_input = there.agent is None and not there.from_history
            if is_input or not is_from_before:
                oldest = evolve(there, earlier_run=turn.id)
            if not is_from_before:
                break
    if oldest is None:
        return found
    carriers = _carriers(run, None, find)
    return evolve(oldest, from_history=True, carriers=carriers, in_result=found.in_result)


def _within(run: Run, value: str, find: _Finder) -> Provenance | None:
    origin = None
    told = None if run.thread is None else _told_before(run, find)
    excerpt = find(run.input) or told
    if not excerpt:
        holders = [s for s in run.steps if s.kind != "router" and find(written_by(s))]
        origin = _introducer(run, holders, find)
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
        from_history=bool(told),
    )


def _carriers(run: Run, origin: Step | None, find: _Finder) -> tuple[int, ...]:
    steps = (s for s in run.steps if s is not origin and s.kind not in ("model", "router"))
    return tuple(s.index for s in steps if find(written_by(s)) and find([s.input, s.state]))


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
    return any(map(find, _at_the_start(run, find)))


def _told_before(run: Run, find: _Finder) -> str | None:
    """The text around the value, if it stands in a history before the user's latest message."""
    for given in _at_the_start(run, find):
        for _, history in histories_in(given):
            if not find(history):
                continue
            users = [at for at, m in enumerate(history) if is_message(m) and role_of(m) == "user"]
            past = [m for m in history[: max(users, default=0)] if is_message(m)]
            if excerpt := find([m for m in past if role_of(m) != "system"]):
                return excerpt
    return None


def _introducer(run: Run, holders: list[Step], find: _Finder) -> Step | None:
    # What a step finds on `self` is its own, unless an earlier step put it there.
    stored = min((step.index for step in holders if find(step.changed)), default=len(run.steps))
    fresh = [s for s in holders if not (find(s.input) or (s.index > stored and find(s.state)))]
    # A model call speaks for its agent. A tool, or an agent within another, speaks for itself.
    own = [step for step in fresh if step.kind != "model" or step.parent is None]
    given = [run.steps[s.parent] for s in fresh if s.kind == "model" and s.parent is not None]
    candidates = {step.index: step for step in own + given}
    if not candidates:  # Code between the steps put it in: the first to be handed it is all we see.
        receivers = (step for step in run.steps if find(step.input))
        step = next(receivers, None)
        return run.steps[step.parent] if step and step.parent is not None else step
    upstream = _upstream_of_result(run)
    wanted = [step for step in candidates.values() if step.index in upstream] or candidates.values()
    first = Order(run).sorted({end_of(s.index): [s] for s in wanted}, key=lambda s: s.agent)[0]
    if find(written_by(first)):
        return first
    return next(step for step in fresh if step.parent == first.index)


def answer_of(run: Run) -> Json:
    """What the user was told: the result, without the history and the state that come with it."""
    result = result_of(run)
    last = next((s for s in reversed(run.steps) if s.parent is None and is_agent(s)), None)
    if run.output_keys is None and isinstance(result, dict) and last:
        written = _news_from(last)
        if isinstance(written, dict) and written and written.keys() <= result.keys():
            result = written
    return latest(result)


def dropper_of(run: Run, value: str) -> Step | None:
    """The agent on the way to the result that received a value, and did not pass it on."""
    find, upstream = finder_of(value), _upstream_of_result(run)
    shown = {
        step.parent
        for step in run.steps
        if find(step.input if step.kind == "model" else step.output) and step.kind != "router"
    }
    droppers: list[Step] = []
    for step in filter(is_agent, run.steps):
        written = _news_from(step)
        if find(written):
            if run.transcript and step.input is not None:
                return None  # The user was told in an earlier turn.
            # Those that left it out before did not keep it from this one.
            if step.index in upstream:
                around = {each.index for each in ancestors(run, step.index)}
                droppers = [each for each in droppers if each.index in around]
            continue
        is_on_the_way = step.index in upstream or not run.output_from
        has_it = is_on_the_way and (step.index in shown or find(received_by(step)))
        if has_it and text_of(written).strip():
            droppers.append(step)
    outer = {each.index for step in droppers for each in ancestors(run, step.index)}
    droppers = [step for step in droppers if step.index not in outer]
    # A step that only gives a label was never to pass it on.
    droppers = [s for s in droppers if " " in text_of(_news_from(s)).strip()] or droppers
    # One that was handed a whole state may not have looked at that part of it.
    sure = [s for s in droppers if s.index in shown or s.reads or not isinstance(s.input, dict)]
    return sure[-1] if sure else next(iter(droppers), None)


def _news_from(step: Step) -> Json:
    """Its output, without the keys and the messages that it only handed back."""
    output, given = step.output, step.input
    if step.changed and output is None:
        return latest(next(iter(step.changed.values())) if len(step.changed) == 1 else step.changed)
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
    if not word[0].isdigit():
        return re.escape(word.removesuffix("s")) + "s?" if len(word) > 2 else re.escape(word)
    whole, _, fraction = word.replace(",", "").partition(".")
    fraction = fraction.rstrip("0")
    return ",?".join(whole) + (rf"\.{fraction}0*" if fraction else r"(?:\.0+)?")
