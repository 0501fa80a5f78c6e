"""Taking secrets, and whatever else the user names, out of a run's text."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from culpable._model.record import Record, evolve
from culpable._model.run import Run, value_edges
from culpable._snapshot.secrets import plain_key
from culpable._values.marks import REDACTED

Rule: TypeAlias = str | re.Pattern[str] | Callable[[str], str]
"""A key whose values to hide, a pattern to hide in any text, or a function that rewrites text."""

T = TypeVar("T")

_SHORTEST_SECRET = 6  # Anything shorter would match innocent text.
_WORDS = f"password secret {REDACTED}"  # As would these, which people do use.
_USERS_FIELDS: tuple[str, ...] = (
    "input",
    "output",
    "error",
    "reason",
    "expected",
    "got",
    "value",
    "symptom",
)
_USERS_FIELDS += ("state", "changed", "owner")
_NESTING_FIELDS = ("steps", "checks", "problems", "signals", "gaps")


def rules_in(redact: Rule | Iterable[Rule] | None) -> tuple[Rule, ...]:
    rules = tuple(redact) if isinstance(redact, list | tuple | set | frozenset) else (redact,)
    for rule in rules:
        if not (rule is None or isinstance(rule, str | re.Pattern) or callable(rule)):
            raise TypeError(f"redact takes keys, compiled patterns and functions, not {rule!r}")
    return tuple(rule for rule in rules if rule is not None)


class Redaction:
    """Applies the user's rules, and hides known secrets wherever they were copied to."""

    def __init__(self, rules: Iterable[Rule], secrets: Iterable[str] = ()) -> None:
        self._keys = {plain_key(rule) for rule in rules if isinstance(rule, str)}
        self._rewrites = [rule for rule in rules if not isinstance(rule, str)]
        self._secrets: list[str] = []
        self._learn(secrets)
        self._done: dict[int, tuple[Any, Any]] = {}
        self.failure: str | None = None
        """The type of what a rule raised. The text it was given is hidden whole."""

    def __call__(self, value: T) -> T:
        """`value` (JSON data, records or a tuple of them) with nothing left to hide."""
        known = len(self._secrets)
        result: T = self._apply(value)
        if len(self._secrets) > known:  # Found under the user's keys, perhaps after a copy.
            self._done.clear()
            return self._apply(value)  # type: ignore[no-any-return]
        return result

    def _learn(self, secrets: Iterable[str]) -> None:
        # `Bearer abc` is also quoted as just `abc`.
        forms = {form for text in secrets for form in (text, text.removeprefix("Bearer "))}
        usable = {form for form in forms if len(form) >= _SHORTEST_SECRET and form not in _WORDS}
        if not usable.issubset(self._secrets):
            self._secrets = sorted(usable.union(self._secrets), key=len, reverse=True)

    def _apply(self, value: Any) -> Any:
        if not isinstance(value, str | dict | list | tuple | Record):
            return value
        if id(value) not in self._done:  # What snapshots share stays shared.
            self._done[id(value)] = value, self._rewritten(value)
        return self._done[id(value)][1]

    def _rewritten(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return {self._apply(key): self._under(key, item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._apply, value))
        if isinstance(value, Run):
            value_edges(value)  # Found now, while equal values still look equal.
        fields = vars(value)
        names = [name for name in _USERS_FIELDS + _NESTING_FIELDS if name in fields]
        return evolve(value, **{name: self._apply(fields[name]) for name in names})

    def _under(self, key: str, value: Any) -> Any:
        if value is None or not self._keys or plain_key(key) not in self._keys:
            return self._apply(value)
        if isinstance(value, str | int):
            self._learn([str(value)])
        return REDACTED

    def _text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        for rule in self._rewrites:
            try:
                new = rule.sub(REDACTED, text) if isinstance(rule, re.Pattern) else rule(text)
                if not isinstance(new, str):
                    raise TypeError
            except Exception as error:
                self.failure = type(error).__name__
                return REDACTED
            # The mark keeps a rewritten value out of replays and contracts.
            text = new if new == text or REDACTED in new else f"{new} {REDACTED}"
        return text
