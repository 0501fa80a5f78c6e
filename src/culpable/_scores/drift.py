"""Finds how runs differ from a baseline by more than chance.

Two tests do all the work. Something that one sample has and the other lacks is weighed by the
exact chance of that, summed over everything else that could have been as unlikely. Common values
add nothing to that sum, so a wide pipeline costs no power. Something that both have is weighed by
Fisher's test, with Bonferroni's correction, and must also have moved far enough to matter.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from culpable._model import Json, evolve
from culpable._model.scores import CauseCount, Change, Drift
from culpable._model.text import either, one_line, quoted, shortened
from culpable._scores import figures, statistics
from culpable._scores.comparison import Field, Place, Trait
from culpable._scores.counts import Key, Occurrences
from culpable._scores.shapes import MOST_WORDS, value_of
from culpable._scores.tally import INPUT, FailureCounts, NodeCounts, Tally

_NOVELTY = 0.005
"""The highest chance at which something that only one sample has is drift."""
_NOVELTY_IF_SETTLED = 0.03
"""Where the baseline holds nothing rare, there is little reason to expect more that is rare."""
_SHIFT_OF_A_FIELD = 0.002
_SHIFT = 0.005
"""The highest chance at which a change in the rate of a route or a cause is drift."""
_SETTLED = 5
"""A value is no longer rare once so many runs have it."""
_OPEN_SHARE = 0.2
"""Values or keys are data, and no closed set, if this share of the runs brings a new one."""
_POINTS = 0.05
_FOLD = 5
_VALUES_NAMED = 6
_WORD_TYPES = ("text", "integer", "boolean")


class _Candidate(NamedTuple):
    """A trait, and what to report if its change is no chance."""

    trait: Trait
    drift: Drift
    is_settled: bool = False
    """The baseline holds nothing rare at this place."""


def drift_between(baseline: Tally, current: Tally) -> tuple[Drift, ...]:
    """Returns the findings of `Scorecard.drift`."""
    aliases = [*baseline.aliases.rows, *current.aliases.rows]
    old, new = baseline.renamed(aliases), current.renamed(aliases)
    if not (old.runs and new.runs):
        return ()
    old, new = _equally_coarse(old, new)
    found: list[Drift] = []
    families = (_of_handoffs, _SHIFT_OF_A_FIELD), (_of_routes, _SHIFT), (_of_causes, _SHIFT)
    for family, limit in families:
        candidates = [each for each in family(old, new) if each.trait.is_comparable]
        found += _novel(candidates)
        found += _shifted(candidates, limit)
    return tuple(sorted(_without_echoes(found), key=_rank))


def _equally_coarse(old: Tally, new: Tally) -> tuple[Tally, Tally]:
    """Returns the two tallies, or copies whose rows are folded together alike."""
    names = ("nodes", "routes", "causes", "shapes")
    if all(getattr(old, name).level == getattr(new, name).level for name in names):
        return old, new
    copies = Tally(), Tally()
    for copy, tally in zip(copies, (old, new), strict=True):
        for name in names:
            level = max(getattr(old, name).level, getattr(new, name).level)
            getattr(copy, name).coarsen(level)
        copy.merge(tally)
    return copies


def _novel(candidates: list[_Candidate]) -> Iterator[Drift]:
    """Yields the drift among the traits that only one of the samples has."""
    # A value that agents pass along shows in each of them, in the same runs, and is one event.
    events = {(d.before, d.after, d.runs, d.baseline_runs): trait for trait, d, _ in candidates}
    chances = [chance for trait in events.values() for chance in trait.chances_of_one_side]
    unlikely = [chance for chance in chances if chance <= _NOVELTY_IF_SETTLED]
    for trait, drift, is_settled in candidates:
        if not trait.is_one_sided or (drift.kind == "route" and _moved(drift) < 0.01):
            continue
        runs_now = trait.after[0]
        limit = _NOVELTY_IF_SETTLED if is_settled and runs_now else _NOVELTY
        only_before, only_now = trait.chances_of_one_side
        chance = only_now if runs_now else only_before
        if chance <= limit and statistics.chance_of_any(chance, unlikely) <= limit:
            yield drift
        elif is_settled and runs_now >= _SETTLED and drift.kind == "new_value":
            message = f"{drift.message}; the baseline may be too small to have seen it"
            yield evolve(drift, message=message, alarm=False)


def _shifted(candidates: list[_Candidate], limit: float) -> Iterator[Drift]:
    """Yields the drift among the traits that both samples have."""
    shared = [each for each in candidates if not each.trait.is_one_sided]
    for trait, drift, _ in shared:
        if _matters(trait, drift.kind) and trait.chance * len(shared) <= limit:
            yield drift


def _moved(drift: Drift) -> float:
    return abs(drift.after[0] / drift.after[1] - drift.before[0] / drift.before[1])


def _matters(trait: Trait, kind: Change) -> bool:
    """Returns whether a rate has moved far enough to be worth a finding."""
    low, high = sorted(trait.shares)
    if kind == "cause":
        return high >= 1.5 * low or high - low >= _POINTS
    is_many_times = high >= _FOLD * low and high - low >= 0.01
    if kind == "value_shift":  # The mix of ordinary values moves with the traffic.
        return is_many_times
    return is_many_times or high - low >= _POINTS


def _drift_of(trait: Trait, **fields: Any) -> Drift:
    return Drift(
        before=trait.before,
        after=trait.after,
        runs=trait.examined.ids[::-1],
        baseline_runs=trait.usual.ids[::-1],
        **fields,
    )


def _of_handoffs(old: Tally, new: Tally) -> Iterator[_Candidate]:
    for key in sorted(old.shapes.rows.keys() & new.shapes.rows.keys()):
        handoff = _Handoff(key[0] or None, _name_of_handoff(key, new))
        yield from handoff.candidates(Place(old.shapes.rows[key], new.shapes.rows[key]))


def _name_of_handoff(key: Key, tally: Tally) -> str:
    producer, consumer = (*key, INPUT)[:2]
    if not producer:
        return one_line(f"the input of {consumer or 'the run'}")
    consumers = sorted(edge[-1] for edge in tally.edges.rows if edge[0] == producer)
    if len(consumers) > 3:
        consumers[3:] = ["..."]
    named = ", ".join(consumers)
    return one_line(f"{producer} -> {named}" if named else f"the output of {producer}")


class _Handoff(NamedTuple):
    """Finds the changes in the values that one agent hands on."""

    agent: str | None
    name: str

    def candidates(self, place: Place) -> Iterator[_Candidate]:
        """Yields what may have changed at a place, and in all its parts."""
        yield from self._types(place)
        yield from self._vocabulary(place)
        fields = list(place.fields())
        yield from self._presence(place, fields)
        for field in fields:
            if field.place.is_in_both:
                yield from self.candidates(field.place)
        items = place.items()
        if items:
            yield from self.candidates(items)

    def _candidate(
        self,
        kind: Change,
        place: Place,
        says: str,
        trait: Trait,
        is_settled: bool = False,
        value: Json = None,
    ) -> _Candidate:
        drift = _drift_of(
            trait,
            kind=kind,
            place=self.name,
            agent=self.agent,
            field=place.path,
            message=one_line(f"{place.path or 'the value'} {says}"),
            value=value,
        )
        return _Candidate(trait, drift, is_settled)

    def _types(self, place: Place) -> Iterator[_Candidate]:
        known = place.usual.types
        if not known:
            return
        is_settled = _is_settled(known)
        for name, trait in place.types():
            if not trait.rose:  # Whatever fell, something else rose.
                continue
            if trait.usual.count:
                says = f"is more often {name}"
            else:
                says = f"is now {name}, was {either(sorted(known))}"
            kind: Change = "null" if name == "null" else "type"
            yield self._candidate(kind, place, says, trait, is_settled, name)

    def _presence(self, holder: Place, fields: list[Field]) -> Iterator[_Candidate]:
        known = {key: shape.present for key, shape in (holder.usual.fields or {}).items()}
        if _share_of_rare(known, holder.usual.objects.count) > _OPEN_SHARE:
            return  # The keys are data.
        is_settled = _is_settled(known)
        for key, place, present, absent in fields:
            if present.rose:
                says = "is there more often" if key in known else "is a new field"
                yield self._candidate("new_field", place, says, present, is_settled)
            elif not present.examined.count:
                vanished = present._replace(examined=Occurrences(0, holder.examined.objects.ids))
                yield self._candidate("vanished_field", place, "has vanished", vanished)
            elif absent.rose:
                yield self._candidate("vanished_field", place, "is missing", absent, is_settled)

    def _vocabulary(self, place: Place) -> Iterator[_Candidate]:
        old, new = place.usual, place.examined
        known = old.words
        old_total, new_total = old.runs_with(*_WORD_TYPES), new.runs_with(*_WORD_TYPES)
        if not known or not new_total:
            return
        if _share_of_rare(known, old_total) + old.other.count / old_total > _OPEN_SHARE:
            return  # Free text or ids.
        is_settled = _is_settled(known) and not old.other.count
        expected = _listed(known)
        if new.words is None:
            if is_settled:
                at_least = Occurrences(max(MOST_WORDS - len(known), 0), new.present.ids)
                trait = Trait(Occurrences(), old_total, at_least, new_total)
                says = f"now has hundreds of values, was {expected}"
                yield self._candidate("new_value", place, says, trait)
            return

        known_types = {type(value_of(word)) for word in known}
        rare_and_new = Occurrences()
        for word, trait in place.words():
            value = value_of(word)
            if type(value) not in known_types:
                continue  # That is told as a change of type.
            trait = trait._replace(usual_total=old_total, examined_total=new_total)
            if not trait.usual.count and trait.examined.count < _SETTLED:
                rare_and_new.merge(trait.examined)
            kind, says = _change_of_word(trait, quoted(value), expected)
            yield self._candidate(kind, place, says, trait, is_settled, value)
        if is_settled and not place.is_in_a_list and rare_and_new.count >= 3 * _SETTLED:
            trait = Trait(Occurrences(), old_total, rare_and_new, new_total)
            says = f"has many rare new values, beside {expected}"
            yield self._candidate("new_value", place, says, trait)

        trait = Trait(old.other, old_total, new.other, new_total)
        if trait.rose and new.types.keys() - {"null"} <= old.types.keys():
            sample = new.other_sample.text
            what = f"new values such as {quoted(sample)}" if sample else "free text or ids"
            says = f"has {what}, beside {expected}"
            yield self._candidate("new_value", place, says, trait, is_settled, sample or None)


def _change_of_word(trait: Trait, word: str, expected: str) -> tuple[Change, str]:
    if not trait.usual.count:
        return "new_value", f"has a new value {word}, beside {expected}"
    if not trait.examined.count:
        return "vanished_value", f"is no longer {word}"
    return "value_shift", f"is far {'more' if trait.rose else 'less'} often {word}"


def _share_of_rare(counts: dict[str, Occurrences], runs: int) -> float:
    """Returns Good and Turing's estimate of how often the next run brings something unseen."""
    return sum(seen.count == 1 for seen in counts.values()) / max(runs, 1)


