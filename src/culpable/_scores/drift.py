"""Finds how runs differ from a baseline by more than chance.

Two tests do all the work. Something that one sample has and the other lacks is weighed by the
exact chance of that, summed over everything else that could have been as unlikely. Common values
add nothing to that sum, so a wide pipeline costs no power. Something that both have is weighed by
Fisher's test, with Bonferroni's correction, and must also have moved far enough to matter.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from culpable._model import Json
from culpable._model.scores import Change, Drift
from culpable._scores import figures, statistics
from culpable._scores.counts import Key, Occurrences
from culpable._scores.run_summary import INPUT
from culpable._scores.shapes import MOST_WORDS, ValueShape, value_of
from culpable._scores.tally import FailureCounts, Tally
from culpable._text import either, one_line, quoted, shortened

_NOVELTY = 0.005
_NOVELTY_IF_SETTLED = 0.03
"""Where the baseline holds nothing rare, there is little reason to expect more that is rare."""
_SHIFT = {"field": 0.002, "route": 0.005, "cause": 0.005}
_SETTLED = 5
_OPEN_SHARE = 0.2
_POINTS = 0.05
_FOLD = 5
_VALUES_NAMED = 6


class _Trait(NamedTuple):
    """Something that a run may show, with how often each sample did."""

    drift: Drift
    """What to say if that is no chance."""
    family: str
    settled: bool = False

    @property
    def counts(self) -> tuple[tuple[int, int], tuple[int, int]]:
        return self.drift.before, self.drift.after

    @property
    def chances(self) -> tuple[float, float]:
        """The chance that all runs which show it are the baseline's, and that none are."""
        (was, old), (now, new) = self.counts
        return statistics.all_within(was + now, old, old + new), statistics.all_within(
            was + now, new, old + new
        )

    @property
    def is_one_sided(self) -> bool:
        return not (self.drift.before[0] and self.drift.after[0])


def drift_between(baseline: Tally, current: Tally) -> tuple[Drift, ...]:
    aliases = [*baseline.aliases.rows, *current.aliases.rows]
    old, new = baseline.renamed(aliases), current.renamed(aliases)
    if not (old.runs and new.runs):
        return ()
    old, new = _alike(old, new)
    found: list[Drift] = []
    for family in (_of_handoffs, _of_routes, _of_causes):
        traits = [each for each in family(old, new) if all(total for _, total in each.counts)]
        found += [*_novel(traits), *_shifted(traits)]
    return tuple(sorted(_without_echoes(found), key=_rank))


def _alike(old: Tally, new: Tally) -> tuple[Tally, Tally]:
    """The two tallies, with their keys equally coarse."""
    names = ("nodes", "routes", "causes", "shapes")
    if all(getattr(old, name).level == getattr(new, name).level for name in names):
        return old, new
    copies = Tally(), Tally()
    for copy, tally in zip(copies, (old, new), strict=True):
        for name in names:
            getattr(copy, name).coarsen(max(getattr(each, name).level for each in (old, new)))
        copy.merge(tally)
    return copies


def _novel(traits: list[_Trait]) -> Iterator[Drift]:
    # A value that agents pass along shows in each of them, in the same runs, and is one event.
    events = {(*t.counts, t.drift.runs, t.drift.baseline_runs): t for t in traits}.values()
    possible = [each for trait in events for each in trait.chances if each <= _NOVELTY_IF_SETTLED]
    for trait in filter(lambda each: each.is_one_sided, traits):
        drift, now = trait.drift, trait.drift.after[0]
        if trait.family == "route" and _moved(trait) < 0.01:
            continue
        limit = _NOVELTY_IF_SETTLED if trait.settled and now else _NOVELTY
        own = trait.chances[bool(now)]
        if own <= limit and statistics.chance_of_any(own, possible) <= limit:
            yield drift
        elif trait.settled and now >= _SETTLED and drift.kind == "new_value":
            message = f"{drift.message}; the baseline may be too small to have seen it"
            yield dataclasses.replace(drift, message=message, alarm=False)


def _shifted(traits: list[_Trait]) -> Iterator[Drift]:
    shared = [each for each in traits if not each.is_one_sided]
    for trait in filter(_matters, shared):
        if statistics.difference(*trait.counts) * len(shared) <= _SHIFT[trait.family]:
            yield trait.drift


