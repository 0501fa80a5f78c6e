"""Finds how runs differ from a baseline by more than chance.

Two tests do all the work. Something that one sample has and the other lacks is weighed by the
exact chance of that, summed over everything else that could have been as unlikely. Common values
add nothing to that sum, so a wide pipeline costs no power. Something that both have is weighed by
Fisher's test, with Bonferroni's correction, and must also have moved far enough to matter.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from culpable._model import Json, evolve
from culpable._model.scores import CauseCount, Change, Drift
from culpable._model.text import either, one_line, quoted, shortened
from culpable._scores import figures
from culpable._scores.comparison import Field, Place, Trait, traits_in, values_in_both
from culpable._scores.counts import Occurrences
from culpable._scores.shapes import MOST_WORDS, value_of
from culpable._scores.tally import FailureCounts, PathCounts, Tally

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


class _ValueChange(NamedTuple):
    """A trait of the values at one place, and what to say of that place if it has changed."""

    kind: Change
    says: str
    trait: Trait
    is_settled: bool = False
    value: Json = None


def drift_between(baseline: Tally, current: Tally) -> tuple[Drift, ...]:
    """Return the findings of `Scorecard.drift`."""
    aliases = [*baseline.aliases.rows, *current.aliases.rows]
    old, new = baseline.renamed(aliases), current.renamed(aliases)
    if not (old.runs and new.runs):
        return ()
    old, new = _as_coarse_as(old, new), _as_coarse_as(new, old)
    found = _beyond_chance(_of_handoffs(old, new), _SHIFT_OF_A_FIELD)
    found += _beyond_chance(_of_routes(old, new), _SHIFT)
    found += _beyond_chance(_of_causes(old, new), _SHIFT)
    return tuple(sorted(_without_echoes(found), key=_rank))


def _as_coarse_as(tally: Tally, other: Tally) -> Tally:
    """Return a tally whose rows can be compared with those of `other`, if that has folded some."""
    return replace(
        tally,
        nodes=tally.nodes.as_coarse_as(other.nodes),
        routes=tally.routes.as_coarse_as(other.routes),
        causes=tally.causes.as_coarse_as(other.causes),
        shapes=tally.shapes.as_coarse_as(other.shapes),
    )


def _beyond_chance(candidates: Iterable[_Candidate], limit: float) -> list[Drift]:
    """Return the drift among some candidates. `limit` is for the traits that both samples have."""
    comparable = [each for each in candidates if each.trait.is_comparable]
    found = list(_novel(comparable))
    shared = [each for each in comparable if not each.trait.is_one_sided]
    for trait, drift, _ in shared:
        if _matters(drift) and trait.chance * len(shared) <= limit:
            found.append(drift)
    return found


def _novel(candidates: list[_Candidate]) -> Iterator[Drift]:
    """Yield the drift among the traits that only one of the samples has."""
    # A value that agents pass along shows in each of them, in the same runs, and is one event.
    events = {(d.before, d.after, d.runs, d.baseline_runs): trait for trait, d, _ in candidates}
    chances = [
        trait.chance_that_all_are_among(runs)
        for trait in events.values()
        for runs in (trait.usual_total, trait.examined_total)
    ]
    unlikely = [chance for chance in chances if chance <= _NOVELTY_IF_SETTLED]
    for trait, drift, is_settled in candidates:
        if not trait.is_one_sided or (drift.kind == "route" and _moved(drift) < 0.01):
            continue
        runs_now = trait.after[0]
        limit = _NOVELTY_IF_SETTLED if is_settled and runs_now else _NOVELTY
        sample_with_it = trait.examined_total if runs_now else trait.usual_total
        chance = trait.chance_that_all_are_among(sample_with_it)
        if chance <= limit and sum(other for other in unlikely if other <= chance) <= limit:
            yield drift
        elif is_settled and runs_now >= _SETTLED and drift.kind == "new_value":
            message = f"{drift.message}; the baseline may be too small to have seen it"
            yield evolve(drift, message=message, alarm=False)


def _moved(drift: Drift) -> float:
    """Return by how much the share of the runs has changed."""
    return abs(drift.after[0] / drift.after[1] - drift.before[0] / drift.before[1])


def _matters(drift: Drift) -> bool:
    """Whether a rate has moved far enough to be worth a finding."""
    low, high = sorted(count / total for count, total in (drift.before, drift.after))
    if drift.kind == "cause":
        return high >= 1.5 * low or high - low >= _POINTS
    is_many_times = high >= _FOLD * low and high - low >= 0.01
    if drift.kind == "value_shift":  # The mix of ordinary values moves with the traffic.
        return is_many_times
    return is_many_times or high - low >= _POINTS


def _drift_of(trait: Trait, **fields: Any) -> Drift:
    return Drift(
        before=trait.before,
        after=trait.after,
        runs=trait.examined.latest_first,
        baseline_runs=trait.usual.latest_first,
        **fields,
    )


def _of_handoffs(old: Tally, new: Tally) -> Iterator[_Candidate]:
    for producer, consumer, whole in values_in_both(old.shapes, new.shapes):
        handoff = _name_of_handoff(producer, consumer, new)
        for place in whole.walk():
            for change in _changes_at(place):
                drift = _drift_of(
                    change.trait,
                    kind=change.kind,
                    place=handoff,
                    agent=producer or None,
                    field=place.path,
                    message=one_line(f"{place.path or 'the value'} {change.says}"),
                    value=change.value,
                )
                yield _Candidate(change.trait, drift, change.is_settled)


def _name_of_handoff(producer: str, consumer: str, tally: Tally) -> str:
    if not producer:
        return one_line(f"the input of {consumer or 'the run'}")
    consumers = sorted(edge[-1] for edge in tally.edges.rows if edge[0] == producer)
    if not consumers:
        return one_line(f"the output of {producer}")
    if len(consumers) > 3:
        consumers[3:] = ["..."]
    return one_line(f"{producer} -> {', '.join(consumers)}")


def _changes_at(place: Place) -> Iterator[_ValueChange]:
    if place.field:
        yield from _changes_of_presence(place.field)
    if place.is_in_both:
        yield from _changes_of_type(place)
        yield from _changes_of_vocabulary(place)


def _changes_of_presence(field: Field) -> Iterator[_ValueChange]:
    holder, present, absent = field
    known = {key: shape.present for key, shape in (holder.usual.fields or {}).items()}
    if _share_of_rare(known, present.usual_total) > _OPEN_SHARE:
        return  # The keys are data.
    if present.rose:
        says = "is there more often" if present.usual.count else "is a new field"
        yield _ValueChange("new_field", says, present, _is_settled(known))
    elif not present.examined.count:
        vanished = present._replace(examined=Occurrences(0, holder.examined.objects.ids))
        yield _ValueChange("vanished_field", "has vanished", vanished)
    elif absent.rose:
        yield _ValueChange("vanished_field", "is missing", absent, _is_settled(known))


def _changes_of_type(place: Place) -> Iterator[_ValueChange]:
    known = place.usual.types
    for name, trait in place.types().items():
        if not (known and trait.rose):  # Whatever fell, something else rose.
            continue
        if trait.usual.count:
            says = f"is more often {name}"
        else:
            says = f"is now {name}, was {either(sorted(known))}"
        kind: Change = "null" if name == "null" else "type"
        yield _ValueChange(kind, says, trait, _is_settled(known), name)


def _changes_of_vocabulary(place: Place) -> Iterator[_ValueChange]:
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
            yield _ValueChange("new_value", f"now has hundreds of values, was {expected}", trait)
        return

    known_types = {type(value_of(word)) for word in known}
    rare_and_new = Occurrences()
    for word, trait in traits_in(known, old_total, new.words, new_total).items():
        value = value_of(word)
        if type(value) not in known_types:
            continue  # That is told as a change of type.
        if not trait.usual.count and trait.examined.count < _SETTLED:
            rare_and_new.merge(trait.examined)
        kind, says = _change_of_word(trait, quoted(value), expected)
        yield _ValueChange(kind, says, trait, is_settled, value)
    if is_settled and not place.is_in_a_list and rare_and_new.count >= 3 * _SETTLED:
        trait = Trait(Occurrences(), old_total, rare_and_new, new_total)
        yield _ValueChange("new_value", f"has many rare new values, beside {expected}", trait)

    trait = Trait(old.other, old_total, new.other, new_total)
    if trait.rose and new.types.keys() - {"null"} <= old.types.keys():
        sample = new.other_sample.text or None
        what = f"new values such as {quoted(sample)}" if sample else "free text or ids"
        yield _ValueChange("new_value", f"has {what}, beside {expected}", trait, is_settled, sample)


def _change_of_word(trait: Trait, word: str, expected: str) -> tuple[Change, str]:
    if not trait.usual.count:
        return "new_value", f"has a new value {word}, beside {expected}"
    if not trait.examined.count:
        return "vanished_value", f"is no longer {word}"
    return "value_shift", f"is far {'more' if trait.rose else 'less'} often {word}"


def _share_of_rare(counts: dict[str, Occurrences], runs: int) -> float:
    """Return Good and Turing's estimate of how often the next run brings something unseen."""
    return sum(seen.count == 1 for seen in counts.values()) / max(runs, 1)