def _is_settled(counts: dict[str, Occurrences]) -> bool:
    return all(seen.count >= _SETTLED for seen in counts.values())


def _listed(words: dict[str, Occurrences]) -> str:
    common = sorted(words, key=lambda word: (-words[word].count, word))
    named = ", ".join(quoted(value_of(word)) for word in common[:_VALUES_NAMED])
    more = len(common) - _VALUES_NAMED
    return f"{named} and {more} more" if more > 0 else named


def _of_routes(old: Tally, new: Tally) -> Iterator[_Candidate]:
    for key in sorted(old.routes.rows.keys() | new.routes.rows.keys()):
        before, after = old.routes.rows.get(key), new.routes.rows.get(key)
        trait = Trait(figures.runs_on(before), old.runs, figures.runs_on(after), new.runs)
        place = figures.path_of(key, after or old.routes.rows[key]).place
        message = _worded(trait, "a new route", "a route no longer taken", "taken")
        yield _Candidate(trait, _drift_of(trait, kind="route", place=place, message=message))
    never = NodeCounts()
    for key in sorted(old.nodes.rows.keys() | new.nodes.rows.keys()):
        was, now = old.nodes.rows.get(key, never), new.nodes.rows.get(key, never)
        trait = Trait(was.runs, old.runs, now.runs, new.runs)
        message = _worded(trait, "newly on the route", "no longer reached", "reached")
        agent = key[0]
        drift = _drift_of(trait, kind="route", place=one_line(agent), agent=agent, message=message)
        yield _Candidate(trait, drift)