def _moved(trait: _Trait) -> float:
    before, after = (count / total for count, total in trait.counts)
    return abs(after - before)


def _matters(trait: _Trait) -> bool:
    low, high = sorted(count / total for count, total in trait.counts)
    if trait.family == "cause":
        return high >= 1.5 * low or high - low >= _POINTS
    if trait.drift.kind == "value_shift":  # The mix of ordinary values moves with the traffic.
        return high >= _FOLD * low and high - low >= 0.01
    return high - low >= _POINTS or (high >= _FOLD * low and high - low >= 0.01)


def _compared(
    old: Occurrences, old_of: int, new: Occurrences, new_of: int, **fields: Json
) -> Drift:
    return Drift(
        before=(min(old.count, old_of), old_of),
        after=(min(new.count, new_of), new_of),
        runs=new.ids[::-1],
        baseline_runs=old.ids[::-1],
        **fields,
    )


def _rose(drift: Drift) -> bool:
    return drift.after[0] * drift.before[1] > drift.before[0] * drift.after[1]


def _of_handoffs(old: Tally, new: Tally) -> Iterator[_Trait]:
    for key in sorted(old.shapes.rows.keys() & new.shapes.rows.keys()):
        comparison = _ShapeComparison(key[0] or None, _place_of(key, new))
        yield from comparison.traits(old.shapes.rows[key], new.shapes.rows[key], "")


def _place_of(key: Key, tally: Tally) -> str:
    producer, consumer = (*key, INPUT)[:2]
    if not producer:
        return one_line(f"the input of {consumer or 'the run'}")
    consumers = sorted(edge[-1] for edge in tally.edges.rows if edge[0] == producer)
    named = ", ".join(consumers[:3]) + ", ..." * (len(consumers) > 3)
    return one_line(f"{producer} -> {named}" if named else f"the output of {producer}")


