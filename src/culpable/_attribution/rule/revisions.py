"""Second tries on another input: a draft rewritten after review, a request with its error added."""

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator

from culpable._attribution.rule.reviews import (
    is_feedback_key,
    is_rejection,
    is_reviewer,
    objects,
    varies_by_try,
)
from culpable._model import Check, Json, Run, Step
from culpable._model.patterns import lazy_pattern
from culpable._model.run import is_tool, is_traced, received_by, written_by
from culpable._model.values.changes import keys_in
from culpable._model.values.messages import calls_in, latest
from culpable._model.values.paths import same
from culpable._model.values.phrases import texts_in, words_of

_NEAREST = 48  # How many later steps are searched for a second try.
_PROSE = 4  # A text with this many words may be a template around the request.
_SHARED_WORDS = 0.4  # The share of its words that a complaint has in common with the next one.
_ANONYMOUS = lazy_pattern(r"<\w+>")  # Such as `<lambda>`, which does not tell two checks apart.


def revisable(steps: Iterable[Step], run: Run) -> list[Step]:
    """Return those of the steps that have a later sibling which may be their second try."""
    last_of_name, last_of_kind = {}, {}
    for step in run.steps:
        last_of_name[step.parent, step.label] = step.index
        if not is_tool(step):
            last_of_kind[step.parent, step.kind] = step.index
    kept = []
    for step in steps:
        is_called_again = last_of_name[step.parent, step.label] > step.index
        may_be_rewritten = last_of_kind.get((step.parent, step.kind), -1) > step.index
        if is_traced(step) or not (is_called_again or may_be_rewritten or step.error):
            continue
        # A bad call of a tool is mended by a good one, and not by whatever the model says next.
        if not any(calls_in(latest(step.output))):
            kept.append(step)
    return kept


