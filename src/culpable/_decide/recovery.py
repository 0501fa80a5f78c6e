"""Which later step, if any, replaced the work of an accused one."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from culpable._decide.nominees import Nominee
from culpable._decide.revisions import Revisions
from culpable._graph.order import Order, ancestors
from culpable._model import Check, Run, Step
from culpable._model.methods import traits_of
from culpable._model.run import is_traced
from culpable._values.messages import fingerprint
from culpable._values.reviews import varies_by_try


def replaceable(run: Run, check: Check) -> Iterator[Step]:
    """Whose replacement mends a failure. So does that of a step which could not use a value."""
    yield from _with_ancestors(run, check.step)
    if check.consumer_step is not None:
        consumer = run.steps[check.consumer_step]
        if traits_of(check).tripped or (consumer.kind == "tool" and consumer.ending == "refused"):
            yield consumer


def _with_ancestors(run: Run, index: int | None) -> Iterator[Step]:
    if index is not None:
        yield run.steps[index]
        yield from ancestors(run, index)


def replacements(
    nominees: Sequence[Nominee], run: Run, checks: Sequence[Check], order: Order
) -> dict[int, Step]:
    """For each accused step, or step around one, the later step that replaced its work."""
    accused = {s.index: s for each in nominees for s in replaceable(run, each.check)}
    # A resumed step takes over what its children did before the pause, and replaces none of it.
    accused = {index: step for index, step in accused.items() if step.ending != "paused"}
    for step in _with_ancestors(run, run.error_from):
        accused.pop(step.index, None)  # Nothing recovers what the run died of.
    errored = {each.check.step for each in nominees if traits_of(each.check).is_error}
    raised = any(step.ending == "raised" for step in accused.values())
    unsound = _unsound(run, checks)
    lasting = _lasting_appends(run)
    input_of = functools.cache(lambda index: fingerprint(run.steps[index].input))
    who = _identities(run)
    indexes = list(accused)
    bits = {index: 1 << place for place, index in enumerate(indexes)}
    remedies: dict[Hashable, int] = defaultdict(int)
    for step in accused.values():
        failed = step.error is not None or step.index in errored
        for remedy in _remedies_for(
            step, who(step), input_of(step.index), failed, step.index in lasting
        ):
            remedies[remedy] |= bits[step.index]
    overwritable: dict[str, set[frozenset[str]]] = defaultdict(set)
    for step in accused.values():
        overwritable[step.label].add(_overwrites(step))
    batches = _batches(run)
    in_batch: dict[int, int] = defaultdict(int)
    in_item: dict[int, int] = defaultdict(int)
    for step in accused.values():
        if step.parent in batches:
            in_batch[batches[step.parent]] |= bits[step.index]
            in_item[step.parent] |= bits[step.index]

    replaced: dict[int, Step] = {}
    waiting = (1 << len(indexes)) - 1
    for index, before in order.preceding(bits):
        later = run.steps[index]
        if before & waiting and later.ending == "returned" and index not in errored:
            # A retry that returns has got past the exception, whatever else is wrong with it.
            offered: list[Hashable] = [("retry", who(later), input_of(index))] if raised else []
            if index not in unsound:
                offered += _remedies_by(
                    later, who(later), input_of(index), overwritable.get(later.label, set())
                )
            mended = 0
            for remedy in offered:
                mended |= remedies.get(remedy, 0) & before & waiting
            if later.parent in batches:
                others = in_batch[batches[later.parent]] & ~in_item[later.parent]
                same_input = remedies.get(("again", who(later), input_of(index)), 0)
                mended &= ~others | same_input
            waiting &= ~mended
            while mended:
                replaced[indexes[mended.bit_length() - 1]] = later
                mended ^= 1 << (mended.bit_length() - 1)
    if left := [s for s in accused.values() if s.index not in replaced and not is_traced(s)]:
        revisions = Revisions(run, checks, unsound)
        replaced |= {step.index: by for step in left if (by := revisions.replacing(step))}
    return replaced


def _identities(run: Run) -> Callable[[Step], Hashable]:
    """Which agent a step is a call of. Two objects are one agent if they began with equal data."""
    began: dict[tuple[str, int], str] = {}
    for step in run.steps:
        if isinstance(step.state, dict) and (step.label, step.instance) not in began:
            settings = {key: item for key, item in step.state.items() if not varies_by_try(key)}
            began[step.label, step.instance] = fingerprint(settings)
    return lambda step: (step.label, began.get((step.label, step.instance)))


def _batches(run: Run) -> dict[int, int]:
    """For each of an agent's calls in a row that owe nothing to one another, the first of them."""
    fed = {(edge.source, edge.target) for edge in run.edges if edge.observed}
    first: dict[int, int] = {}
    for step in run.steps:
        for before in (run.steps[index] for index in step.after):
            apart = (before.index, step.index) not in fed and not is_traced(step)
            if apart and before.label == step.label and before.input != step.input:
                first[step.index] = first.setdefault(before.index, before.index)
    return first


def _remedies_for(
    step: Step, who: Hashable, given: str, errored: bool, lasting: bool
) -> Iterator[Hashable]:
    yield "again", who, given
    if (keys := _overwrites(step)) and not lasting:
        yield "overwrite", step.label, keys
    if step.ending == "raised":
        yield "retry", who, given
    if errored:
        yield "fallback", step.parent, given
        if step.kind == "tool":
            yield "tool", step.label


def _remedies_by(
    step: Step, who: Hashable, given: str, overwritable: set[frozenset[str]]
) -> Iterator[Hashable]:
    yield "again", who, given
    if step.kind != "router":
        yield "fallback", step.parent, given
    if step.kind == "tool":
        yield "tool", step.label
    written = _overwrites(step)
    yield from (("overwrite", step.label, keys) for keys in overwritable if keys <= written)


def _overwrites(step: Step) -> frozenset[str]:
    return frozenset(step.writes or ()).difference(step.appends)


def _lasting_appends(run: Run) -> set[int]:
    """Steps that added something that others went on to use, which no later write takes back."""

    def added(step: Step) -> set[str]:
        output = step.output if isinstance(step.output, dict) else {}
        return {key for key in step.appends if not isinstance(output.get(key), int | float)}

    lasting = {s.index for s in run.steps if s.appends and added(s) & set(run.output_keys or ())}
    for edge in run.edges:
        source, target = run.steps[edge.source], run.steps[edge.target]
        by_another = target.kind != "router" and target.label != source.label
        if source.appends and by_another and added(source).intersection(edge.fields):
            lasting.add(source.index)
    return lasting


def _unsound(run: Run, checks: Sequence[Check]) -> set[int]:
    """The steps that did not pass, or that hold one that did not."""
    unpassed = [(check.step, traits_of(check)) for check in checks if check.status != "pass"]
    doubted = {step for step, t in unpassed if not t.of_replay and (t.is_error or not t.is_sign)}
    doubted.update(index for check in checks if check.method == "loop" for index in check.related)
    unsound = {s.index for s in run.steps if s.ending != "returned" or s.error is not None}
    for step in reversed(run.steps):
        if step.index in doubted or step.index in unsound:
            unsound.add(step.index)
            if step.parent is not None:
                unsound.add(step.parent)
    return unsound
