"""Taking secrets, and whatever else the user names, out of a run's text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, repeat
from operator import is_
from typing import Any, TypeAlias, TypeVar

from culpable._model.record import Record, evolve
from culpable._model.run import Run, Step, value_edges
from culpable._model.snapshot.earlier import EarlierMessages, batches_in, is_message, key_of
from culpable._model.snapshot.in_text import without_values
from culpable._model.snapshot.known import KnownSecrets
from culpable._model.snapshot.secrets import VALUE_KEYS, name_in, plain_key
from culpable._model.snapshot.texts import SHORT, cut_and_redacted, is_only_media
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


def rules_in(redact: Rule | Iterable[Rule] | None) -> tuple[Rule, ...]:
    rules = tuple(redact) if isinstance(redact, list | tuple | set | frozenset) else (redact,)
    for rule in rules:
        if not (rule is None or isinstance(rule, str | re.Pattern) or callable(rule)):
            raise TypeError(f"redact takes keys, compiled patterns and functions, not {rule!r}")
    return tuple(rule for rule in rules if rule is not None)


def keys_in_rules(rules: Iterable[Rule]) -> frozenset[str]:
    """The keys among a monitor's `redact=`, each as `plain_key` gives it."""
    return frozenset(plain_key(rule) for rule in rules if isinstance(rule, str))