class Revisions:
    """Finds, for a step's work, the later call that was asked to do the same work better."""

    def __init__(self, run: Run, checks: Iterable[Check], unsound: Container[int]) -> None:
        self._run, self._unsound = run, unsound
        self._successors: dict[int, list[int]] = defaultdict(list)
        self._sources: dict[int, set[int]] = defaultdict(set)
        for edge in run.edges:
            self._successors[edge.source].append(edge.target)
            if edge.observed:
                self._sources[edge.target].add(edge.source)
        for step in run.steps:
            for before in step.after:
                self._successors[before].append(step.index)
        self._check_names: dict[tuple[int | None, str], set[str]] = defaultdict(set)
        for check in checks:
            if not _ANONYMOUS.fullmatch(check.name):
                self._check_names[check.step, check.status].add(check.name)
        # Each of these is asked about the same step many times.
        self._words_received = functools.cache(lambda at: _words_in(received_by(run.steps[at])))
        self._complaints = functools.cache(self._complaints_to)
        self._siblings_after = functools.cache(self._find_siblings_after)
        self._rejects = functools.cache(lambda index: is_rejection(run.steps[index]))
        self._words_of_error = functools.cache(lambda error: words_of(error.partition(": ")[2]))
        self._sound_tries: dict[int, Step | None] = {}

    def replacing(self, step: Step) -> Step | None:
        """Return the first sound second try at the work of a `revisable` step."""
        later = self._first_sound_try(step)
        if later is None and step.error:
            return self._second_reading(step)
        return later

    def _first_sound_try(self, step: Step) -> Step | None:
        """Return the first later try that passed. The failed ones on the way share the answer."""
        failed, sound = [step.index], None
        for later in self._later_tries(step):
            if later.index not in self._unsound:
                sound = later
                break
            if later.index in self._sound_tries:
                sound = self._sound_tries[later.index]
                break
            failed.append(later.index)
        self._sound_tries.update(dict.fromkeys(failed, sound))
        return sound

    def _later_tries(self, step: Step) -> Iterator[Step]:
        """Yield the second try at a step's work, then the third, and so on."""
        later = self._second_try(step)
        while later is not None:
            yield later
            later = self._second_try(later)

    def _second_reading(self, reader: Step) -> Step | None:
        """Return the call in which a step that raised on one try's output got through another's."""
        for index in {*reader.after, *self._sources[reader.index]}:
            first = self._run.steps[index]
            if not self._reads(reader, first):
                continue
            for tried in itertools.islice(self._later_tries(first), _NEAREST):
                for later in self._siblings_after(tried.index):
                    is_sound = later.index not in self._unsound
                    if later.label == reader.label and is_sound and self._reads(later, tried):
                        return later
        return None

    def _complaints_to(self, index: int) -> list[tuple[str, list[str]]]:
        """Return the key and the words of each text that a step got, if it may be a complaint."""
        complaints = []
        for key, text in texts_in(received_by(self._run.steps[index])):
            if is_feedback_key(key) or objects(str(text)):
                complaints.append((key, words_of(text)))
        return complaints

    def _find_siblings_after(self, index: int) -> list[Step]:
        """Return the nearest siblings that came after a step, in order."""
        found = {index}
        waiting = deque([index])
        while waiting and len(found) < _NEAREST:
            successors = self._successors[waiting.popleft()][:_NEAREST]
            new = [each for each in successors if each > index and each not in found]
            found.update(new)
            waiting += new
        steps = self._run.steps
        later = [steps[each] for each in sorted(found - {index})]
        return [step for step in later if step.parent == steps[index].parent]

    def _second_try(self, first: Step) -> Step | None:
        """Return the next call that was asked again for a step's work, or that rewrote it."""
        reviews: list[Step] = []
        for later in self._siblings_after(first.index):
            if later.label == first.label and self._asks_again(first, later, reviews):
                return later
            if self._rewrites(first, later, reviews):
                return later
            if later.label != first.label and self._reads(later, first):
                reviews.append(later)
        return None

    def _reads(self, reader: Step, writer: Step) -> bool:
        """Return whether one step received the output of another."""
        if writer.index in self._sources[reader.index]:
            return True
        if writer.index not in reader.after:
            return False
        # An empty draft makes no edge.
        if isinstance(reader.input, dict) and writer.output in reader.input.values():
            return True
        return bool(writer.output == reader.input)

    def _asks_again(self, first: Step, later: Step, reviews: list[Step]) -> bool:
        """Return whether `later` has the request of `first`, after a complaint about its answer."""
        is_rejected = any(self._rejects(each.index) for each in reviews)
        if same(first.input, later.input) and first.instance == later.instance:
            return is_rejected or first.state == later.state
        if is_rejected or self._was_told_of_a_fault(first, later, reviews):
            return self._keeps_request(first, later, reviews)
        return False

    def _was_told_of_a_fault(self, first: Step, later: Step, reviews: list[Step]) -> bool:
        """Return whether `later` received a new complaint, a reviewer's word, or an error."""
        had = self._words_received(first.index)
        for key, words in self._complaints(later.index):
            new = [word for word in words if word not in had]
            if new and (is_feedback_key(key) or objects(" ".join(new))):
                return True
        for review in reviews:
            if is_reviewer(review.label) and review.index in self._sources[later.index]:
                return True
        errors = [each.error for each in (first, *reviews) if each.error]
        return any(self._quotes(later, error) for error in errors)

    def _quotes(self, step: Step, error: str) -> bool:
        words = self._words_of_error(error)
        return bool(words) and self._words_received(step.index).issuperset(words)

    def _keeps_request(self, first: Step, later: Step, reviews: list[Step]) -> bool:
        """Return whether `later` received all that `first` was asked, apart from old feedback."""
        now = self._words_received(later.index)
        asked, earlier_round = self._words_behind(first, reviews)
        rewritten = {key for each in (first, *reviews) for key, _ in keys_in(each.changed)}
        for key, text in texts_in(received_by(first)):
            if key in rewritten or is_feedback_key(key) or varies_by_try(key):
                continue
            words = set(words_of(text))
            request = words - (earlier_round - asked)
            is_prose = len(words) >= _PROSE
            if is_prose and request & asked:
                request &= asked
            elif (
                is_prose
                and objects(str(text))
                and len(request & now) >= _SHARED_WORDS * len(request)
            ):
                continue  # It is a complaint from an earlier round, which a like one has replaced.
            if not request <= now:
                return False
        return True

    def _words_behind(self, first: Step, reviews: list[Step]) -> tuple[set[str], set[str]]:
        """Return the words that reached a try from outside its loop, and from an earlier round."""
        run = self._run
        loop = {first.label, *(each.label for each in reviews)}
        caller = run if first.parent is None else run.steps[first.parent]
        from_outside, from_the_loop = [caller.input], []
        for index in self._sources[first.index]:
            source = run.steps[index]
            if source.label in loop:
                from_the_loop.append([written_by(source), source.error])
            else:
                from_outside.append(written_by(source))
        return _words_in(from_outside), _words_in(from_the_loop)

    def _rewrites(self, first: Step, later: Step, reviews: list[Step]) -> bool:
        """Return whether `later` got a rejected draft with its review, and made a better one."""
        sources = self._sources[later.index]
        read = (each for each in reviews if each.index in sources)
        objections = [each for each in read if self._rejects(each.index)]
        if not objections or later.kind != first.kind or is_tool(later):
            return False
        if later.label == first.label:
            return self._reads(later, first)
        failed = self._check_names[first.index, "fail"]
        if failed and failed <= self._check_names[later.index, "pass"]:
            return True
        reviewers = {each.label for each in objections}
        if later.label in reviewers:
            return False
        next_reviews = [
            each for each in self._siblings_after(later.index) if each.label in reviewers
        ]
        return any(self._reads(review, later) for review in next_reviews)


def _words_in(value: Json) -> set[str]:
    return {word for _, leaf in texts_in(value) for word in words_of(leaf)}