class _ShapeComparison(NamedTuple):
    """Compares the values in one handoff with those in the baseline."""

    agent: str | None
    place: str

    def traits(self, old: ValueShape, new: ValueShape, path: str) -> Iterator[_Trait]:
        yield from self._types(old, new, path)
        yield from self._vocabulary(old, new, path)
        if old.fields is not None and new.fields is not None:
            yield from self._presence(old, new, path)
            for key in sorted(old.fields.keys() & new.fields.keys()):
                yield from self.traits(old.fields[key], new.fields[key], _joined(path, key))
        if old.items and new.items:
            yield from self.traits(old.items, new.items, f"{path}[]")

    def _drift(
        self, kind: Change, path: str, says: str, *counts: Json, value: Json = None
    ) -> Drift:
        message = one_line(f"{path or 'the value'} {says}")
        where: Json = {"place": self.place, "agent": self.agent, "field": path}
        return _compared(*counts, kind=kind, message=message, value=value, **where)

    def _types(self, old: ValueShape, new: ValueShape, path: str) -> Iterator[_Trait]:
        settled = _is_settled(old.types)
        was = either(sorted(old.types)) if old.types else "hidden"
        for name in sorted(old.types.keys() | new.types.keys()):
            before, after = old.types.get(name, Occurrences()), new.types.get(name, Occurrences())
            kind: Change = "null" if name == "null" else "type"
            says = f"is more often {name}" if before.count else f"is now {name}, was {was}"
            counts = before, old.present.count, after, new.present.count
            drift = self._drift(kind, path, says, *counts, value=name)
            if old.types and _rose(drift):  # Whatever fell, something else rose.
                yield _Trait(drift, "field", settled)

    def _presence(self, old: ValueShape, new: ValueShape, path: str) -> Iterator[_Trait]:
        fields, now = old.fields or {}, new.fields or {}
        totals = old.objects.count, new.objects.count
        present = {key: shape.present for key, shape in fields.items()}
        if _share_of_rare(present, totals[0]) > _OPEN_SHARE:
            return  # The keys are data.
        settled = _is_settled(present)
        for key in sorted(fields.keys() | now.keys()):
            before = fields.get(key) or ValueShape(absent=old.objects)
            after = now.get(key) or ValueShape(absent=new.objects)
            at = _joined(path, key)
            says = "is there more often" if key in fields else "is a new field"
            counts = before.present, totals[0], after.present, totals[1]
            appears = self._drift("new_field", at, says, *counts)
            if _rose(appears):
                yield _Trait(appears, "field", settled)
            elif key not in now:
                counts = before.present, totals[0], Occurrences(0, new.objects.ids), totals[1]
                yield _Trait(self._drift("vanished_field", at, "has vanished", *counts), "field")
            else:
                counts = before.absent, totals[0], after.absent, totals[1]
                missing = self._drift("vanished_field", at, "is missing", *counts)
                if _rose(missing):
                    yield _Trait(missing, "field", settled)

    def _vocabulary(self, old: ValueShape, new: ValueShape, path: str) -> Iterator[_Trait]:
        totals = _scalars(old), _scalars(new)
        known = old.words
        if not known or not totals[1]:
            return
        if _share_of_rare(known, totals[0]) + old.other.count / totals[0] > _OPEN_SHARE:
            return  # Free text or ids.
        settled = _is_settled(known) and not old.other.count
        expected = _listed(known)
        if new.words is None:
            if settled:
                says = f"now has hundreds of values, was {expected}"
                at_least = Occurrences(max(MOST_WORDS - len(known), 0), new.present.ids)
                counts = Occurrences(), totals[0], at_least, totals[1]
                yield _Trait(self._drift("new_value", path, says, *counts), "field")
            return
        kinds = {type(value_of(word)) for word in known}
        strays = Occurrences()
        for word in sorted(known.keys() | new.words.keys()):
            before, after = known.get(word, Occurrences()), new.words.get(word, Occurrences())
            value, counts = value_of(word), (before, totals[0], after, totals[1])
            if type(value) not in kinds:
                continue  # Told as a change of type.
            if not before.count:
                says = f"has a new value {quoted(value)}, beside {expected}"
                drift = self._drift("new_value", path, says, *counts, value=value)
                strays.merge(after if after.count < _SETTLED else Occurrences())
            elif not after.count:
                says = f"is no longer {quoted(value)}"
                drift = self._drift("vanished_value", path, says, *counts, value=value)
            else:
                more = after.count * totals[0] > before.count * totals[1]
                says = f"is far {'more' if more else 'less'} often {quoted(value)}"
                drift = self._drift("value_shift", path, says, *counts, value=value)
            yield _Trait(drift, "field", settled)
        if settled and "[]" not in path and strays.count >= 3 * _SETTLED:
            says = f"has many rare new values, beside {expected}"
            counts = Occurrences(), totals[0], strays, totals[1]
            yield _Trait(self._drift("new_value", path, says, *counts), "field")
        sample = new.other_sample.text
        what = f"new values such as {quoted(sample)}" if sample else "free text or ids"
        says = f"has {what}, beside {expected}"
        counts = old.other, totals[0], new.other, totals[1]
        drift = self._drift("new_value", path, says, *counts, value=sample or None)
        if _rose(drift) and new.types.keys() - {"null"} <= old.types.keys():
            yield _Trait(drift, "field", settled)


