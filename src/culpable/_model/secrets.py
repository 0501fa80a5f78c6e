"""Which keys hold secrets."""

import re

_WHOLE = "authorization|proxyauthorization|token|cookie|setcookie|pwd|dsn"
_ENDING = (
    "apikeys?|passwords?|passwd|passphrase|secrets?|credentials?|connectionstring"
    "|(?:secret|private|access|signing|encryption)key"
    "|(?:access|refresh|auth|api|session|bearer|bot|csrf|id|oauth|security|github|slack|hf)token"
)
_SECRET = re.compile(f"(?:{_WHOLE}|.*(?:{_ENDING}))")
_SEPARATORS = re.compile(r"[\W_]+")
_JSON_PAIR = re.compile(r'"([\w -]{1,64})"\s*:\s*"((?:[^"\\]|\\.)*)"')


def plain_key(key: str) -> str:
    """`key` without case or separators, so that `X-Api-Key` and `x_api_key` are one."""
    return _SEPARATORS.sub("", key).lower()


def is_secret(key: str) -> bool:
    return len(key) <= 200 and _SECRET.fullmatch(plain_key(key)) is not None


def secrets_in_json(text: str) -> list[str]:
    """The values under secret keys in JSON text, such as a tool call's arguments."""
    return [value for key, value in _JSON_PAIR.findall(text) if value and is_secret(key)]
