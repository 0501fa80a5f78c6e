"""Taking secrets, and whatever else the user names, out of a run's text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, repeat
from operator import is_
from typing import Any, NamedTuple, TypeAlias, TypeVar

from culpable._model.record import Record, evolve
from culpable._model.run import Run, Step, value_edges
from culpable._model.snapshot.in_text import without_values
from culpable._model.snapshot.known import KnownSecrets
from culpable._model.snapshot.secrets import VALUE_KEYS, name_in, plain_key
from culpable._model.snapshot.texts import cut_and_redacted, is_only_media
from culpable._model.snapshot.unnamed import unnamed
from culpable._model.values.marks import REDACTED
from culpable._model.values.paths import scalars_in

Rule: TypeAlias = str | re.Pattern[str] | Callable[[str], str]
"""A key whose values to hide, a pattern to hide in any text, or a function that rewrites text."""

T = TypeVar("T")

_USERS_FIELDS = (
    # Of a run and its steps
    *("input", "output", "error", "context", "state", "changed", "owner", "parse_error"),
    "metadata",
    # Of checks, problems, signals and verdicts
    *("reason", "expected", "got", "value", "symptom", "path", "note"),
    # The records inside those
    *("steps", "checks", "problems", "signals", "gaps"),
)
"""The fields of records that may hold users' text."""

_REMEMBERED_FROM = 32  # A shorter text is redacted about as quickly as it is looked up.
_BYTES_OF_AN_OUTCOME = 200


class _Outcome(NamedTuple):
    """What came of redacting a text."""

    shown: str
    found: tuple[str, ...]
    """The secrets that it showed under their names or by their shapes."""
    met: tuple[str, ...]
    """The known secrets of which it held a copy."""


def rules_in(redact: Rule | Iterable[Rule] | None) -> tuple[Rule, ...]:
    rules = tuple(redact) if isinstance(redact, list | tuple | set | frozenset) else (redact,)
    for rule in rules:
        if not (rule is None or isinstance(rule, str | re.Pattern) or callable(rule)):
            raise TypeError(f"redact takes keys, compiled patterns and functions, not {rule!r}")
    return tuple(rule for rule in rules if rule is not None)


def keys_in_rules(rules: Iterable[Rule]) -> frozenset[str]:
    """Return the keys among a monitor's `redact=`, each as `plain_key` gives it."""
    return frozenset(plain_key(rule) for rule in rules if isinstance(rule, str))


def every_text(value: object) -> Iterator[str]:
    """Yield every text that a redaction of `value` would read, and every whole number as text."""
    waiting, seen = [value], set()
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            yield item
        elif type(item) is int:
            yield str(item)
        elif id(item) not in seen:
            seen.add(id(item))
            if isinstance(item, dict):
                waiting += [*item, *item.values()]
            elif isinstance(item, list | tuple):
                waiting += item
            elif isinstance(item, Record):
                waiting += [getattr(item, name, None) for name in _USERS_FIELDS]


