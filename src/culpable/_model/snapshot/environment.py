"""The secrets in this process's environment variables, such as `OPENAI_API_KEY`."""

import os
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from culpable._model.patterns import lazy_pattern
from culpable._model.snapshot.secrets import is_secret
from culpable._model.snapshot.shapes import looks_random

_SHORTEST = 8
_LONGER_THAN_WORDS = 16
_WORDS = lazy_pattern(r"(?:(?:[A-Z]?[a-z]++|[A-Z]++)(?:[-_ ]|$))+")
_PERHAPS_SECRET = lazy_pattern(r"(?:^|_)(?:KEY|TOKEN|PASS|PWD|PAT|SECRET|AUTH)(?:_\d+)?$")
_PUBLIC = lazy_pattern(r"PUBLIC|PUBLISHABLE|^(?:OLD)?PWD$|^GPG_KEY$")
_PATH = lazy_pattern(r"(?:~|\.{0,2}|[A-Z]:)[/\\][\w./\\ -]*|[\w./-]+\.(?:json|pem|key|txt|ya?ml)")
_PASSWORD_IN_URL = lazy_pattern(r"[\w+:-]+://[^\s/:@]*:(?![{<]|\$[{A-Z])([^\s/]+)@")


def variables() -> Mapping[object, object]:
    """The environment in a form that is quick to compare, to see whether it has changed."""
    # `os.environ` decodes every name and value that is read, which costs more than a step does.
    return getattr(os.environ, "_data", os.environ)  # type: ignore[arg-type]


def secrets_in_environment() -> Iterator[str]:
    """The values of the variables whose names say that they are secret, and passwords in URLs."""
    for name, value in os.environ.copy().items():
        value = value.strip()
        if url := _PASSWORD_IN_URL.match(value):
            yield from filter(_is_distinctive, (url[1], unquote(url[1])))
        if _is_distinctive(value) and _names_a_secret(name.upper(), value):
            yield value


def _names_a_secret(name: str, value: str) -> bool:
    if _PUBLIC.search(name):
        return False
    if is_secret(name):
        # A variable may only say where the secret is kept. Base64 can begin with a slash too.
        return not _PATH.fullmatch(value) or ("." not in value and looks_random(value))
    # `SORT_KEY` is no secret and `MISTRAL_KEY` is one, so the value decides.
    is_long = len(value) >= _LONGER_THAN_WORDS
    return is_long and bool(_PERHAPS_SECRET.search(name)) and looks_random(value)


def _is_distinctive(value: str) -> bool:
    """Whether hiding a value spares ordinary text, as `postgres` or `not-needed` would not."""
    if len(value) >= _LONGER_THAN_WORDS:
        return True
    return len(value) >= _SHORTEST and not _WORDS.fullmatch(value)
