"""Whether work that a later try replaced had its effect all the same."""

import functools
from collections import defaultdict

from culpable._model import Check, Json, Run, Step
from culpable._model.graph.traverse import reached_from
from culpable._model.methods import traits_of
from culpable._model.run import is_traced, received_by, result_of, written_by
from culpable._model.values.messages import latest
from culpable._model.values.phrases import Phrase, all_phrases, shows_in, words_of

_LAST_STEPS = 16


class KeptWork:
    """Tells whether a first try still counts, although a later one replaced it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._result = functools.cache(self._result_around)

    @functools.cached_property
    def _readers(self) -> dict[int, set[int]]:
        readers = defaultdict(set)
        for edge in self._run.edges:
            if edge.observed:
                readers[edge.source].add(edge.target)
        return readers

    def still_stands(self, step: Step, later: Step, check: Check) -> bool:
        """Return whether the work that `check` failed had its effect, in spite of `later`.

        A wrong effect cannot be taken back, and an application may keep the worse try.
        """
        if traits_of(check).is_error:
            return False  # An error that stays in a history is no work that was kept.
        if step.effects:
            return True
        if is_traced(step):
            return False
        chose_it = self._readers[step.index] - self._readers[later.index]
        if any(index > later.index or self._run.steps[index].effects for index in chose_it):
            return True
        return self._is_in_result(step, later) or self._was_inherited(step, later, check)

    def _is_in_result(self, step: Step, later: Step) -> bool:
        """Return whether the result holds something that only the first try wrote."""
        old, new = _work_of(step), _work_of(later)
        if old == new:
            return False
        if step.ending == "returned" and step.output and step.output == result_of(self._run):
            return True
        besides = all_phrases([new, received_by(step)])
        result = self._result(step.parent)
        if not shows_in(old, result, besides, whole=True):
            return False
        # A step that never saw it may have come to the same word or figure by itself.
        besides |= all_phrases(self._independent_work(step, later))
        return shows_in(old, result, besides, whole=True)

    def _independent_work(self, step: Step, later: Step) -> list[Json]:
        """Return what a step's last siblings wrote, unless its work had reached them."""
        links = []
        for source, readers in self._readers.items():
            links += [(source, reader) for reader in readers if later.index not in (source, reader)]
        saw_it = reached_from([step.index], links)
        siblings = [each for each in self._run.steps if each.parent == step.parent]
        others = [each for each in siblings if each.index not in saw_it]
        return [_work_of(each) for each in others[-_LAST_STEPS:] if each.label != step.label]

    def _was_inherited(self, step: Step, later: Step, check: Check) -> bool:
        """Return whether the later try kept a figure that the check had objected to."""
        figures = {(word,) for word in words_of(check.reason) if any(map(str.isdigit, word))}
        figures &= self._result(step.parent)
        if not figures:
            return False
        for value in (_work_of(step), received_by(later), _work_of(later)):
            figures &= all_phrases(value)
        return bool(figures - all_phrases(received_by(step)))

    def _result_around(self, parent: int | None) -> set[Phrase]:
        """Return the phrases of the run's result, and of what the calling step gave."""
        results = [latest(result_of(self._run))]
        if parent is not None:
            results.append(latest(self._run.steps[parent].output))
        return all_phrases(results)


def _work_of(step: Step) -> Json:
    return latest(written_by(step))