def every_text(value: object) -> Iterator[str]:
    """Every text that a redaction of `value` would read, and every whole number as text."""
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
    """Applies the user's rules, and hides known secrets wherever they were copied to."""

    def __init__(self, rules: Iterable[Rule], secrets: Iterable[str] = ()) -> None:
        unnamed.refresh()
        self._keys = keys_in_rules(rules)
        self._rewrites = [rule for rule in rules if not isinstance(rule, str)]
        self._is_repeatable = all(isinstance(rule, re.Pattern) for rule in self._rewrites)
        """It has no function among its rules, which might answer otherwise the next time."""
        self._rules_hash = hash((self._keys, *self._rewrites)) if self._is_repeatable else 0
        self._remembered = unnamed.searched
        self.known = KnownSecrets(secrets)
        self.met: set[str] = set()
        """The known secrets of which it has found a copy."""
        self._done: dict[int, Any] = {}
        self._done_under = self._rules_hash, self.known.hash
        """The rules and secrets that all of `_done` is free of. More may have been found since."""
        self._kept: list[Any] = []
        """What has been rewritten, so that no other value can take its id."""
        self.failure: str | None = None
        """The type of what a rule raised. The text it was given is hidden whole."""

    def __call__(self, value: T) -> T:
        """`value` (JSON data, records or a tuple of them) with nothing left to hide."""
        known = len(self.known)
        result: T = self._apply(value)
        if len(self.known) > known:  # Found on the way, perhaps after a copy.
            self._done.clear()
            self._done_under = self._rules_hash, self.known.hash
            return self._apply(value)  # type: ignore[no-any-return]
        return result

    def learn_from(self, values: Iterable[Any]) -> None:
        """Notes the secrets in these values. One that it has read before costs nothing."""
        for value in values:
            self._apply(value)

    def _apply(self, value: Any) -> Any:
        if not isinstance(value, str | dict | list | tuple | Record):
            if type(value) is int and value.bit_length() < 128 and str(value) in self.known.secrets:
                return REDACTED
            return value
        if id(value) not in self._done:  # What snapshots share stays shared.
            self._done[id(value)] = self._rewritten(value)
            self._kept.append(value)
        return self._done[id(value)]

    def _rewritten(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return self._mapping(value)
        if isinstance(value, list | tuple):
            items = self._items(value)
            return value if all(map(is_, items, value)) else type(value)(items)
        if isinstance(value, Run):
            _ = value.output_from  # Found while equal values still look equal.
            if self._keys or self._rewrites:
                # Until they are found, edges keep the values that the user asked to be rid of.
                value_edges(value)
        fields = vars(value)
        names = [name for name in _USERS_FIELDS if name in fields]
        changes = {name: self._apply(fields[name]) for name in names}
        if isinstance(value, Step) and value.argument and not _is_under_its_name(value):
            changes["input"] = self._under(value.argument, value.input)
        return evolve(value, **changes)

    def _mapping(self, mapping: dict[str, Any]) -> dict[str, Any]:
        """Return a mapping with nothing left to hide: itself, if there was nothing."""
        name = name_in(mapping) if self._keys else None
        result = {}
        for key, item in mapping.items():
            under = name if name and key in VALUE_KEYS else key
            result[self._apply(key)] = self._under(under, item)
        if list(result) == list(mapping) and all(map(is_, result.values(), mapping.values())):
            return mapping
        return result

    def _messages(self, messages: list[Any]) -> list[Any]:
        """Redact a batch of messages, unless an earlier turn found nothing to hide in them."""
        earlier: EarlierMessages | None = None
        if set(map(type, messages)) == {dict}:
            earlier = self._remembered.get(key_of(messages))
        if earlier and messages != earlier.originals:
            earlier = None
        if earlier and earlier.spared_by == self._done_under:
            result = messages
        elif len(messages) > 1:
            parts = batches_in(len(messages), is_batch=True)
            result = [each for part in parts for each in self._messages(messages[part])]
        else:
            result = [self._apply(messages[0])]
        if earlier and all(map(is_, result, messages)):
            earlier.spared_by = self._done_under
        return result

    def _items(self, items: Sequence[Any]) -> list[Any]:
        if len(items) == 2 and isinstance(items[0], str) and self._is_users_key(items[0], None):
            return [self._apply(items[0]), self._under(*items)]
        # Most of a history has been seen before, and is spared a call for each message.
        result = list(map(self._done.get, map(id, items)))
        if self._is_repeatable and items and result[-1] is None and is_message(items[-1]):
            self._fill_in_messages(list(items), result)
        for at in compress(count(), map(is_, result, repeat(None))):
            result[at] = self._apply(items[at])
        return result

    def _fill_in_messages(self, messages: list[Any], result: list[Any]) -> None:
        """Put the messages that `result` lacks into it, in the batches that snapshots use."""
        for part in batches_in(len(messages)):
            if result[part.start] is None:
                batch = messages[part]
                result[part] = redacted = self._messages(batch)
                self._done.update(zip(map(id, batch), redacted, strict=True))
                self._kept += batch

    def _is_users_key(self, key: str, _value: object) -> bool:
        return bool(self._keys) and plain_key(key) in self._keys

    def _under(self, key: str, value: Any) -> Any:
        if value is None or not self._is_users_key(key, value):
            return self._apply(value)
        self.known.add(str(leaf) for _, leaf in scalars_in(value))
        return REDACTED

    def _text(self, text: str) -> str:
        """Return a text with nothing left to hide. A long one is read once for the same rules."""
        if len(text) <= SHORT:
            return self._by_rules(self._without_secrets(text, [], self.met))
        key = text, self._rules_hash, self._keys, self.known.hash
        outcome: tuple[str, list[str], set[str]] | None = self._remembered.get(key)
        if outcome is None:
            found: list[str] = []
            met: set[str] = set()
            shown = self._without_secrets(text, found, met)
            if self._is_repeatable:
                shown = self._by_rules(shown)
            outcome = shown, found, met
            size = len(text) if shown is text else len(text) + len(shown)
            self._remembered.put(key, outcome, size)
        shown, found, met = outcome
        self.known.add(found)
        self.met |= met
        if not self._is_repeatable:
            shown = self._by_rules(shown)
        return text if shown == text else shown

    def _without_secrets(self, text: str, found: list[str], met: set[str]) -> str:
        """Hide the secrets that a text shows, which join `found`, and the known ones, `met`."""
        shown, secrets = cut_and_redacted(text, len(text))
        found += secrets
        may_hold_keys = self._keys and any(map(shown.__contains__, ":=\"'"))
        if may_hold_keys and not is_only_media(shown):
            shown, secrets = without_values(shown, self._is_users_key)
            found += secrets
        if found:
            self.known.add(found)
        return self.known.hidden_in(shown, met)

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