class Redaction:
    """Applies the user's rules, and hides known secrets wherever they were copied to.

    Args:
        rules: The monitor's `redact=`.
        secrets: The secrets that are known already.

    Example:
        >>> Redaction(["ssn"])({"ssn": "078-05-1120", "note": "It is 078-05-1120."})
        {'ssn': '<culpable:redacted>', 'note': 'It is <culpable:redacted>.'}
    """

    def __init__(self, rules: Iterable[Rule], secrets: Iterable[str] = ()) -> None:
        unnamed.refresh()
        self.known = KnownSecrets(secrets)
        self.met: set[str] = set()
        """The known secrets of which it has found a copy."""
        self.failure: str | None = None
        """The type of what a rule raised. The text it was given is hidden whole."""
        self._keys = keys_in_rules(rules)
        self._rewrites = [rule for rule in rules if not isinstance(rule, str)]
        self._is_repeatable = all(isinstance(rule, re.Pattern) for rule in self._rewrites)
        """Whether it has no function among its rules, which might answer otherwise next time."""
        patterns = self._rewrites if self._is_repeatable else []
        self._rules_hash = hash((self._keys, *patterns))
        self._remembered = unnamed.searched
        self._texts: dict[str, str] = {}
        self._plain_keys: set[str] = set()
        """The keys that stay as they are, and have no bearing on their values."""
        self._done: dict[int, Any] = {}
        """By `id`, what came of each container and record. What snapshots share stays shared."""
        self._kept: list[Any] = []
        """Those containers and records, so that no other value can take an id of theirs."""

    def __call__(self, value: T) -> T:
        """Return JSON data, a record or a tuple of those, with nothing left to hide."""
        known = len(self.known)
        result: T = self._apply(value)
        if len(self.known) > known:  # Found on the way, perhaps after a copy.
            self._texts.clear()
            self._plain_keys.clear()
            self._done.clear()
            result = self._apply(value)
        return result

    def learn_from(self, values: Iterable[Any]) -> None:
        """Note the secrets in these values. One that it has read before costs nothing."""
        for value in values:
            self._apply(value)

    def _apply(self, value: Any) -> Any:
        if isinstance(value, str):
            shown = self._texts.get(value)
            if shown is None:
                shown = self._texts[value] = self._text(value)
            return value if shown == value else shown
        result = self._done.get(id(value))
        if result is not None:
            return result
        if isinstance(value, dict):
            result = self._mapping(value)
        elif isinstance(value, list | tuple):
            items = self._items(value)
            result = value if all(map(is_, items, value)) else type(value)(items)
        elif isinstance(value, Record):
            result = self._record(value)
        elif type(value) is int and value.bit_length() < 128 and str(value) in self.known.secrets:
            return REDACTED
        else:
            return value
        self._done[id(value)] = result
        self._kept.append(value)
        return result

    def _record(self, record: Record) -> Record:
        if isinstance(record, Run):
            _ = record.output_from  # Found while equal values still look equal.
            if self._keys or self._rewrites:
                # Until they are found, edges keep the values that the user asked to be rid of.
                value_edges(record)
        fields = vars(record)
        changes = {name: self._apply(fields[name]) for name in _USERS_FIELDS if name in fields}
        if isinstance(record, Step) and record.argument and not _is_under_its_name(record):
            changes["input"] = self._under(record.argument, record.input)
        return evolve(record, **changes)

    def _mapping(self, mapping: dict[str, Any]) -> dict[str, Any]:
        """Return a mapping with nothing left to hide: itself, if there was nothing."""
        if not self._plain_keys.issuperset(mapping):
            return self._with_its_keys(mapping)
        result = mapping
        for key, item in mapping.items():
            if item is None or (type(item) in (dict, list) and not item):
                continue
            shown = self._apply(item)
            if shown is not item:
                if result is mapping:
                    result = mapping.copy()
                result[key] = shown
        return result

    def _with_its_keys(self, mapping: dict[str, Any]) -> dict[str, Any]:
        """Do as `_mapping` does, for one whose keys may have to be hidden or may hide a value."""
        name = name_in(mapping) if self._keys else None
        result = {}
        for key, item in mapping.items():
            shown_key = self._apply(key)
            label = name if name and key in VALUE_KEYS else key
            result[shown_key] = self._under(label, item)
            if shown_key is key and key not in VALUE_KEYS and not self._is_users_key(key):
                self._plain_keys.add(key)
        if list(result) == list(mapping) and all(map(is_, result.values(), mapping.values())):
            return mapping
        return result

    def _items(self, items: Sequence[Any]) -> list[Any]:
        if len(items) == 2 and isinstance(items[0], str) and self._is_users_key(items[0]):
            return [self._apply(items[0]), self._under(*items)]
        # Most of a history has been seen before, and is spared a call for each message.
        result = list(map(self._done.get, map(id, items)))
        for index in compress(count(), map(is_, result, repeat(None))):
            result[index] = self._apply(items[index])
        return result

    def _is_users_key(self, key: str, _value: object = None) -> bool:
        return bool(self._keys) and plain_key(key) in self._keys

    def _under(self, key: str, value: Any) -> Any:
        if value is None or not self._is_users_key(key):
            return self._apply(value)
        self.known.add(str(leaf) for _, leaf in scalars_in(value))
        return REDACTED

    def _text(self, text: str) -> str:
        """Return a text with nothing left to hide. A thread's next turn need not read it again."""
        outcome: _Outcome | None
        if len(text) < _REMEMBERED_FROM:
            outcome = self._outcome_of(text)
        else:
            key = text, self._rules_hash, self.known.hash
            outcome = self._remembered.get(key)
            if outcome is None:
                outcome = self._outcome_of(text)
                size = len(text) if outcome.shown == text else len(text) + len(outcome.shown)
                self._remembered.put(key, outcome, size + _BYTES_OF_AN_OUTCOME)
        if outcome.found or outcome.met:
            self.known.add(outcome.found)
            self.met.update(outcome.met)
        if self._is_repeatable:
            return outcome.shown
        return self._by_rules(outcome.shown)

    def _outcome_of(self, text: str) -> _Outcome:
        """Hide the secrets in a text, and apply the rules too unless a function is among them."""
        shown, found = cut_and_redacted(text, len(text))
        may_hold_keys = self._keys and any(map(shown.__contains__, ":=\"'"))
        if may_hold_keys and not is_only_media(shown):
            shown, values = without_values(shown, self._is_users_key)
            found = (*found, *values)
        self.known.add(found)
        met: set[str] = set()
        shown = self.known.hidden_in(shown, met)
        if self._is_repeatable:
            shown = self._by_rules(shown)
        return _Outcome(shown, tuple(found), tuple(met))

    def _by_rules(self, text: str) -> str:
        """Apply the user's patterns and functions."""
        for rule in self._rewrites:
            try:
                new = rule.sub(REDACTED, text) if isinstance(rule, re.Pattern) else rule(text)
                if not isinstance(new, str):
                    raise TypeError
            except Exception as error:
                self.failure = type(error).__name__
                return REDACTED
            # The mark keeps a rewritten value out of replays and contracts.
            if new != text:
                text = new if REDACTED in new else f"{new} {REDACTED}"
        return text


def _is_under_its_name(step: Step) -> bool:
    """Whether a step's input is a mapping of its one argument, and not that argument itself."""
    return isinstance(step.input, dict) and list(step.input) == [step.argument]
