"""Which keys hold secrets."""

import re

_WHOLE = "authorization|proxyauthorization|token|cookie|setcookie|pwd|dsn"
_ENDING = (
    "apikeys?|passwords?|passwd|passphrase|secrets?|credentials?|connectionstring"
    "|(?:secret|private|access|signing|encryption)key"
    "|(?:access|refresh|auth|api|session|bearer|bot|csrf|id|oauth|security|github|slack|hf)token"
)
_SECRET = re.compile(f"(?:{_WHOLE}|.*(?:{_ENDING}))")
_CLUES = (
    "key",
    "token",
    "pass",
    "secret",
    "authoriz",
    "cookie",
    "credential",
    "pwd",
    "dsn",
    "conn",
)
_SEPARATORS = re.compile(r"[\W_]+")
_WORD = re.compile(r"\W{0,8}(?:[^\W\d_][a-z\x80-\uffff]{0,14}|\w{0,5})\W{0,8}")
_JSON_PAIR = re.compile(r'"([\w -]{1,64})"\s*:\s*"((?:[^"\\]|\\.)*)"')


def plain_key(key: str) -> str:
    """`key` without case or separators, so that `X-Api-Key` and `x_api_key` are one."""
    return _SEPARATORS.sub("", key).lower()


def is_secret(key: str) -> bool:
    return len(key) <= 200 and _SECRET.fullmatch(plain_key(key)) is not None


def hides(key: str, value: object) -> bool:
    """Whether this value is a secret under this key. A streamed `token` is a piece of a word."""
    if plain_key(key) == "token" and isinstance(value, str):
        return not all(map(_WORD.fullmatch, value.split()))
    return is_secret(key)


def secrets_in_json(text: str) -> list[str]:
    """The values under secret keys in JSON text, such as a tool call's arguments."""
    lowered = text.lower() if '":' in text else ""
    if not any(word in lowered for word in _CLUES):  # Far quicker than the search itself.
        return []
    return [value for key, value in _JSON_PAIR.findall(text) if value and hides(key, value)]