def _is_settled(counts: dict[str, Occurrences]) -> bool:
    """Whether none of these values, types or keys is rare."""
    return all(seen.count >= _SETTLED for seen in counts.values())


def _listed(words: dict[str, Occurrences]) -> str:
    """Return the commonest words of a vocabulary, as text."""
    common = sorted(words, key=lambda word: (-words[word].count, word))
    named = ", ".join(quoted(value_of(word)) for word in common[:_VALUES_NAMED])
    more = len(common) - _VALUES_NAMED
    return f"{named} and {more} more" if more > 0 else named


def _of_routes(old: Tally, new: Tally) -> Iterator[_Candidate]:
    before, after = ({key: row.runs for key, row in t.routes.rows.items()} for t in (old, new))
    for route, trait in traits_in(before, old.runs, after, new.runs).items():
        place = figures.path_of(route, PathCounts()).place
        message = _worded(trait, "a new route", "a route no longer taken", "taken")
        yield _Candidate(trait, _drift_of(trait, kind="route", place=place, message=message))
    before, after = ({key: row.runs for key, row in t.nodes.rows.items()} for t in (old, new))
    for (agent, *_), trait in traits_in(before, old.runs, after, new.runs).items():
        message = _worded(trait, "newly on the route", "no longer reached", "reached")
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
    """Return a clause that names up to two agents with a new version, `first` among them."""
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
    """Yield the findings, without those that another one already explains."""
    has_route = any(each.kind == "route" and each.agent is None for each in found)
    changed_vocabularies = {
        (each.place, each.field)
        for each in found
        if each.kind in ("new_value", "vanished_value") and each.alarm
    }
    reported = set()
    for drift in found:
        if drift.kind == "route" and drift.agent is not None and has_route:
            continue
        if drift.kind == "value_shift" and (drift.place, drift.field) in changed_vocabularies:
            continue
        key = drift.kind, drift.place, drift.field, repr(drift.value)
        if key not in reported:
            reported.add(key)
            yield drift


def _rank(drift: Drift) -> tuple[Json, ...]:
    """Return a finding's sort key. Handoffs come first, as routes and causes follow from them."""
    return (
        not drift.alarm,
        {"route": 1, "cause": 2}.get(drift.kind, 0),
        drift.kind != "new_value",
        -round(_moved(drift), 9),
        drift.place,
        drift.message,
    )
