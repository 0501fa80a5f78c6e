"""Which later step, if any, made a failure good.

A guard may have blocked a step or had it tried again. Otherwise a later step may have done the same
work (`repeats`) or revised it (`revisions`), which counts unless the first try was kept anyway.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from culpable._attribution.rule.nominees import Nominee
from culpable._attribution.rule.repeats import Repeats
from culpable._attribution.rule.revisions import Revisions, revisable
from culpable._model import Check, Json, Run, Step
from culpable._model.graph.order import Order, ancestors
from culpable._model.graph.traverse import reached_from
from culpable._model.methods import ACCEPTS, REQUIRES, RETRY, RETURNS, TOOL_ERROR_SIGN, traits_of
from culpable._model.run import is_traced, received_by, result_of, written_by
from culpable._model.values.messages import latest
from culpable._model.values.phrases import Phrase, all_phrases, shows_in, words_of

_LAST_STEPS = 16


class Recovery:
    """Finds the step that made each of a run's failures good.

    Args:
        nominees: Every failure in the run.
        run: The run.
        checks: All its checks, which tell whether a later try was sound.
        order: The order of its steps.
    """

    def __init__(
        self, nominees: Sequence[Nominee], run: Run, checks: Sequence[Check], order: Order
    ) -> None:
        self._run = run
        self._replacements = _replacements(nominees, run, checks, order)
        self._kept_work = _KeptWork(run)
        self._next_try: dict[int | None, int] = {}
        """For each answer that a guard turned down, the step that tried again."""
        self._failed_outputs: set[int | None] = set()
        for check in checks:
            traits = traits_of(check)
            if traits is RETRY:
                self._next_try[check.step] = check.related[0]
            elif check.status == "fail" and (check.method == "check" or traits is RETURNS):
                self._failed_outputs.add(check.step)

    def made_good_by(self, check: Check) -> Step | None:
        """Return the later step that made a failure good, if there is one."""
        traits = traits_of(check)
        if traits is REQUIRES:
            return _allowed_later(check, self._run)
        if not traits.recoverable:
            return None
        turned_down = self._turned_down_try(check)
        if turned_down is not None:
            return self._accepted_try(turned_down)
        if traits is TOOL_ERROR_SIGN and check.related:
            return self._run.steps[check.related[-1]]  # It created what the tool had not found.
        for step in _replaceable(self._run, check):
            later = self._replacements.get(step.index)
            if later is not None and not self._kept_work.still_stands(step, later, check):
                return later
        return None

    def _turned_down_try(self, check: Check) -> Step | None:
        """Return the try that a guard turned down, if it or a model call within it is accused."""
        if check.step is None or not self._next_try:
            return None
        accused = self._run.steps[check.step]
        around = ancestors(self._run, accused.index) if accused.kind == "model" else ()
        return next((step for step in (accused, *around) if step.index in self._next_try), None)

    def _accepted_try(self, turned_down: Step) -> Step | None:
        """Follow a try through its retries and pauses, and return the last if that one passed."""
        steps = self._run.steps
        step: Step | None = turned_down
        while step is not None:
            if step.index in self._next_try:
                step = steps[self._next_try[step.index]]
            elif step.ending == "paused":
                label = step.label
                step = next((each for each in steps[step.index + 1 :] if each.label == label), None)
            elif step.ending == "returned" and step.index not in self._failed_outputs:
                return step
            else:
                break
        return None


def _allowed_later(block: Check, run: Run) -> Step | None:
    """Return the call in which a step that a guard had blocked ran after all."""
    if block.consumer_step is None:
        return None
    blocked = run.steps[block.consumer_step]
    # A call that was asked for in the same reply as the blocked one is no second thought.
    has_asked_again = block.step is None or run.steps[block.step].kind != "model"
    for step in run.steps[blocked.index + 1 :]:
        has_asked_again = has_asked_again or step.kind == "model"
        if has_asked_again and step.label == blocked.label and step.ending == "returned":
            return step
    return None


def _replaceable(run: Run, check: Check) -> Iterator[Step]:
    """Yield each step whose replacement would mend a failure.

    Those are the accused step, the steps around it, and a consumer that could not use its value.
    """
    yield from _with_ancestors(run, check.step)
    if check.consumer_step is not None:
        consumer = run.steps[check.consumer_step]
        is_refused_tool = consumer.kind == "tool" and consumer.ending == "refused"
        if traits_of(check).tripped or is_refused_tool:
            yield consumer


def _with_ancestors(run: Run, index: int | None) -> Iterator[Step]:
    if index is not None:
        yield run.steps[index]
        yield from ancestors(run, index)


def _replacements(
    nominees: Sequence[Nominee], run: Run, checks: Sequence[Check], order: Order
) -> dict[int, Step]:
    """Return the later step that replaced the work of each accused step, or step around one."""
    accused = _accused_steps(nominees, run)
    errored = {each.check.step for each in nominees if traits_of(each.check).is_error}
    unsound = _unsound(run, checks)
    repeats = Repeats(run, accused, errored, unsound, _unusable(run, checks))
    replacements = repeats.replacements(order)

    left = revisable([step for step in accused if step.index not in replacements], run)
    if left:
        revisions = Revisions(run, checks, unsound)
        for step in left:
            revision = revisions.replacing(step)
            if revision is not None:
                replacements[step.index] = revision
    return replacements


def _accused_steps(nominees: Sequence[Nominee], run: Run) -> list[Step]:
    """Return the steps whose replacement would mend a failure, and that can be replaced."""
    accused = {}
    for nominee in nominees:
        for step in _replaceable(run, nominee.check):
            # A resumed step takes over what its children did before the pause, and replaces none.
            if step.ending != "paused":
                accused[step.index] = step
    for step in _with_ancestors(run, run.error_from):
        accused.pop(step.index, None)  # Nothing recovers what the run died of.
    return list(accused.values())


def _unusable(run: Run, checks: Sequence[Check]) -> set[int]:
    """Return the steps, and those around them, that gave a value which its consumer failed on."""
    steps: set[int] = set()
    for check in checks:
        traits = traits_of(check)
        if check.status == "fail" and (traits.tripped or traits is ACCEPTS):
            steps.update(step.index for step in _with_ancestors(run, check.step))
    return steps


def _unsound(run: Run, checks: Sequence[Check]) -> set[int]:
    """Return the steps that did not pass, or that hold one that did not."""
    unsound: set[int] = set()
    for check in checks:
        traits = traits_of(check)
        if check.method == "loop":
            unsound.update(check.related)
        if check.status == "pass" or check.step is None or traits.of_replay:
            continue
        if traits.is_error or not traits.is_sign:
            unsound.add(check.step)
    for step in reversed(run.steps):
        if step.ending != "returned" or step.error is not None:
            unsound.add(step.index)
        if step.index in unsound and step.parent is not None:
            unsound.add(step.parent)
    return unsound


class _KeptWork:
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
        chose_the_first = self._readers[step.index] - self._readers[later.index]
        if any(index > later.index or self._run.steps[index].effects for index in chose_the_first):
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
