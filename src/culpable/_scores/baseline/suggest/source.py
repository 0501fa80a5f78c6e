"""Recorded names and words, made safe to stand in Python source."""

import keyword
import re

WIDTH = 88
_LONGEST_NAME = 28


def string(text: str) -> str:
    """Return a string literal, with all escaped that could mislead a reader or a linter."""
    quote = "'" if text.count('"') > text.count("'") else '"'
    return quote + "".join(_escaped(char, quote) for char in text) + quote


def _escaped(char: str, quote: str) -> str:
    is_plain_letter = char.isalpha() and ("\xc0" <= char <= "\xff" or "\u3400" <= char <= "\ud7a3")
    if is_plain_letter:
        return char
    if char == quote:
        return f"\\{char}"
    return ascii(char)[1:-1]


def snake_case(text: str, default: str) -> str:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*\d*|\d+", text)
    name = "_".join(words).lower()[:_LONGEST_NAME].strip("_")
    return name if name[:1].isalpha() else f"{default}_{name}".rstrip("_")


def camel_case(text: str, default: str) -> str:
    return "".join(map(str.capitalize, snake_case(text, default).split("_")))


def bracketed(opening: str, items: list[str], closing: str, indent: str = "") -> list[str]:
    """Return one line if that fits, or else a line for each item, as a formatter would."""
    line = f"{indent}{opening}{', '.join(items)}{closing}"
    if len(line) <= WIDTH:
        return [line]
    return [indent + opening, *(f"{indent}    {item}," for item in items), indent + closing]


class Names:
    """The names in one scope."""

    def __init__(self, *taken: str) -> None:
        self._taken = {*keyword.kwlist, *taken}

    def new(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._taken:
            number += 1
            name = f"{wanted}{number}"
        self._taken.add(name)
        return name
