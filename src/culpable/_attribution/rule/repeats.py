"""Second tries on the same input: a retry, a fallback, or a later write of the same keys."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator

from culpable._attribution.rule.reviews import varies_by_try
from culpable._model import Json, Run, Step
from culpable._model.graph.order import Order
from culpable._model.run import is_traced
from culpable._model.values.messages import fingerprint, is_history, is_message
from culpable._model.workers import worker_of


class _Input:
    """A step's input as a key. Two are equal if they differ at most in their messages' metadata.

    The hash reads only the end of a history. All of it is read once two hashes agree.
    """

    def __init__(self, value: Json) -> None:
        self._value = value
        self._hash = hash(fingerprint(_end_of(value)))

    @functools.cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._value)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Input) and self._fingerprint == other._fingerprint


def _end_of(value: Json) -> Json:
    """Return a value in which each history is cut down to its length and last two messages."""
    if isinstance(value, dict) and not is_message(value):
        return {key: _end_of(item) for key, item in value.items()}
    if is_history(value):
        return [len(value), *value[-2:]]
    return value


class Repeats:
    """Matches accused steps with later steps that did the same work.

    An accused step lists the *remedies* that would mend it, such as "the same agent again, on the
    same input", and a later step lists those that it offers. A set of accused steps is an integer
    with one bit for each, so that one pass over the run is enough however many there are.

    Args:
        run: The run.
        accused: The steps whose replacement would mend a failure.
        errored: The steps whose work was not done, because of an error.
        unsound: The steps that did not pass, or that hold one that did not.
        unusable: The steps that gave a value which its consumer failed on.
    """

    def __init__(
        self,
        run: Run,
        accused: list[Step],
        errored: set[int | None],
        unsound: set[int],
        unusable: set[int],
    ) -> None:
        self._run = run
        self._accused = accused
        self._errored = errored
        self._unsound = unsound
        self._unusable = unusable
        self._any_raised = any(step.ending == "raised" for step in accused)
        self._input_of = functools.cache(lambda index: _Input(run.steps[index].input))
        self._settings = _first_settings(run)
        self._batch_of = _batches(run)

        self._bits = {step.index: 1 << place for place, step in enumerate(accused)}
        self._mended_by: dict[Hashable, int] = defaultdict(int)
        self._overwritable: dict[str, set[frozenset[str]]] = defaultdict(set)
        self._parents = {step.parent for step in accused}
        self._in_batch: dict[int, int] = defaultdict(int)
        self._in_item: dict[int, int] = defaultdict(int)
        for step in accused:
            bit = self._bits[step.index]
            for remedy in self._remedies_for(step):
                self._mended_by[remedy] |= bit
            self._overwritable[step.label].add(_overwritten_keys(step))
            if step.parent in self._batch_of:
                self._in_batch[self._batch_of[step.parent]] |= bit
                self._in_item[step.parent] |= bit

    @functools.cached_property
    def _lasting_appenders(self) -> set[int]:
        return _steps_with_lasting_appends(self._run)

    def replacements(self, order: Order) -> dict[int, Step]:
        """Return the first later step that offers a remedy, for each accused step that has one."""
        offers = self._offers()
        if not offers:
            return {}  # So the order, which may need the run's edges, is not worked out.
        replaced = {}
        waiting = (1 << len(self._accused)) - 1
        for index, before in order.preceding(self._bits):
            mended = before & waiting & offers.get(index, 0)
            waiting &= ~mended
            while mended:
                place = mended.bit_length() - 1
                replaced[self._accused[place].index] = self._run.steps[index]
                mended ^= 1 << place
        return replaced

    def _offers(self) -> dict[int, int]:
        """Return the accused steps that each step would mend, if it came after them."""
        offers = {}
        first = min(self._bits, default=len(self._run.steps))
        for later in self._run.steps[first + 1 :]:
            if later.ending == "returned" and later.index not in self._errored:
                mended = self._all_mended_by(later) & ~self._bits.get(later.index, 0)
                if mended:
                    offers[later.index] = mended
        return offers

    def _all_mended_by(self, later: Step) -> int:
        """Return the set of accused steps for which a step offers a remedy."""
        mended = 0
        for remedy in self._remedies_by(later):
            mended |= self._mended_by.get(remedy, 0)
        if later.parent in self._batch_of:
            # Another item of a batch mends only the very same call.
            batch = self._in_batch[self._batch_of[later.parent]]
            other_items = batch & ~self._in_item[later.parent]
            same_call = ("again", self._agent_of(later), self._input_of(later.index))
            mended &= ~other_items | self._mended_by.get(same_call, 0)
        return mended

    def _remedies_for(self, step: Step) -> Iterator[Hashable]:
        """Yield the remedies that would mend an accused step."""
        agent, given = self._agent_of(step), self._input_of(step.index)
        yield "again", agent, given
        keys = _overwritten_keys(step)
        if keys and not (step.appends and step.index in self._lasting_appenders):
            yield "overwrite", step.label, keys
        if step.ending == "raised":
            yield "retry", agent, given
            yield "unusable fallback", step.parent, given
        if step.error is not None or step.index in self._errored:
            yield "fallback", step.parent, given
            if step.kind == "tool":
                yield "tool", step.label

    def _remedies_by(self, step: Step) -> Iterator[Hashable]:
        """Yield the remedies that a later step offers."""
        is_sound = step.index not in self._unsound
        if not is_sound and not self._any_raised:
            return
        if step.label not in self._overwritable and step.parent not in self._parents:
            return  # No accused step has its name, and it is no fallback for any.
        agent, given = self._agent_of(step), self._input_of(step.index)
        # A retry that returns has got past the exception, whatever else is wrong with it.
        yield "retry", agent, given
        # So has a fallback whose value a later step failed on.
        if step.index in self._unusable and step.kind != "router":
            yield "unusable fallback", step.parent, given
        if not is_sound:
            return
        yield "again", agent, given
        if step.kind != "router":
            yield "fallback", step.parent, given
        if step.kind == "tool":
            yield "tool", step.label
        written = _overwritten_keys(step)
        for keys in self._overwritable.get(step.label, ()):
            if keys <= written:
                yield "overwrite", step.label, keys

    def _agent_of(self, step: Step) -> Hashable:
        """Return a value that is equal for two calls of one agent.

        Two objects are one agent if they began with equal data. A model that two classes call is
        not, so one's reply is no retry of the other's.
        """
        settings = self._settings.get((step.label, step.instance))
        return step.label, settings, worker_of(self._run, step).owner


def _first_settings(run: Run) -> dict[tuple[str, int], str]:
    """Return a digest of the data that each object began with, by its label and instance."""
    began = {}
    for step in run.steps:
        if isinstance(step.state, dict) and (step.label, step.instance) not in began:
            settings = {key: item for key, item in step.state.items() if not varies_by_try(key)}
            began[step.label, step.instance] = fingerprint(settings)
    return began


def _batches(run: Run) -> dict[int, int]:
    """Return the first call of its batch, for each call that is in one.

    A batch is an agent's calls in a row, on different inputs, that owe nothing to one another.
    """
    in_a_row = []
    for step in run.steps:
        if is_traced(step):
            continue
        for index in step.after:
            before = run.steps[index]
            if before.label == step.label and before.input != step.input:
                in_a_row.append((index, step.index))
    callers = {step.parent for step in run.steps}
    if not any(earlier in callers or later in callers for earlier, later in in_a_row):
        return {}  # Only the steps inside a batch's calls are treated differently.

    fed = {(edge.source, edge.target) for edge in run.edges if edge.observed}
    first: dict[int, int] = {}
    for earlier, later in in_a_row:
        if (earlier, later) not in fed:
            first[later] = first.setdefault(earlier, earlier)
    return first


def _overwritten_keys(step: Step) -> frozenset[str]:
    """Return the state keys whose values a step replaced, and did not add to."""
    return frozenset(step.writes or ()).difference(step.appends)


def _steps_with_lasting_appends(run: Run) -> set[int]:
    """Return the steps that added something that others used, which no later write takes back."""
    lasting = set()
    for step in run.steps:
        if step.appends and _added_to(step).intersection(run.output_keys or ()):
            lasting.add(step.index)
    for edge in run.edges:
        source, target = run.steps[edge.source], run.steps[edge.target]
        by_another = target.kind != "router" and target.label != source.label
        if source.appends and by_another and _added_to(source).intersection(edge.fields):
            lasting.add(source.index)
    return lasting


def _added_to(step: Step) -> set[str]:
    """Return the state keys that a step added to, apart from counters."""
    if not isinstance(step.output, dict):
        return set(step.appends)
    return {key for key in step.appends if not isinstance(step.output.get(key), int | float)}