def _joined(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _scalars(shape: ValueShape) -> int:
    found = (shape.types.get(name) for name in ("text", "integer", "boolean"))
    return min(shape.present.count, sum(seen.count for seen in found if seen))


def _share_of_rare(counts: dict[str, Occurrences], runs: int) -> float:
    """Good and Turing's estimate of how often the next run brings something unseen."""
    return sum(seen.count == 1 for seen in counts.values()) / max(runs, 1)


def _is_settled(counts: dict[str, Occurrences]) -> bool:
    return all(seen.count >= _SETTLED for seen in counts.values())


def _listed(words: dict[str, Occurrences]) -> str:
    common = sorted(words, key=lambda word: (-words[word].count, word))
    named = [quoted(value_of(word)) for word in common[:_VALUES_NAMED]]
    more = len(common) - len(named)
    return ", ".join(named) + (f" and {more} more" if more else "")


def _of_routes(old: Tally, new: Tally) -> Iterator[_Trait]:
    totals = old.runs, new.runs
    for key in sorted(old.routes.rows.keys() | new.routes.rows.keys()):
        before, after = (figures.runs_on(each.routes.rows.get(key)) for each in (old, new))
        place = figures.path_of(key, new.routes.rows.get(key) or old.routes.rows[key]).place
        where = {"kind": "route", "place": place, "message": ""}
        drift = _compared(before, totals[0], after, totals[1], **where)
        yield _Trait(_worded(drift, "a new route", "a route no longer taken", "taken"), "route")
    for key in sorted(old.nodes.rows.keys() | new.nodes.rows.keys()):
        nodes = [each.nodes.rows.get(key) for each in (old, new)]
        before, after = (node.runs if node else Occurrences() for node in nodes)
        where = {"kind": "route", "place": one_line(key[0]), "agent": key[0], "message": ""}
        drift = _compared(before, totals[0], after, totals[1], **where)
        yield _Trait(_worded(drift, "newly on the route", "no longer reached", "reached"), "route")


def _worded(drift: Drift, new: str, gone: str, verb: str) -> Drift:
    shifted = f"{verb} {'more' if _rose(drift) else 'less'} often"
    message = new if not drift.before[0] else shifted if drift.after[0] else gone
    return dataclasses.replace(drift, message=message)


def _of_causes(old: Tally, new: Tally) -> Iterator[_Trait]:
    for key in sorted(old.causes.rows.keys() | new.causes.rows.keys()):
        before, after = (each.causes.rows.get(key) or FailureCounts() for each in (old, new))
        row = figures.cause_of(key, after, 1)
        what = " in ".join(filter(None, (row.category, row.field))) or "failure"
        if row.rule:
            what = f'breaking the rule "{shortened(row.rule, 200)}"'
        where = {"kind": "cause", "place": row.place, "agent": row.agent, "field": row.field}
        where |= {"message": "", "value": row.rule or row.category}
        since = _changes_of_version(old, new, row.agent)
        drift = _compared(before.runs, old.runs, after.runs, new.runs, **where)
        yield _cause(drift, what, since)
        # A version on a tenth of the traffic can fail often and barely move the total.
        was, node = (each.nodes.rows.get((row.agent or "",)) for each in (old, new))
        if was and node and len(node.versions.rows) > 1:
            for version, seen in sorted(after.versions.rows.items()):
                if version in node.versions.rows:
                    runs = node.versions.rows[version].count
                    drift = _compared(before.runs, was.runs.count, seen, runs, **where)
                    if _rose(drift):
                        yield _cause(drift, what, f", with {row.agent} {version[0]}")


def _cause(drift: Drift, what: str, since: str) -> _Trait:
    worded = _worded(drift, "is a new cause", "is no longer a cause", "is the cause")
    message = one_line(f"{what} {worded.message}{since}")
    return _Trait(dataclasses.replace(drift, message=message, alarm=_rose(drift)), "cause")


def _changes_of_version(old: Tally, new: Tally, first: str | None) -> str:
    changes = []
    shared = old.nodes.rows.keys() & new.nodes.rows.keys()
    for key in sorted(shared, key=lambda key: (key[0] != first, key)):
        was, now = ({v[0] for v in each.nodes.rows[key].versions.rows} for each in (old, new))
        if fresh := now - was:
            start, end = (", ".join(sorted(each)[:3]) or "no version" for each in (was, fresh))
            changes.append(f"{key[0]} went from {start} to {end}")
    return f", since {' and '.join(changes[:2])}" if changes else ""


def _without_echoes(found: list[Drift]) -> Iterator[Drift]:
    """The findings, without those that another one already explains."""
    routes = any(each.kind == "route" and each.agent is None for each in found)
    explained = {
        (d.place, d.field) for d in found if d.kind in ("new_value", "vanished_value") and d.alarm
    }
    said = set()
    for drift in found:
        key = drift.kind, drift.place, drift.field, repr(drift.value)
        if drift.kind == "route" and drift.agent is not None and routes:
            continue
        if drift.kind == "value_shift" and (drift.place, drift.field) in explained:
            continue
        if key not in said:
            said.add(key)
            yield drift


def _rank(drift: Drift) -> tuple[Json, ...]:
    """A finding's sort key. Handoffs come first: routes and causes tend to follow from them."""
    group = {"route": 1, "cause": 2}.get(drift.kind, 0)
    moved = abs(drift.after[0] / drift.after[1] - drift.before[0] / drift.before[1])
    return (
        not drift.alarm,
        group,
        drift.kind != "new_value",
        -round(moved, 9),
        drift.place,
        drift.message,
    )
