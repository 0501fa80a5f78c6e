"""Second tries on another input: a draft rewritten after review, a request with its error added."""

import functools
import re
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator

from culpable._model import Check, Json, Run, Step
from culpable._model.run import is_tool, is_traced, received_by, written_by
from culpable._values.changes import keys_in
from culpable._values.messages import calls_in, latest, leaves
from culpable._values.paths import same
from culpable._values.phrases import texts_in, words_of
from culpable._values.reviews import is_feedback_key, is_reviewer, objects, rejects, varies_by_try

_NEAREST = 48
_PROSE = 4  # A text with this many words may be a template around the request.
_MOSTLY = 0.8
_LAMBDA = re.compile(r"<\w+>")


class Revisions:
    """Finds, for a step's work, the later call that was asked to do the same work better."""

    def __init__(self, run: Run, checks: Iterable[Check], unsound: Container[int]) -> None:
        self._run, self._unsound = run, unsound
        self._next: dict[int, list[int]] = defaultdict(list)
        self._sources: dict[int, set[int]] = defaultdict(set)
        for edge in run.edges:
            self._next[edge.source].append(edge.target)
            if edge.observed:
                self._sources[edge.target].add(edge.source)
        for step in run.steps:
            for before in step.after:
                self._next[before].append(step.index)
        self._checks: dict[tuple[int | None, str], set[str]] = defaultdict(set)
        for check in checks:
            if not _LAMBDA.fullmatch(check.name):
                self._checks[check.step, check.status].add(check.name)
        self._words = functools.cache(lambda index: _words_in(received_by(run.steps[index])))
        self._complaints = functools.cache(self._complaints_to)
        self._later = functools.cache(self._steps_after)

    def replacing(self, step: Step) -> Step | None:
        """The first sound second try at a step's work."""
        # A bad call of a tool is mended by a good one, and not by whatever the model says next.
        if is_traced(step) or any(calls_in(latest(step.output))):
            return None
        tried: Step | None = step
        while tried := tried and self._second_try(tried):
            if tried.index not in self._unsound:
                return tried
        return self._second_reading(step) if step.error else None

    def _second_reading(self, reader: Step) -> Step | None:
        """The call in which a step that raised on one try's output got through a later one's."""
        before = (self._run.steps[i] for i in {*reader.after, *self._sources[reader.index]})
        tried: Step | None
        for tried in [each for each in before if self._reads(reader, each)]:
            while tried := tried and self._second_try(tried):
                for later in self._later(tried.index):
                    is_sound = later.index not in self._unsound
                    if later.label == reader.label and is_sound and self._reads(later, tried):
                        return later
        return None

    def _complaints_to(self, index: int) -> list[tuple[str, list[str]]]:
        """The key and the words of each text that a step received, and that may be a complaint."""
        texts = texts_in(received_by(self._run.steps[index]))
        return [
            (k, words_of(text)) for k, text in texts if is_feedback_key(k) or objects(str(text))
        ]

    def _steps_after(self, index: int) -> list[Step]:
        """The nearest siblings that came after a step, in order."""
        steps, found, waiting = self._run.steps, {index}, deque([index])
        while waiting and len(found) < _NEAREST:
            new = [
                i for i in self._next[waiting.popleft()][:_NEAREST] if i > index and i not in found
            ]
            found.update(new)
            waiting += new
        return [steps[i] for i in sorted(found)[1:] if steps[i].parent == steps[index].parent]

    def _second_try(self, first: Step) -> Step | None:
        reviews: list[Step] = []
        for later in self._later(first.index):
            if later.label == first.label and self._asks_again(first, later, reviews):
                return later
            if self._rewrites(first, later, reviews):
                return later
            if later.label != first.label and self._reads(later, first):
                reviews.append(later)
        return None

    def _reads(self, reader: Step, writer: Step) -> bool:
        if writer.index in self._sources[reader.index]:
            return True
        # An empty draft makes no edge.
        given = reader.input.values() if isinstance(reader.input, dict) else ()
        return writer.index in reader.after and writer.output in (reader.input, *given)

    def _asks_again(self, first: Step, later: Step, reviews: list[Step]) -> bool:
        """Whether `later` has the request that `first` had, after a complaint about its answer."""
        is_rejected = any(map(_is_rejection, reviews))
        if same(first.input, later.input) and first.instance == later.instance:
            return is_rejected or first.state == later.state
        had = self._words(first.index)
        added = (
            (key, [w for w in words if w not in had])
            for key, words in self._complaints(later.index)
        )
        is_told = any(
            new and (is_feedback_key(key) or objects(" ".join(new))) for key, new in added
        )
        is_told = is_told or any(
            is_reviewer(each.label) and each.index in self._sources[later.index] for each in reviews
        )
        errors = [each.error for each in (first, *reviews) if each.error]
        is_told = is_told or any(self._quotes(later, error) for error in errors)
        return (is_rejected or is_told) and self._keeps_request(first, later, reviews)

    def _quotes(self, step: Step, error: str) -> bool:
        words = words_of(error.partition(": ")[2])
        return bool(words) and self._words(step.index).issuperset(words)

    def _keeps_request(self, first: Step, later: Step, reviews: list[Step]) -> bool:
        run, now = self._run, self._words(later.index)
        loop = {first.label, *(each.label for each in reviews)}
        sources = [run.steps[index] for index in self._sources[first.index]]
        earlier_round = _words_in([[written_by(s), s.error] for s in sources if s.label in loop])
        caller = run if first.parent is None else run.steps[first.parent]
        asked = _words_in([caller.input, *(written_by(s) for s in sources if s.label not in loop)])
        rewritten = {key for each in (first, *reviews) for key, _ in keys_in(each.changed)}
        for key, leaf in texts_in(received_by(first)):
            if key in rewritten or is_feedback_key(key) or varies_by_try(key):
                continue
            words = set(words_of(leaf))
            request = words - (earlier_round - asked)
            if len(words) >= _PROSE and request & asked:
                request &= asked
            elif len(words) >= _PROSE and objects(str(leaf)):
                request = request if len(request & now) < _MOSTLY * len(request) / 2 else set()
            if not request <= now:
                return False
        return True

    def _rewrites(self, first: Step, later: Step, reviews: list[Step]) -> bool:
        """Whether `later` was handed a rejected draft with its review, and made a better one."""
        sources = self._sources[later.index]
        objections = [each for each in reviews if each.index in sources and _is_rejection(each)]
        if not objections or later.kind != first.kind or is_tool(later):
            return False
        if later.label == first.label:
            return self._reads(later, first)
        failed = self._checks[first.index, "fail"]
        if failed and failed <= self._checks[later.index, "pass"]:
            return True
        reviewers = {each.label for each in objections}
        return later.label not in reviewers and any(
            each.label in reviewers and self._reads(each, later)
            for each in self._later(later.index)
        )


def _is_rejection(review: Step) -> bool:
    if review.error:
        return True
    said: Iterator[tuple[str, Json]] = leaves(review.changed or review.output)
    return rejects(said, by_reviewer=is_reviewer(review.label))


def _words_in(value: Json) -> set[str]:
    return {word for _, leaf in texts_in(value) for word in words_of(leaf)}