def _worded(trait: Trait, if_new: str, if_gone: str, verb: str) -> str:
    if not trait.before[0]:
        return if_new
    if not trait.after[0]:
        return if_gone
    return f"{verb} {'more' if trait.rose else 'less'} often"


def _of_causes(old: Tally, new: Tally) -> Iterator[_Candidate]:
    never = FailureCounts()
    for key in sorted(old.causes.rows.keys() | new.causes.rows.keys()):
        before, after = old.causes.rows.get(key, never), new.causes.rows.get(key, never)
        cause = figures.cause_of(key, after, 1)
        trait = Trait(before.runs, old.runs, after.runs, new.runs)
        yield _cause_candidate(cause, trait, _changes_of_version(old, new, cause.agent))

        # A version on a tenth of the traffic can fail often and barely move the total.
        agent = (cause.agent or "",)
        was, now = old.nodes.rows.get(agent), new.nodes.rows.get(agent)
        if not (was and now and len(now.versions.rows) > 1):
            continue
        for version in sorted(after.versions.rows.keys() & now.versions.rows.keys()):
            failed, runs = after.versions.rows[version], now.versions.rows[version]
            trait = Trait(before.runs, was.runs.count, failed, runs.count)
            if trait.rose:
                yield _cause_candidate(cause, trait, f", with {cause.agent} {version[0]}")


