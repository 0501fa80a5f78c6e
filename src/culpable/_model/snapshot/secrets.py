"""Which keys hold secrets."""

import functools
from collections.abc import Callable
from typing import TypeAlias

from culpable._model.patterns import lazy_pattern

Hides: TypeAlias = Callable[[str, object], bool]
"""Whether a value is to be hidden under a key."""

_WHOLE = "token|pwd|dsn|xamzsignature|xfunctionskey|xauthkey|xhoneycombteam"
_VENDORS = (
    "ad|app|azure|aws|circle(?:ci)?|cloudflare|databricks|discord|docker|gh|gitea|github|gitlab"
    "|hf|hub|huggingface|jira|logfire|netlify|notion|npm|pypi|sentry|shopify|slack|sonar|stripe"
    "|telegram|twilio|vault|vercel"
)
_ENDING = (
    "apikeys?|passwords?|passwd|passphrase|secrets?|credentials?|connectionstring|connstr"
    "|authorization|cookies?|jwt|clientassertion|sentrydsn|(?:db|database|user|mysql)pwd"
    "|(?:secret|private|access|signing|encryption|subscription|account|master|license|admin|app"
    "|application|auth|service|servicerole|rapidapi|openai|anthropic|stripe|ssh)key"
    "|(?:access|refresh|auth|api|session|bearer|bot|csrf|xsrf|oauth|security|private|secret|sas"
    f"|personal|deploy|job|admin|service|user|identity|id|{_VENDORS})token"
)
LAST_WORDS = (
    *("key", "keys", "token", "word", "words", "passwd", "pwd", "phrase", "secret", "secrets"),
    *("credential", "credentials", "string", "str", "authorization", "assertion", "cookie"),
    *("cookies", "jwt", "dsn", "sig", "signature", "team"),
)
"""Each of the names above, and of those that a URL is signed under, ends in one of these."""
_SECRET = lazy_pattern(f"(?:{_WHOLE}|.*(?:{_ENDING}))")
_NO_SECRET = lazy_pattern("(?:[ph]e?ad|load|valid|grid|bid)token")
_SEPARATORS = lazy_pattern(r"[\W_]+")
_WORD = lazy_pattern(r"\W{0,8}(?:[^\W\d_][a-z\x80-\uffff]{0,14}|\w{0,5})\W{0,8}")
_NAME_KEYS = ("name", "key", "header", "Name", "Key")
VALUE_KEYS = frozenset({"value", "values", "Value"})
"""The keys under which a record of a header or a setting has the value, beside its name."""


def plain_key(key: str) -> str:
    """Return `key` without case or separators, so that `X-Api-Key` and `x_api_key` are one."""
    return _SEPARATORS.sub("", key).lower()


@functools.lru_cache(maxsize=4096)
def is_secret(key: str) -> bool:
    plain = plain_key(key) if len(key) <= 200 else ""
    return _SECRET.fullmatch(plain) is not None and not _NO_SECRET.fullmatch(plain)


def hides(key: str, value: object) -> bool:
    """Whether this value is a secret under this key. A streamed `token` is a piece of a word."""
    if not is_secret(key):
        return False
    is_token = isinstance(value, str) and plain_key(key) == "token"
    return not (is_token and all(map(_WORD.fullmatch, str(value).split())))


def hides_second(name: str, value: object, test: Hides) -> bool:
    """Whether a list of two is a header with a secret, and not just two names of fields."""
    if " " in name or (isinstance(value, str) and value.replace("_", "").isalpha()):
        return False
    return test(name, value)


def name_in(record: dict[str, object]) -> str | None:
    """Return the name of a header or a setting that is given as `{"name": ..., "value": ...}`."""
    names = (record.get(key) for key in _NAME_KEYS)
    return next((name for name in names if type(name) is str), None)