def _cause_candidate(cause: CauseCount, trait: Trait, circumstances: str) -> _Candidate:
    if cause.rule:
        what = f'breaking the rule "{shortened(cause.rule, 200)}"'
    else:
        what = " in ".join(filter(None, (cause.category, cause.field))) or "failure"
    change = _worded(trait, "is a new cause", "is no longer a cause", "is the cause")
    drift = _drift_of(
        trait,
        kind="cause",
        place=cause.place,
        agent=cause.agent,
        field=cause.field,
        value=cause.rule or cause.category,
        message=one_line(f"{what} {change}{circumstances}"),
        alarm=trait.rose,
    )
    return _Candidate(trait, drift)


def _changes_of_version(old: Tally, new: Tally, first: str | None) -> str:
    """Returns a clause that names up to two agents with a new version, `first` among them."""
    changes = []
    shared = old.nodes.rows.keys() & new.nodes.rows.keys()
    for key in sorted(shared, key=lambda key: (key[0] != first, key)):
        earlier = {version[0] for version in old.nodes.rows[key].versions.rows}
        added = {version[0] for version in new.nodes.rows[key].versions.rows} - earlier
        if added:
            start = ", ".join(sorted(earlier)[:3]) or "no version"
            changes.append(f"{key[0]} went from {start} to {', '.join(sorted(added)[:3])}")
    return f", since {' and '.join(changes[:2])}" if changes else ""


def _without_echoes(found: list[Drift]) -> Iterator[Drift]:
    """Yields the findings, without those that another one already explains."""
    has_route = any(each.kind == "route" and each.agent is None for each in found)
    changed_vocabularies = {
        (each.place, each.field)
        for each in found
        if each.kind in ("new_value", "vanished_value") and each.alarm
    }
    said = set()
    for drift in found:
        if drift.kind == "route" and drift.agent is not None and has_route:
            continue
        if drift.kind == "value_shift" and (drift.place, drift.field) in changed_vocabularies:
            continue
        key = drift.kind, drift.place, drift.field, repr(drift.value)
        if key not in said:
            said.add(key)
            yield drift


def _rank(drift: Drift) -> tuple[Json, ...]:
    """Returns a finding's sort key. Handoffs come first, as routes and causes follow from them."""
    return (
        not drift.alarm,
        {"route": 1, "cause": 2}.get(drift.kind, 0),
        drift.kind != "new_value",
        -round(_moved(drift), 9),
        drift.place,
        drift.message,
    )
